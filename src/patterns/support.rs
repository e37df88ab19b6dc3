//! What more than one pattern needs.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::process;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::codec::{Arg, ArgList};
use crate::error::{Error, Result};

/// For a time that is kept up by renewals. Those of a shorter one would be late on any machine.
const RENEWED_TIMES: RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(365 * 86_400);

pub(super) fn require_renewable(setting: &str, time: Duration) -> Result<()> {
    if RENEWED_TIMES.contains(&time) {
        return Ok(());
    }
    Err(Error::config(format!("{setting} must be from 10 ms to a year, and is {time:?}")))
}

pub(super) fn bytes_of(arg: impl Arg) -> Result<Vec<u8>> {
    Ok(ArgList::from_iter([arg]).words()?.next().unwrap_or_default().into())
}

/// A name that nobody else has. Forked siblings draw the same random numbers, so the process and the
/// time are in it too.
pub(super) fn unique_name() -> String {
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    format!("{}-{:016x}{nanos:08x}", process::id(), RandomState::new().hash_one(()))
}
