//! Each kind of limit, in a log's time.

use serde_json::{Value, json};

use super::{limit, line, lines, passes, summary, verdicts};

const DAY: u64 = 86_400_000;

fn highest_peak(config: &Value, log: &str) -> Value {
    summary(config, log, "")["limits"][0]["peak_use"]["highest"].clone()
}

#[test]
fn peak_use_is_each_callers_demand_whatever_the_quota() {
    // Caller N sends N requests across a minute's end, and one more much later.
    let of_caller = |n: u64| {
        let times = (0..n).map(|it| 50_000 + it * 100).chain([DAY]);
        lines(times, json!({ "downstream_remote_address": format!("10.0.0.{n}:1") }))
    };
    let summary = summary(
        &limit(json!({ "quota": 190 })),
        (1..=200).map(of_caller).collect::<String>(),
        "--top 1",
    );
    let expected = json!({
        "name": "it", "quota": 190, "window_ms": 60_000, "shadow": false, "allowed": 20_245, "refused": 55,
        "delayed": 0, "banned": 0, "paused": 0, "not_judged": 0, "callers": 200,
        "peak_use": { "median": 100, "p99": 198, "highest": 200 },
        "top_callers": [{ "caller": "ip=10.0.0.200", "allowed": 191, "refused": 10, "peak_use": 200 }],
    });
    assert_eq!(summary["limits"][0], expected);
}

#[test]
fn a_busy_callers_peak_is_at_most_half_a_percent_too_high() {
    let peak = highest_peak(&limit(json!({})), &lines((0..6000).map(|it| it * 30), json!({})));
    assert!((2000..=2010).contains(&peak.as_u64().unwrap()), "{peak}");
}

#[test]
fn fixed_windows_follow_the_calendar_across_long_gaps() {
    let config = limit(json!({ "algorithm": "fixed_window", "window": "1mo" }));
    let log = lines([0, DAY, 31 * DAY - 1, 31 * DAY, 31 * DAY + 1, 2_000_000 * DAY], json!({}));
    assert_eq!(verdicts(&config, &log, "status"), json!([200, 200, 429, 200, 200, 200]));
    assert_eq!(highest_peak(&config, &log), 3);
}

#[test]
fn a_slot_is_held_for_the_lines_duration_however_short_its_lease() {
    let config =
        limit(json!({ "algorithm": "concurrency", "window": null, "quota": 1, "lease": "1s" }));
    let left = line(3 * DAY, json!({ "duration": 10, "response_code": 0 }));
    let log =
        lines([DAY, 2 * DAY - 1, 2 * DAY], json!({})) + &line(0, json!({ "duration": 2 * DAY }));
    let log = log + &left + &lines([3 * DAY + 9, 3 * DAY + 10], json!({}));
    assert_eq!(verdicts(&config, &log, "status"), json!([429, 429, 200, 200, null, 429, 200]));
    assert_eq!(highest_peak(&config, &log), 2);
}

#[test]
fn a_delayed_request_waits_its_turn_or_loses_its_client() {
    let config = limit(json!({ "quota": 1, "window": "10s", "max_delay": "25s" }));
    let log = lines([0; 4], json!({})) + &line(DAY, json!({}));
    let log = log + &line(DAY, json!({ "response_code": 0, "duration": 3000 }));
    let outcomes =
        json!(["allowed", "allowed", "allowed", "rate-limited", "allowed", "client-left"]);
    assert_eq!(verdicts(&config, &log, "outcome"), outcomes);
    let delays = verdicts(&config, &log, "delay_ms");
    assert_eq!([&delays[1], &delays[2], &delays[5]], [10_000, 20_000, 3000]);
    assert_eq!(summary(&config, &log, "")["limits"][0]["delayed"], 2);
}

#[test]
fn statuses_refund_and_reset() {
    let mut config = limit(json!({ "refund_on": ["2xx"] }));
    config["routes"] = json!([{ "match": "/reset", "skip_limits": ["it"], "resets": ["it"] }]);
    let failures = |from| lines(from..from + 3, json!({ "response_code": 401 }));
    let log =
        [lines(0..3, json!({})), failures(3), line(6, json!({ "path": "/reset" })), failures(7)];
    let statuses = json!([200, 200, 200, 401, 401, 429, 200, 401, 401, 429]);
    assert_eq!(verdicts(&config, log.concat(), "status"), statuses);
    assert_eq!(highest_peak(&config, &log.concat()), 3);
}

