//! One thread's handle on a cluster.

use std::fmt;
use std::sync::Arc;

use super::node::Node;
use super::nodes::Nodes;
use super::slot::slot_of;
use super::{scatter, transaction};
use crate::address::Address;
use crate::catalog::{Command, Effect, Request};
use crate::client::{Client, Dispatch, Exclusive, Pipeline, Replies};
use crate::codec::{ArgList, Frame};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::wait::{Limits, Wait};

/// What [`Cluster::get`](crate::Cluster::get) returns. It is a [`Client`] that borrows
/// connections for one call at a time, and stays usable after any error.
pub struct ClusterConn {
    nodes: Arc<Nodes>,
    frame: Frame,
    /// The node that the latest call went to.
    answered: Option<Arc<Node>>,
}

impl ClusterConn {
    pub(super) fn new(nodes: Arc<Nodes>) -> Self {
        Self { nodes, frame: Frame::default(), answered: None }
    }

    fn start(&mut self, limits: &Limits) -> Result<Wait> {
        self.answered = None;
        limits.begin(self.nodes.options.timeout)
    }

    /// Runs a pipeline that needs one connection: an atomic one, or one with `WAIT`.
    fn run_in_one_slot(&mut self, pipeline: &Pipeline, mut wait: Wait) -> Result<Replies> {
        let keys = scatter::locate(&self.nodes, pipeline.shareable_batch()?, &wait)?;
        if !pipeline.is_atomic() {
            wait.extend(Command::total_block_time(keys.batch.commands()));
        }
        let mut slot = None;
        for index in 0..keys.batch.len() {
            transaction::require_one_slot(&keys, index, &mut slot)
                .map_err(|error| pipeline.blame(index, error))?;
        }
        let mut replies = None;
        transaction::run(&self.nodes, slot, &[], &wait, &mut self.answered, |conn| {
            conn.dispatch_pipeline(pipeline, &wait.for_rest()).map(|ran| replies = Some(ran))
        })?;
        Ok(replies.expect("work that succeeds has replies"))
    }
}

impl Client for ClusterConn {}

impl Dispatch for ClusterConn {
    fn dispatch(&mut self, request: &Request<'_>, limits: &Limits) -> Result<&mut Frame> {
        let wait = self.start(limits)?;
        request.command.spec.require_shareable()?;
        if self.nodes.settings.is_multiplexed {
            self.frame.keep_little();
        }
        self.frame.clear();
        let roots = scatter::run(
            &self.nodes,
            &*request.batch()?,
            wait,
            &mut self.frame,
            &mut self.answered,
        );
        let root = roots.inspect_err(|_| self.frame = Frame::default())?[0];
        self.frame.set_latest(root);
        Ok(&mut self.frame)
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        let wait = self.start(limits)?;
        let batch = pipeline.shareable_batch()?;
        let looks_back = |command: &Command| command.spec.effect == Effect::LooksBack;
        if pipeline.is_atomic() || batch.commands().iter().any(looks_back) {
            return self.run_in_one_slot(pipeline, wait);
        }
        let mut frame = Frame::with_room_for(batch.len());
        let roots = scatter::run(&self.nodes, batch, wait, &mut frame, &mut self.answered)?;
        pipeline.finish(frame, roots)
    }

    fn dispatch_exclusive(
        &mut self,
        keys: &ArgList,
        limits: &Limits,
        work: Exclusive<'_>,
    ) -> Result<()> {
        let keys: Vec<_> = keys.words()?.collect();
        let slot = slot_of(
            keys.first()
                .ok_or_else(|| Error::misuse("in a cluster, a transaction must watch a key"))?,
        );
        if keys.iter().any(|key| slot_of(key) != slot) {
            return Err(transaction::crosses_slots());
        }
        let wait = self.start(limits)?;
        transaction::run(&self.nodes, Some(slot), &keys, &wait, &mut self.answered, |conn| {
            work(conn, limits)
        })
    }

    fn options(&self) -> &Options {
        &self.nodes.options
    }

    fn server(&self) -> Option<&Address> {
        self.answered.as_deref().map(Node::address)
    }
}

impl fmt::Debug for ClusterConn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterConn").finish_non_exhaustive()
    }
}
