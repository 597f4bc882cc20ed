//! The counts of each limit, and of each of its callers.

use std::collections::HashMap;

use onceward::LimitOutcome;
use onceward::config::Config;
use onceward::rate_limit::Limit;
use onceward::request::Identity;
use serde::Serialize;
use siphasher::sip128::SipHasher13;

use super::demand::Demand;
use super::request::Line;
use super::verdict::Verdict;

pub(super) struct Tally {
    /// By the index of each limit.
    pub limits: Vec<OfLimit>,
}

#[derive(Default)]
pub(super) struct OfLimit {
    pub counts: Counts,
    pub callers: Vec<Caller>,
    /// By the hash of their identities, so that no credential is kept.
    positions: HashMap<u128, usize>,
}

pub(super) struct Caller {
    pub name: String,
    pub allowed: u64,
    pub refused: u64,
    pub demand: Demand,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Counts {
    pub allowed: u64,
    /// Of the allowed, those that had to wait.
    pub delayed: u64,
    /// With the banned, the paused, and those that a shadow limit would refuse.
    pub refused: u64,
    pub banned: u64,
    pub paused: u64,
}

#[derive(Clone, Copy)]
pub(super) struct CallerId {
    limit: usize,
    position: usize,
}

impl Tally {
    pub(super) fn new(config: &Config) -> Self {
        Self { limits: config.limits.iter().map(|_| OfLimit::default()).collect() }
    }

    /// A new caller gets its name from `line`.
    pub(super) fn caller<'a>(
        &mut self,
        limit: &Limit,
        identity: &Identity,
        line: impl FnOnce() -> Line<'a>,
    ) -> CallerId {
        let OfLimit { callers, positions, .. } = &mut self.limits[limit.index];
        let position = *positions.entry(hash(identity)).or_insert_with(|| {
            let (name, demand) = (name(limit, identity, &line()), Demand::default());
            callers.push(Caller { name, allowed: 0, refused: 0, demand });
            callers.len() - 1
        });
        CallerId { limit: limit.index, position }
    }

    pub(super) fn demand(&mut self, caller: CallerId) -> &mut Demand {
        &mut self.limits[caller.limit].callers[caller.position].demand
    }

    pub(super) fn reset(&mut self, limit: &Limit, identity: &Identity) {
        let OfLimit { callers, positions, .. } = &mut self.limits[limit.index];
        if let Some(position) = positions.get(&hash(identity)) {
            callers[*position].demand.reset();
        }
    }

    /// `callers` are those whose budgets the request drew on.
    pub(super) fn add_limits(&mut self, verdict: &Verdict, callers: &[CallerId]) {
        for decision in &verdict.limits {
            let limit = decision.index;
            let OfLimit { counts, callers: all, .. } = &mut self.limits[limit];
            let is_allowed = decision.outcome == LimitOutcome::Allowed;
            *(if is_allowed { &mut counts.allowed } else { &mut counts.refused }) += 1;
            match decision.outcome {
                LimitOutcome::Allowed if verdict.delay > 0 => counts.delayed += 1,
                LimitOutcome::Banned => counts.banned += 1,
                LimitOutcome::Paused => counts.paused += 1,
                _ => {}
            }
            for caller in callers.iter().filter(|caller| caller.limit == limit) {
                let caller = &mut all[caller.position];
                *(if is_allowed { &mut caller.allowed } else { &mut caller.refused }) += 1;
            }
        }
    }
}

fn hash(identity: &Identity) -> u128 {
    SipHasher13::new().hash(identity.as_bytes()).as_u128()
}

/// Such as `org=acme ip=10.0.0.7`.
fn name(limit: &Limit, identity: &Identity, line: &Line) -> String {
    let mut rest = identity.as_bytes();
    if rest.is_empty() {
        let names: Vec<_> = limit.by.iter().map(|it| it.name.as_str()).collect();
        return if names.is_empty() {
            "(everyone)".into()
        } else {
            format!("(no {})", names.join(" or "))
        };
    }
    let mut next_part = || {
        let (length, tail) = rest.split_first_chunk()?;
        let part;
        (part, rest) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(part)
    };
    let parts = limit.by.iter().filter_map(|attribute| {
        Some(format!("{}={}", attribute.name, line.shown(attribute, next_part()?, next_part()?)))
    });
    parts.collect::<Vec<_>>().join(" ")
}
