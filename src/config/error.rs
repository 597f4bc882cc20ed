//! Why a config was refused, and where.

use std::fmt;

/// Why a config was refused. It displays as the place and then the message.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigError {
    /// The field that is at fault.
    pub path: JsonPath,
    /// What was found and what is allowed.
    pub message: String,
    /// Line and column, from 1, where the text itself is at fault.
    pub position: Option<(usize, usize)>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.position {
            Some((line, column)) if self.path.0.is_empty() => {
                write!(f, "line {line}, column {column}: {}", self.message)
            }
            _ => write!(f, "{}: {}", self.path, self.message),
        }
    }
}

impl std::error::Error for ConfigError {}

/// A place in the config, shown like `routes[2].limits[0].quota`.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct JsonPath(pub Vec<Step>);

/// One step of a [`JsonPath`].
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Step {
    /// Into a member of an object.
    Key(String),
    /// Into an element of a list.
    Index(usize),
}

impl JsonPath {
    /// The path to the member `key` of the object here.
    pub fn key(&self, key: &str) -> Self {
        Self([&self.0[..], &[Step::Key(key.to_owned())]].concat())
    }

    /// The path to the element `index` of the list here.
    pub fn index(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Index(index)]].concat())
    }

    /// Out of line, as a copy for each refusal would add kilobytes to the module.
    #[inline(never)]
    pub(super) fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError { path: self.clone(), message: message.into(), position: None }
    }

    /// Refuses a name that stands for nothing.
    pub(super) fn unknown<'a>(
        &self,
        kind: &str,
        found: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> ConfigError {
        self.unknown_among(kind, found, &known.collect::<Vec<_>>())
    }

    #[inline(never)]
    fn unknown_among(&self, kind: &str, found: &str, known: &[&str]) -> ConfigError {
        let allowed = match known.len() {
            0 => "none is defined".to_owned(),
            1..=LISTED => format!("allowed: {}", known.join(", ")),
            all => format!("allowed: {} and {} more", known[..LISTED].join(", "), all - LISTED),
        };
        self.error(format!("unknown {kind} \"{found}\"; {allowed}{}", suggestion(found, known)))
    }
}

/// The most names that one message lists.
const LISTED: usize = 40;

/// Points to the name that `found` is probably a misspelling of, if there is one.
fn suggestion(found: &str, known: &[&str]) -> String {
    let found = found.to_ascii_lowercase();
    let scored = known.iter().map(|name| (strsim::jaro(&found, &name.to_ascii_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.75 => format!("; did you mean \"{name}\"?"),
        _ => String::new(),
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("top level");
        }
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Key(key) if depth == 0 => f.write_str(key),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Index(index) => write!(f, "[{index}]"),
        })
    }
}
