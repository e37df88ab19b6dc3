//! Checks redial on any system, against servers that are already running.
//!
//! | Variable | Names |
//! |---|---|
//! | `REDIS_URL` | one server, or a proxy |
//! | `REDIS_CLUSTER_URLS` | optionally a cluster's nodes, with commas between them |
//! | `REDIS_TLS_URL`, `REDIS_CA_FILE` | optionally a server with TLS, and its authority |
//!
//! It prints one line for each check, and leaves out those that need what the server lacks, and
//! those that its arguments name. Its keys start with `redial-check:`, and expire.

mod checks;

use std::process::ExitCode;
use std::{env, panic};

use checks::{CHECKS, Needs};
use redial::prelude::*;

/// Why a check is left out, if it is. Only the server's own refusal counts, and no other failure.
fn lacks(needs: Needs, url: &str) -> Option<String> {
    match needs {
        Needs::Nothing => None,
        Needs::Variable(name) => env::var(name).is_err().then(|| format!("{name} is not set")),
        Needs::Command(words) => {
            let reply =
                redial::dial(url).and_then(|mut conn| conn.call::<Value>(words[0], &words[1..]));
            reply.err()?.server().map(ToString::to_string)
        }
    }
}

fn main() -> ExitCode {
    let Ok(url) = env::var("REDIS_URL") else {
        eprintln!("Set REDIS_URL to the server to check against.");
        return ExitCode::FAILURE;
    };
    let mut status = ExitCode::SUCCESS;
    for &(name, needs, check) in CHECKS {
        let is_named = env::args().skip(1).any(|argument| argument == name);
        if let Some(why) = is_named.then(|| "as asked".into()).or_else(|| lacks(needs, &url)) {
            println!("left out: {name}: {why}");
            continue;
        }
        let outcome = panic::catch_unwind(|| check(&url).map_err(|error| error.to_string()));
        match outcome.unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(()) => println!("ok: {name}"),
            Err(why) => {
                println!("FAILED: {name}: {why}");
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}
