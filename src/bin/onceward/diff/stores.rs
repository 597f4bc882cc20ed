//! Whether the new config looks where the old one stored.

use bytesize::ByteSize;
use onceward::config::{Config, Route};
use onceward::idempotency::ClaimPolicy;
use onceward::policy::OnFailure;
use onceward::rate_limit::Limit;

use super::Edit;
use super::report::{Effects, Findings, State, Subject, Verdict};

pub(super) fn of_records(configs: Edit<&Config>, policy: Edit<&ClaimPolicy>) -> Effects {
    let is_in_redis = configs.map(|config| config.redis.is_some());
    let reads_local = policy.map(|policy| policy.on_store_failure == OnFailure::Local);
    let mut effects = Vec::from_iter(other_namespace(configs).map(|why| (Verdict::RunsAgain, why)));
    let (verdict, why) = match (is_in_redis.old, is_in_redis.new) {
        (false, false) => {
            let size = configs.map(|config| ByteSize(config.max_memory));
            if size.new < size.old {
                let why = size.describe("max_memory") + "; answers that do not fit are evicted";
                effects.push((Verdict::Depends, why));
            }
            return effects;
        }
        (false, true) if reads_local.new => (
            Verdict::Kept,
            "each proxy looks in its shared data before Redis; keep that for one ttl",
        ),
        (false, true) => (
            Verdict::RunsAgain,
            "store.redis is new; to keep them, set on_store_failure to local for one ttl",
        ),
        (true, false) => (Verdict::RunsAgain, "store.redis is gone"),
        (true, true) => {
            effects.extend(other_servers(configs));
            if !reads_local.old || reads_local.new {
                return effects;
            }
            let why =
                "on_store_failure is no longer local; what is still in shared data runs again";
            (Verdict::Depends, why)
        }
    };
    effects.push((verdict, why.to_owned()));
    effects
}

pub(super) fn of_counters(configs: Edit<&Config>, limit: Edit<&Limit>) -> Effects {
    let mut effects = Vec::from_iter(other_namespace(configs).map(|why| (Verdict::Lost, why)));
    let is_in_redis = Edit {
        old: configs.old.redis.is_some() && !limit.old.is_local,
        new: configs.new.redis.is_some() && !limit.new.is_local,
    };
    if is_in_redis.is_change() {
        let store =
            is_in_redis.map(|is_in_redis| if is_in_redis { "Redis" } else { "shared data" });
        effects.push((Verdict::Lost, store.describe("its store")));
    } else if is_in_redis.new {
        effects.extend(other_servers(configs));
    }
    effects
}

fn other_namespace(configs: Edit<&Config>) -> Option<String> {
    let namespace = configs.map(|config| &config.namespace);
    namespace.is_change().then(|| namespace.describe("namespace"))
}

/// Neither field enters a Redis key. But the servers are in Envoy's config, and may change with them.
fn other_servers(configs: Edit<&Config>) -> Option<(Verdict, String)> {
    let redis = Edit { old: configs.old.redis.as_ref()?, new: configs.new.redis.as_ref()? };
    let (cluster, sharded) = (redis.map(|it| &it.envoy_cluster), redis.map(|it| it.sharded));
    let why = if cluster.is_change() {
        cluster.describe("envoy_cluster")
    } else if sharded.is_change() {
        sharded.describe("sharded")
    } else {
        return None;
    };
    Some((Verdict::Depends, why + "; kept only if each Redis key stays on its server"))
}

/// Keys are known by the names of their variables, whose values no offline command reads.
pub(super) fn compare_seals(configs: Edit<&Config>, findings: &mut Findings) {
    let Edit { old, new } = configs;
    if old.redis.is_none()
        || old.keys_from_env.is_empty()
        || !old.routes.iter().any(Route::is_keyed)
    {
        return;
    }
    let mut effects = Vec::from_iter(other_namespace(configs).map(|why| (Verdict::Lost, why)));
    effects.extend(other_servers(configs));
    if new.redis.is_none() {
        effects.push((Verdict::Lost, "store.redis is gone".into()));
    }
    for (index, name) in old.keys_from_env.iter().enumerate() {
        if !new.keys_from_env.contains(name) {
            effects.push(match index {
                0 => {
                    (Verdict::Refused, format!("{name} sealed them, and is gone; a retry gets 503"))
                }
                _ => (Verdict::Depends, format!("{name} is gone; any that it sealed get 503")),
            });
        }
    }
    if let Some(name) = new.keys_from_env.first().filter(|it| !old.keys_from_env.contains(it)) {
        let why = format!("the old config cannot open what {name} seals; append that key first");
        effects.push((Verdict::Kept, why));
    }
    findings.add(Subject::Store, State::SealedAnswers, None, effects);
}
