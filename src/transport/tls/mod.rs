//! TLS settings.

mod pem;
mod stream;

use std::fmt;
use std::panic::catch_unwind;
use std::sync::Arc;

use native_tls::{Identity, TlsConnector};
use stream::TlsStream;

use super::Transport;
use crate::address::Address;
use crate::error::{Error, Result};
use crate::wait::{OnceLock, Wait};

/// How to encrypt a connection, for [`Options::tls`](crate::Options::tls). Needs the `tls`
/// feature, which is on by default.
///
/// By default the server's certificate is checked against the system's root certificates. A bad
/// certificate or key gives a [`Config`](crate::ErrorKind::Config) error when you build a client or
/// first connect.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Vec<Vec<u8>>,
    system_roots: Option<bool>,
    identity: Option<ClientIdentity>,
    server_name: Option<String>,
    unverified: bool,
    any_name: bool,
    /// Building one takes tens of milliseconds, so clones share it.
    connector: Arc<OnceLock<Result<TlsConnector>>>,
}

#[derive(Clone)]
enum ClientIdentity {
    Pem { certificate: Vec<u8>, key: Vec<u8> },
    Pkcs12 { archive: Vec<u8>, password: String },
}

impl Tls {
    /// Verifies the server against the system's roots, and shows no client certificate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the certificates in `pem`, which is the contents of a PEM file, instead of the
    /// system's roots. Call it again to add more.
    #[must_use]
    pub fn root_pem(self, pem: impl AsRef<[u8]>) -> Self {
        self.change(|tls| tls.roots.push(pem.as_ref().to_vec()))
    }

    /// Whether to trust the system's roots. By default they are trusted unless you give your own.
    #[must_use]
    pub fn system_roots(self, trust: bool) -> Self {
        self.change(|tls| tls.system_roots = Some(trust))
    }

    /// Logs in with a client certificate. `cert` is the contents of a PEM file with the
    /// certificate, followed by any intermediates. `key` is the contents of one with its
    /// unencrypted PKCS#8, RSA or EC key. If one file has both, pass it twice.
    ///
    /// On Windows and macOS the key must be RSA, so prefer
    /// [`identity_pkcs12`](Self::identity_pkcs12) there.
    #[must_use]
    pub fn identity_pem(self, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        let identity =
            ClientIdentity::Pem { certificate: cert.as_ref().to_vec(), key: key.as_ref().to_vec() };
        self.change(|tls| tls.identity = Some(identity))
    }

    /// Logs in with the client certificate in `archive`, which is the contents of a `.p12` or
    /// `.pfx` file.
    #[must_use]
    pub fn identity_pkcs12(self, archive: impl AsRef<[u8]>, password: impl Into<String>) -> Self {
        let identity = ClientIdentity::Pkcs12 {
            archive: archive.as_ref().to_vec(),
            password: password.into(),
        };
        self.change(|tls| tls.identity = Some(identity))
    }

    /// The name that the server's certificate must have, if it is not the host that you connect to.
    #[must_use]
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// Accepts any certificate, which lets anyone on the path read and change the traffic.
    #[must_use]
    pub fn danger_skip_verification(self, skip: bool) -> Self {
        self.change(|tls| tls.unverified = skip)
    }

    /// Accepts a certificate for any name, as long as a trusted root has signed it. Use it as a
    /// last resort, for nodes whose certificates lack the addresses that they announce. Any server
    /// with a certificate from those roots can then impersonate another. If the certificates share
    /// a name, use [`server_name`](Self::server_name) instead.
    #[must_use]
    pub fn danger_skip_name_check(self, skip: bool) -> Self {
        self.change(|tls| tls.any_name = skip)
    }

    fn change(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        Self { connector: Arc::default(), ..self }
    }

    /// The same for clones, and different after any change.
    pub(crate) fn fingerprint(&self) -> (*const (), Option<&str>) {
        (Arc::as_ptr(&self.connector).cast(), self.server_name.as_deref())
    }

    pub(crate) fn connector(&self) -> Result<&TlsConnector> {
        self.connector.get_or_init(|| self.build()).as_ref().map_err(Error::clone)
    }

    fn build(&self) -> Result<TlsConnector> {
        let mut builder = TlsConnector::builder();
        builder.disable_built_in_roots(!self.system_roots.unwrap_or(self.roots.is_empty()));
        builder
            .danger_accept_invalid_certs(self.unverified)
            .danger_accept_invalid_hostnames(self.unverified || self.any_name);
        for file in &self.roots {
            for root in pem::roots(file).map_err(|error| error.within("the root certificates"))? {
                builder.add_root_certificate(root);
            }
        }
        if let Some(identity) = &self.identity {
            // On Apple's systems native-tls panics at some, such as an archive without a key.
            let unusable =
                |_| Error::config("this system can't use the client certificate and key");
            builder.identity(catch_unwind(|| identity.load()).map_err(unusable)??);
        }
        builder.build().map_err(|error| match self.identity {
            Some(_) => {
                pem::invalid(error).within("the client certificate does not go with its key")
            }
            None => pem::invalid(error),
        })
    }

    pub(crate) fn connect(
        &self,
        transport: Box<dyn Transport>,
        address: &Address,
        wait: &Wait,
    ) -> Result<Box<dyn Transport>> {
        let name = self.server_name.as_deref().or(address.host());
        let name =
            name.ok_or_else(|| Error::config("TLS over a Unix socket needs `Tls::server_name`"))?;
        if name.is_empty() || name.contains('\0') {
            return Err(Error::config("the TLS server name is empty or holds a NUL"));
        }
        Ok(Box::new(TlsStream::connect(self.connector()?, name, transport, wait)?))
    }
}

impl ClientIdentity {
    fn load(&self) -> Result<Identity> {
        match self {
            Self::Pem { certificate, key } => pem::identity(certificate, key),
            Self::Pkcs12 { password, .. } if password.contains('\0') => {
                Err(Error::config("the PKCS#12 password holds a NUL"))
            }
            Self::Pkcs12 { archive, password } => Identity::from_pkcs12(archive, password)
                .map_err(|error| pem::invalid(error).within("the PKCS#12 archive or its password")),
        }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("own_roots", &!self.roots.is_empty())
            .field("identity", &self.identity.is_some())
            .field("server_name", &self.server_name)
            .field("verifies", &!self.unverified)
            .field("checks_name", &!(self.unverified || self.any_name))
            .finish_non_exhaustive()
    }
}
