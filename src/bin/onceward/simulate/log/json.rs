//! A JSON object on a line: a proxy's, or a test's that was written by hand.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use onceward::{Headers, Millis};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fields::{self, present};
use super::{Entry, Expected, MAX_DURATION, Record, Value, Why, filters_answer};

/// The fields of a test.
const OWN_FIELDS: [&str; 16] = [
    "time",
    "after",
    "method",
    "path",
    "host",
    "headers",
    "ip",
    "attributes",
    "body",
    "status",
    "duration",
    "response_headers",
    "repeat",
    "expect",
    "name",
    "comment",
];
const MAX_REPEAT: u64 = 1_000_000;
/// From a range that is reserved for examples.
const DEFAULT_PEER: &str = "192.0.2.1";

/// What the config reads. A proxy's field of such a name supplies it.
#[derive(Default)]
pub(crate) struct Names {
    pub headers: BTreeSet<String>,
    pub response_headers: BTreeSet<String>,
    pub attributes: BTreeSet<String>,
    /// Every attribute that the config has, which a test may state.
    pub declared: BTreeSet<String>,
}

/// The members of an object, as they were written.
struct Members<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

/// The fields that mean the same in any config, each under any of its usual names.
#[derive(Default)]
struct Fields<'a> {
    start_time: Option<&'a RawValue>,
    time: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    original_path: Option<&'a RawValue>,
    path: Option<&'a RawValue>,
    authority: Option<&'a RawValue>,
    host: Option<&'a RawValue>,
    peer: Option<&'a RawValue>,
    ip: Option<&'a RawValue>,
    request_id: Option<&'a RawValue>,
    forwarded_for: Option<&'a RawValue>,
    response_code: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
    details: Option<&'a RawValue>,
    flags: Option<&'a RawValue>,
    duration: Option<&'a RawValue>,
    service_time: Option<&'a RawValue>,
    headers: Option<&'a RawValue>,
    attributes: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    response_headers: Option<&'a RawValue>,
    repeat: Option<&'a RawValue>,
    expect: Option<&'a RawValue>,
}

impl<'a> Fields<'a> {
    fn named(&mut self, name: &str) -> Option<&mut Option<&'a RawValue>> {
        Some(match name {
            "start_time" => &mut self.start_time,
            "time" | "timestamp" | "@timestamp" | "time_iso8601" | "time_local" => &mut self.time,
            "after" => &mut self.after,
            "method" | ":method" | "request_method" => &mut self.method,
            "x_envoy_origin_path" | "x_envoy_original_path" | "request_uri" => {
                &mut self.original_path
            }
            "path" | ":path" | "request_path" | "uri" | "url" => &mut self.path,
            "authority" | ":authority" => &mut self.authority,
            "host" => &mut self.host,
            "downstream_remote_address" | "downstream_remote_address_without_port" => {
                &mut self.peer
            }
            "ip" | "client_ip" | "remote_addr" | "remote_address" => &mut self.ip,
            "request_id" | "x_request_id" => &mut self.request_id,
            "x_forwarded_for" | "http_x_forwarded_for" => &mut self.forwarded_for,
            "response_code" => &mut self.response_code,
            "status" | "status_code" => &mut self.status,
            "response_code_details" => &mut self.details,
            "response_flags" => &mut self.flags,
            "duration" | "duration_ms" => &mut self.duration,
            "upstream_service_time" | "x_envoy_upstream_service_time" => &mut self.service_time,
            "headers" => &mut self.headers,
            "attributes" => &mut self.attributes,
            "body" => &mut self.body,
            "response_headers" => &mut self.response_headers,
            "repeat" => &mut self.repeat,
            "expect" => &mut self.expect,
            _ => return None,
        })
    }
}

