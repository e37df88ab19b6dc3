//! A TCP socket that waits by polling, for Windows.
//!
//! There, a read or write whose timeout expires may have moved bytes that it does not report, and a
//! shutdown does not wake a blocked read. `--cfg polled_sockets` runs the tests on this elsewhere.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Transport;
use crate::wait::{AtomicBool, clock};

/// How soon a wait notices that it has been interrupted.
const LONGEST_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct PolledSocket {
    shared: Arc<Socket>,
    read_timeout: Duration,
    write_timeout: Duration,
}

struct Socket {
    /// The socket is in non-blocking mode.
    stream: TcpStream,
    is_interrupted: AtomicBool,
}

impl PolledSocket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let shared = Arc::new(Socket { stream, is_interrupted: false.into() });
        Ok(Self { shared, read_timeout: Duration::MAX, write_timeout: Duration::MAX })
    }

    /// Repeats `attempt` whenever the socket is `ready`, and gives `WouldBlock` after `limit`.
    fn within(
        &self,
        limit: Duration,
        ready: PollFlags,
        mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let (Socket { stream, is_interrupted }, began) = (&*self.shared, clock::now());
        while !is_interrupted.load(Ordering::Acquire) {
            let left = limit.saturating_sub(clock::since(began));
            match attempt(stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !left.is_zero() => {}
                result => return result,
            }
            let timeout = Timespec::try_from(left.min(LONGEST_POLL)).map_err(io::Error::other)?;
            poll(&mut [PollFd::new(stream, ready)], Some(&timeout))?;
        }
        Err(io::Error::new(ErrorKind::ConnectionAborted, "the connection was shut down"))
    }
}

impl Read for PolledSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.within(self.read_timeout, PollFlags::IN, |mut stream| stream.read(buffer))
    }
}

impl Write for PolledSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.within(self.write_timeout, PollFlags::OUT, |mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Transport for PolledSocket {
    fn set_read_timeout(&mut self, limit: Duration) -> io::Result<()> {
        self.read_timeout = limit;
        Ok(())
    }

    fn set_write_timeout(&mut self, limit: Duration) -> io::Result<()> {
        self.write_timeout = limit;
        Ok(())
    }

    fn is_readable(&mut self) -> io::Result<bool> {
        match self.within(Duration::ZERO, PollFlags::IN, |stream| stream.peek(&mut [0])) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            peeked => peeked.map(|_| true),
        }
    }

    fn interrupter(&self) -> Option<Box<dyn Fn() + Send + Sync>> {
        let shared = self.shared.clone();
        Some(Box::new(move || {
            shared.is_interrupted.store(true, Ordering::Release);
            // This only tells the server. Shutting down the writing side wakes no reader on any
            // system, so the tests on Linux show that the flag does the waking.
            let _ = shared.stream.shutdown(Shutdown::Write);
        }))
    }

    fn split_writer(&self) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(self.clone()))
    }
}
