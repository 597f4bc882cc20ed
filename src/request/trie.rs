//! Patterns by host and path, found in time that does not grow with their number.

use std::collections::BTreeMap;

use super::pattern::host_name;
use super::respelling::fold;
use super::{Affixes, Pattern, Segment};
use crate::headers::cut;

#[derive(Debug, Default)]
pub(super) struct Trie {
    /// Whether it holds literals [folded](fold), and is searched with folded segments.
    is_folded: bool,
    any_host: Node,
    /// By lower-case name, without the port.
    hosts: BTreeMap<Vec<u8>, Node>,
    /// Hosts that start with a parameter, by what follows its dot.
    domains: BTreeMap<Vec<u8>, Node>,
}

#[derive(Debug, Default)]
struct Node {
    literals: BTreeMap<Vec<u8>, Node>,
    /// Tried one by one, since one place in a path has only a few verbs or formats.
    affixed: Vec<(Affixes, Node)>,
    any: Option<Box<Node>>,
    /// Patterns that end here.
    exact: Vec<usize>,
    /// Patterns that take whatever follows.
    rest: Vec<usize>,
}

impl Trie {
    pub(super) fn folded() -> Self {
        Self { is_folded: true, ..Self::default() }
    }

    /// Files `index` under the pattern.
    pub(super) fn add(&mut self, index: usize, pattern: &Pattern) {
        let mut node = match (pattern.host_parameter(), &pattern.host) {
            (Some((_, domain)), _) => self.domains.entry(host_name(domain.as_bytes())).or_default(),
            (None, Some(host)) => self.hosts.entry(host_name(host.as_bytes())).or_default(),
            (None, None) => &mut self.any_host,
        };
        for (position, segment) in pattern.segments.iter().enumerate() {
            node = match (segment, pattern.affixes(position)) {
                (Segment::Literal(text), _) => {
                    let text = if self.is_folded { fold(text) } else { text.clone() };
                    node.literals.entry(text).or_default()
                }
                (Segment::One(_), Some(affixes)) => {
                    node.affixed(if self.is_folded { affixes.folded() } else { affixes.clone() })
                }
                (Segment::One(_), None) => node.any.get_or_insert_default(),
                (Segment::Rest(_), _) => node,
            };
        }
        match pattern.segments.last() {
            Some(Segment::Rest(_)) => node.rest.push(index),
            _ => node.exact.push(index),
        }
    }

    /// Calls `visit` with each list of patterns that fit the host and the path. A list is in order.
    pub(super) fn search<'a>(
        &self,
        host: &[u8],
        path: impl Iterator<Item = &'a [u8]> + Clone,
        visit: &mut dyn FnMut(&[usize]),
    ) {
        if !self.hosts.is_empty() || !self.domains.is_empty() {
            let name = host_name(host);
            let in_domain = match cut(&name, b'.') {
                ([], _) => None,
                (_, domain) => self.domains.get(domain),
            };
            for root in [self.hosts.get(&name), in_domain].into_iter().flatten() {
                root.search(path.clone(), self.is_folded, visit);
            }
        }
        self.any_host.search(path, self.is_folded, visit);
    }
}

impl Node {
    fn affixed(&mut self, affixes: Affixes) -> &mut Self {
        let known = self.affixed.iter().position(|(known, _)| *known == affixes);
        let position = known.unwrap_or_else(|| {
            self.affixed.push((affixes, Self::default()));
            self.affixed.len() - 1
        });
        &mut self.affixed[position].1
    }

    fn search<'a>(
        &self,
        mut path: impl Iterator<Item = &'a [u8]> + Clone,
        is_folded: bool,
        visit: &mut dyn FnMut(&[usize]),
    ) {
        visit(&self.rest);
        let Some(segment) = path.next() else { return visit(&self.exact) };
        for child in self.literals.get(segment).into_iter().chain(self.any.as_deref()) {
            child.search(path.clone(), is_folded, visit);
        }
        for (affixes, child) in &self.affixed {
            let value = if is_folded { affixes.between(segment) } else { affixes.value(segment) };
            if value.is_some() {
                child.search(path.clone(), is_folded, visit);
            }
        }
    }
}
