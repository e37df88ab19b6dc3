//! One entry of `CLUSTER SLOTS`.

use std::ops::RangeInclusive;

use super::slot::SLOTS;
use crate::codec::{FromReply, Reply};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct SlotRange {
    pub slots: RangeInclusive<u16>,
    /// The primary, and then its replicas.
    pub nodes: Vec<Announced>,
}

pub(super) struct Announced {
    pub host: String,
    pub port: u16,
    id: Option<String>,
}

impl SlotRange {
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| node.id.as_deref())
    }
}

impl FromReply for SlotRange {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let mut parts = reply.into_elements()?;
        let slots: RangeInclusive<u16> = parts.convert()?..=parts.convert()?;
        if slots.is_empty() || usize::from(*slots.end()) >= SLOTS {
            return Err(Error::new(ErrorKind::Protocol, "a slot is out of range"));
        }
        Ok(Self { slots, nodes: parts.map(Reply::to).collect::<Result<_>>()? })
    }
}

impl FromReply for Announced {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let mut parts = reply.into_elements()?;
        Ok(Self {
            host: parts.convert::<Option<String>>()?.unwrap_or_default(),
            port: parts.convert()?,
            id: parts.next().and_then(|id| id.to().ok()),
        })
    }
}
