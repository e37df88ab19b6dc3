//! Where a cluster's subscribers get their connections.

use std::time::Instant;

use super::Cluster;
use super::slot::slot_of;
use crate::address::Address;
use crate::conn::Conn;
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;
use crate::pubsub::{self, Route};
use crate::wait::Limits;

impl Route for Cluster {
    fn dial(&self, node: &pubsub::Node, limits: &Limits) -> Result<Conn> {
        let addresses =
            node.clone().map_or_else(|| Route::primaries(self), |address| Some(vec![address]));
        let mut nodes =
            Vec::from_iter(addresses.into_iter().flatten().map(|address| self.0.node(address)));
        fastrand::shuffle(&mut nodes);
        nodes.sort_by_cached_key(|node| node.is_suspect());
        let conn =
            limits.start(Some(self.0.options.connect_timeout)).in_turn(&nodes, |node, limits| {
                node.conns.pool.dial_apart(limits).map(Some).inspect_err(|_| node.set_suspect(true))
            });
        conn?.ok_or_else(|| Error::new(ErrorKind::Unavailable, "no primary is known"))
    }

    fn options(&self) -> &Options {
        &self.0.options
    }

    fn is_closed(&self) -> bool {
        self.require_open().is_err()
    }

    fn node_for(&self, shard_channel: &[u8]) -> pubsub::Node {
        let slot_map = self.0.known_slot_map()?;
        Some(
            slot_map
                .shard(Some(slot_of(shard_channel)), self.0.preference)
                .primary
                .address()
                .clone(),
        )
    }

    fn primaries(&self) -> Option<Vec<Address>> {
        self.0.known_slot_map().map(|slot_map| slot_map.primaries())
    }

    fn refresh(&self, since: Instant, limits: &Limits) {
        // If this fails, so will the dial that follows, and that is reported.
        let _ =
            self.0.slot_map_since(Some(since), &limits.start(Some(self.0.options.connect_timeout)));
    }
}
