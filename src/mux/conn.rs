//! One thread's handle on a `Mux`, which picks the shared connection or the pool for each call.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, mem};

use super::Shared;
use super::pending::{Call, Mailbox, Outcome};
use crate::catalog::{Batch, Request};
use crate::client::{Client, Dispatch, Exclusive, MultiProbe, Pipeline, Replies};
use crate::codec::{ArgList, Frame, RawReplies};
use crate::error::Result;
use crate::options::Options;
use crate::wait::{Limits, Wait, lock};

/// How many connections a call may find ended before it has been sent.
const MOST_CONNS: usize = 4;

thread_local! {
    /// The buffers of this thread's last handle, as many callers take a new one for each call.
    static SPARE: Cell<Option<RawReplies>> = const { Cell::new(None) };
}

/// What [`Mux::get`](crate::Mux::get) returns. It is a [`Client`], and stays usable after any
/// error.
pub struct MuxConn {
    shared: Arc<Shared>,
    mailbox: Mailbox,
    received: RawReplies,
}

impl MuxConn {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let spare = SPARE.try_with(Cell::take).ok().flatten();
        let received = spare.unwrap_or_default();
        Self { shared, mailbox: Mailbox::default(), received }
    }

    fn start(&self, limits: &Limits) -> Result<Wait> {
        limits.begin(self.options().timeout)
    }

    fn exchange(
        &self,
        batches: &[&Batch],
        wait: &Wait,
        mut spare: RawReplies,
    ) -> Result<RawReplies> {
        spare.frame.clear();
        spare.roots.clear();
        let replies = batches.iter().map(|batch| batch.len()).sum();
        if replies == 0 {
            return Ok(spare);
        }
        // A panic in the last call may have left its outcome.
        lock(&self.mailbox).take();
        let mut tried = 0;
        loop {
            let conn = self.shared.conn(wait)?;
            let call = Call::new(&self.mailbox, replies, wait.started(), mem::take(&mut spare));
            tried += 1;
            match conn.exchange(call, batches, &self.mailbox, wait) {
                Outcome::Answered(received) => return Ok(received),
                Outcome::Failed(error) => return Err(error),
                Outcome::Unsent(error) if tried == MOST_CONNS => return Err(error),
                Outcome::Unsent(_) => self.shared.forget(&conn),
            }
        }
    }
}

impl Drop for MuxConn {
    fn drop(&mut self) {
        self.received.frame.clear();
        let _ = SPARE.try_with(|spare| spare.set(Some(mem::take(&mut self.received))));
    }
}

impl Client for MuxConn {}

impl Dispatch for MuxConn {
    fn dispatch(&mut self, request: &Request<'_>, limits: &Limits) -> Result<&mut Frame> {
        let wait = self.start(limits)?;
        request.command.spec.require_shareable()?;
        let batch = request.batch()?;
        let mut received = mem::take(&mut self.received);
        let result = if request.command.blocks() {
            received.frame.clear();
            let conn = self.shared.pool.get_under(&wait.for_step());
            conn.and_then(|mut conn| conn.exchange(&batch, &wait, &mut received.frame, drop))
                .map(|()| received)
        } else {
            self.exchange(&[&batch], &wait, received)
        };
        self.received = result?;
        Ok(&mut self.received.frame)
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        let (batch, wait) = (pipeline.shareable_batch(true)?, self.start(limits)?);
        if !pipeline.is_atomic() && batch.commands().iter().any(|command| command.blocks()) {
            return self.shared.pool.get_under(&wait.for_step())?.finish_pipeline(pipeline, &wait);
        }
        let may_multi = &self.shared.may_multi;
        let probe = match may_multi.load(Ordering::Relaxed) {
            true => MultiProbe::NotNeeded,
            false => MultiProbe::EmptyTransaction,
        };
        pipeline.run_over(probe, |batches, replies| {
            *replies = self.exchange(batches, &wait, mem::take(replies))?;
            if pipeline.is_atomic() {
                may_multi.store(replies.frame.error(replies.roots[0]).is_none(), Ordering::Relaxed);
            }
            Ok(())
        })
    }

    fn dispatch_exclusive(
        &mut self,
        _: &ArgList,
        limits: &Limits,
        work: Exclusive<'_>,
    ) -> Result<()> {
        work(&mut self.shared.pool.get_under(&self.start(limits)?.for_step())?, limits)
    }

    #[inline]
    fn options(&self) -> &Options {
        self.shared.pool.options()
    }
}

impl fmt::Debug for MuxConn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MuxConn").field("address", self.options().address()).finish_non_exhaustive()
    }
}
