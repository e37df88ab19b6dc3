//! What a search index covers.

use super::query::has_any;
use crate::codec::{Arg, ArgList, Args};
use crate::commands::encode::{Counted, Maybe, Refused, Required, flag, named};

/// The documents and the fields of an index, for [`ft_create`](super::SearchCommands::ft_create).
/// Needs the `modules` feature.
#[derive(Clone, Debug)]
#[must_use]
pub struct Schema {
    kind: &'static str,
    prefixes: ArgList,
    language: Option<String>,
    stop_words: Option<ArgList>,
    fields: ArgList,
    last_field: Option<SchemaField>,
}

impl Schema {
    /// An index of hashes.
    pub fn of_hashes() -> Self {
        Self {
            kind: "HASH",
            prefixes: ArgList::new(),
            language: None,
            stop_words: None,
            fields: ArgList::new(),
            last_field: None,
        }
    }

    /// An index of JSON documents. Each field needs its [`path`](SchemaField::path).
    pub fn of_json() -> Self {
        Self { kind: "JSON", ..Self::of_hashes() }
    }

    /// Covers the keys that start with `prefix`. Each call adds one, and with none it covers all
    /// keys.
    pub fn prefix(mut self, prefix: impl Arg) -> Self {
        self.prefixes.push(prefix);
        self
    }

    /// The language whose word forms count as one, such as `german`. The default is English.
    pub fn language(self, language: &str) -> Self {
        Self { language: Some(language.into()), ..self }
    }

    /// The words that are too common to be indexed, instead of the English ones. Pass `()` for
    /// none.
    pub fn stop_words(self, words: impl Args) -> Self {
        Self { stop_words: Some(ArgList::from_iter([words])), ..self }
    }

    /// Adds a field. An index needs at least one.
    ///
    /// The server takes a field that is named like an option of the one before it for that option,
    /// as `weight` after a text field. That is [`Misuse`](crate::ErrorKind::Misuse), so add such a
    /// field first.
    pub fn field(mut self, field: SchemaField) -> Self {
        let first_word = field.path.as_ref().unwrap_or(&field.name);
        let earlier = self.last_field.replace(field.clone());
        if earlier.is_some_and(|earlier| earlier.takes_option(first_word)) {
            self.fields.push(Refused(format!(
                "the server would take the field `{first_word}` for an option of the field before \
                 it: add it first, or with `ft_alter`"
            )));
        }
        self.fields.push(field.args());
        self
    }

    pub(super) fn args(&self) -> impl Args {
        (
            (
                "ON",
                self.kind,
                named("PREFIX", has_any(&self.prefixes).then_some(Counted(&self.prefixes, 1))),
            ),
            named("LANGUAGE", self.language.as_deref()),
            named("STOPWORDS", self.stop_words.as_ref().map(|words| Counted(words, 1))),
            ("SCHEMA", Required(&self.fields)),
        )
    }
}

/// One field of a [`Schema`]. The server refuses a setting that is not for its kind. Needs the
/// `modules` feature.
#[derive(Clone, Debug)]
#[must_use]
pub struct SchemaField {
    name: String,
    path: Option<String>,
    kind: &'static str,
    /// The field's options. For a vector they follow its algorithm and their own count.
    settings: ArgList,
    algorithm: Option<&'static str>,
    is_sortable: bool,
}

impl SchemaField {
    fn new(name: &str, kind: &'static str) -> Self {
        Self {
            name: name.into(),
            path: None,
            kind,
            settings: ArgList::new(),
            algorithm: None,
            is_sortable: false,
        }
    }

    /// Words, which `@name:word` finds in any of their forms.
    pub fn text(name: &str) -> Self {
        Self::new(name, "TEXT")
    }

    /// Exact values, which `@name:{value}` finds. In a hash, commas separate them.
    pub fn tag(name: &str) -> Self {
        Self::new(name, "TAG")
    }

    /// A number, which `@name:[low high]` finds.
    pub fn numeric(name: &str) -> Self {
        Self::new(name, "NUMERIC")
    }

