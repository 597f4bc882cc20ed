//! Finds the values at several pointers in one pass over a JSON document.

use std::fmt;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::field::Field;

pub(super) const BROKEN: &str = "the body is not valid JSON";
pub(super) const NOT_SCALAR: &str = "it must be a string, a number or a boolean";
/// A detour is a step that only a lenient application takes, such as into an array or a string
/// where the pointer expects an object.
const MAX_DETOURS: u8 = 4;

/// A pointer, part of the way down.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    pointer_index: usize,
    /// The tokens that are still to follow.
    tokens: &'a [String],
    /// After a detour, what it finds is an alternative.
    detours: u8,
    /// The element of a batch that it has entered.
    element: Option<usize>,
    /// Whether every name so far was in the very case that the pointer has.
    is_exact: bool,
}

/// Adds what the object or array `text` has at each of `pointers` to the same place in `found`.
pub(super) fn search<'a>(
    text: &str,
    pointers: impl Iterator<Item = &'a [String]>,
    found: &mut [Field],
) -> Result<(), &'static str> {
    let start = |(pointer_index, tokens)| Cursor {
        pointer_index,
        tokens,
        detours: 0,
        element: None,
        is_exact: true,
    };
    descend(text, &pointers.enumerate().map(start).collect::<Vec<_>>(), found)
}

/// Recurses only as deep as the pointers. Skipping a raw value takes no stack, however it nests.
fn descend(text: &str, cursors: &[Cursor], found: &mut [Field]) -> Result<(), &'static str> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let walked = parser.deserialize_any(Children { cursors, found });
    walked.and_then(|()| parser.end()).map_err(|_| BROKEN)
}

fn visit<'a>(value: &str, cursors: impl Iterator<Item = Cursor<'a>>, found: &mut [Field]) {
    let (arrived, onward): (Vec<_>, Vec<_>) = cursors.partition(|it| it.tokens.is_empty());
    for cursor in arrived {
        cursor.report(scalar(value), found);
    }
    if onward.is_empty() {
        return;
    }
    if value.starts_with(['{', '[']) {
        if let Err(why) = descend(value, &onward, found) {
            for cursor in &onward {
                cursor.report(Err(why), found);
            }
        }
    } else if value.starts_with('"')
        && value.contains('{')
        && let Ok(inner) = serde_json::from_str::<String>(value)
    {
        // GraphQL servers take `variables` as a string of JSON too. Most strings are not that.
        _ = descend(&inner, &onward.iter().filter_map(Cursor::detour).collect::<Vec<_>>(), found);
    }
}

impl Cursor<'_> {
    fn detour(&self) -> Option<Self> {
        (self.detours < MAX_DETOURS).then(|| Self { detours: self.detours + 1, ..*self })
    }

    fn report(&self, value: Result<Vec<u8>, &'static str>, found: &mut [Field]) {
        let whole = &mut found[self.pointer_index];
        let found = match self.element {
            Some(index) => whole.element(index),
            None => Some(whole),
        };
        let Some(found) = found else { return };
        match (self.detours, value) {
            (0, Ok(value)) => {
                found.has_exact_name |= self.is_exact;
                found.add(value);
            }
            (0, Err(why)) => found.fault = Some(why),
            (_, Ok(value)) => found.alternatives.add(&value),
            (_, Err(why)) => found.alternatives.fault = Some(why),
        }
    }

    fn enter_member(&self, name: &str) -> Option<Self> {
        let (token, tokens) = self.tokens.split_first()?;
        // Go's and .NET's decoders match member names in any case. To Go, the long s and the
        // Kelvin sign are cases of s and k.
        if name.eq_ignore_ascii_case(token) {
            return Some(Self { tokens, is_exact: self.is_exact && name == token, ..*self });
        }
        let fold = |text: &str| text.replace('\u{17f}', "s").to_lowercase();
        if !name.is_ascii() && fold(name) == fold(token) {
            return Self { tokens, ..*self }.detour();
        }
        None
    }

    fn enter_element(&self, index: usize, value: &str, found: &mut [Field]) -> Option<Self> {
        let (token, tokens) = self.tokens.split_first()?;
        match token.parse::<usize>() {
            Ok(wanted) => (wanted == index).then_some(Self { tokens, ..*self }),
            // An array where an object belongs may be a batch of them.
            Err(_) if self.element.is_none() && value.starts_with(['{', '[']) => {
                found[self.pointer_index].batch_len += 1;
                Some(Self { element: Some(index), ..*self })
            }
            Err(_) => self.detour(),
        }
    }
}

/// Moves the cursors into each member of an object, or each element of an array.
struct Children<'a> {
    cursors: &'a [Cursor<'a>],
    found: &'a mut [Field],
}

impl<'de, 'a> Visitor<'de> for Children<'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            let entered = self.cursors.iter().filter_map(|cursor| cursor.enter_member(&name));
            visit(value.get(), entered, self.found);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(element) = elements.next_element::<&RawValue>()? {
            let enter =
                |cursor: &Cursor<'a>| cursor.enter_element(index, element.get(), self.found);
            let entered: Vec<_> = self.cursors.iter().filter_map(enter).collect();
            visit(element.get(), entered.into_iter(), self.found);
            index += 1;
        }
        Ok(())
    }
}

/// A JSON scalar as text, so that `7`, `7.0` and `"7"` are one identity. Part of the stored
/// format: identities hold this text.
pub fn scalar(json: &str) -> Result<Vec<u8>, &'static str> {
    let text = match json.as_bytes() {
        [b'{' | b'[', ..] => return Err(NOT_SCALAR),
        [b'"', ..] => serde_json::from_str(json).map_err(|_| BROKEN)?,
        b"null" => String::new(),
        b"true" | b"false" => json.to_owned(),
        _ if json.contains(['e', 'E']) => json.parse::<f64>().map_err(|_| BROKEN)?.to_string(),
        // Digits are kept as written: a double would merge large ids.
        _ if json.contains('.') => json.trim_end_matches('0').trim_end_matches('.').to_owned(),
        _ => json.to_owned(),
    };
    Ok(text.into_bytes())
}
