//! A lock that expires, can be extended, and is released only by its holder.
//!
//! It keeps work from being done twice. It can't rule that out: a holder can stall past the expiry,
//! and a failover can lose the lock.

use std::sync::LazyLock;
use std::time::Duration;
use std::{env, process};

use redial::Redis;
use redial::prelude::*;

// Looking at the token and acting on it must be one step, so each is a script.
static EXTEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0",
    )
});
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0")
});

/// Dropping it releases the lock.
struct Lock {
    redis: Redis,
    key: String,
    /// Tells this holder from a later one.
    token: u128,
}

impl Lock {
    /// `None` if another has it.
    fn try_acquire(redis: &Redis, key: &str, time: Duration) -> redial::Result<Option<Self>> {
        // Made first, so that it is released too if the outcome is unknown.
        let lock = Self { redis: redis.clone(), key: key.into(), token: fastrand::u128(..) };
        let only_if_free = SetOptions::new().if_absent().expire_in(time);
        Ok(redis.conn().set_with(key, lock.token, only_if_free)?.then_some(lock))
    }

    /// Holds it for `time` from now. If this is `false`, the lock has been lost: stop the work.
    fn extend(&self, time: Duration) -> redial::Result<bool> {
        EXTEND.call(&mut self.redis.conn(), &self.key, (self.token, time.as_millis()))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If this fails, the lock expires by itself.
        let _ = RELEASE.call::<()>(&mut self.redis.conn(), &self.key, self.token);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let redis = Redis::new(env::var("REDIS_URL")?)?;
    let (key, minute) = (format!("redial-example:{}:lock", process::id()), Duration::from_secs(60));
    let acquire = || Lock::try_acquire(&redis, &key, minute);

    let first = acquire()?.ok_or("the lock is taken")?;
    assert!(acquire()?.is_none() && first.extend(minute)?);
    println!("the first holder keeps others out, and has extended the lock");

    redis.conn().del(&key)?; // As if it had expired.
    let second = acquire()?.ok_or("the lock is taken")?;
    assert!(!first.extend(minute)?);
    drop(first);
    assert!(second.extend(minute)?);
    println!("after an expiry, the first holder can neither extend nor release the second's lock");

    drop(second);
    assert_eq!(redis.conn().exists(&key)?, 0);
    Ok(())
}
