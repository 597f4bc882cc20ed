//! `idempotency` and `dedupe` rules that protect less than they seem to.

use onceward::config::JsonPath;
use onceward::config::spec::IdempotencySpec;
use onceward::idempotency::{Charset, Dedupe, Idempotency, OnUnknown};
use onceward::request::{Attribute, Source};

use super::attributes::literal_pointer;
use super::parts::RoutePart;
use super::patterns::unusual_method;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    if let Some(top) = &parts.spec.idempotency {
        check_spelling(top, &JsonPath::default().key("idempotency"), found);
    }
    for part in &parts.routes {
        if let Some(own) = part.spec.and_then(|spec| spec.idempotency.as_ref()) {
            check_spelling(own, &part.at.key("idempotency"), found);
            check_effect(own, part, found);
        }
        if let Some(rule) = &part.route.idempotency {
            check_rule(rule, part, found);
        }
        if let Some(rule) = &part.route.dedupe {
            check_dedupe(rule, part, found);
        }
    }
}

fn check_dedupe(rule: &Dedupe, part: &RoutePart, found: &mut Findings) {
    let Some(methods) = &rule.methods else {
        for (pattern, at) in part.patterns().filter(|(pattern, _)| pattern.method.is_none()) {
            let message = format!(
                "`dedupe` acts on every method here, so a 2xx to an OPTIONS or GET binds the id, and the real \
                 request then never runs; name the method, as in \"POST {}\", or list it in `dedupe.methods`",
                pattern.text
            );
            found.add(Kind::DedupeAnyMethod, at, message);
        }
        return;
    };
    let at = part.at.key("dedupe").key("methods");
    for (index, method) in methods.iter().enumerate() {
        if let Some(message) = unusual_method(method, "list each method that has an id") {
            found.add(Kind::UnusualMethod, at.index(index), message);
        }
    }
    if !matches_any(part, methods) {
        let message = "this route matches no method in this list, so nothing is de-duplicated; \
                       add its method, or remove `methods`";
        found.add(Kind::NoEffect, at, message);
    }
}

/// Whether a request with one of these methods can match the route.
fn matches_any(part: &RoutePart, methods: &[String]) -> bool {
    part.route.patterns.iter().any(|pattern| match pattern.method.as_deref() {
        Some("GET") => methods.iter().any(|it| it == "GET" || it == "HEAD"),
        Some(method) => methods.iter().any(|it| it == method),
        None => !methods.is_empty(),
    })
}

/// The faults that one object has by itself.
fn check_spelling(spec: &IdempotencySpec, at: &JsonPath, found: &mut Findings) {
    for (index, method) in spec.methods.iter().flatten().enumerate() {
        if let Some(message) = unusual_method(&method.0, "list each method that takes a key") {
            found.add(Kind::UnusualMethod, at.key("methods").index(index), message);
        }
    }
    let ignored = spec.compare.iter().flat_map(|compare| &compare.ignore).flatten();
    for (index, pointer) in ignored.enumerate() {
        if let Some(message) = literal_pointer(pointer) {
            found.add(Kind::LiteralPointer, at.key("compare").key("ignore").index(index), message);
        }
    }
    if spec.header.is_some() && spec.key_from.is_some() {
        let message = "`key_from` takes the place of this header, so it is not read; to take either, \
                       declare both as attributes and name a `first_of` of them in `key_from`";
        found.add(Kind::NoEffect, at.key("header"), message);
    }
    let cookies = spec.replay_cookies.iter().flatten().map(|name| &name.0);
    literal_names(cookies, &at.key("replay_cookies"), found);
    let compared = spec.compare.iter().flat_map(|it| &it.headers).flatten().map(|name| &name.0);
    literal_names(compared, &at.key("compare").key("headers"), found);
    let removed = spec.detach.iter().flat_map(|it| &it.remove_response_headers).flatten();
    literal_names(
        removed.map(|name| &name.0),
        &at.key("detach").key("remove_response_headers"),
        found,
    );
    let Some(key) = &spec.key else { return };
    for (field, charset) in [("charset", &key.charset), ("first_charset", &key.first_charset)] {
        if let Some(message) = charset.as_ref().and_then(|it| literal_charset(&it.0)) {
            found.add(Kind::LiteralCharset, at.key("key").key(field), message);
        }
    }
}

fn literal_names<'a>(names: impl Iterator<Item = &'a String>, at: &JsonPath, found: &mut Findings) {
    for (index, _) in names.enumerate().filter(|(_, name)| name.contains('*')) {
        let message =
            "* is no wildcard here, so this matches only a name with a * in it; list each name";
        found.add(Kind::LiteralName, at.index(index), message);
    }
}

fn literal_charset(charset: &Charset) -> Option<String> {
    const NAMES: [&str; 12] = [
        "alnum",
        "alpha",
        "alphanumeric",
        "any",
        "ascii",
        "base64",
        "base64url",
        "digits",
        "hex",
        "numeric",
        "printable",
        "uuid",
    ];
    let written = charset.description().strip_prefix('[')?.strip_suffix(']')?;
    let fault = if written.starts_with('^') && !written.starts_with("^[") {
        "^ does not negate a set, so a key may hold only ^ and the characters that were meant to be left out"
    } else if NAMES.contains(&written.trim_matches(['[', ':', ']']).to_ascii_lowercase().as_str()) {
        "a set has no names, so a key may hold only the characters of that word"
    } else if written.trim_start_matches('^').starts_with('[') && written.contains(']') {
        "this is no regular expression, so a key may hold its brackets and operators too"
    } else if written.contains("A-z") || written.contains(".-_") {
        "A-z and .-_ are ranges, so a key may hold [ \\ ] ^ and more"
    } else {
        return None;
    };
    Some(format!(
        "{fault}; list the allowed characters, as in \"A-Za-z0-9_.-\", or \"!-~\" for all but the space"
    ))
}

