//! Multipart bodies: their boundary and their fields.

use memchr::memmem;

use super::charset::Charset;
use super::parameters::{Malformed, Parameterized};
use crate::headers::{Headers, cut, items, unquote};

/// The boundary that a fingerprint leaves out. Stored fingerprints depend on this lenient reading,
/// so it is no guide to a body's fields. RFC 2046 allows 70 bytes; some clients send more.
pub fn boundary(headers: &Headers) -> Option<&[u8]> {
    if !headers.content_type_is("multipart/") {
        return None;
    }
    let content_type = headers.get("content-type")?;
    let mut pairs = items(content_type, b';').map(|item| cut(item, b'='));
    let (_, value) = pairs.find(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(b"boundary"))?;
    Some(unquote(value.trim_ascii())).filter(|boundary| (1..=256).contains(&boundary.len()))
}

/// What stands between two parts. The first one may lack the line break.
pub fn delimiter(boundary: &[u8]) -> Vec<u8> {
    [b"\r\n--", boundary].concat()
}

/// The contents of each part called `name`; `None` if the body is broken.
pub fn values<'a>(body: &'a [u8], boundary: &[u8], name: &str) -> Option<Vec<&'a [u8]>> {
    let mut found = Vec::new();
    let collect = |part: Part<'a>| {
        if part.name == name.as_bytes() {
            found.push(part.content);
        }
    };
    for_each_part(body, boundary, boundary, collect).ok().map(|()| found)
}

pub(super) struct Part<'a> {
    pub name: Vec<u8>,
    pub content: &'a [u8],
    /// Or why the content is not the value.
    pub charset: Result<Option<Charset>, &'static str>,
}

const BROKEN: &str = "the multipart body is broken";
const MALFORMED: &str = "a part's Content-Disposition is malformed, or lacks one plain name";

/// Visits each named part. `shortest` is the least of the boundary that any parser looks for.
pub(super) fn for_each_part<'a>(
    body: &'a [u8],
    boundary: &[u8],
    shortest: &[u8],
    mut visit: impl FnMut(Part<'a>),
) -> Result<(), &'static str> {
    split(body, boundary, shortest, &mut |part| {
        if let Some(named) = parse_part(part)? {
            visit(named);
        }
        Ok(())
    })
}

/// Each part's name, and the whole part with its headers. `None` unless every part has a name.
pub(super) fn named_parts<'a>(body: &'a [u8], boundary: &[u8]) -> Option<Vec<(Vec<u8>, &'a [u8])>> {
    let mut parts = Vec::new();
    let result = split(body, boundary, boundary, &mut |part| {
        parts.push((parse_part(part)?.ok_or(MALFORMED)?.name, part));
        Ok(())
    });
    result.ok().map(|()| parts)
}

fn split<'a>(
    body: &'a [u8],
    boundary: &[u8],
    shortest: &[u8],
    visit: &mut dyn FnMut(&'a [u8]) -> Result<(), &'static str>,
) -> Result<(), &'static str> {
    let delimiter = delimiter(boundary);
    let finder = memmem::Finder::new(&delimiter);
    let dashed = [b"--", shortest].concat();
    let dashed_boundary = memmem::Finder::new(&dashed);
    let start = if body.starts_with(&delimiter[2..]) {
        delimiter.len() - 2
    } else {
        let preamble = finder.find(body).ok_or(BROKEN)?;
        if dashed_boundary.find(&body[..preamble]).is_some() {
            return Err(BROKEN);
        }
        preamble + delimiter.len()
    };
    let mut rest = &body[start..];
    while !rest.starts_with(b"--") {
        let end = finder.find(rest).ok_or(BROKEN)?;
        let part = rest[..end].strip_prefix(b"\r\n").ok_or(BROKEN)?;
        if has_loose_delimiter(part, &dashed_boundary) {
            return Err(BROKEN);
        }
        visit(part)?;
        rest = &rest[end + delimiter.len()..];
    }
    // Some parsers read on after the end.
    if dashed_boundary.find(rest).is_some() { Err(BROKEN) } else { Ok(()) }
}

/// Whether a parser that takes a bare CR or LF for a line break finds another part in this one.
fn has_loose_delimiter(part: &[u8], dashed_boundary: &memmem::Finder) -> bool {
    dashed_boundary.find_iter(part).any(|at| {
        matches!(part[..at], [.., b'\r' | b'\n'])
            && part.get(at + dashed_boundary.needle().len()).is_some_and(u8::is_ascii_whitespace)
    })
}

fn parse_part(part: &[u8]) -> Result<Option<Part<'_>>, &'static str> {
    let mut slots = [httparse::EMPTY_HEADER; 16];
    let Ok(httparse::Status::Complete((length, headers))) =
        httparse::parse_headers(part, &mut slots)
    else {
        return Err(BROKEN);
    };
    let (mut name, mut charset) = (None, Ok(None));
    for header in headers {
        let is = |wanted: &str| header.name.eq_ignore_ascii_case(wanted);
        if is("content-disposition") {
            let stated = field_name(header.value).map_err(|Malformed| MALFORMED)?;
            if name.is_some() && name != stated {
                return Err(MALFORMED);
            }
            name = stated;
        } else if is("content-type") && charset == Ok(None) {
            charset = Charset::declared_in(header.value);
        } else if is("content-transfer-encoding") && !is_verbatim(header.value) {
            charset = Err("its part has a Content-Transfer-Encoding");
        }
    }
    Ok(name.map(|name| Part { name, content: &part[length..], charset }))
}

fn field_name(disposition: &[u8]) -> Result<Option<Vec<u8>>, Malformed> {
    match Parameterized::parse(disposition)?.get("name")? {
        Some(name) if name.shortest() == name.value || name.value.ends_with(b"]") => {
            Ok(Some(name.value.clone()))
        }
        Some(_) => Err(Malformed),
        None => Ok(None),
    }
}

fn is_verbatim(encoding: &[u8]) -> bool {
    ["7bit", "8bit", "binary"]
        .iter()
        .any(|it| encoding.trim_ascii().eq_ignore_ascii_case(it.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::values;

    const BODY: &[u8] = b"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"email\"\r\n\r\n--b-less\r\n\
        --b\r\ncontent-disposition: form-data; name=email\r\n\r\na@example.com\r\n--b--\r\n";

    #[test]
    fn a_field_is_found_by_its_name() {
        let body = String::from_utf8_lossy(BODY).replace("--b-less", "text");
        assert_eq!(values(body.as_bytes(), b"b", "email").unwrap(), [b"a@example.com"]);
    }

    #[test]
    fn a_stray_boundary_or_a_missing_end_is_broken() {
        assert_eq!(values(BODY, b"b", "email"), None);
        assert_eq!(
            values(b"--b\r\nContent-Disposition: form-data; name=email\r\n\r\nx", b"b", "email"),
            None
        );
    }
}
