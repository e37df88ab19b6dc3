//! A reply as an owned tree.

use std::fmt;

use super::convert::FromReply;
use super::frame::{Frame, Kind};
use super::tokens::parse_float;
use super::view::Reply;
use crate::error::{Error, OneLine, Result, ServerError};

/// Any reply, as the server sent it. `Display` prints it as `redis-cli` does.
///
/// Unlike the other conversions, a `Value` shows the differences between RESP2 and RESP3.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    Nil,
    /// An integer.
    Int(i64),
    /// A status line, such as `OK`.
    Simple(String),
    /// A binary-safe string.
    Bulk(Vec<u8>),
    /// An error inside an array.
    Error(ServerError),
    /// A list.
    Array(Vec<Value>),
    /// Keys and values, in the server's order (RESP3).
    Map(Vec<(Value, Value)>),
    /// A set (RESP3).
    Set(Vec<Value>),
    /// A message that the server sent unasked (RESP3).
    Push(Vec<Value>),
    /// A floating-point number (RESP3).
    Double(f64),
    /// A boolean (RESP3).
    Bool(bool),
    /// An integer of any size, as its digits (RESP3).
    BigNumber(String),
    /// Text meant for people (RESP3).
    Verbatim {
        /// Three letters, such as `txt`.
        format: String,
        /// The text itself.
        text: Vec<u8>,
    },
}

impl Value {
    /// Converts this value just as if the server had sent it.
    pub fn to<T: FromReply>(&self) -> Result<T> {
        self.read(|reply| reply.to())
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(Reply<'_>) -> Result<R>) -> Result<R> {
        let mut frame = Frame::default();
        frame.push_value(self)?;
        frame.consume(read)
    }
}

macro_rules! from {
    ($($type:ty: |$value:ident| $convert:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                $convert
            }
        }
    )*};
}

from! {
    &str: |text| Self::Bulk(text.into());
    String: |text| Self::Bulk(text.into());
    &[u8]: |bytes| Self::Bulk(bytes.into());
    Vec<u8>: |bytes| Self::Bulk(bytes);
    i32: |integer| Self::Int(integer.into());
    u32: |integer| Self::Int(integer.into());
    i64: |integer| Self::Int(integer);
    f64: |number| Self::Double(number);
    bool: |flag| Self::Bool(flag);
}

macro_rules! from_tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        /// An array of its parts.
        impl<$first: Into<Value>, $($rest: Into<Value>),*> From<($first, $($rest,)*)> for Value {
            #[allow(non_snake_case)]
            fn from(($first, $($rest,)*): ($first, $($rest,)*)) -> Self {
                Self::Array(vec![$first.into(), $($rest.into()),*])
            }
        }
        from_tuples!($($rest)*);
    };
}

from_tuples!(A B C D E F G H I J K L M N O P);

/// An array of them.
impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl Frame {
    /// Adds a reply that the client makes up itself.
    pub(crate) fn push_value(&mut self, value: &Value) -> Result<()> {
        let root = self.nodes.len();
        match value {
            Value::Nil => self.push(Kind::Nil, 0)?,
            Value::Int(integer) => self.push(Kind::Int, *integer as u64)?,
            Value::Bool(flag) => self.push(Kind::Bool, u64::from(*flag))?,
            Value::Simple(text) => self.push_checked(Kind::Simple, text.as_bytes())?,
            Value::Bulk(bytes) => self.push_checked(Kind::Bulk, bytes)?,
            Value::Error(error) => self.push_checked(Kind::Error, error.text().as_bytes())?,
            Value::Double(number) => {
                self.push_checked(Kind::Double, number.to_string().as_bytes())?
            }
            Value::BigNumber(digits) => self.push_checked(Kind::BigNumber, digits.as_bytes())?,
            Value::Verbatim { format, text } if format.len() == 3 => {
                self.push_checked(Kind::Verbatim, &[format.as_bytes(), b":", text].concat())?;
            }
            Value::Verbatim { .. } => {
                return Err(Error::conversion("a verbatim format is three bytes long"));
            }
            Value::Array(items) => self.push_items(Kind::Array, items.iter())?,
            Value::Set(items) => self.push_items(Kind::Set, items.iter())?,
            Value::Push(items) => self.push_items(Kind::Push, items.iter())?,
            Value::Map(entries) => {
                self.push_items(Kind::Map, entries.iter().flat_map(|(key, value)| [key, value]))?
            }
        }
        self.latest = root;
        Ok(())
    }

    fn push_checked(&mut self, kind: Kind, text: &[u8]) -> Result<()> {
        u32::try_from(text.len()).map_err(Error::conversion)?;
        self.push_text(kind, text)
    }

    fn push_items<'v>(
        &mut self,
        kind: Kind,
        mut items: impl Iterator<Item = &'v Value>,
    ) -> Result<()> {
        let index = self.nodes.len();
        self.push(kind, 0)?;
        let len = items.try_fold(0_u64, |len, item| self.push_value(item).map(|()| len + 1))?;
        self.close(index, u32::try_from(len).map_err(Error::conversion)?);
        Ok(())
    }
}

