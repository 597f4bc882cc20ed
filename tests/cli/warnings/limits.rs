//! Costs, periods, bans and a limit's own words.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, attribute, limit, lines, merged};
use crate::onceward;

fn on_redis(config: Value) -> Value {
    merged(config, json!({"store": {"redis": {"envoy_cluster": "bridge"}}}))
}

/// A limit of 5 that may reserve `most`, and settle `used` or `billed`.
fn metered(fields: Value) -> Value {
    let attributes = json!({
        "most": {"body": "/max_tokens"},
        "used": {"response_body": "/usage"},
        "billed": {"response_header": "X-Billed"},
    });
    merged(limit(fields), json!({"attributes": attributes}))
}

fn fixed(fields: Value) -> Value {
    limit(merged(json!({"algorithm": "fixed_window", "window": "1mo"}), fields))
}

#[test]
fn a_default_cost_may_never_fit() {
    let cost = |default: u64| json!({"cost": {"reserve": "most", "default": default}});
    let says = r#"every request without "most" gets 429"#;
    assert_warns(metered(cost(6)), "cost-never-fits", "limits[0].cost.default", says);
    assert_clean(metered(cost(5)));
    assert_clean(metered(merged(cost(6), json!({"algorithm": "token_bucket", "burst": 6}))));

    let beside = |entry| {
        let entry = merged(json!({"when": {"bearer": "trial"}}), entry);
        metered(merged(cost(5), json!({"overrides": [entry]})))
    };
    let small = beside(json!({"quota": 4}));
    assert_warns(small, "cost-never-fits", "limits[0].overrides[0]", "a budget of 4");
    for entry in [json!({"quota": 0}), json!({"quota": 4, "cost": 1})] {
        assert_clean(beside(entry));
    }
}

#[test]
fn an_overrides_cost_may_fit_no_quota() {
    let dear = json!({"when": {"method": "POST"}, "cost": 6});
    let config = limit(json!({"overrides": [dear]}));
    assert_warns(config, "cost-never-fits", "limits[0].overrides[0].cost", "a budget of 5");
    assert_clean(limit(json!({"overrides": [dear, {"when": {"plan": "team"}, "quota": 6}]})));
    assert_clean(limit(json!({"overrides": [dear], "quota_from": "groups"})));
}

#[test]
fn a_limit_whose_every_cost_is_0_limits_nothing() {
    assert_warns(limit(json!({"cost": 0})), "no-effect", "limits[0].cost", "limits nothing");
    assert_clean(limit(json!({"cost": 0, "overrides": [{"when": {"method": "POST"}, "cost": 1}]})));
    assert_clean(limit(json!({"cost": 0, "pause_on": [429]})));
}

