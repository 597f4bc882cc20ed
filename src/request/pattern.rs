//! Route patterns: `[METHOD ][HOST]/path/{id}/{rest...}`.

use std::borrow::Cow;
use std::mem::discriminant;
use std::str::FromStr;

use percent_encoding::percent_decode;

use super::respelling::fold;
use super::{Affixes, Head, path};
use crate::headers::cut;

pub(super) const MAX_SEGMENTS: usize = 64;
/// The name of the route for requests that match no pattern.
pub(crate) const NO_ROUTE: &str = "other";

#[derive(Debug)]
pub struct Pattern {
    /// As written in the config.
    pub text: String,
    pub method: Option<String>,
    /// Lower case, but for a `{parameter}` as its first label. Without a port, it matches every port.
    pub host: Option<String>,
    pub segments: Vec<Segment>,
    /// The name of its route, which is the `route` attribute of a request that it matches.
    pub(crate) route: String,
    /// For each parameter that is only a part of its segment: that segment's index, and the rest of it.
    affixes: Vec<(usize, Affixes)>,
}

#[derive(Debug, PartialEq)]
pub enum Segment {
    Literal(Vec<u8>),
    /// `{id}`: one segment, less its [affixes](Pattern::affixes).
    One(String),
    /// `{rest...}`: all that is left, if anything.
    Rest(String),
}

