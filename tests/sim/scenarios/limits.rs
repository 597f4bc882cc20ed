//! Limits over time.

use serde_json::{Value, json};

use crate::proxy::{HOUR, MINUTE, Plan, SECOND, Sim};

fn limited(limit: Value) -> Sim {
    Sim::new(&json!({ "limits": [limit] }))
}

fn get() -> Plan {
    Plan::new("GET /")
}

const ALGORITHMS: [&str; 2] = ["sliding_window", "token_bucket"];
const WITH_FIXED_WINDOW: [&str; 3] = ["sliding_window", "token_bucket", "fixed_window"];

#[test]
fn racing_workers_admit_exactly_the_quota() {
    for algorithm in WITH_FIXED_WINDOW {
        let sim =
            limited(json!({ "name": "a", "algorithm": algorithm, "quota": 50, "window": "1h" }));
        assert_eq!(sim.admitted(200, &get()), 50);
    }
}

#[test]
fn retry_after_is_rounded_up_and_waiting_it_is_enough() {
    for algorithm in WITH_FIXED_WINDOW {
        for (left, seconds) in [(1, 1), (300, 1), (1000, 1), (1001, 2), (1400, 2)] {
            let sim =
                limited(json!({ "name": "a", "algorithm": algorithm, "quota": 1, "window": "1m" }));
            sim.ask(&get());
            sim.skip(MINUTE - left);
            assert_eq!(sim.ask(&get()).retry_after(), Some(seconds));
            sim.skip(seconds * SECOND);
            assert_eq!(sim.ask(&get()).status(), 201);
        }
    }
}

#[test]
fn retry_after_is_the_longest_wait_and_every_violated_policy_is_named() {
    let limits = [("minute", "1m"), ("hour", "1h")]
        .map(|(name, window)| json!({ "name": name, "quota": 2, "window": window }));
    for (count, wait, names) in [(1, 10, json!(["minute"])), (2, 3550, json!(["minute", "hour"]))] {
        let sim = Sim::new(&json!({ "limits": limits[..count] }));
        for pause in [40, 10] {
            sim.ask(&get());
            sim.skip(pause * SECOND);
        }
        let refusal = sim.ask(&get());
        assert_eq!(refusal.retry_after(), Some(wait));
        let problem: Value = serde_json::from_slice(&refusal.body).unwrap();
        assert_eq!(problem["violated-policies"], names);
    }
}

#[test]
fn refusals_never_extend_the_wait() {
    let sim = limited(json!({ "name": "a", "quota": 10, "window": "1m" }));
    for minute in 1..=5 {
        for _ in 0..12 {
            sim.ask(&get());
            sim.skip(5 * SECOND);
        }
        assert_eq!(sim.runs(), 10 * minute);
    }
}

#[test]
fn after_the_clock_steps_back_the_announced_wait_is_still_right() {
    for algorithm in ALGORITHMS {
        let sim =
            limited(json!({ "name": "a", "algorithm": algorithm, "quota": 1, "window": "1m" }));
        sim.ask(&get());
        sim.set_clock_back(HOUR);
        for wait in [60, 30] {
            assert_eq!(sim.ask(&get()).retry_after(), Some(wait));
            sim.skip(30 * SECOND);
        }
        assert_eq!(sim.admitted(3, &get()), 1);
    }
}

#[test]
fn a_late_refund_never_credits_a_later_window() {
    for algorithm in WITH_FIXED_WINDOW {
        let sim = limited(json!({
            "name": "failures", "algorithm": algorithm, "quota": 3, "window": "1m", "refund_on": ["2xx"],
        }));
        let (slow, bad) = (sim.start(&get().answered(200, 61 * SECOND)), get().answered(401, 0));
        sim.run(MINUTE);
        assert_eq!(sim.admitted(10, &bad), 3);
        assert_eq!(sim.finish(&slow).status(), 200);
        assert_eq!(sim.admitted(10, &bad), 0);
    }
}

#[test]
fn a_large_window_rounds_against_the_client_by_at_most_two_percent() {
    let sim = limited(json!({ "name": "a", "quota": 500, "window": "100s" }));
    for _ in 0..500 {
        sim.ask(&get());
        sim.run(100);
    }
    assert!(sim.memory.borrow().bytes() < 256, "the log is not merged");
    sim.skip(50 * SECOND);
    for elapsed in (0..20 * SECOND).step_by(500) {
        while sim.ask(&get()).status() == 201 {}
        let freed = |late: u64| elapsed.checked_sub(late).map_or(0, |since| since / 100 + 1);
        assert!((freed(2 * SECOND)..=freed(0)).contains(&(sim.runs() as u64 - 500)), "{elapsed}");
        sim.run(500);
    }
}

