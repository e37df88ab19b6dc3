//! The arguments that a mock expects. Those of a `HashMap` or a `HashSet` may come in any order.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter::Peekable;
use std::ops::Range;

use crate::codec::{Args, ArgsWriter, Mark, Words};
use crate::error::Result;

#[derive(Debug)]
pub(super) struct Pattern {
    pub words: Vec<Vec<u8>>,
    whole: Run,
}

/// Consecutive arguments. They must come in order, except inside the sets among them.
#[derive(Debug)]
struct Run {
    places: Range<usize>,
    sets: Vec<Set>,
}

/// Runs that may come in any order.
#[derive(Debug)]
struct Set {
    places: Range<usize>,
    items: Vec<Run>,
}

type Marks = Peekable<std::vec::IntoIter<(Mark, usize)>>;

impl Pattern {
    pub fn new(args: impl Args) -> Result<Self> {
        let mut encoded = Vec::new();
        let mut marks = Vec::new();
        args.write_args(&mut ArgsWriter::marking(&mut encoded, &mut marks))?;
        let words = Vec::from_iter(Words::new(&encoded).map(Vec::from));
        let whole = Run::read(0, words.len(), &mut marks.into_iter().peekable());
        Ok(Self { words, whole })
    }

    pub fn matches(&self, args: &[Vec<u8>]) -> bool {
        args.len() == self.words.len() && self.run_matches(&self.whole, args)
    }

    /// `args` is as long as `run`.
    fn run_matches(&self, run: &Run, args: &[Vec<u8>]) -> bool {
        let got = |places: &Range<usize>| &args[places.start - run.places.start..][..places.len()];
        let mut next = run.places.start;
        for set in &run.sets {
            let before = next..set.places.start;
            if got(&before) != &self.words[before] || !self.set_matches(set, got(&set.places)) {
                return false;
            }
            next = set.places.end;
        }
        let rest = next..run.places.end;
        got(&rest) == &self.words[rest]
    }

    /// Takes the longest item that fits, again and again. Items are looked up by their first word,
    /// unless that can vary.
    fn set_matches(&self, set: &Set, mut args: &[Vec<u8>]) -> bool {
        let mut left: HashMap<Option<&[u8]>, Vec<&Run>> = HashMap::new();
        for item in set.items.iter().filter(|item| !item.places.is_empty()) {
            let is_fixed = item.sets.first().is_none_or(|set| set.places.start > item.places.start);
            let first = is_fixed.then(|| &self.words[item.places.start][..]);
            left.entry(first).or_default().push(item);
        }
        left.values_mut().for_each(|items| items.sort_by_key(|item| Reverse(item.places.len())));
        while let Some(first) = args.first() {
            let fits = |item: &&Run| {
                args.get(..item.places.len()).is_some_and(|args| self.run_matches(item, args))
            };
            let taken = [Some(&first[..]), None].into_iter().find_map(|first| {
                let items = left.get_mut(&first)?;
                Some(items.remove(items.iter().position(fits)?))
            });
            let Some(item) = taken else { return false };
            args = &args[item.places.len()..];
        }
        true
    }
}

impl Run {
    /// Reads a run, with the sets inside it. It ends at the next mark of an enclosing set, or else
    /// at `end`.
    fn read(start: usize, end: usize, marks: &mut Marks) -> Self {
        let mut sets = Vec::new();
        while let Some((_, opened)) = marks.next_if(|(mark, _)| *mark == Mark::Open) {
            let mut items = Vec::new();
            while let Some((_, start)) = marks.next_if(|(mark, _)| *mark == Mark::Item) {
                items.push(Self::read(start, end, marks));
            }
            sets.push(Set {
                places: opened..marks.next().map_or(end, |(_, closed)| closed),
                items,
            });
        }
        Self { places: start..marks.peek().map_or(end, |&(_, next)| next), sets }
    }
}
