//! Prefixes, presence, ranges and lists of conditions, alone and in the index of overrides.

use onceward::headers::Headers;
use onceward::rate_limit::Quota;
use onceward::request::Fault;
use serde_json::{Value, json};

use crate::{Known, assert_refused, compile, head, request};

fn config(field: &str, value: Value) -> Value {
    json!({
        "attributes": {
            "a": { "query": "a" }, "b": { "query": "b" }, "op": { "body": "/op" },
            "email": { "query": "a", "normalize": "email" },
            "phone": { "query": "a", "normalize": "digits" },
            "claim": { "jwt": "claim" }, "phones": { "jwt": "claim", "normalize": "digits" },
            "address": { "first_of": ["a", "ip"] }, "caller": { "first_of": ["authorization", "a"] },
        },
        "limits": [{ "name": "test", "quota": 1000, "window": "1m", field: value }],
    })
}

fn list(members: &[&str]) -> Known {
    let wire = members.iter().map(|member| (member, "")).collect::<Headers>().to_wire();
    Known { claim: Some(wire), ..Known::default() }
}

fn holds_with(when: Value, target: &str, known: &Known) -> Result<bool, Fault> {
    let config = compile(config("when", when));
    let head = head(target, &[("authorization", "BEARER  sk_live_1")]);
    config.limits[0].when.as_ref().unwrap().holds(&request(&config, &head, known))
}

fn holds(when: Value, target: &str) -> bool {
    holds_with(when, target, &Known { peer: "[2001:db8::7]:1", claim: None }).unwrap()
}

#[test]
fn a_condition_is_spelled_as_its_attribute_is() {
    let target = "API.test/?a=Ann%2B44-20@X.test";
    for (when, expected) in [
        (json!({ "a": { "prefix": ["Bob", "Ann"] } }), true),
        (json!({ "a": { "prefix": "ann" } }), false),
        (json!({ "b": { "prefix": "Ann" } }), false),
        (json!({ "email": { "prefix": "ANN+" } }), true),
        (json!({ "phone": { "prefix": "+44 2" } }), true),
        (json!({ "phone": "(44) 20" }), true),
        (json!({ "method": "get", "host": "Api.Test." }), true),
        (json!({ "host": { "prefix": "Api." } }), true),
        (json!({ "host": { "prefix": "ap." } }), false),
        (json!({ "authorization": "Bearer sk_live_1" }), true),
        (json!({ "authorization": { "prefix": "Bearer" } }), true),
        (json!({ "authorization": { "prefix": "Bearer sk_LIVE" } }), false),
        (json!({ "caller": { "prefix": "Bearer sk_live_" } }), true),
    ] {
        assert_eq!(holds(when.clone(), target), expected, "{when}");
    }
}

#[test]
fn an_empty_value_and_an_empty_list_are_not_present() {
    for wanted in [true, false] {
        let found =
            ["/?a=1", "/?a=", "/"].map(|it| holds(json!({ "a": { "present": wanted } }), it));
        assert_eq!(found, [wanted, !wanted, !wanted]);
        let of =
            |members| holds_with(json!({ "claim": { "present": wanted } }), "/", &list(members));
        assert_eq!([of(&["x"]), of(&[])], [Ok(wanted), Ok(!wanted)]);
    }
}

#[test]
fn a_range_tests_any_value_that_is_an_address() {
    let when = json!({ "a": { "cidr": ["10.0.0.0/8", "fd00::1"] } });
    for (value, expected) in [
        ("10.1.2.3", true),
        ("10.1.2.3:80", true),
        ("::ffff:10.1.2.3", true),
        ("[fd00::1]:80", true),
        ("11.1.2.3", false),
        ("10.x", false),
        ("", false),
    ] {
        assert_eq!(holds(when.clone(), &format!("/?a={value}")), expected, "{value}");
    }
    // The whole address is tested, and not the /64 that is the client's identity.
    for name in ["ip", "address"] {
        assert!(holds(json!({ name: { "cidr": "2001:db8::7" } }), "/"));
        assert!(!holds(json!({ name: { "cidr": "2001:db8::/127" } }), "/"));
    }
}

#[test]
fn any_member_of_a_list_can_match() {
    let known = list(&["read:orders", "10.0.0.1", "+1 555"]);
    for (when, expected) in [
        (json!({ "claim": { "prefix": "read:" } }), true),
        (json!({ "claim": { "prefix": "orders" } }), false),
        (json!({ "claim": { "prefix": "\u{3}" } }), false),
        (json!({ "claim": { "cidr": "10.0.0.0/8" } }), true),
        (json!({ "phones": "1-555" }), true),
        (json!({ "phones": { "prefix": "100011" } }), false),
    ] {
        assert_eq!(holds_with(when.clone(), "/", &known), Ok(expected), "{when}");
    }
}

