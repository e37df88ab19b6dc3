//! A primary and a replica under three sentinels.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redial::prelude::*;
use redial::{Credentials, Error};
use testbed::{Pki, Port, Sentinels};

use crate::cluster::address;
use crate::counters::{Writes, count_during};
use crate::support::*;

const SERVICE: &str = Sentinels::SERVICE;

fn sentinel(group: &Sentinels, protocol: Protocol) -> Sentinel {
    let options = |port| Options::tcp("127.0.0.1", port).protocol(protocol).client_name(TESTED);
    let sentinels = group.sentinels.iter().map(|sentinel| options(sentinel.port()));
    Sentinel::builder(sentinels, SERVICE)
        .server_options(options(0).timeout(PATIENCE))
        .build()
        .unwrap()
}

fn port(conn: &mut impl Client) -> redial::Result<u16> {
    Ok(conn.info("server")?.parse("tcp_port")?.unwrap())
}

fn listeners(group: &Sentinels) -> usize {
    group
        .sentinels
        .iter()
        .flat_map(|sentinel| sentinel.clients(TESTED))
        .filter(|client| client.contains(" sub=2 "))
        .count()
}

fn keys() -> Vec<String> {
    (0..4).map(|n| format!("counter{n}")).collect()
}

#[test]
fn pools_reach_each_role_and_their_listeners_end_with_them() {
    let group = Sentinels::start();
    for protocol in PROTOCOLS {
        let sentinel = sentinel(&group, protocol);
        let pools = [sentinel.primary().unwrap(), sentinel.replica().unwrap()];
        for (pool, server) in pools.iter().zip(&group.servers) {
            assert_eq!(port(&mut pool.get().unwrap()).unwrap(), server.port());
        }
        wait_until("both listen", || listeners(&group) == 2);
        pools[0].close();
        wait_until("one listens", || listeners(&group) == 1);
        drop(pools);
        wait_until("none listens", || listeners(&group) == 0);
    }

    let unknown = Sentinel::new(group.urls(), "other").unwrap().primary().unwrap();
    says(&fails(unknown.get(), ErrorKind::Unavailable), "No such master");
    fails(Sentinel::new(["redis://host/1"], SERVICE), ErrorKind::Config);

    let swapped = address(&group.servers[1]);
    let misled = Sentinel::builder(&group.urls()[..1], SERVICE)
        .map_address(move |_| swapped.clone())
        .build()
        .unwrap();
    says(&fails(misled.primary().unwrap().get(), ErrorKind::Unavailable), "role is `slave`");
}

#[test]
fn sentinels_and_servers_have_their_own_logins_over_tls() {
    let pki = Pki::generate();
    let sentinel_config = format!("requirepass watch\nsentinel auth-pass {SERVICE} data\n");
    let group =
        Sentinels::with(Some(&pki), "requirepass data\nmasterauth data\n", &sentinel_config);
    let options = |port, password| {
        Options::tcp("localhost", port).password(password).tls(Tls::new().root_pem(pki.root_pem()))
    };

    let sentinel = Sentinel::builder([options(group.sentinels[0].tls_port(), "watch")], SERVICE);
    let pool = sentinel
        .server_options(options(0, "data").db(3).client_name(TESTED))
        .build()
        .unwrap()
        .primary()
        .unwrap();
    assert_eq!(pool.get().unwrap().incr("n").unwrap(), 1);
    assert!(group.servers[0].clients(TESTED)[0].contains(" db=3 "));
}

#[test]
fn sentinels_are_tried_in_turn_and_others_are_learned() {
    let (group, dead, silent) = (Sentinels::start(), Port::reserve(), Peer::answering(""));
    let listed = [dead.number(), silent.port(), group.sentinels[0].port()]
        .map(|port| Options::tcp("127.0.0.1", port));
    let pool = Sentinel::new(listed, SERVICE).unwrap().primary().unwrap();
    promptly(|| pool.get()).unwrap().destroy();

    group.sentinels[0].kill();
    assert_eq!(port(&mut pool.get().unwrap()).unwrap(), group.servers[0].port());
}

