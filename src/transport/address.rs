//! Where a server is.

use std::fmt;
use std::path::PathBuf;

/// Where a server listens. It shows as `host:port`, `[::1]:port` or a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Address {
    /// A TCP port.
    Tcp {
        /// A name or an IP address, without brackets.
        host: String,
        /// The port.
        port: u16,
    },
    /// A Unix socket.
    Unix(PathBuf),
}

impl Address {
    /// A TCP address. Brackets around an IPv6 address are dropped.
    pub fn tcp(host: impl Into<String>, port: u16) -> Self {
        let host = host.into();
        let bare =
            host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).map(str::to_owned);
        Self::Tcp { host: bare.unwrap_or(host), port }
    }

    pub(crate) fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp { host, .. } => Some(host),
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
