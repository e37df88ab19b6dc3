//! One connection that its callers drive between them.
//!
//! There is no I/O thread. A caller that finds the writer or the reader free takes it, works for
//! everyone outside the lock, and puts it back. Both can be put back in the middle of a command or
//! a reply, so whoever has one can still leave on time.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::Duration;

use super::pending::{Call, Mailbox, Outcome, PendingCalls};
use crate::catalog::Batch;
use crate::codec::{BufferUsage, Pushes, RawReplies};
use crate::conn::{Conn, RespStream};
use crate::error::{Error, ErrorKind, Progress, Result};
use crate::wait::{Wait, Waker, lock};

pub(super) struct SharedConn {
    state: Mutex<State>,
    interrupter: Option<Waker>,
    /// How long the server may be silent, once a caller has given up, before new calls go
    /// elsewhere.
    patience: Duration,
}

struct State {
    calls: PendingCalls,
    writer: Option<Box<Writer>>,
    reader: Option<Box<Reader>>,
    /// Why no more calls are taken. Those that were sent may still be answered.
    retired: Option<Error>,
}

struct Writer {
    stream: RespStream,
    /// Not empty while a write is unfinished.
    bytes: Vec<u8>,
    written: usize,
    usage: BufferUsage,
}

struct Reader {
    stream: RespStream,
    received: RawReplies,
}

type Guard<'a> = MutexGuard<'a, State>;

impl SharedConn {
    pub fn new(conn: Conn, patience: Duration) -> Result<Self> {
        let (mut reading, writing) = conn.into_halves()?;
        let interrupter = reading.interrupter();
        let writer = Writer {
            stream: writing,
            bytes: Vec::new(),
            written: 0,
            usage: BufferUsage::default(),
        };
        let reader = Reader { stream: reading, received: RawReplies::default() };
        let state = State {
            calls: PendingCalls::default(),
            writer: Some(writer.into()),
            reader: Some(reader.into()),
            retired: None,
        };
        Ok(Self { state: Mutex::new(state), interrupter, patience })
    }

    pub fn retire(&self, why: Error) {
        self.turn_away(&mut lock(&self.state), why);
    }

    /// Sends `batches` as one unit, and waits for the outcome.
    pub fn exchange(
        &self,
        call: Call,
        batches: &[&Batch],
        mailbox: &Mailbox,
        wait: &Wait,
    ) -> Outcome {
        let _watch = wait.watch_parked();
        let _guard = (!thread::panicking()).then(|| FailOnPanic(self));
        let mut state = lock(&self.state);
        if let Err(why) = self.admit(&mut state, wait) {
            return Outcome::Unsent(why);
        }
        state.calls.enqueue(call, batches);
        let outcome = loop {
            if let Some(outcome) = lock(mailbox).take() {
                break outcome;
            }
            let remaining = match wait.remaining() {
                Ok(remaining) => remaining,
                Err(error) => {
                    break Outcome::Failed(
                        error.reached(Progress::unanswered(state.calls.leave(mailbox))),
                    );
                }
            };
            if let Some(writer) = state.take_writer() {
                state = self.write(state, writer, wait);
            } else if let Some(reader) = state.take_reader() {
                state = self.read(state, reader, wait);
            } else {
                drop(state);
                thread::park_timeout(remaining);
                // The reader that delivered this finds the next thread for any work.
                if let Some(outcome) =
                    lock(mailbox).take_if(|outcome| matches!(outcome, Outcome::Answered(_)))
                {
                    return outcome;
                }
                state = lock(&self.state);
            }
        };
        let successors = [state.next_writer(), state.next_reader()];
        drop(state);
        successors.iter().flatten().for_each(Thread::unpark);
        outcome
    }

    fn admit(&self, state: &mut State, wait: &Wait) -> Result<()> {
        let is_overdue = |since| wait.started().saturating_duration_since(since) >= self.patience;
        if state.calls.is_idle() {
            if let Some(Err(why)) = state
                .reader
                .as_mut()
                .map(|reader| reader.stream.check_idle(&mut reader.received.frame))
            {
                self.turn_away(state, why.of_connection());
            }
        } else if state.calls.silent_since().is_some_and(is_overdue)
            && !state
                .reader
                .as_mut()
                .is_some_and(|reader| reader.stream.is_readable().unwrap_or(false))
        {
            self.turn_away(state, Error::new(ErrorKind::Timeout, "the server is silent"));
        }
        state.retired.clone().map_or(Ok(()), Err)
    }