pub(super) fn parse(line: &str, names: &Names, previous: Millis) -> Result<Entry, Why> {
    let Members(mut members) = serde_json::from_str(line)
        .map_err(|error| format!("it is not one JSON object, from column {}", error.column()))?;
    let mut fields = Fields::default();
    let mut others = Vec::with_capacity(members.len());
    for (name, _) in &mut members {
        if name.bytes().any(|byte| byte == b'-' || byte.is_ascii_uppercase()) {
            *name = name.to_ascii_lowercase().replace('-', "_").into();
        }
    }
    for (name, value) in &members {
        match fields.named(name) {
            Some(field) => *field = Some(value),
            None => others.push((name, value)),
        }
    }
    let time = fields.start_time.or(fields.time);
    let is_envoys = fields.response_code.is_some() || fields.start_time.is_some();
    let is_test = members.iter().any(|(name, _)| name.starts_with("expect"));
    let is_whole = !is_envoys && (is_test || time.is_none());
    if is_whole && let Some((name, _)) = members.iter().find(|it| !OWN_FIELDS.contains(&&*it.0)) {
        return Err(format!("unknown field {name:?}; allowed: {}", OWN_FIELDS.join(", ")).into());
    }

    let path = fields.original_path.map(text).filter(|path| !present(path).is_empty());
    let path = path.or(fields.path.map(text)).unwrap_or_default();
    let method = fields.method.map_or(if is_whole { "GET" } else { "" }.into(), text);
    let mut entry = Entry::new(&present(method.trim()).to_uppercase(), path.trim().as_bytes())?;
    entry.is_whole = is_whole;
    entry.start = match time.map(text) {
        Some(time) => {
            let start = fields::time(&time)?;
            let is_in_millis = time.contains('.') || time.parse() == Ok(start);
            entry.lacks_milliseconds = !is_whole && !is_in_millis && start.is_multiple_of(1000);
            start
        }
        None if is_whole => previous + fields.after.map_or(Ok(0), pause)?,
        None => return Err("it has no start_time".into()),
    };
    add_request(&mut entry, &fields, names)?;
    add_response(&mut entry, &fields)?;
    if !is_whole {
        others
            .into_iter()
            .for_each(|(name, value)| add_other_field(&mut entry, name, value, names));
    }
    if is_envoys {
        let (details, flags) = (fields.details.map(text), fields.flags.map(text));
        // Without that field, a missing upstream's time says nothing.
        let details = details.or(fields.service_time.is_none().then_some("".into()));
        entry.add_envoy_facts(details.as_deref(), &flags.unwrap_or_default());
    }
    entry.expect = fields.expect.map(|it| expected(&text(it))).transpose()?;
    entry.repeats = match fields.repeat.map(|it| text(it).parse()) {
        None => 0,
        Some(Ok(times @ 1..=MAX_REPEAT)) => times - 1,
        Some(_) => return Err(format!("\"repeat\" is not from 1 to {MAX_REPEAT}").into()),
    };
    Ok(entry)
}

fn add_request(entry: &mut Entry, fields: &Fields, names: &Names) -> Result<(), Why> {
    add_headers(&mut entry.headers, fields.headers, "headers")?;
    for (name, field) in [
        (":authority", fields.authority.or(fields.host)),
        ("x-request-id", fields.request_id),
        ("x-forwarded-for", fields.forwarded_for),
    ] {
        if let Some(value) = field
            && !entry.headers.has(name)
        {
            entry.headers.push(name, present(&text(value)));
        }
    }
    entry.peer = fields.peer.or(fields.ip).and_then(|it| fields::address(&text(it)));
    entry.is_peer_unlisted = fields.response_code.is_none();
    if entry.is_whole && entry.peer.is_none() {
        if fields.ip.is_some() {
            return Err("\"ip\" is not an IP address".into());
        }
        entry.peer = Some(DEFAULT_PEER.to_owned());
    }
    if let Some(attributes) = fields.attributes {
        entry.attributes = object(attributes, "attributes")?.into_iter().collect();
        let mut stated = entry.attributes.iter().map(|(name, _)| name);
        if entry.is_whole
            && let Some(name) = stated.find(|name| !names.declared.contains(*name))
        {
            return Err(format!("the config has no attribute {name:?}").into());
        }
    }
    if let Some(body) = fields.body.map(text) {
        if !entry.headers.has("content-type") && !body.is_empty() {
            let is_json = serde_json::from_str::<IgnoredAny>(&body).is_ok();
            let kind = if is_json { "json" } else { "x-www-form-urlencoded" };
            entry.headers.push("content-type", format!("application/{kind}"));
        }
        entry.headers = entry.headers.without(|name| name == b"content-length");
        entry.headers.push("content-length", body.len().to_string());
        entry.body = Some(body.into_owned().into_bytes());
    }
    Ok(())
}

