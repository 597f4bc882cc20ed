//! A limit as configured, and what it comes to for one request.

use std::rc::Rc;

use super::Budget;
use super::bucket::MAX_DEBT;
use super::overrides::OverrideIndex;
use crate::Millis;
use crate::headers::parse;
use crate::policy::OnFailure;
use crate::policy::StatusSet;
use crate::request::{Attribute, Condition, Fault, Identity, Reading, Request, Subject};

pub const MAX_QUOTA: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Limit {
    /// Its position in the config's list of all limits.
    pub index: usize,
    /// Identifies the counters, so they outlive every other change to the limit.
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    SlidingWindow,
    TokenBucket,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quota {
    Units(u64),
    Unlimited,
}

#[derive(Debug)]
pub struct Override {
    pub when: Condition,
    pub quota: Quota,
    pub burst: Option<u64>,
}

/// What to do with a request that lacks one of a limit's `by` attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnMissing {
    Shared,
    Skip,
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
}

impl Subject for Limit {
    fn by(&self) -> &[Rc<Attribute>] {
        &self.by
    }

    fn body_attributes(&self) -> &[Rc<Attribute>] {
        &self.body_attributes
    }

    fn names(&self, value: &[u8]) -> bool {
        self.when.iter().chain(&self.unless).any(|condition| condition.names(value))
            || self.override_index.names(value)
    }
}

impl Limit {
    /// Whose counter the request draws on and how much that holds; `None` if the limit does not apply.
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
        let (Quota::Units(quota), burst) = self.quota_for(reading)? else { return Ok(None) };
        let identity = match (reading.identity(&self.by), self.on_missing) {
            (Err(Fault::Missing(_)), OnMissing::Shared) => Identity::default(),
            (Err(Fault::Missing(_)), OnMissing::Skip) => return Ok(None),
            (identity, _) => identity?,
        };
        Ok(Some((identity, self.budget(quota, burst))))
    }

    pub fn budget(&self, quota: u64, burst: Option<u64>) -> Budget {
        let capacity = if quota == 0 { 0 } else { burst.unwrap_or(quota) };
        Budget { algorithm: self.algorithm, quota, capacity, window: self.window, cost: self.cost }
    }

    /// Whether units can come back before their time.
    pub fn gives_back(&self) -> bool {
        self.is_reset || !self.refund_on.is_empty()
    }

    fn quota_for(&self, reading: &Reading) -> Result<(Quota, Option<u64>), Fault> {
        if let Some(entry) = self.override_index.first_match(&self.overrides, reading)? {
            return Ok((entry.quota, entry.burst));
        }
        let stated = match self.quota_from.as_ref().map(|attribute| reading.value(attribute)) {
            Some(Ok(Some(value))) if value.eq_ignore_ascii_case(b"unlimited") => {
                Some(Quota::Unlimited)
            }
            Some(Ok(Some(value))) => {
                parse::<f64>(&value).filter(|units| *units >= 0.0 && units.fract() == 0.0).map(
                    |units| Quota::Units((units as u64).min(self.algorithm.max_quota(self.window))),
                )
            }
            Some(Err(Fault::NeedsBody)) => return Err(Fault::NeedsBody),
            _ => None,
        };
        Ok((stated.unwrap_or(self.quota), self.burst))
    }
}