    fn write<'a>(&'a self, state: Guard<'a>, mut writer: Box<Writer>, wait: &Wait) -> Guard<'a> {
        drop(state);
        let written = writer.write(wait);
        let mut state = lock(&self.state);
        match written {
            Err(error) if !writer.stream.transport().is_just_late(&error) => {
                self.fail(&mut state, error)
            }
            Err(_) => state.writer = Some(writer),
            Ok(()) => {
                state.calls.end_write();
                state.writer = Some(writer);
            }
        }
        state
    }

    /// Reads until something has been delivered and nothing more has arrived.
    fn read<'a>(&'a self, mut state: Guard<'a>, mut reader: Box<Reader>, wait: &Wait) -> Guard<'a> {
        reader.stream.transport().limit(wait);
        let (me, mut answered, mut has_delivered) = (thread::current().id(), Vec::new(), false);
        while let Some(replies) =
            state.calls.replies_due().filter(|_| !has_delivered || reader.stream.has_buffered())
        {
            drop(state);
            let read = reader.read(replies, !has_delivered);
            state = lock(&self.state);
            match read {
                Ok(true) => {}
                Err(error) if !reader.stream.transport().is_just_late(&error) => {
                    self.fail(&mut state, error);
                    break;
                }
                _ => break,
            }
            let RawReplies { frame, roots } = &reader.received;
            if let Some(demotion) =
                roots.iter().filter_map(|&root| frame.error(root)).find(|error| error.is_demotion())
            {
                self.turn_away(&mut state, demotion.into());
            }
            answered.extend(
                state.calls.deliver(&mut reader.received).filter(|thread| thread.id() != me),
            );
            has_delivered = true;
        }
        // The next writer wakes first, so that the server works while the others do.
        state.reader = Some(reader);
        let successors = [state.next_writer(), state.next_reader()];
        drop(state);
        successors
            .iter()
            .flatten()
            .chain(&answered)
            .filter(|thread| thread.id() != me)
            .for_each(Thread::unpark);
        lock(&self.state)
    }

    #[cold]
    fn fail(&self, state: &mut State, why: Error) {
        let why = why.of_connection();
        state.calls.fail_sent(&why);
        self.turn_away(state, why);
    }

    #[cold]
    fn turn_away(&self, state: &mut State, why: Error) {
        state.calls.turn_queued_away(&why);
        state.retired.get_or_insert(why);
        // A caller that now has its outcome may still be in a read or a write.
        if state.calls.first_waiter().is_none() {
            self.interrupter.iter().for_each(|interrupt| interrupt());
        }
    }
}

/// A user's transport can panic, and takes the reader or the writer with it.
struct FailOnPanic<'a>(&'a SharedConn);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.fail(
                &mut lock(&self.0.state),
                Error::new(ErrorKind::Closed, "a panic interrupted the connection"),
            );
        }
    }
}

impl State {
    fn needs_writing(&self) -> bool {
        self.writer
            .as_ref()
            .is_some_and(|writer| !writer.bytes.is_empty() || self.calls.may_write())
    }

    fn needs_reading(&self) -> bool {
        self.reader.is_some() && self.calls.may_read()
    }

    fn take_writer(&mut self) -> Option<Box<Writer>> {
        let mut writer = self.needs_writing().then(|| self.writer.take())??;
        if writer.bytes.is_empty() {
            self.calls.begin_write(&mut writer.bytes);
        }
        Some(writer)
    }

    fn take_reader(&mut self) -> Option<Box<Reader>> {
        self.needs_reading().then(|| self.reader.take())?
    }

    fn next_writer(&self) -> Option<Thread> {
        self.needs_writing().then(|| self.calls.last_waiter().cloned())?
    }

    fn next_reader(&self) -> Option<Thread> {
        self.needs_reading().then(|| self.calls.first_waiter().cloned())?
    }
}

impl Writer {
    fn write(&mut self, wait: &Wait) -> Result<()> {
        let transport = self.stream.transport();
        transport.limit(wait);
        while self.written < self.bytes.len() {
            match transport.write(&self.bytes[self.written..])? {
                0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                count => self.written += count,
            }
        }
        transport.flush()?;
        self.written = 0;
        self.usage.clear(&mut self.bytes);
        Ok(())
    }
}

impl Reader {
    /// Tells whether all of a call's `replies` have come.
    fn read(&mut self, replies: usize, may_block: bool) -> Result<bool> {
        while self.received.roots.len() < replies {
            if !may_block && !self.stream.has_buffered() {
                return Ok(false);
            }
            if self.stream.read_some(&mut self.received.frame, Pushes::Skip)? {
                self.received.roots.push(self.received.frame.latest());
            }
        }
        Ok(true)
    }
}
