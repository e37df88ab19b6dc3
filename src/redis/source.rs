//! What every kind of shared client can do.

use std::time::Duration;

#[cfg(feature = "cache")]
use super::Redis;
use crate::client::Client;
use crate::error::Result;
use crate::pool::{Pool, PoolStats, PooledConn};
use crate::pubsub::Subscriber;
use crate::wait::{Cancel, Limits, clock};

/// Anything that threads share and get connections from: a [`Pool`], [`Mux`](crate::Mux),
/// [`Cluster`](crate::Cluster), [`Redis`](crate::Redis) or `Cache`. You can't implement it
/// yourself.
///
/// Take `&impl Source` to accept any of them. There is no `dyn Source`, so to store any of them in
/// one type, use `Redis`.
///
/// ```
/// # use redial::prelude::*;
/// fn count_visit(redis: &impl Source) -> redial::Result<i64> {
///     redis.get()?.incr("visits")
/// }
/// # let server = testbed::Server::start();
/// # assert_eq!(count_visit(&Pool::new(server.url())?)?, 1);
/// # Ok::<(), redial::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not hand out Redis connections",
    label = "expected a `Redis`, `Pool`, `Mux`, `Cluster` or `Cache`",
    note = "for a `Sentinel`, pass its `primary()`, or use `Redis::new` with a redis+sentinel:// URL",
    note = "they are cheap to clone, so they need no `Arc`"
)]
#[allow(private_bounds, reason = "it seals the trait, and hides the method behind it")]
pub trait Source: Checkout + Clone + Send + Sync + 'static {
    /// What [`get`](Self::get) returns.
    type Conn: Client + Send + 'static;

    /// Returns a connection or a handle for running commands.
    fn get(&self) -> Result<Self::Conn>;

    /// Like [`get`](Self::get), but waiting and connecting take at most `limit` in all. The limit
    /// does not apply to later calls.
    fn get_timeout(&self, limit: Duration) -> Result<Self::Conn> {
        let deadline = Limits::deadline(clock::now().checked_add(limit));
        self.checkout(&Limits::timeout(None).and(&deadline))
    }

    /// Like [`get`](Self::get), but `cancel` can interrupt waiting and connecting. It does not
    /// apply to later calls.
    fn get_cancellable(&self, cancel: &Cancel) -> Result<Self::Conn> {
        self.checkout(&Limits::cancel(cancel))
    }

    /// Connects now, so that a wrong address or password fails at startup and the first calls are
    /// fast. It opens `min_idle` connections, and at least one, to each primary.
    fn warm(&self) -> Result<()>;

    /// Creates a [`Subscriber`], which has its own connections.
    fn subscriber(&self) -> Result<Subscriber>;

    /// Statistics for all of this client's connections, except those of subscribers.
    fn total_stats(&self) -> PoolStats;

    /// Replaces every connection. Those that are in use are closed when they come back.
    fn reset(&self);

    /// Closes the client. Later calls fail with [`Closed`](crate::ErrorKind::Closed).
    fn close(&self);
}

pub(crate) trait Checkout {
    /// A connection, under the caller's limits. A timeout among them replaces the source's own for
    /// the wait, and a dial still has its connect timeout.
    fn checkout(&self, limits: &Limits) -> Result<Self::Conn>
    where
        Self: Source;

    /// The same client as a `Redis`, which shares its connections.
    #[cfg(feature = "cache")]
    fn to_redis(&self) -> Redis;
}

/// Implements [`Source`] with a type's own methods, and gives the type those that it lacks.
macro_rules! source {
    ($type:ty, $conn:ty) => {
        impl $type {
            /// Like [`get`](Self::get), but waiting and connecting take at most `limit` in all.
            /// This replaces `wait_timeout`. A pool with `wait(false)` still does not wait. Where
            /// `get` never blocks, `limit` has no effect.
            pub fn get_timeout(&self, limit: std::time::Duration) -> Result<$conn> {
                $crate::Source::get_timeout(self, limit)
            }

            /// Like [`get`](Self::get), but `cancel` can interrupt waiting and connecting. It does
            /// not apply to later calls.
            pub fn get_cancellable(&self, cancel: &$crate::Cancel) -> Result<$conn> {
                $crate::Source::get_cancellable(self, cancel)
            }
        }

        impl $crate::redis::source::Checkout for $type {
            fn checkout(&self, limits: &$crate::wait::Limits) -> Result<$conn> {
                limits.require_uncancelled().map_err(|error| error.on(self.options().address()))?;
                self.get_under(limits)
            }

            #[cfg(feature = "cache")]
            fn to_redis(&self) -> $crate::Redis {
                self.clone().into()
            }
        }

        impl $crate::Source for $type {
            type Conn = $conn;

            fn get(&self) -> Result<$conn> {
                self.get()
            }

            fn warm(&self) -> Result<()> {
                self.warm()
            }

            fn subscriber(&self) -> Result<Subscriber> {
                self.subscriber()
            }

            fn total_stats(&self) -> $crate::PoolStats {
                self.total_stats()
            }

            fn reset(&self) {
                self.reset();
            }

            fn close(&self) {
                self.close();
            }
        }

        // A panic in a caller or a callback leaves nothing half-changed.
        impl std::panic::UnwindSafe for $type {}
        impl std::panic::RefUnwindSafe for $type {}
    };
}

pub(super) use source;

source!(Pool, PooledConn);
