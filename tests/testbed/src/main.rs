//! `testbed KIND COMMAND…` starts servers, runs the command with their addresses in its
//! environment, and stops them again.

use std::any::Any;
use std::env;
use std::process::{Command, ExitCode};

use testbed::{Cluster, Other, Pki, Sentinels, Server};

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [kind, program, rest @ ..] = &arguments[..] else {
        eprintln!("usage: testbed single|tls|cluster|sentinel|several|kvrocks|envoy COMMAND…");
        return ExitCode::FAILURE;
    };
    let mut command = Command::new(program);
    let _servers: Box<dyn Any> = match kind.as_str() {
        "tls" => {
            let pki = Pki::generate();
            let server = Server::with_tls(&pki, "");
            command.env("REDIS_URL", format!("rediss://localhost:{}", server.tls_port()));
            command.env("REDIS_CA_FILE", pki.root_file());
            Box::new((server, pki))
        }
        "cluster" => {
            let cluster = Cluster::with_replicas();
            command.env("REDIS_CLUSTER_URLS", cluster.urls().join(","));
            Box::new(cluster)
        }
        "sentinel" => {
            let group = Sentinels::start();
            command.env("REDIS_SENTINEL_URLS", group.urls().join(","));
            Box::new(group)
        }
        "several" => {
            let (pki, cluster) = (Pki::generate(), Cluster::start());
            let server = Server::with_tls(&pki, "");
            command.env("REDIS_URL", server.url());
            command.env("REDIS_TLS_URL", format!("rediss://localhost:{}", server.tls_port()));
            command.env("REDIS_CA_FILE", pki.root_file());
            command.env("REDIS_CLUSTER_URLS", cluster.urls().join(","));
            Box::new((server, pki, cluster))
        }
        "kvrocks" => {
            let server = Other::kvrocks();
            command.env("REDIS_URL", server.url());
            Box::new(server)
        }
        "envoy" => {
            let server = Server::start();
            let proxy = Other::envoy(&server);
            command.env("REDIS_URL", proxy.url());
            Box::new((proxy, server))
        }
        _ => {
            let server = Server::with(&Server::modules());
            command.env("REDIS_URL", server.url());
            Box::new(server)
        }
    };
    match command.args(rest).status() {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("can't run {program}: {error}");
            ExitCode::FAILURE
        }
    }
}
