//! What else a request's method and path may mean to the application.
//!
//! Frameworks disagree on which spellings reach a handler, and the filter cannot know which one it
//! protects. So it tries each framework's quirks, alone and together.

use std::collections::BTreeSet;
use std::rc::Rc;

use percent_encoding::percent_decode;

use super::{Head, Pattern, form, path};
use crate::headers::{cut, items};

/// The dots of a segment at which a format may start. It bounds the work for a path full of dots, and
/// a client gains nothing by more: those before the format are a part of the resource's name.
const MAX_DOTS: usize = 16;

/// A route that a request may stand for, besides the one that it matches as written.
#[derive(Debug)]
pub struct Respelling {
    /// The route's index.
    pub route: usize,
    pub pattern: Option<Rc<Pattern>>,
    /// The path as it was read for this route.
    pub path: Vec<u8>,
}

/// A quick test that most real paths pass: no framework reads them in another way.
pub(super) fn is_unambiguous(sent: &[u8]) -> bool {
    let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'/' | b'-' | b'_');
    sent.iter().all(is_plain)
}

/// The paths, at most 32, that a router may make of `sent`.
pub(super) fn paths(sent: &[u8]) -> Vec<Vec<u8>> {
    type Quirk = fn(&[u8]) -> Vec<u8>;
    // The order matters: each quirk also acts on the results of those above it.
    let quirks: [Quirk; 5] = [
        // Servlet containers drop `;parameters`.
        |path| join(path::segments(path).map(|segment| cut(segment, b';').0)),
        // WSGI and ASGI servers decode before they split.
        |path| split_at(path, &[b"%2F"]),
        // To IIS and to WHATWG URL parsers a backslash is a slash.
        |path| split_at(path, &[b"\\", b"%5C"]),
        // Starlette's patterns let a final line break by, and Spring trims.
        |path| join(path::segments(path).map(trim)),
        // Express and Flask leave dot segments as they are. Others resolve them.
        |path| path::normalise(path).into_owned(),
    ];
    let mut decoded = Vec::with_capacity(sent.len());
    path::decode(sent, &mut decoded);
    let mut paths = vec![join(path::segments(&decoded))];
    for quirk in quirks {
        for index in 0..paths.len() {
            let path = quirk(&paths[index]);
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
    }
    paths
}

/// Rails and older Spring route `/sessions.json` as `/sessions`.
pub(super) fn without_format(path: &[u8]) -> Option<&[u8]> {
    let start = memchr::memrchr(b'/', path)? + 2;
    Some(&path[..start + memchr::memchr(b'.', path.get(start..)?)?])
}

/// The same for a last segment that must end in one of the folded `suffixes`: a stem for each that it
/// has before a dot. The parameter may have dots too, so `/jobs/a.b:cancel.json` is `/jobs/a.b:cancel`.
pub(super) fn without_format_after<'a>(
    path: &'a [u8],
    suffixes: &BTreeSet<Vec<u8>>,
) -> Vec<&'a [u8]> {
    if suffixes.is_empty() {
        return Vec::new();
    }
    let start = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
    let folded = fold(&path[start..]);
    // Folding moves the dots, but keeps their number.
    let dots = |segment| memchr::memchr_iter(b'.', segment).take(MAX_DOTS);
    let stem = |suffix: &Vec<u8>| {
        let is_end = |dot: usize| dot > suffix.len() && folded[..dot].ends_with(suffix);
        let (_, dot) = dots(&folded).zip(dots(&path[start..])).find(|(dot, _)| is_end(*dot))?;
        Some(&path[..start + dot])
    };
    suffixes.iter().filter_map(stem).collect()
}

/// Whether `suffix` is one that an API's clients ask for, rather than the end of a name.
pub(super) fn is_usual_format(suffix: &[u8]) -> bool {
    [".", ".json", ".xml", ".html"].iter().any(|it| suffix.eq_ignore_ascii_case(it.as_bytes()))
}

/// A literal segment as the most lenient router compares it: decoded, and in one case.
pub(super) fn fold(segment: &[u8]) -> Vec<u8> {
    match String::from_utf8(percent_decode(segment).collect()) {
        Ok(text) => text.to_lowercase().into_bytes(),
        Err(other) => other.as_bytes().to_ascii_lowercase(),
    }
}

/// The methods that the request asks to be taken for, by header or by query.
pub(super) fn method_overrides(head: &Head) -> impl Iterator<Item = Vec<u8>> {
    const HEADERS: [&[u8]; 3] = [b"x-http-method-override", b"x-http-method", b"x-method-override"];
    let lines = head.headers.iter().filter(|(name, _)| HEADERS.contains(name));
    let by_header = lines.flat_map(|(_, line)| items(line, b',')).map(<[u8]>::to_ascii_uppercase);
    let by_query = form::values(head.query(), "_method").map(|it| it.to_ascii_uppercase());
    by_header.chain(by_query).filter(|method| !method.is_empty())
}

fn trim(mut segment: &[u8]) -> &[u8] {
    while let [b'%', b'0', _, rest @ ..] | [b'%', b'2', b'0', rest @ ..] = segment {
        segment = rest;
    }
    while let [rest @ .., b'%', b'0', _] | [rest @ .., b'%', b'2', b'0'] = segment {
        segment = rest;
    }
    segment
}

fn split_at(mut path: &[u8], separators: &[&[u8]]) -> Vec<u8> {
    let mut split = Vec::with_capacity(path.len());
    while let [first, rest @ ..] = path {
        let after =
            separators.iter().find(|it| it[0] == *first).and_then(|it| path.strip_prefix(*it));
        split.push(if after.is_some() { b'/' } else { *first });
        path = after.unwrap_or(rest);
    }
    join(path::segments(&split))
}

fn join<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut path = Vec::with_capacity(64);
    for segment in segments.filter(|segment| !segment.is_empty()) {
        path.push(b'/');
        path.extend_from_slice(segment);
    }
    if path.is_empty() {
        path.push(b'/');
    }
    path
}
