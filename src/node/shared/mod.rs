//! One connection for many threads.

mod conn;
mod dialer;
mod login;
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
pub(crate) use dialer::Dialer;
pub(crate) use mailbox::Exchange;
#[cfg(feature = "cache")]
pub(crate) use push_sink::PushSink;
pub(crate) use shared_conn::SharedConn;
pub(crate) use submitted::Submitted;

use crate::error::{ErrorKind, Result};
use crate::options::{IntoOptions, Options};
use crate::pool::{Pool, PoolSettings, PoolStats, pool_setters};
use crate::pubsub::Subscriber;
use crate::source::source;
use crate::wait::{Limits, Wait};

/// How many connections a call may find broken before it has been sent.
const MOST_BROKEN: usize = 4;

/// One connection that many threads share. Use it when dozens of threads make small calls at once.
///
/// Calls that overlap travel together, which is much cheaper than a round trip each. Two background
/// threads start when calls first overlap, and end with the connection.
///
/// A caller that times out or is cancelled does not affect the others. If the connection breaks,
/// calls that were already sent fail, and the next call reconnects.
///
/// Blocking commands and [`transaction`](crate::Transactions::transaction) use a separate pool.
/// Commands that would change the shared connection, such as `SELECT`, fail with
/// [`Misuse`](ErrorKind::Misuse).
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
    /// Creates a `Mux` with the default settings. It does not connect yet.
    pub fn new(target: impl IntoOptions) -> Result<Self> {
        Self::builder(target).build()
    }

    /// Starts building a `Mux` with your own settings.
    pub fn builder(target: impl IntoOptions) -> MuxBuilder {
        MuxBuilder { options: target.into_options(), pool: PoolSettings::default() }
    }

    /// One that dials as `pool` does, and has it behind it.
    pub(crate) fn over(pool: Pool) -> Self {
        Self(Arc::new(Shared { dialer: Dialer::new(pool, None), may_multi: false.into() }))
    }

    /// Returns a handle for running commands, and connects if there is no connection. Keeping the
    /// handle does not block other threads.
    pub fn get(&self) -> Result<MuxConn> {
        self.get_under(&Limits::NONE)
    }

    fn get_under(&self, limits: &Limits) -> Result<MuxConn> {
        match self.connect(&limits.start(None)) {
            // A busy server can still be told to stop its script, through the pool.
            Err(error) if !error.is_busy() => Err(error),
            _ => Ok(MuxConn::new(self.clone())),
        }
    }

    /// Opens the shared connection now, and `min_idle` connections for the pool.
    pub fn warm(&self) -> Result<()> {
        self.connect(&Wait::at_most(None))?;
        self.pool().fill_to_min_idle()
    }

    /// Creates a [`Subscriber`], which has its own connection.
    pub fn subscriber(&self) -> Result<Subscriber> {
        self.pool().subscriber()
    }

    /// Statistics for the pool that blocking commands and transactions use.
    pub fn stats(&self) -> PoolStats {
        self.pool().stats()
    }

    /// Statistics for that pool and the shared connection together.
    pub fn total_stats(&self) -> PoolStats {
        self.stats().plus(self.0.dialer.stats())
    }

    /// Replaces every connection. Calls that were already sent still get their replies.
    pub fn reset(&self) {
        self.pool().reset();
        self.retire();
    }

    /// Closes the `Mux`. Calls that were already sent still get their replies, and later ones fail
    /// with [`Closed`](ErrorKind::Closed).
    pub fn close(&self) {
        self.pool().close();
        self.retire();
    }

    /// Retires the shared connection alone.
    pub(crate) fn retire(&self) {
        self.0.dialer.retire();
    }

    /// Dials, if there is no connection.
    pub(crate) fn connect(&self, wait: &Wait) -> Result<()> {
        self.0.dialer.conn(wait).map(drop)
    }

    /// Sends a call or queues it. An error means that nothing of it was sent.
    pub(crate) fn submit(&self, exchange: &Exchange, wait: &Wait) -> Result<Submitted> {
        self.on_live_conn(wait, |conn| conn.submit(exchange, wait))
    }

    /// Moves a call to the next connection if one ends before the call has left.
    fn on_live_conn<T>(
        &self,
        wait: &Wait,
        mut call: impl FnMut(Arc<SharedConn>) -> Result<T>,
    ) -> Result<T> {
        let mut broken = 0;
        loop {
            let error = match call(self.0.dialer.conn(wait)?) {
                Err(error) if !error.outcome_unknown() => error,
                result => return result,
            };
            broken += usize::from(error.kind() != ErrorKind::Closed);
            if error.kind() == ErrorKind::Cancelled || broken == MOST_BROKEN {
                return Err(error);
            }
            wait.remaining()?;
        }
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.dialer.pool
    }

    pub(crate) fn require_open(&self) -> Result<()> {
        self.pool().require_open()
    }

    pub(crate) fn options(&self) -> &Options {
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

/// The settings of a [`Mux`], from [`Mux::builder`]. They apply to its pool for blocking commands
/// and transactions. Only `on_connect` applies to the shared connection too.
#[derive(Clone, Debug)]
#[must_use]
pub struct MuxBuilder {
    options: Result<Options>,
    pool: PoolSettings,
}

impl MuxBuilder {
    pool_setters!();

    /// Checks the URL and the settings. It does not connect yet.
    pub fn build(self) -> Result<Mux> {
        Pool::checked(self.options?, self.pool).map(Mux::over)
    }
}
