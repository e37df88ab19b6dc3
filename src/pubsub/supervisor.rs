//! The threads behind a subscriber: one dials and writes, and one for each connection reads.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::subscriptions::{ConnId, Job, Subscriptions};
use super::topic::{Family, Incoming, Request, Topic};
use crate::address::Address;
use crate::conn::{Conn, ReceiveHalf, SendHalf};
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;
use crate::wait::{Cancel, Limits, lock, wait_on, worker};

/// How often a cluster is asked for its primaries. A node that is removed goes on answering pings,
/// and just hears no more messages.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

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

    /// The primaries, if this is a cluster. Its subscribers use no other node.
    fn primaries(&self) -> Option<Vec<Address>> {
        None
    }

    /// Finds out what has changed, unless that has been done `since` then.
    fn refresh(&self, _since: Instant, _limits: &Limits) {}
}

pub(super) struct Shared {
    pub subscriptions: Mutex<Subscriptions>,
    /// For the supervisor and for callers that await an answer.
    pub changed: Condvar,
    /// For `recv`.
    pub arrived: Condvar,
    pub options: Options,
    closing: Cancel,
}

impl Shared {
    pub fn change<T>(&self, change: impl FnOnce(&mut Subscriptions) -> T) -> T {
        let result = change(&mut lock(&self.subscriptions));
        self.changed.notify_all();
        self.arrived.notify_all();
        result
    }

    pub fn close(&self, why: &str) {
        self.change(|subscriptions| {
            subscriptions.close(Error::closed(why).on(self.options.address()))
        });
        self.closing.cancel();
    }
}

struct Connection {
    id: ConnId,
    /// Those that it was dialed with, which name its server.
    options: Arc<Options>,
    sender: SendHalf,
    /// Cancelled when the connection is lost.
    limits: Limits,
    reader: JoinHandle<()>,
}

struct Supervisor {
    shared: Arc<Shared>,
    route: Box<dyn Route>,
    conns: HashMap<Node, Connection>,
    next_id: ConnId,
    next_refresh: Option<Instant>,
}

/// Dials at once, so that a wrong address or password is this call's error.
pub(super) fn start(route: Box<dyn Route>) -> Result<(Arc<Shared>, JoinHandle<()>)> {
    let shared = Arc::new(Shared {
        subscriptions: Mutex::new(Subscriptions::new(route.options().timeout)),
        changed: Condvar::new(),
        arrived: Condvar::new(),
        options: route.options().clone(),
        closing: Cancel::new(),
    });
    let next_refresh = route.primaries().map(|_| Instant::now() + REFRESH_INTERVAL);
    let mut supervisor = Supervisor {
        shared: shared.clone(),
        route,
        conns: HashMap::new(),
        next_id: 0,
        next_refresh,
    };
    supervisor.conn_to(&None)?;
    Ok((shared, worker::spawn("subscriber", move || supervisor.run())?))
}

impl Supervisor {
    fn run(mut self) {
        loop {
            if self.next_refresh.is_some_and(|due| due <= Instant::now()) {
                self.follow_primaries();
            }
            self.close_lost_conns();
            let mut subscriptions = lock(&self.shared.subscriptions);
            if subscriptions.end.is_some() {
                return;
            }
            match subscriptions.next_job() {
                Job::Rest(time) => {
                    // A lost connection may have answered a request to unsubscribe.
                    self.shared.changed.notify_all();
                    let until = |due: Instant| due.saturating_duration_since(Instant::now());
                    let time = self.next_refresh.into_iter().map(until).fold(time, Duration::min);
                    drop(wait_on(&self.shared.changed, subscriptions, time));
                }
                Job::Write(id, requests) => {
                    drop(subscriptions);
                    self.write(id, &requests);
                }
                Job::RenewLogin(id) => {
                    drop(subscriptions);
                    self.renew_login(id);
                }
                Job::Place(topics, after_failure) => {
                    drop(subscriptions);
                    self.place(topics, after_failure);
                }
            }
        }
    }

    /// Follows the primaries as they come and go.
    fn follow_primaries(&mut self) {
        let since = Instant::now().checked_sub(REFRESH_INTERVAL / 2).unwrap_or_else(Instant::now);
        self.route.refresh(since, &Limits::cancel(&self.shared.closing));
        self.next_refresh = Some(Instant::now() + REFRESH_INTERVAL);
        self.leave_former_primaries();
        let conn = |address| self.conns.get(&Some(address)).map(|conn| conn.id);
        let primaries = Vec::from_iter(self.route.primaries().into_iter().flatten().map(conn));
        lock(&self.shared.subscriptions).require_on(&primaries);
    }

