//! A limit as configured, and what it comes to for one request.

use std::rc::Rc;

use super::bucket::MAX_DEBT;
use super::overrides::OverrideIndex;
use super::{Ban, Budget, CostOverride, Metering, Shown, Terms, calendar};
use crate::Millis;
use crate::headers::parse;
use crate::policy::{OnFailure, StatusSet};
use crate::reply::ErrorOverride;
use crate::request::{Attribute, Condition, Fault, Identity, LimitAttributes, Reading, Request};

/// The largest quota, burst or cost that a config may give.
pub const MAX_QUOTA: u64 = 1_000_000_000;
/// The largest quota of a fixed window, which may be a month of tokens or bytes.
pub const MAX_PERIOD_QUOTA: u64 = 1_000_000_000_000;

/// One entry of `limits`. A field without a comment is the config's field of that name.
#[derive(Debug)]
pub struct Limit {
    /// Its position in the config's list of all limits.
    pub index: usize,
    /// Identifies the counters, so they outlive every other change to the limit.
    /// Part of the stored format: both stores key the counters by it.
    pub name: String,
    pub by: Vec<Rc<Attribute>>,
    pub algorithm: Algorithm,
    /// For `concurrency`, the lease.
    pub window: Millis,
    pub quota: Quota,
    pub burst: Option<u64>,
    /// With `metering`, its `default`.
    pub cost: u64,
    pub metering: Option<Metering>,
    /// A Unix time at which a period of a fixed window begins.
    pub anchor: Millis,
    pub anchor_from: Option<Rc<Attribute>>,
    pub when: Option<Condition>,
    pub unless: Option<Condition>,
    pub on_missing: OnMissing,
    pub on_store_failure: OnFailure,
    /// `"store": "local"`.
    pub is_local: bool,
    pub local_share: f64,
    /// The config's overrides that have a quota.
    pub overrides: Vec<Override>,
    /// Those that have a cost.
    pub cost_overrides: Vec<CostOverride>,
    pub quota_from: Option<Rc<Attribute>>,
    pub refund_on: StatusSet,
    /// Whether some route resets it.
    pub is_reset: bool,
    pub max_delay: Millis,
    pub ban: Option<Ban>,
    pub pause_on: StatusSet,
    pub max_pause: Millis,
    /// The config's `headers`.
    pub shown: Shown,
    pub error: Option<Rc<ErrorOverride>>,
    pub shadow: bool,
    pub count_retries: bool,
    pub(crate) override_index: OverrideIndex,
    /// Those of its attributes that may be in the body.
    pub(crate) body_attributes: Vec<Rc<Attribute>>,
}

/// How a limit counts.
///
/// Part of the stored format: shared data hashes a variant's number into each counter's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    SlidingWindow = 0,
    TokenBucket = 1,
    FixedWindow = 2,
    Concurrency = 3,
}

/// How many units a window allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quota {
    Units(u64),
    Unlimited,
}

/// Another quota, for the requests that meet a condition.
#[derive(Debug)]
pub struct Override {
    pub when: Condition,
    pub quota: Quota,
    pub burst: Option<u64>,
}

/// What to do with a request that lacks one of a limit's `by` attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnMissing {
    /// All such requests share one counter.
    Shared,
    /// The limit does not apply.
    Skip,
    /// The request is refused.
    Reject,
}

/// What a limit comes to under one reading of a request.
pub(crate) struct Applied {
    pub identity: Identity,
    pub budget: Budget,
    pub terms: Terms,
    /// Whether the cost is a reservation, and not a fixed one.
    pub is_metered: bool,
    /// The highest fixed cost under any reading. No settlement goes below it.
    pub fixed_cost: u64,
}

impl Algorithm {
    /// A bucket counts in token-milliseconds, which must stay exact in the doubles of Redis's Lua.
    pub fn max_quota(self, window: Millis) -> u64 {
        match self {
            Self::SlidingWindow | Self::Concurrency => MAX_QUOTA,
            Self::FixedWindow => MAX_PERIOD_QUOTA,
            Self::TokenBucket => MAX_QUOTA.min(MAX_DEBT / window),
        }
    }

    /// Whether a limit may have a capacity other than its quota.
    pub(crate) fn has_burst(self) -> bool {
        match self {
            Self::SlidingWindow | Self::FixedWindow | Self::Concurrency => false,
            Self::TokenBucket => true,
        }
    }
}

impl LimitAttributes for Limit {
    fn by(&self) -> &[Rc<Attribute>] {
        &self.by
    }

    fn body_attributes(&self) -> &[Rc<Attribute>] {
        &self.body_attributes
    }

