//! `MGET` as one `GET` for each key, so that each is kept and dropped on its own.

use std::borrow::Cow;

use super::entry::Answer;
use crate::catalog::{Batch, Caching};
use crate::codec::{Frame, Parser, Pushes};
use crate::error::Result;

/// How many keys the command has, if it is split. One without keys gets the server's error.
fn split_into(batch: &Batch, index: usize) -> Option<usize> {
    let is_by_key = batch.commands()[index].spec.caching == Caching::KeptByKey;
    is_by_key.then(|| batch.words(index).count() - 1).filter(|&keys| keys > 0)
}

pub(super) fn split(batch: &Batch) -> Result<Cow<'_, Batch>> {
    if (0..batch.len()).all(|index| split_into(batch, index).is_none()) {
        return Ok(Cow::Borrowed(batch));
    }
    let mut reads = Batch::default();
    for index in 0..batch.len() {
        match split_into(batch, index) {
            Some(_) => {
                batch.words(index).skip(1).try_for_each(|key| reads.push("GET", &key).map(drop))?
            }
            None => reads.push_copy(batch, index),
        }
    }
    Ok(Cow::Owned(reads))
}

/// Adds a reply for each command of `batch` to `frame`, from those to what it was split into, and
/// tells `found` where each starts.
pub(super) fn join(
    batch: &Batch,
    mut answers: &[Answer],
    max_reply_bytes: usize,
    frame: &mut Frame,
    mut found: impl FnMut(usize),
) -> Result<()> {
    let mut parser = Parser::new(max_reply_bytes);
    for index in 0..batch.len() {
        let keys = split_into(batch, index);
        let own;
        (own, answers) = answers.split_at(keys.unwrap_or(1));
        let mut feed = |bytes: &[u8]| parser.feed(bytes, frame, Pushes::Skip).map(drop);
        let replies = own.iter().map(Answer::reply);
        let elements = replies.map(|reply| if is_wrong_type(reply) { b"_\r\n" } else { reply });
        match (keys, elements.clone().find(|reply| reply.starts_with(b"!"))) {
            (None, _) => feed(own[0].reply())?,
            (Some(_), Some(error)) => feed(error)?,
            (Some(keys), None) => [format!("*{keys}\r\n").as_bytes()]
                .into_iter()
                .chain(elements)
                .try_for_each(feed)?,
        }
        found(frame.latest());
    }
    Ok(())
}

/// `MGET` has nil for such a key.
fn is_wrong_type(reply: &[u8]) -> bool {
    let text = || reply.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
    reply.starts_with(b"!") && text().starts_with(b"WRONGTYPE")
}
