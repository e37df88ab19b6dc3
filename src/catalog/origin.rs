//! Which server a cursor is from.
//!
//! Another server, or the same one after a restart, takes a cursor without complaint and skips
//! members. A handle can reach either between two pages. So the connection that is about to carry
//! a page shows its server to the iterator's `Origin` first, and a reply from another is not used.

use crate::address::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::wait::{Mutex, lock};

#[derive(Default)]
pub(crate) struct Origin {
    servers: Mutex<Servers>,
    /// The server keeps the cursor, so another could take the number for one of its own cursors.
    is_kept_by_server: bool,
}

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
    /// The origin of a cursor that must not even be sent to another server. A scan's cursor may be,
    /// as a cluster's node can redirect it to its owner.
    #[cfg(feature = "modules")]
    pub fn kept_by_server() -> Self {
        Self { is_kept_by_server: true, ..Self::default() }
    }

    /// Notes the server that the next page goes to. One that won't give its `run_id` is only known
    /// by its address.
    pub fn admit(&self, slot: Option<u16>, address: &Address, run_id: Option<&str>) -> Result<()> {
        let mut servers = lock(&self.servers);
        servers.asked =
            Some(Server { slot, address: address.clone(), run_id: run_id.map(Into::into) });
        if self.is_kept_by_server { servers.require_owner() } else { Ok(()) }
    }

    /// Checks the server that has answered, and makes it the owner of the next cursor.
    pub fn settle(&self) -> Result<()> {
        let mut servers = lock(&self.servers);
        servers.require_owner()?;
        servers.owner = servers.asked.take();
        Ok(())
    }

    /// Whether a page has failed because it was for another server.
    pub fn is_gone(&self) -> bool {
        lock(&self.servers).owner_is_gone
    }
}

impl Servers {
    fn require_owner(&mut self) -> Result<()> {
        let (Some(owner), Some(asked)) = (&self.owner, &self.asked) else { return Ok(()) };
        let has_restarted =
            owner.run_id.is_some() && asked.run_id.is_some() && owner.run_id != asked.run_id;
        if owner.slot != asked.slot || (owner.address == asked.address && !has_restarted) {
            return Ok(());
        }
        self.owner_is_gone = true;
        let why =
            format!("the cursor is from {}, which has restarted or been replaced", owner.address);
        Err(Error::new(ErrorKind::Unavailable, why).lasting())
    }
}
