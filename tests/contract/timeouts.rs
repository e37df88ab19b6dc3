//! Timeouts, deadlines and cancellation.

use std::thread;
use std::time::{Duration, Instant};

use redial::prelude::*;

use crate::cases::*;
use crate::support::{BRIEF, Peer, fails, promptly, wait_until};

#[test]
fn the_timeout_covers_the_whole_call_however_slowly_the_bytes_arrive() {
    on_every_client(|case| {
        let (line, key) = (Peer::trickling(case.primary().port()), case.key("large"));
        case.primary().cli(&["SETRANGE", &key, "1000000", "x"]);
        let redis = case.client_with(|options| case.via(options, line.port()));
        redis.warm().unwrap();
        let read = promptly(|| redis.conn().with_timeout(BRIEF * 6).get::<Vec<u8>>(&key));
        assert!(fails(read, ErrorKind::Timeout).is_transient());
    });
}

#[test]
fn a_blocking_command_gets_its_block_time_on_top_of_the_timeout_but_not_of_a_deadline() {
    on_every_client(|case| {
        let (redis, key) = (case.client(), case.key("jobs"));
        let (mut conn, second) = (redis.conn(), Duration::from_secs(1));
        assert_eq!(conn.blpop::<String, i64>(&key, Duration::ZERO).unwrap(), None);
        let popped = conn.with_timeout(second).blpop::<String, i64>(&key, second + BRIEF * 4);
        assert_eq!(popped.unwrap(), None);

        let soon = Instant::now() + BRIEF;
        let popped = promptly(|| conn.with_deadline(soon).blpop::<String, i64>(&key, None));
        fails(popped, ErrorKind::Timeout);
    });
}

#[test]
fn a_cancellation_ends_a_call_that_waits_for_ever() {
    on_every_client(|case| {
        let (redis, cancel) = (case.client_with(|options| options.timeout(None)), Cancel::new());
        let mut conn = redis.conn();
        thread::scope(|threads| {
            let pop = || conn.with_cancel(&cancel).blpop::<String, i64>(case.key("jobs"), None);
            let popping = threads.spawn(pop);
            wait_until("it blocks", || {
                case.primary().clients(&case.name).iter().any(|line| line.contains("flags=b"))
            });
            cancel.cancel();
            let popped = promptly(|| popping.join().unwrap());
            assert!(fails(popped, ErrorKind::Cancelled).outcome_unknown());
        });
        assert_eq!(conn.incr(case.key("n")).unwrap(), 1);
    });
}

#[test]
fn a_limit_that_has_run_out_sends_nothing() {
    on_every_client(|case| {
        let (mut conn, key, cancel) = (case.client().conn(), case.key("n"), Cancel::new());
        cancel.cancel();
        for count in 1..=2 {
            for error in [
                fails(conn.with_timeout(Duration::ZERO).incr(&key), ErrorKind::Timeout),
                fails(conn.with_deadline(Instant::now()).incr(&key), ErrorKind::Timeout),
                fails(conn.with_cancel(&cancel).incr(&key), ErrorKind::Cancelled),
            ] {
                assert!(!error.outcome_unknown(), "{error}");
            }
            assert_eq!(conn.incr(&key).unwrap(), count);
        }
    });
}
