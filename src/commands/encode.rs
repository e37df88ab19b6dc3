//! Pieces that the typed commands build their arguments from.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::catalog::SHORTEST_BLOCK_MILLIS;
use crate::codec::{Arg, ArgWriter, Args, ArgsWriter, millis};
use crate::error::{Error, Result};

/// Like [`millis`], for where the server refuses 0 or takes it for "forever".
pub(super) fn positive_millis(time: Duration) -> u64 {
    millis(time).max(1)
}

pub(super) fn unix_millis(at: SystemTime) -> u64 {
    positive_millis(at.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// A block time in milliseconds, where 0 is forever.
pub(super) fn block_millis(limit: impl Into<Option<Duration>>) -> u64 {
    limit.into().map_or(0, positive_millis)
}

/// A block time in seconds.
pub(super) struct BlockSeconds(u64);

pub(super) fn block_seconds(limit: impl Into<Option<Duration>>) -> BlockSeconds {
    BlockSeconds(limit.into().map_or(0, |limit| millis(limit).max(SHORTEST_BLOCK_MILLIS)))
}

impl Arg for BlockSeconds {
    fn write_arg(&self, out: ArgWriter<'_>) -> Result<()> {
        out.display(format_args!("{}.{:03}", self.0 / 1000, self.0 % 1000))
    }
}

/// Arguments that may be absent.
pub(super) struct Maybe<A>(pub Option<A>);

pub(super) fn flag(on: bool, word: &'static str) -> Maybe<&'static str> {
    Maybe(on.then_some(word))
}

pub(super) fn named<A>(word: &'static str, value: Option<A>) -> Maybe<(&'static str, A)> {
    Maybe(value.map(|value| (word, value)))
}

impl<A: Args> Args for Maybe<A> {
    fn write_args(&self, out: &mut ArgsWriter<'_>) -> Result<()> {
        self.0.iter().try_for_each(|args| out.args(args))
    }
}

/// A list that the command can't do without.
pub(super) struct Required<A>(pub A);

impl<A: Args> Args for Required<A> {
    #[inline]
    fn write_args(&self, out: &mut ArgsWriter<'_>) -> Result<()> {
        write_groups(&self.0, 1, false, out)
    }
}

/// A required list of groups of `N` arguments, such as fields with their values.
pub(super) struct Groups<const N: usize, A>(pub A);

impl<const N: usize, A: Args> Args for Groups<N, A> {
    fn write_args(&self, out: &mut ArgsWriter<'_>) -> Result<()> {
        write_groups(&self.0, N, false, out)
    }
}

pub(super) fn pairs<A>(args: A) -> Groups<2, A> {
    Groups(args)
}

/// Like [`Groups`], where each group ends in JSON text, so that a `bool` there is spelled out.
#[cfg(feature = "modules")]
pub(super) struct JsonGroups<const N: usize, A>(pub A);

#[cfg(feature = "modules")]
impl<const N: usize, A: Args> Args for JsonGroups<N, A> {
    fn write_args(&self, out: &mut ArgsWriter<'_>) -> Result<()> {
        write_groups(&self.0, N, true, out)
    }
}

#[inline]
fn write_groups(
    args: &impl Args,
    width: usize,
    ends_in_json: bool,
    out: &mut ArgsWriter<'_>,
) -> Result<()> {
    let before = out.count();
    out.groups(args, width, ends_in_json)?;
    match out.count() - before {
        0 => Err(Error::empty_list()),
        count if count % width != 0 => {
            Err(Error::misuse(format!("expected groups of {width} arguments, got {count} in all")))
        }
        _ => Ok(()),
    }
}

/// A list after the number of groups of the given width in it.
pub(super) struct Counted<A>(pub A, pub usize);

/// A required list after its length.
pub(super) fn counted<A>(args: A) -> Counted<Required<A>> {
    Counted(Required(args), 1)
}

impl<A: Args> Args for Counted<A> {
    fn write_args(&self, out: &mut ArgsWriter<'_>) -> Result<()> {
        out.counted(&self.0, self.1)
    }
}

/// Stands in for arguments that must not be sent, and fails their command.
#[cfg(feature = "modules")]
pub(super) struct Refused<T>(pub T);

#[cfg(feature = "modules")]
impl<T: AsRef<str>> Args for Refused<T> {
    fn write_args(&self, _: &mut ArgsWriter<'_>) -> Result<()> {
        Err(Error::misuse(self.0.as_ref()))
    }
}
