//! The headers that the filter sets on a request as it goes to the upstream.

use super::Engine;
use super::flow::Flow;
use super::stream::Stream;
use crate::decision::RouteOutcome;
use crate::headers::{Headers, has_same_cgi_name};

impl Engine {
    /// Takes a client's copies of `report.upstream_header` out of `request`, and returns their
    /// names. Call it on every request, whether or not a rule concerns it.
    pub(crate) fn remove_forged_report(&self, request: &mut Headers) -> Vec<Vec<u8>> {
        let Some(report) = &self.config.report_header else { return Vec::new() };
        let is_copy = |name: &[u8]| has_same_cgi_name(name, report.as_bytes());
        let names = request.iter().map(|(name, _)| name);
        let copies: Vec<_> = names.filter(|name| is_copy(name)).map(<[u8]>::to_vec).collect();
        if !copies.is_empty() {
            *request = request.without(is_copy);
        }
        copies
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
        let config = &self.engine.config;
        if let (Some(name), Some(report)) = (&config.report_header, &config.report) {
            own.push(name, self.report(report, Some(RouteOutcome::Allowed)));
        }
        own
    }
}
