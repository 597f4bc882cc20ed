//! Costs, periods, slots and bans, and the fields that say who is limited.

use serde_json::{Value, json};

use crate::onceward;

/// The section of a limit with these fields, less its rows for `by` and the store's failure.
fn section(mut fields: Value) -> String {
    (fields["name"], fields["quota"]) = ("a".into(), 900.into());
    let attributes = json!({
        "size": {"header": "Content-Length"},
        "since": {"jwt": "since"},
        "phone": {"query": "to", "normalize": "digits"},
        "billed": {"response_header": "X-Billed"},
        "tokens": {"response_body": "/usage/total"},
        "used": {"first_of": ["billed", "tokens"]},
    });
    let config = json!({"attributes": attributes, "limits": [fields]});
    let output = onceward("explain - GET /", config.to_string()).output();
    let rows = output.split("\n\n").nth(1).unwrap().lines();
    let is_usual = |row: &&str| row.starts_with("  by ") || row.starts_with("  on_store_failure ");
    rows.filter(|row| !is_usual(row)).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_cost_shows_what_it_reserves_settles_and_fixes() {
    let cost = json!({"reserve": "size", "reserve_per": 4, "default": 100, "settle": "used"});
    let overrides = json!([
        {"when": {"method": "GET"}, "cost": 0},
        {"when": {"host": "bulk.test"}, "quota": 9000, "cost": 5},
    ]);
    let expected = r#"Limit a: 900 in any 1m
  override           9000 in any 1m when host is "bulk.test"
  cost               size (header content-length) divided by 4, else 100
    settled by       the response's header x-billed, else /usage/total of the response's body
    request gets     Accept-Encoding: identity
    override         0 (only reads the counter) when method is "GET"
    override         5 when host is "bulk.test""#;
    assert_eq!(section(json!({"window": "1m", "cost": cost, "overrides": overrides})), expected);
}

#[test]
fn a_fixed_window_shows_where_its_periods_begin() {
    for (mut fields, period, start) in [
        (json!({"window": "1h"}), "1h", "the Unix epoch, in UTC"),
        (json!({"window": "14d"}), "14d", "a Monday, in UTC"),
        (json!({"window": "1y"}), "12mo, by the calendar", "1 January, in UTC"),
        (
            json!({"window": "1mo", "anchor": "2026-02-01T00:00:00+02:00", "anchor_from": "since"}),
            "1mo, by the calendar",
            "since (jwt since), else 2026-01-31T22:00:00Z",
        ),
    ] {
        fields["algorithm"] = "fixed_window".into();
        let expected = format!("Limit a: 900 in each {period}\n  periods from       {start}");
        assert_eq!(section(fields), expected);
    }
}

#[test]
fn slots_show_their_lease_and_where_they_count() {
    let fields = json!({"algorithm": "concurrency", "headers": false, "store": "local"});
    let expected = "Limit a: 900 at once
  lease              10s
  headers            none: the limit is hidden
  store              local: each proxy has the whole quota";
    assert_eq!(section(fields), expected);
}

#[test]
fn a_limit_shows_its_ban_its_pause_and_its_own_words() {
    let fields = json!({
        "window": "1m", "description": "For\nscrapers.",
        "when": [{"phone": {"prefix": ["+1", "+44"]}, "bearer": {"present": false}}, {"since": {"cidr": "::1"}}],
        "ban": {"after": 50, "within": "10m", "for": "1h", "by": ["ip"]},
        "pause_on": [429, 503],
        "headers": {"X-Left": "{remaining}"},
        "error": {"status": 402, "retry_after": false, "body": {"wait": "{reset}"}, "html": "<p>"},
        "on_store_failure": "local", "local_share": 0.25,
    });
    let expected = r#"Limit a: 900 in any 1m
  description        For scrapers.
  when               bearer is absent and phone (query to, its digits) starts with "1" or "44"; or since (jwt since) is in ::1/128
  ban                for 1h, after 50 refusals in any 10m
    by               ip
  pause_on           429, 503, for its Retry-After, up to 5m
  header             x-left: {remaining}
  error              rate-limited, with these changes
    status           402
    Retry-After      left out
    body             {"wait":"{reset}"}
    html             a page for browsers
    local_share      0.25 of the quota for each proxy"#;
    assert_eq!(section(fields), expected);
}

#[test]
fn a_route_shows_partial_parameters_shared_limits_and_who_says_the_address() {
    let config = json!({
        "report": {"upstream_header": "Onceward-Decision"},
        "client_ip": {"trusted_ranges": ["10.0.0.0/8", "::1"], "header": "X-Real-IP"},
        "routes": [
            {"match": "/codes", "limits": [{"name": "codes", "description": "Shared.", "quota": 5, "window": "1h"}]},
            {
                "match": "{shop}.example.com/jobs/{job}:cancel", "name": "cancel", "description": "Stops a job.",
                "limits": ["codes"], "resets": [{"limit": "codes", "on": [303]}],
            },
        ],
    });
    let expected = "Route: routes[1], {shop}.example.com/jobs/{job}:cancel
  description        Stops a job.
  normalised path    /jobs/7:cancel
  {shop}             acme
  {job}              7
  label in metrics   cancel
  resets             codes on 303
  decision           goes to the service in the onceward-decision header

Client address, for ip
  read from          x-real-ip, the last address that is not trusted
  trusted_ranges     10.0.0.0/8, ::1/128
  ipv6_prefix        /64

Limit codes: 5 in any 1h
  description        Shared.
";
    let request = "explain - POST https://ACME.example.com/jobs/7:cancel";
    let output = onceward(request, config.to_string()).output();
    assert!(output.starts_with(expected), "{output}");
}
