//! Where every call and every pipeline begins and ends, whatever client carries it.

use super::trace::Span;
use super::{Dispatch, Pipeline, Replies};
use crate::address::Address;
use crate::catalog::Request;
use crate::codec::{Args, Kind, Reply, Value};
use crate::error::{Progress, Result};
use crate::options::Options;
use crate::wait::Limits;

/// A call that has begun.
pub(crate) struct Call<'a> {
    /// Empty for a pipeline, whose errors name a command of their own.
    name: &'a str,
    span: Span,
}

impl<'a> Call<'a> {
    /// Begins a call and encodes its command.
    #[inline]
    pub fn begin(
        options: &Options,
        name: &'a str,
        args: &'a dyn Args,
    ) -> (Self, Result<Request<'a>>) {
        let span = Span::command(options, name);
        let request = Request::new(name, args).inspect(|request| span.show(options, request));
        (Self { name, span }, request)
    }

    /// `server` is the one that answered, or that failed to.
    #[inline]
    pub fn end<T>(self, server: Option<&Address>, result: Result<T>) -> Result<T> {
        let result = result.map_err(|error| match server {
            Some(server) => error.during(self.name).on(server),
            None => error.during(self.name),
        });
        self.span.end(server, result.as_ref().err());
        result
    }
}

/// As `call_with`, but `read` gets error replies too. `if_empty` is the reply to a command whose
/// list of keys or values is empty.
#[inline]
pub(crate) fn command<R>(
    client: &mut (impl Dispatch + ?Sized),
    name: &str,
    args: &dyn Args,
    if_empty: Option<&Value>,
    read: impl FnOnce(Reply<'_>) -> Result<R>,
) -> Result<R> {
    let (call, request) = Call::begin(client.options(), name, args);
    let request = request.and_then(|request| request.command.require_one_reply().map(|_| request));
    let request = match (request, if_empty) {
        (Ok(request), _) => request,
        (Err(error), Some(reply)) if error.is_empty_list() => {
            return call.end(None, reply.read(read));
        }
        (Err(error), _) => return call.end(None, Err(error)),
    };
    let (spec, reply) = (request.command.spec, client.dispatch(&request, &Limits::NONE));
    drop(request);
    let result = reply.and_then(|frame| {
        let is_refused = frame.kind(frame.latest()) == Kind::Error;
        frame.consume(read).map_err(|error| {
            let progress = error.server().filter(|_| is_refused).map(|reply| spec.progress(reply));
            error.reached(progress.unwrap_or(Progress::Ran))
        })
    });
    call.end(client.server(), result)
}

pub(super) fn pipeline(
    client: &mut (impl Dispatch + ?Sized),
    pipeline: &Pipeline,
) -> Result<Replies> {
    let call = Call { name: "", span: Span::pipeline(client.options(), pipeline) };
    let result = client.dispatch_pipeline(pipeline, &Limits::NONE);
    call.end(client.server(), result)
}
