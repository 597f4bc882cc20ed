//! Fields of URL-encoded forms and query strings, and the names that frameworks take for them.

use std::borrow::Cow;

use memchr::memmem;
use percent_encoding::percent_decode;

use super::field::Alternatives;
use crate::headers::cut;

/// Each field's decoded name, and its value as sent.
pub(super) fn fields(form: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, &[u8])> {
    let fields = form.split(|byte| *byte == b'&').map(|field| cut(field, b'='));
    fields.map(|(name, value)| (decode(name), value))
}

/// The fields that only some parsers see, because they end a name or a field elsewhere.
pub(super) fn hidden_fields(form: &[u8], mut visit: impl FnMut(&[u8], &[u8])) {
    for field in form.split(|byte| *byte == b'&') {
        // Older Python, Go and Rack split at semicolons too.
        if field.contains(&b';') {
            for (name, value) in field.split(|byte| *byte == b';').map(|it| cut(it, b'=')) {
                visit(&decode(name), &decode(value));
            }
        }
        // Express ends a name at `]=`, even after another `=`.
        if cut(field, b'=').1.contains(&b'=') {
            let field = decode(field);
            if let Some(at) = memmem::find(&field, b"]=") {
                visit(&field[..=at], &field[at + 2..]);
            }
        }
    }
}

/// The values of the field `name`.
pub(super) fn values<'a>(form: &'a [u8], name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
    fields(form).filter(move |(own, _)| *own == name.as_bytes()).map(|(_, value)| decode(value))
}

/// Adds the value of every field that some framework takes for `name`.
pub(super) fn add_alternatives(form: &[u8], name: &str, alternatives: &mut Alternatives) {
    for (_, value) in fields(form).filter(|(sent, _)| resembles(sent, name)) {
        alternatives.add(&decode(value));
    }
    hidden_fields(form, |sent, value| {
        if resembles(sent, name) {
            alternatives.add(value);
        }
    });
}

/// `Email`, `email[]`, `email[0]` and `[email]` resemble `email`; `user.email` does `user[email]`.
pub(super) fn resembles(sent: &[u8], name: &str) -> bool {
    // Express drops the byte order mark before a form's first name.
    let sent = sent.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(sent);
    // PHP turns the spaces and dots of a name into underscores.
    let fold = |byte: &u8| if b" .".contains(byte) { b'_' } else { byte.to_ascii_lowercase() };
    let same = |a: &[u8], b: &[u8]| a.len() == b.len() && a.iter().map(fold).eq(b.iter().map(fold));
    let mut parts = parts_of(sent);
    same(sent.trim_ascii_start(), name.as_bytes())
        || (parts_of(name.as_bytes()).all(|wanted| parts.next().is_some_and(|it| same(it, wanted)))
            && parts.all(|index| index.iter().all(u8::is_ascii_digit)))
}

/// Express ignores what stands between a closing bracket and the next opening one.
fn parts_of(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = name.split(|byte| b"[.".contains(byte)).map(|part| cut(part, b']').0.trim_ascii());
    parts.filter(|part| !part.is_empty())
}

/// Decodes to bytes: decoding to text would give two ids that are not UTF-8 the same value.
pub(super) fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> =
        text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_decode(&spaced).collect()
}

#[cfg(test)]
mod tests {
    use super::resembles;

    #[test]
    fn a_name_resembles_those_that_frameworks_read_as_it() {
        for sent in ["user[email]", "User.Email", "[user][email][]", " user[email]x[0]"] {
            assert!(resembles(sent.as_bytes(), "user[email]"), "{sent}");
        }
        for sent in ["", "user", "email", "user[emails]", "user[email][kind]", "a[user][email]"] {
            assert!(!resembles(sent.as_bytes(), "user[email]"), "{sent}");
        }
    }
}
