//! A faulty network between a client and a real server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Peer, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    ToServer,
    ToClient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Closes the connection.
    Cut,
    /// Holds the rest back until [`Proxy::release`], and then delivers it late.
    Stall,
    /// Pauses, so that the bytes before and after arrive apart.
    Split,
}

#[derive(Default)]
struct State {
    /// The fault to come, and how many more bytes pass before it.
    armed: Option<(Fault, Direction, usize)>,
    stalled: bool,
    passed: [usize; 2],
    open: usize,
    accepted: usize,
    /// So many of the first connections pass nothing on.
    silenced: usize,
}

/// Forwards connections to a port, with one fault at a time.
pub struct Proxy {
    peer: Peer,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let peer = Peer::new(move |client| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            server.set_nodelay(true)?;
            let number = shared.lock().unwrap().accept();
            thread::scope(|threads| {
                threads.spawn(|| {
                    let _ = forward(&client, &server, Direction::ToServer, number, &shared);
                    // The server runs what it has been given before it sees the end.
                    let _ = server.shutdown(Shutdown::Write);
                });
                let _ = forward(&server, &client, Direction::ToClient, number, &shared);
                let _ = client.shutdown(Shutdown::Both);
                let _ = io::copy(&mut &server, &mut io::sink());
            });
            shared.lock().unwrap().open -= 1;
            Ok(())
        });
        Self { peer, state }
    }

    pub fn port(&self) -> u16 {
        self.peer.port()
    }

    /// Has `fault` happen once, after `offset` more bytes in `direction`.
    pub fn arm(&self, fault: Fault, direction: Direction, offset: usize) {
        self.state.lock().unwrap().armed = Some((fault, direction, offset));
    }

    pub fn is_stalled(&self) -> bool {
        self.state.lock().unwrap().stalled
    }

    /// Has every present connection hold its bytes back until [`release`](Self::release).
    pub fn silence(&self) {
        let mut state = self.state.lock().unwrap();
        state.silenced = state.accepted;
    }

    /// Like [`silence`](Self::silence), for new connections too.
    pub fn partition(&self) {
        self.state.lock().unwrap().silenced = usize::MAX;
    }

    /// Ends a stall or a silence, and forgets a fault that has not happened.
    pub fn release(&self) {
        let mut state = self.state.lock().unwrap();
        (state.armed, state.stalled, state.silenced) = (None, false, 0);
    }

    /// How many bytes have come from one side.
    pub fn passed(&self, direction: Direction) -> usize {
        self.state.lock().unwrap().passed[direction as usize]
    }

    /// Releases, and waits until the server has dealt with every connection and closed it.
    pub fn drain(&self) {
        self.release();
        wait_until("the proxied connections have ended", || self.state.lock().unwrap().open == 0);
    }
}

impl Peer {
    /// A proxy that hangs up when a client says `word`.
    pub fn intolerant(port: u16, word: &'static str) -> Self {
        Self::new(move |client| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            thread::scope(|threads| {
                threads.spawn(|| {
                    let _ = io::copy(&mut &server, &mut &client);
                    client.shutdown(Shutdown::Both)
                });
                let mut buffer = vec![0; 64 << 10];
                while let Ok(count @ 1..) = (&client).read(&mut buffer)
                    && !String::from_utf8_lossy(&buffer[..count]).contains(word)
                    && (&server).write_all(&buffer[..count]).is_ok()
                {}
                server.shutdown(Shutdown::Both)
            })
        })
    }

    /// A thin line to a port, which passes a kilobyte of replies every 10 ms.
    pub fn trickling(port: u16) -> Self {
        Self::new(move |client| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            thread::scope(|threads| {
                threads.spawn(|| {
                    let _ = io::copy(&mut &client, &mut &server);
                    server.shutdown(Shutdown::Both)
                });
                let mut buffer = [0; 1000];
                while let Ok(count @ 1..) = (&server).read(&mut buffer)
                    && (&client).write_all(&buffer[..count]).is_ok()
                {
                    thread::sleep(Duration::from_millis(10));
                }
                client.shutdown(Shutdown::Both)
            })
        })
    }

    /// A long way to a port: it holds bytes back for half of `round_trip` in each direction, and
    /// does not limit their rate.
    pub fn distant(port: u16, round_trip: Duration) -> Self {
        Self::new(move |client| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            server.set_nodelay(true)?;
            thread::scope(|threads| {
                threads.spawn(|| delay(&client, &server, round_trip / 2));
                delay(&server, &client, round_trip / 2);
            });
            Ok(())
        })
    }

    /// A proxy with one thread, which takes no more commands while it has replies to deliver.
    pub fn lockstep(port: u16) -> Self {
        Self::new(move |client| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            for socket in [&client, &server] {
                socket.set_nodelay(true)?;
                socket2::SockRef::from(socket).set_send_buffer_size(64 << 10)?;
            }
            let mut buffer = vec![0; 64 << 10];
            // Tells whether there was anything to pass on.
            let mut pass = |mut from: &TcpStream, mut to: &TcpStream| {
                from.set_nonblocking(true)?;
                let read = from.read(&mut buffer);
                from.set_nonblocking(false)?;
                match read {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
                    Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
                    count => to.write_all(&buffer[..count?]).map(|()| true),
                }
            };
            loop {
                if !(pass(&server, &client)? || pass(&client, &server)?) {
                    thread::sleep(Duration::from_micros(200));
                }
            }
        })
    }
}

fn delay(mut from: &TcpStream, mut to: &TcpStream, time: Duration) {
    let (send, on_their_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|threads| {
        threads.spawn(move || {
            let _ = on_their_way.iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            let _ = to.shutdown(Shutdown::Write);
        });
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let _ = send.send((Instant::now() + time, buffer[..count].to_vec()));
        }
        drop(send);
    });
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.release();
    }
}

fn forward(
    mut from: &TcpStream,
    mut to: &TcpStream,
    direction: Direction,
    number: usize,
    state: &Mutex<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        wait_until("the silence is over", || state.lock().unwrap().silenced <= number);
        let (fault, offset) = state.lock().unwrap().pass(direction, count).unzip();
        let (before, after) = buffer[..count].split_at(offset.unwrap_or(count));
        to.write_all(before)?;
        match fault {
            Some(Fault::Cut) => return Ok(()),
            Some(Fault::Stall) => {
                wait_until("the stall is released", || !state.lock().unwrap().stalled)
            }
            Some(Fault::Split) => thread::sleep(Duration::from_millis(2)),
            None => {}
        }
        to.write_all(after)?;
    }
}

impl State {
    /// Numbers a new connection.
    fn accept(&mut self) -> usize {
        (self.open, self.accepted) = (self.open + 1, self.accepted + 1);
        self.accepted - 1
    }

    /// Counts bytes, and returns the fault if it falls among them.
    fn pass(&mut self, direction: Direction, count: usize) -> Option<(Fault, usize)> {
        self.passed[direction as usize] += count;
        let (fault, _, offset) = self.armed.take_if(|(_, armed_for, _)| *armed_for == direction)?;
        if offset >= count {
            self.armed = Some((fault, direction, offset - count));
            return None;
        }
        self.stalled = fault == Fault::Stall;
        Some((fault, offset))
    }
}
