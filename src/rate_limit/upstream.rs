//! Joins our rate-limit headers with those that the upstream sent.
//!
//! The client is told of one real limit, whole: the one with less left. Only the lists of draft 08
//! can hold both.

use sfv::Item;

use super::Dialect;
use super::structured::{self, Allowance};
use crate::headers::{Headers, cut, items, parse};

const X_RATELIMIT: [&str; 3] = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
const DRAFT_06: [&str; 3] = ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"];
const COMBINED: &str = "ratelimit";
const POLICY: &str = "ratelimit-policy";

/// The upstream's headers that ours in `dialect` are reconciled with.
pub(super) fn names(dialect: Dialect) -> &'static [&'static str] {
    const DRAFTS: [&str; 5] = [COMBINED, POLICY, DRAFT_06[0], DRAFT_06[1], DRAFT_06[2]];
    if dialect.is_draft() { &DRAFTS } else { &X_RATELIMIT }
}

/// The lines to set on a response that has the headers `theirs`; its other lines stay. `values`
/// are the limit, the remaining units and the reset of our tightest limit.
pub(crate) fn reconcile(ours: &Headers, values: [u64; 3], theirs: &Headers) -> Headers {
    let mut lines = Headers::preallocated();
    let own = Allowance { remaining: values[1] as f64, reset: Some(values[2] as f64) };
    if ours.has(X_RATELIMIT[0]) {
        match tightest_triple(X_RATELIMIT, theirs) {
            Some((allowance, fields)) if allowance.is_tighter_than(own) => {
                lines.extend(fields.iter())
            }
            _ => lines.extend(X_RATELIMIT.into_iter().zip(values.map(|it| it.to_string()))),
        }
    }
    if ours.has(POLICY) {
        reconcile_drafts(ours, values, own, theirs, &mut lines);
    }
    lines
}

/// The drafts share their header names, so they are settled together.
fn reconcile_drafts(
    ours: &Headers,
    values: [u64; 3],
    own: Allowance,
    theirs: &Headers,
    lines: &mut Headers,
) {
    let (our_line, their_line) = (joined(ours, COMBINED), joined(theirs, COMBINED));
    let our_limits = structured::named_limits(&our_line);
    let their_limits = structured::named_limits(&their_line);
    let our_policies = structured::items(&joined(ours, POLICY));
    let their_policies = structured::items(&joined(theirs, POLICY));

    let in_draft_06 =
        tightest_triple(DRAFT_06, theirs).filter(|(allowance, _)| allowance.is_tighter_than(own));
    let in_combined = their_limits
        .first()
        .map(|(_, allowance)| *allowance)
        .or(structured::unnamed_limit(&their_line));
    let is_theirs = in_draft_06.is_some()
        || in_combined.is_some_and(|allowance| allowance.is_tighter_than(own));
    if let Some((_, fields)) = &in_draft_06 {
        lines.extend(fields.iter());
    } else if !is_theirs && (ours.has(DRAFT_06[0]) || DRAFT_06.iter().any(|it| theirs.has(it))) {
        // In their draft too, so that no line promises more than is left.
        lines.extend(DRAFT_06.into_iter().zip(values.map(|it| it.to_string())));
    }

    if !our_limits.is_empty() && !their_limits.is_empty() {
        let (limits, policies) =
            both_lists([(our_limits, our_policies), (their_limits, their_policies)]);
        lines.extend([(COMBINED, limits), (POLICY, policies)]);
    } else if is_theirs {
        if !their_policies.is_empty() {
            lines.push(POLICY, same_draft_policies(their_policies, our_policies));
        }
    } else {
        let [limit, remaining, reset] = values;
        if !our_line.is_empty() {
            lines.push(COMBINED, our_line);
        } else if theirs.has(COMBINED) {
            lines.push(COMBINED, format!("limit={limit}, remaining={remaining}, reset={reset}"));
        }
        lines.push(POLICY, same_draft_policies(our_policies, their_policies));
    }
}

/// The limits and the policies of two sides.
type Sides = [(Vec<(Item, Allowance)>, Vec<Item>); 2];

/// `RateLimit` and `RateLimit-Policy` with the members of both sides, the tightest first. Where
/// both use one name, the limit with less left keeps it, together with its own policy.
fn both_lists(sides: Sides) -> (Vec<u8>, Vec<u8>) {
    let mut all = Vec::new();
    for (limits, policies) in &sides {
        for (limit, allowance) in limits {
            let policy = policies.iter().find(|policy| policy.bare_item == limit.bare_item);
            let place = all.iter().position(|(_, other, _)| allowance.is_tighter_than(*other));
            all.insert(place.unwrap_or(all.len()), (limit, *allowance, policy));
        }
    }
    let first_named =
        |name: &Item| all.iter().find(|(limit, ..)| limit.bare_item == name.bare_item);
    let reported = all.iter().filter_map(|(limit, ..)| first_named(limit)?.2);
    let others =
        sides[1].1.iter().filter(|it| structured::is_named(it) && first_named(it).is_none());
    let limits = all.iter().map(|(limit, ..)| *limit);
    (structured::line(limits.cloned()), structured::line(reported.chain(others).cloned()))
}

/// The policies `first`, and then those of `more` that are in the same draft.
fn same_draft_policies(first: Vec<Item>, mut more: Vec<Item>) -> Vec<u8> {
    // A named policy would go with a member of `RateLimit` that the client does not get.
    more.retain(|policy| !structured::is_named(policy) && !first.iter().any(structured::is_named));
    structured::line(first.into_iter().chain(more))
}

