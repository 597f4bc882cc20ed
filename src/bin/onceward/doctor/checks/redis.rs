//! The way to Redis: a cluster, the bridge, Envoy's Redis proxy and the servers' cluster.

use onceward::config::{Config, Redis, Role};

use super::{internal, plugins};
use crate::doctor::chain::{filter_chains, listener_place};
use crate::doctor::cluster::Cluster;
use crate::doctor::filter::Filter;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::message::Message;
use crate::doctor::plugin::Plugin;
use crate::doctor::proxy::{Lookup, Proxy};

const EFFECT: &str = "Every call to the store fails, and `on_store_failure` decides.";

/// `caller` is the filter or the door.
pub(super) fn check<'a>(
    proxy: &Proxy<'a>,
    caller: &Plugin<'a>,
    config: &Config,
    found: &mut Findings,
) {
    let Some(redis) = &config.redis else { return };
    let cluster = match proxy.cluster(&redis.envoy_cluster) {
        Lookup::Found(cluster) => cluster,
        Lookup::Unseen(_) => return,
        Lookup::Missing => {
            return found.add(
                Kind::BridgeClusterMissing,
                format!("cluster {}", redis.envoy_cluster),
                format!(
                    "`store.redis` names this cluster, and Envoy has none of that name. {EFFECT}"
                ),
                "Render with --redis, and add the bridge's listener and both clusters.",
            );
        }
    };
    let listener = match proxy.listener_behind(cluster) {
        Lookup::Found(listener) => listener,
        Lookup::Missing => Message::ABSENT,
        Lookup::Unseen(_) => return,
    };
    let filters: Vec<_> =
        filter_chains(listener).flat_map(|it| Filter::list(proxy, it, "filters")).collect();
    if filters.iter().any(Filter::is_unseen) {
        return;
    }
    let mut rest = filters.iter().skip_while(|filter| !filter.is(Role::Bridge));
    let bridge = rest.next().and_then(|filter| filter.plugin.as_ref());
    let (Some(bridge), Some(redis_proxy)) = (bridge, rest.find(|it| it.kind == "redis_proxy"))
    else {
        return found.add(
            Kind::BridgeMissing,
            cluster.place(),
            format!("This cluster does not lead to a listener with the bridge and then `redis_proxy`. {EFFECT}"),
            "Copy the bridge's listener and this cluster from `onceward render`. On Istio, check that the bridge's image was pulled.",
        );
    };

    let place = listener_place(listener);
    internal::check_listener(proxy, listener, "Redis", found);
    internal::check_capacity(cluster, "calls to the store wait or fail", found);
    plugins::failure_policy(bridge, place.clone(), found);
    if bridge.shares_vm(caller) {
        found.add(
            Kind::BridgeSharesVm,
            place.clone(),
            "The bridge has the filter's `vm_id`. Envoy then enters the VM while the filter is still inside its call.",
            "Give the bridge a `vm_id` of its own.",
        );
    }
    proxy_settings(redis_proxy.config, redis, place, found);
    servers(proxy, redis_proxy.config, redis, found);
}

fn proxy_settings(settings: Message, redis: &Redis, place: String, found: &mut Findings) {
    if settings.seconds("settings.op_timeout").is_some_and(|it| it * 1000.0 <= redis.timeout as f64)
    {
        found.add(
            Kind::RedisTimeoutShort,
            place.clone(),
            "`op_timeout` is no longer than `store.redis.timeout`. Envoy gives up on calls that the filter still waits for, and requests can be charged twice.",
            "Set it to one second more than `store.redis.timeout`.",
        );
    }
    let mut commands = settings.list("custom_commands");
    if !redis.sharded && !commands.any(|command| command.as_str().eq_ignore_ascii_case("client")) {
        found.add(
            Kind::RedisFailoverStuck,
            place,
            "After a failover behind one address, the filter cannot close its connection to the demoted server, and writes keep failing.",
            "Add `custom_commands: [client]` to `redis_proxy`.",
        );
    }
}

fn servers(proxy: &Proxy, settings: Message, redis: &Redis, found: &mut Findings) {
    let routes =
        settings.list("prefix_routes.routes").chain(settings.list("prefix_routes.catch_all_route"));
    for name in routes.map(|route| route.text("cluster")) {
        match proxy.cluster(name) {
            Lookup::Found(cluster) => sharding(cluster, redis, found),
            Lookup::Unseen(_) => {}
            Lookup::Missing => found.add(
                Kind::RedisClusterMissing,
                format!("cluster {name}"),
                format!("The bridge's `redis_proxy` sends to this cluster, and Envoy has none of that name. {EFFECT}"),
                "Add the cluster. If a control plane sends it, look for a rejected update: a pod may lack the password.",
            ),
        }
    }
}

fn sharding(cluster: Cluster, redis: &Redis, found: &mut Findings) {
    let settings = cluster.0;
    let is_redis_cluster = settings.text("cluster_type.name") == "envoy.clusters.redis";
    let has_several = cluster.endpoints().len() > 1;
    let hashes = settings.is_enum("lb_policy", "MAGLEV", 5)
        || settings.is_enum("lb_policy", "RING_HASH", 2)
        || settings
            .get("load_balancing_policy")
            .descendants()
            .any(|it| it.unpack_as("Maglev").or(it.unpack_as("RingHash")).is_some());
    let (problem, fix) = if has_several && !is_redis_cluster && !hashes {
        (
            "This cluster has several servers, and does not pick one by the key. A retry can miss its record and run again.",
            "List only the primary, or set `lb_policy: MAGLEV`.",
        )
    } else if (has_several || is_redis_cluster) && !redis.sharded {
        (
            "This cluster spreads keys over several servers, and the config takes them for one. A request's counters can be on the wrong server.",
            r#"Set "sharded": true in `store.redis`."#,
        )
    } else {
        return;
    };
    found.add(Kind::RedisNotSharded, cluster.place(), problem, fix);
}
