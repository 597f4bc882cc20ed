//! Reads and checks the key that a client sent.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use crate::request::only;

pub(super) const SENT_TWICE: &str = "was sent more than once, with different values";

/// What a valid key looks like: a config's `idempotency.key`.
#[derive(Debug)]
pub struct KeyFormat {
    pub length: RangeInclusive<usize>,
    pub charset: Charset,
    pub first_charset: Option<Charset>,
}

/// A set of printable ASCII characters, written like `A-Za-z0-9_.:-`.
#[derive(Clone, Debug)]
pub struct Charset {
    /// One bit for each ASCII code.
    members: u128,
    description: String,
}

impl Charset {
    pub fn printable() -> Self {
        Self { members: span(b' ', b'~'), description: "printable ASCII".to_owned() }
    }

    /// Takes the brackets of a regular expression's class too.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let (mut rest, mut members) = (text.as_bytes(), 0);
        loop {
            let (first, last);
            (first, last, rest) = match rest {
                [] => {
                    return (members != 0)
                        .then(|| Self { members, description: format!("[{text}]") });
                }
                // Not a class such as \w, which would quietly mean two characters.
                [b'\\', next, ..] if next.is_ascii_alphanumeric() => return None,
                [b'\\', escaped, rest @ ..] => (*escaped, *escaped, rest),
                [first, b'-', last, rest @ ..] => (*first, *last, rest),
                [single, rest @ ..] => (*single, *single, rest),
            };
            if first < b' ' || first > last || last > b'~' {
                return None;
            }
            members |= span(first, last);
        }
    }

    /// The set as written, in brackets.
    pub fn description(&self) -> &str {
        &self.description
    }

    pub fn contains(&self, byte: u8) -> bool {
        byte.is_ascii() && self.members >> byte & 1 == 1
    }
}

/// The bits of the characters from `first` to `last`.
fn span(first: u8, last: u8) -> u128 {
    (first..=last).fold(0, |members, byte| members | 1 << byte)
}

impl KeyFormat {
    /// The key among a header's values, or the end of a sentence that says what is wrong with it.
    pub fn read<'a>(
        &self,
        values: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Option<Cow<'a, [u8]>>, String> {
        let key = only(values.map(|value| unquoted(value.trim_ascii())));
        let Some(key) = key.map_err(|_| SENT_TWICE)? else {
            return Ok(None);
        };
        if !key.iter().all(|byte| self.charset.contains(*byte)) {
            return Err(format!("may hold only {} characters", self.charset.description));
        }
        if !self.length.contains(&key.len()) {
            let (min, max) = (self.length.start(), self.length.end());
            return Err(format!("must have {min} to {max} characters, and has {}", key.len()));
        }
        match &self.first_charset {
            Some(allowed) if !key.first().is_some_and(|first| allowed.contains(*first)) => {
                Err(format!("must start with one of {}", allowed.description))
            }
            _ => Ok(Some(key)),
        }
    }
}

/// The IETF draft sends a key as a structured-field string. Anything else is a bare key.
fn unquoted(value: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', inner @ .., b'"'] = value else { return value.into() };
    let (mut rest, mut key) = (inner, Vec::with_capacity(inner.len()));
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return key.into(),
            [b'\\', escaped @ (b'"' | b'\\'), rest @ ..] => (*escaped, rest),
            [b'"' | b'\\', ..] => return value.into(),
            [plain, rest @ ..] => (*plain, rest),
        };
        key.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(charset: &str, values: &[&str]) -> Result<String, String> {
        let format = KeyFormat {
            length: 1..=8,
            charset: Charset::parse(charset).unwrap(),
            first_charset: None,
        };
        let key = format.read(values.iter().map(|value| value.as_bytes()))?;
        Ok(String::from_utf8(key.unwrap().into_owned()).unwrap())
    }

    #[test]
    fn a_quoted_key_is_the_bare_key() {
        assert_eq!(read(" -~", &[r#""a\"b""#, r#"a"b"#]).unwrap(), r#"a"b"#);
        assert_eq!(read(" -~", &[r#""a"b""#]).unwrap(), r#""a"b""#);
    }

    #[test]
    fn a_hyphen_at_the_end_of_a_set_is_itself() {
        assert_eq!(read("[a-c_.-]", &["a-b_."]).unwrap(), "a-b_.");
        assert_eq!(read("a-c_.-", &["d"]).unwrap_err(), "may hold only [a-c_.-] characters");
    }

    #[test]
    fn a_set_that_is_empty_backwards_or_not_ascii_is_refused() {
        for text in ["", "z-a", "é", r"\w"] {
            assert!(Charset::parse(text).is_none(), "{text}");
        }
    }
}
