//! Route patterns: `[METHOD ][HOST]/path/{id}/{rest...}`.

use std::mem::discriminant;
use std::str::FromStr;

use super::{Head, path};

pub(super) const MAX_SEGMENTS: usize = 64;

#[derive(Debug)]
pub struct Pattern {
    /// As written in the config.
    pub text: String,
    pub method: Option<String>,
    /// Lower case. Without a port, it matches every port.
    pub host: Option<String>,
    pub segments: Vec<Segment>,
}

#[derive(Debug, PartialEq)]
pub enum Segment {
    Literal(Vec<u8>),
    /// `{id}`: one segment.
    One(String),
    /// `{rest...}`: all that is left, if anything.
    Rest(String),
}

impl Pattern {
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::One(name) | Segment::Rest(name) => Some(name.as_str()),
        })
    }

    /// The part of a matching, normalised path that a parameter stands for.
    pub fn parameter<'a>(&self, name: &str, path: &'a [u8]) -> Option<&'a [u8]> {
        let mut segments = self.segments.iter().enumerate();
        segments.find_map(|(index, segment)| match segment {
            Segment::One(own) if own == name => path::segments(path).nth(index),
            Segment::Rest(own) if own == name => {
                path.splitn(index + 2, |byte| *byte == b'/').nth(index + 1)
            }
            _ => None,
        })
    }

    /// Whether two matching paths give each parameter the same value.
    pub(super) fn has_same_parameters(&self, path: &[u8], other: &[u8]) -> bool {
        self.parameters().all(|name| self.parameter(name, path) == self.parameter(name, other))
    }

    /// Of two patterns that one path matches in some case: whether they differ in spelling alone.
    pub(super) fn differs_only_in_spelling(&self, other: &Self) -> bool {
        let pairs = || self.segments.iter().zip(&other.segments);
        self.segments.len() == other.segments.len()
            && pairs().all(|(a, b)| discriminant(a) == discriminant(b))
            && pairs().any(|(a, b)| matches!(a, Segment::Literal(_)) && a != b)
    }

    /// The router has already compared the host's name and the path.
    pub(super) fn matches_method_and_port(&self, head: &Head, method: &[u8]) -> bool {
        let method = match self.method.as_deref().map(str::as_bytes) {
            // Most frameworks run the GET handler for a HEAD.
            Some(own) => own.eq_ignore_ascii_case(method) || (own == b"GET" && method == b"HEAD"),
            None => !head.is_preflight(),
        };
        method && self.host.as_ref().is_none_or(|host| same_port(host.as_bytes(), head.host()))
    }
}

fn same_port(pattern: &[u8], sent: &[u8]) -> bool {
    let (_, port) = name_and_port(pattern);
    port.is_empty() || port == name_and_port(sent).1
}

pub(super) fn name_and_port(authority: &[u8]) -> (&[u8], &[u8]) {
    // The colons of an IPv6 address such as `[::1]` start no port.
    let colon = if authority.ends_with(b"]") { None } else { memchr::memrchr(b':', authority) };
    let (name, port) = authority.split_at(colon.unwrap_or(authority.len()));
    (name.strip_suffix(b".").unwrap_or(name), port)
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (method, target) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [target] => (None, target),
            [method, target] if method.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                (Some(method), target)
            }
            _ => return Err("a pattern has at most one method, then a space, then the path"),
        };
        let (host, path) =
            target.split_at(target.find('/').ok_or("the path must start with a slash")?);
        if target.contains("://") {
            return Err("a pattern has no scheme");
        }
        if path.contains(['?', '#']) {
            return Err("a pattern has no query; use a query attribute in a limit's `when`");
        }
        if !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte)) {
            return Err("the host must be one literal name");
        }
        let pattern = Self {
            text: text.trim().to_owned(),
            method: method.map(str::to_ascii_uppercase),
            host: (!host.is_empty()).then(|| host.to_ascii_lowercase()),
            segments: path::segments(&path::normalise(path.as_bytes()))
                .map(segment)
                .collect::<Result<_, _>>()?,
        };
        if pattern.segments.len() > MAX_SEGMENTS {
            return Err("a pattern has at most 64 segments");
        }
        if pattern.segments.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_)))
        {
            return Err("`{rest...}` must come last");
        }
        if pattern
            .parameters()
            .any(|name| pattern.parameters().filter(|other| *other == name).count() > 1)
        {
            return Err("a parameter is named twice");
        }
        Ok(pattern)
    }
}

fn segment(text: &[u8]) -> Result<Segment, &'static str> {
    let name = |name: &[u8]| {
        let valid = !name.is_empty()
            && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
        valid
            .then(|| String::from_utf8_lossy(name).into_owned())
            .ok_or("a parameter's name has letters, digits, _ and -")
    };
    match text {
        [b'{', inner @ .., b'.', b'.', b'.', b'}'] => name(inner).map(Segment::Rest),
        [b'{', inner @ .., b'}'] => name(inner).map(Segment::One),
        _ if text.contains(&b'{') || text.contains(&b'}') => {
            Err("a parameter must be a whole segment")
        }
        _ => Ok(Segment::Literal(text.to_vec())),
    }
}
