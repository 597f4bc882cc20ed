//! Patterns whose every request an earlier route takes.

use std::collections::HashMap;

use onceward::request::{Pattern, Segment};

use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let mut earlier = Node::default();
    for part in &parts.routes {
        for (pattern, at) in part.patterns() {
            if let Some((index, other)) = earlier.first_cover(pattern, &pattern.segments) {
                let message = format!(
                    "{:?} can never match: {other:?} in routes[{index}] takes all of its requests; put the narrower route first",
                    pattern.text
                );
                found.add(Kind::HiddenRoute, at, message);
            }
        }
        for pattern in &part.route.patterns {
            // The trie would take `{name}:cancel` for `{name}`, which covers more.
            if (0..pattern.segments.len()).all(|index| pattern.affixes(index).is_none()) {
                earlier.insert(part.route.index, pattern);
            }
        }
    }
}

/// A trie over path segments, so that no pattern is compared with all the others.
#[derive(Default)]
struct Node<'a> {
    literals: HashMap<&'a [u8], Node<'a>>,
    any: Option<Box<Node<'a>>>,
    /// Patterns that end here.
    exact: Ends<'a>,
    /// Patterns that take whatever follows.
    rest: Ends<'a>,
}

/// For each method and host, the first route that has such a pattern, and the pattern's text.
type Ends<'a> = HashMap<(Option<&'a str>, Option<&'a str>), (usize, &'a str)>;

impl<'a> Node<'a> {
    fn insert(&mut self, route: usize, pattern: &'a Pattern) {
        let mut node = self;
        for segment in &pattern.segments {
            node = match segment {
                Segment::Literal(text) => node.literals.entry(text).or_default(),
                Segment::One(_) => node.any.get_or_insert_default(),
                Segment::Rest(_) => node,
            };
        }
        let ends = match pattern.segments.last() {
            Some(Segment::Rest(_)) => &mut node.rest,
            _ => &mut node.exact,
        };
        let key = (pattern.method.as_deref(), pattern.host.as_deref());
        ends.entry(key).or_insert((route, &pattern.text));
    }

    /// The first pattern below that matches all that `pattern` does. `path` is what is left of it.
    fn first_cover(&self, pattern: &'a Pattern, path: &[Segment]) -> Option<(usize, &'a str)> {
        let below = |child: Option<&Self>| child?.first_cover(pattern, &path[1..]);
        let deeper = match path.first() {
            None => [first_end(&self.exact, pattern), None],
            Some(Segment::Literal(text)) => {
                [below(self.literals.get(&text[..])), below(self.any.as_deref())]
            }
            Some(Segment::One(_)) => [below(self.any.as_deref()), None],
            Some(Segment::Rest(_)) => [None, None],
        };
        deeper.into_iter().flatten().chain(first_end(&self.rest, pattern)).min()
    }
}

/// The first of `ends` that admits every method and host that `pattern` does.
fn first_end<'a>(ends: &Ends<'a>, pattern: &'a Pattern) -> Option<(usize, &'a str)> {
    let (method, host) = (pattern.method.as_deref(), pattern.host.as_deref());
    let methods: &[_] = match method {
        // Only a pattern that names OPTIONS matches a CORS preflight.
        Some("OPTIONS") => &[method],
        Some("HEAD") => &[method, Some("GET"), None],
        _ => &[method, None],
    };
    let any_port = host.and_then(|host| Some(host.rsplit_once(':')?.0));
    let keys = methods.iter().flat_map(|method| [host, any_port, None].map(|host| (*method, host)));
    keys.filter_map(|key| ends.get(&key).copied()).min()
}
