//! Spans with OpenTelemetry's database field names, and events for the life of connections.

use std::fmt::{Debug, Write};
use std::time::Duration;

use tracing::field::{Empty, display};
use tracing::span::EnteredSpan;

use crate::address::Address;
use crate::catalog::Command;
use crate::client::Pipeline;
use crate::codec::{Args, Words};
use crate::error::{Error, OneLine, Result};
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
        if !span.is_disabled() {
            match options.address() {
                Address::Tcp { host, port } => span
                    .record("server.address", display(OneLine(host)))
                    .record("server.port", port),
                path => span.record("server.address", display(OneLine(&path.to_string()))),
            };
        }
        Self(span.entered())
    }

    #[inline]
    pub fn end<T>(self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.0
                .record("otel.status_code", "ERROR")
                .record("error.type", tracing::field::debug(error.kind()));
            self.0
                .record("db.response.status_code", error.code().map(|code| display(OneLine(code))));
        }
        result
    }
}

#[inline]
pub(crate) fn call(options: &Options, name: &str, args: &dyn Args) -> Span {
    // A name of several words is refused, and the rest of it may be a password.
    let span = Span::start(options, name.split_whitespace().next().unwrap_or_default());
    if options.trace_arguments
        && !span.0.is_disabled()
        && let Ok(request) = crate::catalog::Request::new(name, args)
        && let Ok(batch) = request.batch()
    {
        span.0.record("db.query.text", query_text([(request.command, batch.bytes())].into_iter()));
    }
    span
}

pub(crate) fn pipeline(options: &Options, pipeline: &Pipeline) -> Span {
    let span = Span::start(options, if pipeline.is_atomic() { "MULTI" } else { "PIPELINE" });
    span.0.record("db.operation.batch.size", pipeline.len());
    if options.trace_arguments
        && !span.0.is_disabled()
        && let Ok(batch) = pipeline.batch()
    {
        let commands = batch.commands().iter().enumerate();
        span.0.record(
            "db.query.text",
            query_text(commands.map(|(at, &command)| (command, batch.encoded(at..at + 1)))),
        );
    }
    span
}

fn query_text<'a>(commands: impl Iterator<Item = (Command, &'a [u8])>) -> String {
    let mut text = String::new();
    for (command, encoded) in commands {
        for (index, word) in Words::new(encoded).enumerate() {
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

pub(crate) fn dialed(options: &Options, took: Duration, failure: Option<&Error>) {
    match failure {
        None => tracing::debug!(target: "redial", address = %address(options), ?took, "dialed"),
        Some(error) => {
            tracing::warn!(target: "redial", address = %address(options), ?took, %error, "dial failed")
        }
    }
}

pub(crate) fn waited(options: &Options, took: Duration, failure: Option<&Error>) {
    let error = failure.map(display);
    tracing::debug!(target: "redial", address = %address(options), ?took, error, "waited for a connection");
}

pub(crate) fn discarded(options: &Options, cause: &dyn Debug) {
    tracing::debug!(target: "redial", address = %address(options), ?cause, "discarded a connection");
}

fn address(options: &Options) -> String {
    OneLine(&options.address().to_string()).to_string()
}
