//! Logs as proxies write them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{File, limit, line, lines, simulate, summary, verdicts};

const RECORD: &str = r#"{"route":"POST /a","outcome":"allowed","limits":[],"attributes":{"route":"x","org":"a \"b\" {\"route\":"}}"#;

/// The same request in each: from 203.0.113.5, to api.test, by a client whose name has quotes.
const FORMATS: [&str; 9] = [
    r#"[2026-03-01T12:00:00.000Z] "POST /a?q=1 HTTP/1.1" 201 - 5 9 12 11 "10.1.1.1,203.0.113.5" "my "x" "y" z" "id" "api.test" "10.0.0.2:80""#,
    r#"[2026-03-01T12:00:00.000Z] "POST /a?q=1 HTTP/2" 201 - via_upstream - "-" 5 9 12 11 "-" "my "x" "y" z" "id" "api.test" "10.0.0.2:80" outbound|80||a.b.svc.cluster.local 10.0.0.3:5 10.0.0.4:8080 203.0.113.5:4000 - default"#,
    r#"[2026-03-01T12:00:00.000Z] "POST /a?q=1 HTTP/2" 201 - "-" "TLS error: 1 2" 5 9 12 - "-" "my "x" "y" z" "id" "api.test" "-" - - 10.0.0.4:8080 203.0.113.5:0 - -"#,
    r#"{"start_time":"2026-03-01T12:00:00.000Z","method":"POST","path":"/a?q=1","response_code":201,"response_flags":"-","duration":12,"upstream_service_time":"11","x_forwarded_for":null,"user_agent":"my \"x\" \"y\" z","authority":"api.test","downstream_remote_address":"203.0.113.5:4000","route_name":null}"#,
    r#"{":authority":"api.test","downstream_remote_address":"[::ffff:203.0.113.5]:4000","duration":"12","method":"POST","response_code":"201","start_time":"2026-03-01T12:00:00.000Z","user-agent":"my \"x\" \"y\" z","x-envoy-origin-path":"/a?q=1","x-envoy-upstream-service-time":"-","x-forwarded-for":"-"}"#,
    r#"{"timestamp":1772366400.0,"Method":"POST","uri":"/a?q=1","status":201,"client_ip":"203.0.113.5","host":"api.test","User-Agent":"my \"x\" \"y\" z"}"#,
    r#"203.0.113.5 - - [01/Mar/2026:14:00:00 +0200] "POST http://api.test/a?q=1 HTTP/1.1" 201 9 "-" "my \x22x\x22 \x22y\x22 z" "-""#,
    r#"api.test:443 203.0.113.5 - ann lee [01/Mar/2026:06:30:00 -0530] "POST /a?q=1 HTTP/1.1" 201 - "http://b.test/\\" "my \"x\" \"y\" z""#,
    r#"203.0.113.5 - - [01/Mar/2026:12:00:00 +0000] "POST http://api.test/a?q=1 HTTP/1.1" 201 9 "-" "my \x22x\x22 \x22y\x22 z" 312 0.012 [default-a-80] [] 10.0.0.2:80"#,
];

