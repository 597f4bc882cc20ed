//! Overrides that no request reaches, and limits whose `unless` undoes their `when`.

use std::collections::HashMap;
use std::iter::successors;

use ipnet::IpNet;
use onceward::request::{Accepted, Condition, Test};

use super::parts::LimitPart;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for part in &parts.limits {
        let LimitPart { limit, at, .. } = part;
        // The quota and the cost each come from the first match that has one.
        let (mut quotas, mut costs) = (Taken::default(), Taken::default());
        if let Some(unless) = &limit.unless {
            quotas.insert(unless, Taker::Unless);
            costs.insert(unless, Taker::Unless);
        }
        if limit.when.as_ref().is_some_and(|when| quotas.last_taker(when).is_some()) {
            let message = "every request that meets `when` meets `unless` too, so the limit never applies; narrow `unless`";
            found.add(Kind::NoEffect, at.key("unless"), message);
        }
        for entry in part.overrides() {
            let excluded = limit.when.as_ref().and_then(|when| contradiction(when, entry.when));
            let mut fields = Vec::new();
            for (field, is_set, earlier) in [
                ("quota", entry.quota.is_some(), &mut quotas),
                ("cost", entry.cost.is_some(), &mut costs),
            ] {
                if is_set {
                    fields.push((field, why_hidden(excluded, earlier.last_taker(entry.when))));
                    earlier.insert(entry.when, Taker::Override(entry.index));
                }
            }
            let is_all_hidden = fields.iter().all(|(_, why)| why.is_some());
            if let Some((field, Some(why))) = fields.iter().find(|(_, why)| why.is_some()) {
                let (what, at) = if is_all_hidden {
                    ("override", entry.at)
                } else {
                    (*field, entry.at.key(field))
                };
                found.add(Kind::HiddenOverride, at, format!("this {what} never applies: {why}"));
            }
        }
    }
}

/// `excluded` is an attribute on which the override contradicts the limit's `when`.
fn why_hidden(excluded: Option<&str>, taker: Option<Taker>) -> Option<String> {
    Some(match (excluded, taker) {
        (Some(name), _) => {
            format!("the limit's `when` allows none of its values of \"{name}\"; add them there")
        }
        (_, Some(Taker::Unless)) => {
            "`unless` exempts all of its requests; take them out of `unless`".into()
        }
        (_, Some(Taker::Override(other))) => format!(
            "the first match wins, and after overrides[{other}] none of its requests is left; put the narrower override first"
        ),
        (None, None) => return None,
    })
}

/// If no request can meet both conditions, an attribute that stands in the way.
fn contradiction<'a>(one: &Condition, other: &'a Condition) -> Option<&'a str> {
    let pairs = one.clauses().flat_map(|own| other.clauses().map(move |theirs| (own, theirs)));
    let names: Option<Vec<_>> = pairs.map(|(own, theirs)| clash(own, theirs)).collect();
    names?.first().copied()
}

fn clash<'a>(one: &[Test], other: &'a [Test]) -> Option<&'a str> {
    other.iter().find_map(|(attribute, accepted)| {
        let (_, allowed) = one.iter().find(|(own, _)| own.name == attribute.name)?;
        let is_apart = match (accepted, allowed) {
            // A claim or a property may be a list, and so have a value for each condition.
            (Accepted::Values(values), Accepted::Values(allowed)) => {
                !attribute.may_be_list() && values.is_disjoint(allowed)
            }
            _ => {
                let wants_none = |test| matches!(test, &Accepted::Present(false));
                wants_none(accepted) != wants_none(allowed)
            }
        };
        is_apart.then_some(attribute.name.as_str())
    })
}

/// In the order in which a request meets them.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Taker {
    Unless,
    Override(usize),
}

