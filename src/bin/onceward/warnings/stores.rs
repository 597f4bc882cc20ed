//! Settings that count on a store or a cluster that is not there.

use onceward::config::JsonPath;
use onceward::config::scalar::Sharing;
use onceward::policy::OnFailure;

use super::parts::LimitPart;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    match parts.spec.store.as_ref().and_then(|store| store.redis.as_ref()) {
        Some(redis) => {
            let at = JsonPath::default().key("store").key("redis");
            check_cluster(&redis.envoy_cluster, "--redis", &at, found);
            check_local_limits(parts, found);
        }
        None => {
            check_fallbacks(parts, found);
            check_sharing(parts, found);
            check_encryption(parts, found);
        }
    }
    for part in &parts.routes {
        for (detach, at) in part.named_detach_rules() {
            check_cluster(&detach.envoy_cluster, "--upstream", &at, found);
        }
    }
}

fn check_local_limits(parts: &Parts, found: &mut Findings) {
    for LimitPart { limit, at, .. } in &parts.limits {
        if limit.is_local && limit.on_store_failure == OnFailure::Local {
            let message = "\"local\" stands in for Redis, and this limit does not count there, so it acts as \"allow\" \
                           when the store is full; remove \"store\": \"local\", or choose \"allow\" or \"deny\"";
            found.add(Kind::LocalWithoutRedis, at.key("on_store_failure"), message);
        }
    }
}

fn check_sharing(parts: &Parts, found: &mut Findings) {
    for LimitPart { spec, at, .. } in &parts.limits {
        let message = match spec.store {
            None => continue,
            Some(Sharing::Local) => {
                "with no Redis, every limit counts in each proxy; add `store.redis`, or remove `store`"
            }
            Some(Sharing::Shared) => {
                "with no Redis, the proxies share nothing, and each admits the whole quota; add `store.redis`"
            }
        };
        found.add(Kind::NoEffect, at.key("store"), message);
    }
}

fn check_encryption(parts: &Parts, found: &mut Findings) {
    if parts.spec.store.as_ref().is_some_and(|store| store.encrypt.is_some()) {
        let message = "only answers in Redis are encrypted, and this config has none, so they stay in the clear \
                       in Envoy's memory; add `store.redis`, or remove `encrypt`";
        let at = JsonPath::default().key("store").key("encrypt");
        found.add(Kind::EncryptWithoutRedis, at, message);
    }
}

fn check_fallbacks(parts: &Parts, found: &mut Findings) {
    let mut warn = |at: &JsonPath, policy: &str| {
        let message = format!(
            "\"local\" stands in for Redis, and this config has none, so it acts as \"{policy}\" when the store \
             is full; add `store.redis`, or choose \"allow\" or \"deny\""
        );
        found.add(Kind::LocalWithoutRedis, at.key("on_store_failure"), message);
    };
    for part in parts.limits.iter().filter(|it| it.limit.on_store_failure == OnFailure::Local) {
        warn(&part.at, "allow");
    }
    for part in &parts.routes {
        let (keys, ids) = (part.route.idempotency.as_ref(), part.route.dedupe.as_ref());
        if keys.is_some_and(|rule| rule.hold.on_store_failure == OnFailure::Local)
            && let Some(at) = part.setter(|it| it.on_store_failure.is_some())
        {
            warn(&at, "deny");
        }
        if ids.is_some_and(|rule| rule.hold.on_store_failure == OnFailure::Local) {
            warn(&part.at.key("dedupe"), "deny");
        }
    }
}

/// `flag` is the one that gives `render` the address.
fn check_cluster(name: &str, flag: &str, at: &JsonPath, found: &mut Findings) {
    // The control planes' own names have | or / in them.
    let has_port = !name.contains(['|', '/'])
        && name.trim().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port || name.contains("://") {
        let message = format!(
            "this is taken as the name of an Envoy cluster, and nothing connects to it as an address; \
             write a plain name, and give the address to `onceward render {flag} HOST:PORT`"
        );
        found.add(Kind::AddressAsCluster, at.key("envoy_cluster"), message);
    }
}
