//! Keys of any type.

use std::time::{Duration, SystemTime};

use super::decode::ZERO;
use super::define::commands;
use super::encode::{Maybe, Required, block_millis, flag, named, positive_millis, unix_millis};
use super::expiry::{self, ExpireIf, ExpireTime, Expiry, Ttl};
use crate::codec::{Arg, ArgList, Args, Reply, Value, millis};
use crate::error::Result;
use crate::options::Credentials;

commands! {
    /// Commands on keys of any type.
    ///
    /// Times keep their milliseconds, so `expire` and `pexpire` are the same, and so are the other
    /// such pairs.
    pub trait KeyCommands {
        /// Deletes keys, and returns how many there were.
        fn del(keys: impl Args) -> u64 { "DEL", Required(keys), if_empty = ZERO }
        /// As `del`, but the server frees the memory in the background.
        fn unlink(keys: impl Args) -> u64 { "UNLINK", Required(keys), if_empty = ZERO }
        /// How many of the keys exist.
        fn exists(keys: impl Args) -> u64 { "EXISTS", Required(keys), if_empty = ZERO }
        /// Marks keys as used, and returns how many there are.
        fn touch(keys: impl Args) -> u64 { "TOUCH", Required(keys), if_empty = ZERO }
        /// The type of `key` (`TYPE`).
        fn key_type(key: impl Arg) -> Option<KeyType> { "TYPE", key, read = key_type }
        /// Every key that matches a glob. It holds up the server, which `scan_iter` does not.
        fn keys<T>(pattern: impl Arg) -> Vec<T> { "KEYS", pattern }
        /// Some key, unless there is none.
        fn randomkey<T>() -> Option<T> { "RANDOMKEY", () }

        /// Renames `key`, which must exist, over whatever is called `new_key`.
        fn rename(key: impl Arg, new_key: impl Arg) -> () { "RENAME", (key, new_key) }
        /// As `rename` if the new name is free. Tells whether it was.
        fn renamenx(key: impl Arg, new_key: impl Arg) -> bool { "RENAMENX", (key, new_key) }
        /// Copies a key if the destination is free, and tells whether it did.
        fn copy(source: impl Arg, destination: impl Arg) -> bool { "COPY", (source, destination) }
        /// Copies a key as `options` say, and tells whether it did.
        fn copy_with(source: impl Arg, destination: impl Arg, options: CopyOptions) -> bool {
            "COPY", (source, destination, named("DB", options.db), flag(options.replace, "REPLACE"))
        }
        /// Moves `key` to another database if it is free there, and tells whether it did (`MOVE`).
        fn key_move(key: impl Arg, db: u32) -> bool { "MOVE", (key, db) }
        /// The value in the server's own format, for `restore`.
        fn dump(key: impl Arg) -> Option<Vec<u8>> { "DUMP", key }
        /// Makes a key of what `dump` returned.
        fn restore(key: impl Arg, dump: impl Arg, options: RestoreOptions) -> () {
            "RESTORE", options.args(key, dump)
        }
        /// Moves keys to another server, and tells whether there were any.
        fn migrate(keys: impl Args, to: Migration) -> bool {
            "MIGRATE", (to.args(), "KEYS", Required(keys)),
            read = |reply| Ok(reply.as_bytes()? == b"OK"), if_empty = Value::Simple("NOKEY".into())
        }

        /// Has `key` expire after `time`, and tells whether it exists. Zero deletes it.
        fn expire(key: impl Arg, time: Duration) -> bool { "PEXPIRE", (key, millis(time)) }
        /// As `expire` if the condition holds. Tells whether it did.
        fn expire_with(key: impl Arg, time: Duration, condition: ExpireIf) -> bool {
            "PEXPIRE", (key, millis(time), condition.word())
        }
        /// Has `key` expire at `time`, and tells whether it exists.
        fn expireat(key: impl Arg, time: SystemTime) -> bool {
            "PEXPIREAT", (key, unix_millis(time))
        }
        /// As `expireat` if the condition holds. Tells whether it did.
        fn expireat_with(key: impl Arg, time: SystemTime, condition: ExpireIf) -> bool {
            "PEXPIREAT", (key, unix_millis(time), condition.word())
        }
        /// Removes the expiry of `key`, and tells whether it had one.
        fn persist(key: impl Arg) -> bool { "PERSIST", key }
        /// How long `key` has left.
        fn ttl(key: impl Arg) -> Ttl { "PTTL", key, read = expiry::one }
        /// When `key` expires. Needs Redis 7.
        fn expiretime(key: impl Arg) -> ExpireTime { "PEXPIRETIME", key, read = expiry::one }
        /// The same as `expire`.
        fn pexpire(key: impl Arg, time: Duration) -> bool { "PEXPIRE", (key, millis(time)) }
        /// The same as `expireat`.
        fn pexpireat(key: impl Arg, time: SystemTime) -> bool {
            "PEXPIREAT", (key, unix_millis(time))
        }
        /// The same as `ttl`.
        fn pttl(key: impl Arg) -> Ttl { "PTTL", key, read = expiry::one }
        /// The same as `expiretime`.
        fn pexpiretime(key: impl Arg) -> ExpireTime { "PEXPIRETIME", key, read = expiry::one }

        /// How the server holds the value, such as `listpack`.
        fn object_encoding(key: impl Arg) -> Option<String> { "OBJECT", ("ENCODING", key) }
        /// The logarithmic count of its uses. The server must evict by LFU.
        fn object_freq(key: impl Arg) -> Option<u64> { "OBJECT", ("FREQ", key) }
        /// How long it has not been used for.
        fn object_idletime(key: impl Arg) -> Option<Duration> {
            "OBJECT", ("IDLETIME", key),
            read = |reply| Ok(reply.to::<Option<u64>>()?.map(Duration::from_secs))
        }
        /// How many references the server has to the value.
        fn object_refcount(key: impl Arg) -> Option<u64> { "OBJECT", ("REFCOUNT", key) }

        /// The elements of a list, set or sorted set, in order.
        fn sort<T>(key: impl Arg, options: SortOptions) -> Vec<T> { "SORT", (key, options.args()) }
        /// As `sort`, which a replica can answer. Needs Redis 7.
        fn sort_ro<T>(key: impl Arg, options: SortOptions) -> Vec<T> {
            "SORT_RO", (key, options.args())
        }
        /// As `sort`, but stores a list and returns its length.
        fn sort_store(destination: impl Arg, key: impl Arg, options: SortOptions) -> u64 {
            "SORT", (key, options.args(), "STORE", destination)
        }

        /// Waits until `replicas` have this connection's writes, and returns how many do.
        /// `None` waits for ever.
        fn wait(replicas: u64, limit: impl Into<Option<Duration>>) -> u64 {
            "WAIT", (replicas, block_millis(limit))
        }
        /// Waits until this connection's writes are on disk, on the server if `local` and on
        /// `replicas`. Returns whether the server has them, and how many replicas do. Needs Redis
        /// 7.2.
        fn waitaof(local: bool, replicas: u64, limit: impl Into<Option<Duration>>) -> (bool, u64) {
            "WAITAOF", (local, replicas, block_millis(limit))
        }
    }
}

