//! The way to one node for one round of a call: a pooled connection, or the node's shared one.

use std::ops::Range;
use std::time::Duration;

use super::node::Conns;
use crate::catalog::Batch;
use crate::codec::Frame;
use crate::error::{Error, Result};
use crate::node::shared::{Exchange, Mux, Submitted};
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
    /// Adds the replies to `frame`, and where each starts to `roots`. It returns `false` if the
    /// node says nothing for as long as `patience`, and can then be called again.
    pub fn collect(
        &mut self,
        patience: Duration,
        wait: &Wait,
        frame: &mut Frame,
        roots: &mut Vec<usize>,
    ) -> Result<bool> {
        let found = |root| roots.push(root);
        match self {
            Self::Pooled(conn) => conn.collect_patiently(patience, wait, frame, found),
            Self::Shared(call, exchange) => {
                let is_slow = call.await_outcome(&wait.for_step().start(Some(patience))).is_err();
                if is_slow && wait.remaining().is_ok() {
                    return Ok(false);
                }
                call.finish(wait)?;
                exchange.collect(frame, found).map(|()| true)
            }
        }
    }

    /// Stops waiting, and adds to `why` whether the commands have left.
    pub fn abandon(&mut self, why: Error) -> Error {
        match self {
            Self::Pooled(conn) => conn.fail(why),
            Self::Shared(call, _) => call.abandon(why),
        }
    }
}
