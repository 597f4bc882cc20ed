//! The built-in attributes, and the names that a config takes from them.

use onceward::config::Config;
use onceward::request::Attribute;
use serde_json::{Value, json};

use crate::{Known, compile, head, request};

fn by(name: &str, attribute: &str) -> Value {
    json!([{ "name": name, "quota": 1, "window": "1m", "by": [attribute] }])
}

fn value(config: &Config, attribute: &Attribute, target: &str) -> Option<String> {
    let (head, known) = (head(target, &[("authorization", "TOKEN  Ab")]), Known::default());
    let value = request(config, &head, &known).value(attribute).unwrap();
    value.map(|value| String::from_utf8(value.into_owned()).unwrap())
}

/// The tags are part of the stored format.
#[test]
fn each_built_in_has_one_spelling_and_its_name_as_its_tag() {
    for (name, plain) in
        [("method", "GET"), ("host", "api.test"), ("route", "other"), ("authorization", "token Ab")]
    {
        let config = compile(json!({ "limits": by("top", name) }));
        let attribute = &config.limits[0].by[0];
        assert_eq!(value(&config, attribute, "API.test.:80/").unwrap(), plain);
        assert_eq!(attribute.tag(), name);
    }
}

#[test]
fn route_is_the_name_or_else_the_first_pattern() {
    let routes = json!([{ "match": ["GET /a", "/b"] }, { "name": "named", "match": "/c" }]);
    let config = compile(json!({ "limits": by("top", "route"), "routes": routes }));
    let names =
        ["/a", "/b", "/c"].map(|path| value(&config, &config.limits[0].by[0], path).unwrap());
    assert_eq!(names, ["GET /a", "GET /a", "named"]);
}

#[test]
fn a_declared_attribute_replaces_a_built_in_everywhere_and_a_parameter_on_its_route() {
    for name in ["method", "host", "route", "authorization", "body_sha256"] {
        let config =
            compile(json!({ "attributes": { name: { "query": "q" } }, "limits": by("top", name) }));
        assert_eq!(config.limits[0].by[0].tag(), "query:q");

        let config = compile(json!({
            "limits": by("top", name),
            "routes": [
                { "match": format!("/a/{{{name}}}"), "limits": by("own", name) },
                { "match": "/b", "limits": by("another", name) },
            ],
        }));
        let tags: Vec<_> = config.limits.iter().map(|limit| limit.by[0].tag()).collect();
        assert_eq!(tags, [name, &format!("path:{name}"), name]);
    }
}

#[test]
fn an_inherited_scope_keeps_the_built_in_on_a_route_with_such_a_parameter() {
    let config = compile(json!({
        "idempotency": { "scope": ["authorization"] },
        "routes": [
            { "match": "/a/{authorization}", "idempotency": { "required": true } },
            { "match": "/b/{authorization}", "idempotency": { "scope": ["authorization"] } },
        ],
    }));
    let scope = |route: usize| config.routes[route].idempotency.as_ref().unwrap().scope[0].tag();
    assert_eq!([scope(0), scope(1)], ["authorization", "path:authorization"]);
}

#[test]
fn released_configs_that_reach_such_a_parameter_from_the_top_level_keep_it() {
    let config = compile(json!({
        "attributes": { "who": { "first_of": ["host", "bearer"] } },
        "idempotency": { "scope": ["who"], "detach": { "enabled": false, "when": { "host": "a" } } },
        "routes": [{ "match": "/{host}", "idempotency": { "detach": { "enabled": true } } }],
    }));
    let rule = config.routes[0].idempotency.as_ref().unwrap();
    assert_eq!(value(&config, &rule.scope[0], "api.test/a").unwrap(), "a");
    assert_eq!(value(&config, &rule.scope[0], "api.test/a/b"), None);
    let when = rule.detach.as_ref().unwrap().when.as_ref().unwrap();
    assert_eq!(when.attributes().next().unwrap().tag(), "path:host");
}

#[test]
fn a_value_with_no_digits_is_absent() {
    let attributes = json!({
        "raw": { "query": "to" },
        "direct": { "query": "to", "normalize": "digits" },
        "chosen": { "first_of": ["raw"], "normalize": "digits" },
    });
    for name in ["direct", "chosen"] {
        let config = compile(json!({ "attributes": attributes, "limits": by("top", name) }));
        let digits = |path| value(&config, &config.limits[0].by[0], path);
        assert_eq!(digits("/?to=%2B1+555-0100").unwrap(), "15550100");
        assert_eq!(digits("/?to=nobody"), None);
    }
}
