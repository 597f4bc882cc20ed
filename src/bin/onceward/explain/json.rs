//! `explain --json`. Fields have the config's names, with times in milliseconds and sizes in bytes.

use std::collections::BTreeSet;
use std::rc::Rc;

use onceward::config::Config;
use onceward::idempotency::{ClaimPolicy, Dedupe, Detach, Idempotency};
use onceward::policy::StatusSet;
use onceward::rate_limit::{Algorithm, Limit, Quota};
use onceward::request::{Accepted, Attribute, Condition, Head, Pattern};
use serde_json::{Map, Value, json};

use super::{parameters, words};

pub(super) fn explain(config: &Config, head: &Head) -> Value {
    let Some((route, pattern)) = config.route(head) else { return Value::Null };
    let respellings = config.respellings(head);
    let of_route = |index: usize, pattern: Option<&Pattern>, path: &[u8]| {
        let parameters = parameters(pattern, head.host(), path).into_iter();
        json!({
            "name": config.routes[index].name,
            "index": pattern.map(|_| index),
            "pattern": pattern.map(|pattern| &pattern.text),
            "path": String::from_utf8_lossy(path),
            "parameters": Map::from_iter(parameters.map(|(name, it)| (name.into(), it.into()))),
        })
    };
    let others = respellings.iter().map(|it| of_route(it.route, it.pattern.as_deref(), &it.path));
    let of_others = respellings.iter().flat_map(|it| &config.routes[it.route].limits);
    let mut seen = BTreeSet::new();
    let limits = route.limits.iter().chain(of_others).filter(|limit| seen.insert(limit.index));
    let may_reset = respellings.iter().all(|other| other.route == route.index);
    let resets = route.resets.iter().zip(&route.reset_on).take_while(|_| may_reset);
    let resets = resets.map(|(limit, on)| json!({ "limit": limit.name, "on": statuses(on) }));
    let report = config.report.as_ref().map(|report| {
        json!({ "attributes": names(&report.attributes), "upstream_header": config.report_header })
    });
    json!({
        "route": of_route(route.index, pattern.map(Rc::as_ref), head.path()),
        "also_charged_as": Value::from_iter(others),
        "limits": Value::from_iter(limits.map(|it| limit(it))),
        "resets": Value::from_iter(resets),
        "idempotency": route.idempotency.as_ref().filter(|rule| rule.covers(head)).map(idempotency),
        "dedupe": route.dedupe.as_ref().filter(|rule| rule.covers(head)).map(dedupe),
        "report": report,
    })
}

fn limit(limit: &Limit) -> Value {
    let quota = |quota| match quota {
        Quota::Units(units) => json!(units),
        Quota::Unlimited => json!("unlimited"),
    };
    let of_quotas = limit.overrides.iter().map(
        |it| json!({ "when": condition(&it.when), "quota": quota(it.quota), "burst": it.burst }),
    );
    let of_costs = limit.cost_overrides.iter();
    let of_costs = of_costs.map(|it| json!({ "when": condition(&it.when), "cost": it.cost }));
    let ban = limit.ban.as_ref().map(|ban| {
        let by = names(ban.by.as_ref().unwrap_or(&limit.by));
        json!({ "after": ban.after, "within_ms": ban.within, "for_ms": ban.length, "by": by })
    });
    let has_lease = limit.algorithm == Algorithm::Concurrency;
    json!({
        "name": limit.name,
        "algorithm": words::algorithm(limit.algorithm),
        "quota": quota(limit.quota),
        "burst": limit.burst,
        "window_ms": (!has_lease).then_some(limit.window),
        "lease_ms": has_lease.then_some(limit.window),
        "by": names(&limit.by),
        "when": limit.when.as_ref().map(condition),
        "unless": limit.unless.as_ref().map(condition),
        "overrides": Value::from_iter(of_quotas.chain(of_costs)),
        "quota_from": limit.quota_from.as_ref().map(|it| &it.name),
        "cost": limit.cost,
        "reserve": limit.metering.as_ref().and_then(|it| Some(&it.reserve.as_ref()?.name)),
        "settles": !limit.usage().is_empty(),
        "refund_on": statuses(&limit.refund_on),
        "max_delay_ms": limit.max_delay,
        "ban": ban,
        "pause_on": statuses(&limit.pause_on),
        "shadow": limit.shadow,
        "count_retries": limit.count_retries,
        "on_missing": words::on_missing(limit.on_missing),
        "store": if limit.is_local { "local" } else { "shared" },
        "on_store_failure": words::on_failure(limit.on_store_failure),
    })
}

