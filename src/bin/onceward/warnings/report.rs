//! Attributes of the decision record that would always be null.

use onceward::config::{JsonPath, Route};
use onceward::request::Condition;

use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let Some(report) = &parts.config.report else { return };
    if parts.config.routes.iter().any(reads_body) {
        return;
    }
    let written = parts.spec.report.iter().flat_map(|it| it.attributes.iter().flatten());
    for (index, name) in written.enumerate() {
        // A `first_of` goes no further than a choice that cannot be read.
        let mut listed = report.attributes.iter().filter(|attribute| attribute.name == *name);
        if listed.any(|attribute| attribute.leaves().first().is_some_and(|it| it.reads_body())) {
            let message = format!(
                "\"{name}\" is in the body, which no rule reads, so the record always has null for it; \
                 remove it, or use it in a rule"
            );
            let at = JsonPath::default().key("report").key("attributes").index(index);
            found.add(Kind::UnreadBody, at, message);
        }
    }
}

fn reads_body(route: &Route) -> bool {
    let of_limits = route.limits.iter().chain(&route.resets).flat_map(|limit| limit.attributes());
    let of_keys = route.idempotency.iter().flat_map(|rule| rule.scope.iter().chain(&rule.key_from));
    let of_ids = route.dedupe.iter().flat_map(|rule| &rule.by);
    let detaching = route.detach_rules().flat_map(|rule| rule.when.iter().chain(&rule.unless));
    let conditions = route.dedupe.iter().flat_map(|rule| &rule.when).chain(detaching);
    let tested = conditions.flat_map(Condition::attributes);
    of_limits.chain(of_keys).chain(of_ids).chain(tested).any(|attribute| attribute.reads_body())
}
