//! Tells the client where its limits stand, in the route's rate-limit headers.

use super::flow::Flow;
use super::stream::Stream;
use crate::Millis;
use crate::headers::Headers;
use crate::rate_limit::LimitStatus;
use crate::rate_limit::headers::{self, Report};
use crate::store::{LimitCheck, LimitChecks, LimitPermit, Settlement};

/// The limits that the client is told of: those whose status is known.
#[derive(Default)]
pub(super) struct LimitReports<'a> {
    reports: Vec<Report<'a>>,
    /// When they were true. `None` for a refusal, whose reset must stay equal to its Retry-After.
    as_of: Option<Millis>,
}

impl<'a> LimitReports<'a> {
    pub(super) fn of(limits: &LimitChecks<'a>) -> Self {
        Self::with(limits, |check| check.status)
    }

    /// As they will be once the permit is settled.
    pub(super) fn after(permit: &LimitPermit<'a>, settlement: Settlement) -> Self {
        Self::with(permit.limits(), |check| permit.status_after(settlement, check))
    }

    fn with(limits: &LimitChecks<'a>, status: impl Fn(&LimitCheck) -> Option<LimitStatus>) -> Self {
        let report = |check: &LimitCheck<'a>| {
            let (name, shadow) = (&check.limit.name, check.limit.shadow);
            Some(Report { name, shadow, budget: check.budget, standing: status(check)? })
        };
        Self {
            reports: limits.checks.iter().filter_map(report).collect(),
            as_of: if limits.is_refused() { None } else { Some(limits.counted_at) },
        }
    }
}

impl<S: Stream> Flow<'_, S> {
    /// For a reply of our own, which may be an upstream's response with such headers of its own.
    pub(super) fn add_limit_headers_to_reply(&self, reports: LimitReports, reply: &mut Headers) {
        let ours = self.limit_headers(reports, reply);
        if ours.iter().any(|(name, _)| reply.has(name)) {
            *reply = reply.without(|name| ours.has(name));
        }
        reply.extend(ours.iter());
    }

    /// For the upstream's response as it passes.
    pub(super) fn add_limit_headers_to_response(&self, reports: LimitReports, response: &Headers) {
        for (name, value) in self.limit_headers(reports, response).iter() {
            if response.has(name) {
                self.stream.replace_response_header(name, value);
            } else {
                self.stream.add_response_header(name, value);
            }
        }
    }

    /// The headers to set on a response that has the headers `theirs`, with the values as of now.
    fn limit_headers(&self, reports: LimitReports, theirs: &Headers) -> Headers {
        let LimitReports { mut reports, as_of } = reports;
        if reports.is_empty() {
            return Headers::default();
        }
        if let Some(as_of) = as_of {
            let elapsed = self.engine.executor.coarse_now().saturating_sub(as_of);
            for report in &mut reports {
                report.standing = report.standing.after(elapsed);
            }
        }
        headers::lines(&self.route.dialects, &mut reports, theirs)
    }
}
