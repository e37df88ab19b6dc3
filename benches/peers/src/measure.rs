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

/// Each call says whether its result was right. A tenth as many warm up first.
pub fn calls(count: usize, mut call: impl FnMut() -> Result<bool>) -> Result {
    let mut repeat = |count| {
        (0..count).try_for_each(|_| {
            if call()? { Ok(()) } else { Result::<()>::Err("a wrong result".into()) }
        })
    };
    repeat(count / 10)?;
    let before = cpu_micros()?;
    repeat(count)?;
    println!("cpu {}", (cpu_micros()? - before) / count as f64);
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status
        .split("VmHWM:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next())
        .ok_or("no peak memory")?;
    println!("peak {}", peak.parse::<f64>()? / 1024.0);
    Ok(())
}

/// Each turn returns how long it waited: for a connection from a pool, or else for its reply.
pub fn threads(count: usize, turn: impl Fn() -> Result<Duration> + Sync) -> Result {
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
    summarize(together(LENGTH)?);
    Ok(())
}

pub fn summarize(waits_by_thread: Vec<Vec<Duration>>) {
    let turns = || waits_by_thread.iter().map(|waits| waits.len() as f64);
    println!("fairness {}", turns().fold(f64::MAX, f64::min) / turns().fold(0.0, f64::max));
    let mut waits = waits_by_thread.concat();
    waits.sort_unstable();
    println!("rate {}", waits.len() as f64 / LENGTH.as_secs_f64() / 1000.0);
    for (name, share) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999)] {
        println!("{name} {}", waits[(waits.len() as f64 * share) as usize].as_secs_f64() * 1000.0);
    }
}
