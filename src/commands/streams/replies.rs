//! What the stream commands return.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::id::StreamId;
use crate::codec::{FromReply, Reply};
use crate::commands::decode::Record;
use crate::error::Result;

/// One entry of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamEntry<T> {
    /// Its id.
    pub id: StreamId,
    /// Its fields and their values.
    pub fields: T,
}

impl<T: FromReply> FromReply for StreamEntry<T> {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let mut parts = reply.into_elements()?;
        let id = parts.convert()?;
        Ok(Self {
            id,
            fields: parts.convert().map_err(|error| error.within(format_args!("entry {id}")))?,
        })
    }
}

/// An entry from [`StreamCommands::xreadgroup_claim`](super::StreamCommands::xreadgroup_claim).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimedEntry<T> {
    /// Its id.
    pub id: StreamId,
    /// Its fields and their values.
    pub fields: T,
    /// How long ago it was last delivered. It is zero for a new entry. For one that `xnack` has
    /// given back, it is the time since 1970.
    pub idle: Duration,
    /// How often it had been delivered before.
    pub deliveries: u64,
}

impl<T: FromReply> FromReply for ClaimedEntry<T> {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let ((), (), idle, deliveries) = reply.clone_view().to()?;
        let StreamEntry { id, fields } = reply.to()?;
        Ok(Self { id, fields, idle: Duration::from_millis(idle), deliveries })
    }
}

/// What became of a stream entry that was to be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryDeletion {
    /// It does not exist, or for `xackdel` is not pending.
    Missing,
    /// It was deleted.
    Deleted,
    /// A group has yet to acknowledge it.
    Kept,
}

impl FromReply for EntryDeletion {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        match reply.integer() {
            Some(-1) => Ok(Self::Missing),
            Some(1) => Ok(Self::Deleted),
            Some(2) => Ok(Self::Kept),
            _ => Err(reply.mismatch("-1, 1 or 2")),
        }
    }
}

/// Redis 6 puts nil instead of a claimed entry that has been deleted.
pub(super) fn present_entries<T: FromReply>(reply: Reply<'_>) -> Result<Vec<StreamEntry<T>>> {
    reply.into_elements()?.filter(|entry| !entry.is_nil()).map(Reply::to).collect()
}

/// One step of [`StreamCommands::xautoclaim`](super::StreamCommands::xautoclaim).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutoClaim<T> {
    /// Where the next step starts, unless this was the last.
    pub next: Option<StreamId>,
    /// The entries that were claimed.
    pub entries: Vec<StreamEntry<T>>,
    /// Pending entries that turned out to be deleted. Redis 6 lists none.
    pub deleted: Vec<StreamId>,
}

impl<T: FromReply> FromReply for AutoClaim<T> {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let mut parts = reply.into_elements()?;
        Ok(Self {
            next: Some(parts.convert()?).filter(|&id| id != StreamId::MIN),
            entries: present_entries(parts.require()?)?,
            deleted: parts.next().map_or(Ok(Vec::new()), Reply::to)?,
        })
    }
}

/// The pending entries of a group, in sum.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingSummary {
    /// How many there are.
    pub count: u64,
    /// The first and the last, if there are any.
    pub ids: Option<RangeInclusive<StreamId>>,
    /// Each consumer that has some, and how many.
    pub consumers: Vec<(Vec<u8>, u64)>,
}

impl FromReply for PendingSummary {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let (count, first, last, consumers): (_, Option<_>, Option<_>, Option<_>) = reply.to()?;
        Ok(Self {
            count,
            ids: first.zip(last).map(|(first, last)| first..=last),
            consumers: consumers.unwrap_or_default(),
        })
    }
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingEntry {
    /// Its id.
    pub id: StreamId,
    /// Who has it.
    pub consumer: Vec<u8>,
    /// How long ago it was last delivered. It is zero if the server does not say.
    pub idle: Duration,
    /// How often it has been delivered.
    pub deliveries: u64,
}

impl FromReply for PendingEntry {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let (id, consumer, idle, deliveries): (_, _, i64, _) = reply.to()?;
        Ok(Self {
            id,
            consumer,
            idle: Duration::from_millis(idle.try_into().unwrap_or(0)),
            deliveries,
        })
    }
}

/// Information about a stream. Here and in the reports on groups and consumers, what a server leaves
/// out is zero or `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// How many entries it has.
    pub length: u64,
    /// How many groups it has.
    pub groups: u64,
    /// The id that new entries must come after.
    pub last_generated_id: StreamId,
    /// The id of its oldest entry.
    pub first_id: Option<StreamId>,
    /// The id of its newest entry.
    pub last_id: Option<StreamId>,
    /// How many entries it has ever had. Needs Redis 7.
    pub entries_added: Option<u64>,
}

impl FromReply for StreamInfo {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let record = Record::new(reply)?;
        let id_of = |name| record.get::<Option<StreamEntry<()>>>(name).map(|entry| Some(entry?.id));
        Ok(Self {
            length: record.get("length")?,
            groups: record.get_or_default("groups")?,
            last_generated_id: record.get_or_default("last-generated-id")?,
            first_id: id_of("first-entry")?,
            last_id: id_of("last-entry")?,
            entries_added: record.get("entries-added")?,
        })
    }
}

/// Information about a consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: Vec<u8>,
    /// How many consumers it has.
    pub consumers: u64,
    /// How many entries are pending.
    pub pending: u64,
    /// The last entry that it was given.
    pub last_delivered_id: StreamId,
    /// How many entries it has yet to be given, where the server can tell. Needs Redis 7.
    pub lag: Option<u64>,
}

impl FromReply for GroupInfo {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let record = Record::new(reply)?;
        Ok(Self {
            name: record.get("name")?,
            consumers: record.get_or_default("consumers")?,
            pending: record.get_or_default("pending")?,
            last_delivered_id: record.get_or_default("last-delivered-id")?,
            lag: record.get::<Option<i64>>("lag")?.and_then(|lag| lag.try_into().ok()),
        })
    }
}

/// Information about a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name.
    pub name: Vec<u8>,
    /// How many entries are pending with it.
    pub pending: u64,
    /// How long ago it last asked for entries.
    pub idle: Duration,
}

impl FromReply for ConsumerInfo {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let record = Record::new(reply)?;
        Ok(Self {
            name: record.get("name")?,
            pending: record.get_or_default("pending")?,
            idle: Duration::from_millis(record.get_or_default("idle")?),
        })
    }
}
