//! Values in `when` and `unless` that no ordinary request has.

use std::collections::BTreeSet;

use ipnet::IpNet;
use onceward::config::JsonPath;
use onceward::request::{Accepted, Attribute, Condition, Source, property};

use super::patterns::unusual_method;
use super::{Findings, Kind, Parts, nearest};

/// A misspelt name of a route is compared with no more names than this.
const MAX_SUGGESTIONS: usize = 200;

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let routes: BTreeSet<_> = parts.routes.iter().map(|part| part.route.name.as_str()).collect();
    let mut check = |condition: Option<&Condition>, at: JsonPath| {
        let Some(condition) = condition else { return };
        for ((attribute, accepted), at) in parts.tests(condition, at) {
            for (kind, message) in faults(attribute, accepted, &routes) {
                found.add(kind, at.clone(), message);
            }
        }
    };
    for part in &parts.limits {
        check(part.limit.when.as_ref(), part.at.key("when"));
        check(part.limit.unless.as_ref(), part.at.key("unless"));
        for entry in part.overrides() {
            check(Some(entry.when), entry.at.key("when"));
        }
    }
    for part in &parts.routes {
        if let Some(rule) = &part.route.dedupe {
            check(rule.when.as_ref(), part.at.key("dedupe").key("when"));
        }
        for (rule, at) in part.detach_rules(|it| it.when.is_some()) {
            check(rule.when.as_ref(), at.key("when"));
        }
        for (rule, at) in part.detach_rules(|it| it.unless.is_some()) {
            check(rule.unless.as_ref(), at.key("unless"));
        }
    }
}

type Fault = (Kind, String);

fn faults(attribute: &Attribute, accepted: &Accepted, routes: &BTreeSet<&str>) -> Vec<Fault> {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    match accepted {
        Accepted::Values(values) if matches!(attribute.source, Source::Route) => {
            values.iter().filter_map(|value| unknown_route(&text(value), routes)).collect()
        }
        Accepted::Values(values) => {
            values.iter().filter_map(|value| value_fault(attribute, &text(value))).collect()
        }
        Accepted::Prefixes(prefixes) => {
            prefixes.iter().filter_map(|prefix| prefix_fault(attribute, &text(prefix))).collect()
        }
        Accepted::Networks(_) | Accepted::Present(_) => Vec::new(),
    }
}

fn unknown_route(value: &str, routes: &BTreeSet<&str>) -> Option<Fault> {
    if routes.contains(value) {
        return None;
    }
    let fix = match nearest(value, routes.iter().copied().take(MAX_SUGGESTIONS)) {
        Some(known) => format!("did you mean {known:?}?"),
        None => "give the route this `name`".to_owned(),
    };
    let message = format!("no route is named {value:?}, so this never matches; {fix}");
    Some((Kind::ImpossibleValue, message))
}

fn prefix_fault(attribute: &Attribute, prefix: &str) -> Option<Fault> {
    if prefix.starts_with(['^', '*']) || (prefix.ends_with('*') && !prefix.ends_with("*/*")) {
        let message = format!(
            "a prefix is plain text, so the value must start with {prefix:?} itself; leave out the ^ or *"
        );
        return Some((Kind::LiteralValue, message));
    }
    // Something follows a prefix, so it may end in a space.
    let why = impossible(&attribute.source, &format!("{prefix}_"))?;
    let message = format!("\"{}\" never starts with {prefix:?}: {why}", attribute.name);
    Some((Kind::ImpossibleValue, message))
}

fn value_fault(attribute: &Attribute, value: &str) -> Option<Fault> {
    let name = &attribute.name;
    if value.trim().parse::<IpNet>().is_ok() {
        let message = format!(
            "\"{name}\" is compared as text, so {value:?} matches no address in that range; write \
             {{\"cidr\": {value:?}}}, or test \"ip\", which reads X-Forwarded-For if you set `client_ip.trusted_ranges`"
        );
        return Some((Kind::RangeAsText, message));
    }
    if let Some(fix) = foreign_syntax(value) {
        let message = format!("{value:?} matches only that very text; {fix}");
        return Some((Kind::LiteralValue, message));
    }
    if matches!(attribute.source, Source::Method) {
        return Some((
            Kind::UnusualMethod,
            unusual_method(value, "list each method that is meant")?,
        ));
    }
    let why = impossible(&attribute.source, value)?;
    Some((Kind::ImpossibleValue, format!("\"{name}\" is never {value:?}: {why}")))
}

/// What to do about a value that is written as a wildcard, an expression or a list.
fn foreign_syntax(value: &str) -> Option<&'static str> {
    let is_word = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let is_comparison = value.starts_with(['<', '>'])
        && value.trim_start_matches(['<', '>', '=']).trim().parse::<f64>().is_ok();
    // `*/*` is a real value of Accept.
    if (value.contains('*') && !value.contains("*/*")) || value.starts_with('^') || is_comparison {
        Some(
            "a condition has no wildcards or operators, so list the whole values, or write {\"prefix\": ...} or {\"present\": true}",
        )
    } else if value.starts_with('!') {
        Some("to leave a value out, put it in an `unless`")
    } else if value.contains([',', '|']) && value.split([',', '|']).map(str::trim).all(is_word) {
        Some("write several values as a list, such as [\"free\", \"trial\"]")
    } else {
        None
    }
}

/// Why this source cannot have this value, and what to write.
fn impossible(source: &Source, value: &str) -> Option<&'static str> {
    match source {
        Source::Bearer if value.to_ascii_lowercase().starts_with("bearer ") => {
            Some("it is the token alone; remove \"Bearer \"")
        }
        Source::Bearer | Source::Header(_) if value.trim() != value => {
            Some("a header has no space at either end; remove it")
        }
        Source::Host if value.contains('/') => {
            Some("it is the name alone; remove the scheme and the path")
        }
        Source::Property(path) => match property::segments(path)[..] {
            ["request", "method"] if value.contains(char::is_lowercase) => {
                Some("methods are in upper case")
            }
            ["request", "path" | "url_path"] if !value.starts_with('/') => {
                Some("a path starts with a slash")
            }
            ["source", "address"] if value.parse::<std::net::IpAddr>().is_ok() => {
                Some("it ends in the client's port; test \"ip\" instead")
            }
            _ => None,
        },
        _ => None,
    }
}
