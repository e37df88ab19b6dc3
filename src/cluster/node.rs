//! One server of a cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::client::{AnyClient, Client};
use crate::conn::{Conn, Connector};
use crate::error::Result;
use crate::limits::Limits;
use crate::options::Options;
use crate::pool::{Pool, PoolSettings};
use crate::transport::Address;

pub(super) struct Node {
    pub pool: Pool,
    /// The latest contact with it failed, so others are preferred where there is a choice.
    suspect: AtomicBool,
}

impl Node {
    pub fn new(options: Options, settings: PoolSettings, reads_from_replicas: bool) -> Self {
        let connector = NodeConnector { options: Arc::new(options), reads_from_replicas };
        Self {
            pool: Pool::with_connector(Arc::new(connector), settings),
            suspect: AtomicBool::new(false),
        }
    }

    pub fn address(&self) -> &Address {
        self.pool.options().address()
    }

    pub fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    pub fn set_suspect(&self, suspect: bool) {
        if self.is_suspect() != suspect {
            self.suspect.store(suspect, Ordering::Relaxed);
        }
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
            AnyClient::new(&mut conn, limits)
                .call::<()>("READONLY", ())
                .map_err(|error| error.with_outcome_unknown(false))?;
            conn.adopt_settings();
        }
        Ok(conn)
    }

    fn options(&self) -> &Options {
        &self.options
    }
}
