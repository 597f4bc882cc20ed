//! A limit as configured, and what it comes to for one request.

use std::rc::Rc;

use super::Budget;
use super::bucket::MAX_DEBT;
use super::overrides::OverrideIndex;
use crate::Millis;
use crate::headers::parse;
use crate::policy::{OnFailure, StatusSet};
use crate::request::{Attribute, Condition, Fault, Identity, LimitAttributes, Reading, Request};

/// The largest quota, burst or cost that a config may give.
pub const MAX_QUOTA: u64 = 1_000_000_000;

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
    pub window: Millis,
    pub quota: Quota,
    pub burst: Option<u64>,
    pub cost: u64,
    pub when: Option<Condition>,
    pub unless: Option<Condition>,
    pub on_missing: OnMissing,
    pub on_store_failure: OnFailure,
    pub overrides: Vec<Override>,
    pub quota_from: Option<Rc<Attribute>>,
    pub refund_on: StatusSet,
    /// Whether some route resets it.
    pub is_reset: bool,
    pub max_delay: Millis,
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

impl Algorithm {
    /// A bucket counts in token-milliseconds, which must stay exact in the doubles of Redis's Lua.
    pub fn max_quota(self, window: Millis) -> u64 {
        match self {
            Self::SlidingWindow => MAX_QUOTA,
            Self::TokenBucket => MAX_QUOTA.min(MAX_DEBT / window),
        }
    }

    /// Whether a limit may have a capacity other than its quota.
    pub(crate) fn has_burst(self) -> bool {
        match self {
            Self::SlidingWindow => false,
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
        self.when.iter().chain(&self.unless).any(|condition| condition.mentions(value))
            || self.override_index.mentions(value)
    }
}

impl Limit {
    /// Whose counter the request is charged to, and its budget. `None` if the limit does not apply.
    pub fn applied_to(&self, request: &Request) -> Result<Option<(Identity, Budget)>, Fault> {
        self.applied_in(&Reading::literal(request))
    }

    pub(crate) fn applied_in(
        &self,
        reading: &Reading,
    ) -> Result<Option<(Identity, Budget)>, Fault> {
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
        Ok(Some((identity, self.budget(quota, burst))))
    }

    /// The budget under a quota and a burst. A quota of 0 blocks, whatever the burst.
    pub fn budget(&self, quota: u64, burst: Option<u64>) -> Budget {
        let capacity = if quota == 0 { 0 } else { burst.unwrap_or(quota) };
        Budget { algorithm: self.algorithm, quota, capacity, window: self.window, cost: self.cost }
    }

    /// Whether a refund or a reset can return units before their time.
    pub fn gives_back(&self) -> bool {
        self.is_reset || !self.refund_on.is_empty()
    }

    /// The quota and the burst. An override wins over `quota_from`, which wins over `quota`.
    fn quota_for(&self, reading: &Reading) -> Result<(Quota, Option<u64>), Fault> {
        if let Some(entry) = self.override_index.first_match(&self.overrides, reading)? {
            return Ok((entry.quota, entry.burst));
        }
        let stated = match self.quota_from.as_ref().map(|attribute| reading.value(attribute)) {
            Some(Ok(Some(value))) if value.eq_ignore_ascii_case(b"unlimited") => {
                Some(Quota::Unlimited)
            }
            Some(Ok(Some(value))) => {
                let whole =
                    parse::<f64>(&value).filter(|units| *units >= 0.0 && units.fract() == 0.0);
                whole.map(|units| {
                    Quota::Units((units as u64).min(self.algorithm.max_quota(self.window)))
                })
            }
            Some(Err(Fault::NeedsBody)) => return Err(Fault::NeedsBody),
            _ => None,
        };
        Ok((stated.unwrap_or(self.quota), self.burst))
    }
}
