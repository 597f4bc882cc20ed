//! Slots and reservations that stay open while a response streams.

use serde_json::{Value, json};

use crate::proxy::{Framing, MINUTE, Plan, SECOND, Setup, Sim, Site};

fn everywhere(limits: Value, case: impl Fn(&Sim)) {
    let config = json!({
        "attributes": { "most": { "body": "/max_tokens" }, "used": { "response_body": "/used" } },
        "store": { "max_memory": "64KiB" },
        "idempotency": { "scope": [] },
        "limits": limits,
        "routes": [{ "match": "/detached", "idempotency": { "detach": { "envoy_cluster": "detach" } } }],
    });
    for site in Site::all() {
        case(&site.start(&config, Setup { threads: 2, ..Setup::default() }));
    }
}

fn tokens(algorithm: &str, window: &str) -> Value {
    json!({
        "name": "tokens", "algorithm": algorithm, "quota": 1000, "window": window,
        "cost": { "reserve": "most", "default": 100, "settle": "used" },
        "overrides": [{ "when": { "method": "GET" }, "cost": 0 }],
    })
}

fn slots(quota: u64, max_delay: &str) -> Value {
    json!({ "name": "slots", "algorithm": "concurrency", "quota": quota, "max_delay": max_delay })
}

fn complete(most: u64) -> Plan {
    Plan::new("POST /").json(&json!({ "max_tokens": most })).answered(200, 0)
}

/// What is left of the tokens, once the last settlement has reached the store.
fn balance(sim: &Sim) -> u64 {
    sim.run(20);
    sim.ask(&Plan::new("GET /")).remaining("tokens")
}

#[test]
fn a_stream_of_ten_minutes_keeps_its_slot_and_no_chunk_waits() {
    const GAP: u64 = 20 * SECOND;
    everywhere(json!([slots(1, "0s"), tokens("fixed_window", "1d")]), |sim| {
        let uses: Vec<_> = (1..=10 * MINUTE / GAP).collect();
        let mut plan = complete(500).reporting(&uses, GAP).on(0);
        plan.handler.download.framing = Framing::Chunked;
        let stream = sim.start(&plan);
        sim.run(SECOND);
        let (began, size) = (stream.story().answered.unwrap().at, stream.answer().body.len());
        for sent in 1..=uses.len() {
            assert_eq!(sim.ask(&complete(1).on(1)).violated(), ["slots"]);
            sim.run(began + sent as u64 * GAP - sim.now());
            assert_eq!(stream.story().response.body.len(), sent * size / uses.len());
        }
        assert_eq!(stream.story().ended.map(|it| it.at), Some(began + 10 * MINUTE));
        assert_eq!(balance(sim), 1000 - uses.len() as u64);
        assert_eq!(sim.admitted(3, &complete(1).answered(200, SECOND)), 1);
    });
}

#[test]
fn ten_times_the_slots_take_no_more_renewals() {
    for streams in [20, 200] {
        everywhere(json!([slots(streams, "0s")]), |sim| {
            let stream = Plan::new("GET /").answered(200, 3 * MINUTE).on(0);
            let trips: Vec<_> = (0..streams).map(|_| sim.start(&stream)).collect();
            sim.run(SECOND);
            let evaluations = || sim.setup.redis.as_ref().map_or(0, |it| it.evaluations.get());
            let before = evaluations();
            sim.run(2 * MINUTE);
            // Two minutes are twelve leases, of four renewals each.
            assert!(evaluations() - before <= 48, "{}", evaluations() - before);
            assert_eq!(sim.ask(&Plan::new("GET /").on(1)).violated(), ["slots"]);

            trips.iter().for_each(|trip| _ = sim.finish(trip));
            sim.run(SECOND);
            assert_eq!(sim.ask(&Plan::new("GET /").on(1)).remaining("slots"), streams - 1);
        });
    }
}

