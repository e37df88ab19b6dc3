//! Running work again on another connection, where that is safe.

use super::Source;
use crate::client::{AnyClient, Attempt, OwnError, Retry};
use crate::error::{Error, Progress, Result};

impl Retry {
    /// Runs `work` on a connection from `source`, and again on another if the command that failed
    /// certainly did not run and no earlier one has written.
    ///
    /// That covers a failed dial, a full pool, a connection found broken, and a server that
    /// refuses for now, as with `LOADING` or `READONLY`: see [`Error::is_transient`]. An error that
    /// `work` makes itself, such as an `io::Error` from another socket, is returned.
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

    /// As [`run`](Self::run), for a closure with your own error type. It is run again only if its
    /// last call failed for a reason that passes.
    pub fn try_run<R, E: From<Error>>(
        &self,
        source: &impl Source,
        work: impl FnMut(&mut AnyClient<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.try_repeat(source, false, work)
    }

    /// As [`run_idempotent`](Self::run_idempotent), for a closure with your own error type.
    pub fn try_run_idempotent<R, E: From<Error>>(
        &self,
        source: &impl Source,
        work: impl FnMut(&mut AnyClient<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.try_repeat(source, true, work)
    }

    fn try_repeat<R, E: From<Error>>(
        &self,
        source: &impl Source,
        idempotent: bool,
        mut work: impl FnMut(&mut AnyClient<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut own = OwnError::new();
        let outcome = self.repeat(source, idempotent, |conn| own.run(conn, &mut work));
        own.restore(outcome)
    }

    fn repeat<R>(
        &self,
        source: &impl Source,
        idempotent: bool,
        mut work: impl FnMut(&mut AnyClient<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut failures = 0;
        loop {
            let mut attempt = Attempt::default();
            let outcome = attempt.run(source.checkout(&self.limits), |conn| {
                work(&mut AnyClient::new(conn, &self.limits))
            });
            let Err(error) = &outcome else { return outcome };
            failures += 1;
            let may_have_run = attempt.wrote || error.outcome_unknown();
            let may_pass = error.may_pass() && attempt.failure_behind(error).is_some();
            let interrupted = |over: Error| {
                over.reached(Progress::unanswered(may_have_run)).caused_by(error.clone())
            };
            if !(may_pass
                && (idempotent || !may_have_run)
                && self.pause(failures, &self.limits.for_pause()).map_err(interrupted)?)
            {
                return outcome;
            }
        }
    }
}
