//! Running a batch across the nodes: in rounds, each written to all before any is read.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::detour::{Heading, Rounds};
use super::directory::Directory;
use super::keys::Located;
use super::node::Node;
use super::plan::{Plan, covers_every_primary};
use super::topology::Topology;
use crate::catalog::{ASKING, Batch, Keys, Spec};
use crate::error::{Error, Result};
use crate::limits::Wait;
use crate::pool::PooledConn;
use crate::reply::Frame;

/// Runs `batch`, and returns where in `frame` each command's reply is.
pub(super) fn run(
    directory: &Directory,
    batch: &Batch,
    mut wait: Wait,
    frame: &mut Frame,
) -> Result<Vec<usize>> {
    let located = locate(directory, batch, &wait)?;
    let topology = match (0..batch.len()).any(|index| covers_every_primary(batch, index)) {
        true => directory.topology_since(Some(Instant::now()), &wait)?,
        false => directory.topology(&wait)?,
    };
    let plan = Plan::new(&located, &topology)?;
    batch
        .commands()
        .iter()
        .filter(|command| command.blocks())
        .for_each(|command| wait.extend(command.block_time()));

    let mut scatter = Scatter {
        directory,
        sources: [located, Located::known(&plan.derived)],
        plan: &plan,
        wait: wait.fixed(),
        frame,
        roots: vec![None; plan.parts.len()],
        detours: HashMap::new(),
        setback: None,
        in_doubt: false,
    };
    let roots = scatter.run(topology)?;
    plan.join(frame, roots)
}

pub(super) fn locate<'a>(
    directory: &Directory,
    batch: &'a Batch,
    wait: &Wait,
) -> Result<Located<'a>> {
    Located::new(batch, |questions, frame| run(directory, questions, wait.clone(), frame))
}

/// The parts that one node gets in one round.
struct Share {
    node: Arc<Node>,
    parts: Vec<usize>,
}

/// Why a part has to go again.
struct Detour {
    heading: Heading,
    /// The node's error reply, if there was one.
    refusal: Option<usize>,
}

struct Scatter<'a> {
    directory: &'a Directory,
    /// The caller's commands, and those derived from them.
    sources: [Located<'a>; 2],
    plan: &'a Plan,
    wait: Wait,
    frame: &'a mut Frame,
    /// Each part's final reply.
    roots: Vec<Option<usize>>,
    detours: HashMap<usize, Detour>,
    /// The worst of what has happened in this round.
    setback: Option<Error>,
    /// A write has left, and its reply will not come.
    in_doubt: bool,
}

