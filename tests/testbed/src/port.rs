//! Free ports that stay free.

use std::net::{TcpListener, UdpSocket};

/// A cluster node also listens this far above its own port.
const BUS_OFFSET: u16 = 10_000;

/// A TCP port that nothing listens on.
///
/// It is below the range that the system hands out, and other tests keep off it for as long as
/// this holds the UDP port of the same number. So a server can stop and start on it again.
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
        (0..10_000)
            .find_map(|_| {
                let number = fastrand::u16(11_000..21_000);
                let _claim = UdpSocket::bind(("127.0.0.1", number)).ok()?;
                (is_free(number) && is_free(number + BUS_OFFSET)).then_some(Self { number, _claim })
            })
            .expect("no free port on loopback")
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}
