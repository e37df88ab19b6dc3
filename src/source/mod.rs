//! What every kind of shared client can do.

mod retry;

use crate::client::Client;
use crate::error::Result;
use crate::pool::{Pool, PooledConn};
use crate::pubsub::Subscriber;

/// Something that threads share and get their connections from: a [`Pool`], a
/// [`Mux`](crate::Mux) or a [`Cluster`](crate::Cluster). This trait is sealed.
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
    label = "expected a `Pool`, `Mux` or `Cluster`",
    note = "they are cheap to clone, so they need no `Arc`"
)]
pub trait Source: SealedSource + Clone + Send + Sync + 'static {
    /// What [`get`](Self::get) returns.
    type Conn: Client + Send + 'static;

    /// A connection for the calling thread.
    fn get(&self) -> Result<Self::Conn>;

    /// A subscriber on connections of its own.
    fn subscriber(&self) -> Result<Subscriber>;

    /// Retires every present connection.
    fn reset(&self);

    /// Retires every connection, and dials no more.
    fn close(&self);
}

pub trait SealedSource {}

/// Implements [`Source`] with a type's own methods of the same names.
macro_rules! source {
    ($type:ty, $conn:ty) => {
        impl $crate::source::SealedSource for $type {}

        impl $crate::source::Source for $type {
            type Conn = $conn;

            fn get(&self) -> Result<$conn> {
                self.get()
            }

            fn subscriber(&self) -> Result<Subscriber> {
                self.subscriber()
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

pub(crate) use source;

source!(Pool, PooledConn);
