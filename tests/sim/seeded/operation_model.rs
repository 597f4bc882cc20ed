//! What may happen to a keyed request, given the others with its key or its business id.

use std::rc::Rc;

use onceward::Millis;

use crate::proxy::{Failure, Grpc, Moment, Story, Trip, Upstream};

/// The headers that make two requests one operation. The second repeats the body's business id.
const KEY: [&str; 2] = ["user", "idempotency-key"];
const ID: [&str; 2] = ["user", "id"];

/// What a history allows for, beyond what its requests did.
#[derive(Clone, Copy, Debug)]
pub struct Excuses {
    pub max_response: usize,
    pub lease: Millis,
    /// How long a write may take that no client waits for.
    pub lag: Millis,
    /// The store or `max_buffered` may fill up.
    pub is_cramped: bool,
    /// A thread stood still for longer than a lease.
    pub has_stalled: bool,
    pub is_store_failing: bool,
    pub has_latch: bool,
}

pub struct Model {
    pub trips: Vec<Rc<Trip>>,
    pub excuses: Excuses,
}

/// The defaults of `unknown_on`.
fn is_inconclusive(trip: &Trip) -> bool {
    let handler = &trip.plan.handler;
    let is_status_lost = handler.grpc == Some(Grpc::InTrailers) && !trip.story().is_downloaded;
    trip.story().answered.is_none()
        || is_status_lost
        || (handler.status == 503 && !handler.has_retry_after)
}

/// Whether Envoy's facts leave open that a request which did not run was sent.
fn is_in_doubt(trip: &Trip) -> bool {
    let story = trip.story();
    let has_reached_router = story.admitted.is_some() && !story.is_detached;
    match trip.plan.upstream {
        Upstream::Ip => false,
        Upstream::UnixSocket => has_reached_router && story.response.details != "no_connection",
        Upstream::Unknown => !story.is_detached && !story.response.details.starts_with("onceward"),
    }
}

/// When the upstream's answer freed the operation, by the defaults of `release_on`.
fn freed(trip: &Trip, by: [&str; 2]) -> Option<Moment> {
    let status = trip.plan.handler.status;
    let frees = if by == ID { status >= 300 } else { matches!(status, 401 | 429 | 500..) };
    trip.story().answered.filter(|_| frees && !is_inconclusive(trip))
}

impl Model {
    pub fn check(&self) {
        for trip in &self.trips {
            self.check_at_most_once(trip);
            if trip.story().response.is_whole {
                assert!(self.is_justified(trip), "{:?}{trip:?}{:?}", self.excuses, self.kin(trip));
            }
        }
    }

    /// Promise 1.
    fn check_at_most_once(&self, trip: &Trip) {
        let Story { admitted, has_run: true, .. } = *trip.story() else { return };
        for (by, earlier) in self.kin(trip) {
            if earlier.story().has_run && earlier.story().admitted < admitted {
                let freed = freed(earlier, by);
                assert!(freed.is_some() && freed < admitted, "ran twice: {earlier:?}{trip:?}");
            }
        }
    }

    /// Every answer needs its cause, so a key that is stuck or an answer that is lost shows too.
    fn is_justified(&self, trip: &Trip) -> bool {
        let (story, excuses) = (trip.story(), self.excuses);
        let (response, kin) = (&story.response, self.kin(trip));
        let any = |test: &dyn Fn(&Trip) -> bool| kin.iter().any(|(_, other)| test(other));
        let holders = || {
            kin.iter().filter(|(by, other)| other.story().has_run && freed(other, *by).is_none())
        };
        let is_answer_of = |other: &Trip| {
            response.number("x-run") == Some(other.id.into())
                && response.body == other.answer().body
        };
        let is_copy_of = |other: &Trip| !is_inconclusive(other) && is_answer_of(other);
        let is_shaky = excuses.has_stalled || excuses.is_store_failing;
        match response.verdict() {
            "via_upstream" => is_answer_of(trip),
            "detached" if response.status() == 504 && trip.plan.timeout.is_some() => true,
            "detached" => story.answered.is_none() || is_answer_of(trip),
            "replayed" => holders().any(|(by, first)| {
                *by == KEY
                    && is_copy_of(first)
                    && response.status() == first.plan.handler.status
                    && response.header("idempotent-replayed") == Some("true")
                    && (first.plan.body == trip.plan.body || !first.story().is_uploaded)
            }),
            "deduplicated" => {
                response.status() == 200 && holders().any(|(by, it)| *by == ID && is_copy_of(it))
            }
            "idempotency-key-reused" => {
                holders().any(|(by, first)| *by == KEY && first.plan.body != trip.plan.body)
            }
            "idempotency-in-progress" => {
                excuses.is_store_failing || any(&|other| self.may_be_running(other, story.arrived))
            }
            "idempotency-outcome-unknown" => {
                (story.is_detached && trip.plan.handler.failure == Some(Failure::ResetHalfway))
                    || holders().any(|(_, first)| is_inconclusive(first))
                    || any(&|other| other.story().is_orphaned)
                    || any(&|other| !other.story().has_run && is_in_doubt(other))
                    || (is_shaky && !kin.is_empty())
            }
            "idempotency-response-unavailable" => holders().any(|(_, first)| {
                !is_inconclusive(first)
                    && (excuses.is_cramped
                        || first.plan.handler.grpc.is_some()
                        || first.plan.handler.size > excuses.max_response
                        || !first.story().is_downloaded)
            }),
            "store-unavailable" => excuses.is_cramped || excuses.is_store_failing,
            "latch-missing" => !excuses.has_latch,
            "attribute-invalid" => !trip.plan.upload.has_length(),
            "rate-limited" => story.admitted.is_none(),
            "options" => false,
            envoys_own => !envoys_own.contains('-'),
        }
    }

    /// A client that has the upstream's answer must find the operation ended.
    fn may_be_running(&self, trip: &Trip, since: Moment) -> bool {
        let story = trip.story();
        let ended = story.ended.max(story.returned).unwrap();
        let is_told = story.response.is_whole && story.response.details != "response_timeout";
        match (story.is_orphaned, is_told) {
            (true, _) if story.is_detached => true,
            (true, _) => {
                // The first retry after the lease starts a grace of the same length.
                let span = self.excuses.lease + self.excuses.lag;
                let has_ended_grace = |retry: &Rc<Trip>| {
                    let its = retry.story();
                    KEY.iter().all(|name| retry.plan.value(name) == trip.plan.value(name))
                        && its.response.verdict() == "idempotency-in-progress"
                        && its.arrived.at > ended.at + span
                        && its.ended.unwrap().at + span < since.at
                };
                trip.plan.value(ID[1]).is_some() || !self.trips.iter().any(has_ended_grace)
            }
            (_, true) if story.ended > story.returned => since < ended,
            _ => since.at <= ended.at + self.excuses.lag || self.excuses.has_stalled,
        }
    }

    /// The requests for the same operation that began before this one ended.
    fn kin(&self, trip: &Trip) -> Vec<([&'static str; 2], &Trip)> {
        let story = trip.story();
        let end = story.ended.max(story.admitted);
        let earlier = self.trips.iter().filter(|it| Some(it.story().arrived) < end);
        let pairs =
            earlier.filter(|it| it.id != trip.id).flat_map(|it| [(KEY, &**it), (ID, &**it)]);
        let is_shared = |name, other: &Trip| {
            trip.plan.headers.get(name).is_some_and(|it| other.plan.headers.get(name) == Some(it))
        };
        pairs.filter(|(by, other)| is_shared(by[1], other) && is_shared(by[0], other)).collect()
    }
}
