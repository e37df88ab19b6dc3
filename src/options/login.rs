//! When a login with a token is renewed, and when it has expired. Pooled, shared and subscribed
//! connections all follow this one schedule.

use std::time::{Duration, Instant};

use super::Credentials;
use crate::wait::clock;

/// However short-lived a token is, a login is kept for this long, so that work gets done. It is
/// also the shortest pause between two tries at renewing one.
const SHORTEST_USE: Duration = Duration::from_millis(100);

/// The credentials of one connection, and how long they last.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Login {
    pub credentials: Credentials,
    /// `None` if the credentials don't expire.
    validity: Option<Validity>,
    /// What the callback said when it returned the same token again. This only takes over when
    /// `validity` ends, as a callback may have overstated the time that a cached token has left.
    extension: Option<Validity>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Validity {
    renew_at: Instant,
    /// Just before the token expires. The connection is not used after that.
    ends: Instant,
}

/// What a connection has to do about its login.
#[derive(Debug, PartialEq)]
pub(crate) enum Due {
    Nothing,
    /// Ask the callback for a new token. The present one still works.
    Renewal,
    /// Stop using the connection.
    Expiry,
}

impl Login {
    pub const NONE: Self = Self { credentials: Credentials::NONE, validity: None, extension: None };

    /// A token's time counts from when the callback was `asked`.
    pub fn new(credentials: Credentials, asked: Instant) -> Self {
        let validity = credentials.valid_for.and_then(|time| Validity::new(time, asked));
        let mut login = Self { credentials, validity, extension: None };
        login.allow_time_for_use();
        login
    }

    /// Leaves at least a moment from now on, however long setting the connection up has taken.
    pub fn allow_time_for_use(&mut self) {
        if let Some(Validity { renew_at, ends }) = &mut self.validity {
            let soon = clock::now() + SHORTEST_USE;
            *renew_at = soon.max(*renew_at);
            *ends = (soon + SHORTEST_USE).max(*ends);
        }
    }

    #[inline]
    pub fn expires(&self) -> bool {
        self.validity.is_some()
    }

    /// Returns what is due now. In case the renewal fails, the next one is set for halfway to the
    /// expiry.
    #[inline]
    pub fn take_due(&mut self, now: Instant) -> Due {
        let Some(validity) = &mut self.validity else { return Due::Nothing };
        if now >= validity.ends {
            match self.extension.take().filter(|extension| now < extension.ends) {
                Some(extension) => *validity = extension,
                None => return Due::Expiry,
            }
        }
        if now < validity.renew_at {
            return Due::Nothing;
        }
        validity.renew_at = now + ((validity.ends - now) / 2).max(SHORTEST_USE);
        Due::Renewal
    }

    /// When something is next due, if ever.
    pub fn next_due(&self) -> Option<Instant> {
        self.validity.map(|validity| validity.renew_at.min(validity.ends))
    }

    /// Takes what the callback has returned, and gives it back if the connection should log in with
    /// it. The same token again is no renewal.
    pub fn offer(&mut self, fetched: Self) -> Option<Self> {
        if fetched.credentials.words() != self.credentials.words() {
            return Some(fetched);
        }
        match fetched.validity {
            Some(validity) => self.extension = Some(validity),
            None => *self = fetched,
        }
        None
    }
}

impl Validity {
    fn new(valid_for: Duration, asked: Instant) -> Option<Self> {
        let after = |share: f64| asked.checked_add(valid_for.min(Duration::MAX / 2).mul_f64(share));
        // The time is random, so that connections that were dialed together are not renewed
        // together.
        Some(Self { renew_at: after(0.6 + fastrand::f64() / 10.0)?, ends: after(0.95)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_token_is_asked_about_again_before_its_first_end_and_then_lasts_longer() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let token = |password, asked| {
            Login::new(Credentials::password(password).valid_for(Duration::from_secs(100)), asked)
        };
        let mut login = token("first", start);
        assert_eq!([59, 70].map(|time| login.take_due(at(time))), [Due::Nothing, Due::Renewal]);
        assert_eq!(login.clone().take_due(at(95)), Due::Expiry);

        assert_eq!(login.offer(token("first", at(70))), None);
        assert_eq!([80, 83].map(|time| login.take_due(at(time))), [Due::Nothing, Due::Renewal]);
        assert_eq!([96, 165].map(|time| login.take_due(at(time))), [Due::Nothing, Due::Expiry]);
        assert!(login.offer(token("second", at(96))).is_some());
    }
}
