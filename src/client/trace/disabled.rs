//! The functions of `enabled.rs`, doing nothing.

use std::time::Duration;

use crate::address::Address;
use crate::catalog::Request;
use crate::client::Pipeline;
use crate::error::Error;
use crate::options::Options;

pub(crate) struct Span;

impl Span {
    #[inline]
    pub fn command(_: &Options, _: &str) -> Self {
        Self
    }

    pub fn pipeline(_: &Options, _: &Pipeline) -> Self {
        Self
    }

    #[inline]
    pub fn show(&self, _: &Options, _: &Request<'_>) {}

    #[inline]
    pub fn end(self, _: Option<&Address>, _: Option<&Error>) {}
}

pub(crate) fn dialed(_: &Options, _: Duration, _: Option<&Error>) {}

pub(crate) fn waited(_: &Options, _: Duration, _: Option<&Error>) {}

pub(crate) fn discarded(_: &Options, _: &dyn std::fmt::Debug) {}
