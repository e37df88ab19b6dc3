//! For how long what came over one connection may be served.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::wait::{AtomicU64, clock};

/// An `Instant` in eight bytes, so that it is cheap to keep and can be changed atomically.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    /// Before every other.
    pub const PAST: Self = Self(ENDED);

    #[inline]
    pub fn of(instant: Instant) -> Self {
        Self(FRESH).plus(instant.saturating_duration_since(clock::epoch()))
    }

    pub fn now() -> Self {
        Self::of(clock::now())
    }

    #[inline]
    pub fn plus(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

const ENDED: u64 = 0;
const FRESH: u64 = 1;

/// A server sends its replies and its pushes in one order. So an answer shows that every write
/// from before its request has been heard of, and renews the lease from that time on.
pub(super) struct Lease {
    until: AtomicU64,
    pub length: Duration,
}

impl Lease {
    pub fn new(length: Duration) -> Self {
        Self { until: FRESH.into(), length }
    }

    /// For the answer to a request that was sent no earlier than `sent`.
    pub fn renew(&self, sent: Moment) {
        let Moment(renewed) = sent.plus(self.length);
        let longer = |until| (until != ENDED && until < renewed).then_some(renewed);
        let _ = self.until.fetch_update(Ordering::SeqCst, Ordering::SeqCst, longer);
    }

    #[inline]
    pub fn holds_at(&self, now: Moment) -> bool {
        now.0 < self.until.load(Ordering::SeqCst)
    }

    /// Ends it for good.
    pub fn end(&self) {
        self.until.store(ENDED, Ordering::SeqCst);
    }

    pub fn has_ended(&self) -> bool {
        self.until.load(Ordering::SeqCst) == ENDED
    }
}
