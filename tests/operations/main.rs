//! Threads that work on while a seeded schedule does to the servers what operators do.
//!
//! `STORM_SECONDS` and `STORM_SEED` set the length and the choices of each storm.

mod cluster;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use redial::prelude::*;
use worker::Worker;

const WORKERS: u64 = 24;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Something that is done to the servers. It returns once they have settled.
type Operation<T> = (&'static str, fn(&mut T, &mut Rng));

/// Runs every operation, in an order of the seed's, and again until the time is over.
fn storm<T: Send>(source: &impl Source, servers: &mut T, operations: &[Operation<T>]) {
    let seed = setting("STORM_SEED", 1);
    let end = Instant::now() + Duration::from_secs(setting("STORM_SECONDS", 1));
    let is_over = &AtomicBool::new(false);
    let operate = || {
        let (mut rng, mut operations) = (Rng::with_seed(seed), operations.to_vec());
        while Instant::now() < end {
            rng.shuffle(&mut operations);
            for (name, operation) in &operations {
                println!("{name}");
                operation(servers, &mut rng);
            }
        }
    };
    thread::scope(|threads| {
        let work = |index| {
            let mut worker = Worker::new(index, Rng::with_seed(seed * WORKERS + index));
            threads.spawn(move || {
                while !is_over.load(Ordering::SeqCst) {
                    worker.take_turn(source);
                }
                worker.finish(source)
            })
        };
        let workers = Vec::from_iter((0..WORKERS).map(work));
        let operated = threads.spawn(operate).join();
        is_over.store(true, Ordering::SeqCst);
        let counts = workers.into_iter().map(|worker| worker.join().unwrap());
        let [acknowledged, in_doubt, unsent] =
            counts.fold([0; 3], |sum, own| [0, 1, 2].map(|index| sum[index] + own[index]));
        operated.unwrap();
        println!("writes: {acknowledged} acknowledged, {in_doubt} in doubt, {unsent} not sent");
        assert!(acknowledged > 0 && in_doubt > 0 && unsent > 0);
    });
}
