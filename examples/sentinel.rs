//! Pools for `mymaster`, through the sentinels in `REDIS_SENTINEL_URLS` (separated by commas).

use std::time::Duration;
use std::{env, process};

use redial::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sentinel = Sentinel::new(env::var("REDIS_SENTINEL_URLS")?.split(','), "mymaster")?;
    let (primary, replica) = (sentinel.primary()?, sentinel.replica()?);
    let key = format!("redial-example:{}:name", process::id());

    // During a failover there is no primary for a while, so work is tried again.
    let copies = Retry::new().attempts(20).run_idempotent(&primary, |conn| {
        conn.set(&key, "ada")?;
        conn.wait(1, Duration::from_secs(5))
    })?;
    let name: Option<String> = replica.get()?.get(&key)?;
    println!("replicas that confirmed the write: {copies}; one of them says {name:?}");

    primary.get()?.del(&key)?;
    Ok(())
}