#[test]
fn a_manual_failover_cuts_the_old_primary_off_though_it_takes_writes() {
    let group = Sentinels::start();
    let pool = sentinel(&group, Protocol::Resp3).primary().unwrap();
    let (mut held, mut subscriber) = (pool.get().unwrap(), pool.subscriber().unwrap());
    subscriber.subscribe("news").unwrap();
    wait_until("it listens", || listeners(&group) == 1);

    count_during(&pool, &keys(), Writes::MayBeLost, |_| {
        group.fail_over(0);
        wait_until("the old connections are gone", || group.servers[0].clients(TESTED).is_empty());
        // Valkey's sentinels turn the old primary into a replica sooner.
        let still_primary = group.servers[0].info("role").unwrap() == "master";
        assert!(still_primary || group.servers[0].info("valkey_version").is_some());
    });
    assert!(!fails(held.incr("n"), ErrorKind::Closed).outcome_unknown());
    assert_eq!(subscriber.recv_timeout(PATIENCE).unwrap(), Some(Event::Reconnected));
    assert_eq!(group.servers[1].cli(&["PUBLISH", "news", "hello"]), "1");
}

#[test]
fn a_failover_during_a_gap_in_listening_is_not_missed() {
    let group = Sentinels::start();
    let reachable = Arc::new(AtomicBool::new(true));
    let gate = reachable.clone();
    let seed = Options::tcp("127.0.0.1", group.sentinels[0].port())
        .client_name(TESTED)
        .credentials(move || {
            if gate.load(Ordering::SeqCst) {
                Ok(Credentials::password(""))
            } else {
                Err(Error::other("cut off"))
            }
        });
    let pool = Sentinel::new([seed], SERVICE).unwrap().primary().unwrap();
    let mut held = pool.get().unwrap();
    wait_until("it listens", || listeners(&group) == 1);

    reachable.store(false, Ordering::SeqCst);
    group.sentinels[0].cli(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    group.fail_over(0);
    wait_until("the sentinel has switched", || group.primary_according_to(0) == 1);
    reachable.store(true, Ordering::SeqCst);

    wait_until("the old connection is cut", || held.ping().is_err());
    assert_eq!(port(&mut pool.get().unwrap()).unwrap(), group.servers[1].port());
}

#[test]
fn threads_recover_from_a_killed_or_frozen_primary() {
    for (fail, protocol) in [Server::kill, Server::freeze].into_iter().zip(PROTOCOLS) {
        let group = Sentinels::start();
        let pool = sentinel(&group, protocol).primary().unwrap();
        let errors = count_during(&pool, &keys(), Writes::MayBeLost, |_| fail(&group.servers[0]));
        // Calls to a frozen primary are cut when it is replaced, long before their timeout.
        assert!(
            !errors.is_empty()
                && !errors.iter().any(|error| error.is_timeout() && error.outcome_unknown())
        );
        assert_eq!(port(&mut pool.get().unwrap()).unwrap(), group.servers[1].port());
    }
}

#[test]
fn threads_recover_from_a_restart_of_everything() {
    let group = Sentinels::start();
    let pool = sentinel(&group, Protocol::Resp2).primary().unwrap();
    count_during(&pool, &keys(), Writes::MayBeLost, |_| {
        let everything = || group.servers.iter().chain(&group.sentinels);
        everything().for_each(Server::kill);
        everything().for_each(Server::restart);
    });
    wait_until("it listens again", || listeners(&group) == 1);
}

#[test]
fn a_sentinel_that_missed_a_failover_is_not_believed() {
    let (old, new) = (Server::start(), Server::start());
    let (behind, current) = (Sentinels::lone(&old, 1), Sentinels::lone(&new, 2));
    let pool = Sentinel::new([behind.url(), current.url()], SERVICE).unwrap().primary().unwrap();
    let is_on_new = || pool.get().and_then(|mut conn| port(&mut conn)).ok() == Some(new.port());
    promptly(|| wait_until("it finds the new primary", is_on_new));
    wait_until("it listens to the right one", || {
        current.cli(&["CLIENT", "LIST"]).contains(" sub=2 ")
    });

    let mut held = pool.get().unwrap();
    current.freeze();
    let _ = pool.get_timeout(BRIEF * 6).map(PooledConn::destroy);
    assert!(is_on_new());
    assert_eq!(port(&mut held).unwrap(), new.port());
}

#[test]
fn sentinels_that_are_set_up_afresh_are_believed_in_the_end() {
    let (old, new) = (Server::start(), Server::start());
    let sentinel = Sentinels::lone(&old, 5);
    let pool = Sentinel::new([sentinel.url()], SERVICE).unwrap().primary().unwrap();
    pool.get().unwrap();
    sentinel.cli(&["SENTINEL", "REMOVE", SERVICE]);
    sentinel.cli(&["SENTINEL", "MONITOR", SERVICE, "127.0.0.1", &new.port().to_string(), "2"]);
    wait_until("it follows", || {
        pool.get().and_then(|conn| port(&mut conn.detach())).ok() == Some(new.port())
    });
}
