//! `Cache`: a client that answers repeated reads from memory.

use std::fmt;

use super::conn::handle;
use super::source::source;
use super::{CacheBuilder, Redis, Source};
use crate::cache::{CacheStats, LocalCache};
use crate::error::Result;
use crate::options::Options;
use crate::pool::PoolStats;
use crate::pubsub::Subscriber;
use crate::wait::Limits;

/// A client-side cache. It answers repeated reads from memory, until the server says that their
/// keys have changed. Needs the `cache` feature.
///
/// Wrap any other [`Source`] in it, and send your writes through it too. Clones share the cache.
///
/// ```
/// use redial::{Cache, prelude::*};
/// # let server = testbed::Server::start();
/// # let url = server.url();
///
/// let cache = Cache::new(&Pool::new(url)?)?;
/// let mut conn = cache.get()?;
/// conn.set("name", "ada")?;
/// for _ in 0..3 {
///     assert_eq!(conn.get("name")?, Some("ada".to_string()));
/// }
/// assert_eq!((cache.stats().misses, cache.stats().hits), (1, 2));
/// # Ok::<(), redial::Error>(())
/// ```
///
/// It caches commands that only read keys, such as `GET`, `HGETALL` and `ZRANGE`. A read can be
/// stale only in these cases:
///
/// | After | The old value is served |
/// |---|---|
/// | a write through this cache | never, once the write has returned |
/// | any other write | until the server's message arrives, and never after [`sync`](Self::sync) |
/// | the key's expiry | never |
/// | a network fault | for at most [`max_silence`](CacheBuilder::max_silence) |
/// | a failover, or a slot's move | for a few seconds |
/// | `SWAPDB`, or a change to an ACL | for at most [`max_age`](CacheBuilder::max_age) |
///
/// `MGET` is not atomic through a cache, because it can take some keys from memory and fetch
/// others.
///
/// The cache has one connection to each primary, and a few threads. They end when the last clone
/// and the last [`CacheConn`] are dropped.
#[derive(Clone)]
pub struct Cache(pub(super) Redis);

handle! {
    /// A handle for running commands through a cache, from [`Cache::get`]. Needs the `cache` feature.
    ///
    /// It holds no connection, so you can keep it, and it still works after an error.
    ///
    /// `SELECT`, `MULTI` and other commands that would change a connection are
    /// [`Misuse`](crate::ErrorKind::Misuse).
    CacheConn
}

impl Cache {
    /// Wraps `source` in a cache with the default settings. It does not connect yet.
    pub fn new(source: &impl Source) -> Result<Self> {
        Self::builder(source).build()
    }

    /// Starts building a cache with your own settings.
    pub fn builder(source: &impl Source) -> CacheBuilder {
        CacheBuilder::new(source)
    }

    /// Returns a handle for running commands. The handle holds no connection, so you can keep it.
    /// This never blocks, and only fails after [`close`](Self::close).
    #[inline]
    pub fn get(&self) -> Result<CacheConn> {
        self.0.get().map(CacheConn)
    }

    fn get_under(&self, _: &Limits) -> Result<CacheConn> {
        self.get()
    }

    /// Waits for the cache to catch up with the servers. Later reads then see every write, by any
    /// client, that had finished before this call. It takes one round trip, or two in a cluster.
    ///
    /// It does not cover the expiry of a hash field, which the server reports up to about 100 ms
    /// late.
    pub fn sync(&self) -> Result<()> {
        self.local().sync()
    }

    /// Drops every entry.
    pub fn clear(&self) {
        self.local().clear();
    }

    /// The cache's current statistics.
    pub fn stats(&self) -> CacheStats {
        self.local().stats()
    }

    /// Connects the source and the cache now. Call it at startup to find out whether the servers
    /// allow `CLIENT TRACKING`.
    pub fn warm(&self) -> Result<()> {
        self.0.warm()
    }

    /// Creates a [`Subscriber`] from the source.
    pub fn subscriber(&self) -> Result<Subscriber> {
        self.0.subscriber()
    }

    /// Statistics for the source's connections and the cache's together.
    pub fn total_stats(&self) -> PoolStats {
        self.0.total_stats()
    }

    /// Replaces every connection, including the source's, and drops every entry.
    pub fn reset(&self) {
        self.0.reset();
    }

    /// Closes the source, and drops every entry. Later calls get
    /// [`Closed`](crate::ErrorKind::Closed).
    pub fn close(&self) {
        self.0.close();
    }

    fn options(&self) -> &Options {
        self.0.options()
    }

    fn local(&self) -> &LocalCache {
        self.0.engine().cache().expect("the builder gives the engine a cache")
    }
}

source!(Cache, CacheConn);

impl From<Cache> for Redis {
    fn from(cache: Cache) -> Self {
        cache.0
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("source", &self.0).field("stats", &self.stats()).finish()
    }
}
