//! Spans, which compile to nothing without the `tracing` feature.

#[cfg_attr(feature = "tracing", path = "enabled.rs")]
#[cfg_attr(not(feature = "tracing"), path = "disabled.rs")]
mod emit;

pub(crate) use emit::*;
