//! Timing, inside a client's process. Figures are printed as `name value` lines.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::Result;

pub const LENGTH: Duration = Duration::from_secs(3);

fn cpu_micros() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64)
}

/// A figure of this process's memory, in KiB.
fn memory(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let figure = status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next());
    Ok(figure.ok_or("no such figure")?.parse()?)
}

pub fn require(is_right: bool) -> Result {
    if is_right { Ok(()) } else { Err("a wrong result".into()) }
}

/// Each call says whether its result was right. A tenth as many warm up first.
pub fn calls(count: usize, call: impl FnMut() -> Result<bool>) -> Result {
    batches(count, 1, call)
}

/// As [`calls`], where each is `size` calls.
pub fn batches(count: usize, size: usize, mut batch: impl FnMut() -> Result<bool>) -> Result {
    let mut repeat = |count| (0..count).try_for_each(|_| require(batch()?));
    repeat(count / 10)?;
    let before = cpu_micros()?;
    measured(&mut || repeat(count))?;
    println!("cpu {}", (cpu_micros()? - before) / (count * size) as f64);
    println!("peak {}", memory("VmHWM:")? / 1024.0);
    println!("repeats {}", count * size);
    Ok(())
}

/// Callgrind counts what happens inside the function of this name.
#[inline(never)]
fn measured(work: &mut dyn FnMut() -> Result) -> Result {
    std::hint::black_box(work())
}

/// How much the process grows for each key that it reads.
pub fn bytes_each(keys: &[String], mut read: impl FnMut(&String) -> Result<bool>) -> Result {
    let before = memory("VmRSS:")?;
    keys.iter().try_for_each(|key| require(read(key)?))?;
    println!("bytes {}", (memory("VmRSS:")? - before) * 1024.0 / keys.len() as f64);
    Ok(())
}

/// As [`threads`], for turns of `calls` calls each, whose waits are of no interest.
pub fn rate(count: usize, calls: usize, turn: impl Fn() -> Result + Sync) -> Result {
    let turns: usize = take_turns(count, turn)?.iter().map(Vec::len).sum();
    println!("calls {}", (turns * calls) as f64 / LENGTH.as_secs_f64() / 1000.0);
    Ok(())
}

/// Each turn returns how long it waited: for a connection from a pool, or else for its reply.
pub fn threads(count: usize, turn: impl Fn() -> Result<Duration> + Sync) -> Result {
    threads_with_batches(count, 1, turn)
}

/// As [`threads`], where each turn is `size` calls.
pub fn threads_with_batches(
    count: usize,
    size: usize,
    turn: impl Fn() -> Result<Duration> + Sync,
) -> Result {
    take_turns(count, turn).map(|waits| summarize(waits, size))
}

/// Starts threads that compute until the process ends.
pub fn keep_cores_busy(threads: usize) {
    for _ in 0..threads {
        thread::spawn(|| {
            loop {
                std::hint::black_box(fastrand::u64(..));
            }
        });
    }
}

fn take_turns<T: Send>(count: usize, turn: impl Fn() -> Result<T> + Sync) -> Result<Vec<Vec<T>>> {
    let take_turns = |end: Instant| {
        std::iter::from_fn(|| (Instant::now() < end).then(&turn)).collect::<Result<Vec<_>>>()
    };
    let together = |length| {
        let end = Instant::now() + length;
        thread::scope(|threads| {
            let threads: Vec<_> =
                (0..count).map(|_| threads.spawn(move || take_turns(end))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a thread panicked"))
                .collect::<Result<Vec<_>>>()
        })
    };
    together(LENGTH / 10)?;
    together(LENGTH)
}

pub fn summarize(waits_by_thread: Vec<Vec<Duration>>, calls_in_turn: usize) {
    let turns = || waits_by_thread.iter().map(|waits| waits.len() as f64);
    println!("fairness {}", turns().fold(f64::MAX, f64::min) / turns().fold(0.0, f64::max));
    let mut waits = waits_by_thread.concat();
    waits.sort_unstable();
    println!("rate {}", (waits.len() * calls_in_turn) as f64 / LENGTH.as_secs_f64() / 1000.0);
    for (name, share) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999)] {
        println!("{name} {}", waits[(waits.len() as f64 * share) as usize].as_secs_f64() * 1000.0);
    }
}
