//! A tracking connection for each server of a source.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::entry::Read;
use super::store::Store;
use super::tracking::{Invalidator, Tracking};
use crate::address::Address;
use crate::any_source::{AnySource, on_source};
use crate::conn::{Conn, lost_its_role};
use crate::error::Result;
use crate::node::shared::{Dialer, PushSink};
use crate::pool::{Pool, PoolStats};
use crate::topology::cluster::{Owner, slot_of};
use crate::wait::{Cancel, Cooldown, Limits, Wait, lock};

pub(super) struct Trackers {
    pub source: AnySource,
    pub store: Arc<Store>,
    pub max_silence: Duration,
    state: Mutex<State>,
    /// The latest dial has reached a replica.
    is_on_replica: Arc<AtomicBool>,
    recent_closes: Cooldown,
}

#[derive(Default)]
struct State {
    by_address: HashMap<Address, Tracker>,
    /// What those that are gone had counted.
    departed: PoolStats,
}

struct Tracker {
    dialer: Arc<Dialer>,
    lost_slot: Option<Cancel>,
}

impl Trackers {
    pub fn new(source: AnySource, store: Store, max_silence: Duration) -> Self {
        let (state, is_on_replica, recent_closes) = Default::default();
        Self { source, store: Arc::new(store), max_silence, state, is_on_replica, recent_closes }
    }

    /// Sorts reads by the servers of their keys.
    pub fn by_owner<'a>(
        &self,
        indexes: Vec<usize>,
        read: impl Fn(usize) -> Read<'a>,
        wait: &Wait,
    ) -> Result<Vec<(Owner, Vec<usize>)>> {
        let with_slot = |index| (slot(read(index)), index);
        match &self.source {
            AnySource::Cluster(cluster) => {
                cluster.by_owner(indexes.into_iter().map(with_slot), wait)
            }
            AnySource::Pool(pool) => Ok(vec![(only_owner(pool), indexes)]),
            AnySource::Mux(mux) => Ok(vec![(only_owner(mux.pool()), indexes)]),
        }
    }

    /// Every server, as it was known no earlier than `since`.
    pub fn owners(&self, since: Option<Instant>, wait: &Wait) -> Result<Vec<Owner>> {
        match &self.source {
            AnySource::Cluster(cluster) => cluster.owners(since, wait),
            AnySource::Pool(pool) => Ok(vec![only_owner(pool)]),
            AnySource::Mux(mux) => Ok(vec![only_owner(mux.pool())]),
        }
    }

    /// The connection to a server, which is dialed if there is none.
    pub fn connect(&self, owner: &Owner, wait: &Wait) -> Result<Tracking> {
        let Some(lost_slot) = &owner.lost_slot else {
            return self.dialer(owner)?.conn(wait).map(Tracking);
        };
        // A dial to a primary that has hung ends as soon as it is replaced.
        let until_lost = wait.for_rest().and(&Limits::cancel(lost_slot)).start(None);
        match self.dialer(owner)?.conn(&until_lost) {
            Err(_) if lost_slot.is_cancelled() => Err(lost_its_role()),
            conn => conn.map(Tracking),
        }
    }

    fn dialer(&self, owner: &Owner) -> Result<Arc<Dialer>> {
        let has_ended =
            |lost_slot: &Option<Cancel>| lost_slot.as_ref().is_some_and(Cancel::is_cancelled);
        let (address, mut state) = (owner.pool.options().address(), lock(&self.state));
        if let Some(tracker) =
            state.by_address.get(address).filter(|tracker| !has_ended(&tracker.lost_slot))
        {
            return Ok(tracker.dialer.clone());
        } else if has_ended(&owner.lost_slot) {
            return Err(lost_its_role());
        }
        let gone =
            Vec::from_iter(state.by_address.extract_if(|_, tracker| has_ended(&tracker.lost_slot)));
        for (_, Tracker { dialer, .. }) in &gone {
            state.departed = PoolStats { active: 0, ..dialer.stats() }.plus(state.departed.clone());
        }
        let dialer = Arc::new(self.new_dialer(owner));
        state.by_address.insert(
            address.clone(),
            Tracker { dialer: dialer.clone(), lost_slot: owner.lost_slot.clone() },
        );
        // Observers hear of those that are gone, and may ask for the counts.
        drop(state);
        Ok(dialer)
    }

    fn new_dialer(&self, owner: &Owner) -> Dialer {
        let (store, max_silence) = (self.store.clone(), self.max_silence);
        let (lost_slot, is_on_replica) = (owner.lost_slot.clone(), self.is_on_replica.clone());
        let invite = move |dial: &dyn Fn() -> Result<Conn>, limits: &Limits| {
            let (mut conn, sink) = Invalidator::start(dial, limits, store.clone(), max_silence)?;
            match &lost_slot {
                Some(lost_slot) => conn.retire_on(lost_slot),
                None => is_on_replica.store(sink.is_on_replica, Ordering::Relaxed),
            }
            Ok((conn, Arc::new(sink) as Arc<dyn PushSink>))
        };
        Dialer::new(owner.pool.clone(), Some(Arc::new(invite)))
    }

    fn dialers(&self) -> Vec<Arc<Dialer>> {
        lock(&self.state).by_address.values().map(|tracker| tracker.dialer.clone()).collect()
    }

    /// The connections that are open.
    pub fn present(&self) -> impl Iterator<Item = Tracking> {
        self.dialers().into_iter().filter_map(|dialer| dialer.present()).map(Tracking)
    }

    /// Returns once the store has heard of every write that a server has acknowledged.
    pub fn sync(&self, wait: &Wait) -> Result<()> {
        self.owners(Some(Instant::now()), wait)?;
        let pings = Vec::from_iter(self.present().map(|conn| conn.ping(wait)));
        // A connection that has failed has taken its entries with it.
        let unanswered =
            pings.into_iter().filter_map(|ping| ping.and_then(|ping| ping.finish(wait)).err());
        match unanswered.last() {
            Some(error) if wait.remaining().is_err() || !error.has_transient_cause() => {
                Err(error.before_request())
            }
            _ => Ok(()),
        }
    }

    /// After a failover behind one name, writes can reach the new primary while reads stay on the
    /// old one, which lags. So a write has a connection to a replica dialed anew, once a second at
    /// most.
    #[inline]
    pub fn note_write(&self) {
        if self.is_on_replica.load(Ordering::Relaxed) && self.recent_closes.count() == 0 {
            self.reset();
        }
    }

    pub fn reset(&self) {
        self.dialers().iter().for_each(|dialer| dialer.retire());
    }

    pub fn require_open(&self) -> Result<()> {
        on_source!(&self.source, |source| source.require_open())
    }

    pub fn stats(&self) -> PoolStats {
        let state = lock(&self.state);
        let present = state.by_address.values().map(|tracker| tracker.dialer.stats());
        present.fold(state.departed.clone(), PoolStats::plus)
    }
}

fn only_owner(pool: &Pool) -> Owner {
    Owner { pool: pool.clone(), lost_slot: None }
}

/// The slot of a read's keys, if they have just one.
pub(super) fn slot(read: Read<'_>) -> Option<u16> {
    let (mut first, mut is_mixed) = (None, false);
    read.each_key(|key| is_mixed |= *first.get_or_insert_with(|| slot_of(key)) != slot_of(key));
    first.filter(|_| !is_mixed)
}
