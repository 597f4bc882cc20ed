//! From bytes to a [`Spec`], with messages that name the cause.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::node::Node;
use super::spec::Spec;
use super::{ConfigError, JsonPath};

/// The config as text, without a byte-order mark.
pub fn text(bytes: &[u8]) -> Result<&str, ConfigError> {
    let text = str::from_utf8(bytes)
        .map_err(|_| JsonPath::default().error("the config is not UTF-8; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Reads a config as written. It checks syntax, field names and types; [`parse`](super::parse)
/// checks the rest too.
pub fn read(bytes: &[u8]) -> Result<Spec, ConfigError> {
    let (text, top) = (text(bytes)?, JsonPath::default());
    if text.trim().is_empty() {
        return Err(top.error("the config is empty; the smallest one is {}"));
    }
    let value: Value = serde_json::from_str(text).map_err(|error| syntax_error(text, &error))?;
    if !value.is_object() {
        return Err(top.error("the config must be one JSON object"));
    }
    UniqueKeys(top)
        .deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(|error| syntax_error(text, &error))?;
    Spec::deserialize(Node(&value)).map_err(|error| without_secrets(*error.0))
}

/// What stands where a variable's name or a hash belongs may be the secret itself, and this message
/// is logged.
fn without_secrets(mut error: ConfigError) -> ConfigError {
    if error.path.to_string().starts_with("store.encrypt") && error.message.starts_with("found ") {
        error.message = "allowed: {\"keys_from_env\": [\"ONCEWARD_KEY_1\"]}, with the names of \
                         environment variables and never the keys themselves"
            .into();
    }
    if error.path.to_string().starts_with("operator") && error.message.starts_with("found ") {
        error.message = "allowed: {\"token_sha256\": HASH}, with the 64 hex digits that \
                         `printf %s \"$ONCEWARD_TOKEN\" | sha256sum` prints and never the token itself"
            .into();
    }
    error
}

fn syntax_error(text: &str, error: &serde_json::Error) -> ConfigError {
    let (line, column) = (error.line(), error.column());
    let at = text
        .lines()
        .nth(line.saturating_sub(1))
        .and_then(|line| line.get(column.saturating_sub(1)..));
    let offending = if error.is_syntax() { at.and_then(|rest| rest.chars().next()) } else { None };
    let message = match offending {
        Some('/' | '#') => "JSON has no comments; remove this one".to_owned(),
        Some('\'' | '“' | '”' | '‘' | '’') => {
            "JSON strings take plain double quotes".to_owned()
        }
        Some('\u{a0}') => "a no-break space stands here; use a plain one".to_owned(),
        _ => match error.to_string().replace(&format!(" at line {line} column {column}"), "").as_str() {
            "trailing comma" => "JSON allows no trailing comma; remove the one before this bracket",
            "expected value" | "expected ident" => {
                "expected a JSON value: a string in double quotes, a number, true, false, null, {...} or [...]"
            }
            other => other,
        }
        .to_owned(),
    };
    ConfigError { position: Some((line, column.max(1))), ..JsonPath::default().error(message) }
}

/// Walks a document and refuses a repeated key, of which serde_json would silently keep the last.
struct UniqueKeys(JsonPath);

impl<'de> DeserializeSeed<'de> for UniqueKeys {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let mut index = 0;
        while elements.next_element_seed(Self(self.0.index(index)))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut seen = BTreeSet::new();
        while let Some(key) = members.next_key::<String>()? {
            let path = self.0.key(&key);
            if !seen.insert(key) {
                return Err(A::Error::custom(format!("{path} is defined twice")));
            }
            members.next_value_seed(Self(path))?;
        }
        Ok(())
    }
}
