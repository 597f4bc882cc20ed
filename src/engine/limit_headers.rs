//! Tells the client where its limits stand: in the route's dialects, or in a limit's own headers.

use super::flow::Flow;
use super::stream::Stream;
use crate::Millis;
use crate::headers::Headers;
use crate::rate_limit::headers::{self, Report};
use crate::rate_limit::{Algorithm, Budget, Limit, LimitStatus, Shown};
use crate::reply::{Figures, template};
use crate::store::{LimitCheck, LimitChecks, LimitPermit, Settlement};

/// The limits that the client is told of: those whose status is known.
#[derive(Default)]
pub(super) struct LimitReports<'a> {
    in_dialects: Vec<Report<'a>>,
    with_own_headers: Vec<OwnReport<'a>>,
    /// When they were true. `None` for a refusal, whose reset must stay equal to its Retry-After.
    as_of: Option<Millis>,
}

struct OwnReport<'a> {
    limit: &'a Limit,
    report: Report<'a>,
    /// The request's Retry-After, if this limit is one that refuses it.
    retry_after: Option<Millis>,
}

impl<'a> LimitReports<'a> {
    pub(super) fn of(limits: &LimitChecks<'a>) -> Self {
        Self::with(limits, &|check| check.status)
    }

    /// As they will be once the permit is settled.
    pub(super) fn after(permit: &LimitPermit<'a>, settlement: Settlement) -> Self {
        Self::with(permit.limits(), &|check| permit.status_after(settlement, check))
    }

    fn with(limits: &LimitChecks<'a>, status: &dyn Fn(&LimitCheck) -> Option<LimitStatus>) -> Self {
        let wait = limits.longest_refusal().map(|(_, wait)| wait);
        let mut reports =
            Self { as_of: wait.is_none().then_some(limits.counted_at), ..Self::default() };
        for check in limits.checks.iter().filter(|check| !check.terms.is_block()) {
            let Some(status) = status(check) else { continue };
            let (limit, standing) = (check.limit, limits.as_shown(check, status));
            let report = Report {
                name: &limit.name,
                shadow: limit.shadow,
                budget: check.budget_here(),
                standing,
            };
            match &limit.shown {
                Shown::InDialects => reports.in_dialects.push(report),
                Shown::Own(headers) if headers.is_empty() => {}
                Shown::Own(_) => {
                    let can_wait =
                        !standing.fits() && !limits.checks.iter().any(LimitCheck::can_never_fit);
                    let retry_after = if can_wait { wait } else { None };
                    let own = &mut reports.with_own_headers;
                    // The tightest first, as it gets a name that several limits write.
                    let place =
                        own.partition_point(|it| it.report.tightness() <= report.tightness());
                    own.insert(place, OwnReport { limit, report, retry_after });
                }
            }
        }
        reports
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

    /// The same, where the response's headers are read only if they could change ours.
    pub(super) fn add_limit_headers_to_unread_response(&self, reports: LimitReports) {
        let is_sent = |name: &str| self.stream.has_response_header(name);
        let may_meet_theirs = !reports.with_own_headers.is_empty()
            || headers::depend_on_theirs(&self.route.dialects, &reports.in_dialects, is_sent);
        let theirs =
            if may_meet_theirs { self.stream.response_headers() } else { Headers::default() };
        self.add_limit_headers_to_response(reports, &theirs);
    }

    /// What stands for the placeholders of a limit with this status.
    pub(super) fn figures(&self, limit: &Limit, budget: Budget, status: LimitStatus) -> Figures {
        // By the store's clock, a period ends on the very second.
        let is_on_store_clock = budget.algorithm == Algorithm::FixedWindow
            && budget.blocked().is_none()
            && status.at > 0;
        Figures {
            name: limit.name.clone(),
            route: self.route.name.clone(),
            quota: budget.quota,
            remaining: status.remaining,
            used: budget.capacity.saturating_sub(status.remaining),
            reset: status.reset.max(status.wait),
            retry_after: None,
            now: if is_on_store_clock { status.at } else { self.stream.unix_time().unwrap_or(0) },
        }
    }

    /// The headers to set on a response that has the headers `theirs`, with the values as of now.
    fn limit_headers(&self, reports: LimitReports, theirs: &Headers) -> Headers {
        let LimitReports { mut in_dialects, with_own_headers, as_of } = reports;
        if in_dialects.is_empty() && with_own_headers.is_empty() {
            return Headers::default();
        }
        let elapsed = as_of.map_or(0, |it| self.engine.executor.coarse_now().saturating_sub(it));
        for report in &mut in_dialects {
            report.standing = report.standing.after(elapsed);
        }
        let lines = headers::lines(&self.route.dialects, &mut in_dialects, theirs);
        if with_own_headers.is_empty() {
            return lines;
        }
        let mut own = Headers::preallocated();
        for OwnReport { limit, report, retry_after } in with_own_headers {
            let Shown::Own(templates) = &limit.shown else { continue };
            let figures = self.figures(limit, report.budget, report.standing.after(elapsed));
            let figures = Figures { retry_after, ..figures };
            for (name, value) in templates {
                if !own.has(name)
                    && let Some(value) = template::header(value, &|it| figures.filling(it))
                {
                    own.push(name, value);
                }
            }
        }
        lines.replaced_by(&own)
    }
}
