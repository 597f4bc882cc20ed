//! What each of two proxies admits by itself while Redis is away.

use serde_json::{Value, json};

use crate::proxy::{MINUTE, Plan, SECOND, Setup, Sim, Site};

fn on_redis(limits: Value, case: impl Fn(&Sim)) {
    let config = json!({ "store": { "max_memory": "64KiB" }, "limits": limits });
    for site in Site::on_redis() {
        case(&site.start(&config, Setup { threads: 2, ..Setup::default() }));
    }
}

/// How many of a burst each proxy admits.
fn bursts(sim: &Sim) -> [usize; 2] {
    let slow = Plan::new("GET /").answered(200, SECOND);
    [0, 1].map(|proxy| {
        // A slot is free one round trip after its response.
        sim.run(20);
        sim.admitted(30, &slow.clone().on(proxy))
    })
}

#[test]
fn each_proxy_admits_its_local_share_and_redis_takes_over_again() {
    for algorithm in ["sliding_window", "token_bucket", "fixed_window", "concurrency"] {
        for (quota, share, each) in [(22, 0.25, 5), (3, 0.1, 1)] {
            let limit = json!({
                "name": "a", "algorithm": algorithm, "quota": quota,
                "window": (algorithm != "concurrency").then_some("1d"),
                "on_store_failure": "local", "local_share": share,
            });
            on_redis(json!([limit]), |sim| {
                sim.is_redis_away.set(true);
                assert_eq!(bursts(sim), [each, each], "{algorithm}");
                sim.is_redis_away.set(false);
                sim.run(MINUTE);
                assert_eq!(bursts(sim)[0], quota, "{algorithm}");
            });
        }
    }
}

#[test]
fn a_local_limit_needs_no_redis_and_bounds_each_proxy() {
    let limit = json!({ "name": "a", "quota": 4, "window": "1h", "store": "local", "on_store_failure": "deny" });
    on_redis(json!([limit]), |sim| {
        assert_eq!((bursts(sim), sim.redis_calls.get()), ([4, 4], 0));
    });
}

#[test]
fn a_request_that_is_denied_in_an_outage_keeps_no_local_slot_or_unit() {
    let limits = json!([
        { "name": "slots", "algorithm": "concurrency", "quota": 4, "store": "local", "lease": "1h" },
        { "name": "daily", "algorithm": "fixed_window", "quota": 4, "window": "1d", "store": "local" },
        { "name": "shared", "quota": 100, "window": "1h", "on_store_failure": "deny" },
    ]);
    on_redis(limits, |sim| {
        sim.is_redis_away.set(true);
        assert_eq!(bursts(sim), [0, 0]);
        sim.is_redis_away.set(false);
        sim.run(MINUTE);
        assert_eq!(bursts(sim), [4, 4]);
    });
}

#[test]
fn a_stream_that_outlasts_an_outage_takes_its_slot_back() {
    on_redis(json!([{ "name": "slots", "algorithm": "concurrency", "quota": 3 }]), |sim| {
        let stream = sim.start(&Plan::new("GET /").answered(200, 2 * MINUTE));
        sim.run(SECOND);
        sim.is_redis_away.set(true);
        sim.run(30 * SECOND);
        sim.is_redis_away.set(false);
        sim.run(MINUTE);
        assert_eq!(bursts(sim), [2, 2]);
        sim.finish(&stream);
        assert_eq!(bursts(sim)[0], 3);
    });
}
