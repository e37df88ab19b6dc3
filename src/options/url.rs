//! Redis URLs. No message here quotes anything that could be part of a password.

use iri_string::types::IriReferenceStr;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{Credentials, Options, Protocol};
use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 6379;
/// What people leave unencoded in the path of a socket.
const PATH_LIBERTIES: &AsciiSet =
    &CONTROLS.add(b' ').add(b'[').add(b']').add(b'{').add(b'}').add(b'^').add(b'|');

#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    Tcp,
    Tls,
    Unix,
}

pub(super) fn parse(url: &str) -> Result<Options> {
    let url = url.trim_start_matches('\u{feff}').trim();
    if url.contains(char::is_control) {
        return Err(Error::config("it holds a line break or another control character"));
    }
    let (scheme, rest) = split_scheme(url)?;
    let (credentials, rest) = split_credentials(scheme, rest)?;

    let rest = match scheme {
        Scheme::Unix => format!("//{}", utf8_percent_encode(rest, PATH_LIBERTIES)),
        Scheme::Tcp | Scheme::Tls => format!("//{rest}"),
    };
    let parts = IriReferenceStr::new(&rest).map_err(|_| {
        Error::config(
            "the host, port or path is malformed: a port is a number, an IPv6 address goes in brackets, \
             and a password goes before `@`",
        )
    })?;
    if parts.fragment().is_some() {
        return Err(Error::config(
            "nothing may follow `#`: in a path or a password, write it as %23",
        ));
    }

    let (options, db) = if scheme == Scheme::Unix { (unix(parts)?, None) } else { tcp(parts)? };
    let options =
        with_parameters(Options { credentials, ..options }, db, parts.query_str().unwrap_or(""))?;
    if scheme == Scheme::Tls { with_tls(options) } else { Ok(options) }
}

#[cfg(feature = "tls")]
fn with_tls(options: Options) -> Result<Options> {
    Ok(options.tls(crate::transport::Tls::new()))
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: Options) -> Result<Options> {
    Err(Error::config("TLS needs the `tls` feature of redial"))
}

/// Returns what follows `//`.
fn split_scheme(url: &str) -> Result<(Scheme, &str)> {
    let (name, rest) = url.split_once(':').unwrap_or_default();
    let scheme = match name.to_ascii_lowercase().as_str() {
        "redis" | "valkey" => Some(Scheme::Tcp),
        "rediss" | "valkeys" => Some(Scheme::Tls),
        "unix" | "redis+unix" => Some(Scheme::Unix),
        _ => None,
    };
    match (scheme, rest.strip_prefix("//")) {
        (Some(scheme), Some(rest)) => Ok((scheme, rest)),
        (Some(Scheme::Unix), None) if rest.starts_with('/') => Ok((Scheme::Unix, rest)),
        _ if url.is_empty() => Err(Error::config("it is empty")),
        _ if url.starts_with(['"', '\'']) => Err(Error::config("it starts with a quotation mark")),
        _ => Err(Error::config(
            "it must start with redis://, rediss://, valkey://, valkeys://, unix:// or redis+unix://",
        )),
    }
}

/// Takes the credentials off before the URL parser sees them. It would refuse the `@`, `^` or
/// space that people leave in a password, and take what follows a `#` or `/` for something else.
fn split_credentials(scheme: Scheme, rest: &str) -> Result<(Credentials, &str)> {
    let split = match scheme {
        Scheme::Unix if rest.starts_with('/') => None,
        Scheme::Unix => rest
            .split_once("@/")
            .map(|(login, _)| (login, &rest[login.len() + 1..]))
            .or(rest.rsplit_once('@')),
        Scheme::Tcp | Scheme::Tls => rest.rsplit_once('@'),
    };
    let Some((login, rest)) = split else { return Ok((Credentials::NONE, rest)) };
    if holds_another_server(login) {
        return Err(Error::config(
            "it seems to name more than one server: give each a URL of its own, or write an @ in the password as %40",
        ));
    }
    let stray_percent = login.split('%').skip(1).any(|after| {
        !after.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    });
    if stray_percent || login.contains(['/', '?', '#']) {
        return Err(Error::config(
            "the password needs percent-encoding: write % as %25, / as %2F, ? as %3F and # as %23",
        ));
    }
    let (username, password) = login.split_once(':').unwrap_or(("", login));
    let decode = |text| percent_decode_str(text).collect();
    Ok((Credentials::from_bytes(decode(username), decode(password)), rest))
}