    fn mentions(&self, value: &[u8]) -> bool {
        let of_costs = self.cost_overrides.iter().map(|entry| &entry.when);
        self.when.iter().chain(&self.unless).chain(of_costs).any(|it| it.mentions(value))
            || self.override_index.mentions(value)
    }
}

impl Limit {
    /// Whose counter the request is charged to, and its budget. `None` if the limit does not apply.
    pub fn applied_to(&self, request: &Request) -> Result<Option<(Identity, Budget)>, Fault> {
        Ok(self.applied_in(&Reading::literal(request))?.map(|it| (it.identity, it.budget)))
    }

    pub(crate) fn applied_in(&self, reading: &Reading) -> Result<Option<Applied>, Fault> {
        let holds = |condition: &Option<Condition>| {
            condition.as_ref().map(|it| it.holds_in(reading)).transpose()
        };
        if holds(&self.when)? == Some(false) || holds(&self.unless)? == Some(true) {
            return Ok(None);
        }
        // Before the identity, so that an unlimited request is not refused for lacking one.
        let (Quota::Units(quota), burst) = self.quota_for(reading)? else { return Ok(None) };
        let identity = match (reading.identity(&self.by), self.on_missing) {
            (Err(Fault::Missing(_)), OnMissing::Shared) => Identity::default(),
            (Err(Fault::Missing(_)), OnMissing::Skip) => return Ok(None),
            (identity, _) => identity?,
        };
        let price = self.price_in(reading)?;
        let terms = if self.algorithm == Algorithm::FixedWindow {
            let anchor = stated(reading, &self.anchor_from, calendar::parse_time)?;
            Terms::Anchor(anchor.unwrap_or(self.anchor))
        } else {
            Terms::None
        };
        let budget = Budget { cost: price.units, ..self.budget(quota, burst) };
        let fixed_cost = if price.is_metered { 0 } else { price.units };
        Ok(Some(Applied { identity, budget, terms, is_metered: price.is_metered, fixed_cost }))
    }

    /// The quota and the burst of the request's budget, whether or not the limit applies to it.
    pub fn quota_of(&self, request: &Request) -> Result<(Quota, Option<u64>), Fault> {
        self.quota_for(&Reading::literal(request))
    }

    /// Every attribute of the request that the limit may read.
    pub fn attributes(&self) -> Vec<&Rc<Attribute>> {
        let mut all: Vec<_> = self.by.iter().chain(&self.quota_from).collect();
        let of_quotas = self.overrides.iter().map(|entry| &entry.when);
        let of_costs = self.cost_overrides.iter().map(|entry| &entry.when);
        for condition in self.when.iter().chain(&self.unless).chain(of_quotas).chain(of_costs) {
            all.extend(condition.attributes());
        }
        all.extend(&self.anchor_from);
        all.extend(self.metering.as_ref().and_then(|metering| metering.reserve.as_ref()));
        all.extend(self.ban.as_ref().and_then(|ban| ban.by.as_deref()).unwrap_or_default());
        all
    }

    /// The budget under a quota and a burst. A quota of 0 blocks, whatever the burst.
    pub fn budget(&self, quota: u64, burst: Option<u64>) -> Budget {
        let capacity = if quota == 0 { 0 } else { burst.unwrap_or(quota) };
        Budget { algorithm: self.algorithm, quota, capacity, window: self.window, cost: self.cost }
    }

    /// Whether units can return before their time.
    pub fn gives_back(&self) -> bool {
        self.is_reset
            || !self.refund_on.is_empty()
            || !self.usage().is_empty()
            || self.algorithm == Algorithm::Concurrency
    }

    /// The quota and the burst. An override wins over `quota_from`, which wins over `quota`.
    fn quota_for(&self, reading: &Reading) -> Result<(Quota, Option<u64>), Fault> {
        if let Some(entry) = self.override_index.first_match(&self.overrides, reading)? {
            return Ok((entry.quota, entry.burst));
        }
        let stated = stated(reading, &self.quota_from, |value| {
            if value.eq_ignore_ascii_case(b"unlimited") {
                return Some(Quota::Unlimited);
            }
            let units =
                parse::<f64>(value).filter(|units| *units >= 0.0 && units.fract() == 0.0)?;
            Some(Quota::Units((units as u64).min(self.algorithm.max_quota(self.window))))
        })?;
        Ok((stated.unwrap_or(self.quota), self.burst))
    }
}

/// What the request states in an attribute that has a default. `None` if it is absent or invalid.
pub(super) fn stated<T>(
    reading: &Reading,
    attribute: &Option<Rc<Attribute>>,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<Option<T>, Fault> {
    match attribute.as_ref().map(|attribute| reading.value(attribute)) {
        Some(Ok(Some(value))) => Ok(parse(&value)),
        Some(Err(Fault::NeedsBody)) => Err(Fault::NeedsBody),
        _ => Ok(None),
    }
}
