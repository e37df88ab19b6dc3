//! `Cluster`: a client for a Redis Cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use super::Redis;
use super::conn::handle;
use super::source::source;
use crate::address::{Address, AddressMap};
use crate::codec::{Arg, ArgList};
use crate::error::{Error, Result};
use crate::options::{Credentials, IntoOptions, Options};
use crate::pool::{PoolSettings, PoolStats, PooledConn, pool_setters};
use crate::pubsub::Subscriber;
use crate::topology::cluster::{ClusterSettings, Nodes, slot_of};
use crate::topology::{Routing, Topology};
use crate::wait::Limits;

/// A client for a Redis Cluster. Clone it for your threads: the clones share the connections.
///
/// Each command goes to the node that has its keys. During resharding or a failover it is
/// redirected or retried, within the call's timeout. A write that may have run is never sent again.
///
/// `MGET`, `MSET`, `DEL`, `UNLINK`, `EXISTS` and `TOUCH` accept keys from different slots, but are
/// then not atomic. Other commands need their keys in one slot, so give those keys the same
/// `{tag}`.
///
/// `SCAN`, `KEYS`, `DBSIZE`, `FLUSHDB`, `FLUSHALL` and the commands that manage functions go to
/// every primary. Commands that change scripts, settings or users go to the replicas too. Other
/// commands without keys go to any one primary.
///
/// ```
/// use redial::prelude::*;
/// # let servers = testbed::Cluster::start();
/// # let seeds = servers.urls();
///
/// let cluster = Cluster::new(seeds)?;
/// let mut conn = cluster.get()?;
/// conn.mset([("a", 1), ("b", 2)])?;
/// assert_eq!(conn.mget(["a", "b"])?, [Some(1), Some(2)]);
/// # Ok::<(), redial::Error>(())
/// ```
#[derive(Clone)]
pub struct Cluster(Redis);

handle! {
    /// A handle for running commands, from [`Cluster::get`]. It borrows connections for each call,
    /// and still works after an error.
    ClusterConn
}

impl Cluster {
    /// Creates a client with the default settings. It does not connect yet.
    ///
    /// Only one of the `seeds` has to be up. The login and options of the first are used for every
    /// node.
    pub fn new(seeds: impl IntoIterator<Item = impl IntoOptions>) -> Result<Self> {
        Self::builder(seeds).build()
    }

    /// Starts building a client with your own settings.
    pub fn builder(seeds: impl IntoIterator<Item = impl IntoOptions>) -> ClusterBuilder {
        ClusterBuilder {
            seeds: Options::list(seeds),
            pool: PoolSettings::default(),
            routing: Routing::default(),
            addresses: AddressMap::default(),
        }
    }

    /// Returns a handle for running commands. The first `get` discovers the nodes. Keeping the
    /// handle does not block other threads.
    pub fn get(&self) -> Result<ClusterConn> {
        self.get_under(&Limits::NONE)
    }

    fn get_under(&self, limits: &Limits) -> Result<ClusterConn> {
        self.0.topology().prepare(&limits.start(self.options().timeout))?;
        Ok(ClusterConn(self.0.conn()))
    }

    /// Discovers the nodes now, and opens `min_idle` connections, and at least one, to each
    /// primary. If a primary is unreachable, it connects to the others and returns that error.
    pub fn warm(&self) -> Result<()> {
        self.0.warm()
    }

    /// Borrows a connection to one node. Commands on it are not redirected.
    pub fn get_node(&self, address: &Address) -> Result<PooledConn> {
        self.0.get_node(address)
    }

    /// Asks the cluster for its primaries that have slots.
    pub fn primaries(&self) -> Result<Vec<Address>> {
        self.0.primaries()
    }

    /// Asks the cluster for the replicas of those primaries.
    pub fn replicas(&self) -> Result<Vec<Address>> {
        self.0.replicas()
    }

    /// The primary that has `key`, as far as this client knows.
    pub fn primary_for(&self, key: impl Arg) -> Result<Address> {
        let slot = ArgList::from_iter([key]).words()?.next().map(slot_of);
        Ok(self.0.topology().primary_for(slot, &self.0.engine().wait())?.address().clone())
    }

