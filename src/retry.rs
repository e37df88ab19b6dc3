//! Trying again, where that is safe.

use std::time::Duration;

use crate::client::{AnyClient, Tally};
use crate::error::{Error, ErrorKind, Result};
use crate::source::Source;
use crate::wait::{Backoff, Cancel, Limits, Wait};

/// How often to try work that fails for a reason that passes, and how long to pause in between.
///
/// ```
/// # use redial::prelude::*;
/// # let server = testbed::Server::start();
/// # let pool = Pool::new(server.url())?;
/// let retry = Retry::new().attempts(3);
/// let visits = retry.run(&pool, |conn| conn.incr("visits"))?;
/// retry.run_idempotent(&pool, |conn| conn.set("latest", visits))?;
/// # Ok::<(), redial::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Retry {
    attempts: u32,
    backoff: Backoff,
    pub(crate) limits: Limits,
}

impl Retry {
    /// Five attempts, with pauses from 100 ms up to 2 s.
    pub const fn new() -> Self {
        Self { attempts: 5, backoff: Backoff::millis(100, 2000), limits: Limits::NONE }
    }

    /// How many attempts there are in all. There is always one.
    pub const fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// The first pause, which then doubles, and the longest. Each is up to half shorter, at
    /// random.
    pub const fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff { first, longest };
        self
    }

    /// Has `cancel` end the pauses, and the calls that the work makes.
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { limits: self.limits.and(&Limits::cancel(cancel)), ..self }
    }

    /// Pauses after so many `failures`, and tells whether another attempt follows.
    pub(crate) fn pause(&self, failures: u32, wait: &Wait) -> Result<bool> {
        if failures >= self.attempts {
            return Ok(false);
        }
        wait.sleep(self.backoff.after(failures)).map(|()| true)
    }

    /// Runs `work` on a connection from `source`, and again on another if the command that failed
    /// certainly did not run and no earlier one has written.
    ///
    /// That covers a failed dial, a full pool, a connection found broken, and the replies
    /// `LOADING`, `BUSY`, `TRYAGAIN`, `CLUSTERDOWN`, `MASTERDOWN` and `READONLY`.
    pub fn run<R>(
        &self,
        source: &impl Source,
        work: impl FnMut(&mut AnyClient<'_>) -> Result<R>,
    ) -> Result<R> {
        self.repeat(source, false, work)
    }

    /// As [`run`](Self::run), for work that does no harm if it runs twice. It is also tried again
    /// after an [unknown outcome](Error::outcome_unknown), and after it has written.
    pub fn run_idempotent<R>(
        &self,
        source: &impl Source,
        work: impl FnMut(&mut AnyClient<'_>) -> Result<R>,
    ) -> Result<R> {
        self.repeat(source, true, work)
    }

    fn repeat<R>(
        &self,
        source: &impl Source,
        idempotent: bool,
        mut work: impl FnMut(&mut AnyClient<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut failures = 0;
        loop {
            let mut wrote = false;
            let outcome = match source.get() {
                Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                Err(error) => Err(error),
                Ok(mut conn) => work(&mut AnyClient::new(
                    &mut Tally { client: &mut conn, wrote: &mut wrote },
                    &self.limits,
                )),
            };
            let Err(error) = &outcome else { return outcome };
            failures += 1;
            let is_safe = idempotent || !(wrote || error.outcome_unknown());
            let interrupted = |over: Error| {
                over.with_outcome_unknown(wrote || error.outcome_unknown()).caused_by(error.clone())
            };
            if !(is_safe
                && may_pass(error)
                && self.pause(failures, &self.limits.for_pause()).map_err(interrupted)?)
            {
                return outcome;
            }
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::new()
    }
}

fn may_pass(error: &Error) -> bool {
    let is_shortage = matches!(error.kind(), ErrorKind::PoolExhausted | ErrorKind::PoolTimeout);
    is_shortage || error.is_connection_failure() || error.is_passing_refusal()
}
