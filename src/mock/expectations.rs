//! What a test has told its mock, and what has come instead. There is no I/O here.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use super::pattern::Pattern;
use crate::codec::Value;
use crate::error::Result;
use crate::wait::Mutex;

/// How many bytes of an argument, and how many commands, a message shows.
const SHOWN_BYTES: usize = 200;
const SHOWN_COMMANDS: usize = 10;

pub(super) type Handler = Arc<Mutex<dyn FnMut(&[Vec<u8>]) -> Value + Send>>;

/// A command that has come.
pub(super) struct Command {
    /// In capitals.
    pub name: String,
    pub args: Vec<Vec<u8>>,
}

impl Command {
    pub fn new(name: &[u8], args: Vec<Vec<u8>>) -> Self {
        Self { name: String::from_utf8_lossy(name).to_ascii_uppercase(), args }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, &self.name, &self.args)
    }
}

/// A command that is to come.
#[derive(Debug)]
pub(super) struct Expected {
    /// In capitals.
    name: String,
    /// `None` matches any arguments.
    args: Option<Pattern>,
}

impl Expected {
    pub fn new(name: &str, args: Option<Pattern>) -> Self {
        Self { name: name.to_ascii_uppercase(), args }
    }

    fn is_met_by(&self, command: &Command) -> bool {
        self.name == command.name
            && self.args.as_ref().is_none_or(|args| args.matches(&command.args))
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.args {
            Some(args) => show(f, &self.name, &args.words),
            None => write!(f, "`{}` with any arguments", self.name),
        }
    }
}

fn show(f: &mut fmt::Formatter<'_>, name: &str, args: &[Vec<u8>]) -> fmt::Result {
    write!(f, "`{name}")?;
    for arg in args {
        write!(f, " \"{}\"", arg[..arg.len().min(SHOWN_BYTES)].escape_ascii())?;
        if arg.len() > SHOWN_BYTES {
            write!(f, "… ({} bytes)", arg.len())?;
        }
    }
    f.write_str("`")
}

pub(super) enum Action {
    Reply(Value),
    Disconnect,
    Hang,
}

#[derive(Default)]
pub(super) struct Expectations {
    pub handlers: HashMap<String, Handler>,
    awaited: VecDeque<(Expected, Action)>,
    mistakes: Vec<String>,
}

impl Expectations {
    pub fn add(&mut self, command: Result<Expected>, action: Action) {
        match command {
            Ok(command) => self.awaited.push_back((command, action)),
            Err(error) => {
                self.mistakes.push(format!("an expected command can't be encoded: {error}"))
            }
        }
    }

    /// What the command gets, if it is the one that is expected next.
    pub fn take(&mut self, command: &Command) -> Option<Action> {
        self.awaited.front().filter(|(next, _)| next.is_met_by(command))?;
        self.awaited.pop_front().map(|(_, action)| action)
    }

    /// Notes a command that nothing answers, and says what is wrong.
    pub fn refuse(&mut self, command: &Command) -> String {
        let expected =
            self.awaited.front().map_or("no more commands".into(), |(next, _)| next.to_string());
        let mistake = format!("the mock expected {expected}, and got {command}");
        self.mistakes.push(mistake.clone());
        mistake
    }

    pub fn trouble(&self) -> Option<String> {
        let missing = self.awaited.iter().map(|(command, _)| format!("{command} has not come"));
        let mut all = self.mistakes.iter().cloned().chain(missing);
        let mut shown = Vec::from_iter(all.by_ref().take(SHOWN_COMMANDS));
        shown.extend(
            Some(all.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")),
        );
        (!shown.is_empty()).then(|| shown.join("; "))
    }
}