/// Whether what was taken for one login has `@host:port` and a separator in it.
fn holds_another_server(login: &str) -> bool {
    login.split('@').skip(1).any(|after| {
        let server = after.split_once([',', ';', ' ']).map_or("", |(server, _)| server);
        server
            .split('/')
            .next()
            .and_then(|server| server.rsplit_once(':'))
            .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    })
}

fn tcp(parts: &IriReferenceStr) -> Result<(Options, Option<u32>)> {
    let authority = parts.authority_components();
    let host = match authority.as_ref().map_or("", |authority| authority.host()) {
        "" => "localhost".to_owned(),
        host => decode(host)?,
    };
    if host.contains([',', ';']) {
        return Err(Error::config("it names more than one host: give each a URL of its own"));
    }
    let port = match authority.and_then(|authority| authority.port()) {
        None | Some("") => DEFAULT_PORT,
        Some(port) => (port.parse().ok().filter(|&port| port > 0))
            .ok_or_else(|| Error::config("the port must be from 1 to 65535"))?,
    };
    let db = match parts.path_str().trim_matches('/') {
        "" => None,
        path => Some(database(path)?),
    };
    Ok((Options::tcp(host, port), db))
}

fn unix(parts: &IriReferenceStr) -> Result<Options> {
    let path = decode(parts.path_str().trim_end_matches('/'))?;
    if path.is_empty() || !matches!(parts.authority_str(), Some("" | "localhost")) {
        return Err(Error::config(
            "a socket needs an absolute path after the two slashes, as in unix:///run/redis.sock",
        ));
    }
    Ok(Options::unix(path))
}

fn with_parameters(options: Options, mut db: Option<u32>, query: &str) -> Result<Options> {
    let mut protocol = None;
    for parameter in
        query.trim_end_matches('/').split('&').filter(|parameter| !parameter.is_empty())
    {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = decode(value)?.to_ascii_lowercase();
        match name.to_ascii_lowercase().as_str() {
            "db" => set_once(&mut db, database(&value)?, "databases")?,
            "protocol" => {
                let version = match value.as_str() {
                    "2" | "resp2" => Protocol::Resp2,
                    "3" | "resp3" => Protocol::Resp3,
                    _ => return Err(Error::config("the protocol must be 2, 3, resp2 or resp3")),
                };
                set_once(&mut protocol, version, "protocols")?;
            }
            _ => {
                // Without a value it may be the end of a password that was given as a parameter.
                let name =
                    if parameter.contains('=') { format!(" `{name:.32}`") } else { String::new() };
                return Err(Error::config(format!(
                    "unknown parameter{name}: there are only `db` and `protocol`, so set the rest through `Options`"
                )));
            }
        }
    }
    Ok(options.db(db.unwrap_or(0)).protocol(protocol.unwrap_or_default()))
}

fn set_once<T: PartialEq + Copy>(setting: &mut Option<T>, value: T, plural: &str) -> Result<()> {
    match setting.replace(value) {
        Some(earlier) if earlier != value => {
            Err(Error::config(format!("it names two different {plural}")))
        }
        _ => Ok(()),
    }
}

fn database(text: &str) -> Result<u32> {
    text.parse().map_err(|_| Error::config("the database must be a number, from 0 up"))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| Error::config("a percent-encoded part is not UTF-8"))?.into_owned())
}
