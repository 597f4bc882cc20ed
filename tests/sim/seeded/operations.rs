//! Keyed requests and their retries, while clients, upstreams, workers and the store all misbehave.

use std::rc::Rc;

use fastrand::Rng;
use onceward::Millis;
use serde_json::{Value, json};

use super::limit_model::{REFUNDED, Rule};
use super::operation_model::{Excuses, Model};
use super::{Census, for_seeds, one_in, pick};
use crate::proxy::{
    Cluster, DETACH_TIMEOUT, Driver, Failure, Framing, Grpc, HOUR, Handler, Plan, Redis, SECOND,
    Setup, Sim, Transfer, Upstream,
};

const LEASE: Millis = 2 * SECOND;
const MAX_BODY: usize = 8 << 10;
const PATHS: [&str; 8] =
    ["/plain", "/detached", "/routed", "/by-id", "/by-id", "/routed", "/by-email", "/grpc"];
const VERDICTS: [&str; 12] = [
    "via_upstream",
    "detached",
    "replayed",
    "deduplicated",
    "rate-limited",
    "idempotency-key-reused",
    "idempotency-in-progress",
    "idempotency-outcome-unknown",
    "idempotency-response-unavailable",
    "store-unavailable",
    "response_timeout",
    "broken off",
];

#[test]
fn the_promises_hold_on_shared_data() {
    for_seeds(30, &VERDICTS, |rng, census| history(rng, Driver::ProxyWasm, None, census));
}

#[test]
fn the_promises_hold_on_the_memory_driver() {
    for_seeds(30, &VERDICTS, |rng, census| history(rng, Driver::Memory, None, census));
}

#[test]
fn the_promises_hold_on_redis_with_lost_and_late_calls() {
    let redis = Redis::start();
    for_seeds(10, &VERDICTS, |rng, census| {
        history(rng, Driver::ProxyWasm, Some(redis.clone()), census)
    });
}

fn history(rng: &mut Rng, driver: Driver, redis: Option<Rc<Redis>>, census: &mut Census) {
    let is_cramped = one_in(rng, 3);
    let mut excuses = Excuses {
        max_response: if is_cramped { MAX_BODY } else { 40 << 10 },
        lease: LEASE,
        lag: if redis.is_some() { 50 } else { 0 },
        is_cramped,
        has_stalled: false,
        is_store_failing: redis.is_some() && rng.bool(),
        has_latch: !one_in(rng, 8) || driver == Driver::Memory,
    };
    let rules = [("per_user", "user"), ("per_email", "email")].map(|(name, by)| {
        let rule = Rule::random(rng, name, by);
        Rule { quota: 2 * rule.quota, max_delay: pick(rng, &[0, 0, 600]), ..rule }
    });
    let config = config(rng, &rules, &excuses, redis.is_some());
    let setup = Setup {
        driver,
        seed: rng.u64(..),
        threads: rng.usize(1..=4),
        has_latch: excuses.has_latch,
        has_exit: !one_in(rng, 8),
        mishaps: if excuses.is_store_failing { 0.1 } else { 0.0 },
        redis,
        ..Setup::default()
    };
    let sim = Sim::with(&config, setup);

    let (is_rough, mut has_crashed) = (rng.bool(), false);
    for round in 0..40 {
        let operation = round / 2 + rng.u64(..5);
        for _ in 0..pick(rng, &[1, 1, 2, 4]) {
            sim.start(&misbehaving(request(operation, one_in(rng, 10)), rng, driver, &excuses));
        }
        sim.run(pick(rng, &[0, 1, 5, 40, 300, 1000]));
        let thread = rng.usize(..sim.setup.threads);
        match rng.u32(..40) {
            0 => sim.reload(&config),
            1 if is_rough => {
                has_crashed = true;
                sim.crash(thread);
            }
            2 | 3 if is_rough => {
                excuses.has_stalled = true;
                if rng.bool() { sim.stall(thread, 2 * LEASE) } else { sim.skip(2 * LEASE) }
            }
            _ => {}
        }
    }
    sim.settle();
    sim.skip(10 * SECOND);
    for operation in 0..24 {
        sim.ask(&request(operation, false));
        sim.skip(SECOND);
    }
    sim.settle();

    Model { trips: sim.trips(), excuses }.check();
    rules.iter().for_each(|rule| rule.check_never_over_quota(&sim.trips()));
    census.count_verdicts(&sim);
    check_memory(&sim, &excuses, has_crashed);
}

/// Promise 4.
fn check_memory(sim: &Sim, excuses: &Excuses, has_crashed: bool) {
    // Each thread writes an answer before it makes room for it.
    let most = max_memory(excuses) + sim.setup.threads * (excuses.max_response + 512);
    let (_, peak) = sim.stored_bytes();
    assert!(peak <= most, "shared data held {peak}");
    for _ in 0..3 {
        sim.skip(HOUR);
    }
    // A crash loses what its worker had not yet added to the total.
    if !has_crashed {
        assert_eq!(sim.metric("onceward_store_bytes"), 0);
        let (left, _) = sim.stored_bytes();
        assert!(left < 64, "{left} are left");
    }
}

