//! Checking connections out and in.
//!
//! A thread takes a token before it touches a connection, holds at most one connection for it,
//! and dials only when none is idle. So idle and borrowed connections together never outnumber
//! the tokens. Nothing is dialed, tested or closed under the lock.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use super::settings::PoolSettings;
use super::stats::PoolStats;
use super::tokens::Tokens;
use crate::client::trace;
use crate::conn::{CloseReason, Conn, Connector};
use crate::error::{Error, ErrorKind, Result};
use crate::wait::{Limits, lock};

pub(super) struct Shared {
    pub connector: Arc<dyn Connector>,
    pub settings: PoolSettings,
    pub closed: std::sync::OnceLock<Error>,
    state: Mutex<State>,
}

struct State {
    /// The newest is at the back.
    #[allow(clippy::vec_box, reason = "an entry is large, and moves at every checkout")]
    idle: VecDeque<Box<Entry>>,
    tokens: Tokens,
    borrowed: usize,
    /// Connections from an earlier generation are retired.
    generation: u64,
    closed: bool,
    last_dial_failure: Option<Error>,
    stats: PoolStats,
}

pub(super) struct Entry {
    pub conn: Conn,
    /// A borrower can swap `conn` for another, which the pool must not adopt.
    conn_id: u64,
    generation: u64,
    expires: Option<Instant>,
    idle_since: Instant,
}

/// How long a checkout waits for a token.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    None,
    UpTo(Option<Duration>),
}

/// The right to hold one connection. Dropping it, in a panic too, returns the token.
pub(super) struct Lease {
    pool: Arc<Shared>,
    returned: bool,
}

impl Shared {
    pub fn new(connector: Arc<dyn Connector>, settings: PoolSettings) -> Self {
        let state = State {
            idle: VecDeque::new(),
            tokens: Tokens::new(settings.max_active),
            borrowed: 0,
            generation: 0,
            closed: false,
            last_dial_failure: None,
            stats: PoolStats::default(),
        };
        Self { connector, settings, closed: Default::default(), state: Mutex::new(state) }
    }

    #[inline]
    pub fn check_out(
        self: &Arc<Self>,
        patience: Patience,
        limits: &Limits,
    ) -> Result<(Box<Entry>, Lease)> {
        let mut now = Instant::now();
        let mut state = lock(&self.state);
        if state.closed {
            return Err(self.closed());
        }
        let waited = !state.tokens.try_take();
        let asked = now;
        if waited {
            state = self.wait_for_token(state, patience, limits)?;
            now = Instant::now();
        }
        state.borrowed += 1;
        let mut candidate = self.next_idle(&mut state, now);
        drop(state);
        let lease = Lease { pool: self.clone(), returned: false };
        if waited {
            trace::waited(self.connector.options(), now - asked, None);
        }

        // Connections that have been idle longer than one that is silent are not waited for in
        // turn.
        let mut silent_since = None;
        while let Some((mut entry, stale)) = candidate {
            let stale = stale
                .or((silent_since >= Some(entry.idle_since)).then_some(CloseReason::TestFailed));
            let Some(reason) = stale.or_else(|| self.test(&mut entry, now, limits).err()) else {
                return Ok((entry, lease));
            };
            if entry.conn.error().is_some_and(Error::is_timeout) {
                silent_since = Some(entry.idle_since);
            }
            self.discard(entry, reason);
            // If it is the checkout that has run out of time, the others are not to blame.
            limits
                .start(None)
                .remaining()
                .map_err(|error| error.on(self.connector.options().address()))?;
            candidate = self.next_idle(&mut lock(&self.state), now);
        }
        Ok((self.dial(limits)?, lease))
    }

