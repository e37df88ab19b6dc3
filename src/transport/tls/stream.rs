//! TLS over any transport.
//!
//! A TLS session can't be split and knows no deadline. So it runs over memory, under a lock,
//! and the socket is used outside the lock, once for each call: a call that needs more returns
//! `Interrupted`, and the [`TimedTransport`] above looks at the clock before it calls again.

use std::io::{self, ErrorKind as IoKind, Read, Write};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::failures::{Circumstances, unanswered};
use super::pipe::Pipe;
use super::provider::{Connector, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{TimedTransport, Transport};
use crate::wait::{Mutex, Wait, lock};

/// How much is encrypted, or read from the socket, at a time.
const CHUNK: usize = 32 << 10;

pub(super) struct TlsStream {
    session: Arc<Mutex<Session>>,
    circumstances: Circumstances,
    socket: Box<dyn Transport>,
    /// Room for one read from the socket.
    received: Vec<u8>,
    /// The byte that `is_readable` had to decrypt to find out.
    peeked: Option<u8>,
    /// Ciphertext, of which the socket has taken `sent` bytes.
    unsent: Vec<u8>,
    sent: usize,
    /// Whether this handle is the one that reads.
    reads: bool,
}

impl TlsStream {
    pub fn connect(
        connector: &Connector,
        circumstances: Circumstances,
        socket: Box<dyn Transport>,
        wait: &Wait,
    ) -> Result<Self> {
        let mut timed = TimedTransport::new(socket, wait);
        let mut received = vec![0; CHUNK];
        let shaken = connector.shake_hands(&circumstances.server_name, |pipe| {
            exchange(&mut timed, pipe, &mut received).map_err(unanswered)
        })?;
        let mut session = shaken.map_err(|cause| circumstances.handshake_failed(cause))?;
        timed.write_all(&mem::take(&mut session.pipe().outgoing))?;
        timed.flush()?;
        let session = Arc::new(Mutex::new(session));
        Ok(Self {
            received,
            reads: true,
            ..Self::new(session, circumstances, timed.into_transport()?)
        })
    }

    fn new(
        session: Arc<Mutex<Session>>,
        circumstances: Circumstances,
        socket: Box<dyn Transport>,
    ) -> Self {
        let received = Vec::new();
        let unsent = Vec::new();
        Self {
            session,
            circumstances,
            socket,
            received,
            peeked: None,
            unsent,
            sent: 0,
            reads: false,
        }
    }

    /// `None` if more ciphertext is needed.
    fn decrypt(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        match lock(&self.session).decrypt(buffer) {
            Err(error) if error.kind() == IoKind::WouldBlock => Ok(None),
            result => Ok(Some(result.map_err(|cause| self.circumstances.session_failed(cause))?)),
        }
    }

    /// Reads from the socket once, and tells whether the stream goes on.
    fn receive(&mut self) -> io::Result<bool> {
        let count = self.socket.read(&mut self.received)?;
        lock(&self.session).pipe().incoming.extend(&self.received[..count]);
        Ok(count > 0)
    }

    /// Writes to the socket once, if anything is waiting.
    fn send(&mut self) -> io::Result<()> {
        if self.sent < self.unsent.len() {
            match self
                .socket
                .write(&self.unsent[self.sent..])
                .map_err(|error| self.explain(error))?
            {
                0 => return Err(IoKind::WriteZero.into()),
                count => self.sent += count,
            }
        }
        if self.sent < self.unsent.len() { Err(IoKind::Interrupted.into()) } else { Ok(()) }
    }

    /// A server that rejects the client's certificate says why and hangs up. The client's first
    /// write can fail before it has read that.
    #[cold]
    fn explain(&mut self, failed_write: io::Error) -> io::Error {
        let has_hung_up =
            matches!(failed_write.kind(), IoKind::ConnectionReset | IoKind::BrokenPipe);
        let alert = (has_hung_up && self.reads).then(|| self.is_readable().err()).flatten();
        alert
            .filter(|alert| alert.get_ref().is_some_and(|cause| cause.is::<Error>()))
            .unwrap_or(failed_write)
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
        let count = session.encrypt(&bytes[..bytes.len().min(CHUNK)]);
        let count = count.map_err(|cause| self.circumstances.session_failed(cause))?;
        self.unsent.clear();
        self.sent = 0;
        mem::swap(&mut self.unsent, &mut session.pipe().outgoing);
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
        let socket = self.socket.split_writer()?;
        Ok(Box::new(Self::new(self.session.clone(), self.circumstances.clone(), socket)))
    }
}
