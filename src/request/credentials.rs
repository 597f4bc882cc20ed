//! Bearer tokens and cookies.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::field::Alternatives;
use super::id;
use crate::headers::{Headers, cut, items, strip_prefix_ignore_case, unquote};

/// A token for each credential, empty for another scheme's. Envoy joins repeated Authorization
/// headers with commas, which no bearer token contains.
pub(crate) fn bearer_tokens(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    let credentials = headers.all("authorization").flat_map(|line| items(line, b','));
    credentials.map(|item| match strip_prefix_ignore_case(item, "bearer") {
        Some([b' ' | b'\t', token @ ..]) => token.trim_ascii(),
        _ => &[],
    })
}

/// Many applications take the header's second word, whatever follows it.
pub(super) fn add_alternative_tokens(token: &[u8], alternatives: &mut Alternatives) {
    if token.iter().any(id::is_space) {
        alternatives.add(id::unpadded(token));
        alternatives
            .add(token.split(id::is_space).find(|word| !word.is_empty()).unwrap_or_default());
    }
}

pub(super) fn cookie_values<'a>(
    headers: &'a Headers,
    name: &str,
) -> impl Iterator<Item = Cow<'a, [u8]>> {
    let cookies = cookies(headers).map(|cookie| cut(cookie, b'='));
    let named = cookies.filter(move |(key, _)| key.trim_ascii() == name.as_bytes());
    named.map(|(_, value)| cookie_value(value))
}

/// ASP.NET ignores the case of a name and PHP decodes it. Python's parsers undo backslash escapes,
/// and one of them ends a cookie at a space.
pub(super) fn add_alternative_cookies(
    headers: &Headers,
    name: &str,
    alternatives: &mut Alternatives,
) {
    let mut consider = |cookie: &[u8]| {
        let (key, value) = cut(cookie, b'=');
        let key = percent_decode(id::unpadded(key)).map(|byte| byte.to_ascii_lowercase());
        if key.eq(name.bytes().map(|byte| byte.to_ascii_lowercase())) {
            alternatives.add(&cookie_value(value));
            let value = id::unpadded(value);
            alternatives.add(&cookie_value(value));
            if let [b'"', escaped @ .., b'"'] = value {
                alternatives.add(&cookie_value(&unescape(escaped)));
            }
        }
    };
    for cookie in cookies(headers) {
        consider(cookie);
        if cookie.contains(&b' ') {
            for word in items(cookie, b' ') {
                consider(word);
            }
        }
    }
}

fn cookies(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    headers.all("cookie").flat_map(|line| items(line, b';'))
}

fn cookie_value(sent: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(unquote(sent.trim_ascii())).into()
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    loop {
        let (byte, rest) = match text {
            [] => return plain,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'), rest)
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
        };
        plain.push(byte);
        text = rest;
    }
}
