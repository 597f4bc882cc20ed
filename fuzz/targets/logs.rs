//! Input: a line of an access log. It also serves as the user agent of a line in each format.

#![no_main]

#[allow(dead_code, unused_imports, reason = "the rest of `simulate` uses them")]
#[path = "../../src/bin/onceward/simulate/log/mod.rs"]
mod log;

use libfuzzer_sys::fuzz_target;
use log::{MAX_DURATION, Names};
use onceward::rate_limit::calendar::MAX_TIME;

const TIME: &str = "2026-10-10T13:55:36.000Z";

/// A line in each format, escaped as its server does, for a GET of `/a` that got 201.
fn lines_with(agent: &str) -> [String; 4] {
    let envoy = format!(r#"0 2 3 1 "-" "{agent}" "id" "api" "10.0.0.9:80""#);
    let escaped = agent.replace('\\', r"\x5C").replace('"', r"\x22");
    let json = serde_json::json!({
        "start_time": TIME, "method": "GET", "path": "/a", "response_code": 201, "user_agent": agent
    });
    [
        format!(r#"[{TIME}] "GET /a HTTP/1.1" 201 - {envoy}"#),
        format!(
            r#"[{TIME}] "GET /a HTTP/1.1" 201 - via_upstream - "-" {envoy} app - - 10.0.0.1:5 - -"#
        ),
        format!(
            r#"10.0.0.1 - - [10/Oct/2026:13:55:36 +0000] "GET /a HTTP/1.1" 201 2 "-" "{escaped}""#
        ),
        json.to_string(),
    ]
}

fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let named = || ["a".to_owned(), "user-agent".to_owned()].into();
    let names = Names {
        headers: named(),
        response_headers: named(),
        attributes: named(),
        declared: named(),
    };

    // The player adds these up.
    if let Ok(entry) = log::parse(text, &names, 1) {
        assert!(entry.start <= MAX_TIME);
        assert!(entry.response.duration.is_none_or(|duration| duration <= MAX_DURATION));
        assert!(entry.response.status.is_none_or(|status| status < 600));
    }

    // A client can neither hide its request, nor have it pass for another.
    if text.contains(['\0', '\r', '\n']) {
        return;
    }
    for line in lines_with(text) {
        let entry = log::parse(&line, &names, 1).unwrap_or_else(|why| panic!("{why}: {line}"));
        assert_eq!(entry.headers.get(":path"), Some(&b"/a"[..]), "{line}");
        assert_eq!(entry.response.status, Some(201), "{line}");
        // Envoy escapes no quote, so such an agent reads like a format with more fields.
        if !format!("\"{text}\"").contains("\" \"") {
            assert!(entry.headers.get(":authority").is_none_or(|host| host == b"api"), "{line}");
        }
        assert!(entry.peer.is_none_or(|peer| peer == "10.0.0.1"), "{line}");
        assert!(entry.record.is_none(), "{line}");
    }
});
