//! Whom a client trusts and who it says it is, read from its files and ready for a provider.

use pem::Pem;

use crate::error::{Error, ErrorKind};

pub(super) struct Trust {
    /// Certificates, each with what to call its file in an error.
    pub roots: Vec<(Pem, String)>,
    pub has_system_roots: bool,
    pub identity: Option<Identity>,
    /// What to call the client's certificate and key in an error.
    pub identity_name: String,
    pub checks_chain: bool,
    pub checks_name: bool,
}

#[cfg_attr(not(feature = "tls"), allow(dead_code, reason = "rustls can't read PKCS#12"))]
pub(super) enum Identity {
    Pem { chain: Vec<Pem>, pkcs8_key: Pem },
    Pkcs12 { archive: Vec<u8>, password: String },
}

pub(super) const WRONG_KEY: &str = "the client certificate does not go with its key";

pub(super) fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Config, error.into()).within("not valid")
}
