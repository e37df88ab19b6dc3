//! Work that needs one connection to the primary of one slot: transactions.

use std::mem;

use super::detour::{Heading, Rounds};
use super::directory::Directory;
use super::keys::Located;
use super::slot::slot_of;
use crate::args::{ArgList, Args};
use crate::catalog::{ASKING, Batch, Spread};
use crate::client::{Dispatch, Exclusive, Tally};
use crate::conn::Conn;
use crate::error::{Error, Result, ServerError};
use crate::limits::{Limits, Wait};
use crate::options::Options;
use crate::pipeline::{Pipeline, Replies};
use crate::reply::Frame;

/// Runs `work` on the node of `slot`, and again on another for as long as it has written nothing.
pub(super) fn run(
    directory: &Directory,
    slot: Option<u16>,
    watched: &[&[u8]],
    wait: &Wait,
    mut work: impl FnMut(&mut dyn Dispatch) -> Result<()>,
) -> Result<()> {
    let (mut heading, mut rounds) = (Heading::BySlot, Rounds::default());
    loop {
        let topology = directory.topology(wait)?;
        let node =
            heading.node().unwrap_or(&topology.shard(slot, directory.preference).primary).clone();
        let mut wrote = false;
        let outcome = node.pool.get_under(&wait.for_step()).and_then(|mut conn| {
            let (command, frame) = Default::default();
            let mut pinned = Pinned {
                conn: &mut conn,
                slot,
                watched,
                asking: heading.is_ask(),
                has_begun: false,
                command,
                frame,
            };
            work(&mut Tally { client: &mut pinned, wrote: &mut wrote })
        });
        let Err(error) = outcome.map_err(|error| error.on(node.address())) else { return Ok(()) };
        match directory.heading_after(&error, &node) {
            Some(next) if !wrote => heading = next,
            _ => return Err(error),
        }
        rounds.again(error, wait)?;
    }
}

/// Checks that a command keeps to `slot`, which its first key sets if nothing has.
pub(super) fn require_one_slot(
    located: &Located<'_>,
    index: usize,
    slot: &mut Option<u16>,
) -> Result<()> {
    let mut fits = !matches!(
        located.batch.commands()[index].spec.spread,
        Spread::EveryPrimary(_) | Spread::Scan
    );
    located.each_key(index, |key| fits &= *slot.get_or_insert(slot_of(key)) == slot_of(key));
    if fits { Ok(()) } else { Err(crosses_slots()) }
}

pub(super) fn crosses_slots() -> Error {
    Error::misuse("in a cluster, a transaction must keep to one slot: give its keys the same {tag}")
}

struct Pinned<'a> {
    conn: &'a mut Conn,
    slot: Option<u16>,
    watched: &'a [&'a [u8]],
    /// The slot is on its way to this node, and the watched keys are no longer on the other.
    asking: bool,
    has_begun: bool,
    command: Batch,
    frame: Frame,
}

/// While a slot's keys are on two nodes, one connection can't see them all.
fn mid_migration() -> Error {
    ServerError::new("TRYAGAIN the transaction's keys are on two nodes while their slot moves")
        .into()
}

impl Pinned<'_> {
    fn check(&mut self, batch: &Batch, is_atomic: bool, wait: &Wait) -> Result<()> {
        let located = Located::new(batch, |questions, frame| {
            let mut roots = Vec::new();
            self.conn.exchange(questions, wait, frame, |root| roots.push(root)).map(|()| roots)
        })?;
        let mut strays = false;
        for index in 0..batch.len() {
            require_one_slot(&located, index, &mut self.slot)?;
            located.each_key(index, |key| strays |= self.asking && !self.watched.contains(&key));
        }
        // The server checks the keys of a transaction together, but takes a lone missing key for nil.
        if strays && !is_atomic { Err(mid_migration()) } else { Ok(()) }
    }

    /// Returns where the replies to `batch` are.
    fn exchange(&mut self, batch: &Batch, wait: &Wait, frame: &mut Frame) -> Result<Vec<usize>> {
        let asking = self.asking;
        self.conn.post(wait, |out| {
            (0..batch.len()).try_for_each(|index| {
                asking.then(|| out.add_all(&ASKING)).transpose()?;
                out.add(batch, index..index + 1)
            })
        })?;
        let mut roots = Vec::new();
        self.conn.collect(wait, frame, |root| roots.push(root))?;
        Ok(roots.into_iter().skip(asking.into()).step_by(1 + usize::from(asking)).collect())
    }

    /// Only an `ASK` for the first step covers every key that the work depends on.
    fn unless_late_ask(&mut self, error: Option<&Error>) -> Result<()> {
        let is_ask = error.is_some_and(|error| error.is_redirect() && error.code() == Some("ASK"));
        if mem::replace(&mut self.has_begun, true) && is_ask {
            Err(mid_migration())
        } else {
            Ok(())
        }
    }
}

impl Dispatch for Pinned<'_> {
    fn dispatch(&mut self, name: &str, args: &dyn Args, limits: &Limits) -> Result<&mut Frame> {
        let wait = limits.start(self.dial_options().timeout);
        let (mut batch, mut frame) = (mem::take(&mut self.command), Frame::default());
        let command = batch.set(name, args)?;
        self.check(&batch, false, &wait)?;
        self.exchange(&batch, &wait, &mut frame)?;
        self.unless_late_ask(
            frame.error(frame.latest()).map(|reply| command.spec.failure(reply)).as_ref(),
        )?;
        (self.command, self.frame) = (batch, frame);
        Ok(&mut self.frame)
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        let (batch, wait) = (pipeline.batch()?, limits.start(self.dial_options().timeout));
        self.check(batch, pipeline.is_atomic(), &wait)?;
        let mut frame = Frame::default();
        if !pipeline.is_atomic() {
            let roots = self.exchange(batch, &wait, &mut frame)?;
            let replies = pipeline.finish(frame, roots);
            let ran = batch.commands().iter().any(|command| !command.spec.read_only);
            return match replies {
                Err(error) if ran => Err(error.after_running(true)),
                replies => self.unless_late_ask(replies.as_ref().err()).and(replies),
            };
        }
        if self.asking {
            // It lasts through the transaction.
            self.conn.exchange(&ASKING, &wait, &mut frame, drop)?;
        }
        let replies = self.conn.finish_pipeline(pipeline, &wait);
        if self.asking && replies.is_err() {
            self.conn.mark_altered();
        }
        self.unless_late_ask(replies.as_ref().err()).and(replies)
    }

    fn dispatch_exclusive(
        &mut self,
        _: &ArgList,
        limits: &Limits,
        work: Exclusive<'_>,
    ) -> Result<()> {
        work(self, limits)
    }

    fn dial_options(&self) -> &Options {
        self.conn.dial_options()
    }
}
