//! Telling users what the client does.

mod events;
#[cfg(feature = "tracing")]
mod log;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub use events::{CallEvent, CloseReason, ConnectionEvent};

/// Hears of calls and connections, for metrics or logs of your own. Add one with
/// [`Options::observer`](crate::Options::observer).
///
/// Its methods run on whichever thread is at work, which waits for them, so keep them short. They
/// may read a source's counts, and must not send commands through it. A panic in one is caught,
/// and harms no call and no connection.
///
/// ```
/// # use redial::prelude::*;
/// # use std::time::Duration;
/// # let server = testbed::Server::start();
/// # let url = server.url();
/// struct SlowCalls;
///
/// impl redial::Observer for SlowCalls {
///     fn call(&self, call: &redial::CallEvent<'_>) {
///         if call.duration() > Duration::from_millis(100) {
///             eprintln!("{} took {:?}", call.name(), call.duration());
///         }
///     }
/// }
///
/// let pool = Pool::new(Options::from_url(&url)?.observer(SlowCalls))?;
/// pool.get()?.ping()?;
/// # Ok::<(), redial::Error>(())
/// ```
#[allow(unused_variables, reason = "the names are for the docs")]
pub trait Observer: Send + Sync + 'static {
    /// A call or a pipeline has ended. That is once, however often a cluster has redirected it.
    /// [`Conn::send`](crate::Conn::send) and the client's own questions to servers don't count.
    ///
    /// A transaction and a [`Script`](crate::Script) are several calls, and each is told. So an
    /// observer hears of a conflict, a redirected `WATCH` or an unknown hash that was then overcome.
    fn call(&self, call: &CallEvent<'_>) {}

    /// Something has happened to a connection, or to the servers.
    fn connection(&self, event: &ConnectionEvent<'_>) {}
}

impl<T: Observer + ?Sized> Observer for Arc<T> {
    fn call(&self, call: &CallEvent<'_>) {
        (**self).call(call);
    }

    fn connection(&self, event: &ConnectionEvent<'_>) {
        (**self).connection(event);
    }
}

/// Those of one client. No lock may be held while they are told, as they can read its counts.
#[derive(Clone, Default)]
pub(crate) struct Observers(Vec<Arc<dyn Observer>>);

impl Observers {
    pub fn add(&mut self, observer: impl Observer) {
        self.0.push(Arc::new(observer));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn call(&self, call: &CallEvent<'_>) {
        self.tell(|observer| observer.call(call));
    }

    pub fn connection(&self, event: &ConnectionEvent<'_>) {
        #[cfg(feature = "tracing")]
        log::connection(event);
        self.tell(|observer| observer.connection(event));
    }

    fn tell(&self, tell: impl Fn(&dyn Observer)) {
        for observer in &self.0 {
            let _ = catch_unwind(AssertUnwindSafe(|| tell(&**observer)));
        }
    }
}
