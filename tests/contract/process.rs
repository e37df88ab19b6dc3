//! A process that forks, and one that can start no thread. Each test runs again in a process of its
//! own, with no other test's threads in it.

use std::process::Command;
use std::{env, thread};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use redial::Redis;
use redial::prelude::*;

use crate::cases::*;
use crate::support::{says, some, wait_until};

/// Runs the test called `name` for every kind of client, each time in a new process with `variables`
/// set. There, `test` gets the client, and a key that holds the name of its case.
fn in_own_process(
    name: &str,
    variables: &[(&str, &str)],
    test: impl Fn(redial::Result<Redis>, &str),
) {
    if let Ok(key) = env::var("CONTRACT_KEY") {
        let redis = Redis::new(env::var("CONTRACT_URL").unwrap());
        let is_cached = key.contains("cached:true");
        return test(
            redis.map(|redis| if is_cached { cache_over(&redis).into() } else { redis }),
            &key,
        );
    }
    let name = format!("process::{name}");
    on_every_client(|case| {
        let output = Command::new(env::current_exe().unwrap())
            .args([&name, "--exact", "--nocapture", "--test-threads=1"])
            .envs(variables.iter().copied())
            .env("CONTRACT_KEY", case.key("key"))
            .env("CONTRACT_URL", format!("{}?multiplexed={}", case.servers.url(), case.multiplexed))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
    });
}

/// Forks. The child runs `work` and exits, and the parent gets back what the child has consumed.
fn in_child<T>(inherited: T, work: impl FnOnce(T)) -> (T, Pid) {
    // SAFETY: the only other threads are the client's, and a child must be able to do without them.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => (inherited, child),
        ForkResult::Child => {
            let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(inherited)));
            std::process::exit(worked.is_err().into())
        }
    }
}

#[track_caller]
fn succeeds(child: Pid) {
    assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
}

#[test]
fn a_forked_child_leaves_its_parents_connections_alone() {
    in_own_process("a_forked_child_leaves_its_parents_connections_alone", &[], |redis, key| {
        let mut redis = redis.unwrap();
        let count = |conn: &mut redial::RedisConn, name: &str| {
            let key = format!("{key}:{name}");
            for count in 1..=100 {
                assert_eq!(conn.incr(&key).unwrap(), count);
                assert_eq!(conn.get(&key).unwrap(), Some(count));
            }
        };
        let mut conn = redis.conn();
        redis.warm().and(conn.set(key, "old")).and(conn.get::<String>(key)).unwrap();

        let mut children = Vec::new();
        for name in ["ada", "bob"] {
            let child;
            ((redis, conn), child) = in_child((redis, conn), |(redis, mut conn)| {
                count(&mut conn, name);
                redis.close();
            });
            children.push(child);
        }
        count(&mut conn, "parent");
        children.into_iter().for_each(succeeds);

        // One child only drops the client, and another must not find its parent's cache.
        let ((redis, mut conn), child) = in_child((redis, conn), drop);
        succeeds(child);
        let (redis, child) = in_child(redis, |redis| {
            let other = Redis::new(env::var("CONTRACT_URL").unwrap()).unwrap();
            other.conn().set(key, "new").unwrap();
            assert_eq!(redis.conn().get(key).unwrap(), some("new"));
        });
        succeeds(child);
        count(&mut conn, "afterwards");
        wait_until("every connection that was dialed is open", || {
            let stats = redis.total_stats();
            stats.dials == stats.active as u64
        });
    });
}

#[test]
fn a_pooled_client_needs_no_thread() {
    // No system has room for a stack of this size.
    in_own_process(
        "a_pooled_client_needs_no_thread",
        &[("RUST_MIN_STACK", "1000000000000000000")],
        |redis, key| {
            thread::Builder::new().spawn(|| ()).unwrap_err();
            if key.contains("Sentinel") {
                return says(&redis.unwrap_err(), "can't start another thread");
            }
            let redis = redis.unwrap();
            match redis.conn().incr(key).and_then(|_| redis.conn().get::<i64>(key)) {
                Ok(count) => assert_eq!(count, Some(1)),
                Err(error) if key.contains("multiplexed:false,cached:false") => panic!("{error}"),
                Err(error) => says(&error, "can't start another thread"),
            }
            says(&redis.subscriber().unwrap_err(), "can't start another thread");
        },
    );
}
