//! Compiles one limit.

use std::rc::Rc;

use super::attributes::VisibleAttributes;
use super::scalar::{Count, Duration, Sharing, Statuses};
use super::spec::{BanSpec, LimitSpec, Map, Spec};
use super::{Bounds, ConfigError, JsonPath, cost, in_body, replies};
use crate::Millis;
use crate::policy::{OnFailure, StatusSet};
use crate::rate_limit::{
    Algorithm, Ban, CostOverride, Limit, MAX_QUOTA, OnMissing, Override, OverrideIndex, Quota,
    calendar,
};
use crate::request::Attribute;

pub(super) fn compile(
    spec: &LimitSpec,
    config: &Spec,
    index: usize,
    names: VisibleAttributes,
    at: &JsonPath,
) -> Result<Limit, ConfigError> {
    let algorithm = spec.algorithm.unwrap_or(Algorithm::SlidingWindow);
    check_combinations(spec, algorithm, at)?;
    let window = window(spec, algorithm, at)?;
    let default = spec.metering.as_ref().and_then(|it| it.default.as_ref());
    let cost = spec.cost.as_ref().or(default).map_or(1, |cost| cost.0);
    let sizes = Sizes { spec, algorithm, max_quota: algorithm.max_quota(window) };

    let (mut overrides, mut cost_overrides) = (Vec::new(), Vec::new());
    for (index, entry) in spec.overrides.iter().flatten().enumerate() {
        let at = at.key("overrides").index(index);
        let when = names.condition(&entry.when, &at.key("when"))?;
        if let Some(Count(cost)) = entry.cost {
            cost_overrides.push(CostOverride { when: when.clone(), cost });
        }
        match entry.written_quota() {
            Some(quota) => {
                let cost = entry.cost.as_ref().map_or(cost, |cost| cost.0);
                let burst = sizes.check(quota, entry.burst.as_ref(), cost, &at)?;
                overrides.push(Override { when, quota, burst });
            }
            None if entry.burst.is_some() => return Err(at.error("a `burst` needs its `quota`")),
            None if entry.cost.is_none() => return Err(at.error("add a `quota` or a `cost`")),
            None => {}
        }
    }
    let attribute = |field: &str, name: &Option<String>| {
        name.as_ref().map(|name| names.one(name, &at.key(field))).transpose()
    };
    let duration = |field: &str, written: &Option<Duration>, bounds: Bounds, default: Millis| {
        bounds.check(written.as_ref().map_or(default, |span| span.0), &at.key(field))
    };
    let metering = spec.metering.as_ref().map(|written| {
        let defined = config.attributes.as_ref();
        cost::compile(written, defined.unwrap_or(&Map::new()), names, &at.key("cost"))
    });
    let by = names.identity(spec.by.as_deref().unwrap_or_default(), &at.key("by"))?;
    let mut limit = Limit {
        index,
        name: spec.name.0.clone(),
        ban: spec.ban.as_ref().map(|it| ban(it, &by, names, &at.key("ban"))).transpose()?,
        by,
        algorithm,
        window,
        quota: spec.quota.0,
        burst: sizes.check(spec.quota.0, spec.burst.as_ref(), cost, at)?,
        cost,
        metering: metering.transpose()?,
        anchor: spec.anchor.as_ref().map_or(calendar::default_anchor(window), |time| time.0),
        anchor_from: attribute("anchor_from", &spec.anchor_from)?,
        when: names.optional_condition(spec.when.as_ref(), &at.key("when"))?,
        unless: names.optional_condition(spec.unless.as_ref(), &at.key("unless"))?,
        on_missing: spec.on_missing.unwrap_or(OnMissing::Shared),
        on_store_failure: spec.on_store_failure.unwrap_or(OnFailure::Allow),
        is_local: spec.store == Some(Sharing::Local),
        local_share: spec.local_share.as_ref().map_or(1.0, |share| share.0),
        override_index: OverrideIndex::new(&overrides),
        overrides,
        cost_overrides,
        quota_from: attribute("quota_from", &spec.quota_from)?,
        refund_on: spec.refund_on.as_deref().map(statuses).unwrap_or_default(),
        is_reset: false,
        max_delay: duration("max_delay", &spec.max_delay, Bounds::DELAY, 0)?,
        pause_on: spec.pause_on.as_deref().map(statuses).unwrap_or_default(),
        max_pause: duration("max_pause", &spec.max_pause, Bounds::Time(1, 86_400_000), 300_000)?,
        shown: replies::limit_headers(spec.headers.as_ref(), &at.key("headers"))?,
        error: replies::limit_error(spec.error.as_ref(), &at.key("error"))?.map(Rc::new),
        shadow: spec.shadow.unwrap_or(false),
        count_retries: spec.count_retries.unwrap_or(false),
        body_attributes: Vec::new(),
    };
    limit.body_attributes = in_body(limit.attributes().into_iter());
    Ok(limit)
}