    /// A subscriber that follows shard channels to whichever node has them, and gets the keyspace
    /// events of every primary.
    pub fn subscriber(&self) -> Result<Subscriber> {
        self.0.subscriber()
    }

    /// Statistics for each node's pool.
    pub fn stats(&self) -> BTreeMap<Address, PoolStats> {
        self.0
            .topology()
            .nodes()
            .iter()
            .map(|node| (node.address().clone(), node.pool_stats()))
            .collect()
    }

    /// Statistics for all connections together, including shared ones and those to nodes that have
    /// left.
    pub fn total_stats(&self) -> PoolStats {
        self.0.total_stats()
    }

    /// Replaces every connection, as [`Pool::reset`](crate::Pool::reset) does.
    pub fn reset(&self) {
        self.0.reset();
    }

    /// Closes every node's connections. Later calls get [`Closed`](crate::ErrorKind::Closed).
    pub fn close(&self) {
        self.0.close();
    }

    fn options(&self) -> &Options {
        self.0.options()
    }
}

source!(Cluster, ClusterConn);

impl From<Cluster> for Redis {
    fn from(cluster: Cluster) -> Self {
        cluster.0
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("nodes", &self.stats().keys()).finish_non_exhaustive()
    }
}

/// The settings of a [`Cluster`], from [`Cluster::builder`]. The pool settings apply to each node.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder {
    seeds: Result<Vec<Options>>,
    pub(super) pool: PoolSettings,
    pub(super) routing: Routing,
    pub(super) addresses: AddressMap,
}

impl ClusterBuilder {
    pool_setters!();

    /// Whether read-only commands and pipelines go to replicas. If no replica is ready, they go to
    /// the primary. It is off by default, because a replica can lag, and returns nil for a key that
    /// has just moved to another node.
    pub fn read_from_replicas(mut self, read_from_replicas: bool) -> Self {
        self.routing.reads_from_replicas = read_from_replicas;
        self
    }

    /// Names the availability zone that this process runs in. A read then goes to a replica in that
    /// zone, or else to the primary if that is in it, or else to any replica.
    ///
    /// A server is in the zone that its `INFO` shows as `availability_zone`, as Valkey's can. Without
    /// [`read_from_replicas`](Self::read_from_replicas) this is a
    /// [`Config`](crate::ErrorKind::Config) error.
    pub fn zone(mut self, name: impl Into<String>) -> Self {
        self.routing.zone = Some(name.into());
        self
    }

    /// Whether threads share one connection to each node, as they do in a [`Mux`](crate::Mux). It
    /// is off by default. Blocking commands and `transaction` still use the pools.
    pub fn multiplexed(mut self, share: bool) -> Self {
        self.routing.is_multiplexed = share;
        self
    }

    /// Translates each address that a node announces into the one to connect to, for a cluster
    /// behind NAT. The seeds are not translated.
    pub fn map_address(self, map: impl Fn(Address) -> Address + Send + Sync + 'static) -> Self {
        Self { addresses: AddressMap::new(map), ..self }
    }

    /// Checks the URLs and the settings. It does not connect yet.
    pub fn build(self) -> Result<Cluster> {
        let seeds = self.seeds?;
        self.pool.check()?;
        self.routing.check()?;
        let first = seeds[0].clone();
        let disagrees = |seed: &Options| {
            let has_own_login =
                seed.credentials != Credentials::NONE && seed.credentials != first.credentials;
            has_own_login
                || seed.is_encrypted() != first.is_encrypted()
                || ![0, first.db].contains(&seed.db)
        };
        if seeds.iter().any(disagrees) {
            return Err(Error::config(
                "the seeds differ in their login, database or TLS, and the first one's hold for all",
            ));
        }
        let settings = ClusterSettings {
            seeds: seeds.into_iter().map(|seed| seed.address).collect(),
            informant: Weak::new(),
            pool: self.pool,
            routing: self.routing,
            addresses: self.addresses,
        };
        Ok(Cluster(Redis::over(Topology::Cluster(Nodes::new(Arc::new(first), settings)))))
    }
}
