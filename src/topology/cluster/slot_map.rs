//! Which node has which slot, as one node saw it at one time.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use super::node::Node;
use super::slot::SLOTS;
use super::slot_range::SlotRange;
use crate::address::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::wait::Cancel;

pub(super) struct Shard {
    pub primary: Arc<Node>,
    pub replicas: Vec<Arc<Node>>,
    /// Names the shard, whichever node is its primary by then.
    pub first_slot: u16,
    /// Given when the primary is seen to have lost one of its slots.
    pub lost_slot: Cancel,
}

pub(super) struct SlotMap {
    /// In the order of their primaries' addresses. There is at least one.
    pub shards: Vec<Shard>,
    /// For each slot, an index into `shards` or `u16::MAX`.
    owners: Vec<u16>,
    pub asked_at: Instant,
}

impl SlotMap {
    /// `node` finds a node by its announced host and port, if it can be reached.
    pub fn new(
        ranges: &[SlotRange],
        asked_at: Instant,
        node: impl Fn(&str, u16) -> Option<Arc<Node>>,
    ) -> Result<Self> {
        let mut by_primary: BTreeMap<Address, (Shard, Vec<&SlotRange>)> = BTreeMap::new();
        for range in ranges {
            let mut nodes = range.nodes.iter().map(|listed| node(&listed.host, listed.port));
            let Some(primary) = nodes.next().flatten() else { continue };
            let address = primary.address().clone();
            let shard = || {
                (
                    Shard {
                        primary,
                        replicas: nodes.flatten().collect(),
                        first_slot: *range.slots.start(),
                        lost_slot: Cancel::new(),
                    },
                    Vec::new(),
                )
            };
            by_primary.entry(address).or_insert_with(shard).1.push(range);
        }
        if by_primary.is_empty() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "no node with a known address serves any slot",
            ));
        }
        let mut owners = vec![u16::MAX; SLOTS];
        for (index, (_, ranges)) in by_primary.values().take(SLOTS).enumerate() {
            ranges
                .iter()
                .flat_map(|range| range.slots.clone())
                .for_each(|slot| owners[usize::from(slot)] = index as u16);
        }
        Ok(Self {
            shards: by_primary.into_values().map(|(shard, _)| shard).collect(),
            owners,
            asked_at,
        })
    }

    /// Keeps the `lost_slot` signal of each primary that still has all its slots, and gives the
    /// others.
    pub fn succeed(&mut self, earlier: &Self) {
        let place = |shard: &Shard| {
            self.shards
                .binary_search_by_key(&shard.primary.address(), |own| own.primary.address())
                .ok()
        };
        let mut successors = Vec::from_iter(earlier.shards.iter().map(place));
        for (&was, &is) in earlier.owners.iter().zip(&self.owners) {
            if let Some(successor) = successors.get_mut(usize::from(was)) {
                successor.take_if(|successor| *successor != usize::from(is));
            }
        }
        for (Shard { lost_slot, .. }, successor) in earlier.shards.iter().zip(successors) {
            match successor {
                Some(successor) if !lost_slot.is_cancelled() => {
                    self.shards[successor].lost_slot = lost_slot.clone()
                }
                _ => lost_slot.cancel(),
            }
        }
    }

    /// Notes that `node` has said that `slot` is another's.
    pub fn note_loss(&self, slot: usize, node: &Node) {
        let owner = self.owners.get(slot).and_then(|&owner| self.shards.get(usize::from(owner)));
        if let Some(shard) = owner.filter(|shard| shard.primary.address() == node.address()) {
            shard.lost_slot.cancel();
        }
    }

    /// Without a slot, or for one that nobody serves, it is a shard that seems to be up: its node
    /// then says what is wrong. `preference` picks among those.
    #[inline]
    pub fn shard(&self, slot: Option<u16>, preference: usize) -> &Shard {
        slot.and_then(|slot| self.shards.get(usize::from(self.owners[usize::from(slot)])))
            .unwrap_or_else(|| {
                let (before, after) = self.shards.split_at(preference % self.shards.len());
                after
                    .iter()
                    .chain(before)
                    .find(|shard| !shard.primary.is_suspect())
                    .unwrap_or(&after[0])
            })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.shards.iter().flat_map(|shard| [&shard.primary].into_iter().chain(&shard.replicas))
    }

    pub fn primaries(&self) -> Vec<Address> {
        self.shards.iter().map(|shard| shard.primary.address().clone()).collect()
    }

    /// Each primary of `earlier` that has been replaced, and its successor. That is a node which
    /// has its slots and had none, while it has none itself any more.
    pub fn failovers_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a Address, &'a Address)> {
        let (present, former) = (self.primaries(), earlier.primaries());
        earlier.shards.iter().filter_map(move |shard| {
            let successor =
                self.shards.get(usize::from(self.owners[usize::from(shard.first_slot)]))?;
            let (from, to) = (shard.primary.address(), successor.primary.address());
            (!present.contains(from) && !former.contains(to)).then_some((from, to))
        })
    }

    pub fn has(&self, node: &Node) -> bool {
        self.nodes().any(|listed| listed.address() == node.address())
    }

    /// Changes when the list of primaries does.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.shards.iter().for_each(|shard| shard.primary.address().hash(&mut hasher));
        hasher.finish()
    }
}
