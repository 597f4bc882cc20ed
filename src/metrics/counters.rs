//! The counter for each outcome. Their names and labels are released: dashboards depend on them.

use crate::config::Route;
use crate::decision::{NoId, OperationOutcome, RouteOutcome};
use crate::idempotency::Unopened;
use crate::policy::Failure;
use crate::reply::Reason;

/// Defines a counter by its name and labels, and returns its id.
type Define<'a> = &'a dyn Fn(&str, &[(&str, &str)]) -> u32;

/// What cannot happen on a route has no counter.
#[derive(Default)]
pub(super) struct RouteCounters {
    allowed: Option<u32>,
    refused: Vec<(Reason, u32)>,
    pub keyed: Option<KeyedCounters>,
    pub relay_bypassed: Option<u32>,
    missing_id: Option<u32>,
    unreadable_id: Option<u32>,
}

/// For a route with `idempotency` or `dedupe`.
pub(super) struct KeyedCounters {
    replayed: u32,
    deduplicated: u32,
    stored: u32,
    released: u32,
    unknown: u32,
    unreplayable: u32,
    pub undetached: u32,
}

impl RouteCounters {
    /// `has_bans` is of the whole config, as a respelled path meets the limits of other routes.
    pub(super) fn define(route: &Route, has_bans: bool, define: Define) -> Self {
        if !route.is_keyed() && route.limits.is_empty() && route.resets.is_empty() {
            return Self::default();
        }
        let label = ("route", route.name.as_str());
        let requests = |outcome: RouteOutcome| {
            define("route_requests_total", &[label, ("outcome", outcome.label())])
        };
        let operations = |outcome| define("operations_total", &[label, ("outcome", outcome)]);
        let reasons = Reason::ALL.into_iter().filter(|reason| match reason {
            Reason::Banned => has_bans,
            _ => route.is_keyed() || !reason.is_about_a_key(),
        });
        let unidentified = |cause| {
            route.dedupe.is_some().then(|| define("unidentified_total", &[label, ("cause", cause)]))
        };
        let uses_relay = route.detach_rules().any(|rule| rule.follows_route);
        Self {
            relay_bypassed: uses_relay.then(|| define("relay_bypassed_total", &[label])),
            missing_id: unidentified("missing"),
            unreadable_id: unidentified("unreadable"),
            allowed: Some(requests(RouteOutcome::Allowed)),
            refused: reasons
                .map(|reason| (reason, requests(RouteOutcome::Refused(reason))))
                .collect(),
            keyed: route.is_keyed().then(|| KeyedCounters {
                replayed: requests(RouteOutcome::Replayed),
                deduplicated: requests(RouteOutcome::Deduplicated),
                stored: operations("stored"),
                released: operations("released"),
                unknown: operations("unknown"),
                unreplayable: operations("unreplayable"),
                undetached: define("undetached_total", &[label]),
            }),
        }
    }

    pub(super) fn of_no_id(&self, cause: NoId) -> Option<u32> {
        match cause {
            NoId::Missing => self.missing_id,
            NoId::Unreadable => self.unreadable_id,
        }
    }

    pub(super) fn of_request(&self, outcome: RouteOutcome) -> Option<u32> {
        match outcome {
            RouteOutcome::Allowed => self.allowed,
            RouteOutcome::Replayed => Some(self.keyed.as_ref()?.replayed),
            RouteOutcome::Deduplicated => Some(self.keyed.as_ref()?.deduplicated),
            RouteOutcome::Refused(reason) => {
                self.refused.iter().find(|(it, _)| *it == reason).map(|(_, counter)| *counter)
            }
        }
    }
}

impl KeyedCounters {
    pub(super) fn of_operation(&self, outcome: OperationOutcome) -> u32 {
        match outcome {
            OperationOutcome::Stored => self.stored,
            OperationOutcome::Released => self.released,
            OperationOutcome::Unknown => self.unknown,
            OperationOutcome::Unreplayable => self.unreplayable,
        }
    }
}

pub(super) struct FailureCounters {
    unreachable: u32,
    full: u32,
    error: u32,
    pub max_buffered: u32,
    unknown_key: u32,
    broken_seal: u32,
}

impl FailureCounters {
    pub(super) fn define(define: Define) -> Self {
        let failures = |cause| define("store_failures_total", &[("cause", cause)]);
        Self {
            unreachable: failures("unreachable"),
            full: failures("full"),
            error: failures("error"),
            max_buffered: failures("max-buffered"),
            unknown_key: failures("unknown-key"),
            broken_seal: failures("broken-seal"),
        }
    }

    pub(super) fn of_unopened(&self, why: Unopened) -> u32 {
        match why {
            Unopened::UnknownKey => self.unknown_key,
            Unopened::BrokenSeal => self.broken_seal,
        }
    }

    pub(super) fn of(&self, failure: Failure) -> u32 {
        match failure {
            Failure::Unreachable => self.unreachable,
            Failure::Full => self.full,
            Failure::Error => self.error,
        }
    }
}
