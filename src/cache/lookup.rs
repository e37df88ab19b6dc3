//! Finding the replies to the reads of one call: in memory, from another thread's miss, or from a
//! server.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;

use super::core::Core;
use super::entry::{Answer, Read};
use super::fetch::Fetch;
use super::flight::{Flight, Outcome};
use super::lease::Moment;
use super::store::{KeyHash, State};
use crate::catalog::Batch;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::wait::Wait;

/// A read that waits for another thread's flight, and its place there.
type Joined = (usize, Arc<Flight>, usize);

pub(super) struct Lookup<'a> {
    core: &'a Core,
    batch: &'a Batch,
    wait: &'a Wait,
    now: Moment,
    /// One for each command of the batch. What has none in the end is for the source to run.
    pub answers: Vec<Option<Answer>>,
    /// How many misses have each key. A later read of such a key must not see an earlier value, so
    /// they all go to the server, in their order.
    missed_keys: HashMap<KeyHash, usize>,
    /// The options of the last connection that was asked.
    pub asked: Option<Arc<Options>>,
}

impl<'a> Lookup<'a> {
    pub fn new(core: &'a Core, batch: &'a Batch, wait: &'a Wait) -> Self {
        let (now, answers) = (Moment::of(wait.started()), vec![None; batch.len()]);
        Self { core, batch, wait, now, answers, missed_keys: HashMap::new(), asked: None }
    }

    /// Answers what it can of `indexes`, and leaves the misses.
    pub fn take_hits(&mut self, indexes: &mut Vec<usize>) {
        let state = self.core.store().read();
        indexes.retain(|&index| {
            let read = Read::of(self.batch, index);
            if self.most_misses(read, &state) == 0 {
                self.answers[index] = state.get(read.command, self.now).cloned();
            }
            if self.answers[index].is_none() {
                read.each_key(|key| *self.missed_keys.entry(state.hash(key)).or_default() += 1);
            }
            self.answers[index].is_none()
        });
    }

    /// How many misses the most missed of a read's keys has.
    fn most_misses(&self, read: Read<'_>, state: &State) -> usize {
        let mut most = 0;
        if !self.missed_keys.is_empty() {
            read.each_key(|key| {
                most = most.max(*self.missed_keys.get(&state.hash(key)).unwrap_or(&0))
            });
        }
        most
    }

    pub fn fetch(&mut self, mut misses: Vec<usize>) -> Result<()> {
        while !misses.is_empty() {
            let (mut fetches, joined) = self.plan(std::mem::take(&mut misses))?;
            fetches.iter_mut().for_each(|fetch| fetch.send(self.wait));
            while let Some(mut fetch) = first_answered(&mut fetches, self.wait) {
                let finished = fetch.finish(self.wait, &mut self.answers);
                finished
                    .or_else(|error| self.tolerate(error.on(fetch.conn.0.options.address())))?;
            }
            // Only now, so that no two threads wait for each other.
            for (index, flight, place) in joined {
                match flight.await_read(place, self.wait)? {
                    Outcome::Answered(answer) => self.answers[index] = Some(answer),
                    Outcome::OfNoUse => misses.push(index),
                    Outcome::Failed => {}
                }
            }
        }
        Ok(())
    }

    /// Decides which misses this thread sends, and for which it waits.
    fn plan(&mut self, misses: Vec<usize>) -> Result<(Vec<Fetch<'a>>, Vec<Joined>)> {
        let (core, batch, wait, mut conns) = (self.core, self.batch, self.wait, Vec::new());
        for (owner, indexes) in
            core.trackers.by_owner(misses, |index| Read::of(batch, index), wait)?
        {
            match core.trackers.connect(&owner, wait) {
                Ok(conn) => conns.push((conn, indexes)),
                Err(error) => self.tolerate(error)?,
            }
        }
        let (mut fetches, mut joined) = (Vec::new(), Vec::new());
        for (conn, indexes) in conns {
            self.asked = Some(conn.0.options.clone());
            let mut fetch = Fetch::new(core, batch, conn);
            let mut state = core.store().write();
            for index in indexes {
                let read = Read::of(batch, index);
                let is_alone = self.most_misses(read, &state) == 1;
                match (
                    state.get(read.command, self.now),
                    state.pending(read.command, &fetch.flight.lease),
                ) {
                    (Some(answer), _) if is_alone => self.answers[index] = Some(answer.clone()),
                    (_, Some((flight, place))) if is_alone => joined.push((index, flight, place)),
                    (_, pending) => {
                        if pending.is_none() {
                            state.expect(read, &fetch.flight, fetch.indexes.len());
                        }
                        fetch.indexes.push(index);
                    }
                }
            }
            drop(state);
            fetches.extend((!fetch.indexes.is_empty()).then_some(fetch));
        }
        Ok((fetches, joined))
    }

    /// The source may get past what has stopped a tracking connection, as it follows a failover.
    fn tolerate(&self, error: Error) -> Result<()> {
        if error.has_transient_cause() && self.wait.remaining().is_ok() {
            Ok(())
        } else {
            Err(error)
        }
    }
}

/// Takes the fetch to finish next. Those who wait for one server's are not to wait for another's.
fn first_answered<'a>(fetches: &mut Vec<Fetch<'a>>, wait: &Wait) -> Option<Fetch<'a>> {
    let _watch = (fetches.len() > 1).then(|| wait.watch_parked());
    while let (2.., Ok(remaining)) = (fetches.len(), wait.remaining()) {
        match fetches.iter().position(Fetch::has_outcome) {
            Some(place) => return Some(fetches.swap_remove(place)),
            None => thread::park_timeout(remaining),
        }
    }
    fetches.pop()
}
