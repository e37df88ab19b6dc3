//! Saving a connection whose call timed out only because the dial had used part of its time.
//!
//! If such a connection were closed, the next call would dial again and time out again, for ever.
//! So the stream is set aside instead. To the caller the connection is broken, as after any
//! timeout. A worker then reads and drops the late replies, and only if all of them come is the
//! stream put back.

use std::mem;
use std::time::{Duration, Instant};

use super::session::Session;
use super::{Conn, RespStream};
use crate::codec::{Frame, Pushes};
use crate::error::{Error, Progress};
use crate::wait::{Wait, clock};

pub(super) struct Grace {
    /// How long after the timeout the replies may come.
    length: Duration,
    granted_at: Instant,
    set_aside: Option<(RespStream, Session, Frame)>,
}

impl Conn {
    /// Allows replies to be late by `length`, until [`end_grace`](Self::end_grace).
    #[cold]
    pub(crate) fn grant_grace(&mut self, length: Duration) {
        self.grace = Some(Box::new(Grace { length, granted_at: clock::now(), set_aside: None }));
    }

    /// Whether [`end_grace`](Self::end_grace) would have to wait.
    #[inline]
    pub(crate) fn awaits_late_reply(&self) -> bool {
        self.grace.as_ref().is_some_and(|grace| grace.set_aside.is_some())
    }

    /// Waits for the late replies, if there are any. If they come, the connection works again.
    #[inline]
    pub(crate) fn end_grace(&mut self) {
        if let Some(grace) = self.grace.take() {
            self.catch_up(*grace);
        }
    }

    #[cold]
    fn catch_up(&mut self, grace: Grace) {
        let Some((mut stream, mut session, mut frame)) = grace.set_aside else { return };
        let caught_up = stream.guarded(&Wait::at_most(Some(grace.length)), |stream| {
            while session.pending() > 0 {
                stream.read(&mut frame, Pushes::Skip)?;
                session.answered(&mut frame);
                frame.clear();
            }
            Ok(())
        });
        if caught_up.is_ok() {
            session.altered |= self.session.altered;
            self.stream = stream;
            self.session = session;
        }
    }

    /// Sets the stream aside if `error` is the timeout of a read and there is a grace. Any part of a
    /// reply that has been read must be in the connection's own frame.
    #[cold]
    pub(super) fn set_aside_if_late(&mut self, error: Error) -> Error {
        let Some(grace) = &mut self.grace else { return error };
        // A command that is still blocked could take an element for a caller that has left.
        let is_blocked = self.session.pending_block_time() > clock::since(grace.granted_at);
        if is_blocked || !(error.is_timeout() && self.stream.transport().is_just_late(&error)) {
            return error;
        }
        grace.set_aside =
            Some((self.stream.take(), mem::take(&mut self.session), mem::take(&mut self.frame)));
        error.reached(Progress::Unknown)
    }
}
