//! One server of a cluster.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::address::{Address, AddressMap};
use crate::client::{AnyClient, Client};
use crate::conn::{Conn, Connector};
use crate::error::{Error, Result};
use crate::mux::Mux;
use crate::options::Options;
use crate::pool::{Pool, PoolSettings, PoolStats};
use crate::wait::{Limits, lock};

/// How long other nodes are preferred, where there is a choice, to one that has failed.
const SUSPICION: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub pool: PoolSettings,
    pub reads_from_replicas: bool,
    pub is_multiplexed: bool,
    pub addresses: AddressMap,
}

pub(super) struct Node {
    pub pool: Pool,
    /// The shared connection, if the client is multiplexed. It has `pool` behind it.
    pub mux: Option<Mux>,
    /// When the latest contact with it failed, if it did.
    failed_at: Mutex<Option<Instant>>,
}

impl Node {
    pub fn new(options: Options, settings: &Settings) -> Self {
        let reads_from_replicas = settings.reads_from_replicas;
        let connector = NodeConnector { options: Arc::new(options), reads_from_replicas };
        let pool = Pool::with_connector(Arc::new(connector), settings.pool.clone());
        let mux = settings.is_multiplexed.then(|| Mux::over(pool.clone()));
        Self { pool, mux, failed_at: Mutex::new(None) }
    }

    pub fn warm(&self) -> Result<()> {
        self.mux.as_ref().map_or_else(|| self.pool.warm(), Mux::warm)
    }

    pub fn total_stats(&self) -> PoolStats {
        self.mux.as_ref().map_or_else(|| self.pool.stats(), Mux::total_stats)
    }

    pub fn reset(&self) {
        self.pool.reset();
        self.mux.iter().for_each(Mux::retire);
    }

    /// `error` is what callers get from then on.
    pub fn close_with(&self, error: Error) {
        self.pool.close_with(error);
        self.mux.iter().for_each(Mux::retire);
    }

    pub fn address(&self) -> &Address {
        self.pool.options().address()
    }

    pub fn is_suspect(&self) -> bool {
        lock(&self.failed_at).is_some_and(|at| at.elapsed() < SUSPICION)
    }

    pub fn set_suspect(&self, suspect: bool) {
        *lock(&self.failed_at) = suspect.then(Instant::now);
    }
}

struct NodeConnector {
    options: Arc<Options>,
    reads_from_replicas: bool,
}

impl Connector for NodeConnector {
    fn dial(&self, limits: &Limits) -> Result<Conn> {
        let mut conn = self.options.dial(limits)?;
        // To primaries too, as any node can become a replica.
        if self.reads_from_replicas {
            AnyClient::new(&mut conn, limits).call::<()>("READONLY", ())?;
            conn.adopt_settings();
        }
        Ok(conn)
    }

    fn options(&self) -> &Options {
        &self.options
    }
}
