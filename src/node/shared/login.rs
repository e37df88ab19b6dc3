//! Logging in again on a shared connection, before its token expires.

use std::sync::Arc;

use super::mailbox::Exchange;
use super::shared_conn::SharedConn;
use crate::catalog::Request;
use crate::codec::RawReplies;
use crate::error::{Error, Result};
use crate::options::Login;
use crate::wait::Wait;

/// After a refusal the old login still holds.
pub(super) fn log_in_again(conn: &Arc<SharedConn>, login: &Login) -> Result<()> {
    let words = login.credentials.auth_words();
    let mut exchange =
        Exchange::new(|buffer| Request::new("AUTH", &words)?.append_to(buffer).map(|()| 1))?;
    // Redis 8.8 does not answer a failed login while it has other replies to send, and every
    // later reply would then go to the wrong caller.
    exchange.is_alone = true;
    let wait = Wait::at_most(Some(conn.options.connect_timeout));
    conn.clone().submit(&exchange, &wait)?.finish(&wait).inspect_err(|_| conn.retire())?;

    let mut replies = RawReplies::default();
    exchange.swap_replies(&mut replies);
    match replies.frame.error(replies.frame.latest()) {
        Some(refusal) => Err(Error::from(refusal)),
        None => Ok(()),
    }
}
