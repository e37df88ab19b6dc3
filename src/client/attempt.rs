//! Whether work can be run again from the start.

use super::{Dispatch, Exclusive};
use crate::address::Address;
use crate::catalog::{Effect, Request, Spec};
use crate::client::{Pipeline, Replies};
use crate::codec::{ArgList, Frame};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::wait::Limits;

/// Notes whether any command that goes through it may have written.
pub(crate) struct Recorder<'a> {
    pub client: &'a mut dyn Dispatch,
    pub wrote: &'a mut bool,
}

fn writes(spec: &Spec) -> bool {
    !spec.read_only && spec.effect != Effect::Multi
}

impl Dispatch for Recorder<'_> {
    fn dispatch(&mut self, request: &Request<'_>, limits: &Limits) -> Result<&mut Frame> {
        let result = self.client.dispatch(request, limits);
        let spec = request.command.spec;
        *self.wrote |= writes(spec)
            && match &result {
                // A hash that the server does not know is followed by the script itself.
                Ok(frame) => frame.error(frame.latest()).is_none_or(|error| {
                    !error.is_unknown_hash() && spec.failure(error).may_have_run()
                }),
                Err(error) => error.may_have_run(),
            };
        result
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        let has_writes = pipeline.batch()?.commands().iter().any(|command| writes(command.spec));
        let result = self.client.dispatch_pipeline(pipeline, limits);
        *self.wrote |= has_writes && result.as_ref().err().is_none_or(Error::may_have_run);
        result
    }

    fn dispatch_exclusive(
        &mut self,
        keys: &ArgList,
        limits: &Limits,
        work: Exclusive<'_>,
    ) -> Result<()> {
        let wrote = &mut *self.wrote;
        self.client.dispatch_exclusive(keys, limits, &mut |client, limits| {
            work(&mut Recorder { client, wrote }, limits)
        })
    }

    fn options(&self) -> &Options {
        self.client.options()
    }

    fn server(&self) -> Option<&Address> {
        self.client.server()
    }

    fn is_entangled(&self) -> bool {
        self.client.is_entangled()
    }
}
