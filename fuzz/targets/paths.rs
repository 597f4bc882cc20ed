//! Input: a path, a host, then route patterns, one to a line.

#![no_main]

use std::rc::Rc;

use libfuzzer_sys::fuzz_target;
use onceward::config::{self, Config};
use onceward::headers::Headers;
use onceward::request::{Head, Pattern, Router, Segment, path};

const ROUTES: &[u8] = br#"{"routes": [
    {"match": "/v1/login"}, {"match": ["/a/{id}", "PUT /A/{id}/{rest...}"]},
    {"match": ["/b/{id}:run", "/@{id}.json", "{id}.h/b"]}, {"match": "/b/{id}"}
]}"#;

thread_local! {
    static CONFIG: Config = Config::compile(&config::read(ROUTES).unwrap()).unwrap();
}

fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|byte| *byte == b'\n');
    let sent = lines.next().unwrap_or_default();
    let host = lines.next().unwrap_or_default();
    let normal = path::normalise(sent);
    assert!(normal.starts_with(b"/"));
    assert_eq!(path::normalise(&normal), normal);
    assert!(path::segments(&normal).all(|segment| segment != b"." && segment != b".."));
    for (before, after) in [("//", "/"), ("/./", "/."), ("/x/%2E%2e/", "/x/..")] {
        assert_eq!(path::normalise(&[before.as_bytes(), sent, after.as_bytes()].concat()), normal);
    }

    let patterns = lines.filter_map(|line| str::from_utf8(line).ok()?.parse().ok());
    let patterns: Vec<Rc<Pattern>> = patterns.map(Rc::new).collect();
    let mut router = Router::default();
    patterns.iter().enumerate().for_each(|(index, pattern)| router.add(index, pattern.clone()));
    let head = Head::new(Headers::from_iter([
        (":method", &b"PUT"[..]),
        (":authority", host),
        (":path", sent),
    ]));
    CONFIG.with(|config| {
        for other in config.respellings(&head) {
            let Some(pattern) = other.pattern else { continue };
            assert!(path::segments(&other.path).count() + 1 >= pattern.segments.len());
            for name in pattern.parameters().filter(|name| *name != "rest") {
                assert!(pattern.value(name, host, &other.path).is_some());
            }
        }
        let shouted = [b"/V1%2fLOGIN;", &sent.escape_ascii().collect::<Vec<_>>()[..]].concat();
        if !shouted[12..].contains(&b'/') {
            let head = Head::new(Headers::from_iter([(":path", shouted)]));
            assert!(config.respellings(&head).iter().any(|other| other.route == 0));
        }
        let id = format!("x{}", sent.escape_ascii()).replace(['/', '?', ':', '%'], "");
        let id = id.splitn(16, '.').take(15).collect::<Vec<_>>().join(".");
        let head = Head::new(Headers::from_iter([(":path", format!("/b/{id}%3aRUN.x"))]));
        let plain = path::normalise(format!("/b/{id}:run").as_bytes()).into_owned();
        assert!(config.respellings(&head).iter().any(|it| it.route == 2 && it.path == plain));
    });
    let segments: Vec<_> = path::segments(head.path()).collect();
    let found = router.find(&head);
    // The oracle knows the hosts that have no port and no final dot.
    let is_plain = |host: &[u8]| !host.contains(&b':') && !host.ends_with(b".");
    let hosts = patterns.iter().filter_map(|pattern| pattern.host.as_ref());
    if hosts.map(String::as_bytes).chain([host]).all(is_plain) {
        let first = patterns.iter().position(|pattern| {
            pattern.method.as_ref().is_none_or(|method| method == "PUT")
                && matches_host(pattern, host)
                && matches(pattern, 0, &segments)
        });
        assert_eq!(found.map(|(index, _)| index), first);
    }

    let Some((_, pattern)) = found else { return };
    let filled = pattern.segments.iter().enumerate().filter_map(|(index, segment)| match segment {
        Segment::Literal(text) => Some(text.clone()),
        Segment::One(name) | Segment::Rest(name) => {
            let around = pattern.affixes(index).cloned().unwrap_or_default();
            Some([&around.prefix, pattern.parameter(name, head.path())?, &around.suffix].concat())
        }
    });
    assert_eq!(filled.collect::<Vec<_>>().join(&b'/'), head.path()[1..]);
});

fn matches_host(pattern: &Pattern, host: &[u8]) -> bool {
    let Some(own) = &pattern.host else { return true };
    let labels = || host.split(|byte| *byte == b'.');
    labels().count() == own.split('.').count()
        && labels().zip(own.split('.')).all(|(label, own)| {
            if own.starts_with('{') {
                !label.is_empty()
            } else {
                label.eq_ignore_ascii_case(own.as_bytes())
            }
        })
}

/// Whether the pattern, from its segment `index` on, matches `path`.
fn matches(pattern: &Pattern, index: usize, path: &[&[u8]]) -> bool {
    let (is_match, rest) = match (pattern.segments.get(index), path) {
        (None, []) | (Some(Segment::Rest(_)), _) => return true,
        (Some(Segment::Literal(text)), [segment, rest @ ..]) => (text == segment, rest),
        (Some(Segment::One(_)), [segment, rest @ ..]) => {
            let around = pattern.affixes(index).cloned().unwrap_or_default();
            let [sent, prefix, suffix] = [*segment, &around.prefix, &around.suffix].map(characters);
            let has_value = sent.len() > prefix.len() + suffix.len();
            (has_value && sent.starts_with(&prefix) && sent.ends_with(&suffix), rest)
        }
        _ => return false,
    };
    is_match && matches(pattern, index + 1, rest)
}

/// The bytes of a normalised text, with each escape as one.
fn characters(mut text: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let Some(first) = text.first() {
        let length = if *first == b'%' { 3 } else { 1 };
        found.push(text.split_off(..length).unwrap());
    }
    found
}
