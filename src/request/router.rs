//! Finds the first route that matches, and the routes that another spelling would match.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::pattern::MAX_SEGMENTS;
use super::respelling::{self, Respelling};
use super::trie::Trie;
use super::{Head, Pattern, Segment, path};

#[derive(Debug)]
pub struct Router {
    /// Every pattern with its route's index, in config order. The tries hold positions in it.
    patterns: Vec<(usize, Rc<Pattern>)>,
    /// The patterns as written.
    exact: Trie,
    /// The patterns with their literals decoded and in lower case.
    folded: Trie,
    /// Whether the two tries differ.
    has_folded_literal: bool,
    /// The methods that some pattern names.
    methods: BTreeSet<Vec<u8>>,
    /// Each [last suffix](Pattern::last_suffix) that a pattern has, folded.
    last_suffixes: BTreeSet<Vec<u8>>,
}

impl Default for Router {
    fn default() -> Self {
        Self {
            patterns: Vec::new(),
            exact: Trie::default(),
            folded: Trie::folded(),
            has_folded_literal: false,
            methods: BTreeSet::new(),
            last_suffixes: BTreeSet::new(),
        }
    }
}

/// A pattern's position, or none for the top level, and the path that led there.
type Match = (Option<usize>, Vec<u8>);

impl Router {
    pub fn add(&mut self, route: usize, pattern: Rc<Pattern>) {
        self.exact.add(self.patterns.len(), &pattern);
        self.folded.add(self.patterns.len(), &pattern);
        self.has_folded_literal |= pattern.changes_when_folded();
        if !pattern.last_suffix().is_empty() {
            self.last_suffixes.insert(respelling::fold(pattern.last_suffix()));
        }
        self.methods.extend(pattern.method.clone().map(String::into_bytes));
        self.patterns.push((route, pattern));
    }

    /// The index of the first matching route, and the pattern that matched.
    pub fn find(&self, head: &Head) -> Option<(usize, &Rc<Pattern>)> {
        if self.patterns.is_empty() {
            return None;
        }
        let (route, pattern) = &self.patterns[self.first(head, head.method(), head.path())?];
        Some((*route, pattern))
    }

    /// What the request may stand for, besides what [`Router::find`] gives. `top_level` is the
    /// route of a request that matches no pattern.
    pub(crate) fn respellings(&self, head: &Head, top_level: usize) -> Vec<Respelling> {
        if self.patterns.is_empty() {
            return Vec::new();
        }
        let mut methods = self.method_overrides(head);
        let is_plain = !self.has_folded_literal && respelling::is_unambiguous(head.sent_path());
        if is_plain && methods.is_empty() {
            return Vec::new();
        }
        let own = self.first(head, head.method(), head.path());
        // A path that the config spells out in full means nothing else.
        let is_spelled_out = head.sent_path() == head.path()
            && own.is_some_and(|own| self.pattern(own).path_parameters().next().is_none());
        if is_spelled_out && methods.is_empty() {
            return Vec::new();
        }
        methods.push(head.method().to_vec());

        // The request's own match goes first, so that its repeats are known. It is skipped below.
        let mut matches = vec![(own, head.path().to_vec())];
        for path in respelling::paths(head.sent_path()) {
            for method in &methods {
                self.add_matches(head, method, &path, &mut matches);
            }
        }
        let respelling = |(index, path): Match| match index.map(|index| &self.patterns[index]) {
            Some((route, pattern)) => {
                Respelling { route: *route, pattern: Some(pattern.clone()), path }
            }
            None => Respelling { route: top_level, pattern: None, path },
        };
        matches.into_iter().skip(1).map(respelling).collect()
    }

    /// Each overriding method once. Those that no pattern tells apart are one, which is empty.
    fn method_overrides(&self, head: &Head) -> Vec<Vec<u8>> {
        let mut methods = Vec::new();
        if self.methods.is_empty() {
            return methods;
        }
        for mut method in respelling::method_overrides(head) {
            if method != b"HEAD" && method != head.method() && !self.methods.contains(&method) {
                method.clear();
            }
            if !methods.contains(&method) {
                methods.push(method);
            }
        }
        methods
    }

    fn add_matches(&self, head: &Head, method: &[u8], path: &[u8], matches: &mut Vec<Match>) {
        let exact = self.first(head, method, path);
        if exact.is_some() || !head.is_preflight() {
            self.add_match(exact, path, matches);
        }
        for index in self.first_folded(head, method, path, exact) {
            self.add_match(Some(index), path, matches);
        }
        // A path that ends as a pattern spells it out has no format.
        let exact = exact.map(|index| self.pattern(index));
        let last = exact.and_then(|pattern| pattern.segments.last());
        if matches!(last, Some(Segment::Literal(_))) || !path.contains(&b'.') {
            return;
        }
        let own_suffix = exact.map_or(&[][..], Pattern::last_suffix);
        // In a parameter a suffix is part of the value: `ann@x.com` is not `ann@x.org`.
        let mut add_stem = |stem: &[u8], ends_in_text: fn(&Pattern) -> bool| {
            let exact = self.first(head, method, stem);
            for index in exact.into_iter().chain(self.first_folded(head, method, stem, exact)) {
                if ends_in_text(self.pattern(index)) {
                    self.add_match(Some(index), stem, matches);
                }
            }
        };
        let may_be_format = |format: &[u8]| match last {
            // Beside `/users/{name}`, `/users/admin.jones` is a user.
            Some(Segment::One(_)) => respelling::is_usual_format(format) || format == own_suffix,
            _ => true,
        };
        if let Some(stem) = respelling::without_format(path)
            && may_be_format(&path[stem.len()..])
        {
            add_stem(stem, |it| matches!(it.segments.last(), Some(Segment::Literal(_))));
        }
        for stem in respelling::without_format_after(path, &self.last_suffixes) {
            // A config with both `{id}.tar.gz` and `{id}.tar` tells them apart.
            if own_suffix.len() <= path.len() - stem.len() {
                add_stem(stem, |it| !it.last_suffix().is_empty());
            }
        }
    }

