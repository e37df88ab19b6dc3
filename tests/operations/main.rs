//! Threads that work on while a seeded schedule does to the servers what operators do.
//!
//! Most take minutes, so they only run with `-- --ignored`. `STORM_SECONDS` and `STORM_SEED` set
//! the length and the choices of each.

mod any_server;
mod cache;
mod cluster;
mod listener;
#[cfg(unix)]
mod patterns;
mod sentinel;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use listener::Listener;
use redial::prelude::*;
use worker::Worker;

const WORKERS: u64 = 16;
/// How soon after the servers have settled everything must work again.
const RECOVERY: Duration = Duration::from_secs(5);

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Something that is done to the servers. It returns once they have settled.
type Operation<T> = (&'static str, fn(&mut T, &mut Rng));

struct Storm<'a, S, R> {
    source: &'a S,
    /// Reads from replicas.
    replicas: &'a R,
    listeners: Vec<Listener>,
}

impl<S: Source, R: Source> Storm<'_, S, R> {
    /// Runs every operation, in an order of the seed's, and again until the time is over.
    fn run<T: Send>(&self, servers: &mut T, operations: &[Operation<T>]) {
        let (seed, is_over) = (setting("STORM_SEED", 1), &AtomicBool::new(false));
        let goes_on = || !is_over.load(Ordering::SeqCst);
        worker::prepare(self.source, self.replicas);
        thread::scope(|threads| {
            let work = |index| {
                let mut worker = Worker::new(index, Rng::with_seed(seed * WORKERS + index));
                threads.spawn(move || {
                    while goes_on() {
                        worker.take_turn(self.source, self.replicas);
                    }
                    worker.finish(self.source)
                })
            };
            let workers = Vec::from_iter((0..WORKERS).map(work));
            threads.spawn(|| {
                while goes_on() {
                    self.listeners.iter().for_each(|listener| listener.publish(self.source));
                    thread::sleep(Duration::from_millis(10));
                }
            });
            let operated = threads.spawn(|| self.operate(servers, operations, seed)).join();
            is_over.store(true, Ordering::SeqCst);
            let counts = workers.into_iter().map(|worker| worker.join().unwrap());
            let [acknowledged, in_doubt, unsent] =
                counts.fold([0; 3], |sum, own| [0, 1, 2].map(|index| sum[index] + own[index]));
            operated.unwrap();
            println!("writes: {acknowledged} acknowledged, {in_doubt} in doubt, {unsent} not sent");
            assert!(acknowledged > 0 && in_doubt > 0 && unsent > 0);
        });
    }

    fn operate<T>(&self, servers: &mut T, operations: &[Operation<T>], seed: u64) {
        let end = Instant::now() + Duration::from_secs(setting("STORM_SECONDS", 1));
        let (mut rng, mut operations) = (Rng::with_seed(seed), operations.to_vec());
        while Instant::now() < end {
            rng.shuffle(&mut operations);
            for (name, operation) in &operations {
                operation(servers, &mut rng);
                println!("{name}: all works again after {:.1?}", self.await_recovery(name));
            }
        }
    }

    fn await_recovery(&self, operation: &str) -> Duration {
        let settled = Instant::now();
        let published = Vec::from_iter(self.listeners.iter().map(Listener::published));
        loop {
            let calls = worker::try_everything(self.source, self.replicas, settled + RECOVERY);
            let mut listeners = self.listeners.iter().zip(&published);
            let trouble = (calls.err().map(|error| error.to_string()))
                .or_else(|| listeners.find_map(|(listener, &since)| listener.trouble(since)));
            let Some(trouble) = trouble else { return settled.elapsed() };
            assert!(settled.elapsed() < RECOVERY, "after `{operation}`: {trouble}");
            thread::sleep(Duration::from_millis(50));
        }
    }
}
