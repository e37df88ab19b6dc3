//! Logging in again on a shared connection, before its token expires.

use std::sync::Arc;

use super::mailbox::Exchange;
use super::shared_conn::SharedConn;
use crate::catalog::Request;
use crate::error::Result;
use crate::options::Due;
use crate::wait::{Wait, clock, lock, worker};

impl SharedConn {
    /// Starts a renewal if one is due, and retires the connection if its token has expired.
    #[inline]
    pub(super) fn keep_logged_in(self: &Arc<Self>) {
        let Some(login) = &self.expiring_login else { return };
        let due = lock(login).take_due(clock::now());
        match due {
            Due::Nothing => {}
            // On a worker, as the user's callback may be slow. If it fails, a later call tries
            // again, and in the end a dial reports why.
            Due::Renewal => {
                let conn = self.clone();
                let _ = worker::spawn("login", move || drop(conn.renew_login()));
            }
            Due::Expiry => self.retire(),
        }
    }

    /// After a refusal the old login still holds.
    fn renew_login(self: Arc<Self>) -> Result<()> {
        let Some(present) = &self.expiring_login else { return Ok(()) };
        let limit = Some(self.options.connect_timeout);
        let fetched = self.options.fetch_login(&Wait::at_most(limit))?;
        let Some(login) = lock(present).offer(fetched) else { return Ok(()) };

        let words = login.credentials.auth_words();
        let mut exchange = Exchange::of(&Request::new("AUTH", &words)?)?;
        // Redis 8.8 does not answer a failed login while it has other replies to send, and every
        // later reply would then go to the wrong caller.
        exchange.is_alone = true;
        let wait = Wait::at_most(limit);
        let mut call = self.clone().submit(exchange, &wait)?;
        call.finish(&wait).inspect_err(|_| self.retire())?;
        call.exchange.convert_reply::<()>()?;
        *lock(present) = login;
        Ok(())
    }
}