    #[cold]
    fn wait_for_token<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        patience: Patience,
        limits: &Limits,
    ) -> Result<MutexGuard<'a, State>> {
        let Patience::UpTo(timeout) = patience else {
            return Err(self.shortage(
                &state,
                ErrorKind::PoolExhausted,
                "every connection is in use".into(),
            ));
        };
        let wait = limits.start(timeout);
        let _watch = wait.watch_parked();
        let ticket = state.tokens.join_queue(wait.started());
        state.stats.waiting += 1;
        state.stats.wait_count += 1;
        let outcome = loop {
            if state.closed {
                break Err(self.closed());
            } else if state.tokens.claim(ticket) {
                break Ok(());
            }
            match wait.remaining() {
                Ok(remaining) => {
                    let nap = remaining.min(state.tokens.longest_nap(ticket));
                    drop(state);
                    thread::park_timeout(nap);
                    state = lock(&self.state);
                }
                Err(error) => break Err(error),
            }
        };
        let waited = wait.started().elapsed();
        state.stats.waiting -= 1;
        state.stats.wait_duration = state.stats.wait_duration.saturating_add(waited);
        let Err(mut error) = outcome else { return Ok(state) };
        state.tokens.leave_queue(ticket);
        if error.kind() == ErrorKind::Timeout {
            state.stats.timeouts += 1;
            error = self.shortage(
                &state,
                ErrorKind::PoolTimeout,
                format!("no connection came free in {waited:.1?}"),
            );
        }
        drop(state);
        trace::waited(self.connector.options(), waited, Some(&error));
        Err(error.on(self.connector.options().address()))
    }

    /// The oldest idle connection if it is stale, and why; otherwise the newest.
    #[inline]
    fn next_idle(
        &self,
        state: &mut State,
        now: Instant,
    ) -> Option<(Box<Entry>, Option<CloseReason>)> {
        let oldest_is_stale = self.staleness(state, state.idle.front()?, now).is_some();
        let entry = if oldest_is_stale { state.idle.pop_front() } else { state.idle.pop_back() }?;
        let stale = self.staleness(state, &entry, now);
        Some((entry, stale))
    }

    #[inline]
    fn staleness(&self, state: &State, entry: &Entry, now: Instant) -> Option<CloseReason> {
        if entry.generation != state.generation || state.closed {
            Some(CloseReason::Retired)
        } else if entry.expires.is_some_and(|expires| now >= expires) {
            Some(CloseReason::MaxLifetime)
        } else if self
            .settings
            .idle_timeout
            .is_some_and(|limit| now.saturating_duration_since(entry.idle_since) >= limit)
        {
            Some(CloseReason::IdleTimeout)
        } else {
            None
        }
    }

    #[inline]
    fn test(&self, entry: &mut Entry, now: Instant, limits: &Limits) -> Result<(), CloseReason> {
        entry.conn.check_idle()?;
        if let Some(test) = &self.settings.test_on_borrow {
            let idle_for = now.saturating_duration_since(entry.idle_since);
            entry
                .conn
                .under(limits, |conn| test(conn, idle_for))
                .map_err(|_| CloseReason::TestFailed)?;
            entry.conn.tidy()?;
        }
        Ok(())
    }

    #[cold]
    fn dial(&self, limits: &Limits) -> Result<Box<Entry>> {
        // Read first, so that a `reset` during the dial retires this connection too.
        let generation = lock(&self.state).generation;
        let dialed = self.connect(limits);
        let mut state = lock(&self.state);
        state.stats.dials += 1;
        state.stats.dial_failures += u64::from(dialed.is_err());
        state.last_dial_failure = dialed.as_ref().err().cloned();
        let closed = state.closed;
        drop(state);
        let conn = dialed?;
        if closed {
            return Err(self.closed());
        }
        let now = Instant::now();
        let lifetime =
            self.settings.max_lifetime.map(|limit| limit - (limit / 10).mul_f64(fastrand::f64()));
        let expires = lifetime.and_then(|lifetime| now.checked_add(lifetime));
        Ok(Box::new(Entry { conn_id: conn.id(), conn, generation, expires, idle_since: now }))
    }

    /// Dials a connection and has `on_connect` set it up.
    pub fn connect(&self, limits: &Limits) -> Result<Conn> {
        let dialed = self.connector.dial(limits).and_then(|conn| self.set_up(conn, limits));
        dialed.map_err(|error| error.of_connection().before_request())
    }

    fn set_up(&self, mut conn: Conn, limits: &Limits) -> Result<Conn> {
        if let Some(set_up) = &self.settings.on_connect {
            conn.under(limits, |conn| set_up(conn))?;
            conn.adopt_settings();
            conn.tidy().map_err(|_| {
                conn.error().cloned().unwrap_or_else(|| {
                    Error::misuse("`on_connect` left the connection unfit for calls")
                })
            })?;
        }
        Ok(conn)
    }

    #[cold]
    fn discard(&self, entry: Box<Entry>, reason: CloseReason) {
        drop(entry);
        lock(&self.state).stats.count(reason);
        trace::discarded(self.connector.options(), &reason);
    }

    pub fn stats(&self) -> PoolStats {
        lock(&self.state).snapshot()
    }

    pub fn retire_all(self: &Arc<Self>, close: bool) {
        let mut state = lock(&self.state);
        state.generation += 1;
        state.closed |= close;
        if close {
            state.tokens.wake_all();
        }
        // Each is closed under a token, so that no dial takes its place too early. With no token
        // free, the threads that hold them find what is left.
        while state.idle.front().is_some_and(|oldest| oldest.generation != state.generation)
            && (state.closed || state.tokens.try_take())
        {
            let lease = (!state.closed).then(|| Lease { pool: self.clone(), returned: false });
            state.borrowed += usize::from(lease.is_some());
            let entry = state.idle.pop_front();
            drop(state);
            entry.into_iter().for_each(|entry| self.discard(entry, CloseReason::Retired));
            drop(lease);
            state = lock(&self.state);
        }
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    pub fn closed(&self) -> Error {
        self.closed.get().cloned().expect("the reason is set first")
    }

    fn shortage(&self, state: &State, kind: ErrorKind, what: String) -> Error {
        let PoolStats { active, idle, waiting, .. } = state.snapshot();
        let max_active = self.settings.max_active;
        let counts =
            format!("{what} (active {active} of {max_active}, idle {idle}, waiting {waiting})");
        match &state.last_dial_failure {
            None => Error::new(kind, counts),
            Some(failure) => {
                Error::new(kind, counts + "; the last dial failed").caused_by(failure.clone())
            }
        }
        .on(self.connector.options().address())
    }
}

