//! One server of a cluster.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::address::Address;
use crate::client::{AnyClient, Client};
use crate::conn::{Conn, Connector};
use crate::error::Result;
use crate::options::Options;
use crate::pool::{Pool, PoolSettings};
use crate::wait::{Limits, lock};

/// How long other nodes are preferred, where there is a choice, to one that has failed.
const SUSPICION: Duration = Duration::from_secs(5);

pub(super) struct Node {
    pub pool: Pool,
    /// When the latest contact with it failed, if it did.
    failed_at: Mutex<Option<Instant>>,
}

impl Node {
    pub fn new(options: Options, settings: PoolSettings, reads_from_replicas: bool) -> Self {
        let connector = NodeConnector { options: Arc::new(options), reads_from_replicas };
        Self {
            pool: Pool::with_connector(Arc::new(connector), settings),
            failed_at: Mutex::new(None),
        }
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