#[test]
fn one_clause_that_holds_outweighs_a_fault_and_an_unread_body_outweighs_the_rest() {
    let (broken, unread) = (json!({ "a": "1" }), json!({ "op": "x" }));
    let (met, missed) = (json!({ "b": "1" }), json!({ "b": "2" }));
    let verdict = |one: &Value, other: &Value| {
        let of = |when| holds_with(when, "/?a=1&a=2&b=1", &Known::default());
        assert_eq!(of(json!([one, other])), of(json!([other, one])));
        of(json!([one, other]))
    };
    assert_eq!(verdict(&missed, &missed), Ok(false));
    assert_eq!(verdict(&broken, &met), Ok(true));
    assert_eq!(verdict(&unread, &met), Ok(true));
    assert_eq!(verdict(&broken, &unread), Err(Fault::NeedsBody));
    assert!(matches!(verdict(&broken, &missed), Err(Fault::Invalid(_))));
}

#[test]
fn a_condition_that_cannot_mean_what_it_says_is_refused() {
    for (when, why) in [
        (json!([]), "when: found an empty list"),
        (json!([{ "a": "1" }, {}]), "when[1]: found an empty condition"),
        (json!([{ "a": "1" }, { "c": "1" }]), "when[1].c: unknown attribute"),
        (json!({ "a": { "cidr": "10.0.0" } }), "when.a.cidr: found \"10.0.0\""),
        (json!({ "ip": { "prefix": "10." } }), "write {\"cidr\""),
        (json!({ "phone": { "prefix": "+" } }), "nothing is left"),
        (json!({ "email": { "prefix": " " } }), "nothing is left"),
        (json!({ "phone": "none" }), "nothing is left"),
        (json!({ "host": "api.test:443" }), "has no port"),
    ] {
        assert_refused(config("when", when), why);
    }
}

#[test]
fn the_index_finds_the_override_that_a_search_in_order_does() {
    const TEXTS: [&str; 5] = ["1", "10", "10.0.0.1", "10.0.1.1", "x"];
    const RANGES: [&str; 4] = ["10.0.0.0/8", "10.0.0.0/24", "10.0.1.1", "::/0"];
    let mut verdicts = [0; 3];
    for seed in 0..300 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let test = |random: &mut fastrand::Rng| {
            let name = random.choice(["a", "b", "claim", "address", "op"]).unwrap();
            let texts = [random.choice(TEXTS), random.choice(TEXTS)];
            let forms = [
                json!(texts),
                json!({ "prefix": texts }),
                json!({ "cidr": random.choice(RANGES) }),
                json!({ "present": random.bool() }),
            ];
            (name, random.choice(forms).unwrap())
        };
        let clause = |random: &mut fastrand::Rng| -> Value {
            (0..random.u8(1..=3)).map(|_| test(random)).collect()
        };
        let overrides = (0..random.u64(1..10)).map(|quota| {
            let when: Value = (0..random.u8(1..=3)).map(|_| clause(random)).collect();
            json!({ "when": when, "quota": quota })
        });
        let config = compile(config("overrides", overrides.collect()));
        let limit = &config.limits[0];
        for _ in 0..30 {
            let field = |name| format!("{name}={}&", random.choice(TEXTS).unwrap());
            let fields = ["a", "b", "a", "b"].map(field);
            let query: String = fields.into_iter().filter(|_| random.u8(0..3) == 0).collect();
            let members: Vec<_> = TEXTS.into_iter().filter(|_| random.u8(0..4) == 0).collect();
            let head = head(&format!("/?{query}"), &[("content-type", "application/json")]);
            let known = Known { peer: "10.0.0.9:1", ..list(&members) };
            let request = request(&config, &head, &known);
            if random.bool() {
                request.set_body(Ok(json!({ "op": random.choice(TEXTS) }).to_string().into()));
            }

            let in_order = limit.overrides.iter().find_map(|entry| {
                entry.when.holds(&request).map(|holds| holds.then_some(entry.quota)).transpose()
            });
            verdicts[in_order.as_ref().map_or(0, |it| 1 + usize::from(it.is_ok()))] += 1;
            let found = limit.applied_to(&request).map(|it| Quota::Units(it.unwrap().1.quota));
            assert_eq!(found, in_order.unwrap_or(Ok(limit.quota)), "seed {seed}, {query}");
        }
    }
    assert!(verdicts.iter().all(|count| *count > 500), "{verdicts:?}");
}
