//! TLS to the server in `REDIS_URL`, trusting the roots in `REDIS_CA_FILE` or else the system's.

use std::{env, fs};

use redial::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tls = match env::var_os("REDIS_CA_FILE") {
        Some(file) => Tls::new().root_pem(fs::read(file)?),
        None => Tls::new(),
    };
    let options = Options::from_url(&env::var("REDIS_URL")?)?.tls(tls);
    let pool = Pool::new(&options)?;
    pool.get()?.ping()?;
    println!("{} answers over TLS", options.address());
    Ok(())
}
