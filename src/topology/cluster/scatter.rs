//! Running a batch across the nodes: in rounds, each written to all before any is read.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::broadcast;
use super::keys::BatchKeys;
use super::node::Node;
use super::node_conn::NodeConn;
use super::nodes::Nodes;
use super::parts::{NodeBatch, Parts};
use super::plan::{Plan, covers_every_primary};
use super::redirect::{Attempts, Target, next_reply};
use super::slot_map::SlotMap;
use crate::catalog::{Batch, Command, Spread};
use crate::codec::Frame;
use crate::error::{Error, ErrorKind, Progress, Result};
use crate::wait::Wait;

/// After this long without a reply from a node, the others are read first and asked about it.
const SLOW: Duration = Duration::from_secs(1);

/// Runs `batch`, and returns where in `frame` each command's reply is. `answered` is set to the
/// node of the first error reply, or else to the last that answered.
pub(super) fn run(
    nodes: &Nodes,
    batch: &Batch,
    use_replicas: bool,
    mut wait: Wait,
    frame: &mut Frame,
    answered: &mut Option<Arc<Node>>,
) -> Result<Vec<usize>> {
    let keys = locate(nodes, batch, &wait)?;
    let slot_map = match (0..batch.len()).any(|index| covers_every_primary(batch, index)) {
        true => nodes.slot_map_since(Some(Instant::now()), &wait)?,
        false => nodes.slot_map(&wait)?,
    };
    let plan = Plan::new(&keys, &slot_map)?;
    let block_time = Command::total_block_time(batch.commands());
    wait.extend(block_time);

    let mut scatter = Scatter {
        nodes,
        parts: Parts::new(keys, &plan)?,
        slot_map,
        blocks_until: wait.started().checked_add(block_time),
        wait,
        frame,
        answered,
        first_error: None,
        failure: None,
        in_doubt: false,
    };
    let roots = scatter.run(&plan, use_replicas)?;
    plan.join(frame, roots)
}

pub(super) fn locate<'a>(nodes: &Nodes, batch: &'a Batch, wait: &Wait) -> Result<BatchKeys<'a>> {
    BatchKeys::new(batch, |questions, frame| {
        run(nodes, questions, false, wait.clone(), frame, &mut None)
    })
}

struct Scatter<'a> {
    nodes: &'a Nodes,
    parts: Parts<'a>,
    slot_map: Arc<SlotMap>,
    wait: Wait,
    /// When the block times of all commands together are over. `None` is never.
    blocks_until: Option<Instant>,
    frame: &'a mut Frame,
    answered: &'a mut Option<Arc<Node>>,
    /// The first part whose final reply is an error.
    first_error: Option<usize>,
    /// The worst of what has happened in this round.
    failure: Option<Error>,
    /// A write has left, and its reply will not come.
    in_doubt: bool,
}

