//! What happens to a cluster.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use redial::prelude::*;
use testbed::{Server, wait_until};

use crate::worker::tag;
use crate::{Operation, WORKERS, storm};

type Servers = testbed::Cluster;

const OPERATIONS: [Operation<Servers>; 4] = [
    ("pause a node", pause),
    ("reshard", reshard),
    ("fail over by hand", fail_over),
    ("kill a primary", kill_primary),
];

fn is_primary(node: &Server) -> bool {
    node.info("role").unwrap() == "master"
}

fn pick(servers: &Servers, rng: &mut Rng, fits: impl Fn(&Server) -> bool) -> usize {
    let fitting = (0..servers.nodes.len()).filter(|&index| fits(&servers.nodes[index]));
    rng.choice(Vec::from_iter(fitting)).unwrap()
}

fn pause(servers: &mut Servers, rng: &mut Rng) {
    let node = &servers.nodes[pick(servers, rng, is_primary)];
    node.freeze();
    thread::sleep(Duration::from_millis(rng.u64(300..1500)));
    node.thaw();
    servers.wait_until_agreed();
}

fn reshard(servers: &mut Servers, rng: &mut Rng) {
    for _ in 0..8 {
        let slot = servers.slot(&tag(rng.u64(..WORKERS)));
        let (from, to) = (servers.owner(slot), pick(servers, rng, is_primary));
        if from != to {
            servers.begin_move(slot, from, to);
            thread::sleep(Duration::from_millis(rng.u64(..100)));
            servers.finish_move(slot, from, to);
        }
    }
    servers.wait_until_agreed();
}

fn fail_over(servers: &mut Servers, rng: &mut Rng) {
    let replica = &servers.nodes[pick(servers, rng, |node| !is_primary(node))];
    replica.cli(&["CLUSTER", "FAILOVER"]);
    wait_until("the replica is promoted", || is_primary(replica));
    servers.wait_until_agreed();
}

fn kill_primary(servers: &mut Servers, rng: &mut Rng) {
    let replica = &servers.nodes[pick(servers, rng, |node| !is_primary(node))];
    let port = replica.info("master_port").unwrap();
    let primary = servers.nodes.iter().find(|node| node.port().to_string() == port).unwrap();
    primary.kill();
    wait_until("the replica is promoted", || is_primary(replica));
    primary.restart();
    servers.wait_until_agreed();
}

fn storm_on_a_cluster(multiplexed: bool) {
    let mut servers = Servers::with_replicas();
    let cluster = Cluster::builder(servers.urls()).multiplexed(multiplexed).build().unwrap();
    storm(&cluster, &mut servers, &OPERATIONS);
}

#[test]
fn a_pooled_cluster_holds() {
    storm_on_a_cluster(false);
}

#[test]
fn a_multiplexed_cluster_holds() {
    storm_on_a_cluster(true);
}
