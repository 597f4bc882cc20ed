//! Whose word is taken for the client's address.

use serde_json::{Value, json};

use crate::{Known, assert_refused, compile, head, request};

const RANGES: [&str; 3] = ["10.0.0.0/8", "192.0.2.9", "fd00::/8"];

fn client(client_ip: &Value, peer: &'static str, headers: &[(&str, &str)]) -> Option<String> {
    let config = compile(json!({ "client_ip": client_ip }));
    let (head, known) = (head("/", headers), Known { peer, claim: None });
    request(&config, &head, &known).ip().map(|ip| ip.to_string())
}

#[test]
fn the_client_is_the_nearest_address_outside_the_ranges() {
    let config = json!({ "trusted_ranges": RANGES });
    for (peer, lines, expected) in [
        ("203.0.113.5:1", &["198.51.100.1, 10.0.0.2"][..], "203.0.113.5"),
        ("10.0.0.1:1", &[], "10.0.0.1"),
        ("10.0.0.1:1", &["203.0.113.5, 198.51.100.1, 192.0.2.9, 10.0.0.1"], "198.51.100.1"),
        ("10.0.0.1:1", &["203.0.113.5", "198.51.100.1:4000", "10.0.0.2"], "198.51.100.1"),
        ("[::ffff:10.0.0.1]:1", &["[2001:db8::1]:2, fd00::1"], "2001:db8::1"),
        ("10.0.0.1:1", &["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
        ("10.0.0.1:1", &["203.0.113.5, unknown, 10.0.0.2"], "10.0.0.2"),
    ] {
        let headers: Vec<_> = lines.iter().map(|line| ("x-forwarded-for", *line)).collect();
        assert_eq!(client(&config, peer, &headers).unwrap(), expected, "{peer} {lines:?}");
    }
    assert_eq!(client(&config, "/run/a.sock", &[("x-forwarded-for", "203.0.113.5")]), None);
}

#[test]
fn another_header_takes_the_place_of_x_forwarded_for() {
    let config = json!({ "trusted_ranges": RANGES, "header": "X-Real-IP" });
    let both = [("x-forwarded-for", "203.0.113.5"), ("x-real-ip", "198.51.100.1")];
    assert_eq!(client(&config, "10.0.0.1:1", &both).unwrap(), "198.51.100.1");
    assert_eq!(client(&config, "10.0.0.1:1", &both[..1]).unwrap(), "10.0.0.1");
    assert_eq!(client(&config, "192.0.2.8:1", &both).unwrap(), "192.0.2.8");
}

#[test]
fn a_senseless_combination_says_what_it_lacks() {
    for (client_ip, why) in [
        (json!({ "header": "X-Real-IP" }), "add `trusted_ranges`"),
        (json!({ "header": "X-Real-IP", "trusted_hops": 1 }), "add `trusted_ranges`"),
        (json!({ "trusted_ranges": RANGES, "trusted_hops": 1 }), "remove one of the two"),
        (json!({ "trusted_ranges": RANGES, "header": "Forwarded" }), "plain addresses"),
        (json!({ "trusted_ranges": [] }), "one or more"),
        (json!({ "trusted_ranges": "10.0.0.0/33" }), "client_ip.trusted_ranges: found"),
    ] {
        assert_refused(json!({ "client_ip": client_ip }), why);
    }
}
