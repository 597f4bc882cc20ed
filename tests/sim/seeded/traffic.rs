//! Requests that reserve units and end in every way, and what each must cost in the end.

use fastrand::Rng;
use onceward::Millis;
use serde_json::{Value, json};

use super::{one_in, pick};
use crate::proxy::{DETACH_TIMEOUT, Failure, Framing, Moment, Plan, Trip};

/// The status in a limit's `refund_on`.
pub const REFUNDED: u16 = 400;
/// The status in its `pause_on`.
pub const PAUSING: u16 = 429;
/// The `default` of its cost.
pub const DEFAULT: u64 = 4;

/// Where a limit reads the use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meter {
    Header,
    Body,
}

impl Meter {
    pub fn cost(self) -> Value {
        let settle = if self == Self::Header { "in_header" } else { "in_body" };
        json!({ "reserve": "most", "default": DEFAULT, "settle": settle })
    }
}

pub fn config(limits: &[Value]) -> Value {
    let mut attributes = json!({
        "in_header": { "response_header": "used" }, "in_body": { "response_body": "/used" },
    });
    for name in ["user", "org", "most", "anchor", "probe"] {
        attributes[name] = json!({ "header": name });
    }
    let detach = json!({ "envoy_cluster": "detach", "timeout": format!("{DETACH_TIMEOUT}ms") });
    json!({
        "attributes": attributes,
        "store": { "max_memory": "1MiB" },
        "limits": limits,
        "routes": [{ "match": "/detached", "idempotency": { "scope": [], "detach": detach } }],
    })
}

/// When things happen to a request, if they do.
pub struct Timing {
    /// From its admission to the response's headers.
    pub delay: Millis,
    /// Before each of three chunks.
    pub gap: Millis,
    /// From its arrival to a hang-up or a timeout.
    pub patience: Millis,
}

pub fn request(rng: &mut Rng, Timing { delay, gap, patience }: Timing) -> Plan {
    let mut plan = match rng.u32(..6) {
        0 => Plan::new("POST /detached").key(&rng.u64(..).to_string()),
        _ => Plan { timeout: one_in(rng, 12).then_some(patience), ..Plan::new("POST /") },
    };
    if plan.timeout.is_none() && one_in(rng, 4) {
        plan.leaves = Some(patience);
    }
    plan = plan
        .answered(pick(rng, &[200, 200, 200, 200, 200, REFUNDED, PAUSING, PAUSING, 500]), delay);
    if !one_in(rng, 6) {
        plan = plan.header("most", &pick(rng, &[0, 1, 2, 3, 6, 6, 9, 30]).to_string());
    }
    if !one_in(rng, 4) {
        plan = plan.answered_with("retry-after", pick(rng, &["0.5", "1", "2", "60"]));
    }
    if !one_in(rng, 5) {
        let used = pick(rng, &[0, 1, 2, 6, 12, 24]);
        plan = plan.answered_with("used", &used.to_string());
        plan = plan.reporting(&[used / 2, used / 2 + used / 4, used], gap);
    }
    let failures = [Failure::NoConnection, Failure::ResetBeforeAnswer, Failure::ResetHalfway];
    plan.handler.failure = one_in(rng, 6).then(|| pick(rng, &failures));
    plan.handler.download.framing =
        pick(rng, &[Framing::Http1, Framing::Http2, Framing::Chunked, Framing::Trailers]);
    plan
}

pub fn reservation(trip: &Trip) -> u64 {
    trip.plan.value("most").map_or(DEFAULT, |most| most.parse::<u64>().unwrap().max(1))
}

/// The pause that the upstream's response asks for.
pub fn asked_pause(trip: &Trip) -> Option<Millis> {
    let handler = &trip.plan.handler;
    let seconds = str::from_utf8(handler.headers.get("retry-after")?).unwrap();
    let is_pausing = handler.status == PAUSING && trip.story().answered.is_some();
    is_pausing.then(|| (seconds.parse::<f64>().unwrap() * 1000.0) as Millis)
}

/// When an admitted request is over for the upstream.
pub fn end_of(trip: &Trip) -> Moment {
    trip.story().returned.or(trip.story().ended).unwrap()
}

/// How an admitted request has ended, in a few words.
pub fn ending(trip: &Trip) -> &'static str {
    let story = trip.story();
    match story.response.verdict() {
        _ if story.is_orphaned => "orphaned",
        _ if story.is_detached && !story.response.is_whole => "detached and left",
        _ if story.is_detached => "detached",
        _ if story.response.is_whole => story.response.verdict(),
        _ if story.answered.is_some() => "broken off",
        _ => "left early",
    }
}

pub const ENDINGS: [&str; 8] = [
    "via_upstream",
    "detached",
    "detached and left",
    "broken off",
    "left early",
    "no_connection",
    "upstream_reset",
    "response_timeout",
];

pub const UNSETTLED: &str = "a 2xx with no use";
pub const SETTLEMENTS: [&str; 6] = [
    "refunded",
    "used less",
    "used more",
    UNSETTLED,
    "cut short after using more",
    "the reservation stands",
];

/// The final charge of an admitted request and the reason for it, by the table in docs/limits.md.
pub fn final_charge(trip: &Trip, meter: Meter, refunds: bool) -> (u64, &'static str) {
    let (story, handler, reserved) = (trip.story(), &trip.plan.handler, reservation(trip));
    let number = |text: &str| text.trim().parse::<u64>().unwrap();
    let (reported, is_whole) = if meter == Meter::Header {
        (handler.headers.get("used").map(|it| number(str::from_utf8(it).unwrap())), true)
    } else {
        let body = if story.is_detached { trip.answer().body } else { story.response.body.clone() };
        let body = String::from_utf8(body).unwrap();
        let last = body.split_inclusive("\n\n").filter_map(|it| it.strip_suffix("}\n\n")).last();
        let reported = last.map(|event| number(event.rsplit_once(':').unwrap().1));
        (reported, story.is_detached || story.response.is_whole)
    };
    match reported {
        _ if story.answered.is_none() => (reserved, "the reservation stands"),
        _ if refunds && handler.status == REFUNDED => (0, "refunded"),
        Some(used) if is_whole => (used, if used > reserved { "used more" } else { "used less" }),
        Some(used) if used > reserved => (used, "cut short after using more"),
        None if is_whole && handler.status == 200 => (reserved.max(DEFAULT), UNSETTLED),
        _ => (reserved, "the reservation stands"),
    }
}
