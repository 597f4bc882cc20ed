//! `RateLimit` and `RateLimit-Policy` as structured fields (RFC 9651).

use sfv::{BareItem, Dictionary, FieldType, Item, List, ListEntry, Parser};

/// The upstream decides how long its lists are.
const MAX_MEMBERS: usize = 32;

/// How much is left of one limit.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub remaining: f64,
    pub reset: Option<f64>,
}

impl Allowance {
    /// With as much left, the longer wait binds. A Unix time cannot be compared with a wait.
    pub(super) fn is_tighter_than(self, other: Self) -> bool {
        let wait = |allowance: Self| allowance.reset.filter(|reset| *reset < 1e9).unwrap_or(0.0);
        self.remaining < other.remaining
            || (self.remaining == other.remaining && wait(self) > wait(other))
    }
}

/// The members of a list; none if it does not parse.
pub(super) fn items(line: &[u8]) -> Vec<Item> {
    let entries = Parser::new(line).parse::<List>().unwrap_or_default();
    let item = |entry| if let ListEntry::Item(item) = entry { Some(item) } else { None };
    entries.into_iter().filter_map(item).collect()
}

/// The limits in a `RateLimit` of draft 08, the one with the least left first.
pub(super) fn named_limits(line: &[u8]) -> Vec<(Item, Allowance)> {
    let with_allowance = |item: Item| {
        let parameter = |name: &str| number(item.params.get(name)?);
        let allowance = Allowance { remaining: parameter("r")?, reset: parameter("t") };
        Some((item, allowance))
    };
    let mut limits: Vec<_> = items(line).into_iter().filter_map(with_allowance).collect();
    // All cached sorts by a `u64` share one copy of the algorithm in the module.
    limits.sort_by_cached_key(|(_, allowance)| allowance.remaining as u64);
    limits.truncate(MAX_MEMBERS);
    limits
}

/// The limit in a `RateLimit` of draft 07.
pub(super) fn unnamed_limit(line: &[u8]) -> Option<Allowance> {
    let members = Parser::new(line).parse::<Dictionary>().ok()?;
    let member = |name: &str| match members.get(name)? {
        ListEntry::Item(item) => number(&item.bare_item),
        ListEntry::InnerList(_) => None,
    };
    Some(Allowance { remaining: member("remaining")?, reset: member("reset") })
}

/// Drafts before 08 call a policy by its quota.
pub(super) fn is_named(policy: &Item) -> bool {
    policy.bare_item.as_integer().is_none()
}

/// A list of the first member under each name.
pub(super) fn line(members: impl Iterator<Item = Item>) -> Vec<u8> {
    let mut kept: Vec<Item> = Vec::new();
    for member in members {
        if kept.len() < 2 * MAX_MEMBERS && kept.iter().all(|it| it.bare_item != member.bare_item) {
            kept.push(member);
        }
    }
    let list: List = kept.into_iter().map(ListEntry::Item).collect();
    list.serialize().unwrap_or_default().into_bytes()
}

fn number(item: &BareItem) -> Option<f64> {
    let number = i64::from(item.as_integer()?);
    (number >= 0).then_some(number as f64)
}
