//! What the time series commands return.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use super::time;
use crate::codec::{Elements, FromReply, Kind, Reply};
use crate::commands::decode::Record;
use crate::error::{Result, ServerError};

const GROUP_LABELS: [&str; 2] = ["__reducer__", "__source__"];

/// One value of a time series. Needs the `modules` feature.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// Its time.
    pub time: SystemTime,
    /// Its value.
    pub value: f64,
}

impl FromReply for Sample {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let mut parts = reply.into_elements()?;
        Ok(Self { time: time::read(parts.require()?)?, value: parts.convert()? })
    }
}

pub(super) fn latest(reply: Reply<'_>) -> Result<Option<Sample>> {
    (reply.len() != Some(0)).then(|| reply.to()).transpose()
}

pub(super) fn added(reply: Reply<'_>) -> Result<Vec<Result<SystemTime, ServerError>>> {
    let outcome = |reply: Reply<'_>| {
        reply.server_error().map_or_else(|| time::read(reply).map(Ok), |error| Ok(Err(error)))
    };
    reply.into_elements()?.map(outcome).collect()
}

/// A series that a [`LabelFilter`](super::LabelFilter) has found. Needs the `modules` feature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// Its key.
    pub key: Vec<u8>,
    /// Its labels and their values. Bytes that are not UTF-8 become `�`.
    pub labels: BTreeMap<String, String>,
    /// The samples that were asked for.
    pub samples: Vec<Sample>,
}

/// RESP2 has a list of series that each start with their key, and RESP3 a map from the keys.
pub(super) fn all_series(reply: Reply<'_>) -> Result<Vec<Series>> {
    if reply.kind() == Kind::Map {
        return reply
            .rows(2)?
            .collect(|entry| series(entry.convert()?, entry.require()?.into_elements()?));
    }
    let listed = |entry: Reply<'_>| {
        entry.into_elements().and_then(|mut parts| series(parts.convert()?, parts))
    };
    reply.into_elements()?.map(listed).collect()
}

fn series(key: Vec<u8>, mut parts: Elements<'_>) -> Result<Series> {
    let Labels(mut labels) = parts.convert()?;
    // RESP2 says among the labels how a group was made, and RESP3 between them and the samples.
    if GROUP_LABELS.iter().all(|&name| labels.contains_key(name)) {
        labels.retain(|name, _| !GROUP_LABELS.contains(&&**name));
    }
    let samples = match parts.last() {
        Some(one) if one.iter()?.next().is_some_and(|first| first.len().is_none()) => {
            vec![one.to()?]
        }
        list => list.map_or(Ok(Vec::new()), Reply::to)?,
    };
    Ok(Series { key, labels, samples })
}

/// Information about a time series. Needs the `modules` feature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeriesInfo {
    /// How many samples it has.
    pub samples: u64,
    /// The times of the first and the last, if it has any.
    pub times: Option<RangeInclusive<SystemTime>>,
    /// How far before the latest sample others are kept, unless that is forever.
    pub retention: Option<Duration>,
    /// Its labels and their values. Bytes that are not UTF-8 become `�`.
    pub labels: BTreeMap<String, String>,
    /// The series that a rule fills it from.
    pub source: Option<Vec<u8>>,
    /// The memory that it takes.
    pub bytes: u64,
}

/// Another client can store labels that are not UTF-8, which must not fail a query of many series.
#[derive(Default)]
struct Labels(BTreeMap<String, String>);

impl FromReply for Labels {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let pairs = reply.to::<Vec<_>>()?.into_iter();
        Ok(Self(pairs.map(|(name, value)| (text(name), text(value))).collect()))
    }
}

struct Time(SystemTime);

impl FromReply for Time {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        time::read(reply).map(Self)
    }
}

impl FromReply for SeriesInfo {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let record = Record::new(reply)?;
        let (samples, time) =
            (record.get("totalSamples")?, |name| record.get(name).map(|Time(time)| time));
        Ok(Self {
            samples,
            times: if samples > 0 {
                Some(time("firstTimestamp")?..=time("lastTimestamp")?)
            } else {
                None
            },
            retention: Some(Duration::from_millis(record.get_or_default("retentionTime")?))
                .filter(|time| !time.is_zero()),
            labels: record.get_or_default::<Labels>("labels")?.0,
            source: record.get("sourceKey")?,
            bytes: record.get_or_default("memoryUsage")?,
        })
    }
}