impl Scatter<'_> {
    fn run(&mut self, mut topology: Arc<Topology>) -> Result<Vec<usize>> {
        let mut pending: Vec<usize> = (0..self.roots.len()).collect();
        let mut rounds = Rounds::default();
        let mut use_replicas = self.directory.settings.reads_from_replicas
            && pending.iter().all(|&part| suits_a_replica(self.spec(part)));
        loop {
            self.round(self.share_out(&pending, &topology, use_replicas))
                .map_err(|error| self.give_up(error))?;
            let before = pending.len();
            self.keep_order(&pending);
            pending.retain(|&part| self.roots[part].is_none());
            if pending.is_empty() {
                return Ok(self.roots.iter().flatten().copied().collect());
            } else if pending.len() < before {
                rounds = Rounds::default();
            }
            let paused =
                self.setback.take().map_or(Ok(()), |cause| rounds.again(cause, &self.wait));
            topology = paused
                .and_then(|()| self.directory.topology(&self.wait))
                .map_err(|error| self.give_up(error))?;
            use_replicas = false;
        }
    }

    /// The caller gets no reply at all, so a write that has run is as good as unknown.
    fn give_up(&self, error: Error) -> Error {
        let wrote = self
            .roots
            .iter()
            .enumerate()
            .any(|(part, root)| root.is_some() && !self.spec(part).read_only);
        let unknown = error.outcome_unknown() || wrote || self.in_doubt;
        error.with_outcome_unknown(unknown)
    }

    #[inline]
    fn source(&self, part: usize) -> (&Located<'_>, usize) {
        let part = self.plan.parts[part];
        (&self.sources[usize::from(part.is_derived)], part.index)
    }

    #[inline]
    fn spec(&self, part: usize) -> &'static Spec {
        let (located, index) = self.source(part);
        located.batch.commands()[index].spec
    }

    #[inline]
    fn heading(&self, part: usize) -> Option<&Heading> {
        self.detours.get(&part).map(|detour| &detour.heading)
    }

    fn share_out(&self, pending: &[usize], topology: &Topology, use_replicas: bool) -> Vec<Share> {
        let mut shares: Vec<Share> = Vec::new();
        // Where each slot's parts go in this round, or `None` once the rest must wait for the next.
        let mut lanes: HashMap<Option<u16>, Option<&Arc<Node>>> = HashMap::new();
        let pick = fastrand::usize(..);
        for &part in pending {
            let slot = self.plan.parts[part].slot;
            let shard = topology.shard(slot, self.directory.preference);
            let replica = || {
                shard
                    .replicas
                    .get(pick.checked_rem(shard.replicas.len())?)
                    .filter(|replica| !replica.is_suspect())
            };
            let node = self
                .heading(part)
                .and_then(Heading::node)
                .or_else(|| use_replicas.then(replica)?)
                .unwrap_or(&shard.primary);
            if !self.detours.is_empty() {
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
                None => shares.push(Share { node: node.clone(), parts: vec![part] }),
            }
        }
        // Threads that take their connections in one order can't hold each other up for good.
        shares.sort_unstable_by(|a, b| a.node.address().cmp(b.node.address()));
        shares
    }

    fn each_key<'s>(&'s self, part: usize, visit: impl FnMut(&'s [u8])) {
        let (located, index) = self.source(part);
        located.each_key(index, visit);
    }

    fn round(&mut self, shares: Vec<Share>) -> Result<()> {
        let mut open = Vec::with_capacity(shares.len());
        for share in shares {
            match share.node.pool.get_under(&self.wait.for_step()) {
                Ok(conn) => open.push((share, conn)),
                Err(error) => self.interrupted(&share.node, &share.parts, error)?,
            }
        }
        let posted: Vec<_> = open.iter_mut().map(|(share, conn)| self.post(share, conn)).collect();
        // Every node is read even after a failure, so that its connection can be used again.
        let mut outcome = Ok(());
        for ((share, mut conn), posted) in open.into_iter().zip(posted) {
            let mut roots = Vec::with_capacity(share.parts.len());
            let collected =
                posted.and_then(|()| conn.collect(&self.wait, self.frame, |root| roots.push(root)));
            drop(conn);
            let unanswered = self.sort_out(&share, roots);
            outcome = outcome
                .and(collected.or_else(|error| self.interrupted(&share.node, unanswered, error)));
        }
        outcome
    }

    fn post(&self, share: &Share, conn: &mut PooledConn) -> Result<()> {
        conn.post(&self.wait, |out| {
            share.parts.iter().try_for_each(|&part| {
                if self.heading(part).is_some_and(Heading::is_ask) {
                    out.add_all(&ASKING)?;
                }
                let (located, index) = self.source(part);
                out.add(located.batch, index..index + 1)
            })
        })
    }

    /// Matches a node's replies to its parts, and returns those that got none.
    fn sort_out<'s>(&mut self, share: &'s Share, roots: Vec<usize>) -> &'s [usize] {
        let mut roots = roots.into_iter();
        share.node.set_suspect(false);
        for (answered, &part) in share.parts.iter().enumerate() {
            let Some(root) = roots.nth(self.heading(part).is_some_and(Heading::is_ask).into())
            else {
                return &share.parts[answered..];
            };
            let error = self.frame.error(root).map(|reply| self.spec(part).failure(reply));
            match error
                .and_then(|error| Some((self.directory.heading_after(&error, &share.node)?, error)))
            {
                None => self.roots[part] = Some(root),
                Some((heading, error)) => {
                    self.detours.insert(part, Detour { heading, refusal: Some(root) });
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
        if self.directory.heading_after(&error, node).is_none() || self.in_doubt {
            return Err(error.on(node.address()));
        }
        self.detours.extend(
            parts.iter().map(|&part| (part, Detour { heading: Heading::BySlot, refusal: None })),
        );
        self.note(error, node);
        Ok(())
    }

    fn note(&mut self, error: Error, node: &Node) {
        if self.setback.as_ref().is_none_or(|noted| noted.is_redirect() && !error.is_redirect()) {
            self.setback = Some(error.on(node.address()));
        }
    }

    /// A refused part stays refused if a later one on any of its keys has run.
    fn keep_order(&mut self, pending: &[usize]) {
        if self.detours.is_empty() {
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
            } else if let Some(refusal) = self.detours.get(&part).and_then(|detour| detour.refusal)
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
