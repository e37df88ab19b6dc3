//! Replies as RESP. Our parser takes RESP3's types under either protocol, so they are not translated.

use crate::codec::Value;

pub(super) fn encode(value: &Value, out: &mut Vec<u8>) {
    let mut line = |marker: char, text: &dyn std::fmt::Display| {
        out.extend(format!("{marker}{text}\r\n").bytes())
    };
    match value {
        Value::Nil => line('_', &""),
        Value::Int(integer) => line(':', integer),
        Value::Double(number) => line(',', number),
        Value::Bool(flag) => line('#', if *flag { &'t' } else { &'f' }),
        Value::Simple(text) if !text.contains(['\r', '\n']) => line('+', text),
        Value::BigNumber(digits) if !digits.contains(['\r', '\n']) => line('(', digits),
        Value::Simple(text) | Value::BigNumber(text) => string('$', text.as_bytes(), out),
        Value::Bulk(bytes) => string('$', bytes, out),
        Value::Error(error) => string('!', error.text().as_bytes(), out),
        Value::Verbatim { format, text } => {
            string('=', &[format.as_bytes(), b":", text].concat(), out)
        }
        // A push would answer no command.
        Value::Array(items) | Value::Push(items) | Value::Set(items) => {
            line(if matches!(value, Value::Set(_)) { '~' } else { '*' }, &items.len());
            items.iter().for_each(|item| encode(item, out));
        }
        Value::Map(entries) => {
            line('%', &entries.len());
            entries.iter().flat_map(|(key, value)| [key, value]).for_each(|item| encode(item, out));
        }
    }
}

fn string(marker: char, bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(format!("{marker}{}\r\n", bytes.len()).bytes());
    out.extend(bytes);
    out.extend(b"\r\n");
}
