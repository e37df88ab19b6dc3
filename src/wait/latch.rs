//! Waiting for something that happens once.

use super::thread::{self, Thread};
use super::{Mutex, OnceLock, Wait, lock};
use crate::error::Result;

/// A value that is set once, and that any number of threads can wait for.
///
/// A waiter joins the list before it looks at the value, and `set` stores the value before it takes
/// the list. So a waiter either sees the value or is woken.
pub(crate) struct Latch<T> {
    value: OnceLock<T>,
    waiters: Mutex<Vec<Thread>>,
}

impl<T> Latch<T> {
    /// Sets the value and wakes the waiters. Returns `false` if it was set already.
    pub fn set(&self, value: T) -> bool {
        let is_first = self.value.set(value).is_ok();
        let waiters = std::mem::take(&mut *lock(&self.waiters));
        waiters.iter().for_each(Thread::unpark);
        is_first
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Returns the value once it is set, or the reason that `wait` has ended first.
    pub fn wait(&self, wait: &Wait) -> Result<&T> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _watch = wait.watch_parked();
        lock(&self.waiters).push(thread::current());
        loop {
            match (self.get(), wait.remaining()) {
                (Some(value), _) => return Ok(value),
                (None, Ok(remaining)) => thread::park_timeout(remaining),
                (None, Err(over)) => {
                    let me = thread::current().id();
                    lock(&self.waiters).retain(|waiter| waiter.id() != me);
                    return Err(over);
                }
            }
        }
    }
}

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), waiters: Mutex::default() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_waiter_gets_the_first_value_and_one_that_leaves_is_forgotten() {
        let latch = Latch::default();
        assert!(latch.wait(&Wait::at_most(Some(Duration::ZERO))).unwrap_err().is_timeout());
        assert!(lock(&latch.waiters).is_empty());
        thread::scope(|threads| {
            let wait = || *latch.wait(&Wait::at_most(Some(testbed::PATIENCE))).unwrap();
            let waiters = [(); 3].map(|()| threads.spawn(wait));
            testbed::wait_until("all wait", || lock(&latch.waiters).len() == 3);
            assert_eq!([latch.set(1), latch.set(2)], [true, false]);
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [1; 3]);
        });
    }
}
