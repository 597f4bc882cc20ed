mod limits;

use crate::onceward;

const CONFIG: &str = r#"{
  "attributes": {
    "user": { "jwt": "sub" },
    "caller": { "first_of": ["user", "bearer"] },
    "plan": { "header": "X-Plan" },
    "order": { "body": "/order" }
  },
  "limits": [{ "name": "all", "quota": 600, "window": "1m", "by": ["caller"], "unless": { "ip": "10.0.0.0/8" } }],
  "idempotency": { "scope": ["caller"], "ttl": "31d" },
  "routes": [
    { "match": "admin.test/{rest...}", "skip_limits": ["all"], "idempotency": { "enabled": false } },
    { "match": "POST /shops/{shop}/pay", "name": "pay", "skip_limits": ["all"], "resets": ["all"],
      "limits": [{ "name": "pay", "quota": 5, "window": "1s", "by": ["shop"], "algorithm": "token_bucket",
                   "overrides": [{ "when": { "plan": ["pro", "max"] }, "quota": 50, "burst": 99 }],
                   "refund_on": ["5xx", 404], "on_store_failure": "local" }],
      "idempotency": { "required": true, "wait": "2s", "detach": { "envoy_cluster": "detach" } },
      "dedupe": { "by": ["caller", "order"] } }
  ]
}"#;

fn explain(request: &str) -> String {
    onceward(&format!("explain - {request}"), CONFIG).output()
}

#[test]
fn a_route_is_shown_merged_with_the_top_level_and_the_defaults() {
    let expected = r#"Route: routes[1], POST /shops/{shop}/pay
  normalised path    /shops/7/pay
  {shop}             7
  label in metrics   pay
  a 2xx resets       all

Limit pay: 5 every 1s, from a bucket of 5
  by                 {shop}
  override           50 every 1s, from a bucket of 99 when plan (header x-plan) is "max" or "pro"
  refund_on          500-599, 404
  on_missing         shared
  on_store_failure   local

Idempotency: by the idempotency-key header, required
  key                1 to 255 characters
  scope              caller (user (jwt sub), else bearer)
  compare            query and body, byte for byte
  detach             to the cluster detach, for 30s, up to 1.0 MiB
  release_on         500-599, 307-308, 401, 403, 408, 425, 429
  unknown_on         502-504
  ttl                31d
  wait               2s
  max_response       1.0 MiB
  on_unknown_outcome refuse
  on_store_failure   deny

De-duplication: POST /shops/{shop}/pay
  by                 order (body /order) and caller (user (jwt sub), else bearer)
  on_missing         run
  on_unreadable      reject
  detach             to the cluster detach, for 30s, up to 1.0 MiB
  ttl                1d
  wait               30s
  max_response       1.0 MiB
  on_unknown_outcome refuse
  on_store_failure   deny
"#;
    assert_eq!(explain("post https://api.test//shops/7/pay/?dry=1#top"), expected);
}

#[test]
fn the_fields_for_safe_retries_are_shown() {
    let config = r#"{
      "attributes": { "token": { "body": "/token" }, "event": { "body": "/payload", "json": "/event/id" } },
      "store": { "redis": { "envoy_cluster": "bridge" }, "encrypt": { "keys_from_env": ["NEW", "OLD"] } },
      "idempotency": {
        "scope": ["bearer"], "key_from": "token", "replay_cookies": ["sid", "csrf"], "upstream_decides": true,
        "compare": { "ignore": ["/sent_at"], "headers": ["X-Account"] },
        "detach": { "when": { "bearer": "a" }, "unless": { "token": "b" }, "remove_response_headers": ["Server"] }
      },
      "routes": [{ "match": "/hook",
        "dedupe": { "by": ["event", "body_sha256"], "methods": ["POST"], "on_missing": "reject", "on_unreadable": "run", "detach": false } }]
    }"#;
    let output = onceward("explain - POST /hook", config).output();
    for part in [
        "Idempotency: by token (body /token), optional",
        r#"
  compare            query and body, parsed, in any order
    ignore           /sent_at
    headers          x-account
  detach             along Envoy's route, for 10m, up to 1.0 MiB
    when             bearer is "a"
    unless           token (body /token) is "b"
    answer without   server
  replay_cookies     sid, csrf
"#,
        "upstream_decides   Onceward-Key: release or keep",
        "
  by                 event (/event/id of the JSON in body /payload) and body_sha256
  on_missing         reject
  on_unreadable      run
  detach             off",
        "encrypted in Redis\n  sealed with        NEW\n  opened with        NEW, OLD\n",
    ] {
        assert!(output.contains(part), "{part} in {output}");
    }
    let other_method = onceward("explain - PUT /hook", config).output();
    assert!(other_method.contains("De-duplication: off for PUT; on for POST"), "{other_method}");
}

#[test]
fn a_request_that_matches_no_route_meets_the_top_level() {
    let output = explain("GET /shops/7/pay");
    for part in [
        "Route: none matches",
        "Limit all: 600 in any 1m",
        "ip is in 10.0.0.0/8",
        "Idempotency: off for GET",
    ] {
        assert!(output.contains(part), "{part:?} in {output}");
    }
}

#[test]
fn a_respelled_path_shows_the_limits_of_both_routes() {
    let output = explain("POST https://api.test/Shops/7;a/pay");
    let headings: Vec<_> = output.split("\n\n").filter_map(|it| it.lines().next()).collect();
    let also = "Also charged as: routes[1], POST /shops/{shop}/pay";
    let expected = [
        "Route: none matches, so the top level applies",
        "Limit all: 600 in any 1m",
        also,
        "Limit pay: 5 every 1s, from a bucket of 5",
        also,
        "Idempotency: by the idempotency-key header, optional",
    ];
    assert_eq!(headings, expected);
    assert!(output.contains("/Shops/7/pay\n  {shop}             7\n"), "{output}");
    assert!(!output.contains("resets"), "{output}");
}

#[test]
fn the_host_picks_a_route_and_a_bare_path_says_that_it_might() {
    for url in ["https://admin.test", "admin.test:8443/x?y", "http://ADMIN.test?y"] {
        let output = explain(&format!("POST {url}"));
        assert!(
            output.starts_with("Route: routes[0]")
                && output.ends_with("Limits: none\n\nIdempotency: off\n"),
            "{output}"
        );
    }
    assert!(explain("POST /x").contains("give a whole URL"));
}

#[test]
fn swapped_or_slashless_arguments_are_refused() {
    onceward("explain - /shops POST", CONFIG).assert_fails(2, "expected an HTTP method");
    onceward("explain - POST shops/7/pay", CONFIG).assert_fails(2, "starts with a slash");
}

#[test]
fn the_manual_shows_what_the_command_prints() {
    let command = "explain envoy/onceward.json POST /payments";
    let shown = format!("$ onceward {command}\n{}```", onceward(command, "").output());
    assert!(
        include_str!("../../docs/cli.md").contains(&shown),
        "docs/cli.md should have:\n{shown}"
    );
}
