//! One connection for many threads.

mod conn;
mod dialer;
mod mailbox;
mod pending;
mod push_sink;
mod reader;
mod shared_conn;
mod submitted;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use conn::MuxConn;
use dialer::Dialer;
use mailbox::Exchange;

use crate::error::{ErrorKind, Result};
use crate::options::{IntoOptions, Options};
use crate::pool::{Pool, PoolSettings, PoolStats, pool_setters};
use crate::pubsub::Subscriber;
use crate::source::source;
use crate::wait::{Limits, Wait};

/// How many connections a call may find broken before it has been sent.
const MOST_BROKEN: usize = 4;

/// One connection that any number of threads share. Clones share it too.
///
/// Calls that overlap are written together and answered in one go, which costs the client and
/// the server far less than a round trip each. There is no timer and no thread of its own.
///
/// A caller that times out or is cancelled does not affect the others. If the connection breaks,
/// the calls that were sent fail, and the next one dials. Blocking commands and
/// [`transaction`](crate::Transactions::transaction) use a pool behind it. Any other command that
/// would change the connection, such as `SELECT`, is [`Misuse`](ErrorKind::Misuse).
///
/// ```
/// use redial::prelude::*;
/// # let server = testbed::Server::start();
/// # let url = server.url();
///
/// let mux = Mux::new(url)?;
/// std::thread::scope(|threads| {
///     for _ in 0..64 {
///         threads.spawn(|| mux.get()?.incr("visits"));
///     }
/// });
/// assert_eq!(mux.get()?.get("visits")?, Some(64));
/// # Ok::<(), redial::Error>(())
/// ```
#[derive(Clone)]
pub struct Mux(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    /// This user has been seen to be allowed `MULTI`.
    may_multi: AtomicBool,
}

impl Mux {
    /// One with the default settings. It dials nothing yet.
    pub fn new(target: impl IntoOptions) -> Result<Self> {
        Self::builder(target).build()
    }

    /// One with settings of your own.
    pub fn builder(target: impl IntoOptions) -> MuxBuilder {
        MuxBuilder { options: target.into_options(), pool: PoolSettings::default() }
    }

    /// One that dials as `pool` does, and has it behind it.
    pub(crate) fn over(pool: Pool) -> Self {
        Self(Arc::new(Shared { dialer: Dialer::new(pool), may_multi: false.into() }))
    }

    /// A handle for the calling thread, which dials if there is no connection. It holds nothing
    /// that others wait for, so it can be kept.
    pub fn get(&self) -> Result<MuxConn> {
        self.get_under(&Limits::NONE)
    }

    fn get_under(&self, limits: &Limits) -> Result<MuxConn> {
        if self.0.dialer.present().is_none() {
            self.0.dialer.conn(&limits.start(None))?;
        }
        Ok(MuxConn::new(self.clone()))
    }

    /// Dials the shared connection now, and `min_idle` connections for the pool behind it.
    pub fn warm(&self) -> Result<()> {
        self.get()?;
        self.pool().fill_to_min_idle()
    }

    /// A subscriber on a connection of its own.
    pub fn subscriber(&self) -> Result<Subscriber> {
        self.pool().subscriber()
    }

    /// The counts of the pool behind the shared connection.
    pub fn stats(&self) -> PoolStats {
        self.pool().stats()
    }

    /// As [`stats`](Self::stats), with the shared connection and its dials counted too.
    pub fn total_stats(&self) -> PoolStats {
        self.stats().plus(self.0.dialer.stats())
    }

    /// Retires every present connection. Calls that have been sent are still answered.
    pub fn reset(&self) {
        self.pool().reset();
        self.0.dialer.retire();
    }

    /// As [`reset`](Self::reset), and later calls get [`Closed`](ErrorKind::Closed).
    pub fn close(&self) {
        self.pool().close();
        self.0.dialer.retire();
    }

    /// Runs an exchange, and moves it to the next connection if one ends before it has left.
    fn run(&self, exchange: &Exchange, wait: &Wait) -> Result<()> {
        if exchange.commands == 0 {
            return Ok(());
        }
        let mut broken = 0;
        loop {
            let submitted = self.0.dialer.conn(wait)?.submit(exchange, wait);
            let Err(error) = submitted.and_then(|call| call.finish(wait)) else { return Ok(()) };
            broken += usize::from(error.kind() != ErrorKind::Closed);
            if error.outcome_unknown()
                || error.kind() == ErrorKind::Cancelled
                || broken == MOST_BROKEN
            {
                return Err(error);
            }
            wait.remaining()?;
        }
    }

    fn pool(&self) -> &Pool {
        &self.0.dialer.pool
    }

    fn options(&self) -> &Options {
        self.pool().options()
    }
}

source!(Mux, MuxConn);

impl fmt::Debug for Mux {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mux")
            .field("address", self.pool().options().address())
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Mux`], from [`Mux::builder`]. They are those of the pool behind it, and
/// only `on_connect` holds for the shared connection too.
#[derive(Clone, Debug)]
#[must_use]
pub struct MuxBuilder {
    options: Result<Options>,
    pool: PoolSettings,
}

impl MuxBuilder {
    pool_setters!();

    /// Checks the URL and the settings. It dials nothing yet.
    pub fn build(self) -> Result<Mux> {
        Pool::checked(self.options?, self.pool).map(Mux::over)
    }
}
