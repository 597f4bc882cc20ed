//! Parameters that are a part of a segment, or of the host.

use onceward::request::Pattern;
use serde_json::json;

use crate::{assert_refused, compile, head};

/// Each route that `target` is charged to, its own first: the pattern's position, and its values.
fn charged(patterns: &[&str], target: &str) -> Vec<String> {
    let routes: Vec<_> = patterns.iter().map(|pattern| json!({ "match": pattern })).collect();
    let (config, head) = (compile(json!({ "routes": routes })), head(target, &[]));
    let show = |route: usize, pattern: &Pattern, path: &[u8]| {
        let value =
            |name| pattern.value(name, head.host(), path).unwrap().escape_ascii().to_string();
        [route.to_string()]
            .into_iter()
            .chain(pattern.parameters().map(value))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let (route, pattern) = config.route(&head).unwrap();
    let own = pattern.map(|pattern| show(route.index, pattern, head.path()));
    let others = config.respellings(&head).into_iter();
    own.into_iter()
        .chain(others.filter_map(|it| Some(show(it.route, &*it.pattern?, &it.path))))
        .collect()
}

#[test]
fn a_parameter_takes_what_its_affixes_leave() {
    assert_eq!(charged(&["/jobs/{name}:cancel"], "/jobs/a:b:cancel"), ["0 a:b"]);
    assert_eq!(charged(&["/v{major}/@{user}.json"], "/v2/@A.b%40c.json"), ["0 2 A.b@c"]);
    assert_eq!(charged(&["/{id}.json/{rest...}"], "//%35%2Ejson//a/"), ["0 5 a"]);
    for (pattern, path) in [
        ("/{name}:cancel", "/:cancel"),
        ("/{name}:cancel", "/a:cancelled"),
        ("/{name}:cancel", "/a/b:cancel"),
        ("/ab{x}ba", "/aba"),
        ("/{id}0", "/a%40"),
    ] {
        assert!(charged(&[pattern], path).is_empty(), "{pattern} {path}");
    }
}

#[test]
fn the_first_route_wins() {
    assert_eq!(charged(&["/{id}", "/{id}:cancel"], "/5:cancel"), ["0 5:cancel"]);
    assert_eq!(charged(&["/{id}:cancel", "/{id}", "/5:cancel"], "/5:cancel"), ["0 5"]);
    assert_eq!(charged(&["/{id}:cancel", "/{id}:run", "/{id}"], "/5:run"), ["1 5"]);
    assert_eq!(charged(&["{shop}.x.test/", "www.x.test/"], "www.x.test/"), ["0 www"]);
    assert_eq!(charged(&["www.x.test/", "{shop}.x.test/"], "www.x.test/"), ["0"]);
}

#[test]
fn every_spelling_of_an_affix_is_charged_with_the_same_value() {
    for sent in [
        "A.b%3Acancel",
        "A.b%3aCANCEL",
        "A.b:cancel;x",
        "A.b:cancel%0A",
        "A.b:cancel%2F",
        "A.b:cancel.",
        "A.b:cancel.json",
        "A.b%3ACancel.tar.gz",
        "A.b:cancel.x:cancel",
        &format!("A.b:cancel{}", ".x".repeat(100)),
    ] {
        // The second route takes these as they are written, and must not hide the first.
        let found = charged(&["/jobs/{name}:cancel", "/jobs/{name}"], &format!("/Jobs/{sent}"));
        assert!(found.contains(&"0 A.b".to_owned()), "{sent}: {found:?}");
        let found = charged(&["/jobs/{name}:cancel", "/jobs/{name}"], &format!("/jobs/{sent}"));
        assert!(found.contains(&"0 A.b".to_owned()), "{sent}: {found:?}");
    }
    assert_eq!(charged(&["/@{user}"], "/%40Ann"), ["0 Ann"]);
    assert_eq!(charged(&["/{id}Run"], "/5run"), ["0 5"]);
    assert_eq!(charged(&["/é{id}:kill"], "/%C3%895:%E2%84%AAill"), ["0 5"]);
}

#[test]
fn a_config_with_two_spellings_tells_them_apart() {
    assert_eq!(charged(&["/{id}:run", "/{id}:Run"], "/5:Run"), ["1 5"]);
    assert_eq!(charged(&["/{id}:run", "/{id}:Run"], "/5:RUN"), ["0 5", "1 5"]);
    assert_eq!(charged(&["/{id}.tar", "/{id}.tar.gz"], "/5.tar.gz"), ["1 5"]);
    assert_eq!(charged(&["/{id}.json", "/{id}.xml"], "/5.xml"), ["1 5"]);
}

#[test]
fn a_format_that_a_pattern_names_does_not_hide_a_literal_route() {
    assert_eq!(charged(&["/export", "/{id}.csv"], "/export.csv"), ["1 export", "0"]);
    assert_eq!(charged(&["/export", "/{id}.csv"], "/export.a.csv"), ["1 export.a"]);
}

#[test]
fn a_host_parameter_is_one_label_in_lower_case() {
    let patterns = ["{Shop}.X.test/a/{id}"];
    for host in ["acme.x.test", "ACME.x.TEST.", "acme.x.test.:8443"] {
        assert_eq!(charged(&patterns, &format!("{host}/a/5")), ["0 acme 5"], "{host}");
        assert_eq!(charged(&patterns, &format!("{host}/A/5")), ["0 acme 5"], "{host}");
    }
    for host in ["x.test", ".x.test", "a.b.x.test", "acme.x.test.y", ""] {
        assert!(charged(&patterns, &format!("{host}/a/5")).is_empty(), "{host}");
    }
    assert_eq!(charged(&["{s}.x.test:1/", "{s}.x.test:2/"], "a.x.test:2/"), ["1 a"]);
}

#[test]
fn a_pattern_that_cannot_be_matched_says_why() {
    for (pattern, why) in [
        ("/{a}.{b}", "at most one parameter"),
        ("/a}{", "at most one parameter"),
        ("/{a", "at most one parameter"),
        ("/a{}", "a parameter's name"),
        ("/{rest...}.json", "must be a whole segment"),
        ("{id}/a", "as in {shop}.example.com"),
        ("{shop}./a", "as in {shop}.example.com"),
        ("api.{region}.test/a", "as in {shop}.example.com"),
        ("{a}.{b}.test/a", "as in {shop}.example.com"),
        ("{id}.x.test/{id}", "named twice"),
        ("{ip}.x.test/", "also built in"),
    ] {
        assert_refused(json!({ "routes": [{ "match": pattern }] }), why);
    }
}