/// The upstream's limit in the three headers `names`, and their lines. Where several of its layers
/// each added a set, it is the set with the least left.
fn tightest_triple(names: [&str; 3], theirs: &Headers) -> Option<(Allowance, Headers)> {
    let values = |name: &'_ str| -> Vec<&[u8]> {
        theirs.all(name).flat_map(|line| items(line, b',')).collect()
    };
    let remaining = values(names[1]);
    let numbered =
        remaining.iter().enumerate().filter_map(|(set, text)| Some((set, number(text)?)));
    let (set, least) = numbered.min_by(|a, b| a.1.total_cmp(&b.1))?;
    let field = |name| {
        let values = values(name);
        // A single value may have commas of its own, as a date does.
        let value = if remaining.len() == 1 { theirs.get(name) } else { values.get(set).copied() };
        Some((name, value?))
    };
    let fields: Headers = names.into_iter().filter_map(field).collect();
    Some((Allowance { remaining: least, reset: fields.get(names[2]).and_then(number) }, fields))
}

fn number(text: &[u8]) -> Option<f64> {
    parse::<f64>(cut(text, b';').0).filter(|number| number.is_finite() && *number >= 0.0)
}

fn joined(headers: &Headers, name: &str) -> Vec<u8> {
    headers.all(name).collect::<Vec<_>>().join(&b", "[..])
}

/// The value of the one header `name`, given our line and the upstream's lines. For a header with
/// a single number it is the tighter number, as the others of its limit are not at hand.
pub fn merge<'a>(name: &[u8], ours: &'a [u8], theirs: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let theirs = theirs.collect::<Vec<_>>().join(&b", "[..]);
    match name {
        b"ratelimit" => merge_limits(ours, &theirs),
        b"ratelimit-policy" => {
            let (ours, mut theirs) = (structured::items(ours), structured::items(&theirs));
            let is_named = ours.iter().any(structured::is_named);
            theirs.retain(|policy| structured::is_named(policy) == is_named);
            structured::line(theirs.into_iter().chain(ours))
        }
        _ => {
            let sign = if name.ends_with(b"reset") { -1.0 } else { 1.0 };
            let texts = items(ours, b',').chain(items(&theirs, b',')).map(|it| cut(it, b';').0);
            let numbers = texts.filter_map(|text| Some((sign * number(text)?, text)));
            numbers.min_by(|a, b| a.0.total_cmp(&b.0)).map_or_else(Vec::new, |(_, it)| it.to_vec())
        }
    }
}

fn merge_limits(ours: &[u8], theirs: &[u8]) -> Vec<u8> {
    let [our_limits, their_limits] = [ours, theirs].map(structured::named_limits);
    if !our_limits.is_empty() && !their_limits.is_empty() {
        return both_lists([(our_limits, Vec::new()), (their_limits, Vec::new())]).0;
    }
    let least = |limits: &[(Item, Allowance)], line| {
        limits.first().map(|(_, allowance)| *allowance).or(structured::unnamed_limit(line))
    };
    match (least(&our_limits, ours), least(&their_limits, theirs)) {
        (Some(own), Some(other)) if other.is_tighter_than(own) => theirs.to_vec(),
        _ => ours.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    fn merge(name: &str, ours: &str, theirs: &[&str]) -> String {
        let theirs = theirs.iter().map(|it| it.as_bytes());
        String::from_utf8(super::merge(name.as_bytes(), ours.as_bytes(), theirs)).unwrap()
    }

    #[test]
    fn a_number_is_the_tighter_of_the_two() {
        assert_eq!(merge("x-ratelimit-remaining", "9", &["12", "3"]), "3");
        assert_eq!(merge("x-ratelimit-limit", "200", &["100, 100;w=60"]), "100");
        assert_eq!(merge("ratelimit-reset", "9", &["12.5"]), "12.5");
        assert_eq!(merge("x-ratelimit-remaining", "9", &["soon", "-1", "NaN"]), "9");
    }

    #[test]
    fn a_dictionary_is_taken_whole() {
        let (ours, theirs) = ("limit=10, remaining=9, reset=60", "limit=99,remaining=2,reset=7");
        assert_eq!(merge("ratelimit", ours, &[theirs]), theirs);
        assert_eq!(merge("ratelimit", theirs, &[ours]), theirs);
    }

    #[test]
    fn lists_keep_each_policy_once_with_the_tightest_first() {
        let merged = merge(
            "ratelimit",
            r#""a";r=5;t=1, "b";r=7;t=1"#,
            &[r#""b";r=9;t=1"#, r#""db";r=0;t=3"#],
        );
        assert_eq!(merged, r#""db";r=0;t=3, "a";r=5;t=1, "b";r=7;t=1"#);
        assert_eq!(merge("ratelimit-policy", "10;w=1, 50;w=9", &["10;w=60"]), "10;w=60, 50;w=9");
    }

    #[test]
    fn of_two_drafts_the_one_with_less_left_is_kept() {
        let ours = r#""a";r=5;t=1"#;
        assert_eq!(merge("ratelimit", ours, &["limit=3, remaining=0"]), "limit=3, remaining=0");
        assert_eq!(merge("ratelimit", ours, &["limit=1000, remaining=999"]), ours);
    }
}
