//! The functions of `enabled.rs`, doing nothing.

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

    pub fn pipeline(_: &Options, _: &str, _: &Pipeline) -> Self {
        Self
    }

    #[inline]
    pub fn show(&self, _: &Options, _: &Request<'_>) {}

    #[inline]
    pub fn end(self, _: Option<&Address>, _: Option<&Error>) {}
}
