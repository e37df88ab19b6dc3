//! Cache-aside for many processes: when a value is missing, one loads it and the others wait.

use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use redial::Redis;
use redial::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const KEPT_FOR: Duration = Duration::from_secs(10);
/// If the loader dies, another takes over after this long. It must be above the longest load.
const LEASE: Duration = Duration::from_secs(5);

/// Ends a lease, and stores the value if there is one. A loader whose lease has expired does
/// neither, as another may have stored a newer value.
const FINISH: &str = "
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
    if ARGV[3] then redis.call('SET', KEYS[2], ARGV[3], 'PX', ARGV[2]) end
    return redis.call('DEL', KEYS[1])";

fn cached(redis: &Redis, name: &str, load: impl Fn() -> Result<String>) -> Result<String> {
    // The braces keep both keys in one slot of a cluster.
    let (key, lease) = (format!("{{{name}}}:value"), format!("{{{name}}}:lease"));
    let (mut conn, token) = (redis.conn(), fastrand::u128(..));
    loop {
        if let Some(value) = conn.get(&key)? {
            return Ok(value);
        }
        if conn.set_with(&lease, token, SetOptions::new().if_absent().expire_in(LEASE))? {
            // Another loader may have finished since the look above.
            let loaded = conn.get(&key)?.map_or_else(&load, Ok);
            let value = loaded.as_ref().ok();
            let args = (token, KEPT_FOR.as_millis(), value.as_slice());
            Script::new(FINISH).call::<()>(&mut conn, (&lease, &key), args)?;
            return loaded;
        }
        thread::sleep(Duration::from_millis(fastrand::u64(10..30)));
    }
}

fn main() -> Result<()> {
    let redis = Redis::new(env::var("REDIS_URL")?)?;
    if let Some(name) = env::args().nth(1) {
        let report = cached(&redis, &name, || {
            redis.conn().incr(format!("{name}:loads"))?;
            thread::sleep(Duration::from_millis(200)); // A slow query.
            Ok(format!("made by process {}", process::id()))
        })?;
        println!("process {} has the report {report}", process::id());
        return Ok(());
    }

    let (name, program) = (format!("redial-example:{}:report", process::id()), env::current_exe()?);
    for child in [(); 4].map(|()| Command::new(&program).arg(&name).spawn()) {
        assert!(child?.wait()?.success());
    }
    assert_eq!(redis.conn().getdel(format!("{name}:loads"))?, Some(1));
    Ok(())
}
