//! One spelling for each path. Looser readings are in `respelling`.
//!
//! Part of the stored format: records and identities hold hashes of the normalised path.

use std::borrow::Cow;

/// Decodes the escapes that change nothing, resolves dot segments, and drops doubled and trailing
/// slashes. Reserved characters stay escaped: `%2F` is not a separator.
pub fn normalise(path: &[u8]) -> Cow<'_, [u8]> {
    if is_plain(path) {
        return Cow::Borrowed(path);
    }
    let mut normal = Vec::with_capacity(path.len());
    for segment in segments(path) {
        let start = normal.len();
        normal.push(b'/');
        decode(segment, &mut normal);
        match &normal[start..] {
            b"/." => normal.truncate(start),
            b"/.." => normal.truncate(memchr::memrchr(b'/', &normal[..start]).unwrap_or(0)),
            _ => {}
        }
    }
    if normal.is_empty() {
        normal.push(b'/');
    }
    Cow::Owned(normal)
}

pub fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty())
}

/// A quick test that nearly every real path passes.
fn is_plain(path: &[u8]) -> bool {
    let suspect = |pair: &[u8]| matches!(pair, [_, b'%'] | [b'/', b'/' | b'.']);
    path == b"/"
        || (path.starts_with(b"/") && !path.ends_with(b"/") && !path.windows(2).any(suspect))
}

/// Appends `segment` to `out`, with unreserved bytes decoded and other escapes in upper case.
pub(super) fn decode(mut segment: &[u8], out: &mut Vec<u8>) {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    while let [first, rest @ ..] = segment {
        segment = rest;
        if let (b'%', [high, low, after @ ..]) = (first, rest)
            && let Some(byte) =
                digit(high).zip(digit(low)).map(|(high, low)| (high * 16 + low) as u8)
        {
            segment = after;
            if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || !byte.is_ascii() {
                out.push(byte);
            } else {
                out.extend([b'%', high.to_ascii_uppercase(), low.to_ascii_uppercase()]);
            }
        } else if *first == b'%' {
            // Left bare, it could form a new escape with the bytes decoded after it.
            out.extend(b"%25");
        } else {
            out.push(*first);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_has_one_normal_form() {
        for (sent, normal) in [
            ("/v1/login", "/v1/login"),
            ("/v1//login/", "/v1/login"),
            ("/v1/./x/../%6Cogin", "/v1/login"),
            ("/v1/x/%2e%2E/login", "/v1/login"),
            ("/../..", "/"),
            ("", "/"),
            ("/a%2fb", "/a%2Fb"),
            ("/caf%C3%A9", "/café"),
            ("/.well-known/x", "/.well-known/x"),
            ("/100%", "/100%25"),
            ("/%%36%31", "/%2561"),
        ] {
            assert_eq!(normalise(sent.as_bytes()), normal.as_bytes(), "{sent}");
        }
    }
}