/// Settings of a route that never come to act.
fn check_effect(own: &IdempotencySpec, part: &RoutePart, found: &mut Findings) {
    let at = part.at.key("idempotency");
    let still_off = "the top level has \"enabled\": false, and a route inherits that, so this stays off; \
                     add \"enabled\": true";
    let Some(rule) = &part.route.idempotency else {
        if own.enabled.is_none() {
            found.add(Kind::NoEffect, at, still_off);
        }
        return;
    };
    if rule.detach.is_none() && own.detach.as_ref().is_some_and(|it| it.enabled.is_none()) {
        found.add(Kind::NoEffect, at.key("detach"), still_off);
    }
    // `dedupe` borrows these settings for every method.
    if part.route.dedupe.is_none() && !rule.methods.is_empty() && !matches_any(part, &rule.methods)
    {
        let message = format!(
            "keys count only on {}, and this route matches none of those; add its method to `methods`",
            rule.methods.join(", ")
        );
        found.add(Kind::NoEffect, at, message);
    }
}

/// The faults of a route's rule, with the top level merged in.
fn check_rule(rule: &Idempotency, part: &RoutePart, found: &mut Findings) {
    if rule.methods.is_empty()
        && part.route.dedupe.is_none()
        && let Some(at) = part.setter(|it| it.methods.is_some())
    {
        let message =
            "with no method listed, no request's key counts; list the methods, or remove `methods`";
        found.add(Kind::NoEffect, at.key("methods"), message);
    }
    if let Some(first) = &rule.key.first_charset
        && !(b' '..=b'~').any(|byte| first.contains(byte) && rule.key.charset.contains(byte))
        && let Some(at) = part.setter(|it| it.key.is_some())
    {
        let message = "`first_charset` and `charset` share no character, so every key gets 400; \
                       `charset` covers the first character too, so add those there";
        found.add(Kind::ImpossibleValue, at.key("key"), message);
    }
    let lists = [
        (
            "release_on",
            &rule.hold.release_on,
            part.setter(|it| it.release_on.is_some()),
            "runs again",
        ),
        (
            "unknown_on",
            &rule.hold.unknown_on,
            part.setter(|it| it.unknown_on.is_some()),
            "gets no replay",
        ),
    ];
    for (field, statuses, at, cost) in lists {
        if let Some(at) = at
            && (statuses.contains(200) || statuses.contains(201))
        {
            let message = format!(
                "a success is in this list, so its answer is not stored and its retry {cost}; list only failures"
            );
            found.add(Kind::SuccessNotStored, at.key(field), message);
        }
    }
    if rule.scope.is_empty()
        && !rule.replay_cookies.is_empty()
        && let Some(at) = part.setter(|it| it.replay_cookies.is_some())
    {
        let message = "with an empty `scope`, whoever repeats a request and its key gets these cookies, and so \
                       the first client's session; put a cookie that the client already has in `scope`";
        found.add(Kind::SharedCookies, at.key("replay_cookies"), message);
    }
    let names_a_caller = |leaf: &&Attribute| {
        matches!(leaf.source, Source::Ip | Source::Bearer | Source::Authorization)
    };
    if rule.key_from.as_ref().is_some_and(|key| key.leaves().iter().any(names_a_caller))
        && let Some(at) = part.setter(|it| it.key_from.is_some())
    {
        let message = "this gives each caller one key, so its second operation gets 422 or the first one's answer; \
                       put the caller in `scope`, and name here a value that is new for each operation";
        found.add(Kind::SharedKey, at.key("key_from"), message);
    }
    check_compared_headers(rule, part, found);
    if part.setter(|it| it.detach.is_some()).is_none() {
        no_detach(rule, part, found);
    }
}

fn check_compared_headers(rule: &Idempotency, part: &RoutePart, found: &mut Findings) {
    const NEW_EACH_TIME: [&str; 5] =
        ["x-request-id", "traceparent", "x-b3-traceid", "x-b3-spanid", "date"];
    let lists = |it: &IdempotencySpec| it.compare.as_ref().is_some_and(|it| it.headers.is_some());
    let Some(at) = part.setter(lists) else { return };
    for (index, name) in rule.compare.headers.iter().enumerate() {
        if NEW_EACH_TIME.contains(&name.as_str()) {
            let message = format!(
                "{name} is new on each try, so a retry gets 422 in place of its answer; leave it out"
            );
            found.add(Kind::UnstableHeader, at.key("compare").key("headers").index(index), message);
        }
    }
}

fn no_detach(rule: &Idempotency, part: &RoutePart, found: &mut Findings) {
    let cost = match rule.hold.on_unknown {
        OnUnknown::Refuse => "its retries get idempotency-outcome-unknown until the key expires",
        OnUnknown::Retry => "its retry runs the handler again",
    };
    let message = format!(
        "without `detach`, a client that times out loses the answer, and {cost}; \
         add \"detach\": true, or \"detach\": false to accept that"
    );
    let at = match part.top.idempotency {
        Some(_) => JsonPath::default(),
        None => part.at.clone(),
    };
    found.add(Kind::NoDetach, at.key("idempotency"), message);
}