#[test]
fn only_the_upstreams_own_status_refunds() {
    let config = limit(json!({ "refund_on": ["2xx", "4xx"] }));
    let refusals =
        |details| lines(0..3, json!({ "response_code": 429, "response_code_details": details }));
    let ours = summary(&config, refusals("onceward.rate-limited"), "");
    assert_eq!(ours["outcomes"], json!({ "allowed": 2, "rate-limited": 1 }));
    assert_eq!(ours["newly_allowed"], 2);
    assert_eq!(summary(&config, refusals("via_upstream"), "")["outcomes"], json!({ "allowed": 3 }));
}

#[test]
fn a_client_that_left_gets_no_refund() {
    let log = lines(0..3, json!({ "response_code_details": "downstream_remote_disconnect" }));
    let statuses = verdicts(&limit(json!({ "refund_on": ["2xx"] })), log, "status");
    assert_eq!(statuses, json!([null, null, 429]));
}

#[test]
fn a_request_that_was_refused_takes_as_long_as_the_last_that_ran() {
    let config = limit(json!({ "algorithm": "concurrency", "window": null }));
    let refused = json!({ "response_code": 429, "response_code_details": "onceward.rate-limited" });
    let log = line(0, json!({ "duration": 100 })) + &lines([1, 2], refused);
    assert_eq!(verdicts(&config, log, "outcome"), json!(["allowed", "allowed", "rate-limited"]));
}

#[test]
fn a_cost_is_settled_by_the_use_that_a_line_states() {
    for source in
        [json!({ "response_body": "/usage/0/a~1b" }), json!({ "response_header": "x-used" })]
    {
        let mut config =
            limit(json!({ "quota": 100, "cost": { "default": 60, "settle": "used" } }));
        config["attributes"] = json!({ "used": source });
        let log = [10, 10, 30, 5].map(|used| line(0, json!({ "used": used }))).concat();
        assert_eq!(verdicts(&config, &log, "status"), json!([200, 200, 200, 429]));
        assert_eq!(highest_peak(&config, &log), 55);
        assert_eq!(
            summary(&config, lines(0..6, json!({})), "--with used=10")["limits"][0]["allowed"],
            5
        );
    }
}

#[test]
fn bans_pauses_and_shadows_are_counted() {
    let counts = |fields, log: &str| {
        let summary = summary(&limit(fields), log, "");
        ["allowed", "refused", "banned", "paused"].map(|it| summary["limits"][0][it].clone())
    };
    let log = lines([0, 1, 2, 3, 120_000, DAY], json!({}));
    assert_eq!(
        counts(json!({ "ban": { "after": 2, "within": "1m", "for": "1h" } }), &log),
        [3, 3, 1, 0]
    );
    assert_eq!(counts(json!({ "shadow": true }), &log), [4, 2, 0, 0]);
    let log = line(0, json!({ "response_code": 503, "retry_after": "30" }))
        + &lines([1, 30_000], json!({}));
    assert_eq!(counts(json!({ "pause_on": [503] }), &log), [2, 1, 0, 1]);
}

#[test]
fn each_element_of_a_batch_is_demand() {
    let mut config = limit(json!({ "by": ["to"] }));
    config["attributes"] = json!({ "to": { "body": "/to" } });
    let test = r#"{"method": "POST", "path": "/", "body": [{"to": "a"}, {"to": "a"}, {"to": "a"}], "expect": 429}"#;
    passes(&config, test);
    assert_eq!(highest_peak(&config, test), 3);
}

#[test]
fn a_small_store_changes_no_verdict() {
    let mut config = limit(json!({ "quota": 1 }));
    config["store"] = json!({ "max_memory": "64KiB" });
    let from =
        |n: u64| json!({ "downstream_remote_address": format!("10.0.{}.{}:1", n / 250, n % 250) });
    let log: String = (0..3000).map(|n| lines([n, 5000 + n], from(n))).collect();
    assert_eq!(
        summary(&config, log, "")["outcomes"],
        json!({ "allowed": 3000, "rate-limited": 3000 })
    );
}
