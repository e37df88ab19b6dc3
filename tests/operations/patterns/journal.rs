//! What the processes of a storm have seen, in one file and by one clock.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

pub fn micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> Self {
        Self(OpenOptions::new().create(true).append(true).open(path).unwrap())
    }

    /// A line is one write, so a kill can't cut it and another process can't split it.
    pub fn note<const N: usize>(&self, kind: &str, numbers: [u64; N]) {
        let line = format!("{kind} {}\n", numbers.map(|number| number.to_string()).join(" "));
        (&self.0).write_all(line.as_bytes()).unwrap();
    }
}

/// The numbers of each line of one kind.
pub fn read<const N: usize>(path: &Path, kind: &str) -> Vec<[u64; N]> {
    let text = fs::read_to_string(path).unwrap();
    let numbers = |line: &str| {
        let numbers = line.strip_suffix('\n')?.strip_prefix(kind)?.strip_prefix(' ')?.split(' ');
        Vec::from_iter(numbers.map(|number| number.parse().unwrap())).try_into().ok()
    };
    text.split_inclusive('\n').filter_map(numbers).collect()
}