#[test]
fn max_delay_paces_requests_and_refuses_those_whose_turn_is_too_late() {
    for algorithm in WITH_FIXED_WINDOW {
        let sim = limited(json!({
            "name": "a", "algorithm": algorithm, "quota": 1, "window": "400ms", "max_delay": "1s",
        }));
        assert_eq!(sim.admitted(6, &get()), 3);
        assert!(sim.now() <= SECOND);
        let mut times: Vec<_> = sim.trips().iter().filter_map(|it| it.story().admitted).collect();
        times.sort();
        assert_eq!(times.iter().map(|it| it.at).collect::<Vec<_>>(), [0, 400, 800]);
    }
}

#[test]
fn a_client_that_leaves_while_it_is_held_costs_nothing() {
    let sim = limited(json!({ "name": "a", "quota": 1, "window": "1s", "max_delay": "5s" }));
    sim.ask(&get());
    sim.ask(&Plan { leaves: Some(500), ..get() });
    assert_eq!((sim.ask(&get()).status(), sim.now(), sim.runs()), (201, SECOND, 2));
    sim.settle();
}

#[test]
fn counters_outlive_reloads_and_a_raised_quota_gives_only_the_difference() {
    for algorithm in WITH_FIXED_WINDOW {
        let config = |quota, max_memory| {
            json!({
                "store": { "max_memory": max_memory },
                "limits": [{ "name": "a", "algorithm": algorithm, "quota": quota, "window": "1h" }],
            })
        };
        let sim = Sim::new(&config(5, "1MiB"));
        assert_eq!(sim.admitted(10, &get()), 5);
        sim.reload(&config(5, "64MiB"));
        assert_eq!(sim.admitted(10, &get()), 0);
        sim.reload(&config(8, "64KiB"));
        assert_eq!(sim.admitted(10, &get()), 3);
    }
}

#[test]
fn held_requests_go_in_order_and_one_with_no_hope_is_refused_at_once() {
    for algorithm in ALGORITHMS {
        let sim = limited(json!({
            "name": "a", "algorithm": algorithm, "quota": 1, "window": "100ms", "max_delay": "1s",
        }));
        let start = |_| {
            let trip = sim.start(&get().on(0));
            sim.run(1);
            trip
        };
        let held: Vec<_> = (0..11).map(start).collect();
        assert_eq!((sim.ask(&get().on(0)).status(), sim.now()), (429, 11));
        sim.settle();
        let times: Vec<_> = held.iter().map(|trip| trip.story().admitted.unwrap().at).collect();
        assert_eq!(times, (0..11).map(|turn| 100 * turn).collect::<Vec<_>>());
    }
}

#[test]
fn a_request_with_a_small_quota_does_not_refill_the_bucket_of_a_large_one() {
    let sim = Sim::new(&json!({
        "attributes": { "mode": { "query": "mode" } },
        "limits": [{
            "name": "a", "algorithm": "token_bucket", "quota": 100, "window": "1m",
            "overrides": [{ "when": { "mode": "test" }, "quota": 20 }],
        }],
    }));
    let mut admitted = 0;
    for _ in 0..5 {
        admitted += sim.admitted(1, &Plan::new("GET /?mode=test")) + sim.admitted(120, &get());
        sim.run(3 * SECOND);
    }
    assert_eq!(admitted, 100 + 4 * 5);
}

#[test]
fn after_a_burst_is_lowered_the_wait_may_span_several_windows_and_is_still_exact() {
    let config = |burst| {
        json!({ "limits": [{
            "name": "a", "algorithm": "token_bucket", "quota": 1, "window": "1m", "burst": burst,
        }] })
    };
    let sim = Sim::new(&config(10));
    assert_eq!(sim.admitted(10, &get()), 10);
    sim.reload(&config(2));
    assert_eq!(sim.ask(&get()).retry_after(), Some(9 * 60));
    sim.skip(9 * MINUTE - SECOND);
    assert_eq!(sim.ask(&get()).retry_after(), Some(1));
    sim.skip(SECOND);
    assert_eq!(sim.ask(&get()).status(), 201);
}