fn idempotency(rule: &Idempotency) -> Value {
    let ignore = Value::from_iter(rule.compare.ignore.iter().map(ToString::to_string));
    let fields = json!({
        "header": rule.key_from.is_none().then_some(&rule.header),
        "key_from": rule.key_from.as_ref().map(|it| &it.name),
        "required": rule.required,
        "key": { "min_length": rule.key.length.start(), "max_length": rule.key.length.end() },
        "scope": names(&rule.scope),
        "per_endpoint": rule.per_endpoint,
        "compare": { "parsed": rule.compare.parsed, "ignore": ignore, "headers": rule.compare.headers },
        "detach": rule.detach.as_ref().map(detach),
        "replay_cookies": rule.replay_cookies,
        "release_on": statuses(&rule.hold.release_on),
        "unknown_on": statuses(&rule.hold.unknown_on),
        "upstream_decides": rule.upstream_decides,
    });
    with_claim_policy(fields, &rule.hold)
}

fn dedupe(rule: &Dedupe) -> Value {
    let fields = json!({
        "name": rule.name,
        "by": names(&rule.by),
        "when": rule.when.as_ref().map(condition),
        "on_missing": words::on_no_id(rule.on_missing),
        "on_unreadable": words::on_no_id(rule.on_unreadable),
        "detach": rule.detach.as_ref().map(detach),
    });
    with_claim_policy(fields, &rule.hold)
}

fn with_claim_policy(mut fields: Value, policy: &ClaimPolicy) -> Value {
    fields["ttl_ms"] = policy.ttl.into();
    fields["wait_ms"] = policy.wait.into();
    fields["max_response"] = policy.max_response.into();
    fields["on_unknown_outcome"] = words::on_unknown(policy.on_unknown).into();
    fields["on_store_failure"] = words::on_failure(policy.on_store_failure).into();
    fields
}

fn detach(detach: &Detach) -> Value {
    json!({
        "envoy_cluster": (!detach.follows_route).then_some(&detach.envoy_cluster),
        "timeout_ms": detach.timeout,
        "max_request": detach.max_request,
        "when": detach.when.as_ref().map(condition),
        "unless": detach.unless.as_ref().map(condition),
        "remove_response_headers": detach.remove_response_headers,
    })
}

fn names(attributes: &[Rc<Attribute>]) -> Value {
    attributes.iter().map(|attribute| attribute.name.as_str()).collect()
}

/// Each range as its first and last status.
fn statuses(set: &StatusSet) -> Value {
    set.0.iter().map(|range| json!([range.start(), range.end()])).collect()
}

/// As a config may write it: a list, of which any one must hold.
fn condition(condition: &Condition) -> Value {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let test = |(attribute, accepted): &(Rc<Attribute>, Accepted)| {
        let wanted = match accepted {
            Accepted::Values(values) => values.iter().map(text).collect(),
            Accepted::Prefixes(all) => json!({ "prefix": Value::from_iter(all.iter().map(text)) }),
            Accepted::Networks(all) => {
                json!({ "cidr": Value::from_iter(all.iter().map(ToString::to_string)) })
            }
            Accepted::Present(wanted) => json!({ "present": wanted }),
        };
        (attribute.name.clone(), wanted)
    };
    condition.clauses().map(|tests| Value::from_iter(tests.iter().map(test))).collect()
}
