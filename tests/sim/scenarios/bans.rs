//! Bans over time, under a flood, and with refusals that a worker remembers.

use serde_json::{Value, json};

use crate::proxy::{HOUR, MINUTE, Plan, SECOND, Setup, Sim, Site};

/// One request a minute. The third refusal within ten minutes begins a ban of an hour.
fn config(more: Value) -> Value {
    let mut limit = json!({
        "name": "a", "quota": 1, "window": "1m", "by": ["bearer"], "on_store_failure": "deny",
        "ban": { "after": 3, "within": "10m", "for": "1h" },
    });
    limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({
        "store": { "max_memory": "64KiB" },
        "routes": [{ "match": "/a", "limits": [limit], "idempotency": { "scope": [] } }],
    })
}

fn start(site: &Site, config: &Value) -> Sim {
    site.start(config, Setup { latency: 0, ..Setup::default() })
}

fn from(client: &str) -> Plan {
    Plan::new("POST /a").bearer(client).on(0)
}

#[track_caller]
fn assert_told(sim: &Sim, plan: &Plan, verdict: &str, wait: u64) {
    let response = sim.ask(plan);
    assert_eq!((response.verdict(), response.retry_after()), (verdict, Some(wait)));
}

/// For a client that has just spent its quota.
#[track_caller]
fn earn_a_ban(sim: &Sim, plan: &Plan) {
    assert_eq!(sim.admitted(2, plan), 0);
    assert_told(sim, plan, "rate-limited", 3600);
    assert_told(sim, plan, "banned", 3600);
}

#[test]
fn a_ban_is_not_lengthened_by_knocking_and_leaves_no_strikes() {
    for site in Site::all() {
        let sim = start(&site, &config(json!({})));
        for _ in 0..2 {
            assert_eq!(sim.admitted(1, &from("ann")), 1);
            earn_a_ban(&sim, &from("ann"));
            for minutes in (1..60).rev() {
                sim.skip(MINUTE);
                assert_told(&sim, &from("ann").on(minutes as usize % 4), "banned", 60 * minutes);
            }
            sim.skip(MINUTE);
        }
    }
}

#[test]
fn remembered_refusals_are_strikes_and_a_banned_client_costs_no_round_trip() {
    for site in Site::on_redis() {
        let sim = start(&site, &config(json!({})));
        assert_eq!(sim.admitted(1, &from("ann")), 1);
        assert_told(&sim, &from("ann"), "rate-limited", 60);
        for wait in [60, 3600] {
            sim.redis_calls.take();
            assert_told(&sim, &from("ann"), "rate-limited", wait);
            assert_eq!(sim.redis_calls.get(), 1, "the strike, and no charge");
        }
        // While the count's refusal is remembered, and after it.
        for (pause, wait) in [(0, 3600), (2 * MINUTE, 3480)] {
            sim.skip(pause);
            assert_told(&sim, &from("ann"), "banned", wait);
            sim.redis_calls.take();
            (0..50).for_each(|_| assert_told(&sim, &from("ann"), "banned", wait));
            assert_eq!(sim.redis_calls.get(), 0);
        }
        assert_told(&sim, &from("ann").on(1), "banned", 3480);
    }
}

#[test]
fn a_flood_neither_lifts_nor_prevents_a_ban_and_resets_no_monthly_quota() {
    let ban = json!({ "after": 3, "within": "10m", "for": "40d" });
    let config = config(json!({ "algorithm": "fixed_window", "window": "1mo", "ban": ban }));
    for site in [Site::SharedData, Site::MemoryDriver] {
        let sim = start(&site, &config);
        let verdict = |client: &str| sim.ask(&from(client)).verdict();
        assert_eq!([sim.admitted(4, &from("ann")), sim.admitted(1, &from("bob"))], [1, 1]);
        let flood = || {
            (0..1000).for_each(|client| _ = verdict(&client.to_string()));
            sim.run(5 * SECOND);
        };
        flood();
        assert_eq!(["new", "ann"].map(verdict), ["store-unavailable", "banned"]);
        assert_eq!(["bob"; 3].map(verdict), ["rate-limited"; 3]);
        // The second time its clients are refused, and their strikes take what room is left.
        flood();
        assert_eq!(["ann", "bob"].map(verdict), ["banned"; 2]);
        assert!(sim.stored_bytes().1 <= 64 << 10);
    }
}

#[test]
fn a_replay_passes_a_ban_and_earns_no_strike() {
    for site in Site::all() {
        let sim = start(&site, &config(json!({})));
        let keyed = from("ann").key("k");
        assert_eq!(sim.admitted(1, &keyed), 1);
        (0..5).for_each(|_| assert_eq!(sim.ask(&keyed).verdict(), "replayed"));
        earn_a_ban(&sim, &from("ann"));
        assert_eq!(sim.ask(&keyed).verdict(), "replayed");
        assert_told(&sim, &from("ann").key("other"), "banned", 3600);
    }
}

#[test]
fn a_reset_lifts_a_ban_on_every_worker_at_once() {
    let mut config = config(json!({}));
    config["routes"].as_array_mut().unwrap().push(json!({ "match": "/pardon", "resets": ["a"] }));
    for site in Site::all() {
        let sim = start(&site, &config);
        for _ in 0..2 {
            assert_eq!(sim.admitted(1, &from("ann")), 1);
            earn_a_ban(&sim, &from("ann"));
            sim.ask(&Plan::new("POST /pardon").bearer("ann").on(1));
        }
    }
}

#[test]
fn max_delay_holds_no_banned_request_and_waiting_is_no_strike() {
    for site in Site::all() {
        let ban = json!({ "after": 1, "within": "1m", "for": "2s" });
        let sim =
            start(&site, &config(json!({ "window": "1s", "max_delay": "2500ms", "ban": ban })));
        (0..5).for_each(|_| assert_eq!(sim.ask(&from("ann")).status(), 201));
        (0..2).for_each(|_| _ = sim.start(&from("ann")));
        sim.run(1);
        let now = sim.now();
        assert_told(&sim, &from("ann"), "rate-limited", 2);
        assert_told(&sim, &from("ann"), "banned", 2);
        assert_eq!(sim.now(), now);
    }
}

#[test]
fn a_shadow_ban_only_counts() {
    for site in Site::all() {
        let sim = start(&site, &config(json!({ "shadow": true })));
        (0..8).for_each(|_| assert_eq!(sim.ask(&from("ann")).status(), 201));
        assert_eq!(sim.metric("onceward_limit_bans_total"), 1);
    }
}

#[test]
fn a_clock_that_steps_back_does_not_lengthen_a_ban() {
    for site in Site::all() {
        let sim = start(&site, &config(json!({})));
        assert_eq!(sim.admitted(1, &from("ann")), 1);
        earn_a_ban(&sim, &from("ann"));
        sim.set_wall_clock(sim.wall_clock() - 24 * HOUR);
        assert_told(&sim, &from("ann").on(1), "banned", 3600);
        sim.skip(HOUR);
        assert_eq!(sim.admitted(1, &from("ann")), 1);
    }
}
