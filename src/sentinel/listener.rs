//! The thread that hears of failovers.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::roster::Roster;
use crate::backoff::Backoff;
use crate::cancel::Cancel;
use crate::conn::Conn;
use crate::error::Result;
use crate::limits::{Limits, Wait};
use crate::options::Options;
use crate::subscriber::{Event, Node, Route, Subscriber};

const SWITCH: &str = "+switch-master";
/// The sentinel that leads a failover says this first, and can be seconds late with the switch.
const PROMOTION: &str = "+promoted-slave";
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// After this long without news, every sentinel is asked.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff::millis(50, 1000);

/// Dropping it ends the thread.
pub(super) struct Listener {
    pub stop: Cancel,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub fn start(roster: Arc<Roster>) -> Result<Self> {
        let stop = Cancel::new();
        let post = Post { roster, stop: stop.clone() };
        let thread = thread::Builder::new()
            .name("redial-sentinel".into())
            .spawn(move || post.keep_listening())?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Clone)]
struct Post {
    roster: Arc<Roster>,
    stop: Cancel,
}

impl Post {
    fn wait(&self, limits: &Limits) -> Wait {
        Limits::cancel(&self.stop).and(limits).start(Some(self.options().connect_timeout))
    }

    /// Where listening is not possible, as under a strict ACL, this amounts to polling.
    fn keep_listening(&self) {
        let mut failures: u32 = 0;
        while !self.stop.is_cancelled() {
            let _ = self.listen();
            failures = failures.saturating_add(1);
            let _ = Limits::cancel(&self.stop).for_pause().sleep(BACKOFF.after(failures));
            let _ = self.roster.ask(&self.wait(&Limits::NONE));
        }
    }

    fn listen(&self) -> Result<()> {
        let mut subscriber = Subscriber::over(self.clone())?.ping_interval(PING_INTERVAL);
        let handle = subscriber.handle();
        let _watch = self.stop.watch(Arc::new(move || handle.close()));
        self.wait(&Limits::NONE).remaining()?;
        subscriber.subscribe([SWITCH, PROMOTION])?;
        // What happened before the subscription was missed too.
        let mut event = Some(Event::Reconnected);
        loop {
            match &event {
                Some(Event::Message(news)) if news.channel() == SWITCH.as_bytes() => {
                    self.roster.switched(&String::from_utf8_lossy(news.payload()));
                }
                Some(_) => drop(self.roster.ask(&self.wait(&Limits::NONE))),
                None => self.roster.ask_all(&self.wait(&Limits::NONE)),
            }
            event = subscriber.recv_timeout(LONGEST_SILENCE)?;
        }
    }
}

impl Route for Post {
    fn dial(&self, _: &Node, limits: &Limits) -> Result<Conn> {
        self.roster.dial(&self.wait(limits))
    }

    fn options(&self) -> &Options {
        &self.roster.seeds[0]
    }

    fn is_closed(&self) -> bool {
        self.stop.is_cancelled()
    }
}
