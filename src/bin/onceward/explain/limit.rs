//! The section for one limit.

use onceward::config::spec::LimitSpec;
use onceward::policy::OnFailure;
use onceward::rate_limit::{Algorithm, Ban, Limit, Quota, Shown, Usage, calendar};
use onceward::reply::ErrorOverride;

use super::Section;
use super::words::{
    attribute, attributes, condition, list, on_failure, on_missing, statuses, time, utc,
};

pub(super) fn section(limit: &Limit, spec: Option<&LimitSpec>) -> Section {
    let mut section =
        Section(format!("Limit {}: {}", limit.name, budget(limit, limit.quota, limit.burst)));
    section.description(spec.and_then(|spec| spec.description.as_deref()));
    section.row("by", attributes(&limit.by, "nothing: one budget for everyone"));
    section.optional_row("when", limit.when.as_ref().map(condition));
    section.optional_row("unless", limit.unless.as_ref().map(condition));
    match limit.algorithm {
        Algorithm::SlidingWindow | Algorithm::TokenBucket => {}
        Algorithm::FixedWindow => section.periods(limit),
        Algorithm::Concurrency => section.row("lease", time(limit.window)),
    }
    for other in &limit.overrides {
        let budget = budget(limit, other.quota, other.burst);
        section.row("override", format!("{budget} when {}", condition(&other.when)));
    }
    section.optional_row("quota_from", limit.quota_from.as_deref().map(attribute));
    section.cost(limit);
    section.optional_row(
        "refund_on",
        (!limit.refund_on.is_empty()).then(|| statuses(&limit.refund_on)),
    );
    section.optional_row("max_delay", (limit.max_delay > 0).then(|| time(limit.max_delay)));
    if let Some(ban) = &limit.ban {
        section.ban(ban);
    }
    if !limit.pause_on.is_empty() {
        let (on, longest) = (statuses(&limit.pause_on), time(limit.max_pause));
        section.row("pause_on", format!("{on}, for its Retry-After, up to {longest}"));
    }
    section.optional_row("shadow", limit.shadow.then_some("counts, but never refuses"));
    section.optional_row("count_retries", limit.count_retries.then_some("replays are charged too"));
    section.own_headers(&limit.shown);
    if let Some(error) = &limit.error {
        section.own_error(error);
    }
    section
        .optional_row("on_missing", (!limit.by.is_empty()).then_some(on_missing(limit.on_missing)));
    section
        .optional_row("store", limit.is_local.then_some("local: each proxy has the whole quota"));
    section.row("on_store_failure", on_failure(limit.on_store_failure));
    if limit.on_store_failure == OnFailure::Local && limit.local_share < 1.0 {
        section.row("  local_share", format!("{} of the quota for each proxy", limit.local_share));
    }
    section
}

fn budget(limit: &Limit, quota: Quota, burst: Option<u64>) -> String {
    let Quota::Units(units) = quota else { return "unlimited".to_owned() };
    let window = time(limit.window);
    match limit.algorithm {
        Algorithm::SlidingWindow => format!("{units} in any {window}"),
        Algorithm::TokenBucket => {
            format!("{units} every {window}, from a bucket of {}", burst.unwrap_or(units))
        }
        Algorithm::FixedWindow if limit.window.is_multiple_of(calendar::MONTH) => {
            format!("{units} in each {}mo, by the calendar", limit.window / calendar::MONTH)
        }
        Algorithm::FixedWindow => format!("{units} in each {window}"),
        Algorithm::Concurrency => format!("{units} at once"),
    }
}

impl Section {
    fn periods(&mut self, limit: &Limit) {
        let start = match limit.anchor {
            0 if (12 * calendar::MONTH).is_multiple_of(limit.window)
                && limit.window.is_multiple_of(calendar::MONTH) =>
            {
                "1 January, in UTC".to_owned()
            }
            0 => "the Unix epoch, in UTC".to_owned(),
            monday if monday == calendar::default_anchor(limit.window) => {
                "a Monday, in UTC".to_owned()
            }
            anchor => utc(anchor),
        };
        let stated = limit.anchor_from.as_deref().map(attribute);
        self.row("periods from", list(stated.into_iter().chain([start]), ", else "));
    }

    fn cost(&mut self, limit: &Limit) {
        let fixed = |units| match units {
            0 => "0 (only reads the counter)".to_owned(),
            _ => format!("{units}"),
        };
        let metering = limit.metering.as_ref();
        match metering.and_then(|it| Some((attribute(it.reserve.as_ref()?), it.reserve_per))) {
            Some((stated, 1)) => self.row("cost", format!("{stated}, else {}", limit.cost)),
            Some((stated, per)) => {
                self.row("cost", format!("{stated} divided by {per}, else {}", limit.cost));
            }
            None if limit.cost == 1 && metering.is_none() && limit.cost_overrides.is_empty() => {}
            None => self.row("cost", fixed(limit.cost)),
        }
        if !limit.usage().is_empty() {
            let sources = limit.usage().iter().map(|usage| match usage {
                Usage::Header(name) => format!("the response's header {name}"),
                Usage::Body(pointer) => format!("{pointer} of the response's body"),
            });
            self.row("  settled by", list(sources, ", else "));
        }
        if limit.usage().iter().any(|usage| matches!(usage, Usage::Body(_))) {
            self.row("  request gets", "Accept-Encoding: identity");
        }
        for other in &limit.cost_overrides {
            self.row(
                "  override",
                format!("{} when {}", fixed(other.cost), condition(&other.when)),
            );
        }
    }

    fn ban(&mut self, ban: &Ban) {
        let (length, within) = (time(ban.length), time(ban.within));
        let refusals = if ban.after == 1 { "refusal" } else { "refusals" };
        self.row("ban", format!("for {length}, after {} {refusals} in any {within}", ban.after));
        self.optional_row("  by", ban.by.as_ref().map(|by| attributes(by, "nothing")));
    }

    fn own_headers(&mut self, shown: &Shown) {
        let Shown::Own(headers) = shown else { return };
        if headers.is_empty() {
            self.row("headers", "none: the limit is hidden");
        }
        for (name, template) in headers {
            self.row("header", format!("{name}: {template}"));
        }
    }

    fn own_error(&mut self, error: &ErrorOverride) {
        self.row("error", "rate-limited, with these changes");
        self.optional_row("  status", error.status.map(|status| status.to_string()));
        self.optional_row("  code", error.code.as_ref());
        self.optional_row("  type", error.kind.as_ref());
        for (name, template) in &error.headers {
            self.row("  header", format!("{name}: {template}"));
        }
        let retry_after =
            error.retry_after.map(|is_sent| if is_sent { "sent" } else { "left out" });
        self.optional_row("  Retry-After", retry_after);
        self.optional_row("  body", error.body.as_ref());
        self.optional_row("  html", error.html.as_ref().map(|_| "a page for browsers"));
    }
}
