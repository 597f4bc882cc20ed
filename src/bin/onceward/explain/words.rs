//! How `explain` and `diff` write attributes, conditions, statuses and times.

use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use onceward::Millis;
use onceward::idempotency::{OnNoId, OnUnknown};
use onceward::policy::{OnFailure, StatusSet};
use onceward::rate_limit::{Algorithm, OnMissing};
use onceward::request::{Accepted, Attribute, Condition, Normalize, Source, Test, property};

pub(super) fn on_failure(policy: OnFailure) -> &'static str {
    match policy {
        OnFailure::Allow => "allow",
        OnFailure::Deny => "deny",
        OnFailure::Local => "local",
    }
}

pub(super) fn on_missing(policy: OnMissing) -> &'static str {
    match policy {
        OnMissing::Shared => "shared",
        OnMissing::Skip => "skip",
        OnMissing::Reject => "reject",
    }
}

pub(super) fn on_no_id(policy: OnNoId) -> &'static str {
    match policy {
        OnNoId::Run => "run",
        OnNoId::Reject => "reject",
    }
}

pub(super) fn on_unknown(policy: OnUnknown) -> &'static str {
    match policy {
        OnUnknown::Refuse => "refuse",
        OnUnknown::Retry => "retry",
    }
}

pub(crate) fn algorithm(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::SlidingWindow => "sliding_window",
        Algorithm::TokenBucket => "token_bucket",
        Algorithm::FixedWindow => "fixed_window",
        Algorithm::Concurrency => "concurrency",
    }
}

pub(crate) fn attributes(attributes: &[Rc<Attribute>], if_none: &str) -> String {
    if attributes.is_empty() {
        if_none.to_owned()
    } else {
        list(attributes.iter().map(|it| attribute(it)), " and ")
    }
}

/// An attribute's name, and where its value comes from.
pub(crate) fn attribute(attribute: &Attribute) -> String {
    use Source::*;
    let step = match attribute.normalize {
        None => "",
        Some(Normalize::Email) => ", as an email",
        Some(Normalize::Digits) => ", its digits",
    };
    match &attribute.source {
        Ip | Bearer | BodySha256 | Method | Host | Route | Authorization => attribute.name.clone(),
        Parameter(name) => format!("{{{name}}}"),
        _ => format!("{} ({}{step})", attribute.name, source(attribute)),
    }
}

fn source(of: &Attribute) -> String {
    match &of.source {
        Source::FirstOf(choices) => list(choices.iter().map(|choice| attribute(choice)), ", else "),
        Source::Json { within, pointer } => format!("{pointer} of the JSON in {}", source(within)),
        // Any other tag is `kind:name`, and the name may be a property's path.
        _ => property::segments(of.tag()).join("/").replacen(':', " ", 1),
    }
}

pub(super) fn condition(condition: &Condition) -> String {
    list(condition.clauses().map(clause), "; or ")
}

fn clause(tests: &[Test]) -> String {
    let quoted = |text: &Vec<u8>| format!("{:?}", String::from_utf8_lossy(text));
    let tests = tests.iter().map(|(subject, accepted)| {
        let predicate = match accepted {
            Accepted::Values(values) => format!("is {}", list(values.iter().map(quoted), " or ")),
            Accepted::Networks(networks) => {
                format!("is {}", list(networks.iter().map(|it| format!("in {it}")), " or "))
            }
            Accepted::Prefixes(prefixes) => {
                format!("starts with {}", list(prefixes.iter().map(quoted), " or "))
            }
            Accepted::Present(true) => "is present".to_owned(),
            Accepted::Present(false) => "is absent".to_owned(),
        };
        format!("{} {predicate}", attribute(subject))
    });
    list(tests, " and ")
}

pub(super) fn statuses(set: &StatusSet) -> String {
    let ranges = set.0.iter().map(|range| match (range.start(), range.end()) {
        (start, end) if start == end => start.to_string(),
        (start, end) => format!("{start}-{end}"),
    });
    if set.is_empty() { "nothing".to_owned() } else { list(ranges, ", ") }
}

/// Whole days are shown as such: humantime would turn 31 days into a month and some hours.
pub(crate) fn time(millis: Millis) -> String {
    const DAY: Millis = 86_400_000;
    if millis > 0 && millis.is_multiple_of(DAY) {
        return format!("{}d", millis / DAY);
    }
    humantime::format_duration(Duration::from_millis(millis)).to_string()
}

/// A Unix time in RFC 3339.
pub(crate) fn utc(time: Millis) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time)).to_string()
}

pub(super) fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}
