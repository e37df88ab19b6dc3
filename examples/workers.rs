//! Eight worker threads share three connections.

use std::{env, process, thread};

use redial::prelude::*;

const WORKERS: u64 = 8;
const JOBS_EACH: u64 = 250;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::builder(env::var("REDIS_URL")?).max_active(3).max_idle(2).build()?;
    let key = format!("redial-example:{}:jobs", process::id());

    thread::scope(|threads| {
        let workers: Vec<_> = (0..WORKERS).map(|_| threads.spawn(|| work(&pool, &key))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })?;

    let done: Option<u64> = pool.get()?.getdel(&key)?;
    assert_eq!(done, Some(WORKERS * JOBS_EACH));
    let stats = pool.stats();
    println!("{WORKERS} workers did {} jobs on at most 3 connections", WORKERS * JOBS_EACH);
    println!("dials: {}, open now: {}, of which idle: {}", stats.dials, stats.active, stats.idle);
    println!("waits for a connection: {}, together {:.0?}", stats.wait_count, stats.wait_duration);
    Ok(())
}

fn work(pool: &Pool, key: &str) -> redial::Result<()> {
    for _ in 0..JOBS_EACH {
        let mut conn = pool.get()?; // Blocks while all three are in use.
        conn.incr(key)?;
    } // Dropping the connection returns it.
    Ok(())
}
