//! The primaries of a cluster, as a cache sees them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Cluster;
use super::slot_map::Shard;
use crate::error::Result;
use crate::pool::Pool;
use crate::wait::{Cancel, Wait};

/// The server that has some keys.
pub(crate) struct Owner {
    pub pool: Pool,
    /// In a cluster, given when any of its keys may be elsewhere.
    pub lost_slot: Option<Cancel>,
}

impl Shard {
    fn owner(&self) -> Owner {
        Owner { pool: self.primary.conns.pool.clone(), lost_slot: Some(self.lost_slot.clone()) }
    }
}

impl Cluster {
    /// Sorts `items` by the primaries of their slots.
    pub(crate) fn by_owner<T>(
        &self,
        items: impl Iterator<Item = (Option<u16>, T)>,
        wait: &Wait,
    ) -> Result<Vec<(Owner, Vec<T>)>> {
        let (slot_map, mut sorted) = (self.0.slot_map(wait)?, BTreeMap::new());
        for (slot, item) in items {
            let shard = slot_map.shard(slot, self.0.preference);
            sorted
                .entry(shard.first_slot)
                .or_insert_with(|| (shard.owner(), Vec::new()))
                .1
                .push(item);
        }
        Ok(sorted.into_values().collect())
    }

    /// Every primary, as the cluster has named them no earlier than `since`.
    pub(crate) fn owners(&self, since: Option<Instant>, wait: &Wait) -> Result<Vec<Owner>> {
        Ok(self.0.slot_map_since(since, wait)?.shards.iter().map(Shard::owner).collect())
    }
}
