//! TLS over any transport.
//!
//! A native-tls stream can't be split and knows no deadline. So it runs over memory, under a lock,
//! and the socket is used outside the lock, once for each call: a call that needs more returns
//! `Interrupted`, and the [`TimedTransport`] above looks at the clock before it calls again.

use std::collections::VecDeque;
use std::io::{self, ErrorKind as IoKind, Read, Write};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use native_tls::{HandshakeError, TlsConnector};

use crate::error::{Error, ErrorKind, Result};
use crate::transport::{TimedTransport, Transport};
use crate::wait::{Mutex, Wait, lock};

/// How much is encrypted, or read from the socket, at a time.
const CHUNK: usize = 32 << 10;

/// Ciphertext on its way in and out.
#[derive(Debug, Default)]
struct Pipe {
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            Err(IoKind::WouldBlock.into())
        } else {
            self.incoming.read(buffer)
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct TlsStream {
    session: Arc<Mutex<native_tls::TlsStream<Pipe>>>,
    socket: Box<dyn Transport>,
    /// Room for one read from the socket.
    received: Vec<u8>,
    /// The byte that `is_readable` had to decrypt to find out.
    peeked: Option<u8>,
    /// Ciphertext, of which the socket has taken `sent` bytes.
    unsent: Vec<u8>,
    sent: usize,
}

impl TlsStream {
    pub fn connect(
        connector: &TlsConnector,
        name: &str,
        socket: Box<dyn Transport>,
        wait: &Wait,
    ) -> Result<Self> {
        let mut timed = TimedTransport::new(socket, wait);
        let mut received = vec![0; CHUNK];
        let mut attempt = connector.connect(name, Pipe::default());
        let mut session = loop {
            match attempt {
                Ok(session) => break session,
                Err(HandshakeError::Failure(error)) => return Err(rejected(error, name)),
                Err(HandshakeError::WouldBlock(mut midway)) => {
                    exchange(&mut timed, midway.get_mut(), &mut received).map_err(unanswered)?;
                    attempt = midway.handshake();
                }
            }
        };
        timed.write_all(&mem::take(&mut session.get_mut().outgoing))?;
        timed.flush()?;
        Ok(Self { received, ..Self::new(Arc::new(Mutex::new(session)), timed.into_transport()?) })
    }

    fn new(session: Arc<Mutex<native_tls::TlsStream<Pipe>>>, socket: Box<dyn Transport>) -> Self {
        Self { session, socket, received: Vec::new(), peeked: None, unsent: Vec::new(), sent: 0 }
    }

    /// `None` if more ciphertext is needed.
    fn decrypt(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        match lock(&self.session).read(buffer) {
            Err(error) if error.kind() == IoKind::WouldBlock => Ok(None),
            result => Ok(Some(result.map_err(tls_error)?)),
        }
    }

    /// Reads from the socket once, and tells whether the stream goes on.
    fn receive(&mut self) -> io::Result<bool> {
        let count = self.socket.read(&mut self.received)?;
        lock(&self.session).get_mut().incoming.extend(&self.received[..count]);
        Ok(count > 0)
    }

    /// Writes to the socket once, if anything is waiting.
    fn send(&mut self) -> io::Result<()> {
        if self.sent < self.unsent.len() {
            match self.socket.write(&self.unsent[self.sent..])? {
                0 => return Err(IoKind::WriteZero.into()),
                count => self.sent += count,
            }
        }
        if self.sent < self.unsent.len() { Err(IoKind::Interrupted.into()) } else { Ok(()) }
    }
}

fn exchange(timed: &mut TimedTransport, pipe: &mut Pipe, received: &mut [u8]) -> Result<()> {
    timed.write_all(&mem::take(&mut pipe.outgoing))?;
    timed.flush()?;
    match timed.read(received)? {
        0 => Err(Error::new(ErrorKind::Tls, "the server closed the connection")),
        count => Ok(pipe.incoming.write_all(&received[..count])?),
    }
}

fn unanswered(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Cancelled => error,
        ErrorKind::Timeout => error.within("no answer to the TLS handshake (does this port speak TLS?)"),
        // A full server can't say so before the handshake, and just hangs up.
        _ => error.within(
            "the TLS handshake was cut off (has the server reached `maxclients`, or does this port not speak TLS?)",
        ),
    }
}

/// The handshake does no I/O itself, so its failure means that one side has rejected the other.
fn rejected(error: native_tls::Error, name: &str) -> Error {
    let why = error.to_string();
    let error = tls_error(error);
    // A server sends this alert for trouble of its own.
    let error = if why.contains("internal error") { error } else { error.mismatch() };
    error.within(match why.contains("match") {
        true => format!("the certificate is not for `{name}`, so set `Tls::server_name`"),
        false => "the TLS handshake failed".into(),
    })
}

fn tls_error(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    // Under TLS 1.3, a server rejects a client's certificate after the handshake.
    let is_rejection =
        ["certificate", "unknown ca"].iter().any(|word| error.to_string().contains(word));
    let error = Error::wrap(ErrorKind::Tls, error.into());
    if is_rejection { error.mismatch() } else { error }
}

impl Read for TlsStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some((first, rest)) = buffer.split_first_mut()
            && let Some(byte) = self.peeked.take()
        {
            *first = byte;
            return Ok(1 + self.decrypt(rest)?.unwrap_or(0));
        }
        if let Some(count) = self.decrypt(buffer)? {
            return Ok(count);
        }
        if !self.receive()? {
            return Ok(0);
        }
        self.decrypt(buffer)?.ok_or(IoKind::Interrupted.into())
    }
}

impl Write for TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send()?;
        let mut session = lock(&self.session);
        let count = session.write(&bytes[..bytes.len().min(CHUNK)]).map_err(tls_error)?;
        self.unsent.clear();
        self.sent = 0;
        mem::swap(&mut self.unsent, &mut session.get_mut().outgoing);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send()?;
        self.socket.flush()
    }
}

impl Transport for TlsStream {
    fn set_read_timeout(&mut self, limit: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(limit)
    }

    fn set_write_timeout(&mut self, limit: Duration) -> io::Result<()> {
        self.socket.set_write_timeout(limit)
    }

    /// Bytes on the socket prove nothing: TLS 1.3 sends session tickets unasked.
    fn is_readable(&mut self) -> io::Result<bool> {
        let mut byte = [0];
        while self.peeked.is_none() {
            match self.decrypt(&mut byte)? {
                Some(0) => break,
                Some(_) => self.peeked = Some(byte[0]),
                None if !self.socket.is_readable()? => return Ok(false),
                None if !self.receive()? => break,
                None => {}
            }
        }
        Ok(true)
    }

    fn interrupter(&self) -> Option<Box<dyn Fn() + Send + Sync>> {
        self.socket.interrupter()
    }

    fn split_writer(&self) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(Self::new(self.session.clone(), self.socket.split_writer()?)))
    }
}
