//! Redis Cluster and Sentinel, on real processes. They have a test process to themselves, as a
//! busy machine would make the servers think that others have failed.

#![allow(clippy::duplicate_mod, reason = "the same tests run on both kinds of client")]

#[allow(dead_code, reason = "the main suite uses the rest")]
#[path = "../suite/support.rs"]
mod support;

mod cache;
mod cluster_subscribers;
mod counters;
mod modules;
mod sentinel;
mod servers;
mod shared_connections;

/// The tests that hold for every kind of client, and how they make theirs.
macro_rules! kind {
    ($name:ident, $multiplexed:literal, $primary:ident -> $source:ty) => {
        #[path = "."]
        mod $name {
            use redial::prelude::*;
            use redial::{ClusterBuilder, IntoOptions};

            mod cluster;
            mod cluster_blocking;
            mod cluster_changes;
            mod cluster_replicas;
            mod sentinel_changes;

            const MULTIPLEXED: bool = $multiplexed;

            fn builder(seeds: impl IntoIterator<Item = impl IntoOptions>) -> ClusterBuilder {
                Cluster::builder(seeds).multiplexed(MULTIPLEXED)
            }

            fn client(
                seeds: impl IntoIterator<Item = impl IntoOptions>,
            ) -> redial::Result<Cluster> {
                builder(seeds).build()
            }

            fn primary(sentinel: &Sentinel) -> $source {
                sentinel.$primary().unwrap()
            }
        }
    };
}

kind!(pooled, false, primary -> Pool);
kind!(multiplexed, true, primary_mux -> Mux);
