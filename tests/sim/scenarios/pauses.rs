//! An upstream that asks for a pause.

use serde_json::json;

use crate::calendar::utc;
use crate::proxy::{MINUTE, Mishap, Plan, SECOND, Setup, Sim, Site};

fn start(site: &Site, max_delay: &str) -> Sim {
    let config = json!({
        "store": { "max_memory": "64KiB" },
        "idempotency": { "scope": [] },
        "limits": [{
            "name": "provider", "algorithm": "token_bucket", "quota": 10, "window": "1s", "burst": 1,
            "max_delay": max_delay, "pause_on": [429, 503],
        }],
    });
    site.start(&config, Setup { wall_clock: utc(2028, 2, 29), latency: 0, ..Setup::default() })
}

fn blocked_for(retry_after: &str) -> Plan {
    Plan::new("POST /").answered(429, 0).answered_with("retry-after", retry_after)
}

#[test]
fn a_paced_queue_sends_nothing_into_a_block_and_keeps_its_pace_after_it() {
    for site in Site::all() {
        let sim = start(&site, "1m");
        sim.start(&blocked_for("5").answered(429, 50));
        sim.run(0);
        assert_eq!(sim.admitted(30, &Plan::new("POST /")), 30);
        let mut times: Vec<_> =
            sim.trips().iter().map(|it| it.story().admitted.unwrap().at).collect();
        times.sort();
        assert_eq!(times[1..], (0..30).map(|turn| 5050 + 100 * turn).collect::<Vec<_>>());
    }
}

#[test]
fn a_pause_is_seconds_or_a_date_and_never_beyond_max_pause() {
    for site in Site::all() {
        for (asked, wait) in [("Tue, 29 Feb 2028 00:01:30 GMT", 90), ("2.5", 3), ("1e30", 300)] {
            let sim = start(&site, "0s");
            sim.ask(&blocked_for(asked));
            assert_eq!(sim.ask(&Plan::new("POST /")).retry_after(), Some(wait));
            sim.skip(wait * SECOND);
            assert_eq!(sim.ask(&Plan::new("POST /")).status(), 201);
        }
    }
}

#[test]
fn the_response_that_begins_a_pause_shows_nothing_left() {
    let config = json!({
        "idempotency": { "scope": [], "detach": { "envoy_cluster": "detach" } },
        "limits": [{ "name": "provider", "quota": 10, "window": "1m", "pause_on": [429] }],
    });
    for site in [Site::SharedData].into_iter().chain(Site::on_redis()) {
        let streamed = blocked_for("120").answered(429, 5 * SECOND);
        for plan in [streamed.clone(), streamed.key("detached")] {
            let cause = site.start(&config, Setup::default()).ask(&plan);
            assert_eq!(cause.remaining("provider"), 0);
            assert_eq!(cause.number("x-ratelimit-reset"), Some(120));
            assert_eq!(cause.retry_after(), Some(120));
        }
    }
}

#[test]
fn a_worker_that_has_refused_learns_at_once_of_a_longer_pause() {
    for site in Site::all() {
        let (sim, plan) = (start(&site, "0s"), Plan::new("POST /").on(0));
        sim.start(&blocked_for("60").answered(429, SECOND).on(1));
        sim.run(500);
        sim.ask(&blocked_for("4"));
        assert_eq!(sim.ask(&plan).retry_after(), Some(4));
        sim.run(500);
        assert_eq!(sim.ask(&plan).retry_after(), Some(60));
    }
}

#[test]
fn a_replay_passes_a_pause() {
    for site in Site::all() {
        let sim = start(&site, "0s");
        let keyed = Plan::new("POST /").key("k");
        sim.ask(&keyed);
        sim.run(SECOND);
        sim.ask(&blocked_for("60"));
        assert_eq!(sim.ask(&keyed).verdict(), "replayed");
        sim.skip(MINUTE);
        assert_eq!(sim.ask(&Plan::new("POST /")).status(), 201);
    }
}

#[test]
fn the_response_waits_until_redis_has_its_pause() {
    for site in Site::on_redis() {
        let sim = start(&site, "0s");
        let cause = sim.start(&blocked_for("60").answered(429, SECOND).on(0));
        sim.run(SECOND - 1);
        sim.mishaps.borrow_mut().push_back(Some(Mishap::Slow(80)));
        assert_eq!((sim.finish(&cause).status(), sim.now()), (429, SECOND + 80));
        assert_eq!(sim.ask(&Plan::new("POST /").on(1)).retry_after(), Some(60));
    }
}
