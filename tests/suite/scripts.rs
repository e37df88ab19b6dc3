//! `Script`.

use redial::prelude::*;

use crate::support::*;

const COUNT: &str = "return redis.call('INCRBY', KEYS[1], ARGV[1])";

#[test]
fn a_script_is_sent_whole_only_when_the_server_lacks_it() {
    both(|redis| {
        let (mut conn, script) = (redis.conn(), Script::new(COUNT));
        let sums: Vec<i64> = (0..3).map(|_| script.call(&mut conn, "n", 2).unwrap()).collect();
        assert_eq!((sums, redis.server.calls("eval")), (vec![2, 4, 6], 1));

        conn.script_flush().and_then(|()| script.load(&mut conn)).unwrap();
        assert_eq!(conn.script_exists(script.hash()).unwrap(), [true]);
    });
}

#[test]
fn a_script_survives_a_flush_in_pipelines_and_transactions() {
    both(|redis| {
        let (mut conn, script) = (redis.conn(), Script::new(COUNT));
        for (mut pipeline, expected) in [(Pipeline::new(), 1), (Pipeline::atomic(), 2)] {
            pipeline.script_flush();
            let sum = pipeline.script::<i64>(&script, "n", 1);
            assert_eq!(conn.run(&pipeline).unwrap().get(sum).unwrap(), expected);
        }
        conn.script_flush().and_then(|()| conn.call::<()>("MULTI", ())).unwrap();
        script.call::<()>(&mut conn, "n", 1).unwrap();
        assert_eq!(conn.call::<Vec<i64>>("EXEC", ()).unwrap(), [3]);
    });
}

#[test]
fn a_scripts_own_error_never_has_it_run_again() {
    both(|redis| {
        let (pool, retry) = (redis.pool_of_one(), Retry::new());
        let script = Script::new(
            "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1] .. ' made up')",
        );
        script.load(&mut pool.get().unwrap()).unwrap();
        for code in ["NOSCRIPT", "TRYAGAIN", "BUSY"] {
            refused(retry.run(&pool, |conn| script.call::<()>(conn, code, code)), code);
            let mut pipeline = Pipeline::atomic();
            pipeline.script::<()>(&script, code, code);
            refused(retry.run(&pool, |conn| conn.run(&pipeline)), code);
            assert_eq!(redis.server.cli(&["GET", code]), "2");
        }
    });
}

#[test]
fn the_read_only_form_only_reads() {
    both(|redis| {
        let (mut conn, read) = (redis.conn(), Script::new("return redis.call('EXISTS', KEYS[1])"));
        let mut pipeline = Pipeline::new();
        pipeline.script_ro::<i64>(&read, "n", ());
        assert_eq!(
            read.call_ro::<i64>(&mut conn, "n", ()).ok(),
            Server::is_at_least(7, 0).then_some(0)
        );
        assert_eq!(conn.run(&pipeline).is_ok(), Server::is_at_least(7, 0));
        fails(Script::new(COUNT).call_ro::<i64>(&mut conn, "n", 1), ErrorKind::Server);
    });
}