fn add_response(entry: &mut Entry, fields: &Fields) -> Result<(), Why> {
    let response = &mut entry.response;
    let status = fields.response_code.or(fields.status);
    response.status = status.map(|it| fields::status(&text(it))).transpose()?;
    response.service_time = fields.service_time.and_then(|it| fields::millis(&text(it)));
    if let Some(duration) = fields.duration.map(text).filter(|it| !present(it).is_empty()) {
        let millis = fields::millis(&duration).or_else(|| span(&duration));
        response.duration = Some(millis.ok_or("its duration is not like 250 or \"2s\"")?);
    }
    add_headers(&mut response.headers, fields.response_headers, "response_headers")
}

/// Takes a decision record under any name, and what the config reads under its own.
fn add_other_field(entry: &mut Entry, name: &str, value: &RawValue, names: &Names) {
    let is_named = |wanted: &&String| {
        let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
        wanted.len() == name.len() && wanted.bytes().map(plain).eq(name.bytes())
    };
    if let Some(header) = names.headers.iter().find(is_named) {
        entry.headers.push(header, present(&text(value)));
    } else if let Some(header) = names.response_headers.iter().find(is_named) {
        entry.response.headers.push(header, present(&text(value)));
    } else if let Some(attribute) = names.attributes.iter().find(is_named) {
        let value = match serde_json::from_str(value.get()) {
            Ok(list @ Value::List(_)) => list,
            _ => Value::Text(present(&text(value)).to_owned()),
        };
        entry.attributes.push((attribute.clone(), value));
    } else if matches!(value.get().as_bytes(), [b'{', ..] | [b'"', b'{', ..])
        // The one header of the client's that the default formats have.
        && name != "user_agent"
        && let Some(record) = Record::parse(&text(value))
    {
        entry.record = Some(record);
    }
}

fn add_headers(headers: &mut Headers, field: Option<&RawValue>, called: &str) -> Result<(), Why> {
    let Some(field) = field else { return Ok(()) };
    for (name, value) in object(field, called)? {
        let name = name.trim().to_ascii_lowercase();
        let name = if name == "host" { ":authority" } else { &name };
        match value {
            Value::Text(value) => headers.push(name, value),
            Value::List(values) => headers.extend(values.iter().map(|value| (name, value))),
        }
    }
    Ok(())
}

fn object(field: &RawValue, called: &str) -> Result<BTreeMap<String, Value>, Why> {
    let members: Result<Option<_>, _> = serde_json::from_str(field.get());
    members
        .map(Option::unwrap_or_default)
        .map_err(|_| format!("{called:?} is not an object").into())
}

/// A string's contents, nothing for null, and any other value as it was written.
fn text(value: &RawValue) -> Cow<'_, str> {
    let written = value.get();
    match written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => plain.into(),
        Some(escaped) => serde_json::from_str::<String>(written).map_or(escaped.into(), Cow::Owned),
        None if written == "null" => "".into(),
        None => written.into(),
    }
}

fn span(text: &str) -> Option<Millis> {
    let millis = humantime::parse_duration(text.trim()).ok()?.as_millis();
    Millis::try_from(millis).ok().filter(|millis| *millis <= MAX_DURATION)
}

fn pause(after: &RawValue) -> Result<Millis, Why> {
    span(&text(after))
        .ok_or("\"after\" is not a duration of up to 400 days, such as \"61s\"".into())
}

fn expected(text: &str) -> Result<Expected, Why> {
    let word = text.trim().to_ascii_lowercase();
    let outcome = ["allowed", "client-left"].into_iter().find(|outcome| *outcome == word);
    match (outcome.or_else(|| filters_answer(&word)), word.parse()) {
        (Some(outcome), _) => Ok(Expected::Outcome(outcome)),
        (None, Ok(status @ 100..=599)) => Ok(Expected::Status(status)),
        _ if word == "refused" => Ok(Expected::Refused),
        _ => Err("\"expect\" is none of allowed, refused, replayed, deduplicated, client-left, \
                  an error code or a status"
            .into()),
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::with_capacity(32)))
    }
}

/// A map would copy each name, which takes as long as all the rest of reading a line.
impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}
