//! What a cache promises over any source.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use redial::CacheConn;
use redial::prelude::*;
use testbed::Proxy;

use crate::cases::*;
use crate::support::{BRIEF, PATIENCE, Server, refused, some, wait_until};

type Read = fn(&mut CacheConn, &str) -> redial::Result<Option<String>>;

/// Each way to read a key that passes through a cache.
const PASSING_THROUGH: [Read; 4] = [
    |conn, key| {
        let mut pipeline = Pipeline::atomic();
        let value = pipeline.get(key);
        conn.run(&pipeline)?.get(value)
    },
    |conn, key| {
        let mut pipeline = Pipeline::new();
        let (value, _) = (pipeline.get(key), pipeline.incr(format!("{key}:other")));
        conn.run(&pipeline)?.get(value)
    },
    |conn, key| Ok(conn.transaction(key, |conn, _| conn.get(key))?.0),
    |conn, key| {
        let mut bytes = Vec::new();
        conn.call_to("GET", key, &mut bytes).map(|_| String::from_utf8(bytes).ok())
    },
];

#[test]
fn a_read_never_returns_an_older_value_than_one_that_passed_through() {
    on_every_client(|case| {
        if !case.cached {
            return;
        }
        // Only the tracking connection goes through the proxy, which can hold invalidations back.
        let (proxy, is_tracking) =
            (Proxy::to(case.primary().port()), Arc::new(AtomicBool::new(false)));
        let (proxied, tracks) = (proxy.port(), is_tracking.clone());
        let detour =
            move |port| Ok(if tracks.swap(false, Ordering::SeqCst) { proxied } else { port });
        let builder = case.builder().min_idle(2).options(|options| case.detour(options, detour));
        let source = builder.build().unwrap();
        source.warm().unwrap();
        is_tracking.store(true, Ordering::SeqCst);
        let cache = cache_over(&source);
        let (mut conn, key) = (cache.get().unwrap(), case.key("key"));

        for read in PASSING_THROUGH {
            conn.set(&key, "old").unwrap();
            wait_until("it is cached", || {
                conn.get::<String>(&key).is_ok()
                    && cache.sync().is_ok()
                    && cache.stats().entries == 1
            });
            proxy.silence();
            case.primary().cli(&["SET", &key, "new"]);
            conn.ttl(&key).unwrap();
            assert_eq!(conn.get(&key).unwrap(), some("old"));

            assert_eq!(read(&mut conn, &key).unwrap(), some("new"));
            assert_eq!(cache.stats().entries, 0);
            proxy.release();
            assert_eq!(conn.get(&key).unwrap(), some("new"));
        }
    });
}

#[test]
fn other_threads_get_at_the_store_while_a_large_batch_fills_it() {
    const KEYS: usize = 30_000;
    let servers = Deployment::start(Kind::Single);
    let [case, ..] = servers.cases();
    let cache = cache_over(&case.client());
    let (keys, is_done) =
        (Vec::from_iter((0..KEYS).map(|n| n.to_string())), AtomicBool::new(false));
    wait_until("a thread has seen the store half full", || {
        cache.clear();
        is_done.store(false, Ordering::SeqCst);
        thread::scope(|threads| {
            threads.spawn(|| {
                let read = cache.get().unwrap().with_timeout(PATIENCE * 5).mget::<String>(&keys);
                is_done.store(true, Ordering::SeqCst);
                assert_eq!(read.unwrap().len(), KEYS);
            });
            let looks = std::iter::repeat_with(|| cache.stats().entries);
            let mut looks = looks.take_while(|_| !is_done.load(Ordering::SeqCst));
            looks.any(|entries| (1..KEYS).contains(&entries))
        })
    });
}

#[test]
fn a_script_through_a_cache_on_a_replica_leaves_the_pool_alone() {
    let primary = Server::start();
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}\n", primary.port()));
    wait_until("it is in step", || replica.is_in_step());
    let pool = Pool::new(replica.url()).unwrap();
    let mut conn = cache_over(&pool.clone().into()).get().unwrap();
    for _ in 0..3 {
        conn.get::<i64>("key").and(conn.eval::<i64>("return 1", "key", ())).unwrap();
    }
    assert_eq!(pool.stats().closed_retired, 0);
}

#[test]
fn a_refusal_of_tracking_is_reported_under_a_short_timeout_too() {
    let server = Server::start();
    server.cli(&["ACL", "SETUSER", "default", "-client"]);
    let mut conn = cache_over(&redial::Redis::new(server.url()).unwrap()).get().unwrap();
    let mut read = || conn.with_timeout(BRIEF).get::<i64>("key");
    wait_until("the refusal shows", || read().is_err_and(|error| error.server().is_some()));
    refused(read(), "NOPERM");
}

#[test]
fn entries_that_a_reset_or_a_flush_drops_are_no_longer_counted() {
    let server = Server::start();
    let cache = cache_over(&redial::Redis::new(server.url()).unwrap());
    let keys = Vec::from_iter((0..5000).map(|number| number.to_string()));
    let flush = || {
        server.cli(&["FLUSHALL"]);
        cache.sync().unwrap();
    };
    for drop_all in [&flush as &dyn Fn(), &|| cache.reset(), &|| cache.close()] {
        cache.warm().and(cache.get().unwrap().mget::<String>(&keys)).unwrap();
        assert_eq!(cache.stats().entries, keys.len());
        drop_all();
        assert_eq!(cache.stats().entries, 0);
    }
}
