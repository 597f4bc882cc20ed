//! The headers that the filter sets on a request as it goes to the upstream.

use serde_json::json;

use super::Engine;
use super::flow::Flow;
use super::stream::Stream;
use crate::headers::Headers;

impl Engine {
    /// Takes a client's copy of `report.upstream_header` out of `request`, and returns its name if
    /// there was one. Call it on every request, whether or not a rule concerns it.
    pub(crate) fn remove_forged_report(&self, request: &mut Headers) -> Option<&str> {
        let name = self.config.report_header.as_deref().filter(|name| request.has(name))?;
        *request = request.without(|other| other == name.as_bytes());
        Some(name)
    }
}

impl<S: Stream> Flow<'_, S> {
    /// Call it before the decision is recorded.
    pub(super) fn own_headers(&self) -> Headers {
        let mut own = Headers::default();
        // The use cannot be read from a compressed body.
        if self.usage_pointers().next().is_some() {
            own.push("accept-encoding", "identity");
        }
        if let Some(name) = &self.engine.config.report_header {
            own.push(name, self.report());
        }
        own
    }

    fn report(&self) -> String {
        let limits = self.limit_decisions.iter().map(|it| {
            json!({ "name": it.limit.name, "outcome": it.outcome.label(), "remaining": it.remaining })
        });
        let limits: Vec<_> = limits.collect();
        json!({ "route": self.route.name, "outcome": "allowed", "limits": limits }).to_string()
    }
}