impl Pattern {
    /// The names of all parameters, the host's first.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.host_parameter().map(|(name, _)| name).into_iter().chain(self.path_parameters())
    }

    pub(super) fn path_parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::One(name) | Segment::Rest(name) => Some(name.as_str()),
        })
    }

    /// `shop` and `example.com` for `{shop}.example.com`. The second part keeps any port.
    pub fn host_parameter(&self) -> Option<(&str, &str)> {
        self.host.as_ref()?.strip_prefix('{')?.split_once("}.")
    }

    /// The text around the parameter of the segment at `index`, if there is any.
    pub fn affixes(&self, index: usize) -> Option<&Affixes> {
        self.affixes.iter().find(|(own, _)| *own == index).map(|(_, affixes)| affixes)
    }

    /// The `:cancel` of a pattern that ends in `{name}:cancel`. Empty for any other ending.
    pub(super) fn last_suffix(&self) -> &[u8] {
        match self.affixes.last() {
            Some((index, affixes)) if index + 1 == self.segments.len() => &affixes.suffix,
            _ => &[],
        }
    }

    /// What a parameter of the host or of the path stands for, in a request that matches.
    pub fn value<'a>(&self, name: &str, host: &[u8], path: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        match self.host_parameter() {
            Some((own, _)) if own == name => Some(cut(host, b'.').0.to_ascii_lowercase().into()),
            _ => self.parameter(name, path).map(|value| percent_decode(value).into()),
        }
    }

    /// The part of a matching, normalised path that a parameter stands for.
    pub fn parameter<'a>(&self, name: &str, path: &'a [u8]) -> Option<&'a [u8]> {
        let mut segments = self.segments.iter().enumerate();
        segments.find_map(|(index, segment)| match segment {
            Segment::One(own) if own == name => {
                let segment = path::segments(path).nth(index)?;
                self.affixes(index).map_or(Some(segment), |affixes| affixes.value(segment))
            }
            Segment::Rest(own) if own == name => {
                path.splitn(index + 2, |byte| *byte == b'/').nth(index + 1)
            }
            _ => None,
        })
    }

    /// Whether two matching paths give each parameter the same value.
    pub(super) fn has_same_parameters(&self, path: &[u8], other: &[u8]) -> bool {
        self.path_parameters().all(|name| self.parameter(name, path) == self.parameter(name, other))
    }

    /// A path that matches in some spelling, with the affixes respelled so that its parameters can be read.
    pub(super) fn restore_affixes(&self, path: &[u8]) -> Option<Vec<u8>> {
        if self.affixes.is_empty() {
            return Some(path.to_vec());
        }
        let mut restored = Vec::with_capacity(path.len());
        for (index, segment) in path::segments(path).enumerate() {
            restored.push(b'/');
            match self.affixes(index) {
                Some(affixes) => restored.extend(affixes.restore(segment)?),
                None => restored.extend(segment),
            }
        }
        Some(restored)
    }

    /// Whether a lenient router compares some of its text in another form than the written one.
    pub(super) fn changes_when_folded(&self) -> bool {
        self.segments.iter().any(|it| matches!(it, Segment::Literal(text) if fold(text) != *text))
            || self.affixes.iter().any(|(_, affixes)| affixes.folded() != *affixes)
    }

    /// Of two patterns that one path matches in some case: whether they differ in spelling alone.
    pub(super) fn differs_only_in_spelling(&self, other: &Self) -> bool {
        let pairs = || self.segments.iter().zip(&other.segments);
        let folded = |(index, affixes): &(usize, Affixes)| (*index, affixes.folded());
        self.segments.len() == other.segments.len()
            && pairs().all(|(a, b)| discriminant(a) == discriminant(b))
            && self.affixes.iter().map(folded).eq(other.affixes.iter().map(folded))
            && (self.affixes != other.affixes
                || pairs().any(|(a, b)| matches!(a, Segment::Literal(_)) && a != b))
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

pub(crate) fn name_and_port(authority: &[u8]) -> (&[u8], &[u8]) {
    // The colons of an IPv6 address such as `[::1]` start no port. Frameworks cut at the first of the others.
    let from = if authority.starts_with(b"[") { memchr::memchr(b']', authority) } else { Some(0) };
    let colon = from.and_then(|from| Some(from + memchr::memchr(b':', &authority[from..])?));
    let (name, port) = authority.split_at(colon.unwrap_or(authority.len()));
    (name.strip_suffix(b".").unwrap_or(name), port)
}

/// The host as routes compare it: in lower case, and without its port or a final dot.
pub(super) fn host_name(authority: &[u8]) -> Vec<u8> {
    name_and_port(authority).0.to_ascii_lowercase()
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
        let mut pattern = Self {
            text: text.trim().to_owned(),
            method: method.map(str::to_ascii_uppercase),
            host: (!host.is_empty()).then(|| read_host(host)).transpose()?,
            segments: Vec::new(),
            route: text.trim().to_owned(),
            affixes: Vec::new(),
        };
        for (index, text) in path::segments(&path::normalise(path.as_bytes())).enumerate() {
            let (segment, affixes) = read_segment(text)?;
            pattern.segments.push(segment);
            if !affixes.is_empty() {
                pattern.affixes.push((index, affixes));
            }
        }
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

fn read_host(text: &str) -> Result<String, &'static str> {
    let (mut host, literal) = match text.strip_prefix('{').and_then(|it| it.split_once("}.")) {
        Some((name, domain)) => (format!("{{{}}}.", read_name(name.as_bytes())?), domain),
        None => (String::new(), text),
    };
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    let lacks_domain = !host.is_empty() && name_and_port(literal.as_bytes()).0.is_empty();
    if lacks_domain || !literal.bytes().all(is_allowed) {
        return Err(
            "the host must be one literal name, or start with a parameter as in {shop}.example.com",
        );
    }
    host += &literal.to_ascii_lowercase();
    Ok(host)
}

fn read_segment(text: &[u8]) -> Result<(Segment, Affixes), &'static str> {
    let braces: Vec<u8> = text.iter().copied().filter(|byte| b"{}".contains(byte)).collect();
    match &braces[..] {
        b"" => return Ok((Segment::Literal(text.to_vec()), Affixes::default())),
        b"{}" => {}
        _ => return Err("a segment has at most one parameter, in one pair of braces"),
    }
    let (prefix, rest) = cut(text, b'{');
    let (inner, suffix) = cut(rest, b'}');
    let affixes = Affixes { prefix: prefix.to_vec(), suffix: suffix.to_vec() };
    let segment = match inner.strip_suffix(b"...") {
        None => Segment::One(read_name(inner)?),
        Some(name) if affixes.is_empty() => Segment::Rest(read_name(name)?),
        Some(_) => return Err("`{rest...}` must be a whole segment"),
    };
    Ok((segment, affixes))
}

fn read_name(name: &[u8]) -> Result<String, &'static str> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    if name.is_empty() || !name.iter().all(is_allowed) {
        return Err("a parameter's name has letters, digits, _ and -");
    }
    Ok(String::from_utf8_lossy(name).into_owned())
}