fn caller(summary: &Value) -> &Value {
    &summary["limits"][0]["top_callers"][0]["caller"]
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn each_format_gives_the_same_request() {
    let mut config = limit(json!({ "by": ["ip", "host", "method", "q", "agent"] }));
    config["attributes"] = json!({ "q": { "query": "q" }, "agent": { "header": "User-Agent" } });
    for format in FORMATS {
        let summary = summary(&config, format!("\u{feff}{format} \r\n\r\n"), "");
        let expected = r#"agent=my "x" "y" z host=api.test ip=203.0.113.5 method=POST q=1"#;
        assert_eq!(caller(&summary), expected, "{format}");
        assert_eq!(summary["from"], "2026-03-01T12:00:00.000Z", "{format}");
    }
    assert_eq!(
        verdicts(&limit(json!({ "quota": 9 })), FORMATS.join("\n"), "status"),
        json!([201; 9].to_vec())
    );
}

#[test]
fn a_record_supplies_attributes_wherever_it_is() {
    let mut config = limit(json!({ "by": ["org"] }));
    config["attributes"] = json!({ "org": { "jwt": "org" } });
    let rendered = "2026-03-01T12:00:00.000Z POST /a 201 via_upstream 12ms";
    for log in [
        format!("{rendered} 203.0.113.5 an id {RECORD}"),
        format!("{} {RECORD}", FORMATS[0]),
        format!("{} \"{RECORD}\"", FORMATS[1]),
        line(0, json!({ "onceward": RECORD })),
        line(0, json!({ "decision": serde_json::from_str::<Value>(RECORD).unwrap() })),
    ] {
        assert_eq!(caller(&summary(&config, &log, "")), r#"org=a "b" {"route":"#, "{log}");
    }
    // The last two are a client's forgeries.
    for log in [
        rendered.to_owned(),
        format!("{rendered} 203.0.113.5 - -"),
        format!("{rendered} 203.0.113.5 {RECORD} -"),
        line(0, json!({ "user_agent": RECORD })),
    ] {
        assert_eq!(summary(&config, &log, "")["limits"][0]["not_judged"], 1, "{log}");
    }
}

#[test]
fn the_client_is_found_behind_trusted_proxies() {
    let nginx = r#"10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 9 "-" "curl""#;
    for client_ip in [json!({ "trusted_hops": 1 }), json!({ "trusted_ranges": ["10.0.0.0/8"] })] {
        let mut config = limit(json!({}));
        config["client_ip"] = client_ip;
        for log in [
            format!("{nginx} \"1.1.1.1, 203.0.113.5\""),
            line(0, json!({ "x_forwarded_for": "1.1.1.1,203.0.113.5,10.0.0.1" })),
        ] {
            assert_eq!(caller(&summary(&config, &log, "")), "ip=203.0.113.5", "{log}");
        }
        assert_eq!(summary(&config, nginx, "")["lacking"][0]["attribute"], "ip");
    }
}

#[test]
fn lines_that_are_no_request_are_counted_and_the_first_are_named() {
    let log = [
        r#"[2026-03-01 12:00:00.000][1][info][main] starting main dispatch loop"#,
        r#"[2026-03-01T12:00:00.000Z] "- - -" 0 - - - "-" 5 9 12 - "-" "-" "-" "-" "10.0.0.2:80""#,
        r#"10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] "\x16\x03\x01" 400 9 "-" "-""#,
        r#"10.0.0.1 - - [31/Feb/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 9"#,
        &"x".repeat(5 << 20),
        FORMATS[0],
        r#"{"method":"GET","path":"/","response_code":200}"#,
    ];
    let summary = summary(&limit(json!({})), log.join("\n"), "");
    assert_eq!([&summary["lines"], &summary["requests"], &summary["skipped"]["count"]], [7, 1, 6]);
    let first = summary["skipped"]["first"].as_array().unwrap();
    let named: Vec<_> = first.iter().map(|it| format!("{} {}", it["line"], it["reason"])).collect();
    let expected = [
        r#"1 "it is in none of the known formats""#,
        r#"2 "it has no HTTP method""#,
        r#"3 "it has no HTTP method""#,
        r#"4 "its time cannot be read""#,
        r#"5 "it is longer than 2 MiB""#,
    ];
    assert_eq!(named, expected);
}

#[test]
fn no_damage_to_a_line_stops_the_run() {
    let rendered = format!("2026-03-01T12:00:00.000Z POST /a 201 via_upstream 12ms ::1 - {RECORD}");
    let mut random = fastrand::Rng::with_seed(1);
    let mut log = Vec::new();
    for format in FORMATS.into_iter().chain([&*rendered]) {
        for cut in 1..format.len() {
            let (before, after) = format.as_bytes().split_at(cut);
            let odd = ["é", "\"", "\\", " ", "99999999999999999999", "}", "-", "\\x", "]"];
            log.extend(
                [before, b"\n", before, random.choice(odd).unwrap().as_bytes(), &after[1..], b"\n"]
                    .concat(),
            );
        }
    }
    let summary =
        summary(&limit(json!({ "algorithm": "fixed_window", "window": "1mo" })), &log, "");
    let (requests, skipped) = (summary["requests"].as_u64().unwrap(), &summary["skipped"]["count"]);
    assert!(requests > 500);
    assert_eq!(summary["lines"], requests + skipped.as_u64().unwrap());
}

#[test]
fn gzip_is_read_in_any_number_of_members_and_not_when_cut_short() {
    let (config, half) = (limit(json!({})), gzip(&lines(0..2, json!({}))));
    let whole = [&half[..], &half].concat();
    assert_eq!(
        summary(&config, &whole, "")["outcomes"],
        json!({ "allowed": 2, "rate-limited": 2 })
    );
    simulate(&config, &whole[..whole.len() - 20], "")
        .assert_fails(2, "cannot read <stdin> after line");
}

#[test]
fn requests_are_played_by_start_and_those_too_late_are_counted() {
    let (config, log) = (limit(json!({})), lines([20, 30, 40, 10], json!({})));
    assert_eq!(verdicts(&config, &log, "status"), json!([200, 429, 429, 200]));
    assert_eq!(summary(&config, &log, "--reorder 3")["late"]["count"], 0);
    let late = json!({ "count": 1, "first": [{ "log": "<stdin>", "line": 4, "reason": "0.01 s too late" }] });
    let summary = summary(&config, &log, "--reorder 2");
    assert_eq!((&summary["late"], &summary["requests"]), (&late, &json!(3)));
}

#[test]
fn several_logs_are_merged_by_time() {
    let every_minute = |from: u64, to| lines((from..to).map(|it| it * 60_000), json!({}));
    let (other_proxy, rotated) =
        (File::new(every_minute(0, 200)), File::new(gzip(&every_minute(0, 100))));
    let more = format!("{} {} --reorder 10", other_proxy.path(), rotated.path());
    let summary = summary(&limit(json!({ "quota": 1 })), every_minute(100, 200), &more);
    assert_eq!(summary["outcomes"], json!({ "allowed": 200, "rate-limited": 200 }));
}
