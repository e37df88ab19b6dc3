//! A fixed-window rate limiter. The script counts and sets the expiry in one step.

use std::time::Duration;
use std::{env, process};

use redial::prelude::*;

const LIMIT: u64 = 3;
const WINDOW: Duration = Duration::from_secs(60);
const COUNT_REQUEST: &str = "
    local count = redis.call('INCR', KEYS[1])
    if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
    return count";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::new(env::var("REDIS_URL")?)?;
    let count_request = Script::new(COUNT_REQUEST);
    let key = format!("redial-example:{}:requests:ada", process::id());

    for request in 1..=5 {
        let count: u64 = count_request.call(&mut pool.get()?, &key, WINDOW.as_millis())?;
        println!("request {request}: {}", if count <= LIMIT { "allowed" } else { "refused" });
        assert_eq!(count, request);
    }
    pool.get()?.del(&key)?;
    Ok(())
}
