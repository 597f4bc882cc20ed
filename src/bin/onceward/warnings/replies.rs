//! `errors` and `cors` that send something other than what was written.

use onceward::config::JsonPath;
use onceward::config::spec::{ErrorSpec, Map, entries};
use onceward::reply::Reason;
use serde_json::Value;

use super::{Findings, Kind, Parts};

const PLACEHOLDERS: [&str; 5] =
    ["{code}", "{title}", "{detail}", "{first_seen}", "{first_request_id}"];

/// An `errors` object and its place.
type Layer<'a> = (&'a Map<ErrorSpec>, JsonPath);

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let top = parts.spec.errors.as_ref().map(|map| (map, JsonPath::default().key("errors")));
    if let Some(top) = &top {
        check_entries(top, found);
        check_types(&[top], found);
    }
    for part in &parts.routes {
        if let Some(map) = part.spec.and_then(|spec| spec.errors.as_ref()) {
            let own = (map, part.at.key("errors"));
            check_entries(&own, found);
            check_types(&[&own].into_iter().chain(&top).collect::<Vec<_>>(), found);
        }
    }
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

fn check_entries((map, at): &Layer, found: &mut Findings) {
    for (code, spec) in entries(map) {
        let at = at.key(code);
        if let Some(body) = &spec.body {
            check_body(body, &at.key("body"), found);
            if spec.kind.is_some() {
                let message = "`body` replaces the whole document, so this `type` is not sent; write it into `body`";
                found.add(Kind::NoEffect, at.key("type"), message);
            }
        }
        let headers = spec.headers.iter().flat_map(entries);
        let headers = headers.map(|(name, value)| (&value.0, at.key("headers").key(name)));
        let fields = [("code", &spec.code), ("type", &spec.kind)].into_iter();
        let fields = fields.filter_map(|(field, text)| Some((text.as_ref()?, at.key(field))));
        for (text, at) in headers.chain(fields) {
            if let Some(placeholder) = placeholders(text).next() {
                let message = format!(
                    "{placeholder} is sent as it stands, because only `body` has placeholders; \
                     write the value out, in an entry for each error code"
                );
                found.add(Kind::LiteralPlaceholder, at, message);
            }
        }
    }
}

fn check_body(body: &Value, at: &JsonPath, found: &mut Findings) {
    let json = body.to_string();
    for placeholder in placeholders(&json).filter(|it| !PLACEHOLDERS.contains(it)) {
        let aside = if placeholder.to_ascii_lowercase().contains("retry") {
            ", and the wait is in the Retry-After header"
        } else {
            ""
        };
        let message = format!(
            "{placeholder} is sent as it stands; a body may use {}{aside}",
            PLACEHOLDERS.join(", ")
        );
        found.add(Kind::LiteralPlaceholder, at.clone(), message);
    }
    for placeholder in PLACEHOLDERS {
        if json.contains(&format!("${placeholder}")) || json.contains(&format!("{{{placeholder}}}"))
        {
            let message = format!(
                "the marks around {placeholder} are sent too; write it with one pair of braces and no $"
            );
            found.add(Kind::LiteralPlaceholder, at.clone(), message);
        }
    }
    let inner = body.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    if inner.is_some_and(|inner| inner.is_object()) {
        let message = "this is sent as one JSON string, with its quotes and escapes; write the object itself, without them";
        found.add(Kind::BodyIsJson, at.clone(), message);
    }
}

/// Each word in braces.
fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('{').filter_map(|(start, _)| {
        let inner = &text[start + 1..];
        let length = inner.find(|c: char| !c.is_ascii_alphanumeric() && !"_-. ".contains(c))?;
        let word = inner[..length].trim();
        let is_word = word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains(' ');
        (is_word && inner[length..].starts_with('}')).then(|| &text[start..start + length + 2])
    })
}

/// An error's type and its body may come from different entries. `layers` has the route's first.
fn check_types(layers: &[&Layer], found: &mut Findings) {
    for reason in Reason::ALL {
        // The winner first.
        let specs = [reason.code(), "*"].into_iter().flat_map(|code| {
            layers.iter().filter_map(move |(map, at)| Some((map.get(code)?.as_ref()?, code, at)))
        });
        let body = specs.clone().find_map(|(spec, code, at)| Some((spec.body.as_ref()?, code, at)));
        let content_type = specs.clone().find_map(|(spec, code, at)| {
            let mut headers = spec.headers.iter().flat_map(entries);
            let (name, value) =
                headers.find(|(name, _)| name.eq_ignore_ascii_case("content-type"))?;
            Some((value.0.to_ascii_lowercase(), at.key(code).key("headers").key(name)))
        });
        let fix = "write a JSON body and keep a JSON content-type";
        match (body, content_type) {
            (Some((Value::String(text), code, at)), content_type)
                if content_type
                    .as_ref()
                    .map_or(text.starts_with('<'), |(it, _)| !it.contains("json")) =>
            {
                let message = format!(
                    "a body is always sent as JSON, so the client gets this text inside quotes, with JSON's escapes; {fix}"
                );
                found.add(Kind::BodyIsJson, at.key(code).key("body"), message);
            }
            // JSON is plain text too.
            (_, Some((value, at)))
                if !value.contains("json") && !value.starts_with("text/plain") =>
            {
                let message =
                    format!("the body is JSON all the same, under the label {value:?}; {fix}");
                found.add(Kind::BodyIsJson, at, message);
            }
            _ => {}
        }
    }
}