/// The type of a key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyType {
    /// A string, which may be a counter, a bitmap or a HyperLogLog.
    String,
    /// A list.
    List,
    /// A set.
    Set,
    /// A sorted set, which may be a geo index.
    SortedSet,
    /// A hash.
    Hash,
    /// A stream.
    Stream,
    /// Another, such as a module's, by the server's name for it.
    Other(String),
}

impl KeyType {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
            Self::Other(name) => name,
        }
    }
}

fn key_type(reply: Reply<'_>) -> Result<Option<KeyType>> {
    use KeyType::{Hash, List, Other, Set, SortedSet, Stream, String};
    let name = reply.as_str()?;
    let known =
        [String, List, Set, SortedSet, Hash, Stream].into_iter().find(|known| known.name() == name);
    Ok(known.or_else(|| (name != "none").then(|| Other(name.into()))))
}

/// The options of [`KeyCommands::copy_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CopyOptions {
    db: Option<u32>,
    replace: bool,
}

impl CopyOptions {
    /// Copies within the database, and only to a free key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Copies to another database.
    pub fn db(self, db: u32) -> Self {
        Self { db: Some(db), ..self }
    }

    /// Overwrites the destination.
    pub fn replace(self) -> Self {
        Self { replace: true, ..self }
    }
}

/// The options of [`KeyCommands::restore`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct RestoreOptions {
    expiry: Expiry,
    replace: bool,
    usage: Option<(&'static str, u64)>,
}

