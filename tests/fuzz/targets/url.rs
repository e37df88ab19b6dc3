//! Any text as a URL, and around a password: no panic, and a one-line message without it.
#![no_main]

use redial::{ErrorKind, Options};

/// Made of what the fuzzer is never given.
const SECRET: &str = "§secret§";

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.contains('§') || text.to_lowercase().contains("%a7") {
        return;
    }
    let (inside, after) = text.split_once('|').unwrap_or((text, "host"));
    for url in [text.to_owned(), format!("redis://user:{inside}{SECRET}{inside}@{after}")] {
        let shown = match Options::from_url(&url) {
            Ok(options) => format!("{options:?}"),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Config);
                error.to_string()
            }
        };
        assert!(!shown.contains(SECRET) && !shown.contains('\n'), "{url:?} shows as {shown}");
    }
});
