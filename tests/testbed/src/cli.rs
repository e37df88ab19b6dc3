//! Just enough of a client to set servers up and look at them.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

/// Runs commands on a new connection, and returns the last reply with one line for each element.
pub fn run(port: u16, commands: &[&[&str]]) -> io::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(crate::PATIENCE))?;
    let mut replies = BufReader::new(stream.try_clone()?);
    let mut last = String::new();
    for command in commands {
        let words: String =
            command.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        stream.write_all(format!("*{}\r\n{words}", command.len()).as_bytes())?;
        last = read(&mut replies)?;
    }
    Ok(last)
}

fn read(replies: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    replies.read_line(&mut line)?;
    let (marker, text) = line.trim_end().split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
    match (marker, text.parse::<usize>()) {
        ("-", _) => Err(io::Error::other(text)),
        ("*", Ok(count)) => {
            Ok((0..count).map(|_| read(replies)).collect::<io::Result<Vec<_>>>()?.join("\n"))
        }
        ("$", Ok(length)) => {
            let mut bytes = vec![0; length + 2];
            replies.read_exact(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
        }
        ("*" | "$", Err(_)) => Ok(String::new()),
        _ => Ok(text.to_owned()),
    }
}