    /// One that has become a replica would repeat the keyspace events of its successor.
    fn leave_former_primaries(&mut self) {
        let Some(primaries) = self.route.primaries() else { return };
        for conn in self.conns.values().filter(|conn| !primaries.contains(conn.options.address())) {
            let why = Error::new(ErrorKind::Unavailable, "the node is no longer a primary");
            self.shared.change(|subscriptions| {
                subscriptions.lose(conn.id, why.on(conn.options.address()))
            });
        }
        self.close_lost_conns();
    }

    fn close_lost_conns(&mut self) {
        let subscriptions = lock(&self.shared.subscriptions);
        let lost: Vec<_> =
            self.conns.extract_if(|_, conn| !subscriptions.has_conn(conn.id)).collect();
        drop(subscriptions);
        for (_, conn) in lost {
            conn.sender.abort();
            let _ = conn.reader.join();
        }
    }

    fn write(&mut self, id: ConnId, requests: &[Request]) {
        let Some(Connection { sender, limits, .. }) =
            self.conns.values_mut().find(|conn| conn.id == id)
        else {
            return;
        };
        let sent = requests
            .iter()
            .map(Request::command)
            .try_for_each(|(name, args)| sender.send_under(name, args, limits));
        if let Err(error) = sent.and_then(|()| sender.flush_under(limits)) {
            self.shared.change(|subscriptions| subscriptions.lose(id, error));
        }
    }

    fn renew_login(&mut self, id: ConnId) {
        let Some(conn) = self.conns.values().find(|conn| conn.id == id) else { return };
        let (shared, options) = (self.shared.clone(), conn.options.clone());
        let wait = Limits::cancel(&shared.closing).start(Some(options.connect_timeout));
        worker::start("login", &wait.clone(), move |_| {
            if let Ok(login) = options.fetch_login(&wait) {
                shared
                    .change(|subscriptions| subscriptions.offer_login(id, login, options.protocol));
            }
        });
    }

    fn place(&mut self, topics: Vec<Topic>, after_failure: bool) {
        if after_failure {
            self.route.refresh(Instant::now(), &Limits::cancel(&self.shared.closing));
        }
        self.leave_former_primaries();
        let (primaries, mut tried) = (self.route.primaries(), HashMap::new());
        for topic in topics {
            let nodes = match &primaries {
                Some(primaries) if topic.may_be_local() => {
                    primaries.iter().cloned().map(Some).collect()
                }
                _ if topic.family == Family::Shard => vec![self.route.node_for(&topic.name)],
                _ => vec![None],
            };
            let conn = |node| {
                *tried.entry(node).or_insert_with_key(|node| {
                    let dialed = self.conn_to(node);
                    dialed
                        .map_err(|error| {
                            self.shared.change(|subscriptions| subscriptions.dial_failed(error))
                        })
                        .ok()
                })
            };
            let conns = Vec::from_iter(nodes.into_iter().map(conn));
            lock(&self.shared.subscriptions).place(topic, &conns);
        }
        // A topic that has only lost a node is whole again at once.
        self.shared.change(|_| ());
        if tried.values().any(Option::is_none) && self.route.is_closed() {
            self.shared.close("the subscriber's pool is closed");
        }
    }

    fn conn_to(&mut self, node: &Node) -> Result<ConnId> {
        if let Some(conn) = self.conns.get(node) {
            return Ok(conn.id);
        }
        let mut conn = self.route.dial(node, &Limits::cancel(&self.shared.closing))?;
        let (options, login) = (conn.shared_options(), conn.login().clone());
        let (sender, receiver) = conn.split()?;
        let (id, hang_up, shared) = (self.next_id, Cancel::new(), self.shared.clone());
        self.next_id += 1;
        let limits = Limits::cancel(&hang_up);
        let reading = limits.and(&Limits::timeout(None));

        // Under the lock, so that the connection is known before its reader can lose it.
        let mut subscriptions = lock(&self.shared.subscriptions);
        let reader = worker::spawn("listener", move || listen(&shared, id, receiver, &reading))?;
        subscriptions.add_conn(id, hang_up, login);
        self.conns.insert(node.clone(), Connection { id, options, sender, limits, reader });
        Ok(id)
    }
}

/// It also drops when a user's callback panics in a dial, and `recv` must not wait on.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.close("the subscriber's thread has ended");
        self.close_lost_conns();
    }
}

fn listen(shared: &Shared, id: ConnId, mut receiver: ReceiveHalf, limits: &Limits) {
    loop {
        match receiver.receive_some(limits, Incoming::read) {
            Ok(Some(message @ Incoming::Message(_))) => {
                lock(&shared.subscriptions).receive(id, message);
                shared.arrived.notify_all();
            }
            Ok(Some(answer)) => shared.change(|subscriptions| subscriptions.receive(id, answer)),
            Ok(None) => lock(&shared.subscriptions).receive(id, Incoming::Aside),
            Err(error) => {
                return shared.change(|subscriptions| subscriptions.lose(id, error));
            }
        }
    }
}
