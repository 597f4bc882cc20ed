//! Compiles one limit.

use super::attributes::VisibleAttributes;
use super::scalar::{Count, Statuses};
use super::spec::LimitSpec;
use super::{Bounds, ConfigError, JsonPath, in_body};
use crate::policy::{OnFailure, StatusSet};
use crate::rate_limit::{Algorithm, Limit, MAX_QUOTA, OnMissing, Override, OverrideIndex, Quota};

pub(super) fn compile(
    spec: &LimitSpec,
    index: usize,
    is_reset: bool,
    names: VisibleAttributes,
    at: &JsonPath,
) -> Result<Limit, ConfigError> {
    let algorithm = spec.algorithm.unwrap_or(Algorithm::SlidingWindow);
    let window = Bounds::SPAN.check(spec.window.0, &at.key("window"))?;
    let cost = Bounds::Number(1, MAX_QUOTA)
        .check(spec.cost.as_ref().map_or(1, |cost| cost.0), &at.key("cost"))?;
    let max_quota = algorithm.max_quota(window);

    // Checks a quota and its burst, on the limit or on one of its overrides.
    let budget = |quota: Quota, burst: Option<&Count>, at: &JsonPath| {
        if burst.is_some() && !algorithm.has_burst() {
            return Err(at
                .key("burst")
                .error("only a token bucket has a burst; add \"algorithm\": \"token_bucket\""));
        }
        let burst = burst
            .or(spec.burst.as_ref())
            .map(|burst| Bounds::Number(cost, max_quota).check(burst.0, &at.key("burst")))
            .transpose()?;
        match quota {
            Quota::Units(units) if units > max_quota => Err(at.key("quota").error(format!(
                "found {units}; allowed: at most {max_quota} for a token bucket with this window"
            ))),
            Quota::Units(units) if burst.is_none() && (1..cost).contains(&units) => {
                Err(at.key("quota").error(format!(
                    "found {units}, which is less than the cost of {cost}; use 0 to block"
                )))
            }
            _ => Ok(burst),
        }
    };

    let mut overrides = Vec::new();
    for (index, spec) in spec.overrides.iter().flatten().enumerate() {
        let at = at.key("overrides").index(index);
        let burst = budget(spec.quota.0, spec.burst.as_ref(), &at)?;
        overrides.push(Override {
            when: names.condition(&spec.when, &at.key("when"))?,
            quota: spec.quota.0,
            burst,
        });
    }
    let mut limit = Limit {
        index,
        name: spec.name.0.clone(),
        by: names.identity(spec.by.as_deref().unwrap_or_default(), &at.key("by"))?,
        algorithm,
        window,
        quota: spec.quota.0,
        burst: budget(spec.quota.0, spec.burst.as_ref(), at)?,
        cost,
        when: names.optional_condition(spec.when.as_ref(), &at.key("when"))?,
        unless: names.optional_condition(spec.unless.as_ref(), &at.key("unless"))?,
        on_missing: spec.on_missing.unwrap_or(OnMissing::Shared),
        on_store_failure: spec.on_store_failure.unwrap_or(OnFailure::Allow),
        override_index: OverrideIndex::new(&overrides),
        overrides,
        quota_from: spec
            .quota_from
            .as_ref()
            .map(|name| names.one(name, &at.key("quota_from")))
            .transpose()?,
        refund_on: spec.refund_on.as_deref().map(statuses).unwrap_or_default(),
        is_reset,
        max_delay: Bounds::DELAY
            .check(spec.max_delay.as_ref().map_or(0, |delay| delay.0), &at.key("max_delay"))?,
        shadow: spec.shadow.unwrap_or(false),
        count_retries: spec.count_retries.unwrap_or(false),
        body_attributes: Vec::new(),
    };
    let conditions =
        limit.when.iter().chain(&limit.unless).chain(limit.overrides.iter().map(|it| &it.when));
    let tested = conditions.flat_map(|condition| &condition.0).map(|(attribute, _)| attribute);
    limit.body_attributes = in_body(limit.by.iter().chain(&limit.quota_from).chain(tested));
    Ok(limit)
}

pub(super) fn statuses(list: &[Statuses]) -> StatusSet {
    StatusSet(list.iter().map(|range| range.0.clone()).collect())
}
