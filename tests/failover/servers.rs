//! Reaching the servers of a test, and looking at them.

use redial::Address;
use redial::prelude::*;
use testbed::Sentinels;

use crate::support::*;

pub const SERVICE: &str = Sentinels::SERVICE;

pub fn seeds(servers: &testbed::Cluster, protocol: Protocol) -> Vec<Options> {
    servers
        .nodes
        .iter()
        .map(|node| Options::tcp("127.0.0.1", node.port()).protocol(protocol).client_name(TESTED))
        .collect()
}

pub fn address(server: &Server) -> Address {
    Address::tcp("127.0.0.1", server.port())
}

pub fn sentinel(group: &Sentinels, protocol: Protocol) -> Sentinel {
    let options = |port| Options::tcp("127.0.0.1", port).protocol(protocol).client_name(TESTED);
    let sentinels = group.sentinels.iter().map(|sentinel| options(sentinel.port()));
    Sentinel::builder(sentinels, SERVICE)
        .server_options(options(0).timeout(PATIENCE))
        .build()
        .unwrap()
}

pub fn port(conn: &mut impl Client) -> redial::Result<u16> {
    Ok(conn.info("server")?.parse("tcp_port")?.unwrap())
}

pub fn listeners(group: &Sentinels) -> usize {
    group
        .sentinels
        .iter()
        .flat_map(|sentinel| sentinel.clients(TESTED))
        .filter(|client| client.contains(" sub=2 "))
        .count()
}

pub fn wait_for_promotion(replica: &Server) {
    wait_until("the replica is promoted", || replica.info("role").unwrap() == "master");
}
