//! What a subscriber wants, and how far each connection has come with it. There is no I/O here.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::event::{Event, Inbox, Message};
use super::topic::{Family, Incoming, Request, Topic, is_local};
use crate::error::{Error, ErrorKind, Result};
use crate::options::{Credentials, Validity};
use crate::wait::{Backoff, Cancel};

const BACKOFF: Backoff = Backoff::millis(50, 2000);

/// The first answer to a request, which its caller waits for.
pub(super) type Outcome = Arc<OnceLock<Result<()>>>;
pub(super) type ConnId = u64;

#[derive(Default)]
struct Subscription {
    /// Also tells it from an earlier subscription to the same topic.
    outcome: Outcome,
    /// Where it has been asked for, and whether each has confirmed it. Only a topic that each node
    /// of a cluster has its own messages for has several.
    conns: Vec<(ConnId, bool)>,
    /// It has every connection that it needs.
    is_placed: bool,
    /// It has been confirmed once, and is not now.
    interrupted: bool,
}

impl Subscription {
    fn is_on(&self, id: ConnId) -> bool {
        self.conns.iter().any(|&(conn, _)| conn == id)
    }
}

/// One connection.
struct Connection {
    /// Each request without an answer. The last `unsent` of them have not been written.
    awaited: VecDeque<(Request, Outcome)>,
    unsent: usize,
    quiet_since: Instant,
    hang_up: Cancel,
    /// That of its login, if that was made with a token.
    validity: Option<Validity>,
}

/// What the supervisor must do next.
pub(super) enum Job {
    /// Find these a connection, after a failure or not.
    Place(Vec<Topic>, bool),
    Write(ConnId, Vec<Request>),
    /// Get a new token for this connection.
    RenewLogin(ConnId),
    /// Nothing, for this long.
    Rest(Duration),
}

