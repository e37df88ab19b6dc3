//! Listeners that do what a real server won't.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

/// Runs a script, on a thread of its own, for each connection.
pub struct Peer {
    address: SocketAddr,
    stopping: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Peer {
    pub fn new(script: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (script, stopping) = (Arc::new(script), Arc::new(AtomicBool::new(false)));
        let stop = stopping.clone();
        let acceptor = thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stop.load(Ordering::SeqCst))
            {
                let script = script.clone();
                thread::spawn(move || stream.set_nodelay(true).and_then(|()| script(stream)));
            }
        });
        Self { address, stopping, acceptor: Some(acceptor) }
    }

    /// Answers the first bytes that come with `reply`, and then says nothing.
    pub fn answering(reply: impl Into<Vec<u8>>) -> Self {
        let reply = reply.into();
        Self::new(move |mut stream| {
            stream.read_exact(&mut [0])?;
            stream.write_all(&reply)?;
            io::copy(&mut stream, &mut io::sink()).map(drop)
        })
    }

    /// Answers with `start`, and then with `filler` for ever.
    pub fn endless(start: &'static str, filler: &'static str) -> Self {
        Self::new(move |mut stream| {
            stream.read_exact(&mut [0])?;
            stream.write_all(start.as_bytes())?;
            let filler = filler.repeat(4096);
            loop {
                stream.write_all(filler.as_bytes())?;
            }
        })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        if TcpStream::connect(self.address).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
    }
}

/// A port on which connecting hangs.
pub struct FullBacklog {
    address: SocketAddr,
    _listener: Socket,
    _queued: Vec<TcpStream>,
}

impl FullBacklog {
    pub fn start() -> Self {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        listener.listen(1).unwrap();
        let address = listener.local_addr().unwrap().as_socket().unwrap();
        let connect = || TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok();
        Self {
            address,
            _queued: std::iter::from_fn(connect).take(64).collect(),
            _listener: listener,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
