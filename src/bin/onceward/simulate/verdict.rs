//! What became of one request.

use std::sync::Arc;

use onceward::driver::memory::LimitDecision;
use onceward::{Millis, Reason};
use serde_json::json;

use super::log::{Entry, Expected, Origin};

/// The outcome of a request that an earlier filter answered, so that ours never saw it.
const UNFILTERED: &str = "answered-earlier";

pub(super) struct Verdict<'a> {
    pub entry: Arc<Entry>,
    pub route: Option<&'a str>,
    /// As in a decision record.
    pub outcome: &'static str,
    /// What the client gets, if that is known.
    pub status: Option<u16>,
    /// How long it waited for its decision.
    pub delay: Millis,
    pub limits: Vec<LimitDecision>,
}

/// Whether the filter reaches this outcome from a key or an id, before it charges the request.
pub(super) fn is_retry(outcome: &str) -> bool {
    matches!(outcome, "replayed" | "deduplicated") || outcome.starts_with("idempotency-")
}

impl Verdict<'_> {
    /// For a request that is not played. It keeps its recorded outcome.
    pub(super) fn unplayed(entry: &Arc<Entry>) -> Option<Self> {
        // The line does not show what was wrong with the request, and has no values for it.
        let unreadable = [Reason::AttributeInvalid, Reason::BodyTooLarge, Reason::BodyTimeout];
        let outcome = match entry.response.origin {
            Origin::Ahead => UNFILTERED,
            Origin::Filter(code) if unreadable.iter().any(|it| it.code() == code) => code,
            _ => return None,
        };
        let status = entry.response.status.filter(|status| *status != 0);
        Some(Self {
            entry: entry.clone(),
            route: None,
            outcome,
            status,
            delay: 0,
            limits: Vec::new(),
        })
    }

    /// What was expected and what came instead, if its line is a test that it fails.
    pub(super) fn miss(&self) -> Option<String> {
        let is_refused = !["allowed", "replayed", "deduplicated", "client-left", UNFILTERED]
            .contains(&self.outcome);
        let expected = match self.entry.expect? {
            Expected::Refused if !is_refused => "refused".to_owned(),
            Expected::Outcome(outcome) if outcome != self.outcome => outcome.to_owned(),
            Expected::Status(status) if Some(status) != self.status => status.to_string(),
            _ => return None,
        };
        let status = self.status.map(|status| format!(" ({status})")).unwrap_or_default();
        let limits = self.limits.iter().map(|limit| match limit.remaining {
            Some(left) => format!("; {}: {}, {left} left", limit.name, limit.label()),
            None => format!("; {}: {}", limit.name, limit.label()),
        });
        let limits: String = limits.collect();
        Some(format!("expected {expected}, got {}{status}{limits}", self.outcome))
    }

    /// It has no path, since a path or a query may hold a credential.
    pub(super) fn to_json(&self, logs: &[String]) -> serde_json::Value {
        let Entry { place, headers, .. } = &*self.entry;
        let id = headers.get("x-request-id").filter(|id| !id.is_empty());
        let limits = (self.limits.iter())
            .map(|it| json!({ "name": it.name, "outcome": it.label(), "remaining": it.remaining }));
        json!({
            "log": logs[place.log],
            "line": place.line,
            "request_id": id.map(String::from_utf8_lossy),
            "route": self.route,
            "outcome": self.outcome,
            "status": self.status,
            "delay_ms": self.delay,
            "limits": limits.collect::<Vec<_>>(),
        })
    }
}
