//! Connection events as `tracing` events.

use tracing::field::display;
use tracing::{debug, info, warn};

use super::ConnectionEvent;
use crate::address::Address;
use crate::error::OneLine;

pub(super) fn connection(event: &ConnectionEvent<'_>) {
    let shown = |address: &Address| display(OneLine(&address.to_string()).to_string());
    match *event {
        ConnectionEvent::Dial { address, duration: took, error: None } => {
            debug!(target: "redial", address = shown(address), ?took, "dialed");
        }
        ConnectionEvent::Dial { address, duration: took, error: Some(error) } => {
            warn!(target: "redial", address = shown(address), ?took, %error, "dial failed");
        }
        ConnectionEvent::Close { address, reason: cause } => {
            debug!(target: "redial", address = shown(address), ?cause, "discarded a connection");
        }
        ConnectionEvent::Wait { address, duration: took, error } => {
            let error = error.map(display);
            debug!(target: "redial", address = address.map(shown), ?took, error, "waited for a connection");
        }
        ConnectionEvent::Redirect { from, to, is_ask } => {
            debug!(target: "redial", from = shown(from), to = to.map(shown), is_ask, "redirected");
        }
        ConnectionEvent::Failover { from, to } => {
            info!(target: "redial", from = shown(from), to = shown(to), "failed over");
        }
    }
}
