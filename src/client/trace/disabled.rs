//! The functions of `enabled.rs`, doing nothing.

use std::time::Duration;

use crate::client::Pipeline;
use crate::codec::Args;
use crate::error::{Error, Result};
use crate::options::Options;

pub(crate) struct Span;

impl Span {
    #[inline]
    pub fn end<T>(self, result: Result<T>) -> Result<T> {
        result
    }
}

#[inline]
pub(crate) fn call(_: &Options, _: &str, _: &dyn Args) -> Span {
    Span
}

pub(crate) fn pipeline(_: &Options, _: &Pipeline) -> Span {
    Span
}

pub(crate) fn dialed(_: &Options, _: Duration, _: Option<&Error>) {}

pub(crate) fn waited(_: &Options, _: Duration, _: Option<&Error>) {}

pub(crate) fn discarded(_: &Options, _: &dyn std::fmt::Debug) {}