#[test]
fn a_slow_calls_unused_reservation_returns_to_a_bucket_in_full() {
    everywhere(json!([tokens("token_bucket", "100s")]), |sim| {
        // In a minute the refill exceeds the reservation, so `refund_on` would return nothing.
        let slow = sim.start(&complete(500).reporting(&[100], MINUTE));
        sim.run(MINUTE - 50);
        sim.ask(&complete(1000).reporting(&[1000], 0));
        assert_eq!(balance(sim), 0);
        sim.finish(&slow);
        assert_eq!(balance(sim), 400);
    });
}

#[test]
fn a_buckets_debt_is_repaid_before_the_next_request() {
    everywhere(json!([tokens("token_bucket", "100s")]), |sim| {
        sim.ask(&complete(10).reporting(&[1500], 0));
        sim.run(20);
        assert_eq!(sim.ask(&complete(100)).retry_after(), Some(60));
        sim.skip(MINUTE - SECOND);
        assert_eq!(sim.ask(&complete(100)).status(), 429);
        sim.skip(SECOND);
        assert_eq!(sim.ask(&complete(100)).status(), 200);
    });
}

#[test]
fn a_worker_that_has_refused_sees_at_once_what_another_has_returned() {
    everywhere(json!([tokens("sliding_window", "1h")]), |sim| {
        sim.start(&complete(1000).reporting(&[10], SECOND).on(0));
        for (pause, status) in [(20, 429), (SECOND, 200)] {
            sim.run(pause);
            assert_eq!(sim.ask(&complete(500).on(1)).status(), status);
        }
    });
}

#[test]
fn a_held_request_goes_when_another_returns_its_reservation() {
    let mut limit = tokens("sliding_window", "10s");
    limit["max_delay"] = json!("15s");
    everywhere(json!([limit]), |sim| {
        sim.start(&complete(1000).reporting(&[10], SECOND).on(0));
        sim.run(20);
        assert_eq!(sim.ask(&complete(500).on(1)).status(), 200);
        assert!((SECOND..SECOND + 150).contains(&sim.now()), "{}", sim.now());
    });
}

#[test]
fn a_replay_takes_no_slot_and_is_not_settled_again() {
    everywhere(json!([slots(1, "0s"), tokens("sliding_window", "1h")]), |sim| {
        let keyed = complete(500).reporting(&[70], 0).key("k").on(0);
        sim.ask(&keyed);
        sim.run(20);
        let other = sim.start(&complete(30).reporting(&[30], SECOND));
        sim.run(20);
        assert_eq!(sim.ask(&keyed).verdict(), "replayed");
        assert_eq!(sim.finish(&other).status(), 200);
        assert_eq!(balance(sim), 900);
    });
}

#[test]
fn a_metered_request_asks_for_a_plain_body_even_if_it_was_held_or_detached() {
    everywhere(json!([tokens("sliding_window", "1h")]), |sim| {
        let detached = complete(5).header(":path", "/detached").key("k");
        let unmetered = (Plan::new("GET /"), "gzip");
        for (plan, encoding) in [(complete(5), "identity"), (detached, "identity"), unmetered] {
            let trip = sim.start(&plan.header("accept-encoding", "gzip"));
            sim.finish(&trip);
            let story = trip.story();
            assert_eq!(
                story.sent.all("accept-encoding").collect::<Vec<_>>(),
                [encoding.as_bytes()]
            );
        }
    });
}

#[test]
fn the_gauges_follow_slots_and_queues_and_return_to_zero() {
    everywhere(json!([slots(2, "1m")]), |sim| {
        let gauges =
            || ["in_flight", "queue_depth"].map(|it| sim.metric(&format!("onceward_limit_{it}")));
        let slow = Plan::new("GET /").answered(200, 10 * SECOND);
        for leaves in [None, None, None, Some(6 * SECOND), Some(14 * SECOND)] {
            sim.start(&Plan { leaves, ..slow.clone() });
            sim.run(20);
        }
        for expected in [[2, 3], [2, 2], [2, 0], [1, 0], [1, 0], [0, 0]] {
            sim.run(4 * SECOND - 100);
            assert_eq!(gauges(), expected, "at {}", sim.now());
        }
        assert_eq!(sim.runs(), 4);
    });
}
