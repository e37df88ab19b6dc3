//! Running a batch across the nodes: in rounds, each written to all before any is read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::keys::BatchKeys;
use super::node::Node;
use super::nodes::Nodes;
use super::plan::{Plan, covers_every_primary};
use super::redirect::{Attempts, Target};
use super::slot_map::SlotMap;
use crate::catalog::{ASKING, Batch, Command, Keys, Spec};
use crate::codec::Frame;
use crate::error::{Error, ErrorKind, Progress, Result};
use crate::pool::PooledConn;
use crate::wait::Wait;

/// After this long without a reply from a node, the others are read first and asked about it.
const SLOW: Duration = Duration::from_secs(1);

/// Runs `batch`, and returns where in `frame` each command's reply is.
pub(super) fn run(
    nodes: &Nodes,
    batch: &Batch,
    mut wait: Wait,
    frame: &mut Frame,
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
        sources: [keys, BatchKeys::known(&plan.derived)],
        plan: &plan,
        slot_map,
        blocks_until: wait.started().checked_add(block_time),
        wait,
        frame,
        roots: vec![None; plan.parts.len()],
        redirects: HashMap::new(),
        failure: None,
        in_doubt: false,
    };
    let roots = scatter.run()?;
    plan.join(frame, roots)
}

pub(super) fn locate<'a>(nodes: &Nodes, batch: &'a Batch, wait: &Wait) -> Result<BatchKeys<'a>> {
    BatchKeys::new(batch, |questions, frame| run(nodes, questions, wait.clone(), frame))
}

/// The parts that one node gets in one round.
struct NodeBatch {
    node: Arc<Node>,
    parts: Vec<usize>,
}

/// Why a part has to go again.
struct Redirect {
    target: Target,
    /// The node's error reply, if there was one.
    refusal: Option<usize>,
    /// Goes in place of a blocking command that has used some of its time.
    shortened: Option<Batch>,
}

impl Redirect {
    fn new(target: Target, refusal: Option<usize>) -> Self {
        Self { target, refusal, shortened: None }
    }
}

struct Scatter<'a> {
    nodes: &'a Nodes,
    /// The caller's commands, and those derived from them.
    sources: [BatchKeys<'a>; 2],
    plan: &'a Plan,
    slot_map: Arc<SlotMap>,
    wait: Wait,
    /// When the block times of all commands together are over. `None` is never.
    blocks_until: Option<Instant>,
    frame: &'a mut Frame,
    /// Each part's final reply.
    roots: Vec<Option<usize>>,
    redirects: HashMap<usize, Redirect>,
    /// The worst of what has happened in this round.
    failure: Option<Error>,
    /// A write has left, and its reply will not come.
    in_doubt: bool,
}

