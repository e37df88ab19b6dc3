//! A limit on how often something is done.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock;

const LENGTH: Duration = Duration::from_secs(1);

/// Allows something once a second.
#[derive(Default)]
pub(crate) struct Cooldown(Mutex<Option<Instant>>);

impl Cooldown {
    /// If it has, the next one begins.
    pub fn has_passed(&self) -> bool {
        let mut began = lock(&self.0);
        let has_passed = began.is_none_or(|began| began.elapsed() >= LENGTH);
        if has_passed {
            *began = Some(Instant::now());
        }
        has_passed
    }
}
