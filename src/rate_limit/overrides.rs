//! Finds the first of a limit's overrides that matches, without trying them all.

use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;

use super::Override;
use crate::request::{Accepted, Attribute, Fault, Reading, Test};

/// Overrides by the values that they accept. The numbers are positions in the limit's list.
#[derive(Debug, Default)]
pub(crate) struct OverrideIndex {
    /// In the order of their first members.
    groups: Vec<Group>,
}

/// The overrides with a clause that tests the same attributes in the same ways.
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
    kind: Kind,
    /// By value, by prefix, by the key of a network, or by a byte for presence.
    accepting: BTreeMap<Vec<u8>, Vec<usize>>,
    /// The lengths of those prefixes in bytes, or of those networks in bits.
    lengths: Vec<usize>,
}

/// Which variant of [`Accepted`] a column holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Values,
    Networks,
    Prefixes,
    Present,
}

impl OverrideIndex {
    pub(crate) fn new(overrides: &[Override]) -> Self {
        let mut index = Self::default();
        for (position, entry) in overrides.iter().enumerate() {
            for clause in entry.when.clauses() {
                index.add(position, clause);
            }
        }
        index
    }

    fn add(&mut self, position: usize, clause: &[Test]) {
        let is_alike = |group: &Group| {
            let columns = group.columns.iter().map(|it| (&it.attribute.name, it.kind));
            columns.eq(clause.iter().map(|(it, accepted)| (&it.name, Kind::of(accepted))))
        };
        let group = self.groups.iter().position(is_alike).unwrap_or_else(|| {
            let columns = clause.iter().map(Column::new).collect();
            self.groups.push(Group { first: position, columns });
            self.groups.len() - 1
        });
        for (column, (_, accepted)) in self.groups[group].columns.iter_mut().zip(clause) {
            column.add(position, accepted);
        }
    }

    /// Whether some override accepts this very value.
    pub(crate) fn mentions(&self, value: &[u8]) -> bool {
        let mut columns = self.groups.iter().flat_map(|group| &group.columns);
        columns.any(|column| column.kind == Kind::Values && column.accepting.contains_key(value))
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

impl Kind {
    fn of(accepted: &Accepted) -> Self {
        match accepted {
            Accepted::Values(_) => Self::Values,
            Accepted::Networks(_) => Self::Networks,
            Accepted::Prefixes(_) => Self::Prefixes,
            Accepted::Present(_) => Self::Present,
        }
    }
}

impl Column {
    fn new((attribute, accepted): &Test) -> Self {
        let (attribute, kind) = (attribute.clone(), Kind::of(accepted));
        Self { attribute, kind, accepting: BTreeMap::new(), lengths: Vec::new() }
    }

    fn add(&mut self, position: usize, accepted: &Accepted) {
        let mut file = |key: Vec<u8>, length: Option<usize>| {
            self.accepting.entry(key).or_default().push(position);
            if let Some(length) = length
                && !self.lengths.contains(&length)
            {
                self.lengths.push(length);
            }
        };
        match accepted {
            Accepted::Values(values) => values.iter().for_each(|it| file(it.clone(), None)),
            Accepted::Networks(networks) => {
                networks.iter().for_each(|it| file(key(*it), Some(it.prefix_len().into())));
            }
            Accepted::Prefixes(prefixes) => {
                prefixes.iter().for_each(|it| file(it.clone(), Some(it.len())));
            }
            Accepted::Present(wanted) => file(vec![u8::from(*wanted)], None),
        }
    }

    /// The lists of overrides that accept the request's value.
    fn passing(&self, reading: &Reading) -> Result<Vec<&[usize]>, Fault> {
        let mut lists = Vec::new();
        let mut look_up = |key: &[u8]| lists.extend(self.accepting.get(key).map(Vec::as_slice));
        // The tests below accept nothing, so that they are offered every member of a list.
        match self.kind {
            Kind::Values => reading.any_text(&self.attribute, &mut |text| {
                look_up(text);
                false
            })?,
            Kind::Prefixes => reading.any_text(&self.attribute, &mut |text| {
                self.lengths.iter().filter_map(|length| text.get(..*length)).for_each(&mut look_up);
                false
            })?,
            Kind::Networks => reading.any_address(&self.attribute, &mut |ip| {
                for network in self.lengths.iter().flat_map(|bits| IpNet::new(ip, *bits as u8)) {
                    look_up(&key(network));
                }
                false
            })?,
            Kind::Present => {
                look_up(&[u8::from(reading.is_present(&self.attribute)?)]);
                false
            }
        };
        Ok(lists)
    }
}

fn key(network: IpNet) -> Vec<u8> {
    match network {
        IpNet::V4(v4) => [&[v4.prefix_len()], &v4.network().octets()[..]].concat(),
        IpNet::V6(v6) => [&[v6.prefix_len()], &v6.network().octets()[..]].concat(),
    }
}
