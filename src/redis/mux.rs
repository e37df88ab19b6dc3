//! `Mux`: a client whose threads share one connection.

use std::fmt;

use super::Redis;
use super::conn::handle;
use super::source::source;
use crate::error::Result;
use crate::options::{IntoOptions, Options};
use crate::pool::{Pool, PoolSettings, PoolStats, pool_setters};
use crate::pubsub::Subscriber;
use crate::topology::{Routing, Topology};
use crate::wait::Limits;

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
/// [`Misuse`](crate::ErrorKind::Misuse).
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
pub struct Mux(Redis);

handle! {
    /// A handle for running commands, from [`Mux::get`]. It still works after an error.
    MuxConn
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

    /// A `Mux` that dials as `pool` does, and has it behind it.
    pub(super) fn over(pool: Pool) -> Self {
        let routing = Routing { is_multiplexed: true, ..Routing::default() };
        Self(Redis::over(Topology::over(&pool, &routing)))
    }

    /// Returns a handle for running commands, and connects if there is no connection. Keeping the
    /// handle does not block other threads.
    pub fn get(&self) -> Result<MuxConn> {
        self.get_under(&Limits::NONE)
    }

    fn get_under(&self, limits: &Limits) -> Result<MuxConn> {
        match self.0.topology().prepare(&limits.start(None)) {
            // A busy server can still be told to stop its script, through the pool.
            Err(error) if !error.is_busy() => Err(error),
            _ => Ok(MuxConn(self.0.conn())),
        }
    }

    /// Opens the shared connection now, and `min_idle` connections for the pool.
    pub fn warm(&self) -> Result<()> {
        self.0.warm()
    }

    /// Creates a [`Subscriber`], which has its own connection.
    pub fn subscriber(&self) -> Result<Subscriber> {
        self.0.subscriber()
    }

    /// Statistics for the pool that blocking commands and transactions use.
    pub fn stats(&self) -> PoolStats {
        self.0.topology().nodes()[0].pool_stats()
    }

    /// Statistics for that pool and the shared connection together.
    pub fn total_stats(&self) -> PoolStats {
        self.0.total_stats()
    }

    /// Replaces every connection. Calls that were already sent still get their replies.
    pub fn reset(&self) {
        self.0.reset();
    }

    /// Closes the `Mux`. Calls that were already sent still get their replies, and later ones fail
    /// with [`Closed`](crate::ErrorKind::Closed).
    pub fn close(&self) {
        self.0.close();
    }

    fn options(&self) -> &Options {
        self.0.options()
    }
}

source!(Mux, MuxConn);

impl From<Mux> for Redis {
    fn from(mux: Mux) -> Self {
        mux.0
    }
}

impl fmt::Debug for Mux {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mux").field("address", self.options().address()).finish_non_exhaustive()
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
