//! The limits that apply to one request, and where each stands.

use super::flow::store_unavailable;
use crate::Millis;
use crate::rate_limit::{Budget, Limit, LimitStatus, headers};
use crate::reply::{Problem, Reason};
use crate::request::Identity;
use crate::store::{Action, Charge, OnFailure, Place};

#[derive(Default)]
pub struct Tally<'a> {
    pub lines: Vec<Line<'a>>,
    /// The counters that a successful answer clears.
    pub resets: Vec<Line<'a>>,
    pub counted_at: Option<Millis>,
}

pub struct Line<'a> {
    pub limit: &'a Limit,
    pub identity: Identity,
    pub budget: Budget,
    pub action: Action,
    pub place: Place,
    /// Unknown where the store failed.
    pub standing: Option<LimitStatus>,
    pub is_charged: bool,
}

impl<'a> Line<'a> {
    pub fn new(limit: &'a Limit, identity: Identity, budget: Budget, action: Action) -> Self {
        Self {
            limit,
            identity,
            budget,
            action,
            place: Place::Primary,
            standing: budget.blocked(),
            is_charged: false,
        }
    }

    /// Whether both draw on one counter.
    pub fn is_same(&self, other: &Self) -> bool {
        self.limit.index == other.limit.index && self.identity == other.identity
    }

    pub fn charge(&self, action: Action) -> Charge<'_> {
        Charge { limit: self.limit, identity: &self.identity, budget: self.budget, action }
    }

    /// How long until the request fits, if this limit refuses it.
    pub fn refuses(&self) -> Option<Millis> {
        self.standing
            .filter(|standing| self.action == Action::Spend && !standing.fits())
            .map(|standing| standing.wait)
    }

    pub fn denies(&self) -> bool {
        self.action == Action::Spend
            && self.standing.is_none()
            && self.limit.on_store_failure == OnFailure::Deny
    }

    pub fn refund(&self) -> Option<Action> {
        self.standing.filter(|_| self.is_charged).map(|standing| Action::Refund(standing.at))
    }
}

impl Tally<'_> {
    pub fn is_counted(&self) -> bool {
        self.counted_at.is_some()
    }

    pub fn has_resets(&self) -> bool {
        !self.resets.is_empty()
    }

    pub fn refusal(&self) -> Option<Problem> {
        let Some(wait) = self.lines.iter().filter_map(Line::refuses).max() else {
            return self.lines.iter().any(Line::denies).then(store_unavailable);
        };
        let mut violated = Vec::new();
        for line in self.lines.iter().filter(|line| line.refuses().is_some()) {
            // A request can draw on several counters of one limit.
            if !violated.contains(&line.limit.name) {
                violated.push(line.limit.name.clone());
            }
        }
        let detail =
            ["Try again in ", itoa::Buffer::new().format(headers::seconds(wait)), " s."].concat();
        Some(Problem { violated, ..Reason::RateLimited.because(detail).retry_after(wait) })
    }

    /// The refusing limit with the longest wait, that wait, and how long all refusing limits would hold a request.
    pub fn obstacle(&self) -> Option<(&Line<'_>, Millis, Millis)> {
        let refusing = || self.lines.iter().filter_map(|line| Some((line, line.refuses()?)));
        let patience =
            |line: &Line| if line.budget.blocked().is_some() { 0 } else { line.limit.max_delay };
        let patience = refusing().map(|(line, _)| patience(line)).min()?;
        refusing().max_by_key(|(_, wait)| *wait).map(|(line, wait)| (line, wait, patience))
    }
}
