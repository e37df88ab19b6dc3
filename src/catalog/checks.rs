//! Arguments that must not reach a server, as its reply to them would be broken.

use crate::codec::Words;
use crate::error::{Error, Result};

const LARGEST_TOP_K_AMOUNT: u32 = 100_000;

/// At an amount that it won't take, the server stops in the middle of its array. The replies to the
/// next commands would be read as the rest of that, and on a shared connection they are other
/// callers'. A bad last amount is harmless, as the array is whole by then.
pub(super) fn top_k_amounts(words: Words<'_>) -> Result<()> {
    let is_taken = |word: &[u8]| {
        let amount = str::from_utf8(word).ok().and_then(|text| text.parse::<u32>().ok());
        amount.is_some_and(|amount| {
            amount <= LARGEST_TOP_K_AMOUNT && itoa::Buffer::new().format(amount).as_bytes() == word
        })
    };
    let mut amounts = words.skip(3).step_by(2);
    if amounts.all(is_taken) || amounts.next().is_none() {
        return Ok(());
    }
    Err(Error::misuse(format!("an amount must be an integer from 0 to {LARGEST_TOP_K_AMOUNT}")))
}
