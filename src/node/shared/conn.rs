//! One thread's handle on a `Mux`, which picks the shared connection or the pool for each call.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Mux;
use super::mailbox::Exchange;
use crate::address::Address;
use crate::catalog::Request;
use crate::client::{Client, Dispatch, Exclusive, MultiProbe, Pipeline, Replies};
use crate::codec::{ArgList, Frame, RawReplies, Spare};
use crate::error::Result;
use crate::options::Options;
use crate::pool::Borrower;
use crate::wait::{Limits, Wait};

/// A handle for running commands, from [`Mux::get`](crate::Mux::get). It still works after an
/// error.
pub struct MuxConn {
    mux: Mux,
    received: Spare<RawReplies>,
    /// Those of the latest call's connection, if the source's own only name a service.
    answered: Option<Arc<Options>>,
    /// What carried the latest call, if that needed a connection of its own.
    pooled: Option<Borrower>,
}

impl MuxConn {
    pub(crate) fn new(mux: Mux) -> Self {
        Self { mux, received: Spare::take(), answered: None, pooled: None }
    }

    fn start(&mut self, limits: &Limits) -> Result<Wait> {
        (self.answered, self.pooled) = (None, None);
        limits.begin(self.options().timeout)
    }

    fn pooled(&mut self) -> &mut Borrower {
        self.pooled.insert(Borrower::new(self.mux.pool().clone()))
    }

    /// Submits a call and waits for its replies.
    fn exchange(&mut self, exchange: &Exchange, wait: &Wait) -> Result<()> {
        if exchange.commands == 0 {
            return Ok(());
        }
        let is_service = self.options().address().is_service();
        self.mux.on_live_conn(wait, |conn| {
            self.answered = is_service.then(|| conn.options.clone());
            conn.submit(exchange, wait)?.finish(wait)
        })
    }
}

// The callbacks in its options are only shared, and a panic leaves nothing half-changed.
impl std::panic::UnwindSafe for MuxConn {}
impl std::panic::RefUnwindSafe for MuxConn {}

impl Client for MuxConn {}

impl Dispatch for MuxConn {
    fn dispatch(&mut self, request: &Request<'_>, limits: &Limits) -> Result<&mut Frame> {
        if request.command.needs_own_conn() || request.streams() {
            return self.pooled().dispatch(request, limits);
        }
        let wait = self.start(limits)?;
        request.command.spec.require_shareable()?;
        self.received.clear();
        let exchange = Exchange::new(|buffer| request.append_to(buffer).map(|()| 1))?;
        self.exchange(&exchange, &wait)?;
        exchange.swap_replies(&mut self.received);
        Ok(&mut self.received.frame)
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        let (batch, wait) = (pipeline.shareable_batch()?, self.start(limits)?);
        if !pipeline.is_atomic() && batch.commands().iter().any(|command| command.needs_own_conn())
        {
            return self.pooled().dispatch_pipeline(pipeline, limits);
        }
        let probe = match self.mux.0.may_multi.load(Ordering::Relaxed) {
            true => MultiProbe::NotNeeded,
            false => MultiProbe::EmptyTransaction,
        };
        pipeline.run_over(probe, |batches, replies| {
            let exchange = Exchange::new(|buffer| {
                buffer.reserve(batches.iter().map(|batch| batch.bytes().len()).sum());
                batches.iter().for_each(|batch| buffer.extend_from_slice(batch.bytes()));
                Ok(batches.iter().map(|batch| batch.len()).sum())
            })?;
            self.exchange(&exchange, &wait)?;
            exchange.swap_replies(replies);
            if pipeline.is_atomic() {
                let may_multi = replies.frame.error(replies.roots[0]).is_none();
                self.mux.0.may_multi.store(may_multi, Ordering::Relaxed);
            }
            Ok(())
        })
    }

    fn dispatch_exclusive(
        &mut self,
        keys: &ArgList,
        limits: &Limits,
        work: Exclusive<'_>,
    ) -> Result<()> {
        self.pooled().dispatch_exclusive(keys, limits, work)
    }

    #[inline]
    fn options(&self) -> &Options {
        self.mux.options()
    }

    #[inline]
    fn server(&self) -> Option<&Address> {
        match &self.pooled {
            Some(pooled) => pooled.server(),
            None => Some(self.answered.as_deref().unwrap_or(self.options()).address()),
        }
    }
}

impl fmt::Debug for MuxConn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MuxConn").field("address", self.options().address()).finish_non_exhaustive()
    }
}
