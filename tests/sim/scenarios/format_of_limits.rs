//! The stored form of periods, slots, debts, strikes, bans and pauses, on both stores.

use serde_json::{Value, json};

use super::format::{Stored, parse, print};
use crate::calendar::utc;
use crate::proxy::{MINUTE, Plan, Redis, SECOND, Setup, Sim, Site};

/// What `write` left, as printed by the first two tests. Add a file for a new format; never rewrite one.
const SHARED_DATA_1: &str = include_str!("format-limits-1.txt");
const REDIS_1: &str = include_str!("format-limits-redis-1.txt");

fn config() -> Value {
    let route = |name: &str, mut limit: Value| {
        (limit["name"], limit["by"]) = (json!(name), json!(["bearer"]));
        json!({ "match": format!("/{name}"), "limits": [limit] })
    };
    json!({
        "store": { "max_memory": "64KiB" },
        "attributes": { "used": { "response_header": "used" } },
        "routes": [
            route("month", json!({ "algorithm": "fixed_window", "quota": 3, "window": "1mo", "anchor": "2027-01-31" })),
            route("slots", json!({ "algorithm": "concurrency", "quota": 5, "cost": 2, "lease": "1h" })),
            route("debt", json!({ "algorithm": "token_bucket", "quota": 60, "window": "1h", "cost": { "settle": "used" } })),
            route("ban", json!({ "quota": 1, "window": "1h", "ban": { "after": 2, "within": "1h", "for": "1d" } })),
            route("pause", json!({ "quota": 9, "window": "1s", "pause_on": [429] })),
        ],
    })
}

fn start(site: &Site, stored: Stored) -> Sim {
    let wall_clock = utc(2028, 2, 28);
    site.start(&config(), Setup { wall_clock, latency: 0, stored, ..Setup::default() })
}

fn get(name: &str) -> Plan {
    Plan::new(&format!("GET /{name}")).bearer("token")
}

fn write(sim: &Sim) {
    sim.admitted(2, &get("month"));
    sim.start(&get("slots").answered(200, MINUTE));
    sim.start(&get("slots").answered(200, MINUTE));
    sim.ask(&get("debt").answered_with("used", "90"));
    sim.admitted(3, &get("ban"));
    sim.admitted(2, &get("ban").bearer("struck once"));
    sim.ask(&get("pause").answered(429, 0).answered_with("retry-after", "200"));
    sim.run(5 * SECOND);
}

fn assert_readable(sim: &Sim) {
    sim.skip(MINUTE);
    assert_eq!(sim.admitted(3, &get("month")), 1);
    for (plan, verdict, wait) in [
        (get("month"), "rate-limited", 86_400 - 60),
        (get("slots"), "rate-limited", 1),
        (get("debt"), "rate-limited", 31 * 60 - 60),
        (get("ban"), "banned", 86_400 - 60),
        (get("ban").bearer("struck once"), "rate-limited", 86_400),
        (get("pause"), "rate-limited", 200 - 60),
    ] {
        let response = sim.ask(&plan);
        assert_eq!((response.verdict(), response.retry_after()), (verdict, Some(wait)), "{plan:?}");
    }
    sim.skip(59 * MINUTE - 1);
    assert_eq!(sim.ask(&get("slots")).remaining("slots"), 1);
    sim.skip(1);
    assert_eq!(sim.ask(&get("slots")).remaining("slots"), 3);
}

fn assert_readable_in_redis(stored: &Stored) {
    let server = Redis::start();
    let sim = start(&Site::Redis { server: server.clone(), is_sharded: false }, Stored::new());
    stored.iter().for_each(|(key, value)| server.put(key, value));
    assert_readable(&sim);
}

#[test]
fn a_new_module_reads_what_this_one_writes() {
    let sim = start(&Site::SharedData, Stored::new());
    write(&sim);
    let stored =
        sim.memory.borrow().iter().map(|(key, value)| (key.into(), value.into())).collect();
    print(&stored);
    assert_readable(&start(&Site::SharedData, stored));
}

#[test]
fn a_new_module_reads_what_this_one_writes_to_redis() {
    let server = Redis::start();
    write(&start(&Site::Redis { server: server.clone(), is_sharded: false }, Stored::new()));
    print(&server.contents());
    assert_readable_in_redis(&server.contents());
}

#[test]
fn format_1_still_opens() {
    assert_readable(&start(&Site::SharedData, parse(SHARED_DATA_1)));
}

#[test]
fn format_1_still_opens_in_redis() {
    assert_readable_in_redis(&parse(REDIS_1));
}
