//! Trying again, where that is safe.

use std::thread;
use std::time::Duration;

use crate::backoff::Backoff;
use crate::client::{AnyClient, Source, Tally};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    pub(crate) backoff: Backoff,
}

impl Retry {
    /// Five attempts, with pauses from 100 ms up to 2 s.
    pub const fn new() -> Self {
        Self { attempts: 5, backoff: Backoff::millis(100, 2000) }
    }

    /// How many attempts there are in all. There is always one.
    pub const fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The first pause, which then doubles, and the longest. Each is up to half shorter, at
    /// random.
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff { first, longest }, ..self }
    }

    /// Runs `work` on a connection from `source`, and again on another if the command that failed
    /// certainly did not run and no earlier one has written.
    ///
    /// That covers a failed dial, a full pool, a connection found broken, and the replies
    /// `LOADING`, `BUSY`, `TRYAGAIN`, `CLUSTERDOWN`, `MASTERDOWN` and `READONLY`.
    pub fn run<R>(
        self,
        source: &impl Source,
        work: impl FnMut(&mut AnyClient<'_>) -> Result<R>,
    ) -> Result<R> {
        self.repeat(source, false, work)
    }

    /// As [`run`](Self::run), for work that does no harm if it runs twice. It is also tried again
    /// after an [unknown outcome](Error::outcome_unknown), and after it has written.
    pub fn run_idempotent<R>(
        self,
        source: &impl Source,
        work: impl FnMut(&mut AnyClient<'_>) -> Result<R>,
    ) -> Result<R> {
        self.repeat(source, true, work)
    }

    fn repeat<R>(
        self,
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
                    &Limits::NONE,
                )),
            };
            let Err(error) = &outcome else { return outcome };
            failures += 1;
            let is_safe = idempotent || !(wrote || error.outcome_unknown());
            if failures >= self.attempts || !is_safe || !may_pass(error) {
                return outcome;
            }
            thread::sleep(self.backoff.after(failures));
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
