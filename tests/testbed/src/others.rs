//! A real proxy, which hangs up on any command that it does not know.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{Port, Server, wait_until};

/// It ends when this is dropped.
pub struct Twemproxy {
    process: Child,
    /// Its own, and that of its statistics.
    ports: [Port; 2],
    _dir: TempDir,
}

impl Twemproxy {
    /// `None` if it is not installed. `config` adds lines to its pool.
    pub fn to(server: &Server, config: &str) -> Option<Self> {
        let (ports, dir) = ([Port::reserve(), Port::reserve()], tempfile::tempdir().unwrap());
        let (file, [own, stats]) =
            (dir.path().join("proxy.yml"), ports.each_ref().map(Port::number));
        let servers = format!("servers:\n   - 127.0.0.1:{}:1", server.port());
        fs::write(
            &file,
            format!("pool:\n  listen: 127.0.0.1:{own}\n  redis: true\n  {config}\n  {servers}\n"),
        )
        .unwrap();
        let start = |program| {
            let mut command = Command::new(program);
            command.args(["-a", "127.0.0.1", "-s", &stats.to_string(), "-c"]).arg(&file);
            command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().ok()
        };
        let process = ["nutcracker", "/usr/sbin/nutcracker"].into_iter().find_map(start)?;
        let proxy = Self { process, ports, _dir: dir };
        wait_until("the proxy listens", || TcpStream::connect(("127.0.0.1", own)).is_ok());
        Some(proxy)
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