#[test]
fn a_failed_call_keeps_its_reservation() {
    let cost = json!({"cost": {"default": 4, "settle": "used"}, "algorithm": "token_bucket"});
    let place = "limits[0].cost.settle";
    assert_warns(metered(cost.clone()), "errors-keep-reservation", place, r#""refund_on""#);
    // Nor does the bucket get a warning: a reservation comes back in full.
    for statuses in [json!(["4xx", "5xx"]), json!([])] {
        assert_clean(metered(merged(cost.clone(), json!({"refund_on": statuses}))));
    }
    assert_clean(metered(json!({"cost": {"settle": "used"}})));
}

#[test]
fn without_a_default_the_client_sets_its_price() {
    let with = |cost| metered(json!({"cost": cost, "refund_on": ["5xx"]}));
    let open = with(json!({"reserve": "most", "settle": "used"}));
    assert_warns(open, "client-picks-cost", "limits[0].cost", "add a `default`");
    assert_clean(with(json!({"reserve": "most", "default": 1, "settle": "used"})));
    assert_clean(with(json!({"reserve": "most", "settle": "billed"})));
    assert_clean(with(json!({"reserve": "most"})));
}

#[test]
fn a_pointer_into_the_response_is_checked_like_any_other() {
    let config = attribute(json!({"response_body": "/usage.total_tokens"}));
    assert_warns(config, "literal-pointer", "attributes.x.response_body", "with slashes");
}

#[test]
fn a_long_period_needs_redis() {
    let place = "limits[0].window";
    assert_warns(fixed(json!({})), "quota-in-memory", place, "add `store.redis`");
    let local = on_redis(fixed(json!({"store": "local"})));
    assert_warns(local, "quota-in-memory", place, r#"remove "store": "local""#);
    assert_clean(on_redis(fixed(json!({}))));
    assert_clean(fixed(json!({"window": "1d"})));
}

#[test]
fn a_client_that_writes_its_anchor_picks_its_quota() {
    let from = |name| on_redis(fixed(json!({"anchor_from": name})));
    assert_warns(from("region"), "client-picks-quota", "limits[0].anchor_from", "a fresh quota");
    assert_clean(from("groups"));
}

#[test]
fn a_period_may_begin_on_another_day_than_it_seems() {
    for (fields, place, says) in [
        (json!({"window": "30d"}), "window", r#"write "1mo""#),
        (json!({"window": "365d"}), "window", r#"write "1y""#),
        (json!({"anchor": 15}), "anchor", r#"write a date, such as "2026-01-15""#),
        (json!({"anchor": "2026-03-01T00:00:00+02:00"}), "anchor", "on day 28"),
        (json!({"anchor": "2026-04-30T22:00:00-05:00"}), "anchor", "on day 1 "),
    ] {
        assert_warns(on_redis(fixed(fields)), "off-calendar", &format!("limits[0].{place}"), says);
    }
    for fields in [
        json!({"window": "30d", "anchor": "2026-03-01T00:00:00+02:00"}),
        json!({"window": "1y", "anchor": "2026-07-01T00:00:00+02:00"}),
        json!({"window": "1m", "anchor": 15}),
        json!({"anchor": "2026-02-01T00:00:00+02:00"}),
        json!({"anchor": "2026-03-15T00:00:00+02:00"}),
        json!({"anchor": "2026-02-28"}),
        json!({"anchor": "1772323200"}),
    ] {
        assert_clean(on_redis(fixed(fields)));
    }
}

#[test]
fn a_stranger_can_earn_a_ban_for_a_value_that_anyone_can_send() {
    let banning = |by: Value, own: Value| {
        limit(json!({"by": by, "ban": {"after": 3, "within": "1m", "for": "1h", "by": own}}))
    };
    let says = r#"another client's "region""#;
    assert_warns(banning(json!(["region"]), json!(null)), "forgeable-ban", "limits[0].ban", says);
    assert_warns(
        banning(json!(["ip"]), json!(["region"])),
        "forgeable-ban",
        "limits[0].ban.by",
        says,
    );
    assert_clean(banning(json!(["region"]), json!(["ip"])));
    assert_clean(banning(json!(["region", "authorization"]), json!(null)));
    let port = attribute(json!({"property": ["source", "port"]}));
    let config = merged(banning(json!([]), json!(["ip", "x"])), port);
    assert_warns(config, "unstable-identity", "limits[0].ban.by", "escapes the ban");
}

#[test]
fn where_a_limit_counts_matters_only_with_redis() {
    for (store, says) in [("local", "remove `store`"), ("shared", "share nothing")] {
        let config = limit(json!({"store": store}));
        assert_clean(on_redis(config.clone()));
        assert_warns(config, "no-effect", "limits[0].store", says);
    }
    let share = json!({"on_store_failure": "local", "local_share": 0.5});
    assert_clean(on_redis(limit(share.clone())));
    let twice = on_redis(limit(json!({"on_store_failure": "local", "store": "local"})));
    for config in [limit(share), twice] {
        let place = "limits[0].on_store_failure";
        assert_warns(config, "local-without-redis", place, r#"acts as "allow""#);
    }
}

#[test]
fn the_quota_and_the_cost_of_an_override_are_hidden_separately() {
    let both = |first: Value, second: Value| {
        let entries = [first, second].map(|it| merged(json!({"when": {"plan": "team"}}), it));
        limit(json!({"overrides": entries}))
    };
    assert_clean(both(json!({"cost": 2}), json!({"quota": 9})));
    let twice = both(json!({"cost": 2}), json!({"cost": 3}));
    assert_warns(twice, "hidden-override", "limits[0].overrides[1]", "this override never");
    let half = both(json!({"cost": 2}), json!({"cost": 3, "quota": 9}));
    assert_warns(half, "hidden-override", "limits[0].overrides[1].cost", "this cost never");

    let entries = json!([{"when": {"plan": "a"}, "cost": 2}, {"when": {"plan": "b*"}, "quota": 9}]);
    let config = limit(json!({"overrides": entries}));
    assert_warns(config, "literal-value", "limits[0].overrides[1].when.plan", "prefix");
}

#[test]
fn a_limit_that_routes_share_is_checked_where_it_is_written() {
    let own = |name, fields| merged(json!({"name": name, "quota": 1, "window": "1s"}), fields);
    let config = json!({"routes": [
        {"match": "/a", "limits": ["b", own("a", json!({}))]},
        {"match": "/b", "limits": ["a", own("b", json!({"on_missing": "skip"}))]},
    ]});
    assert_warns(config, "no-effect", "routes[1].limits[1].on_missing", "add `by`");

    let config = json!({"routes": [
        {"match": "/a/{id}", "limits": [own("a", json!({"by": ["id"]}))]},
        {"match": ["/b/{id}", "/c"], "limits": ["a", "a"]},
    ]});
    let found = lines("check -", &config);
    assert!(found[0].starts_with(r#"routes[1].limits[0]: "/c" has no {id}"#), "{found:?}");
}

#[test]
fn every_placeholder_that_the_filter_offers_is_clean_in_a_limits_refusal() {
    let unknown = limit(json!({"headers": {"x": "{unknown}"}}));
    let refusal = onceward("check -", unknown.to_string()).stderr;
    let allowed = refusal.lines().next().unwrap().split_once("allowed: ").unwrap().1;
    let words = allowed.split([' ', ',', ';']).filter(|word| word.starts_with(['{', ':']));
    let spell = |word: &str| match word.strip_prefix(':') {
        Some(format) => format!("{{retry_after:{format}}}"),
        None => word.to_owned(),
    };
    let all = words.map(spell).collect::<Vec<_>>().join(" ");
    assert!(all.contains("{quota}") && all.contains("{retry_after:ms}"), "{all}");

    let text = format!("{all} {{code}}");
    let error = json!({"body": [text], "html": text, "headers": {"x": text}});
    let config = limit(json!({"headers": {"x": all}, "error": error}));
    assert_clean(merged(config, json!({"errors": {"rate-limited": error, "banned": error}})));
}

#[test]
fn a_placeholder_of_a_limit_can_be_misspelt_or_misplaced() {
    let own = |error| limit(json!({"error": error}));
    let under = |code: &str, error| json!({"errors": {code: error}});
    for (config, place, says) in [
        (own(json!({"body": ["{retry-after}"]})), "limits[0].error.body", "mean {retry_after}?"),
        (own(json!({"html": "<p>{remainng}"})), "limits[0].error.html", "mean {remaining}?"),
        (own(json!({"html": "<p>{{quota}}"})), "limits[0].error.html", "one pair of braces"),
        (own(json!({"code": "{name}"})), "limits[0].error.code", "only `body`"),
        (limit(json!({"headers": {"X-Left": "${used}"}})), "limits[0].headers.X-Left", "no $"),
        (under("banned", json!({"body": ["{reset:iso}"]})), "errors.banned.body", ":rfc3339"),
        (under("banned", json!({"body": ["{quota:ms}"]})), "errors.banned.body", "no format"),
        (under("*", json!({"html": "{reset:ms}"})), "errors.*.html", "no limit causes"),
    ] {
        assert_warns(config, "literal-placeholder", place, says);
    }
    let page = "<style>p{color:red}</style><script>if(a){go}</script>{title}";
    assert_clean(under("*", json!({"html": page})));
}

#[test]
fn a_limits_error_takes_its_content_type_from_the_errors_beneath() {
    let page = limit(json!({"error": {"body": "<h1>Slow down</h1>"}}));
    assert_warns(page, "body-is-json", "limits[0].error.body", "in `html`");
    let own = limit(json!({"error": {"body": "Slow down"}}));
    assert_clean(own.clone());
    let plain = json!({"errors": {"*": {"headers": {"content-type": "text/plain"}}}});
    assert_warns(merged(own, plain), "body-is-json", "limits[0].error.body", "quotes");
}

#[test]
fn settings_of_a_limit_can_work_against_each_other() {
    let bucket = limit(json!({"algorithm": "token_bucket", "refund_on": ["2xx"]}));
    assert_warns(bucket, "refund-on-bucket", "limits[0].refund_on", "sliding_window");
    assert_clean(limit(json!({"refund_on": ["2xx"]})));
    let nameless = limit(json!({"on_missing": "reject"}));
    assert_warns(nameless, "no-effect", "limits[0].on_missing", "add `by`");
    let chosen = limit(json!({"quota_from": "region"}));
    assert_warns(chosen, "client-picks-quota", "limits[0].quota_from", "unlimited");
    assert_clean(limit(json!({"quota_from": "groups"})));
}
