//! Patterns whose every request an earlier route takes.

use std::collections::HashMap;

use onceward::request::{Affixes, Pattern, Segment};

use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let mut earlier = Node::default();
    for part in &parts.routes {
        for (pattern, at) in part.patterns() {
            if let Some((index, other)) = earlier.first_cover(pattern, 0) {
                let message = format!(
                    "{:?} can never match: {other:?} in routes[{index}] takes all of its requests; put the narrower route first",
                    pattern.text
                );
                found.add(Kind::HiddenRoute, at, message);
            }
        }
        for pattern in &part.route.patterns {
            earlier.insert(part.route.index, pattern);
        }
    }
}

/// A trie over path segments, so that no pattern is compared with all the others.
#[derive(Default)]
struct Node<'a> {
    literals: HashMap<&'a [u8], Node<'a>>,
    any: Option<Box<Node<'a>>>,
    /// Parameters that are a part of their segment. Only the first [`MAX_AFFIXED`] are kept.
    affixed: Vec<(&'a Affixes, Node<'a>)>,
    /// Patterns that end here.
    exact: Ends<'a>,
    /// Patterns that take whatever follows.
    rest: Ends<'a>,
}

const MAX_AFFIXED: usize = 64;

/// For each method and host, the first route that has such a pattern, and the pattern's text.
type Ends<'a> = HashMap<(Option<&'a str>, Option<&'a str>), (usize, &'a str)>;

impl<'a> Node<'a> {
    fn insert(&mut self, route: usize, pattern: &'a Pattern) {
        let mut node = self;
        for (index, segment) in pattern.segments.iter().enumerate() {
            node = match (segment, pattern.affixes(index)) {
                (Segment::Literal(text), _) => node.literals.entry(text).or_default(),
                (Segment::One(_), None) => node.any.get_or_insert_default(),
                (Segment::One(_), Some(affixes)) => {
                    let Some(child) = node.affixed_child(affixes) else { return };
                    child
                }
                (Segment::Rest(_), _) => node,
            };
        }
        let ends = match pattern.segments.last() {
            Some(Segment::Rest(_)) => &mut node.rest,
            _ => &mut node.exact,
        };
        let key = (pattern.method.as_deref(), host_key(pattern));
        ends.entry(key).or_insert((route, &pattern.text));
    }

    fn affixed_child(&mut self, affixes: &'a Affixes) -> Option<&mut Self> {
        if self.affixed.len() < MAX_AFFIXED && self.affixed.iter().all(|(own, _)| *own != affixes) {
            self.affixed.push((affixes, Self::default()));
        }
        self.affixed.iter_mut().find(|(own, _)| *own == affixes).map(|(_, child)| child)
    }

    /// The first pattern below that matches all that `pattern` does from the segment at `depth` on.
    fn first_cover(&self, pattern: &'a Pattern, depth: usize) -> Option<(usize, &'a str)> {
        let rest = first_end(&self.rest, pattern);
        let literal = match pattern.segments.get(depth) {
            None => return first_end(&self.exact, pattern).into_iter().chain(rest).min(),
            Some(Segment::Rest(_)) => return rest,
            Some(Segment::Literal(text)) => Some(&text[..]),
            Some(Segment::One(_)) => None,
        };
        let covers = |wider: &Affixes| match (literal, pattern.affixes(depth)) {
            (Some(text), _) => wider.value(text).is_some(),
            (None, Some(own)) => {
                own.prefix.starts_with(&wider.prefix) && own.suffix.ends_with(&wider.suffix)
            }
            (None, None) => false,
        };
        let affixed = self.affixed.iter().filter(|(it, _)| covers(it)).map(|(_, child)| child);
        let same = literal.and_then(|text| self.literals.get(text));
        let children = affixed.chain(same).chain(self.any.as_deref());
        children.filter_map(|child| child.first_cover(pattern, depth + 1)).chain(rest).min()
    }
}

/// `.example.com` for `{shop}.example.com`, since a parameter's name changes nothing that matches.
fn host_key(pattern: &Pattern) -> Option<&str> {
    pattern.host.as_deref()?.rsplit('}').next()
}

/// The first of `ends` that admits every method and host that `pattern` does.
fn first_end<'a>(ends: &Ends<'a>, pattern: &'a Pattern) -> Option<(usize, &'a str)> {
    let (method, host) = (pattern.method.as_deref(), host_key(pattern));
    let methods: &[_] = match method {
        // Only a pattern that names OPTIONS matches a CORS preflight.
        Some("OPTIONS") => &[method],
        Some("HEAD") => &[method, Some("GET"), None],
        _ => &[method, None],
    };
    let any_port = host.and_then(|host| Some(host.rsplit_once(':')?.0));
    let any_label = |host: Option<&'a str>| host.and_then(|host| host.get(host.find('.')?..));
    let hosts = [host, any_port, any_label(host), any_label(any_port), None];
    let keys = methods.iter().flat_map(|method| hosts.map(|host| (*method, host)));
    keys.filter_map(|key| ends.get(&key).copied()).min()
}
