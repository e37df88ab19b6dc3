//! `Sentinel`: pools that follow a role in a Sentinel service.

use std::fmt;
use std::sync::Arc;

use super::Mux;
use crate::address::{Address, AddressMap};
use crate::error::{Error, Result};
use crate::options::{IntoOptions, Options};
use crate::pool::{Pool, PoolSettings, PooledConn, pool_setters};
use crate::topology::sentinel::{Role, RoleConnector, Sentinels};
use crate::wait::PerProcess;

/// Builds pools for a service that Redis Sentinel manages. The pools follow its failovers.
///
/// Each call of [`primary`](Self::primary) builds a new pool, so call it once and keep the result.
/// [`Redis`](crate::Redis) does the same from one URL, and can send reads to replicas by itself.
///
/// When the sentinels announce a new primary, every connection is closed, even in the middle of a
/// call.
///
/// ```
/// use redial::prelude::*;
/// # let servers = testbed::Sentinels::start();
/// # let sentinels = servers.urls();
///
/// let pool = Sentinel::new(sentinels, "mymaster")?.primary()?;
/// pool.get()?.set("name", "ada")?;
/// # Ok::<(), redial::Error>(())
/// ```
#[derive(Clone)]
pub struct Sentinel {
    sentinels: Arc<PerProcess<Arc<Sentinels>>>,
    /// The options for the servers. Their address is the name of the service.
    options: Arc<Options>,
    pool: PoolSettings,
}

impl Sentinel {
    /// Creates a `Sentinel` with the default settings. It does not connect yet.
    ///
    /// Only one of the `sentinels` has to be up, and others are discovered from it. Their logins
    /// and TLS settings are only used for the sentinels. For the servers, use
    /// [`SentinelBuilder::server_options`].
    pub fn new(
        sentinels: impl IntoIterator<Item = impl IntoOptions>,
        service: impl Into<String>,
    ) -> Result<Self> {
        Self::builder(sentinels, service).build()
    }

    /// Starts building a `Sentinel` with your own settings.
    pub fn builder(
        sentinels: impl IntoIterator<Item = impl IntoOptions>,
        service: impl Into<String>,
    ) -> SentinelBuilder {
        SentinelBuilder {
            sentinels: Options::list(sentinels),
            service: service.into(),
            options: Ok(Options::tcp("localhost", 0)),
            pool: PoolSettings::default(),
            addresses: AddressMap::default(),
        }
    }

    /// Builds a pool of connections to the primary. It is a **new** pool each time, so call this
    /// once and clone the result.
    ///
    /// The pool listens to the sentinels on a background thread until it is closed or dropped.
    pub fn primary(&self) -> Result<Pool> {
        self.pool(Role::Primary)
    }

    /// Like [`primary`](Self::primary), but threads share one connection.
    pub fn primary_mux(&self) -> Result<Mux> {
        self.primary().map(Mux::over)
    }

    /// Like [`primary`](Self::primary), but connects to replicas, picked at random. If no replica
    /// is up, `get` fails with [`Unavailable`](crate::ErrorKind::Unavailable).
    pub fn replica(&self) -> Result<Pool> {
        self.pool(Role::Replica)
    }

    /// Only here so that the compiler can say what to do instead.
    ///
    /// ```compile_fail,E0277
    /// fn f(sentinel: redial::Sentinel) { sentinel.get(); }
    /// ```
    #[doc(hidden)]
    #[allow(private_bounds, reason = "nothing meets the bound")]
    pub fn get<'a>(&'a self) -> Result<PooledConn>
    where
        &'a Self: HasConnections,
    {
        Err(Error::misuse("a `Sentinel` has no connections of its own"))
    }

    fn pool(&self, role: Role) -> Result<Pool> {
        let sentinels = self.sentinels.clone();
        let options = self.options.clone();
        let connector = move || RoleConnector::new(role, sentinels.get().clone(), options.clone());
        let pool = Pool::with_connector(connector, self.pool.clone());
        pool.local().connector.start()?;
        Ok(pool)
    }
}

#[diagnostic::on_unimplemented(
    message = "a `Sentinel` has no connections of its own",
    label = "call `primary()` once, keep the pool that it builds, and `get()` from that",
    note = "or use `redial::Redis::new` with a redis+sentinel:// URL"
)]
trait HasConnections {}

impl fmt::Debug for Sentinel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sentinel")
            .field("service", &self.sentinels.get().service)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Sentinel`] and its pools, from [`Sentinel::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SentinelBuilder {
    sentinels: Result<Vec<Options>>,
    service: String,
    options: Result<Options>,
    pub(super) pool: PoolSettings,
    pub(super) addresses: AddressMap,
}

impl SentinelBuilder {
    pool_setters!();

    /// The login, database, TLS and timeouts for the primary and the replicas, such as
    /// `"redis://:password@/2"`. The address in them is ignored.
    pub fn server_options(self, options: impl IntoOptions) -> Self {
        Self { options: options.into_options(), ..self }
    }

    /// Translates each address that a sentinel announces into the one to connect to, for servers
    /// behind NAT. The sentinels that you list are not translated.
    pub fn map_address(self, map: impl Fn(Address) -> Address + Send + Sync + 'static) -> Self {
        Self { addresses: AddressMap::new(map), ..self }
    }

    /// Checks the URLs and the settings. It does not connect yet.
    pub fn build(self) -> Result<Sentinel> {
        let seeds = self.sentinels?;
        let options = self.options?;
        options.check()?;
        self.pool.check()?;
        if seeds.iter().any(|seed| seed.db != 0) {
            return Err(Error::config(
                "a sentinel has no databases: name the database in `server_options`",
            ));
        }
        let options = Arc::new(options.moved_to(Address::tcp(&self.service, 0)));
        let seeds = seeds.into_iter().map(Arc::new).collect();
        let sentinels =
            Sentinels::new(self.service, seeds, self.addresses, options.observers.clone());
        let sentinels =
            PerProcess::new(Arc::new(sentinels), |parents| Arc::new(parents.successor()));
        Ok(Sentinel { sentinels: Arc::new(sentinels), options, pool: self.pool })
    }
}
