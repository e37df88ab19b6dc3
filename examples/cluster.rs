//! The commands of one server, on the cluster in `REDIS_CLUSTER_URLS` (separated by commas).

use std::{env, process};

use redial::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = Cluster::new(env::var("REDIS_CLUSTER_URLS")?.split(','))?;
    let keys: Vec<_> = (0..6).map(|n| format!("redial-example:{}:{n}", process::id())).collect();
    let mut conn = cluster.get()?;

    let mut pipeline = Pipeline::new();
    for (key, amount) in keys.iter().zip(1..) {
        pipeline.incrby(key, amount);
        println!("{key} is on {}", cluster.primary_for(key)?);
    }
    conn.run(&pipeline)?;

    let values: Vec<Option<i64>> = conn.mget(&keys)?;
    println!("one MGET across the nodes: {values:?}");
    assert_eq!(conn.del(&keys)?, 6);
    Ok(())
}
