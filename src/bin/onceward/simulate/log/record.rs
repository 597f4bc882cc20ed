//! The filter's decision record, where a line has one.

use std::collections::BTreeMap;

use memchr::memmem;
use serde::Deserialize;

use super::Value;

const START: &str = r#"{"route":"#;

#[derive(Deserialize)]
pub(crate) struct Record {
    pub outcome: String,
    pub limits: Vec<RecordedLimit>,
    #[serde(default)]
    pub attributes: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub(crate) struct RecordedLimit {
    pub name: String,
}

impl Record {
    pub(super) fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// A text line without the record at its end, and that record. One that a client has put in
    /// a header is not at the end.
    pub(super) fn split_off(line: &str) -> (&str, Option<Self>) {
        let unquoted = line.strip_suffix('"').unwrap_or(line);
        if !unquoted.ends_with('}') {
            return (line, None);
        }
        // The first from the right may be that of `"attributes":{"route":`.
        for at in memmem::rfind_iter(unquoted.as_bytes(), START).take(2) {
            if let Some(record) = Self::parse(&unquoted[at..]) {
                let before = &line[..at];
                return (before.strip_suffix('"').unwrap_or(before).trim_end(), Some(record));
            }
        }
        (line, None)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde_json::Value as Json;
        let text = |json| match json {
            Json::Null => String::new(),
            Json::String(text) => text,
            other => other.to_string(),
        };
        Ok(match Json::deserialize(from)? {
            Json::Array(members) => Self::List(members.into_iter().map(text).collect()),
            other => Self::Text(text(other)),
        })
    }
}
