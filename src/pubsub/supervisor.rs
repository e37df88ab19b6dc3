//! The threads behind a subscriber: one dials and writes, and one for each connection reads.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use super::ledger::{Job, Ledger, LineId};
use super::topic::{Family, Heard, Request, Topic};
use crate::address::Address;
use crate::conn::{Conn, ReceiveHalf, SendHalf};
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;
use crate::wait::{Cancel, Limits, lock, nap};

/// A node of a cluster, or `None` for any server.
pub(crate) type Node = Option<Address>;

/// Where a subscriber's connections come from.
pub(crate) trait Route: Send + 'static {
    fn dial(&self, node: &Node, limits: &Limits) -> Result<Conn>;

    fn options(&self) -> &Options;

    fn is_closed(&self) -> bool;

    fn node_for(&self, _shard_channel: &[u8]) -> Node {
        None
    }

    /// Finds out what has changed, after a failure.
    fn refresh(&self, _limits: &Limits) {}
}

pub(super) struct Shared {
    pub ledger: Mutex<Ledger>,
    /// For the supervisor and for callers that await an answer.
    pub changed: Condvar,
    /// For `recv`.
    pub arrived: Condvar,
    pub options: Options,
    closing: Cancel,
}

impl Shared {
    pub fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let result = change(&mut lock(&self.ledger));
        self.changed.notify_all();
        self.arrived.notify_all();
        result
    }

    pub fn close(&self, why: &str) {
        self.change(|ledger| {
            ledger.close(Error::new(ErrorKind::Closed, why).on(self.options.address()))
        });
        self.closing.cancel();
    }
}

struct Line {
    id: LineId,
    sender: SendHalf,
    /// Cancelled when the line is lost.
    limits: Limits,
    reader: JoinHandle<()>,
}

struct Supervisor {
    shared: Arc<Shared>,
    route: Box<dyn Route>,
    lines: HashMap<Node, Line>,
    next_id: LineId,
}

/// Dials at once, so that a wrong address or password is this call's error.
pub(super) fn start(route: Box<dyn Route>) -> Result<(Arc<Shared>, JoinHandle<()>)> {
    let shared = Arc::new(Shared {
        ledger: Mutex::new(Ledger::new(route.options().timeout)),
        changed: Condvar::new(),
        arrived: Condvar::new(),
        options: route.options().clone(),
        closing: Cancel::new(),
    });
    let mut supervisor =
        Supervisor { shared: shared.clone(), route, lines: HashMap::new(), next_id: 0 };
    supervisor.line_to(&None)?;
    Ok((
        shared,
        thread::Builder::new().name("redial-subscriber".into()).spawn(move || supervisor.run())?,
    ))
}

impl Supervisor {
    fn run(mut self) {
        loop {
            self.bury_lost_lines();
            let mut ledger = lock(&self.shared.ledger);
            if ledger.end.is_some() {
                return;
            }
            match ledger.next_job() {
                Job::Rest(time) => {
                    // A lost line may have answered a request to unsubscribe.
                    self.shared.changed.notify_all();
                    drop(nap(&self.shared.changed, ledger, time));
                }
                Job::Write(id, requests) => {
                    drop(ledger);
                    self.write(id, &requests);
                }
                Job::Place(topics, after_failure) => {
                    drop(ledger);
                    self.place(topics, after_failure);
                }
            }
        }
    }

    fn bury_lost_lines(&mut self) {
        let ledger = lock(&self.shared.ledger);
        let lost: Vec<_> = self.lines.extract_if(|_, line| !ledger.has_line(line.id)).collect();
        drop(ledger);
        for (_, line) in lost {
            line.sender.abort();
            let _ = line.reader.join();
        }
    }

    fn write(&mut self, id: LineId, requests: &[Request]) {
        let Some(Line { sender, limits, .. }) = self.lines.values_mut().find(|line| line.id == id)
        else {
            return;
        };
        let sent = requests
            .iter()
            .map(Request::command)
            .try_for_each(|(name, topic)| sender.send_under(name, topic.as_slice(), limits));
        if let Err(error) = sent.and_then(|()| sender.flush_under(limits)) {
            self.shared.change(|ledger| ledger.lose(id, error));
        }
    }

    fn place(&mut self, topics: Vec<Topic>, after_failure: bool) {
        if after_failure {
            self.route.refresh(&Limits::cancel(&self.shared.closing));
        }
        let mut tried = HashMap::new();
        for topic in topics {
            let node =
                if topic.family == Family::Shard { self.route.node_for(&topic.name) } else { None };
            let line = *tried.entry(node).or_insert_with_key(|node| {
                self.line_to(node)
                    .map_err(|error| self.shared.change(|ledger| ledger.back_off(error)))
                    .ok()
            });
            lock(&self.shared.ledger).place(topic, line);
        }
        if tried.values().any(Option::is_none) && self.route.is_closed() {
            self.shared.close("the subscriber's pool is closed");
        }
    }

    fn line_to(&mut self, node: &Node) -> Result<LineId> {
        if let Some(line) = self.lines.get(node) {
            return Ok(line.id);
        }
        let (sender, receiver) =
            self.route.dial(node, &Limits::cancel(&self.shared.closing))?.split()?;
        let (id, hang_up, shared) = (self.next_id, Cancel::new(), self.shared.clone());
        self.next_id += 1;
        let limits = Limits::cancel(&hang_up);
        let reading = limits.and(&Limits::timeout(None));

        // Under the lock, so that the line is known before its reader can lose it.
        let mut ledger = lock(&self.shared.ledger);
        let reader = thread::Builder::new()
            .name("redial-listener".into())
            .spawn(move || listen(&shared, id, receiver, &reading))?;
        ledger.add_line(id, hang_up);
        self.lines.insert(node.clone(), Line { id, sender, limits, reader });
        Ok(id)
    }
}

/// It also drops when a user's callback panics in a dial, and `recv` must not wait on.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.close("the subscriber's thread has ended");
        self.bury_lost_lines();
    }
}

fn listen(shared: &Shared, id: LineId, mut receiver: ReceiveHalf, limits: &Limits) {
    loop {
        match receiver.receive_under(limits, Heard::read) {
            Ok(message @ Heard::Message(_)) => {
                lock(&shared.ledger).hear(id, message);
                shared.arrived.notify_all();
            }
            Ok(answer) => shared.change(|ledger| ledger.hear(id, answer)),
            Err(error) => {
                return shared.change(|ledger| ledger.lose(id, error.with_outcome_unknown(false)));
            }
        }
    }
}