impl Scatter<'_> {
    fn run(&mut self) -> Result<Vec<usize>> {
        let use_replicas = self.nodes.settings.reads_from_replicas
            && (0..self.roots.len()).all(|part| suits_a_replica(self.spec(part)));
        let mut start = 0;
        for &end in &self.plan.stage_ends {
            self.stage((start..end).collect(), use_replicas)
                .map_err(|error| self.give_up(error))?;
            start = end;
        }
        Ok(self.roots.iter().flatten().copied().collect())
    }

    fn stage(&mut self, mut pending: Vec<usize>, mut use_replicas: bool) -> Result<()> {
        let mut attempts = Attempts::default();
        self.redirects.clear();
        while !pending.is_empty() {
            let before = pending.len();
            self.round(self.share_out(&pending, use_replicas))?;
            self.keep_order(&pending);
            pending.retain(|&part| self.roots[part].is_none());
            if pending.is_empty() {
                break;
            } else if pending.len() < before {
                attempts = Attempts::default();
            }
            self.failure.take().map_or(Ok(()), |cause| attempts.again(cause, &self.wait))?;
            (self.slot_map, use_replicas) = (self.nodes.slot_map(&self.wait)?, false);
            self.shorten_block_times()?;
        }
        self.failure = None;
        Ok(())
    }

    /// Shares out the block time that is left, to the last commands first: on one connection they
    /// have waited behind the others, and not used theirs.
    fn shorten_block_times(&mut self) -> Result<()> {
        let Some(until) = self.blocks_until else { return Ok(()) };
        let mut left = until.saturating_duration_since(Instant::now());
        for part in (0..self.roots.len()).rev().filter(|&part| self.roots[part].is_none()) {
            let own = self.command(part).block_time();
            if own > left {
                let (keys, index) = self.source(part);
                let shortened = keys.batch.with_block_time(index, left)?;
                self.redirects
                    .entry(part)
                    .and_modify(|redirect| redirect.shortened = Some(shortened));
            }
            left = left.saturating_sub(own);
        }
        Ok(())
    }

    /// The caller gets no reply at all, so a write that has run is as good as unknown.
    fn give_up(&self, error: Error) -> Error {
        let wrote = self
            .roots
            .iter()
            .enumerate()
            .any(|(part, root)| root.is_some() && !self.spec(part).read_only);
        error.reached(Progress::unanswered(wrote || self.in_doubt))
    }

    #[inline]
    fn source(&self, part: usize) -> (&BatchKeys<'_>, usize) {
        let part = self.plan.parts[part];
        (&self.sources[usize::from(part.is_derived)], part.index)
    }

    #[inline]
    fn command(&self, part: usize) -> Command {
        let (keys, index) = self.source(part);
        keys.batch.commands()[index]
    }

    #[inline]
    fn spec(&self, part: usize) -> &'static Spec {
        self.command(part).spec
    }

    #[inline]
    fn target(&self, part: usize) -> Option<&Target> {
        self.redirects.get(&part).map(|redirect| &redirect.target)
    }

    fn share_out(&self, pending: &[usize], use_replicas: bool) -> Vec<NodeBatch> {
        let mut shares: Vec<NodeBatch> = Vec::new();
        // Where each slot's parts go in this round, or `None` once the rest must wait for the next.
        let mut lanes: HashMap<Option<u16>, Option<&Arc<Node>>> = HashMap::new();
        let pick = fastrand::usize(..);
        for &part in pending {
            let slot = self.plan.parts[part].slot;
            let shard = self.slot_map.shard(slot, self.nodes.preference);
            let replica = || {
                shard
                    .replicas
                    .get(pick.checked_rem(shard.replicas.len())?)
                    .filter(|replica| !replica.is_suspect())
            };
            let node = self
                .target(part)
                .and_then(Target::node)
                .or_else(|| use_replicas.then(replica)?)
                .unwrap_or(&shard.primary);
            if !self.redirects.is_empty() {
                let lane = lanes.entry(slot).or_insert(Some(node));
                let is_open = lane.is_some_and(|lane| Arc::ptr_eq(lane, node));
                // One with several keys can be turned down again while the next one runs.
                let mut keys = 0;
                self.each_key(part, |_| keys += 1);
                lane.take_if(|_| !is_open || keys > 1);
                if !is_open {
                    continue;
                }
            }
            match shares.iter_mut().find(|share| Arc::ptr_eq(&share.node, node)) {
                Some(share) => share.parts.push(part),
                None => shares.push(NodeBatch { node: node.clone(), parts: vec![part] }),
            }
        }
        // Threads that take their connections in one order can't hold each other up for good.
        shares.sort_unstable_by(|a, b| a.node.address().cmp(b.node.address()));
        shares
    }

    fn each_key<'s>(&'s self, part: usize, visit: impl FnMut(&'s [u8])) {
        let (keys, index) = self.source(part);
        keys.each_key(index, visit);
    }

    fn round(&mut self, shares: Vec<NodeBatch>) -> Result<()> {
        let mut open = Vec::with_capacity(shares.len());
        for share in shares {
            match share.node.pool.get_under(&self.wait.for_step()) {
                Ok(conn) => open.push((share, conn)),
                Err(error) => self.interrupted(&share.node, &share.parts, error)?,
            }
        }
        // Every node is read even after a failure, so that its connection can be used again.
        let (wait, mut outcome) = (self.wait.clone().fixed(), Ok(()));
        open.retain_mut(|(share, conn)| match self.post(share, conn, &wait) {
            Ok(()) => true,
            Err(error) => {
                outcome = outcome.clone().and(self.interrupted(&share.node, &share.parts, error));
                false
            }
        });
        let mut open = VecDeque::from(open);
        while let Some((share, mut conn)) = open.pop_front() {
            let mut roots = Vec::with_capacity(share.parts.len());
            let collected = if conn.await_reply(&wait.for_step().start(Some(SLOW)))
                || wait.remaining().is_err()
            {
                conn.collect(&wait, self.frame, |root| roots.push(root))
            } else if self.has_lost_its_place(&share.node, &wait) {
                Err(conn.fail(Error::new(
                    ErrorKind::Unavailable,
                    "the node hangs, and the cluster has replaced it",
                )))
            } else {
                open.push_back((share, conn));
                continue;
            };
            drop(conn);
            let unanswered = self.sort_out(&share, roots);
            outcome = outcome
                .and(collected.or_else(|error| self.interrupted(&share.node, unanswered, error)));
        }
        outcome
    }

    /// Asks the other nodes about one that is slow to answer.
    fn has_lost_its_place(&self, node: &Node, wait: &Wait) -> bool {
        node.set_suspect(true);
        let wait = wait.for_step().start(Some(SLOW));
        let present = self.nodes.slot_map_since(Instant::now().checked_sub(SLOW), &wait);
        self.slot_map.has(node) && present.is_ok_and(|present| !present.has(node))
    }

    fn post(&self, share: &NodeBatch, conn: &mut PooledConn, wait: &Wait) -> Result<()> {
        conn.post(wait, |out| {
            share.parts.iter().try_for_each(|&part| {
                if self.target(part).is_some_and(Target::is_ask) {
                    out.add_all(&ASKING)?;
                }
                let (keys, index) = self.source(part);
                match self.redirects.get(&part).and_then(|redirect| redirect.shortened.as_ref()) {
                    Some(shortened) => out.add_all(shortened),
                    None => out.add(keys.batch, index..index + 1),
                }
            })
        })
    }

    /// Matches a node's replies to its parts, and returns those that got none.
    fn sort_out<'s>(&mut self, share: &'s NodeBatch, roots: Vec<usize>) -> &'s [usize] {
        let mut roots = roots.into_iter();
        share.node.set_suspect(false);
        for (answered, &part) in share.parts.iter().enumerate() {
            let Some(root) = roots.nth(self.target(part).is_some_and(Target::is_ask).into()) else {
                return &share.parts[answered..];
            };
            let error = self.frame.error(root).map(|reply| self.spec(part).failure(reply));
            match error
                .and_then(|error| Some((self.nodes.target_after(&error, &share.node)?, error)))
            {
                None => self.roots[part] = Some(root),
                Some((target, error)) => {
                    self.redirects.insert(part, Redirect::new(target, Some(root)));
                    self.note(error, &share.node);
                }
            }
        }
        &[]
    }

    /// Parts that got no reply go again if that can do no harm.
    fn interrupted(&mut self, node: &Node, parts: &[usize], error: Error) -> Result<()> {
        self.in_doubt |=
            error.outcome_unknown() && parts.iter().any(|&part| !self.spec(part).read_only);
        if self.nodes.target_after(&error, node).is_none() || self.in_doubt {
            return Err(error.on(node.address()));
        }
        self.redirects
            .extend(parts.iter().map(|&part| (part, Redirect::new(Target::BySlot, None))));
        self.note(error, node);
        Ok(())
    }

    fn note(&mut self, error: Error, node: &Node) {
        if self.failure.as_ref().is_none_or(|noted| noted.is_redirect() && !error.is_redirect()) {
            self.failure = Some(error.on(node.address()));
        }
    }

    /// A refused part stays refused if a later one on any of its keys has run.
    fn keep_order(&mut self, pending: &[usize]) {
        if self.redirects.is_empty() {
            return;
        }
        let (mut read, mut written) = (HashSet::new(), HashSet::new());
        let mut overtaken = Vec::new();
        for &part in pending.iter().rev() {
            let writes = !self.spec(part).read_only;
            if self.roots[part].is_some() {
                self.each_key(part, |key| {
                    _ = if writes { &mut written } else { &mut read }.insert(key)
                });
            } else if let Some(refusal) =
                self.redirects.get(&part).and_then(|redirect| redirect.refusal)
            {
                self.each_key(part, |key| {
                    overtaken.extend(
                        (written.contains(key) || (writes && read.contains(key)))
                            .then_some((part, refusal)),
                    );
                });
            }
        }
        overtaken.into_iter().for_each(|(part, refusal)| self.roots[part] = Some(refusal));
    }
}

/// A cursor only holds on the node that gave it, and a key's idle time only counts on the primary.
fn suits_a_replica(spec: &Spec) -> bool {
    spec.read_only
        && spec.keys != Keys::None
        && !spec.name.ends_with("SCAN")
        && spec.name != "TOUCH"
}
