//! The present shared connection, and the dial of the next.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::login::log_in_again;
use super::push_sink::PushSink;
use super::shared_conn::SharedConn;
use crate::conn::Conn;
use crate::error::{Error, Result};
use crate::observe::{CloseReason, ConnectionEvent};
use crate::options::{Due, Login};
use crate::pool::{Pool, PoolStats};
use crate::wait::{Cancel, Cooldown, Limits, SingleFlight, Wait, lock, worker};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(50);

/// Gets a connection from the dial that it is given, and has its server push to a sink.
pub(crate) type InvitePushes = Arc<
    dyn Fn(&dyn Fn() -> Result<Conn>, &Limits) -> Result<(Conn, Arc<dyn PushSink>)> + Send + Sync,
>;

/// Dropping it ends a dial that is under way.
pub(crate) struct Dialer {
    pub pool: Pool,
    invite: Option<InvitePushes>,
    state: Arc<Mutex<State>>,
    dialing: SingleFlight,
}

#[derive(Default)]
struct State {
    conn: Option<Arc<SharedConn>>,
    login: Option<Login>,
    /// Given and replaced when the connection is retired, so that a dial from before ends too.
    generation: Cancel,
    demotions: Arc<Cooldown>,
    last_failure: Option<Error>,
    stats: PoolStats,
}

impl Dialer {
    pub fn new(pool: Pool, invite: Option<InvitePushes>) -> Self {
        Self { pool, invite, state: Arc::default(), dialing: SingleFlight::default() }
    }

    #[inline]
    pub fn present(&self) -> Option<Arc<SharedConn>> {
        let mut state = lock(&self.state);
        let conn = state.conn.clone().filter(|conn| !conn.is_retired())?;
        let Some(login) = state.login.as_mut().filter(|login| login.expires()) else {
            return Some(conn);
        };
        let due = login.take_due(Instant::now());
        drop(state);
        match due {
            Due::Nothing => {}
            Due::Renewal => self.renew_login(conn.clone()),
            Due::Expiry => {
                conn.retire();
                return None;
            }
        }
        Some(conn)
    }

    /// On a thread of its own, as the user's callback may be slow. If it fails, a later call tries
    /// again, and in the end a dial reports why.
    #[cold]
    fn renew_login(&self, conn: Arc<SharedConn>) {
        let state = self.state.clone();
        let _ = worker::spawn("login", move || {
            let wait = Wait::at_most(Some(conn.options.connect_timeout));
            let Ok(fetched) = conn.options.fetch_login(&wait) else { return };
            let Some(login) = lock(&state).login.as_mut().and_then(|login| login.offer(fetched))
            else {
                return;
            };
            if log_in_again(&conn, &login).is_ok() {
                let mut state = lock(&state);
                if state.conn.as_ref().is_some_and(|present| Arc::ptr_eq(present, &conn)) {
                    state.login = Some(login);
                }
            }
        });
    }

    /// The dial runs on a thread of its own, so that callers with less time than it takes still
    /// bring it about.
    #[inline]
    pub fn conn(&self, wait: &Wait) -> Result<Arc<SharedConn>> {
        loop {
            match self.present() {
                Some(conn) => return Ok(conn),
                None => self.await_dial(wait)?,
            }
        }
    }

    #[cold]
    fn await_dial(&self, wait: &Wait) -> Result<()> {
        self.pool.require_open()?;
        let (pool, invite, state) = (self.pool.clone(), self.invite.clone(), self.state.clone());
        // One who comes in the middle of a dial that fails would wait for the next one too.
        let limit = self.dialing.is_under_way().then_some(pool.options().connect_timeout);
        let wait = wait.for_step().start(limit);
        let dialed = self.dialing.run_apart("dial", &wait, move |_| dial(&pool, invite, &state));
        dialed.map_err(|error| {
            let error = error.of_connection().during("dial").on(self.pool.options().address());
            let earlier = wait.remaining().is_err().then(|| lock(&self.state).last_failure.clone());
            earlier.flatten().into_iter().fold(error, Error::caused_by)
        })
    }

    pub fn retire(&self) {
        let mut state = lock(&self.state);
        // Under the lock, so that whoever finds no connection knows that its sink has been told.
        let conn = state.conn.take().inspect(|conn| conn.retire());
        std::mem::take(&mut state.generation).cancel();
        drop(state);
        conn.into_iter().for_each(|conn| discard(&conn, &self.state));
    }

    pub fn stats(&self) -> PoolStats {
        let (is_dialing, state) = (self.dialing.is_under_way(), lock(&self.state));
        let is_open = state.conn.as_ref().is_some_and(|conn| !conn.is_retired());
        PoolStats { active: usize::from(is_open || is_dialing), ..state.stats.clone() }
    }
}

impl Drop for Dialer {
    fn drop(&mut self) {
        self.retire();
        lock(&self.state).generation.cancel();
    }
}

fn discard(conn: &SharedConn, state: &Mutex<State>) {
    conn.retire();
    let reason = if conn.is_broken() { CloseReason::Broken } else { CloseReason::Retired };
    lock(state).stats.count(reason);
    conn.options
        .observers
        .connection(&ConnectionEvent::Close { address: conn.options.address(), reason });
}

/// It succeeds without a connection if that was retired meanwhile.
fn dial(pool: &Pool, invite: Option<InvitePushes>, state: &Mutex<State>) -> Result<()> {
    let (last, generation, demotions) = match &mut *lock(state) {
        State { conn: Some(conn), .. } if !conn.is_retired() => return Ok(()),
        State { conn, generation, demotions, .. } => {
            (conn.take(), generation.clone(), demotions.clone())
        }
    };
    last.into_iter().for_each(|conn| discard(&conn, state));
    let count = |failure: Option<&Error>| lock(state).stats.count_dial(failure.is_some());
    let (limits, has_connected) = (Limits::cancel(&generation), Cell::new(false));
    let connect = || pool.connect(&limits, count).inspect(|_| has_connected.set(true));
    let opened = match invite {
        Some(invite) => invite(&connect, &limits).map(|(conn, sink)| (conn, Some(sink))),
        None => connect().map(|conn| (conn, None)),
    };
    let dialed = opened.and_then(|(mut conn, sink)| {
        Ok((conn.login().clone(), SharedConn::new(conn, demotions, sink)?))
    });
    if dialed.is_err() && has_connected.get() {
        // The pool has seen a dial that worked, so it won't hold the next one back.
        generation.wait_timeout(PAUSE_AFTER_REFUSAL);
    }
    let mut state = lock(state);
    if !generation.is_cancelled() {
        state.last_failure = dialed.as_ref().err().cloned();
        let (login, conn) = dialed?;
        (state.login, state.conn) = (Some(login), Some(Arc::new(conn)));
    }
    Ok(())
}