    /// A place as `longitude,latitude`, which `@name:[longitude latitude radius km]` finds.
    pub fn geo(name: &str) -> Self {
        Self::new(name, "GEO")
    }

    /// A vector of so many `f32`, which [`Query::nearest`](super::Query::nearest) finds through a
    /// graph (`HNSW`). In a hash it is a [`Vector`](crate::commands::Vector).
    pub fn vector(name: &str, dimensions: u64, distance: Distance) -> Self {
        let settings = ("TYPE", "FLOAT32", "DIM", dimensions, "DISTANCE_METRIC", distance.word());
        Self { algorithm: Some("HNSW"), ..Self::new(name, "VECTOR") }.with(settings)
    }

    /// Where the value is, if not in a hash field of this name: a JSONPath, or another hash field.
    pub fn path(self, path: &str) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Makes sorting by it fast, at the cost of memory.
    pub fn sortable(self) -> Self {
        Self { is_sortable: true, ..self }
    }

    /// Lets `ismissing(@name)` find the documents without it (`INDEXMISSING`). It is not for a
    /// vector.
    pub fn index_missing(self) -> Self {
        self.with("INDEXMISSING")
    }

    /// For text and tags: lets a query find an empty value (`INDEXEMPTY`).
    pub fn index_empty(self) -> Self {
        self.with("INDEXEMPTY")
    }

    /// For text: how much a match counts towards the score. The default is 1.
    pub fn weight(self, weight: f64) -> Self {
        self.with(("WEIGHT", weight))
    }

    /// For text: other forms of a word don't match (`NOSTEM`).
    pub fn unstemmed(self) -> Self {
        self.with("NOSTEM")
    }

    /// For tags: what separates them.
    pub fn separator(self, separator: char) -> Self {
        self.with(("SEPARATOR", separator.to_string()))
    }

    /// For tags: letter case counts.
    pub fn case_sensitive(self) -> Self {
        self.with("CASESENSITIVE")
    }

    /// For a vector: a query compares with every one, which is exact and slow (`FLAT`).
    pub fn exact(self) -> Self {
        Self { algorithm: self.algorithm.and(Some("FLAT")), ..self }
    }

    /// For a vector: how many neighbours each is linked to (`M`).
    pub fn links(self, count: u64) -> Self {
        self.with(("M", count))
    }

    /// For a vector: how many candidates are tried when it is linked (`EF_CONSTRUCTION`).
    pub fn effort(self, candidates: u64) -> Self {
        self.with(("EF_CONSTRUCTION", candidates))
    }

    fn with(mut self, setting: impl Args) -> Self {
        self.settings.push(setting);
        self
    }

    /// Whether the server would read `word` as more of this field, if it came next.
    fn takes_option(&self, word: &str) -> bool {
        let options = match self.kind {
            _ if self.is_sortable => "sortable unf noindex",
            "TEXT" => {
                "nostem weight phonetic withsuffixtrie indexempty indexmissing sortable noindex"
            }
            "TAG" => {
                "separator casesensitive withsuffixtrie indexempty indexmissing sortable noindex"
            }
            "VECTOR" => "indexmissing",
            _ => "indexmissing sortable noindex",
        };
        options.split(' ').any(|option| option.eq_ignore_ascii_case(word))
    }

    pub(super) fn args(self) -> impl Args {
        let path = self.path.map(|path| (path, "AS"));
        let algorithm = self.algorithm.map(|algorithm| (algorithm, self.settings.len()));
        (
            Maybe(path),
            self.name,
            self.kind,
            Maybe(algorithm),
            self.settings,
            flag(self.is_sortable, "SORTABLE"),
        )
    }
}

/// How far apart two vectors are. Less is nearer. Needs the `modules` feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distance {
    /// 1 less the cosine of their angle.
    Cosine,
    /// The square of the straight line between them.
    SquaredEuclidean,
    /// 1 less their inner product.
    InnerProduct,
}

impl Distance {
    fn word(self) -> &'static str {
        match self {
            Self::Cosine => "COSINE",
            Self::SquaredEuclidean => "L2",
            Self::InnerProduct => "IP",
        }
    }
}