/// An attribute's name and one of its accepted values.
type Term<'a> = (&'a str, Value<'a>);

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Value<'a> {
    Text(&'a [u8]),
    Network(IpNet),
    Prefix(&'a [u8]),
    Present(bool),
}

/// The cases that earlier conditions take, as a trie of terms, so that no condition is compared with
/// all the others. A case has one term for each attribute of its condition, in the order of their names.
#[derive(Default)]
struct Taken<'a> {
    taker: Option<Taker>,
    children: HashMap<Term<'a>, Taken<'a>>,
}

impl<'a> Taken<'a> {
    fn insert(&mut self, condition: &'a Condition, taker: Taker) {
        for case in cases(condition).unwrap_or_default() {
            let mut node = &mut *self;
            for term in case {
                node = node.children.entry(term).or_default();
            }
            node.taker.get_or_insert(taker);
        }
    }

    /// If every case of `condition` is taken, who takes the last of them.
    fn last_taker(&self, condition: &'a Condition) -> Option<Taker> {
        let takers = cases(condition)?.into_iter().map(|case| self.first_taker(&case));
        takers.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// An earlier case takes this one if it asks for no more: any of these terms, or wider ones.
    fn first_taker(&self, case: &[Term<'a>]) -> Option<Taker> {
        let below = case.iter().enumerate().flat_map(|(index, (name, value))| {
            let children = successors(Some(*value), wider)
                .filter_map(|value| self.children.get(&(*name, value)));
            children.filter_map(move |child| child.first_taker(&case[index + 1..]))
        });
        below.chain(self.taker).min()
    }
}

/// The next term that accepts all that this one does.
fn wider<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    match *value {
        Value::Text(text) => Some(Value::Prefix(&text[..text.len().min(MAX_PREFIX)])),
        Value::Prefix([]) => Some(Value::Present(true)),
        Value::Prefix([shorter @ .., _]) => Some(Value::Prefix(shorter)),
        Value::Network(network) => {
            Some(network.supernet().map_or(Value::Present(true), Value::Network))
        }
        Value::Present(_) => None,
    }
}

/// A longer prefix is not seen to hide a whole value.
const MAX_PREFIX: usize = 32;
/// A condition with more attributes than this is left unchecked.
const MAX_ATTRIBUTES: usize = 8;
/// So is one that has more cases than this for each value written, as its lists multiply.
const MAX_GROWTH: usize = 32;

/// Every way to meet the condition.
fn cases(condition: &Condition) -> Option<Vec<Vec<Term<'_>>>> {
    let of_clauses = condition.clauses().map(cases_of_clause);
    Some(of_clauses.collect::<Option<Vec<_>>>()?.concat())
}

fn cases_of_clause(clause: &[Test]) -> Option<Vec<Vec<Term<'_>>>> {
    let mut lists: Vec<_> =
        clause.iter().map(|(it, accepted)| (it.name.as_str(), values(accepted))).collect();
    lists.sort_by_key(|(name, _)| *name);
    let lengths = || lists.iter().map(|(_, values)| values.len());
    let count = lengths().fold(1, usize::saturating_mul);
    if lists.len() > MAX_ATTRIBUTES || count > MAX_GROWTH * lengths().sum::<usize>() {
        return None;
    }
    let mut cases = vec![Vec::new()];
    for (name, values) in &lists {
        cases = cases
            .iter()
            .flat_map(|case| values.iter().map(|value| [&case[..], &[(*name, *value)]].concat()))
            .collect();
    }
    Some(cases)
}

fn values(accepted: &Accepted) -> Vec<Value<'_>> {
    match accepted {
        Accepted::Values(values) => values.iter().map(|text| Value::Text(text)).collect(),
        Accepted::Networks(ranges) => ranges.iter().map(|it| Value::Network(it.trunc())).collect(),
        Accepted::Prefixes(prefixes) => prefixes.iter().map(|it| Value::Prefix(it)).collect(),
        Accepted::Present(wanted) => vec![Value::Present(*wanted)],
    }
}
