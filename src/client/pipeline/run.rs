//! Running a pipeline over one connection, of whatever kind.

use super::{Pipeline, Replies};
use crate::catalog::{Batch, EXEC, MULTI};
use crate::codec::{Frame, RawReplies};
use crate::error::{Error, Result};

/// Behind a refused `MULTI`, the commands would run one by one. So until one has been accepted, a
/// probe goes first.
#[derive(Clone, Copy)]
pub(crate) enum MultiProbe {
    NotNeeded,
    /// The transaction's own `MULTI`, as an `EXEC` would end the caller's `WATCH`.
    OwnMulti,
    /// An empty transaction, as other callers' commands must not fall into an open one.
    EmptyTransaction,
}

impl Pipeline {
    /// `exchange` sends batches together, and adds their replies to those that it is given.
    pub(crate) fn run_over(
        &self,
        probe: MultiProbe,
        mut exchange: impl FnMut(&[&Batch], &mut RawReplies) -> Result<()>,
    ) -> Result<Replies> {
        let batch = self.batch()?;
        let roots = Vec::with_capacity(batch.len() + 2);
        let mut replies = RawReplies { frame: Frame::with_room_for(batch.len()), roots };
        let mut try_multi = |batches: &[&Batch], replies: &mut RawReplies| {
            exchange(batches, replies).map_err(Error::before_request)?;
            let refusal = replies.frame.error(replies.roots[0]);
            refusal.map_or(Ok(()), |refusal| Err(Error::from(refusal).during("MULTI")))
        };
        let whole = [&*MULTI, batch, &*EXEC];
        let unsent = match probe {
            _ if !self.atomic => &whole[1..2],
            MultiProbe::NotNeeded => &whole,
            MultiProbe::OwnMulti => try_multi(&[&MULTI], &mut replies).map(|()| &whole[1..])?,
            MultiProbe::EmptyTransaction => {
                try_multi(&[&MULTI, &EXEC], &mut RawReplies::default()).map(|()| &whole)?
            }
        };
        exchange(unsent, &mut replies)?;
        self.finish(replies.frame, replies.roots)
    }
}
