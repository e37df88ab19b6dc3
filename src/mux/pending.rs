//! The calls on a shared connection, in the order of their replies. There is no I/O here.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::Instant;

use crate::catalog::Batch;
use crate::codec::RawReplies;
use crate::error::{Error, Progress};
use crate::wait::lock;

/// How many writes may await their replies. Calls that come meanwhile go out together in the
/// next. This also bounds what callers that have left can leave behind.
const WRITES_IN_FLIGHT: usize = 2;

pub(super) enum Outcome {
    Answered(RawReplies),
    Failed(Error),
    /// The connection ended before the call left, so it can go over another.
    Unsent(Error),
}

/// Where one caller's outcome arrives.
pub(super) type Mailbox = Arc<Mutex<Option<Outcome>>>;

pub(super) struct Call {
    /// `None` once it has left. Its replies are then read and dropped.
    caller: Option<(Mailbox, Thread)>,
    replies: usize,
    bytes: usize,
    started: Instant,
    /// How many calls had been answered when it came.
    delivered_before: u64,
    ends_write: bool,
    /// Memory for the reader, in exchange for that with the replies.
    spare: RawReplies,
}

impl Call {
    pub fn new(mailbox: &Mailbox, replies: usize, started: Instant, spare: RawReplies) -> Self {
        let caller = Some((mailbox.clone(), std::thread::current()));
        Self { caller, replies, bytes: 0, started, delivered_before: 0, ends_write: false, spare }
    }

    fn is_from(&self, mailbox: &Mailbox) -> bool {
        self.caller.as_ref().is_some_and(|(theirs, _)| Arc::ptr_eq(theirs, mailbox))
    }

    fn conclude(caller: Option<(Mailbox, Thread)>, outcome: Outcome) -> Option<Thread> {
        let (mailbox, thread) = caller?;
        *lock(&mailbox) = Some(outcome);
        Some(thread)
    }
}

#[derive(Default)]
pub(super) struct PendingCalls {
    /// Each has a thread that waits for it.
    queued: VecDeque<Call>,
    queued_bytes: Vec<u8>,
    sent: VecDeque<Call>,
    writes: usize,
    /// The latest write is not complete.
    is_writing: bool,
    delivered: u64,
    /// Since when nothing has been delivered, once that has made a caller leave.
    silent_since: Option<Instant>,
}

impl PendingCalls {
    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.sent.is_empty()
    }

    pub fn enqueue(&mut self, mut call: Call, batches: &[&Batch]) {
        for piece in batches.iter().map(|batch| batch.bytes()) {
            self.queued_bytes.extend_from_slice(piece);
            call.bytes += piece.len();
        }
        self.queued.push_back(Call { delivered_before: self.delivered, ..call });
    }

    pub fn may_write(&self) -> bool {
        !self.queued.is_empty() && self.writes < WRITES_IN_FLIGHT
    }

    /// Counts every queued call as sent, and trades their bytes for an empty buffer.
    pub fn begin_write(&mut self, buffer: &mut Vec<u8>) {
        let Some(last) = self.queued.back_mut() else { return };
        last.ends_write = true;
        (self.writes, self.is_writing) = (self.writes + 1, true);
        self.sent.append(&mut self.queued);
        mem::swap(&mut self.queued_bytes, buffer);
    }

    pub fn end_write(&mut self) {
        self.is_writing = false;
    }

    /// Whether a reply will come without anything more being written. A thread that blocked in a
    /// read otherwise could not be woken to finish the write.
    pub fn may_read(&self) -> bool {
        !self.sent.is_empty() && self.writes > usize::from(self.is_writing)
    }

    /// How many replies the oldest sent call gets.
    pub fn replies_due(&self) -> Option<usize> {
        self.sent.front().map(|call| call.replies)
    }

    /// Gives the oldest sent call its replies, and returns the thread to wake.
    pub fn deliver(&mut self, received: &mut RawReplies) -> Option<Thread> {
        let call = self.sent.pop_front()?;
        self.writes -= usize::from(call.ends_write);
        (self.delivered, self.silent_since) = (self.delivered + 1, None);
        Call::conclude(call.caller, Outcome::Answered(mem::replace(received, call.spare)))
    }

    /// Forgets a caller, and tells whether its call counts as sent.
    pub fn leave(&mut self, mailbox: &Mailbox) -> bool {
        let call = self.sent.iter().chain(&self.queued).find(|call| call.is_from(mailbox));
        if let Some(call) =
            call.filter(|call| call.delivered_before == self.delivered && !self.sent.is_empty())
        {
            self.silent_since.get_or_insert(call.started);
        }
        if let Some(place) = self.queued.iter().position(|call| call.is_from(mailbox)) {
            let start: usize = self.queued.range(..place).map(|call| call.bytes).sum();
            self.queued_bytes.drain(start..start + self.queued[place].bytes);
            self.queued.remove(place);
            return false;
        }
        self.sent
            .iter_mut()
            .filter(|call| call.is_from(mailbox))
            .for_each(|call| call.caller = None);
        true
    }

    pub fn silent_since(&self) -> Option<Instant> {
        self.silent_since
    }

    /// The waiting thread whose reply comes first.
    pub fn first_waiter(&self) -> Option<&Thread> {
        self.sent.iter().chain(&self.queued).find_map(|call| Some(&call.caller.as_ref()?.1))
    }

    /// The waiting thread whose reply comes last.
    pub fn last_waiter(&self) -> Option<&Thread> {
        self.sent.iter().chain(&self.queued).rev().find_map(|call| Some(&call.caller.as_ref()?.1))
    }

    pub fn turn_queued_away(&mut self, why: &Error) {
        self.queued_bytes = Vec::new();
        let outcome = || Outcome::Unsent(why.clone());
        self.queued
            .drain(..)
            .filter_map(|call| Call::conclude(call.caller, outcome()))
            .for_each(|thread| thread.unpark());
    }

    pub fn fail_sent(&mut self, why: &Error) {
        let outcome = || Outcome::Failed(why.clone().reached(Progress::Unknown));
        self.sent
            .drain(..)
            .filter_map(|call| Call::conclude(call.caller, outcome()))
            .for_each(|thread| thread.unpark());
    }
}
