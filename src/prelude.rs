//! The traits and the everyday types, for `use redial::prelude::*`.

#[cfg(feature = "serde")]
pub use crate::Fields;
#[cfg(feature = "json")]
pub use crate::Json;
#[cfg(any(feature = "tls", feature = "rustls"))]
pub use crate::Tls;
pub use crate::commands::{
    ArrayCommands, BitmapCommands, GeoCommands, HashCommands, HyperLogLogCommands, KeyCommands,
    ListCommands, PublishCommands, ScanCommands, ScanIterators, ScanOptions, ScriptCommands,
    ServerCommands, SetCommands, SetOptions, Side, SortedSetCommands, StreamCommands,
    StringCommands, Ttl,
};
#[cfg(feature = "modules")]
pub use crate::commands::{
    BloomCommands, CountMinCommands, CuckooCommands, JsonCommands, SearchCommands, SearchIterators,
    TDigestCommands, TimeSeriesCommands, TopKCommands, VectorSetCommands,
};
pub use crate::{
    Arg, ArgList, Args, Cancel, Client, Cluster, Conn, ErrorKind, Event, FromReply, Mux, Options,
    Pipeline, Pool, PooledConn, Protocol, Retry, Script, Sentinel, Source, Subscriber,
    Transactions, Value,
};
