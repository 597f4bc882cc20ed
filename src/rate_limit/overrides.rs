//! Finds the first of a limit's overrides that matches, without trying them all.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ipnet::IpNet;

use super::Override;
use crate::request::{Accepted, Attribute, Fault, Reading};

/// Overrides by the values that they accept. The numbers are positions in the limit's list.
#[derive(Debug, Default)]
pub(crate) struct OverrideIndex {
    /// In the order of their first members.
    groups: Vec<Group>,
}

/// The overrides that test the same attributes.
#[derive(Debug)]
struct Group {
    /// The position of its first override.
    first: usize,
    columns: Vec<Column>,
}

/// One attribute that a group tests, and the overrides that accept each of its values.
#[derive(Debug)]
struct Column {
    attribute: Rc<Attribute>,
    /// By value, or by the key of a network.
    accepting: BTreeMap<Vec<u8>, Vec<usize>>,
    /// The lengths of those networks.
    prefixes: BTreeSet<u8>,
}

impl OverrideIndex {
    pub(crate) fn new(overrides: &[Override]) -> Self {
        let mut groups: Vec<Group> = Vec::new();
        for (position, entry) in overrides.iter().enumerate() {
            let attributes = || entry.when.0.iter().map(|(attribute, _)| attribute);
            let is_alike = |group: &Group| {
                group
                    .columns
                    .iter()
                    .map(|it| &it.attribute.name)
                    .eq(attributes().map(|it| &it.name))
            };
            let group = groups.iter().position(is_alike).unwrap_or_else(|| {
                groups.push(Group {
                    first: position,
                    columns: attributes().map(Column::new).collect(),
                });
                groups.len() - 1
            });
            for (column, (_, accepted)) in groups[group].columns.iter_mut().zip(&entry.when.0) {
                column.add(position, accepted);
            }
        }
        Self { groups }
    }

    /// Whether some override accepts this very value.
    pub(crate) fn mentions(&self, value: &[u8]) -> bool {
        let mut columns = self.groups.iter().flat_map(|group| &group.columns);
        columns.any(|column| column.prefixes.is_empty() && column.accepting.contains_key(value))
    }

    /// The same verdict as trying `overrides` in order, up to the first that holds or has a fault.
    pub(crate) fn first_match<'a>(
        &self,
        overrides: &'a [Override],
        reading: &Reading,
    ) -> Result<Option<&'a Override>, Fault> {
        // Groups interleave, so a later group may hold an earlier override. `end` is the best so far.
        let (mut end, mut verdict) = (overrides.len(), Ok(None));
        for group in &self.groups {
            if group.first >= end {
                break;
            }
            for list in group.candidates(reading) {
                for &position in list {
                    let Some(entry) = overrides[..end].get(position) else { break };
                    let holds = entry.when.holds_in(reading);
                    if holds != Ok(false) {
                        (end, verdict) = (position, holds.map(|_| Some(entry)));
                    }
                }
            }
        }
        verdict
    }
}

impl Group {
    /// The overrides that pass the most selective test.
    fn candidates(&self, reading: &Reading) -> Vec<&[usize]> {
        let passing = self.columns.iter().filter_map(|column| column.passing(reading).ok());
        let fewest = passing.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        // With no attribute to go by, the first override reports the fault.
        fewest.unwrap_or_else(|| vec![std::slice::from_ref(&self.first)])
    }
}

impl Column {
    fn new(attribute: &Rc<Attribute>) -> Self {
        Self { attribute: attribute.clone(), accepting: BTreeMap::new(), prefixes: BTreeSet::new() }
    }

    fn add(&mut self, position: usize, accepted: &Accepted) {
        let keys: Vec<_> = match accepted {
            Accepted::Values(values) => values.iter().cloned().collect(),
            Accepted::Networks(networks) => {
                self.prefixes.extend(networks.iter().map(IpNet::prefix_len));
                networks.iter().copied().map(key).collect()
            }
        };
        for key in keys {
            self.accepting.entry(key).or_default().push(position);
        }
    }

    /// The lists of overrides that accept the request's value.
    fn passing(&self, reading: &Reading) -> Result<Vec<&[usize]>, Fault> {
        let mut lists = Vec::new();
        let mut look_up = |key: &[u8]| lists.extend(self.accepting.get(key).map(Vec::as_slice));
        if self.prefixes.is_empty() {
            if let Some(value) = reading.value(&self.attribute)? {
                look_up(&value);
                for member in self.attribute.members(&value) {
                    look_up(&member);
                }
            }
        } else if let Some(ip) = reading.request.ip() {
            let networks = self.prefixes.iter().filter_map(|prefix| IpNet::new(ip, *prefix).ok());
            for network in networks {
                look_up(&key(network));
            }
        }
        Ok(lists)
    }
}

fn key(network: IpNet) -> Vec<u8> {
    match network {
        IpNet::V4(v4) => [&[v4.prefix_len()], &v4.network().octets()[..]].concat(),
        IpNet::V6(v6) => [&[v6.prefix_len()], &v6.network().octets()[..]].concat(),
    }
}
