//! The traits and the everyday types, for `use redial::prelude::*`.

#[cfg(feature = "tls")]
pub use crate::Tls;
pub use crate::commands::{
    BitmapCommands, GeoCommands, HashCommands, HyperLogLogCommands, KeyCommands, ListCommands,
    PublishCommands, ScanCommands, ScanIterators, ScanOptions, ScriptCommands, ServerCommands,
    SetCommands, SetOptions, Side, SortedSetCommands, StreamCommands, StringCommands, Ttl,
};
pub use crate::{
    Arg, ArgList, Args, Cancel, Client, Conn, ErrorKind, FromReply, Options, Pipeline, Pool,
    PooledConn, Protocol, Source, Value,
};
