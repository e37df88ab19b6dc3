//! Which server a cursor is from.
//!
//! Another server, or the same one after a restart, takes a cursor without complaint and skips
//! members. A handle can reach either between two pages. So the connection that is about to carry
//! a page shows its server to the iterator's `Origin` first, and sends nothing if that is another.

use std::sync::Mutex;

use crate::address::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::wait::lock;

#[derive(Default)]
pub(crate) struct Origin(Mutex<Servers>);

#[derive(Default)]
struct Servers {
    /// The server that answered the previous page.
    owner: Option<Server>,
    /// The server that the present page was last sent to.
    asked: Option<Server>,
    owner_is_gone: bool,
}

struct Server {
    /// What the page was routed by in a cluster. A scan of all keys has a new cursor on each node.
    slot: Option<u16>,
    address: Address,
    run_id: Option<String>,
}

impl Origin {
    /// Checks that the next page may go to this server. One that won't give its `run_id` is only
    /// known by its address.
    pub fn admit(&self, slot: Option<u16>, address: &Address, run_id: Option<&str>) -> Result<()> {
        let mut servers = lock(&self.0);
        if let Some(owner) = servers.owner.as_ref().filter(|owner| owner.slot == slot) {
            let has_restarted = owner.run_id.as_deref().zip(run_id).is_some_and(|(a, b)| a != b);
            if owner.address != *address || has_restarted {
                let why = format!(
                    "the cursor is from {}, which has restarted or been replaced",
                    owner.address
                );
                servers.owner_is_gone = true;
                return Err(Error::new(ErrorKind::Unavailable, why).lasting());
            }
        }
        servers.asked =
            Some(Server { slot, address: address.clone(), run_id: run_id.map(Into::into) });
        Ok(())
    }

    /// Notes that the server that was last asked has answered, so that the next cursor is its own.
    pub fn settle(&self) {
        let mut servers = lock(&self.0);
        servers.owner = servers.asked.take();
    }

    /// Whether a page was held back because it would have gone to another server.
    pub fn is_gone(&self) -> bool {
        lock(&self.0).owner_is_gone
    }
}
