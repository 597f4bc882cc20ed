//! Overrides that no request reaches, and limits whose `unless` undoes their `when`.

use std::collections::HashMap;
use std::iter::successors;

use ipnet::IpNet;
use onceward::request::{Accepted, Condition, Test};

use super::parts::LimitPart;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for LimitPart { limit, at, .. } in &parts.limits {
        let mut earlier = Taken::default();
        if let Some(unless) = &limit.unless {
            earlier.insert(unless, Taker::Unless);
        }
        if limit.when.as_ref().is_some_and(|when| earlier.last_taker(when).is_some()) {
            let message = "every request that meets `when` meets `unless` too, so the limit never applies; narrow `unless`";
            found.add(Kind::NoEffect, at.key("unless"), message);
        }
        for (index, entry) in limit.overrides.iter().enumerate() {
            let excluded = limit.when.as_ref().and_then(|when| contradiction(when, &entry.when));
            let why = match (excluded, earlier.last_taker(&entry.when)) {
                (Some(name), _) => Some(format!(
                    "the limit's `when` allows none of its values of \"{name}\"; add them there"
                )),
                (_, Some(Taker::Unless)) => {
                    Some("`unless` exempts all of its requests; take them out of `unless`".into())
                }
                (_, Some(Taker::Override(other))) => Some(format!(
                    "the first match wins, and after overrides[{other}] none of its requests is left; put the narrower override first"
                )),
                (None, None) => None,
            };
            if let Some(why) = why {
                let message = format!("this override never applies: {why}");
                found.add(Kind::HiddenOverride, at.key("overrides").index(index), message);
            }
            earlier.insert(&entry.when, Taker::Override(index));
        }
    }
}

/// An attribute that cannot meet both conditions at once.
fn contradiction<'a>(one: &Condition, other: &'a Condition) -> Option<&'a str> {
    if one.clauses().count() > 1 || other.clauses().count() > 1 {
        return None;
    }
    other.0.iter().find_map(|(attribute, accepted)| {
        let (_, allowed) = one.0.iter().find(|(own, _)| own.name == attribute.name)?;
        let (Accepted::Values(values), Accepted::Values(allowed)) = (accepted, allowed) else {
            return None;
        };
        // A claim or a property may be a list, and so have a value for each condition.
        (!attribute.may_be_list() && values.is_disjoint(allowed)).then_some(attribute.name.as_str())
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

fn wider<'a>(value: &Value<'a>) -> Option<Value<'a>> {
    match value {
        Value::Text(_) | Value::Prefix(_) | Value::Present(_) => None,
        Value::Network(network) => network.supernet().map(Value::Network),
    }
}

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