impl RestoreOptions {
    /// Restores without an expiry, and only to a free key.
    pub fn new() -> Self {
        Self::default()
    }

    /// The key expires after `time`.
    pub fn expire_in(self, time: Duration) -> Self {
        Self { expiry: Expiry::In(time), ..self }
    }

    /// The key expires at `time`.
    pub fn expire_at(self, time: SystemTime) -> Self {
        Self { expiry: Expiry::At(time), ..self }
    }

    /// Overwrites the key.
    pub fn replace(self) -> Self {
        Self { replace: true, ..self }
    }

    /// How long the key counts as unused, for LRU eviction. It replaces `frequency`.
    pub fn idle_time(self, time: Duration) -> Self {
        Self { usage: Some(("IDLETIME", millis(time).div_ceil(1000))), ..self }
    }

    /// The key's counter for LFU eviction. It replaces `idle_time`.
    pub fn frequency(self, counter: u8) -> Self {
        Self { usage: Some(("FREQ", counter.into())), ..self }
    }

    fn args(self, key: impl Arg, dump: impl Arg) -> impl Args {
        let (ttl, absolute) = match self.expiry {
            Expiry::Never => (0, false),
            Expiry::In(time) => (positive_millis(time), false),
            Expiry::At(time) => (unix_millis(time), true),
        };
        (key, ttl, dump, flag(self.replace, "REPLACE"), flag(absolute, "ABSTTL"), Maybe(self.usage))
    }
}

/// Where [`KeyCommands::migrate`] moves keys to.
#[derive(Clone, Debug)]
#[must_use]
pub struct Migration {
    host: String,
    port: u16,
    db: u32,
    timeout: Duration,
    copy: bool,
    replace: bool,
    credentials: Option<Credentials>,
}

impl Migration {
    /// To database 0 of this server, which may be silent for 5 s at a time.
    pub fn to(host: impl Into<String>, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
            db: 0,
            timeout: Duration::from_secs(5),
            copy: false,
            replace: false,
            credentials: None,
        }
    }

    /// The database there.
    pub fn db(self, db: u32) -> Self {
        Self { db, ..self }
    }

    /// How long the other server may be silent.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: limit, ..self }
    }

    /// Keeps the keys here too.
    pub fn copy(self) -> Self {
        Self { copy: true, ..self }
    }

    /// Overwrites keys there.
    pub fn replace(self) -> Self {
        Self { replace: true, ..self }
    }

    /// How to log in there.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    fn args(self) -> impl Args {
        let login = self.credentials.map(|Credentials { username, password, .. }| {
            match username.is_empty() {
                true => ("AUTH", Maybe(None), password),
                false => ("AUTH2", Maybe(Some(username)), password),
            }
        });
        // The server hands the time to `poll`, which takes a negative `int` for no limit.
        let timeout = positive_millis(self.timeout).min(i32::MAX as u64);
        (
            self.host,
            self.port,
            "",
            self.db,
            timeout,
            flag(self.copy, "COPY"),
            flag(self.replace, "REPLACE"),
            Maybe(login),
        )
    }
}

/// The options of [`KeyCommands::sort`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SortOptions {
    patterns: ArgList,
    limit: Option<(u64, u64)>,
    descending: bool,
    alphabetic: bool,
}

impl SortOptions {
    /// Sorts the elements as numbers, smallest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sorts by the key, or `key->field`, that the element names in place of `*`.
    pub fn by(mut self, pattern: impl Arg) -> Self {
        self.patterns.push(("BY", pattern));
        self
    }

    /// Returns such a key in place of the element, which is `#`. Each call adds one.
    pub fn get(mut self, pattern: impl Arg) -> Self {
        self.patterns.push(("GET", pattern));
        self
    }

    /// Skips `offset` elements, and returns at most `count`.
    pub fn limit(self, offset: u64, count: u64) -> Self {
        Self { limit: Some((offset, count)), ..self }
    }

    /// Largest first.
    pub fn rev(self) -> Self {
        Self { descending: true, ..self }
    }

    /// Sorts as text.
    pub fn alphabetic(self) -> Self {
        Self { alphabetic: true, ..self }
    }

    fn args(self) -> impl Args {
        (
            self.patterns,
            named("LIMIT", self.limit),
            flag(self.descending, "DESC"),
            flag(self.alphabetic, "ALPHA"),
        )
    }
}
