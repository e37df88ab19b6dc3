//! The way to one node for one round of a call: a pooled connection, or the node's shared one.

use std::ops::Range;

use super::node::Conns;
use crate::catalog::Batch;
use crate::codec::Frame;
use crate::error::{Error, Result};
use crate::mux::{Exchange, Mux, Submitted};
use crate::pool::PooledConn;
use crate::wait::Wait;

/// A connection on which nothing has been sent yet.
pub(super) enum NodeConn {
    Pooled(PooledConn),
    Shared(Mux),
}

/// Commands that are on their way.
pub(super) enum Posted {
    Pooled(PooledConn),
    /// In this order, so that the call has left the connection before its bytes are dropped.
    Shared(Submitted, Exchange),
}

impl NodeConn {
    pub fn open(conns: &Conns, needs_own: impl FnOnce() -> bool, wait: &Wait) -> Result<Self> {
        match &conns.mux {
            Some(mux) if !needs_own() => mux.connect(wait).map(|()| Self::Shared(mux.clone())),
            _ => conns.pool.get_under(&wait.for_step()).map(Self::Pooled),
        }
    }

    /// Sends commands, with no other caller's between them.
    pub fn post<'a>(
        self,
        mut commands: impl Iterator<Item = (&'a Batch, Range<usize>)>,
        wait: &Wait,
    ) -> Result<Posted> {
        match self {
            Self::Pooled(mut conn) => {
                conn.post(wait, |out| {
                    commands.try_for_each(|(batch, range)| out.add(batch, range))
                })?;
                Ok(Posted::Pooled(conn))
            }
            Self::Shared(mux) => {
                let exchange = Exchange::new(|buffer| {
                    Ok(commands.fold(0, |count, (batch, range)| {
                        buffer.extend_from_slice(batch.encoded(range.clone()));
                        count + range.len()
                    }))
                })?;
                Ok(Posted::Shared(mux.submit(&exchange, wait)?, exchange))
            }
        }
    }
}

impl Posted {
    /// Tells whether it is time to collect. If `wait` ends first, the commands stay on their way.
    pub fn await_reply(&mut self, wait: &Wait) -> bool {
        match self {
            Self::Pooled(conn) => conn.await_reply(wait),
            Self::Shared(call, _) => call.await_outcome(wait).is_ok(),
        }
    }

    /// Adds the replies to `frame`, and tells `found` where each starts.
    pub fn collect(self, wait: &Wait, frame: &mut Frame, found: impl FnMut(usize)) -> Result<()> {
        match self {
            Self::Pooled(mut conn) => conn.collect(wait, frame, found),
            Self::Shared(call, exchange) => {
                call.finish(wait)?;
                exchange.collect(frame, found)
            }
        }
    }

    /// Stops waiting, and adds to `why` whether the commands have left.
    pub fn abandon(mut self, why: Error) -> Error {
        match &mut self {
            Self::Pooled(conn) => conn.fail(why),
            Self::Shared(call, _) => call.abandon(why),
        }
    }
}
