//! One thread's handle on a cluster.

use std::sync::Arc;
use std::{fmt, mem};

use super::node::Node;
use super::nodes::Nodes;
use super::slot::slot_of;
use super::{scatter, transaction};
use crate::address::Address;
use crate::catalog::{Batch, Command, Effect, Request};
use crate::client::{Client, Dispatch, Exclusive, Pipeline, Replies};
use crate::codec::{ArgList, Frame};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::wait::{Limits, Wait};

/// A handle for running commands, from [`Cluster::get`](crate::Cluster::get). It borrows
/// connections for each call, and still works after an error.
pub struct ClusterConn {
    nodes: Arc<Nodes>,
    frame: Frame,
    /// The node that the latest call went to.
    answered: Option<Arc<Node>>,
    uses_replicas: bool,
}

impl ClusterConn {
    pub(super) fn new(nodes: Arc<Nodes>) -> Self {
        Self {
            uses_replicas: nodes.settings.reads_from_replicas,
            nodes,
            frame: Frame::default(),
            answered: None,
        }
    }

    /// Whether reads go to the primaries, whatever the settings say.
    #[cfg(feature = "cache")]
    pub(crate) fn avoid_replicas(&mut self, avoid: bool) {
        self.uses_replicas = self.nodes.settings.reads_from_replicas && !avoid;
    }

    fn start(&mut self, limits: &Limits) -> Result<Wait> {
        self.answered = None;
        limits.begin(self.nodes.options.timeout)
    }

    /// Runs `work`, which sends `batch`, on one connection to the primary of its one slot. `blame`
    /// says in an error which command it is about.
    fn run_in_one_slot<T>(
        &mut self,
        batch: &Batch,
        wait: Wait,
        blame: impl Fn(usize, Error) -> Error,
        mut work: impl FnMut(&mut dyn Dispatch, &Limits) -> Result<T>,
    ) -> Result<T> {
        let (keys, mut slot) = (scatter::locate(&self.nodes, batch, &wait)?, None);
        for index in 0..batch.len() {
            transaction::require_one_slot(&keys, index, &mut slot)
                .map_err(|error| blame(index, error))?;
        }
        let mut outcome = None;
        transaction::run(&self.nodes, slot, &[], &wait, &mut self.answered, |conn| {
            work(conn, &wait.for_rest()).map(|done| outcome = Some(done))
        })?;
        Ok(outcome.expect("work that succeeds has an outcome"))
    }

    fn download(&mut self, request: &Request<'_>, mut wait: Wait) -> Result<Frame> {
        wait.extend(request.command.block_time());
        self.run_in_one_slot(
            &*request.batch()?,
            wait,
            |_, error| error,
            |conn, limits| {
                let frame = conn.dispatch(request, limits)?;
                match frame.error(frame.latest()) {
                    Some(reply) => Err(request.command.spec.failure(reply)),
                    None => Ok(mem::take(frame)),
                }
            },
        )
    }
}

impl Client for ClusterConn {}

impl Dispatch for ClusterConn {
    fn dispatch(&mut self, request: &Request<'_>, limits: &Limits) -> Result<&mut Frame> {
        let wait = self.start(limits)?;
        request.command.spec.require_shareable()?;
        if request.streams() {
            self.frame = self.download(request, wait)?;
            return Ok(&mut self.frame);
        } else if self.nodes.settings.is_multiplexed {
            self.frame.keep_little();
        }
        self.frame.clear();
        let roots = scatter::run(
            &self.nodes,
            &*request.batch()?,
            self.uses_replicas,
            wait,
            &mut self.frame,
            &mut self.answered,
        );
        let root = roots.inspect_err(|_| self.frame = Frame::default())?[0];
        self.frame.set_latest(root);
        Ok(&mut self.frame)
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        let mut wait = self.start(limits)?;
        let batch = pipeline.shareable_batch()?;
        let looks_back = |command: &Command| command.spec.effect == Effect::LooksBack;
        if pipeline.is_atomic() || batch.commands().iter().any(looks_back) {
            if !pipeline.is_atomic() {
                wait.extend(Command::total_block_time(batch.commands()));
            }
            let blame = |index, error| pipeline.blame(index, error);
            return self.run_in_one_slot(batch, wait, blame, |conn, limits| {
                conn.dispatch_pipeline(pipeline, limits)
            });
        }
        let mut frame = Frame::with_room_for(batch.len());
        let roots = scatter::run(
            &self.nodes,
            batch,
            self.uses_replicas,
            wait,
            &mut frame,
            &mut self.answered,
        )?;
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
