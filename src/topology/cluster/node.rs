//! One server of a cluster.

use std::iter;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::members::Members;
use crate::address::{Address, AddressMap};
use crate::codec::FromReply;
use crate::conn::{Conn, Connector};
use crate::error::{Error, ErrorKind, Result};
use crate::node::shared::Mux;
use crate::options::Options;
use crate::pool::{Pool, PoolSettings, PoolStats};
use crate::wait::{Limits, SingleFlight, Wait, lock};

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
    pub conns: Conns,
    /// Those that have said `READONLY`. They are kept apart, as on a primary that has become a
    /// replica they would run the reads of a pipeline, or a script, instead of redirecting it.
    replica_conns: Option<Conns>,
    is_replica: AtomicBool,
    /// When the latest contact with it failed, if it did.
    failed_at: Mutex<Option<Instant>>,
    pinging: SingleFlight,
}

/// Connections to a node that are all alike.
pub(super) struct Conns {
    pub pool: Pool,
    /// The shared one, if the client is multiplexed. It has `pool` behind it.
    pub mux: Option<Mux>,
}

impl Node {
    pub fn new(options: Options, settings: &Settings, members: &Arc<Members>) -> Self {
        let options = Arc::new(options);
        let conns = |reads_replica| {
            let connector =
                NodeConnector { options: options.clone(), members: members.clone(), reads_replica };
            let pool = Pool::with_connector(Arc::new(connector), settings.pool.clone());
            Conns { mux: settings.is_multiplexed.then(|| Mux::over(pool.clone())), pool }
        };
        Self {
            conns: conns(false),
            replica_conns: settings.reads_from_replicas.then(|| conns(true)),
            is_replica: false.into(),
            failed_at: Mutex::new(None),
            pinging: SingleFlight::default(),
        }
    }

    pub fn address(&self) -> &Address {
        self.conns.pool.options().address()
    }

    /// The connections for reading from it as a replica, or else the ordinary ones.
    pub fn conns_as(&self, is_replica: bool) -> &Conns {
        self.replica_conns.as_ref().filter(|_| is_replica).unwrap_or(&self.conns)
    }

    pub fn is_replica(&self) -> bool {
        self.is_replica.load(Ordering::Relaxed)
    }

    /// Retires the connections that served its other role.
    pub fn set_replica(&self, is_replica: bool) {
        let was_replica = self.is_replica.swap(is_replica, Ordering::Relaxed);
        if was_replica != is_replica && self.replica_conns.is_some() {
            self.conns_as(was_replica).reset();
        }
    }

    fn all_conns(&self) -> impl Iterator<Item = &Conns> {
        iter::once(&self.conns).chain(&self.replica_conns)
    }

    /// It never waits for the pool, which blocking commands may have filled.
    pub fn ask_cluster<T: FromReply>(&self, subcommand: &str, limits: &Limits) -> Result<T> {
        let ask = |conn: &mut Conn| conn.ask("CLUSTER", subcommand, limits);
        match self.conns.pool.try_get_under(limits) {
            Err(error) if error.kind() == ErrorKind::PoolExhausted => {
                ask(&mut self.conns.pool.dial_apart(limits)?)
            }
            conn => ask(&mut *conn?),
        }
    }

    /// Whether it says anything, even an error. It is asked on a new connection, as its pool is
    /// closed once it has left the slot map.
    pub fn answers(&self, wait: &Wait) -> bool {
        let (options, limits) = (Arc::new(self.conns.pool.options().clone()), wait.for_step());
        let pong = self.pinging.run(wait, || options.dial(&limits)?.ask("PING", (), &limits));
        pong.err().is_none_or(|error| error.server().is_some())
    }

    pub fn warm(&self) -> Result<()> {
        self.conns.mux.as_ref().map_or_else(|| self.conns.pool.warm(), Mux::warm)
    }

    /// The counts of the pooled connections.
    pub fn stats(&self) -> PoolStats {
        self.all_conns().map(|conns| conns.pool.stats()).fold(PoolStats::default(), PoolStats::plus)
    }

    pub fn total_stats(&self) -> PoolStats {
        let stats = |Conns { pool, mux }: &Conns| {
            mux.as_ref().map_or_else(|| pool.stats(), Mux::total_stats)
        };
        self.all_conns().map(stats).fold(PoolStats::default(), PoolStats::plus)
    }

    pub fn reset(&self) {
        self.all_conns().for_each(Conns::reset);
    }

    /// `error` is what callers get from then on.
    pub fn close_with(&self, error: Error) {
        for Conns { pool, mux } in self.all_conns() {
            pool.close_with(error.clone());
            mux.iter().for_each(Mux::retire);
        }
    }

    pub fn is_suspect(&self) -> bool {
        lock(&self.failed_at).is_some_and(|at| at.elapsed() < SUSPICION)
    }

    pub fn set_suspect(&self, suspect: bool) {
        *lock(&self.failed_at) = suspect.then(Instant::now);
    }
}

impl Conns {
    fn reset(&self) {
        self.pool.reset();
        self.mux.iter().for_each(Mux::retire);
    }
}

struct NodeConnector {
    options: Arc<Options>,
    members: Arc<Members>,
    reads_replica: bool,
}

impl Connector for NodeConnector {
    fn dial(&self, limits: &Limits) -> Result<Conn> {
        let mut conn = self.options.dial(limits)?;
        self.members.admit(&mut conn, limits)?;
        if self.reads_replica {
            conn.ask::<()>("READONLY", (), limits)?;
            conn.adopt_settings();
            conn.require_synced(limits)?;
        }
        Ok(conn)
    }

    fn options(&self) -> &Options {
        &self.options
    }
}
