//! The settings of a cache.

use std::sync::Arc;
use std::time::Duration;

use super::{Cache, Redis, Source};
use crate::cache::CacheSettings;
use crate::codec::{ArgList, Args};
use crate::error::{Error, Result};

/// The settings of a [`Cache`], from [`Cache::builder`]. Needs the `cache` feature.
#[derive(Clone, Debug)]
#[must_use]
pub struct CacheBuilder {
    source: Redis,
    max_bytes: usize,
    max_age: Duration,
    max_silence: Duration,
    prefixes: Option<ArgList>,
}

impl CacheBuilder {
    pub(super) fn new(source: &impl Source) -> Self {
        Self {
            source: source.to_redis(),
            max_bytes: 64 << 20,
            max_age: Duration::from_secs(600),
            max_silence: Duration::from_secs(2),
            prefixes: None,
        }
    }

    /// The memory for entries, including their overhead. The default is 64 MiB. A reply that does
    /// not fit is not cached.
    pub fn max_bytes(self, limit: usize) -> Self {
        Self { max_bytes: limit, ..self }
    }

    /// The longest that a reply is kept. The default is 10 minutes, and a reply never outlives its
    /// key's expiry. This limits staleness after `SWAPDB` or an ACL change, for which the server
    /// sends no notice.
    pub fn max_age(self, limit: Duration) -> Self {
        Self { max_age: limit, ..self }
    }

    /// How long cached replies are still used when their server stops answering. The default is 2
    /// seconds. Keep it several times longer than a round trip.
    pub fn max_silence(self, limit: Duration) -> Self {
        Self { max_silence: limit, ..self }
    }

    /// Caches only keys that start with one of these. By default every key is cached.
    pub fn prefixes(self, prefixes: impl Args) -> Self {
        Self { prefixes: Some(ArgList::from_iter([prefixes])), ..self }
    }

    /// Checks the settings. It does not connect yet.
    pub fn build(self) -> Result<Cache> {
        let engine = self.source.engine();
        if engine.cache().is_some() {
            return Err(Error::config("the source of a cache is a cache already"));
        }
        let mistakes = [
            (self.max_bytes == 0, "max_bytes is zero"),
            (self.max_age.is_zero(), "max_age is zero"),
            (self.max_silence.is_zero(), "max_silence is zero"),
            (
                self.prefixes.as_ref().is_some_and(|list| list.words().is_ok() && list.is_empty()),
                "the list of prefixes is empty",
            ),
        ];
        if let Some((_, mistake)) = mistakes.iter().find(|(is_made, _)| *is_made) {
            return Err(Error::config(format!("{mistake}, so nothing would be cached")));
        }
        let prefixes =
            self.prefixes.map(|list| list.words().map(|words| words.map(Vec::from).collect()));
        let settings = CacheSettings {
            max_bytes: self.max_bytes,
            max_age: self.max_age,
            max_silence: self.max_silence,
            prefixes: prefixes.transpose()?,
        };
        Ok(Cache(Redis { engines: engine.with_cache(settings).map(Arc::new).collect() }))
    }
}
