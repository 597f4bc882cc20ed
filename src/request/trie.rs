//! Patterns by host and path, found in time that does not grow with their number.

use std::collections::BTreeMap;

use super::pattern::name_and_port;
use super::{Pattern, Segment};

#[derive(Debug, Default)]
pub(super) struct Trie {
    any_host: Node,
    /// By lower-case name, without the port.
    hosts: BTreeMap<Vec<u8>, Node>,
}

#[derive(Debug, Default)]
struct Node {
    literals: BTreeMap<Vec<u8>, Node>,
    any: Option<Box<Node>>,
    /// Patterns that end here.
    exact: Vec<usize>,
    /// Patterns that take whatever follows.
    rest: Vec<usize>,
}

impl Trie {
    /// Files `index` under the pattern, with its literals as `spell` writes them.
    pub(super) fn add(&mut self, index: usize, pattern: &Pattern, spell: fn(&[u8]) -> Vec<u8>) {
        let mut node = match &pattern.host {
            Some(host) => self.hosts.entry(host_name(host.as_bytes())).or_default(),
            None => &mut self.any_host,
        };
        for segment in &pattern.segments {
            node = match segment {
                Segment::Literal(text) => node.literals.entry(spell(text)).or_default(),
                Segment::One(_) => node.any.get_or_insert_default(),
                Segment::Rest(_) => node,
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
        let own_host = if self.hosts.is_empty() { None } else { self.hosts.get(&host_name(host)) };
        for root in own_host.into_iter().chain([&self.any_host]) {
            root.search(path.clone(), visit);
        }
    }
}

impl Node {
    fn search<'a>(
        &self,
        mut path: impl Iterator<Item = &'a [u8]> + Clone,
        visit: &mut dyn FnMut(&[usize]),
    ) {
        visit(&self.rest);
        let Some(segment) = path.next() else { return visit(&self.exact) };
        for child in self.literals.get(segment).into_iter().chain(self.any.as_deref()) {
            child.search(path.clone(), visit);
        }
    }
}

fn host_name(authority: &[u8]) -> Vec<u8> {
    name_and_port(authority).0.to_ascii_lowercase()
}
