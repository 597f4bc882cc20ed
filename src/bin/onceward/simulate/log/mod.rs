//! Reads one line of an access log. It uses nothing else of the command, so that it can be fuzzed.

mod combined;
mod envoy;
mod fields;
mod json;
mod record;

use std::borrow::Cow;

pub(super) use json::Names;
use onceward::{Headers, Millis, Reason};
pub(super) use record::Record;

/// The longest that a request is taken to last.
pub(crate) const MAX_DURATION: Millis = 400 * 86_400_000;

/// Why a line is skipped. It never quotes a value, which may be a credential.
pub(super) type Why = Cow<'static, str>;

/// A line of one of the logs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub log: usize,
    /// From 1.
    pub line: u64,
}

/// One request, as far as its line tells. `None` is for what the line has no field for.
#[derive(Default)]
pub(crate) struct Entry {
    pub place: Place,
    /// The line is a test's, so the request has nothing but what it states.
    pub is_whole: bool,
    /// A Unix time.
    pub start: Millis,
    pub lacks_milliseconds: bool,
    pub lacks_query: bool,
    /// With the pseudo-headers. An empty value says that the request had no such header.
    pub headers: Headers,
    /// The address of the connection's other end.
    pub peer: Option<String>,
    /// The log has X-Forwarded-For as it came, before Envoy would append the peer.
    pub is_peer_unlisted: bool,
    pub body: Option<Vec<u8>>,
    /// Those that the line states outright.
    pub attributes: Vec<(String, Value)>,
    pub record: Option<Record>,
    pub response: Response,
    pub expect: Option<Expected>,
    /// How many more times the request is sent.
    pub repeats: u64,
}

/// How a request ended when it was recorded.
#[derive(Default)]
pub(crate) struct Response {
    /// 0 if the client left.
    pub status: Option<u16>,
    pub duration: Option<Millis>,
    /// The part of the duration that the upstream took to begin its response.
    pub service_time: Option<Millis>,
    /// An empty value says that the response had no such header.
    pub headers: Headers,
    pub origin: Origin,
}

/// Who made a recorded response.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Origin {
    #[default]
    Upstream,
    /// Envoy, which could not connect.
    NoConnection,
    /// Some part of Envoy, in a format that has no details to say which.
    Proxy,
    /// The filter, with this outcome.
    Filter(&'static str),
    /// A filter that comes before ours, such as authentication.
    Ahead,
}

/// An attribute's value. Empty text is an absent one.
#[derive(Clone)]
pub(crate) enum Value {
    Text(String),
    List(Vec<String>),
}

/// A test's `expect`.
#[derive(Clone, Copy)]
pub(crate) enum Expected {
    Refused,
    Outcome(&'static str),
    Status(u16),
}

impl Entry {
    fn new(method: &str, target: &[u8]) -> Result<Self, Why> {
        if method.is_empty() || !method.bytes().all(|it| it.is_ascii_alphabetic() || it == b'-') {
            return Err("it has no HTTP method".into());
        }
        let url = target.strip_prefix(b"http://").or_else(|| target.strip_prefix(b"https://"));
        let (host, path) = match url {
            Some(url) => url.split_at(memchr::memchr2(b'/', b'?', url).unwrap_or(url.len())),
            None if matches!(target, [b'/', ..] | b"*") => (&[][..], target),
            None => return Err("it has no path that starts with /".into()),
        };
        let mut headers = Headers::from_iter([(":method", method)]);
        match path {
            [] | [b'?', ..] => headers.push(":path", [b"/", path].concat()),
            _ => headers.push(":path", path),
        }
        if !host.is_empty() {
            headers.push(":authority", host);
        }
        Ok(Self { headers, ..Self::default() })
    }

    /// Completes a line that Envoy wrote. `details` and `flags` are its `%RESPONSE_…%` fields.
    fn add_envoy_facts(&mut self, details: Option<&str>, flags: &str) {
        const AHEAD: [&str; 6] =
            ["jwt_authn_", "ext_authz_", "rbac_", "cors_response", "http1.", "http2."];
        let has_flag = |wanted: &[&str]| flags.split(',').any(|flag| wanted.contains(&flag));
        let named = match &self.record {
            Some(record) => Some(record.outcome.as_str()),
            None => details.and_then(|details| details.strip_prefix("onceward.")),
        };
        let is_ahead = details.is_some_and(|it| AHEAD.iter().any(|start| it.starts_with(start)))
            || has_flag(&["UAEX", "DPE"]);
        let Response { status, service_time, .. } = self.response;
        // With no details, only the lack of an upstream's time shows that the proxy has answered.
        let is_local =
            service_time.is_none() && details.is_none() && named.is_none() && flags == "-";
        self.response.origin = match named.and_then(filters_answer) {
            Some(outcome) => Origin::Filter(outcome),
            None if is_ahead && named.is_none() => Origin::Ahead,
            None if has_flag(&["UF", "UH", "UO", "NC"]) => Origin::NoConnection,
            None if is_local && status == Some(429) => Origin::Filter(Reason::RateLimited.code()),
            None if is_local => Origin::Proxy,
            None => Origin::Upstream,
        };
        // A status beside a disconnect may be that of a detached call's placeholder.
        let has_left = details == Some("downstream_remote_disconnect") || has_flag(&["DC"]);
        if has_left && service_time.is_none() {
            self.response.status = Some(0);
        }
        // Envoy has appended the peer there.
        let has_ip = self.record.as_ref().is_some_and(|it| it.attributes.contains_key("ip"));
        if self.peer.is_none() && !has_ip {
            let listed = self.headers.get("x-forwarded-for").map(String::from_utf8_lossy);
            self.peer = listed.and_then(|list| fields::address(list.rsplit(',').next()?));
        }
    }
}

/// The outcome of this name, if it is one in which the filter answers for the upstream.
fn filters_answer(name: &str) -> Option<&'static str> {
    let refusals = Reason::ALL.into_iter().map(Reason::code);
    refusals.chain(["replayed", "deduplicated"]).find(|outcome| *outcome == name)
}

/// Each line shows its own format. `previous` is the time of the request before it.
pub(super) fn parse(line: &str, names: &Names, previous: Millis) -> Result<Entry, Why> {
    match line.as_bytes() {
        bytes if bytes.contains(&0) => Err("it is not UTF-8 text".into()),
        bytes if bytes.contains(&b'\r') => Err("it has a carriage return with no line feed".into()),
        [b'{', ..] => json::parse(line, names, previous),
        [b'[', ..] => envoy::parse(line),
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..] => envoy::parse_rendered(line),
        _ => combined::parse(line),
    }
}