impl Scatter<'_> {
    fn run(&mut self, plan: &Plan, use_replicas: bool) -> Result<Vec<usize>> {
        let use_replicas = use_replicas && self.parts.suit_replicas();
        let mut start = 0;
        for &end in &plan.stage_ends {
            self.stage((start..end).collect(), use_replicas).map_err(|error| {
                // The caller gets no reply at all, so a write that has run is as good as unknown.
                let has_left = self.in_doubt || self.parts.any_write_is_answered();
                error.reached(Progress::unanswered(has_left))
            })?;
            if start < end && matches!(self.parts.spec(start).spread, Spread::EveryNode(_)) {
                self.tell_the_rest(start..end)?;
            }
            start = end;
        }
        Ok(self.parts.roots.iter().flatten().copied().collect())
    }

    /// Repeats on the other nodes what every primary has accepted. A refusal becomes the reply.
    fn tell_the_rest(&mut self, parts: Range<usize>) -> Result<()> {
        let is_error = |root: &usize| self.frame.error(*root).is_some();
        if self.parts.roots[parts.clone()].iter().flatten().any(is_error) {
            return Ok(());
        }
        let command = self.parts.encoded(parts.start);
        let refusal =
            broadcast::to_the_rest(self.nodes, &self.slot_map, command, &self.wait, self.frame);
        if let Some((node, root)) = refusal.map_err(|error| error.reached(Progress::Unknown))? {
            self.parts.roots[parts.start] = Some(root);
            self.blame(parts.start, &node);
        }
        Ok(())
    }

    fn stage(&mut self, mut pending: Vec<usize>, mut use_replicas: bool) -> Result<()> {
        let mut attempts = Attempts::default();
        self.parts.begin_stage();
        while !pending.is_empty() {
            let before = pending.len();
            self.round(self.parts.by_node(
                &pending,
                &self.slot_map,
                self.nodes.preference,
                use_replicas,
            ))?;
            self.parts.keep_order(&pending);
            pending.retain(|&part| self.parts.roots[part].is_none());
            if pending.is_empty() {
                break;
            } else if pending.len() < before {
                attempts = Attempts::default();
            }
            self.failure.take().map_or(Ok(()), |cause| attempts.again(cause, &self.wait))?;
            (self.slot_map, use_replicas) = (self.nodes.slot_map(&self.wait)?, false);
            self.blocks_until.map(|until| self.parts.shorten_block_times(until)).transpose()?;
        }
        self.failure = None;
        Ok(())
    }

    fn round(&mut self, batches: Vec<NodeBatch>) -> Result<()> {
        let mut open = Vec::with_capacity(batches.len());
        for sent in batches {
            let needs_own =
                || sent.parts.iter().any(|&part| self.parts.command(part).needs_own_conn());
            match NodeConn::open(sent.node.conns_as(sent.is_to_replica), needs_own, &self.wait) {
                Ok(conn) => open.push((sent, conn)),
                Err(error) => self.interrupted(&sent.node, &sent.parts, error)?,
            }
        }
        // Every node is read even after a failure, so that its connection can be used again.
        let (wait, mut outcome) = (self.wait.clone().fixed(), Ok(()));
        let mut awaited = VecDeque::with_capacity(open.len());
        for (sent, conn) in open {
            match conn.post(self.parts.commands(&sent.parts), &wait) {
                Ok(posted) => {
                    awaited.push_back((Vec::with_capacity(sent.parts.len()), sent, posted))
                }
                Err(error) => {
                    outcome = outcome.and(self.interrupted(&sent.node, &sent.parts, error))
                }
            }
        }
        while let Some((mut roots, sent, mut posted)) = awaited.pop_front() {
            let collected = match posted.collect(SLOW, &wait, self.frame, &mut roots) {
                Ok(false) if self.is_hung_and_replaced(&sent.node, &wait) => {
                    let why = "the node hangs, and the cluster has replaced it";
                    Err(posted.abandon(Error::new(ErrorKind::Unavailable, why)))
                }
                Ok(false) => {
                    awaited.push_back((roots, sent, posted));
                    continue;
                }
                collected => collected.map(drop),
            };
            drop(posted);
            let (unanswered, sorted) = self.sort_out(&sent, roots);
            let collected =
                collected.or_else(|error| self.interrupted(&sent.node, unanswered, error));
            outcome = outcome.and(sorted).and(collected);
        }
        outcome
    }

    /// Asks the other nodes about one that is slow to answer, and then the node itself. After a
    /// planned failover, it can be missing from the slot map while it holds writes to redirect.
    fn is_hung_and_replaced(&self, node: &Node, wait: &Wait) -> bool {
        node.set_suspect(true);
        let step = || wait.for_step().start(Some(SLOW));
        let present = self.nodes.slot_map_since(Instant::now().checked_sub(SLOW), &step());
        self.slot_map.has(node)
            && present.is_ok_and(|present| !present.has(node))
            && !node.answers(&step())
            && wait.remaining().is_ok()
    }

    /// Matches a node's replies to its parts, and returns those that got none.
    fn sort_out<'s>(
        &mut self,
        sent: &'s NodeBatch,
        roots: Vec<usize>,
    ) -> (&'s [usize], Result<()>) {
        let (mut roots, mut outcome) = (roots.into_iter(), Ok(()));
        sent.node.set_suspect(false);
        if self.first_error.is_none() {
            *self.answered = Some(sent.node.clone());
        }
        for (answered, &part) in sent.parts.iter().enumerate() {
            let mut next = || next_reply(&mut roots, self.parts.is_asking(part), self.frame);
            let probe = self.parts.has_probe(part).then(&mut next).flatten();
            let Some(root) = next() else { return (&sent.parts[answered..], outcome) };
            let Some(reply) = self.frame.error(root) else {
                self.parts.roots[part] = Some(root);
                continue;
            };
            let error = self.parts.spec(part).failure(reply);
            match self.nodes.target_after(&error, &sent.node) {
                Some(_) if probe.is_some_and(|probe| self.frame.error(probe).is_none()) => {
                    outcome = Err(would_skip_entries(error, &sent.node));
                }
                Some(target) => {
                    self.parts.redirect(part, target, Some(root));
                    self.note(error, &sent.node);
                }
                None => {
                    self.parts.roots[part] = Some(root);
                    self.blame(part, &sent.node);
                }
            }
        }
        (&[], outcome)
    }

    /// Notes that a part's final reply is an error from `node`.
    fn blame(&mut self, part: usize, node: &Arc<Node>) {
        if self.first_error.is_none_or(|first| part <= first) {
            (self.first_error, *self.answered) = (Some(part), Some(node.clone()));
        }
    }

    /// Parts that got no reply go again if that can do no harm.
    fn interrupted(&mut self, node: &Node, parts: &[usize], error: Error) -> Result<()> {
        let has_left = error.outcome_unknown();
        self.in_doubt |= has_left && parts.iter().any(|&part| !self.parts.spec(part).read_only);
        if self.nodes.target_after(&error, node).is_none() || self.in_doubt {
            return Err(error.on(node.address()));
        } else if has_left
            && parts.iter().any(|&part| self.parts.has_probe(part))
            && self.wait.remaining().is_ok()
        {
            return Err(would_skip_entries(error, node));
        }
        parts.iter().for_each(|&part| self.parts.redirect(part, Target::BySlot, None));
        self.note(error, node);
        Ok(())
    }

    fn note(&mut self, error: Error, node: &Node) {
        if self.failure.as_ref().is_none_or(|noted| noted.is_redirect() && !error.is_redirect()) {
            self.failure = Some(error.on(node.address()));
        }
    }
}

fn would_skip_entries(cause: Error, node: &Node) -> Error {
    let why = "the stream moved while XREAD waited for new entries, and waiting again could skip \
        some: pass the ID of the last entry that you have, in place of `$` or `+`";
    Error::new(ErrorKind::Unavailable, why).caused_by(cause).on(node.address())
}
