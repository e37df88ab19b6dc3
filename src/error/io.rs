//! Conversions from and to `io::Error`.

use super::{Class, Error, ErrorKind};
use std::error::Error as StdError;
use std::io;

impl From<io::Error> for Error {
    /// Gives back the original if `error` was made from an [`Error`].
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let timed_out = error.kind() == io::ErrorKind::TimedOut;
            let kind = if timed_out { ErrorKind::Timeout } else { ErrorKind::Io };
            // The error may be about a file or a socket of the caller's own.
            Self::wrap(kind, error.into()).edit(|detail| detail.class = Class::Final)
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let io_cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        let kind = match error.kind() {
            ErrorKind::Io => io_cause.map_or(io::ErrorKind::Other, io::Error::kind),
            ErrorKind::Timeout | ErrorKind::PoolTimeout => io::ErrorKind::TimedOut,
            ErrorKind::Config | ErrorKind::Misuse => io::ErrorKind::InvalidInput,
            ErrorKind::Protocol | ErrorKind::Conversion => io::ErrorKind::InvalidData,
            ErrorKind::Closed => io::ErrorKind::NotConnected,
            // Not `Interrupted` for a cancellation: callers of `Read` and `Write` retry that.
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}
