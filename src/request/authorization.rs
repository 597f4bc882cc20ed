//! The `authorization` attribute: a credential of any scheme.

use super::field::Alternatives;
use super::id;
use crate::headers::{Headers, items};

/// Each credential that the request has, as it was sent.
pub(super) fn credentials(headers: &Headers) -> Vec<&[u8]> {
    let mut found = Vec::new();
    for line in headers.all("authorization").map(<[u8]>::trim_ascii) {
        // Envoy joins repeated headers with commas, but Digest and SigV4 have commas of their own.
        let (scheme, rest) = split(line);
        if !scheme.contains(&b',') && is_list_of_parameters(rest) {
            found.push(line);
        } else {
            found.extend(items(line, b','));
        }
    }
    found
}

/// The scheme in lower case, one space, and the rest. A lone word is a key with no scheme, and keeps
/// its case. Part of the stored format: identities hold this text.
pub(super) fn plain(credential: &[u8]) -> Vec<u8> {
    match split(credential.trim_ascii()) {
        (key, []) => key.to_vec(),
        (scheme, rest) => [&scheme.to_ascii_lowercase(), &b" "[..], rest].concat(),
    }
}

/// What a plain credential starts with, if the config says that it starts with `prefix`.
pub(super) fn plain_prefixes(prefix: &[u8]) -> Vec<Vec<u8>> {
    let prefix = prefix.trim_ascii_start();
    let (word, rest) = split(prefix);
    let with_scheme = [&word.to_ascii_lowercase(), &b" "[..], rest].concat();
    // A lone word may be a scheme, or the start of a key that has none.
    if word == prefix { vec![with_scheme, word.to_vec()] } else { vec![with_scheme] }
}

/// Many applications take the first two words, whatever follows them and whatever white space it is.
pub(super) fn add_alternatives(credential: &[u8], alternatives: &mut Alternatives) {
    alternatives.add(&plain(id::unpadded(credential)));
    let words = credential.split(id::is_space).filter(|word| !word.is_empty());
    let start = words.take(2).collect::<Vec<_>>().join(&b' ');
    // In a list of parameters, the second word is only a piece, which many callers may share.
    if !start.contains(&b',') && !start.contains(&b'"') {
        alternatives.add(&plain(&start));
    }
}

/// The first word, and what follows the white space after it.
fn split(credential: &[u8]) -> (&[u8], &[u8]) {
    let end = credential.iter().position(u8::is_ascii_whitespace).unwrap_or(credential.len());
    (&credential[..end], credential[end..].trim_ascii_start())
}

/// Whether each item between commas is `name=value`. Another credential would start with its scheme.
fn is_list_of_parameters(text: &[u8]) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let mut items = text.split(|byte| {
        match (is_escaped, byte) {
            (true, _) => is_escaped = false,
            (false, b'\\') => is_escaped = is_quoted,
            (false, b'"') => is_quoted = !is_quoted,
            _ => {}
        }
        *byte == b',' && !is_quoted
    });
    // A quote that never closes would hide the credentials after it.
    items.all(|item| is_parameter(item.trim_ascii())) && !is_quoted
}

fn is_parameter(item: &[u8]) -> bool {
    let is_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.*".contains(byte);
    let name = item.iter().take_while(is_name).count();
    // Base64 ends in `=` or `==`.
    name > 0 && matches!(item[name..], [b'=', value, ..] if value != b'=' && !id::is_space(&value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(line: &str) -> usize {
        credentials(&Headers::from_iter([("authorization", line)])).len()
    }

    #[test]
    fn the_commas_of_one_credential_are_told_from_those_between_two() {
        for one in [
            "Basic YTpi==",
            "key",
            r#"Digest username="a, \"b", realm="x",nc=1"#,
            "AWS4-HMAC-SHA256 Credential=A/1/s3, SignedHeaders=host;date, Signature=5d",
        ] {
            assert_eq!(count(one), 1, "{one}");
        }
        for two in [
            "Token a,Token b",
            "a,b",
            "a,Digest nc=1",
            "Token a, x=1",
            "Basic YTo=,x=1",
            "Digest nc=1,Basic YTpi",
            "Digest nc=1,Digest nc=2",
            r#"Digest nc=",Basic YTpi"#,
        ] {
            assert_eq!(count(two), 2, "{two}");
        }
    }

    #[test]
    fn only_a_scheme_loses_its_case() {
        assert_eq!(plain(b" BOT \t Ab c "), b"bot Ab c");
        assert_eq!(plain(b"Key"), b"Key");
        assert_eq!(plain_prefixes(b"Bearer  sk_Live"), [b"bearer sk_Live"]);
        assert_eq!(plain_prefixes(b"Bot "), [b"bot "]);
        assert_eq!(plain_prefixes(b"Bot"), [&b"bot "[..], b"Bot"]);
    }

    #[test]
    fn what_follows_a_token_earns_no_budget_and_parameters_stay_whole() {
        let others = |sent: &[u8]| {
            let mut alternatives = Alternatives::default();
            add_alternatives(&plain(sent), &mut alternatives);
            alternatives.list
        };
        for sent in [&b"Token a b"[..], b"Token a\xa0", b"Token\xa0a", b"Token a\xc2\xa0"] {
            assert!(others(sent).contains(&b"token a".to_vec()), "{sent:?}");
        }
        assert_eq!(others(br#"OAuth realm="x", key="a""#), [br#"oauth realm="x", key="a""#]);
    }
}
