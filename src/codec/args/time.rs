//! Times as servers take them.

use std::time::Duration;

/// A thousand years. Longer times are cut to this, as a server would overflow on them, and an
/// old one would then delete the key.
const LONGEST_MILLIS: u64 = 1000 * 365 * 24 * 3600 * 1000;

/// Whole milliseconds, rounded up.
pub(crate) fn millis(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).min(LONGEST_MILLIS.into()) as u64
}
