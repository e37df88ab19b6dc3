//! Work that one thread does for all that need it at the same time.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};

use super::{Wait, lock};
use crate::error::Result;

#[derive(Default)]
pub(crate) struct SingleFlight(Mutex<Option<Round>>);

#[derive(Default)]
struct Round {
    outcome: Arc<OnceLock<Result<()>>>,
    waiters: Vec<Thread>,
}

impl SingleFlight {
    /// Runs `work`, or waits for the thread that is at it and shares its result.
    ///
    /// If that thread panics or runs out of its own time, the others get `Ok`. So look again at
    /// whether the work is done.
    pub fn join(&self, wait: &Wait, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut current = lock(&self.0);
        let Some(round) = &mut *current else {
            let outcome = current.insert(Round::default()).outcome.clone();
            drop(current);
            let _finish = Finish(self);
            let result = work();
            if wait.remaining().is_ok() {
                let _ = outcome.set(result.clone());
            }
            return result;
        };
        let outcome = round.outcome.clone();
        round.waiters.push(thread::current());
        drop(current);
        let _watch = wait.watch_parked();
        loop {
            match outcome.get() {
                Some(result) => return result.clone(),
                None => thread::park_timeout(wait.remaining()?),
            }
        }
    }

    pub fn is_under_way(&self) -> bool {
        lock(&self.0).is_some()
    }
}

struct Finish<'a>(&'a SingleFlight);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        let Some(round) = lock(&self.0.0).take() else { return };
        let _ = round.outcome.set(Ok(()));
        round.waiters.iter().for_each(Thread::unpark);
    }
}
