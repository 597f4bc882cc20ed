//! Values in `when` and `unless` that no ordinary request has.

use ipnet::IpNet;
use onceward::config::JsonPath;
use onceward::request::{Accepted, Attribute, Condition, Source, property};

use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for part in &parts.limits {
        for (field, condition) in [("when", &part.limit.when), ("unless", &part.limit.unless)] {
            if let Some(condition) = condition {
                check_values(condition, &part.at.key(field), found);
            }
        }
        for (index, entry) in part.limit.overrides.iter().enumerate() {
            check_values(&entry.when, &part.at.key("overrides").index(index).key("when"), found);
        }
    }
    for part in &parts.routes {
        if let Some(when) = part.route.dedupe.as_ref().and_then(|rule| rule.when.as_ref()) {
            check_values(when, &part.at.key("dedupe").key("when"), found);
        }
        for (rule, at) in part.detach_rules(|it| it.when.is_some()) {
            if let Some(when) = &rule.when {
                check_values(when, &at.key("when"), found);
            }
        }
        for (rule, at) in part.detach_rules(|it| it.unless.is_some()) {
            if let Some(unless) = &rule.unless {
                check_values(unless, &at.key("unless"), found);
            }
        }
    }
}

fn check_values(condition: &Condition, at: &JsonPath, found: &mut Findings) {
    for (attribute, accepted) in condition.tests() {
        let Accepted::Values(values) = accepted else { continue };
        for value in values {
            if let Some((kind, message)) = fault(attribute, &String::from_utf8_lossy(value)) {
                found.add(kind, at.key(&attribute.name), message);
            }
        }
    }
}

fn fault(attribute: &Attribute, value: &str) -> Option<(Kind, String)> {
    let name = &attribute.name;
    if value.trim().parse::<IpNet>().is_ok() {
        let message = format!(
            "\"{name}\" is compared as text, so {value:?} matches no address in that range; only \"ip\" \
             takes ranges, and it reads X-Forwarded-For if you set `client_ip.trusted_hops`"
        );
        return Some((Kind::RangeAsText, message));
    }
    if let Some(fix) = foreign_syntax(value) {
        let message = format!("{value:?} matches only that very text; {fix}");
        return Some((Kind::LiteralValue, message));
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
            "a condition has no wildcards or operators, so list the whole values, or test an attribute that names the group",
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