    fn add_match(&self, index: Option<usize>, path: &[u8], matches: &mut Vec<Match>) {
        let pattern = index.map(|index| self.pattern(index));
        let path = match pattern {
            Some(pattern) => pattern.restore_affixes(path),
            None => Some(path.to_vec()),
        };
        let Some(path) = path else { return };
        let is_known = |(known, known_path): &Match| {
            *known == index && pattern.is_none_or(|it| it.has_same_parameters(&path, known_path))
        };
        if !matches.iter().any(is_known) {
            matches.push((index, path));
        }
    }

    /// The position of the first pattern, in config order, that matches as written.
    fn first(&self, head: &Head, method: &[u8], path: &[u8]) -> Option<usize> {
        let mut first = None;
        self.exact.search(head.host(), path::segments(path), &mut |list| {
            let found = list
                .iter()
                .find(|index| self.pattern(**index).matches_method_and_port(head, method));
            first = first.into_iter().chain(found.copied()).min();
        });
        first
    }

    /// The first pattern that matches in any case, and its variants: those that differ from it in
    /// spelling alone. A config that has both `/a` and `/A` tells them apart, so the variants of
    /// the `exact` match are left out.
    fn first_folded(
        &self,
        head: &Head,
        method: &[u8],
        path: &[u8],
        exact: Option<usize>,
    ) -> Vec<usize> {
        // One segment more than the longest pattern has is enough to tell a longer path.
        let folded: Vec<_> =
            path::segments(path).take(MAX_SEGMENTS + 1).map(respelling::fold).collect();
        let are_variants =
            |a: usize, b: usize| self.pattern(a).differs_only_in_spelling(self.pattern(b));
        let mut found = Vec::new();
        self.folded.search(head.host(), folded.iter().map(Vec::as_slice), &mut |list| {
            found.extend(
                list.iter()
                    .filter(|index| self.pattern(**index).matches_method_and_port(head, method)),
            );
        });
        found.retain(|index| !exact.is_some_and(|exact| are_variants(exact, *index)));
        if let Some(first) = found.iter().copied().min() {
            found.retain(|index| *index == first || are_variants(first, *index));
        }
        found
    }

    fn pattern(&self, index: usize) -> &Pattern {
        &self.patterns[index].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::Headers;

    fn route(patterns: &[&str], method: &str, host: &str, path: &str) -> Option<usize> {
        let mut router = Router::default();
        for (index, pattern) in patterns.iter().enumerate() {
            router.add(index, Rc::new(pattern.parse().unwrap()));
        }
        let head = Head::new(Headers::from_iter([
            (":method", method),
            (":authority", host),
            (":path", path),
        ]));
        router.find(&head).map(|(index, _)| index)
    }

    #[test]
    fn the_first_route_wins_over_a_more_specific_one() {
        assert_eq!(route(&["/a/{x}", "/a/b"], "GET", "h", "/a/b"), Some(0));
        assert_eq!(route(&["/a/b", "/{all...}"], "GET", "h", "/a/b?q"), Some(0));
        assert_eq!(route(&["/{all...}", "/a/b"], "GET", "h", "/a/b"), Some(0));
        assert_eq!(route(&["POST /a/b", "/a/{x}"], "GET", "h", "/a/b"), Some(1));
    }

    #[test]
    fn the_first_route_wins_whether_or_not_it_names_the_host() {
        assert_eq!(route(&["other/a", "/{all...}", "h/a"], "GET", "h", "/a"), Some(1));
        assert_eq!(route(&["h:1/a", "h/{all...}", "/a"], "GET", "h:2", "/a"), Some(1));
        assert_eq!(route(&["h/b", "/a"], "GET", "h", "/a"), Some(1));
    }

    #[test]
    fn a_parameter_takes_one_segment_and_a_rest_takes_any_number() {
        assert_eq!(route(&["/a/{x}"], "GET", "h", "/a"), None);
        assert_eq!(route(&["/a/{x}"], "GET", "h", "/a/b/c"), None);
        assert_eq!(route(&["/a/{x...}"], "GET", "h", "/a"), Some(0));
        let pattern: Pattern = "/a/{x}/{rest...}".parse().unwrap();
        assert_eq!(pattern.parameter("x", b"/a/b/c/d"), Some(&b"b"[..]));
        assert_eq!(pattern.parameter("rest", b"/a/b/c/d"), Some(&b"c/d"[..]));
        assert_eq!(pattern.parameter("rest", b"/a/b"), None);
    }

    #[test]
    fn hosts_match_in_any_case_and_on_any_port_unless_one_is_named() {
        assert_eq!(route(&["get API.test/a"], "HEAD", "api.TEST.:8443", "/a"), Some(0));
        assert_eq!(route(&["api.test:1/a"], "GET", "api.test:2", "/a"), None);
        assert_eq!(route(&["api.test/a"], "GET", "other.test", "/a"), None);
        assert_eq!(route(&["[::1]/a"], "GET", "[::1]:80", "/a"), Some(0));
    }
}
