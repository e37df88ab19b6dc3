//! The system's TLS library, through native-tls.

use std::io::{self, Read, Write};
use std::panic::catch_unwind;

use native_tls::{Certificate, HandshakeError, TlsConnector};

use super::pipe::Pipe;
use super::trust::{Identity, Trust, WRONG_KEY, invalid};
use crate::error::{Error, Result};

pub(super) struct Connector(TlsConnector);

/// Reads and writes plaintext, and the ciphertext goes through its pipe.
pub(super) struct Session(native_tls::TlsStream<Pipe>);

impl Connector {
    pub fn new(trust: &Trust) -> Result<Self> {
        let mut builder = TlsConnector::builder();
        builder
            .disable_built_in_roots(!trust.has_system_roots)
            .danger_accept_invalid_certs(!trust.checks_chain)
            .danger_accept_invalid_hostnames(!trust.checks_name);
        for (root, file) in &trust.roots {
            let root = Certificate::from_der(root.contents());
            builder.add_root_certificate(root.map_err(|error| invalid(error).within(file))?);
        }
        let Some(identity) = &trust.identity else {
            return builder.build().map(Self).map_err(invalid);
        };
        // On Apple's systems native-tls panics at some identities, such as an archive without a
        // key.
        let loaded = catch_unwind(|| load(identity))
            .unwrap_or_else(|_| Err(Error::config("this system can't use them")));
        let built = loaded.and_then(|identity| {
            builder.identity(identity).build().map_err(|error| invalid(error).within(WRONG_KEY))
        });
        built.map(Self).map_err(|error| error.within(&trust.identity_name))
    }

    /// `exchange` sends what is in the pipe, and adds the server's next bytes. The inner error says
    /// that one side has rejected the other.
    pub fn shake_hands(
        &self,
        name: &str,
        mut exchange: impl FnMut(&mut Pipe) -> Result<()>,
    ) -> Result<io::Result<Session>> {
        let mut attempt = self.0.connect(name, Pipe::default());
        loop {
            match attempt {
                Ok(stream) => return Ok(Ok(Session(stream))),
                Err(HandshakeError::Failure(error)) => return Ok(Err(io::Error::other(error))),
                Err(HandshakeError::WouldBlock(mut midway)) => {
                    exchange(midway.get_mut())?;
                    attempt = midway.handshake();
                }
            }
        }
    }
}

fn load(identity: &Identity) -> Result<native_tls::Identity> {
    match identity {
        Identity::Pem { chain, pkcs8_key } => {
            let (chain, key) = (pem::encode_many(chain), pem::encode(pkcs8_key));
            let loaded = native_tls::Identity::from_pkcs8(chain.as_bytes(), key.as_bytes());
            loaded.map_err(|error| match cfg!(any(windows, target_vendor = "apple")) {
                true => invalid(error).within("on this system, an EC key needs `identity_pkcs12`"),
                false => invalid(error),
            })
        }
        Identity::Pkcs12 { password, .. } if password.contains('\0') => {
            Err(Error::config("the password holds a NUL"))
        }
        Identity::Pkcs12 { archive, password } => {
            native_tls::Identity::from_pkcs12(archive, password).map_err(invalid)
        }
    }
}

impl Session {
    pub fn pipe(&mut self) -> &mut Pipe {
        self.0.get_mut()
    }

    /// Fails with `WouldBlock` if it needs more ciphertext.
    pub fn decrypt(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }

    pub fn encrypt(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }
}
