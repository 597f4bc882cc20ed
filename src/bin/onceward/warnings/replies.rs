//! Errors, a limit's headers and `cors` that send something other than what was written.

use onceward::config::JsonPath;
use onceward::config::spec::{ErrorSpec, Map, entries};
use onceward::reply::Reason;
use serde_json::Value;

use super::parts::LimitPart;
use super::placeholders::{self, Offered};
use super::{Findings, Kind, Parts};

/// An `errors` object and its place.
type Layer<'a> = (&'a Map<ErrorSpec>, JsonPath);
/// What shapes one error, and its place.
type Entry<'a> = (&'a ErrorSpec, JsonPath);

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let top = parts.spec.errors.as_ref().map(|map| (map, JsonPath::default().key("errors")));
    let layers_of = |route: Option<usize>| {
        let part = route.map(|index| &parts.routes[index]);
        let own = part.and_then(|it| Some((it.spec?.errors.as_ref()?, it.at.key("errors"))));
        own.into_iter().chain(top.clone()).collect::<Vec<_>>()
    };
    let has_errors =
        |index: &usize| parts.routes[*index].spec.is_some_and(|it| it.errors.is_some());
    let routes = (0..parts.routes.len()).filter(has_errors).map(Some);
    for layers in [None].into_iter().chain(routes).map(layers_of) {
        let Some((map, at)) = layers.first() else { continue };
        for (code, spec) in entries(map) {
            let is_of_limit = [Reason::RateLimited, Reason::Banned].map(Reason::code);
            check_entry(&(spec, at.key(code)), is_of_limit.contains(&code.as_str()), found);
        }
        for reason in Reason::ALL {
            check_type(&entries_for(reason, &layers), found);
        }
    }
    for part in &parts.limits {
        check_own_headers(parts, part, found);
        if let Some(spec) = &part.spec.error {
            let mut entries = entries_for(Reason::RateLimited, &layers_of(part.route));
            entries.insert(0, (spec, part.at.key("error")));
            check_entry(&entries[0], true, found);
            check_type(&entries, found);
        }
    }
    check_origins(parts, found);
}

/// The winner first. `layers` has the route's first.
fn entries_for<'a>(reason: Reason, layers: &[Layer<'a>]) -> Vec<Entry<'a>> {
    let under = |code| {
        layers.iter().filter_map(move |(map, at)| Some((map.get(code)?.as_ref()?, at.key(code))))
    };
    [reason.code(), "*"].into_iter().flat_map(under).collect()
}

fn check_origins(parts: &Parts, found: &mut Findings) {
    let origins = parts.spec.cors.iter().flat_map(|cors| &cors.allow_origins);
    for (index, origin) in origins.enumerate() {
        let port = if origin.0.starts_with("https://") { ":443" } else { ":80" };
        if let Some(sent) = origin.0.strip_suffix(port) {
            let at = JsonPath::default().key("cors").key("allow_origins").index(index);
            let message = format!(
                "a browser leaves the default port out, so this never matches; write {sent:?}"
            );
            found.add(Kind::ImpossibleValue, at, message);
        }
    }
}

fn check_own_headers(parts: &Parts, part: &LimitPart, found: &mut Findings) {
    let at = part.at.key("headers");
    for (name, value) in parts.written(&at).as_object().into_iter().flatten() {
        let text = value.as_str().unwrap_or_default();
        placeholders::check(text, Offered::Limit, &at.key(name), found);
    }
}

/// `is_of_limit` says that the entry shapes nothing but a limit's refusals.
fn check_entry((spec, at): &Entry, is_of_limit: bool, found: &mut Findings) {
    let (in_body, in_headers) = if is_of_limit {
        (Offered::Both, Offered::Both)
    } else {
        (Offered::Error, Offered::Nothing)
    };
    if let Some(body) = &spec.body {
        placeholders::check(&body.to_string(), in_body, &at.key("body"), found);
        let inner = body.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        if inner.is_some_and(|inner| inner.is_object()) {
            let message = "this is sent as one JSON string, with its quotes and escapes; write the object itself, without them";
            found.add(Kind::BodyIsJson, at.key("body"), message);
        }
        if spec.kind.is_some() {
            let message = "`body` replaces the whole document, so this `type` is not sent; write it into `body`";
            found.add(Kind::NoEffect, at.key("type"), message);
        }
    }
    if let Some(page) = &spec.html {
        placeholders::check_page(page, in_body, &at.key("html"), found);
    }
    for (name, value) in spec.headers.iter().flat_map(entries) {
        placeholders::check(&value.0, in_headers, &at.key("headers").key(name), found);
    }
    for (field, text) in [("code", &spec.code), ("type", &spec.kind)] {
        let text = text.as_deref().unwrap_or_default();
        placeholders::check(text, Offered::Nothing, &at.key(field), found);
    }
}

/// An error's content type and its body may come from different entries.
fn check_type(winner_first: &[Entry], found: &mut Findings) {
    let body = winner_first.iter().find_map(|(spec, at)| Some((spec.body.as_ref()?, at)));
    let content_type = winner_first.iter().find_map(|(spec, at)| {
        let mut headers = spec.headers.iter().flat_map(entries);
        let (name, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-type"))?;
        Some((value.0.to_ascii_lowercase(), at.key("headers").key(name)))
    });
    let fix =
        "write a JSON body and keep a JSON content-type, and put a page for browsers in `html`";
    match (body, content_type) {
        (Some((Value::String(text), at)), content_type)
            if content_type
                .as_ref()
                .map_or(text.starts_with('<'), |(it, _)| !it.contains("json")) =>
        {
            let message = format!(
                "a body is always sent as JSON, so the client gets this text inside quotes, with JSON's escapes; {fix}"
            );
            found.add(Kind::BodyIsJson, at.key("body"), message);
        }
        // JSON is plain text too.
        (_, Some((value, at))) if !value.contains("json") && !value.starts_with("text/plain") => {
            let message =
                format!("the body is JSON all the same, under the label {value:?}; {fix}");
            found.add(Kind::BodyIsJson, at, message);
        }
        _ => {}
    }
}