/// Refuses a field that would do nothing, or that contradicts another.
fn check_combinations(
    spec: &LimitSpec,
    algorithm: Algorithm,
    at: &JsonPath,
) -> Result<(), ConfigError> {
    const NOT_FIXED: &str =
        "only a fixed window has an anchor; add \"algorithm\": \"fixed_window\"";
    const FREED: &str = "`concurrency` holds a slot while a request runs, and then always frees it; remove this field";
    let (is_fixed, has_slots) =
        (algorithm == Algorithm::FixedWindow, algorithm == Algorithm::Concurrency);
    let settles = spec.metering.as_ref().is_some_and(|it| it.settle.is_some());
    let counts_retries = spec.count_retries == Some(true);
    let falls_back = spec.on_store_failure == Some(OnFailure::Local);
    let faults = [
        ("anchor", spec.anchor.is_some() && !is_fixed, NOT_FIXED),
        ("anchor_from", spec.anchor_from.is_some() && !is_fixed, NOT_FIXED),
        (
            "lease",
            spec.lease.is_some() && !has_slots,
            "only slots have a lease; add \"algorithm\": \"concurrency\"",
        ),
        (
            "window",
            spec.written_window().is_some() && has_slots,
            "`concurrency` counts the requests in flight, and has no window; remove this field",
        ),
        ("refund_on", spec.refund_on.as_ref().is_some_and(|it| !it.is_empty()) && has_slots, FREED),
        (
            "cost",
            settles && has_slots,
            "a slot is not used up, so there is nothing to settle; remove `settle`",
        ),
        ("count_retries", counts_retries && has_slots, "a replay takes no slot"),
        ("count_retries", counts_retries && settles, "a replay has no use to settle"),
        (
            "max_pause",
            spec.max_pause.is_some() && spec.pause_on.is_none(),
            "nothing pauses this limit; add \"pause_on\": [429]",
        ),
        (
            "local_share",
            spec.local_share.is_some() && !falls_back,
            "the share applies while Redis is away; add \"on_store_failure\": \"local\"",
        ),
        (
            "local_share",
            spec.local_share.is_some() && spec.store == Some(Sharing::Local),
            "with \"store\": \"local\", each proxy always has the whole quota",
        ),
    ];
    match faults.iter().find(|(_, is_fault, _)| *is_fault) {
        Some((field, _, why)) => Err(at.key(field).error(*why)),
        None => Ok(()),
    }
}

/// For `concurrency`, the lease.
fn window(spec: &LimitSpec, algorithm: Algorithm, at: &JsonPath) -> Result<Millis, ConfigError> {
    match (algorithm, spec.written_window()) {
        (Algorithm::Concurrency, _) => {
            let lease = spec.lease.as_ref().map_or(10_000, |lease| lease.0);
            Bounds::Time(1000, 3_600_000).check(lease, &at.key("lease"))
        }
        (_, None) => Err(at.error(
            "missing field `window`; for requests in flight, write \"algorithm\": \"concurrency\"",
        )),
        (Algorithm::FixedWindow, Some(calendar::YEAR)) => Ok(12 * calendar::MONTH),
        (_, Some(window)) => Bounds::SPAN.check(window, &at.key("window")),
    }
}

/// What bounds the quotas and bursts of a limit and its overrides.
struct Sizes<'a> {
    spec: &'a LimitSpec,
    algorithm: Algorithm,
    max_quota: u64,
}

impl Sizes<'_> {
    /// Checks a quota with its burst, and returns the burst that applies.
    fn check(
        &self,
        quota: Quota,
        burst: Option<&Count>,
        cost: u64,
        at: &JsonPath,
    ) -> Result<Option<u64>, ConfigError> {
        let Self { spec, algorithm, max_quota } = *self;
        if burst.is_some() && !algorithm.has_burst() {
            return Err(at
                .key("burst")
                .error("only a token bucket has a burst; add \"algorithm\": \"token_bucket\""));
        }
        // A request can reserve less than the default.
        let least =
            if spec.metering.as_ref().is_some_and(|it| it.reserve.is_some()) { 1 } else { cost };
        let burst = burst
            .or(spec.burst.as_ref())
            .map(|burst| Bounds::Number(least.max(1), max_quota).check(burst.0, &at.key("burst")))
            .transpose()?;
        match quota {
            Quota::Units(units) if units > max_quota => {
                let why = if max_quota < MAX_QUOTA {
                    " for a token bucket with this window"
                } else if algorithm != Algorithm::Concurrency {
                    ", or more in a fixed_window"
                } else {
                    ""
                };
                Err(at
                    .key("quota")
                    .error(format!("found {units}; allowed: at most {max_quota}{why}")))
            }
            Quota::Units(units) if burst.is_none() && (1..least).contains(&units) => {
                Err(at.key("quota").error(format!(
                    "found {units}, which is less than the cost of {cost}; use 0 to block"
                )))
            }
            _ => Ok(burst),
        }
    }
}

fn ban(
    spec: &BanSpec,
    limit_by: &[Rc<Attribute>],
    names: VisibleAttributes,
    at: &JsonPath,
) -> Result<Ban, ConfigError> {
    let by = spec.by.as_ref().map(|by| names.identity(by, &at.key("by"))).transpose()?;
    if by.as_deref().unwrap_or(limit_by).is_empty() {
        return Err(at.error("this would ban everyone at once; add `by`, such as [\"ip\"]"));
    }
    Ok(Ban {
        after: spec.after.0,
        within: Bounds::SPAN.check(spec.within.0, &at.key("within"))?,
        length: Bounds::SPAN.check(spec.length.0, &at.key("for"))?,
        by,
    })
}

pub(super) fn statuses(list: &[Statuses]) -> StatusSet {
    StatusSet(list.iter().map(|range| range.0.clone()).collect())
}
