//! Turns each Rust sample of the README and the docs into a test.
//!
//! The samples are written as users would write them, and the addresses and files in them are
//! swapped for those of throwaway servers.

use std::fmt::Write;
use std::{env, fs};

/// What a sample says, and what takes its place.
const SWAPS: [(&str, &str); 8] = [
    (r#"std::env::var("REDIS_URL")?"#, "server.url()"),
    (r#""redis://127.0.0.1""#, "server.url().as_str()"),
    (r#""rediss://cache.internal:6380""#, r#"format!("rediss://localhost:{}", server.tls_port())"#),
    (r#""ca.pem""#, "pki.root_file()"),
    (r#""client.pem""#, "client_file(&server, &pki)"),
    (r#"["redis://node-1:6379", "redis://node-2:6379"]"#, "nodes.urls()"),
    (r#"["redis://sentinel-1:26379", "redis://sentinel-2:26379"]"#, "group.urls()"),
    ("fn main() -> redial::Result<()> ", "let main = || -> redial::Result<()> "),
];

const NEEDS_MODULES: &str = r#"if Server::having("FT.SEARCH").is_none() { return Ok(()); }"#;

fn main() {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let pages = fs::read_dir("../../docs").unwrap().map(|entry| entry.unwrap().path());
    let mut tests = String::new();
    for page in pages
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"))
        .chain(["../../README.md".into()])
    {
        let name = page.file_stem().unwrap().to_str().unwrap().to_lowercase().replace('-', "_");
        for (index, block) in
            fs::read_to_string(&page).unwrap().split("```rust\n").skip(1).enumerate()
        {
            let sample = block.split("```").next().unwrap();
            let sample = SWAPS
                .iter()
                .fold(sample.to_owned(), |sample, (said, meant)| sample.replace(said, meant));
            let ending = if sample.contains("let main =") { "; main()?;" } else { "" };
            let guard = if name == "modules" { NEEDS_MODULES } else { "" };
            writeln!(tests, "sample!({name}_{index}, [server, pki, nodes, group, redis, conn], {{ {guard} {sample} {ending} }});").unwrap();
        }
    }
    fs::write(env::var("OUT_DIR").unwrap() + "/samples.rs", tests).unwrap();
}
