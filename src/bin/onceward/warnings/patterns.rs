//! Patterns that do not match what they seem to.

use std::net::Ipv4Addr;

use onceward::request::{Pattern, Segment};

use super::{Findings, Kind, Parts, nearest};

const METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY"];

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for (pattern, at) in parts.routes.iter().flat_map(|part| part.patterns()) {
        let method = pattern.method.as_deref();
        if let Some(message) =
            method.and_then(|it| unusual_method(it, "to match every method, leave it out"))
        {
            found.add(Kind::UnusualMethod, at.clone(), message);
        }
        if let Some(message) = path_as_host(pattern) {
            found.add(Kind::PathAsHost, at.clone(), message);
        }
        if let Some(segment) =
            (0..pattern.segments.len()).find_map(|index| foreign_wildcard(pattern, index))
        {
            let message = format!(
                "{segment:?} in {:?} matches only that very text; write {{id}} for one segment, \
                 {{rest...}} for all that is left, or a list of patterns",
                pattern.text
            );
            found.add(Kind::LiteralPattern, at, message);
        }
    }
}

/// `otherwise` is the advice for a word that is no misspelling of a method.
pub(super) fn unusual_method(method: &str, otherwise: &str) -> Option<String> {
    if METHODS.contains(&method) {
        return None;
    }
    let fix = match nearest(method, METHODS) {
        Some(usual) => format!("did you mean {usual}?"),
        None => otherwise.to_owned(),
    };
    Some(format!("{method} is not a usual HTTP method, so ordinary requests do not match; {fix}"))
}

/// All that stands before the first slash is the host.
fn path_as_host(pattern: &Pattern) -> Option<String> {
    let host = pattern.host.as_deref().filter(|host| !is_host(host))?;
    let (written, path) = pattern.text.split_at(pattern.text.find('/')?);
    let word = written.trim_end_matches(':').to_ascii_uppercase();
    let mended = match &pattern.method {
        None if METHODS.contains(&word.as_str()) => format!("{word} {path}"),
        None => format!("/{written}{path}"),
        Some(method) => format!("{method} /{}{path}", written.split_whitespace().last()?),
    };
    Some(format!(
        "{:?} matches only requests for the host {host:?}; if that is no host, write {mended:?}",
        pattern.text
    ))
}

fn is_host(text: &str) -> bool {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port
        || text.starts_with(['[', '{'])
        || text == "localhost"
        || text.parse::<Ipv4Addr>().is_ok()
    {
        return true;
    }
    // Not `v1`, `v1.0`, `.well-known` or `index.php`.
    text.trim_end_matches('.').rsplit_once('.').is_some_and(|(name, last)| {
        !name.is_empty()
            && last.starts_with(|first: char| first.is_ascii_alphabetic())
            && !["php", "aspx", "cgi"].contains(&last)
    })
}

/// A segment in the syntax of another router, or of a regular expression.
fn foreign_wildcard(pattern: &Pattern, index: usize) -> Option<String> {
    let text = match (&pattern.segments[index], pattern.affixes(index)) {
        (Segment::Literal(bytes), _) => String::from_utf8_lossy(bytes),
        // As in `${id}` and `{id}.*`.
        (_, Some(affixes)) => {
            let texts = [&affixes.prefix, &affixes.suffix].map(|it| String::from_utf8_lossy(it));
            let is_foreign = |text: &str| text.contains(['*', '^', '\\']) || text == "$";
            return texts.into_iter().find(|text| is_foreign(text)).map(Into::into);
        }
        (_, None) => return None,
    };
    // `things:batch`, `$metadata` and `Products(1)` are real paths.
    let is_foreign = text.starts_with([':', '[', '('])
        || text.contains(['*', '<', '>', '|', '\\', '^'])
        || text.contains(".+")
        || text.ends_with('$')
        || text.ends_with("...");
    is_foreign.then(|| text.into_owned())
}
