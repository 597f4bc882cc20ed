//! The decision record: one JSON object, for the host's access log and for the service.

use std::fmt::Write;

use serde_json::Value;

use super::flow::Flow;
use super::limits::add_decisions;
use super::stream::Stream;
use crate::config::Report;
use crate::decision::RouteOutcome;
use crate::request::{Attribute, Source, short_hash};

/// A client must not be able to blow up a log line, or push the header past the service's limit.
const MAX_VALUE: usize = 256;

impl<S: Stream> Flow<'_, S> {
    /// Replaces the record that the host's access log will get. `None` says that the client left.
    pub(super) fn leave_report(&self, outcome: Option<RouteOutcome>) {
        if let Some(report) = &self.engine.config.report {
            self.stream.leave_report(&self.report(report, outcome));
        }
    }

    /// Call it before the decision is recorded.
    pub(super) fn report(&self, report: &Report, outcome: Option<RouteOutcome>) -> String {
        // After an internal redirect, the permit also has the limits that earlier hops have paid.
        let mut paid = Vec::new();
        if let (Some(_), Some(permit)) = (&self.earlier, &self.limits) {
            add_decisions(permit.limits(), false, &mut paid);
            paid.retain(|it| {
                self.limit_decisions.iter().all(|new| new.limit.index != it.limit.index)
            });
        }
        // Written by hand, so that the fields come in the order in which a person reads a log.
        let (route, outcome) =
            (quoted(&self.route.name), outcome.map_or("client-left", RouteOutcome::label));
        let mut json = format!(r#"{{"route":{route},"outcome":"{outcome}","limits":["#);
        for (index, it) in paid.iter().chain(&self.limit_decisions).enumerate() {
            let (comma, name) = (if index == 0 { "" } else { "," }, quoted(&it.limit.name));
            let (outcome, left) = (it.outcome.label(), Value::from(it.remaining));
            _ = write!(
                json,
                r#"{comma}{{"name":{name},"outcome":"{outcome}","remaining":{left}}}"#
            );
        }
        json.push(']');
        for (index, attribute) in report.attributes.iter().enumerate() {
            let before = if index == 0 { r#","attributes":{"# } else { "," };
            let value = ascii(&self.shown(attribute));
            _ = write!(json, "{before}{}:{value}", quoted(&attribute.name));
        }
        json + if report.attributes.is_empty() { "}" } else { "}}" }
    }

    /// An attribute's value as a log may have it. The body is never read just for this.
    fn shown(&self, attribute: &Attribute) -> Value {
        let Ok(Some(value)) = self.request.value(attribute) else { return Value::Null };
        if self.holds_credential(attribute) {
            return short_hash(&value).into();
        }
        let text = |bytes: &[u8]| {
            let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_VALUE)]);
            // So that two long values which start alike stay two callers.
            if bytes.len() > MAX_VALUE {
                text = [&text, "...", &short_hash(bytes)].concat().into();
            }
            text.into()
        };
        let Some(members) = attribute.members(&value) else {
            // A map, such as all of the request's headers, may hold anything.
            let is_map = attribute.may_be_list() && value.contains(&0);
            return if is_map { short_hash(&value).into() } else { text(&value) };
        };
        let (mut listed, mut size) = (Vec::new(), 0);
        for member in members {
            if size < MAX_VALUE {
                listed.push(text(&member));
            }
            size += member.len() + 1;
        }
        Value::Array(listed)
    }

    /// With `"first_of": ["api_key", "ip"]`, a key is hashed and an address is not.
    fn holds_credential(&self, attribute: &Attribute) -> bool {
        if attribute.is_credential() {
            return true;
        }
        let Source::FirstOf(choices) = &attribute.source else { return false };
        let chosen = choices.iter().find(|choice| self.request.value(choice) != Ok(None));
        chosen.is_some_and(|choice| self.holds_credential(choice))
    }
}

pub(super) fn quoted(text: &str) -> String {
    ascii(&text.into())
}

/// JSON in printable ASCII, which is safe in any header and any log.
fn ascii(value: &Value) -> String {
    let mut json = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => json.push(byte.into()),
            _ => _ = write!(json, "\\u{unit:04x}"),
        }
    }
    json
}