impl FromReply for Value {
    const ACCEPTS_ERROR: bool = true;
    const ACCEPTS_QUEUED: bool = true;

    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(match reply.kind() {
            Kind::Nil => Self::Nil,
            Kind::Int => Self::Int(reply.to()?),
            Kind::Bool => Self::Bool(reply.to()?),
            Kind::Double => Self::Double(parse_float(reply.raw_text()).unwrap_or(f64::NAN)),
            Kind::BigNumber => Self::BigNumber(reply.to()?),
            Kind::Simple | Kind::Queued => Self::Simple(lossy(reply.raw_text())),
            Kind::Bulk | Kind::Large => Self::Bulk(reply.to()?),
            Kind::Verbatim => {
                Self::Verbatim { format: lossy(&reply.raw_text()[..3]), text: reply.to()? }
            }
            Kind::Error if reply.nested => Self::Error(ServerError::from_wire(reply.raw_text())),
            Kind::Error => return Err(reply.mismatch("a value")),
            Kind::Array => Self::Array(reply.to()?),
            Kind::Set => Self::Set(reply.to()?),
            Kind::Push => Self::Push(reply.to()?),
            Kind::Map => Self::Map(reply.to()?),
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.print(f, 0)
    }
}

impl Value {
    fn print(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let list = |f: &mut fmt::Formatter<'_>, items: &[Value], empty, mark| {
            print_numbered(f, items, indent, empty, mark, |f, item, indent| item.print(f, indent))
        };
        match self {
            Self::Nil => f.write_str("(nil)"),
            Self::Int(integer) => write!(f, "(integer) {integer}"),
            Self::Simple(text) => write!(f, "{}", OneLine(text)),
            Self::Bulk(bytes) => print_quoted(f, bytes),
            Self::Error(error) => write!(f, "(error) {error}"),
            Self::Double(number) => write!(f, "(double) {number}"),
            Self::Bool(flag) => write!(f, "({flag})"),
            Self::BigNumber(digits) => write!(f, "(big number) {digits}"),
            Self::Verbatim { text, .. } => f.write_str(&String::from_utf8_lossy(text)),
            Self::Array(items) => list(f, items, "array", ')'),
            Self::Push(items) => list(f, items, "push", ')'),
            Self::Set(items) => list(f, items, "set", '~'),
            Self::Map(entries) => {
                print_numbered(f, entries, indent, "hash", '#', |f, (key, value), indent| {
                    key.print(f, indent)?;
                    f.write_str(" => ")?;
                    value.print(f, indent)
                })
            }
        }
    }
}

fn print_numbered<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    indent: usize,
    empty: &str,
    mark: char,
    print: impl Fn(&mut fmt::Formatter<'_>, &T, usize) -> fmt::Result,
) -> fmt::Result {
    if items.is_empty() {
        return write!(f, "(empty {empty})");
    }
    let width = items.len().ilog10() as usize + 1;
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            write!(f, "\n{:indent$}", "")?;
        }
        write!(f, "{:width$}{mark} ", index + 1)?;
        print(f, item, indent + width + 2)?;
    }
    Ok(())
}

fn print_quoted(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    f.write_str("\"")?;
    for byte in bytes {
        match byte {
            b'\'' => f.write_str("'")?,
            0x07 => f.write_str("\\a")?,
            0x08 => f.write_str("\\b")?,
            _ => write!(f, "{}", byte.escape_ascii())?,
        }
    }
    f.write_str("\"")
}