pub(super) struct Subscriptions {
    pub inbox: Inbox,
    pub ping_interval: Duration,
    /// Why the subscriber has ended, once it has.
    pub end: Option<Error>,
    pub last_failure: Option<Error>,
    timeout: Duration,
    wanted: HashMap<Topic, Subscription>,
    unplaced: Vec<Topic>,
    interrupted: usize,
    conns: HashMap<ConnId, Connection>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Subscriptions {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            inbox: Inbox::new(32 << 20),
            ping_interval: Duration::from_secs(5),
            end: None,
            last_failure: None,
            timeout: timeout.unwrap_or(Duration::MAX),
            wanted: HashMap::new(),
            unplaced: Vec::new(),
            interrupted: 0,
            conns: HashMap::new(),
            failures: 0,
            retry_at: None,
        }
    }

    pub fn subscribe(&mut self, topic: Topic) -> Vec<Outcome> {
        let subscription = self.wanted.entry(topic).or_insert_with_key(|topic| {
            self.unplaced.push(topic.clone());
            Subscription::default()
        });
        vec![subscription.outcome.clone()]
    }

    /// There is an outcome for each connection that has the topic.
    pub fn unsubscribe(&mut self, topic: Topic) -> Vec<Outcome> {
        self.resume(&topic);
        let Some(subscription) = self.wanted.remove(&topic) else { return Vec::new() };
        let _ = subscription.outcome.set(Ok(()));
        let ask = |(id, _): (ConnId, bool)| {
            let outcome = Outcome::default();
            self.conns.get_mut(&id)?.ask(Request::Unsubscribe(topic.clone()), outcome.clone());
            Some(outcome)
        };
        subscription.conns.into_iter().filter_map(ask).collect()
    }

    /// Gives up a subscription that has not been confirmed in time.
    pub fn withdraw(&mut self, topic: Topic, why: &Error) {
        if self
            .wanted
            .get(&topic)
            .is_some_and(|wanted| wanted.outcome.set(Err(why.clone())).is_ok())
        {
            self.unsubscribe(topic);
        }
    }

    pub fn topics(&self) -> Vec<Topic> {
        self.wanted.keys().cloned().collect()
    }

    /// Ends a topic's interruption. The end of the last one is the end of the gap.
    fn resume(&mut self, topic: &Topic) {
        if self.wanted.get_mut(topic).is_some_and(|wanted| mem::take(&mut wanted.interrupted)) {
            self.interrupted -= 1;
            if self.interrupted == 0 {
                self.inbox.push(Ok(Event::Reconnected));
            }
        }
    }

    pub fn add_conn(&mut self, id: ConnId, hang_up: Cancel, validity: Option<Validity>) {
        self.conns.insert(
            id,
            Connection {
                awaited: VecDeque::new(),
                unsent: 0,
                quiet_since: Instant::now(),
                hang_up,
                validity,
            },
        );
    }

    pub fn log_in(&mut self, id: ConnId, credentials: Credentials, validity: Option<Validity>) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.ask(Request::LogIn(credentials, validity), Outcome::default());
        }
    }

    pub fn has_conn(&self, id: ConnId) -> bool {
        self.conns.contains_key(&id)
    }

    /// Puts a topic on the connections that it needs. If one of them is missing, the topic is kept
    /// for the next attempt too.
    pub fn place(&mut self, topic: Topic, ids: &[Option<ConnId>]) {
        let Some(wanted) = self.wanted.get_mut(&topic).filter(|wanted| !wanted.is_placed) else {
            return;
        };
        wanted.is_placed = true;
        for id in ids {
            match id.and_then(|id| Some((id, self.conns.get_mut(&id)?))) {
                Some((id, _)) if wanted.is_on(id) => {}
                Some((id, conn)) => {
                    wanted.conns.push((id, false));
                    conn.ask(Request::Subscribe(topic.clone()), wanted.outcome.clone());
                }
                None => wanted.is_placed = false,
            }
        }
        if wanted.is_placed { self.confirm(&topic) } else { self.unplaced.push(topic) }
    }

    /// Has the topics that need each primary placed again, if they lack the connection to one.
    pub fn require_on(&mut self, primaries: &[Option<ConnId>]) {
        let lacks_one = |(topic, wanted): &(&Topic, &Subscription)| {
            topic.may_be_local()
                && !primaries.iter().all(|id| id.is_some_and(|id| wanted.is_on(id)))
        };
        let topics =
            Vec::from_iter(self.wanted.iter().filter(lacks_one).map(|(topic, _)| topic.clone()));
        topics.into_iter().for_each(|topic| self.displace(topic, None));
    }

    fn displace(&mut self, topic: Topic, from: Option<ConnId>) {
        let Some(wanted) = self.wanted.get_mut(&topic) else { return };
        wanted.conns.retain(|&(id, _)| Some(id) != from);
        if wanted.outcome.get().is_some() && !mem::replace(&mut wanted.interrupted, true) {
            self.interrupted += 1;
        }
        if mem::take(&mut wanted.is_placed) {
            self.unplaced.push(topic);
        }
    }

    /// Tells the caller, or ends the topic's interruption, once all of its connections have it.
    fn confirm(&mut self, topic: &Topic) {
        let is_whole =
            |wanted: &&Subscription| wanted.is_placed && wanted.conns.iter().all(|conn| conn.1);
        let Some(wanted) = self.wanted.get(topic).filter(is_whole) else { return };
        let _ = wanted.outcome.set(Ok(()));
        self.resume(topic);
        if self.interrupted == 0 && self.unplaced.is_empty() {
            (self.failures, self.last_failure) = (0, None);
        }
    }

    /// A login that is turned down needs a person, so it is not kept quiet.
    pub fn dial_failed(&mut self, why: Error) {
        if why.is_denial() && !self.last_failure.as_ref().is_some_and(Error::is_denial) {
            self.inbox.push(Err(why.clone()));
        }
        self.back_off(why);
    }

    /// Notes a failure, and puts the next attempt off.
    fn back_off(&mut self, why: Error) {
        self.last_failure = Some(why);
        if self.retry_at.is_none() {
            self.failures = self.failures.saturating_add(1);
            self.retry_at = Some(Instant::now() + BACKOFF.after(self.failures));
        }
    }

    pub fn lose(&mut self, id: ConnId, why: Error) {
        let Some(conn) = self.conns.remove(&id) else { return };
        conn.hang_up.cancel();
        for (request, outcome) in conn.awaited {
            if matches!(request, Request::Unsubscribe(_)) {
                let _ = outcome.set(Ok(()));
            }
        }
        let on_conn = self.wanted.iter().filter(|(_, wanted)| wanted.is_on(id));
        let topics: Vec<Topic> = on_conn.map(|(topic, _)| topic.clone()).collect();
        topics.into_iter().for_each(|topic| self.displace(topic, Some(id)));
        self.back_off(why);
    }

    pub fn close(&mut self, why: Error) {
        self.end.get_or_insert(why);
        self.conns.drain().for_each(|(_, conn)| conn.hang_up.cancel());
    }

    pub fn receive(&mut self, id: ConnId, incoming: Incoming) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.quiet_since = Instant::now();
        let next = conn
            .awaited
            .front()
            .filter(|_| conn.awaited.len() > conn.unsent)
            .map(|(request, _)| request);
        let answer = match incoming {
            Incoming::Message(message) => return self.deliver(id, message),
            Incoming::Invalidation(message) => {
                let topic = Topic { family: Family::Channel, name: message.channel.clone() };
                if self.wanted.contains_key(&topic) {
                    self.inbox.push(Ok(Event::Message(message)));
                }
                return;
            }
            Incoming::Aside => return,
            Incoming::Confirmed(request) if next == Some(&request) => Ok(()),
            Incoming::LoggedIn if matches!(next, Some(Request::LogIn(..))) => Ok(()),
            Incoming::Refused(refusal) if next.is_some() => Err(refusal),
            // A cluster node says this unasked when the channel's slot has moved.
            Incoming::Confirmed(Request::Unsubscribe(topic)) if topic.family == Family::Shard => {
                if self.wanted.get(&topic).is_some_and(|wanted| wanted.is_on(id)) {
                    self.displace(topic, Some(id));
                    self.back_off(Error::new(ErrorKind::Unavailable, "a shard channel moved"));
                }
                return;
            }
            Incoming::Refused(refusal) => return self.lose(id, refusal),
            Incoming::Confirmed(_) | Incoming::LoggedIn => {
                return self
                    .lose(id, Error::new(ErrorKind::Protocol, "an answer came out of turn"));
            }
        };
        if let Some((request, outcome)) = conn.awaited.pop_front() {
            self.answer(id, request, &outcome, answer);
        }
    }

    /// A pattern that is on several nodes gets an ordinary message from each, and the first counts.
    fn deliver(&mut self, id: ConnId, message: Message) {
        let is_echo = self.conns.len() > 1
            && !is_local(&message.channel)
            && message.pattern.clone().is_some_and(|name| {
                let topic = Topic { family: Family::Pattern, name };
                let first = self.wanted.get(&topic).and_then(|wanted| wanted.conns.first());
                // Once it is being unsubscribed from, none counts.
                first.map_or(topic.may_be_local(), |first| first.0 != id)
            });
        if !is_echo {
            self.inbox.push(Ok(Event::Message(message)));
        }
    }

    fn answer(&mut self, id: ConnId, request: Request, outcome: &Outcome, answer: Result<()>) {
        let (name, _) = request.command();
        match (request, answer.map_err(|refusal| refusal.during(name))) {
            // After a refusal the old login still holds, and there is another try before it ends.
            (Request::Ping, _) | (Request::LogIn(..), Err(_)) => {}
            (Request::LogIn(_, validity), Ok(())) => {
                self.conns.entry(id).and_modify(|conn| conn.validity = validity);
            }
            (Request::Unsubscribe(_), answer) => {
                let _ = outcome.set(Ok(()));
                // Hanging up ends the subscription too.
                answer.unwrap_or_else(|refusal| self.lose(id, refusal));
            }
            (Request::Subscribe(topic), _) if !self.is_current(&topic, id, outcome) => {}
            (Request::Subscribe(topic), Ok(())) => {
                let conns =
                    self.wanted.get_mut(&topic).into_iter().flat_map(|wanted| &mut wanted.conns);
                conns.filter(|conn| conn.0 == id).for_each(|conn| conn.1 = true);
                self.confirm(&topic);
            }
            (Request::Subscribe(topic), Err(refusal))
                if refusal.is_refusal() || refusal.is_redirect() =>
            {
                self.displace(topic, Some(id));
                self.back_off(refusal);
            }
            (Request::Subscribe(topic), Err(refusal)) => {
                if outcome.get().is_some() {
                    let name = String::from_utf8_lossy(&topic.name);
                    self.inbox.push(Err(refusal
                        .clone()
                        .within(format_args!("no longer subscribed to `{name:.64}`"))));
                }
                let _ = outcome.set(Err(refusal));
                self.wanted
                    .entry(topic.clone())
                    .and_modify(|wanted| wanted.conns.retain(|conn| conn.0 != id));
                self.unsubscribe(topic);
            }
        }
    }

    fn is_current(&self, topic: &Topic, id: ConnId, outcome: &Outcome) -> bool {
        self.wanted
            .get(topic)
            .is_some_and(|wanted| wanted.is_on(id) && Arc::ptr_eq(&wanted.outcome, outcome))
    }

    pub fn next_job(&mut self) -> Job {
        let now = Instant::now();
        let patience = self.ping_interval.saturating_mul(2).min(self.timeout);
        let mut rest = Duration::MAX;
        for (&id, conn) in &mut self.conns {
            if let Some(validity) = &mut conn.validity {
                if now >= validity.ends {
                    self.lose(id, expiring());
                    return Job::Rest(Duration::ZERO);
                } else if validity.take_turn(now) {
                    return Job::RenewLogin(id);
                }
                rest = rest.min(validity.renew_at.min(validity.ends) - now);
            }
            let quiet = now.saturating_duration_since(conn.quiet_since);
            if conn.awaited.is_empty() && quiet >= self.ping_interval {
                conn.ask(Request::Ping, Outcome::default());
            }
            if conn.unsent > 0 {
                return Job::Write(id, conn.take_unsent(now));
            } else if conn.awaited.is_empty() {
                rest = rest.min(self.ping_interval - quiet);
            } else if quiet < patience {
                rest = rest.min(patience - quiet);
            } else {
                self.lose(
                    id,
                    Error::new(
                        ErrorKind::Timeout,
                        format!("the server was silent for {quiet:.1?}"),
                    ),
                );
                return Job::Rest(Duration::ZERO);
            }
        }
        match self.retry_at {
            _ if self.unplaced.is_empty() => Job::Rest(rest),
            Some(at) if now < at => Job::Rest(rest.min(at - now)),
            _ => Job::Place(mem::take(&mut self.unplaced), self.retry_at.take().is_some()),
        }
    }
}

pub(super) fn expiring() -> Error {
    Error::new(ErrorKind::Closed, "the connection's token is about to expire")
}

impl Connection {
    fn ask(&mut self, request: Request, outcome: Outcome) {
        self.awaited.push_back((request, outcome));
        self.unsent += 1;
    }

    fn take_unsent(&mut self, now: Instant) -> Vec<Request> {
        let sent = self.awaited.len() - mem::take(&mut self.unsent);
        if sent == 0 {
            self.quiet_since = now;
        }
        self.awaited.range(sent..).map(|(request, _)| request.clone()).collect()
    }
}

#[cfg(test)]
mod tests;
