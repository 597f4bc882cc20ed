//! One spelling for all the ways to write the same body or query, for `compare.parsed`.
//!
//! Two inputs get the same bytes only if they say the same. Part of the stored format: records hold
//! hashes of those bytes.

mod json;

use std::borrow::Cow;

use super::body::Pointer;
use super::parameters::Parameterized;
use super::{body, form, multipart};
use crate::headers::{Headers, cut};

/// How a request says that its body is written.
pub(crate) enum Syntax {
    Json,
    Form,
    Multipart { boundary: Vec<u8> },
}

impl Syntax {
    /// `None` for a body that only its bytes can stand for.
    pub(crate) fn of(headers: &Headers) -> Option<Self> {
        if body::unreadable(headers).is_some() {
            return None;
        }
        let content_type = Parameterized::parse(body::content_type(headers).ok()?).ok()?;
        match &content_type.kind.to_ascii_lowercase()[..] {
            b"" | b"application/json" | [.., b'+', b'j', b's', b'o', b'n'] => Some(Self::Json),
            b"application/x-www-form-urlencoded" => Some(Self::Form),
            b"multipart/form-data" => {
                Some(Self::Multipart { boundary: multipart::boundary(headers)?.to_vec() })
            }
            _ => None,
        }
    }

    /// The body without its parts at `ignore`. `None` if it does not parse.
    pub(crate) fn canonical(&self, body: &[u8], ignore: &[Pointer]) -> Option<Vec<u8>> {
        match self {
            Self::Json => json::canonical(body, ignore),
            // `curl -d` labels JSON as a form. Reading that as fields would decode its `+` and `%`.
            Self::Form if matches!(body.trim_ascii_start(), [b'{' | b'[', ..]) => {
                json::canonical(body, ignore)
            }
            Self::Form => Some(url_encoded(body, ignore)),
            Self::Multipart { boundary } => {
                let parts = multipart::named_parts(body, boundary)?;
                let fields = parts.into_iter().map(|(name, part)| (name.into(), Some(part.into())));
                Some(sorted(b'M', fields.collect(), ignore))
            }
        }
    }
}

/// A name, and its value unless the field has no `=`.
type Field<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

/// A form or a query.
pub(crate) fn url_encoded(text: &[u8], ignore: &[Pointer]) -> Vec<u8> {
    let fields = text.split(|byte| *byte == b'&').map(|field| {
        let (name, value) = cut(field, b'=');
        (form::decode(name), (name.len() < field.len()).then(|| form::decode(value)))
    });
    sorted(b'F', fields.collect(), ignore)
}

fn sorted(kind: u8, mut fields: Vec<Field>, ignore: &[Pointer]) -> Vec<u8> {
    for ignored in ignore.iter().map(Pointer::form_name) {
        // `/meta` covers `meta[time]` too, as it does in JSON.
        fields.retain(|(name, _)| {
            !matches!(name.strip_prefix(ignored.as_bytes()), Some([] | [b'[', ..]))
        });
    }
    let mut out = vec![kind];
    for index in order(fields.iter().map(|(name, _)| list_name(name))) {
        let (name, value) = &fields[index];
        push_text(&mut out, b'&', name);
        if let Some(value) = value {
            push_text(&mut out, b'=', value);
        }
    }
    out
}

/// The positions of `names`, sorted by name. Repeated names keep their order.
fn order<'a>(names: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = usize> {
    let mut sorted: Vec<_> = names.zip(0..).collect();
    sorted.sort_unstable();
    sorted.into_iter().map(|(_, index)| index)
}

/// Rails and PHP build one list from `a[][x]`, `a[][y]` and `a[]`, so those count as one name.
fn list_name(name: &[u8]) -> &[u8] {
    &name[..name.windows(2).position(|pair| pair == b"[]").unwrap_or(name.len())]
}

/// With its length, so that no text can pass for structure.
fn push_text(out: &mut Vec<u8>, kind: u8, text: &[u8]) {
    out.push(kind);
    out.extend_from_slice(&(text.len() as u32).to_le_bytes());
    out.extend_from_slice(text);
}
