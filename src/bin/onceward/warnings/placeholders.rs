//! Words in braces that the filter would send as they stand.

use onceward::config::JsonPath;

use super::{Findings, Kind, nearest};

const OF_ERRORS: [&str; 5] = ["code", "title", "detail", "first_seen", "first_request_id"];
const OF_LIMITS: [&str; 7] =
    ["name", "route", "quota", "remaining", "used", "reset", "retry_after"];
const TIMES: [&str; 2] = ["reset", "retry_after"];
const FORMATS: [&str; 7] =
    ["seconds", "ms", "decimal", "unix", "unix_decimal", "rfc3339", "duration"];

/// The placeholders that a text may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Offered {
    /// A `code` or a `type`, or a header of an error that no limit causes.
    Nothing,
    Error,
    Limit,
    Both,
}

impl Offered {
    fn names(self) -> Vec<&'static str> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Error => OF_ERRORS.to_vec(),
            Self::Limit => OF_LIMITS.to_vec(),
            Self::Both => [&OF_ERRORS[..], &OF_LIMITS].concat(),
        }
    }
}

pub(super) fn check(text: &str, offered: Offered, at: &JsonPath, found: &mut Findings) {
    check_words(text, words(text), offered, at, found);
}

/// A page's styles and scripts have braces of their own, so only near misses are reported.
pub(super) fn check_page(page: &str, offered: Offered, at: &JsonPath, found: &mut Findings) {
    let is_meant = |word: &&str| nearest(name(word).trim(), Offered::Both.names()).is_some();
    check_words(page, words(page).filter(is_meant), offered, at, found);
}

fn check_words<'a>(
    text: &str,
    words: impl Iterator<Item = &'a str>,
    offered: Offered,
    at: &JsonPath,
    found: &mut Findings,
) {
    for word in words {
        let placeholder = format!("{{{word}}}");
        let message = match why_literal(word, offered) {
            Some(why) => format!("{placeholder} is sent as it stands{why}"),
            None if [format!("${placeholder}"), format!("{{{placeholder}}}")]
                .iter()
                .any(|marked| text.contains(marked)) =>
            {
                format!(
                    "the marks around {placeholder} are sent too; write it with one pair of braces and no $"
                )
            }
            None => continue,
        };
        found.add(Kind::LiteralPlaceholder, at.clone(), message);
    }
}

/// The rest of the sentence that says so, if `word` is not filled in.
fn why_literal(word: &str, offered: Offered) -> Option<String> {
    let (name, names) = (name(word), offered.names());
    if offered == Offered::Nothing {
        return Some(
            ", because only `body`, `html` and the headers of a limit's refusal have placeholders; \
             write the value out, in an entry for each error code"
                .to_owned(),
        );
    }
    if !names.contains(&name) {
        if OF_LIMITS.contains(&name) {
            return Some(
                " in every error that no limit causes; use it under \"rate-limited\" or \"banned\", \
                 or in a limit's `error`"
                    .to_owned(),
            );
        }
        return Some(match nearest(name.trim(), names.iter().copied()) {
            Some(known) => format!("; did you mean {{{known}}}?"),
            None => format!("; this text may use {{{}}}", names.join("}, {")),
        });
    }
    match word.split_once(':') {
        None => None,
        Some(_) if !TIMES.contains(&name) => Some(format!("; {{{name}}} takes no format")),
        Some((_, format)) if FORMATS.contains(&format) => None,
        Some(_) => Some(format!("; a time's format is one of :{}", FORMATS.join(", :"))),
    }
}

/// A placeholder's word, less its format.
fn name(word: &str) -> &str {
    word.split_once(':').map_or(word, |(name, _)| name)
}

/// Each word in braces, without them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('{').skip(1).filter_map(|inner| {
        let length = inner.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.: ".contains(c))?;
        let word = inner[..length].trim();
        let is_word = word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains(' ');
        (is_word && inner[length..].starts_with('}')).then(|| &inner[..length])
    })
}
