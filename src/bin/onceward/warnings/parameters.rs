//! Rules that need a path parameter which only some of their route's patterns have.

use std::collections::HashMap;
use std::rc::Rc;

use onceward::config::JsonPath;
use onceward::idempotency::OnNoId;
use onceward::request::{Attribute, Source};

use super::parts::RoutePart;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let limits: HashMap<_, _> =
        parts.limits.iter().map(|it| (it.limit.name.as_str(), it)).collect();
    for part in &parts.routes {
        let Some(spec) = part.spec else { continue };
        let lacking = first_lacking(part);
        let mut warn = |identity: &[Rc<Attribute>], at: JsonPath, cost: &str| {
            for attribute in identity {
                if let Source::Parameter(name) = &attribute.source
                    && let Some(pattern) = lacking.get(name.as_str())
                {
                    let message = format!(
                        "{pattern:?} has no {{{name}}}, so its requests {cost}; give the parameter the same name \
                         in every pattern, or use a `first_of`"
                    );
                    found.add(Kind::MissingParameter, at.clone(), message);
                }
            }
        };
        for (index, entry) in spec.limits.iter().flatten().enumerate() {
            let Some(written) = limits.get(entry.name.0.as_str()) else { continue };
            let entry_at = part.at.key("limits").index(index);
            let at = |fields: &[&str]| match entry.is_reference() {
                true => entry_at.clone(),
                false => fields.iter().fold(entry_at.clone(), |at, field| at.key(field)),
            };
            // Whoever sets `on_missing` has thought of this.
            if written.spec.on_missing.is_none() {
                warn(&written.limit.by, at(&["by"]), "all share one budget");
            }
            if let Some(by) = written.limit.ban.as_ref().and_then(|ban| ban.by.as_ref()) {
                warn(by, at(&["ban", "by"]), "are never banned");
            }
        }
        if let Some(rule) = &part.route.idempotency {
            warn(
                &rule.scope,
                part.at.key("idempotency").key("scope"),
                "get 400 if they have a key",
            );
            let at = part.at.key("idempotency").key("key_from");
            warn(rule.key_from.as_slice(), at, "never have a key");
        }
        if let Some(rule) = &part.route.dedupe {
            let cost = match rule.on_missing {
                OnNoId::Run => "are never de-duplicated",
                OnNoId::Reject => "all get 400",
            };
            warn(&rule.by, part.at.key("dedupe").key("by"), cost);
        }
    }
}

/// For each parameter that is not in all of the route's patterns, the first pattern without it.
fn first_lacking<'a>(part: &RoutePart<'a>) -> HashMap<&'a str, &'a str> {
    let patterns = &part.route.patterns;
    let mut leading: HashMap<&str, usize> = HashMap::new();
    for (index, pattern) in patterns.iter().enumerate() {
        for name in pattern.parameters() {
            // How many patterns have it, from the first on, without a gap.
            let count = leading.entry(name).or_default();
            if *count == index {
                *count += 1;
            }
        }
    }
    let lacking = leading.into_iter();
    lacking.filter_map(|(name, count)| Some((name, patterns.get(count)?.text.as_str()))).collect()
}
