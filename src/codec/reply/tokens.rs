//! The smallest pieces of RESP, each read from bytes that are all there.

use super::frame::Kind;
use crate::error::{Error, ErrorKind, Result};

/// The most bytes in the text of a short reply.
pub(super) const LONGEST_SHORT: usize = 999;

/// The commonest replies, if one has arrived whole, and what follows it.
#[inline(always)]
pub(super) fn short_reply(input: &[u8]) -> Option<(Kind, &[u8], &[u8])> {
    match short_string(input) {
        Some((text, after)) => Some((Kind::Bulk, text, after)),
        None => Some((Kind::Simple, b"OK", input.strip_prefix(b"+OK\r\n")?)),
    }
}

/// A whole bulk string of up to [`LONGEST_SHORT`] bytes at the start of `input`, and what follows it.
#[inline(always)]
fn short_string(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| usize::from(byte - b'0'));
    let (length, rest) = match input {
        [b'$', a, b'\r', b'\n', rest @ ..] => (digit(a)?, rest),
        [b'$', a, b, b'\r', b'\n', rest @ ..] => (digit(a)? * 10 + digit(b)?, rest),
        [b'$', a, b, c, b'\r', b'\n', rest @ ..] => {
            (digit(a)? * 100 + digit(b)? * 10 + digit(c)?, rest)
        }
        _ => return None,
    };
    let (text, rest) = rest.split_at_checked(length)?;
    Some((text, rest.strip_prefix(b"\r\n")?))
}

pub(super) fn is_decimal(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

pub(super) fn integer(text: &[u8]) -> Result<i64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| {
        protocol(if is_decimal(text) {
            "an integer does not fit in 64 bits"
        } else {
            "an integer is malformed"
        })
    })
}

/// Saturates, so that an absurd length is too large and not malformed.
pub(super) fn length(text: &[u8]) -> Result<usize> {
    if text.is_empty() || !text.iter().all(u8::is_ascii_digit) {
        return Err(protocol("a length is malformed"));
    }
    Ok(text.iter().fold(0, |sum: usize, digit| {
        sum.saturating_mul(10).saturating_add(usize::from(digit - b'0'))
    }))
}

/// Reads a float as servers print them. Before Redis 7.2, NaN is however the C library spells it.
pub(super) fn parse_float(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    let spelled_nan = || {
        text.trim_start_matches('-')
            .get(..4)
            .is_some_and(|start| start.eq_ignore_ascii_case("nan("))
    };
    text.parse().ok().or_else(|| spelled_nan().then_some(f64::NAN))
}

#[cold]
pub(super) fn protocol(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, why)
}

#[cold]
pub(super) fn not_resp(marker: u8) -> Error {
    protocol(format!(
        "a reply starts with `{}`, which is not RESP: is this a Redis port, and does it want TLS?",
        marker.escape_ascii()
    ))
}
