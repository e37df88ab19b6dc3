//! Other programs that speak Redis's protocol: two proxies and a server.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{Port, Server, wait_until};

/// One of those programs, which ends when this is dropped.
pub struct Other {
    process: Child,
    /// The first is the one for clients.
    ports: Vec<Port>,
    _dir: TempDir,
}

impl Other {
    /// A proxy that hangs up on any command that it does not know, or `None` if it is not installed.
    /// `config` adds lines to its pool.
    pub fn twemproxy(server: &Server, config: &str) -> Option<Self> {
        ["nutcracker", "/usr/sbin/nutcracker"].into_iter().find_map(|program| {
            let ports = [Port::reserve(), Port::reserve()];
            let [own, stats] = ports.each_ref().map(Port::number);
            let servers = format!("servers:\n   - 127.0.0.1:{}:1", server.port());
            let config = format!(
                "pool:\n  listen: 127.0.0.1:{own}\n  redis: true\n  {config}\n  {servers}\n"
            );
            let command = [program, "-a", "127.0.0.1", "-s", &stats.to_string()];
            Self::start(&command, &config, ports.into())
        })
    }

    /// The `envoy` on the path, as a proxy.
    pub fn envoy(server: &Server) -> Self {
        let port = Port::reserve();
        let config = include_str!("envoy.yaml")
            .replace("OWN_PORT", &port.number().to_string())
            .replace("SERVER_PORT", &server.port().to_string());
        let command = ["envoy", "--disable-hot-restart", "--concurrency", "2"];
        Self::start(&command, &config, vec![port]).expect("can't run envoy")
    }

    /// The `kvrocks` on the path.
    pub fn kvrocks() -> Self {
        let port = Port::reserve();
        let config = format!("bind 127.0.0.1\nport {}\ndir .\n", port.number());
        Self::start(&["kvrocks"], &config, vec![port]).expect("can't run kvrocks")
    }

    fn start(command: &[&str], config: &str, ports: Vec<Port>) -> Option<Self> {
        let dir = tempfile::tempdir().unwrap();
        // Envoy goes by the ending, and the others ignore it.
        let file = dir.path().join("config.yaml");
        fs::write(&file, config).unwrap();
        let mut program = Command::new(command[0]);
        program.args(&command[1..]).arg("-c").arg(file).current_dir(&dir);
        program.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let other = Self { process: program.spawn().ok()?, ports, _dir: dir };
        wait_until("it listens", || TcpStream::connect(("127.0.0.1", other.port())).is_ok());
        Some(other)
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
