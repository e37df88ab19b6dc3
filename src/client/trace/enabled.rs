//! Spans with OpenTelemetry's database field names.

use std::fmt::Write;

use tracing::field::{Empty, display};
use tracing::span::EnteredSpan;

use crate::address::Address;
use crate::catalog::{Batch, Request};
use crate::client::Pipeline;
use crate::error::{Error, OneLine};
use crate::options::Options;

/// The most bytes of one argument, and roughly of all, that a span shows.
const SHOWN_OF_ONE: usize = 128;
const SHOWN_OF_ALL: usize = 2048;

pub(crate) struct Span(EnteredSpan);

impl Span {
    #[inline]
    fn start(options: &Options, operation: &str) -> Self {
        let span = tracing::info_span!(
            target: "redial",
            "redis",
            otel.name = %OneLine(operation),
            otel.kind = "client",
            otel.status_code = Empty,
            db.system.name = "redis",
            db.namespace = options.db,
            db.operation.name = %OneLine(operation),
            db.operation.batch.size = Empty,
            db.query.text = Empty,
            db.response.status_code = Empty,
            server.address = Empty,
            server.port = Empty,
            error.type = Empty,
        );
        Self(span.entered())
    }

    #[inline]
    pub fn command(options: &Options, name: &str) -> Self {
        // A name of several words is refused, and the rest of it may be a password.
        Self::start(options, name.split_whitespace().next().unwrap_or_default())
    }

    pub fn pipeline(options: &Options, name: &str, pipeline: &Pipeline) -> Self {
        let span = Self::start(options, name);
        // OpenTelemetry has no unsigned integers, and its bridge turns them into strings.
        let size = i64::try_from(pipeline.len()).ok().filter(|&size| size != 1);
        span.0.record("db.operation.batch.size", size);
        if span.shows_arguments(options) {
            span.0.record("db.query.text", pipeline.batch().ok().map(query_text));
        }
        span
    }

    #[inline]
    pub fn show(&self, options: &Options, request: &Request<'_>) {
        if self.shows_arguments(options) {
            self.0.record("db.query.text", request.batch().ok().as_deref().map(query_text));
        }
    }

    fn shows_arguments(&self, options: &Options) -> bool {
        options.trace_arguments && !self.0.is_disabled()
    }

    #[inline]
    pub fn end(self, server: Option<&Address>, failure: Option<&Error>) {
        let Self(span) = self;
        match server.filter(|_| !span.is_disabled()) {
            Some(Address::Tcp { host, port }) => {
                span.record("server.address", display(OneLine(host)));
                span.record("server.port", i64::from(*port));
            }
            Some(path) => _ = span.record("server.address", display(OneLine(&path.to_string()))),
            None => {}
        }
        if let Some(error) = failure {
            span.record("otel.status_code", "ERROR")
                .record("error.type", tracing::field::debug(error.kind()))
                .record("db.response.status_code", error.code().map(|code| display(OneLine(code))));
        }
    }
}

fn query_text(batch: &Batch) -> String {
    let mut text = String::new();
    for (at, command) in batch.commands().iter().enumerate() {
        for (index, word) in batch.words(at).enumerate() {
            if text.len() > SHOWN_OF_ALL {
                return text + " …";
            }
            let shown = word[..word.len().min(SHOWN_OF_ONE)].escape_ascii();
            let cut = if word.len() > SHOWN_OF_ONE { "…" } else { "" };
            let _ = match index {
                0 => write!(text, "{}{shown}", if text.is_empty() { "" } else { "; " }),
                _ if command.spec.secret => write!(text, " ?"),
                _ => write!(text, " \"{shown}{cut}\""),
            };
        }
    }
    text
}