impl State {
    fn snapshot(&self) -> PoolStats {
        PoolStats {
            active: self.idle.len() + self.borrowed,
            idle: self.idle.len(),
            ..self.stats.clone()
        }
    }
}

impl Lease {
    /// Makes the connection idle if it is clean or can be made so, and closes it if not.
    #[inline]
    pub fn check_in(&mut self, mut entry: Box<Entry>) {
        let fitness = if thread::panicking() {
            Err(CloseReason::Broken)
        } else if entry.conn.id() != entry.conn_id {
            Err(CloseReason::Removed)
        } else {
            entry.conn.tidy()
        };
        if let Err(reason) = fitness {
            return self.pool.discard(entry, reason);
        }
        let now = Instant::now();
        entry.idle_since = now;
        let pool = &*self.pool;
        let mut state = lock(&pool.state);
        let surplus = match pool.staleness(&state, &entry, now) {
            Some(reason) => Some((entry, reason)),
            None => {
                state.idle.push_back(entry);
                // Closing a connection that a waiter would have to dial again helps nobody.
                let too_many =
                    state.idle.len() > pool.settings.max_idle().saturating_add(state.stats.waiting);
                too_many
                    .then(|| state.idle.pop_front())
                    .flatten()
                    .map(|oldest| (oldest, CloseReason::MaxIdle))
            }
        };
        match surplus {
            None => {
                self.returned = true;
                release(state, now);
            }
            Some((entry, reason)) => {
                drop(state);
                pool.discard(entry, reason);
            }
        }
    }

    /// Counts a connection that its borrower has taken away.
    pub fn forfeit(&self) {
        lock(&self.pool.state).stats.count(CloseReason::Removed);
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if !self.returned {
            release(lock(&self.pool.state), Instant::now());
        }
    }
}

#[inline]
fn release(mut state: MutexGuard<'_, State>, now: Instant) {
    state.borrowed -= 1;
    let waiter = state.tokens.give_back(now);
    drop(state);
    if let Some(waiter) = waiter {
        waiter.unpark();
    }
}