fn max_memory(excuses: &Excuses) -> usize {
    if excuses.is_cramped { 64 << 10 } else { 2 << 20 }
}

fn config(rng: &mut Rng, rules: &[Rule; 2], excuses: &Excuses, has_redis: bool) -> Value {
    let size = |bytes: usize| format!("{}KiB", bytes >> 10);
    let redis = json!({ "envoy_cluster": "redis_bridge", "sharded": rng.bool() });
    json!({
        "attributes": {
            "user": { "header": "user" }, "email": { "body": "/email" }, "id": { "body": "/id" },
        },
        "store": { "max_memory": size(max_memory(excuses)), "redis": has_redis.then_some(redis) },
        "max_body": size(MAX_BODY),
        "max_buffered": excuses.is_cramped.then(|| size(pick(rng, &[1, 3]) * MAX_BODY)),
        "limits": [rules[0].config()],
        "idempotency": {
            "scope": ["user"], "ttl": "1h", "lease": format!("{LEASE}ms"),
            "compare": { "parsed": rng.bool() },
            "wait": pick(rng, &["0s", "0s", "500ms"]), "max_response": size(excuses.max_response),
        },
        "routes": [
            { "match": "/detached", "idempotency": { "detach": {
                "envoy_cluster": "detach", "timeout": format!("{DETACH_TIMEOUT}ms"),
                "max_request": size(MAX_BODY),
            } } },
            { "match": "/routed", "idempotency": { "detach": {
                "timeout": format!("{DETACH_TIMEOUT}ms"), "max_request": size(pick(rng, &[MAX_BODY, 1024])),
            } } },
            { "match": "/by-email", "limits": [rules[1].config()] },
            { "match": "/by-id", "dedupe": {
                "by": ["user", "id"], "ttl": "1h", "wait": "1s", "max_response": size(excuses.max_response),
            } },
        ],
    })
}

/// A try at an operation. Neighbours share a key but not a user, and some share a business id.
fn request(operation: u64, is_altered: bool) -> Plan {
    let path = PATHS[operation as usize / 2 % PATHS.len()];
    let (id, email) = ((operation / 10).to_string(), "a@example.com");
    let padding = ".".repeat([0, 30, 7000][operation as usize % 3]);
    let plan = Plan::new(&format!("POST {path}"))
        .header("user", ["ann", "bob"][operation as usize % 2])
        .key(&(operation / 2).to_string())
        .json(&json!({ "altered": is_altered, "email": email, "id": id, "padding": padding }));
    let plan = Plan { is_protected: true, ..plan };
    match path {
        "/grpc" => plan.grpc(Grpc::InTrailers),
        "/by-id" => plan.header("id", &id),
        "/by-email" => plan.header("email", email),
        _ if padding.is_empty() && !is_altered => Plan { body: Vec::new(), ..plan },
        _ => plan,
    }
}

fn misbehaving(plan: Plan, rng: &mut Rng, driver: Driver, excuses: &Excuses) -> Plan {
    let upstreams: &[_] = match driver {
        Driver::ProxyWasm => &[Upstream::Ip, Upstream::Ip, Upstream::UnixSocket, Upstream::Unknown],
        // It always knows whether a request was sent, so the model may excuse no doubt.
        Driver::Memory => &[Upstream::Ip],
    };
    let moment = |rng: &mut Rng| pick(rng, &[0, 1, 2, 3, 5, 8, 20, 60, 400]);
    let failures = [Failure::NoConnection, Failure::ResetBeforeAnswer, Failure::ResetHalfway];
    let most = excuses.max_response;
    let grpc = plan.handler.grpc.map(|_| pick(rng, &[Grpc::InHeaders, Grpc::InTrailers]));
    let plan = Plan {
        upstream: pick(rng, upstreams),
        cluster: Cluster {
            bypasses_relay: one_in(rng, 8),
            connects_in: pick(rng, &[0, 0, 1, 2, 20]),
            announces_timeout: rng.bool(),
        },
        upload: transfer(rng),
        leaves: one_in(rng, 5).then(|| moment(rng)),
        timeout: one_in(rng, 12).then(|| moment(rng)),
        handler: Handler {
            status: pick(rng, &[200, 201, 201, 201, 201, REFUNDED, 401, 429, 500, 500, 503]),
            has_retry_after: rng.bool(),
            size: pick(rng, &[0, 1, 100, 100, most / 2, most, most, most + 1]),
            delay: pick(rng, &[0, 0, 0, 2, 10, 10, 200, 3 * SECOND, 5 * SECOND]),
            is_eager: one_in(rng, 4),
            download: transfer(rng),
            failure: one_in(rng, 6).then(|| pick(rng, &failures)),
            ..Handler::default()
        },
        ..plan
    };
    match grpc {
        Some(place) => plan.grpc(place),
        None => plan,
    }
}

fn transfer(rng: &mut Rng) -> Transfer {
    use Framing::*;
    Transfer {
        framing: pick(rng, &[Http1, Http1, Http2, Http2, Chunked, Trailers, LengthAndTrailers]),
        cuts: pick(rng, &[0, 0, 1, 4]),
        gap: pick(rng, &[0, 0, 1, 15, 300]),
    }
}
