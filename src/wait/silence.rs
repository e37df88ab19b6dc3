//! When a server counts as silent: it owes a reply, and nothing has come from it for a while.

use std::time::{Duration, Instant};

use super::clock;
use crate::error::Result;

/// How long that while is, unless the user has set a limit of their own.
pub(crate) const SILENCE: Duration = Duration::from_secs(1);

/// Called each time that a server has been silent for [`SILENCE`] during a call. An error gives the
/// call up.
pub(crate) type OnSilence<'a> = Option<&'a dyn Fn() -> Result<()>>;

/// Measures a silence. It begins when a reply becomes owed, and again at each sign of life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Silence(Instant);

impl Silence {
    pub fn since(began: Instant) -> Self {
        Self(began)
    }

    pub fn begin() -> Self {
        Self(clock::now())
    }

    pub fn length(self, now: Instant) -> Duration {
        now.saturating_duration_since(self.0)
    }

    pub fn has_lasted(self, patience: Duration) -> bool {
        clock::since(self.0) >= patience
    }
}
