//! A limit on how often something is done.

use std::time::{Duration, Instant};

use super::{Mutex, clock, lock};

const LENGTH: Duration = Duration::from_secs(1);

/// Counts events, and starts again a second after the first.
#[derive(Default)]
pub(crate) struct Cooldown(Mutex<Option<(Instant, u32)>>);

impl Cooldown {
    /// Counts one, and tells how many came before it in this second.
    pub fn count(&self) -> u32 {
        let mut second = lock(&self.0);
        second.take_if(|(began, _)| clock::since(*began) >= LENGTH);
        let (_, events) = second.get_or_insert_with(|| (clock::now(), 0));
        std::mem::replace(events, events.saturating_add(1))
    }
}
