//! An operator's orders, racing retries and late finishers. The operator is careless: orders go out
//! whatever state was shown, and long after it was shown.

use std::rc::Rc;

use fastrand::Rng;
use onceward::Millis;
use onceward::operator::{RecordAction, RecordAnswer, RecordView};
use serde_json::json;

use super::{Census, for_seeds, one_in, pick};
use crate::proxy::{Failure, HOUR, Plan, Redis, SECOND, Setup, Sim, Story, Trip, door};

const LEASE: Millis = SECOND;
const KEYS: [&str; 4] = ["a", "b", "c", "d"];
const RESOLVED: &str = "by the operator";
const REACHED: [&str; 9] = [
    "released",
    "released by force",
    "resolved",
    "erased",
    "refused",
    "refused for a new owner",
    "ran after a release",
    "finished after a release",
    "replayed as resolved",
];

#[test]
fn no_order_causes_an_unasked_run_on_shared_data() {
    for_seeds(60, &REACHED, |rng, census| history(rng, None, census));
}

#[test]
fn no_order_causes_an_unasked_run_on_redis_with_lost_and_late_calls() {
    let redis = Redis::start();
    for_seeds(20, &REACHED, |rng, census| history(rng, Some(redis.clone()), census));
}

/// An order, with what the operator had been shown.
struct Given {
    key: &'static str,
    seen: RecordView,
    name: &'static str,
    trip: Rc<Trip>,
}

fn history(rng: &mut Rng, redis: Option<Rc<Redis>>, census: &mut Census) {
    let is_calm = one_in(rng, 3);
    let config = json!({
        "store": { "redis": redis.is_some().then(|| json!({ "envoy_cluster": "redis_bridge" })) },
        "idempotency": { "scope": [], "ttl": "1h", "lease": format!("{LEASE}ms"), "wait": pick(rng, &["0s", "300ms"]) },
        "routes": [{ "match": "/detached", "idempotency": { "detach": { "envoy_cluster": "detach" } } }],
    });
    let mishaps = if redis.is_some() && !is_calm { 0.05 } else { 0.0 };
    let setup = Setup { seed: rng.u64(..), has_door: true, mishaps, redis, ..Setup::default() };
    let sim = Sim::with(&config, setup);
    let (mut shown, mut given, response) = (Vec::new(), Vec::new(), door::stored(RESOLVED));
    for _ in 0..150 {
        let key = pick(rng, &KEYS);
        let look = door::on_key(
            key,
            0,
            pick(rng, &[RecordAction::Show, RecordAction::Grace { lease: LEASE }]),
        );
        shown.push((key, sim.start(&sim.to_door(&look))));

        let (key, look) = pick(rng, &shown[shown.len().saturating_sub(8)..]);
        let seen = door::answer(&look.story().response).and_then(|answer| answer.record);
        if let Some(seen) = seen {
            let (name, action) = match rng.u32(..8) {
                0..4 => ("released", RecordAction::Release { was_done: false }),
                4 => ("released by force", RecordAction::Release { was_done: true }),
                5 => ("erased", RecordAction::Erase),
                _ => (
                    "resolved",
                    RecordAction::Resolve { ttl: HOUR, status: 201, response: &response },
                ),
            };
            let trip = sim.start(&sim.to_door(&door::on_key(key, seen.owner, action)));
            given.push(Given { key, seen, name, trip });
        }
        for _ in 0..rng.usize(..3) {
            sim.start(&attempt(key, sim.trips().len(), rng));
        }
        sim.run(pick(rng, &[0, 1, 3, 20, 400, 700]));
        let thread = rng.usize(..sim.setup.threads);
        match rng.u32(..30) {
            0 if !is_calm => sim.crash(thread),
            1..4 if !is_calm => sim.stall(thread, pick(rng, &[2, 3, 5]) * LEASE),
            _ => {}
        }
    }
    sim.settle();
    for key in KEYS {
        let orders: Vec<_> = given.iter().filter(|it| it.key == key).collect();
        check(&sim, key, &orders, is_calm, census);
    }
}

/// Its request id is the number of its trip, so that the operator is shown which try holds the key.
fn attempt(key: &str, number: usize, rng: &mut Rng) -> Plan {
    let path = if key < "c" { "POST /plain" } else { "POST /detached" };
    let plan =
        Plan::new(path).key(key).header("x-request-id", &number.to_string()).json(&json!({}));
    let mut plan =
        plan.answered(pick(rng, &[201, 201, 500, 502]), pick(rng, &[0, 2, 300, 3 * SECOND]));
    plan.handler.failure = one_in(rng, 3).then_some(Failure::ResetBeforeAnswer);
    plan
}

fn check(sim: &Sim, key: &str, orders: &[&Given], is_calm: bool, census: &mut Census) {
    let mut tries = sim.trips();
    tries.retain(|trip| trip.plan.value("idempotency-key") == Some(key));
    let names = |order: &Given, trip: &Trip| {
        order.seen.first.as_ref().is_some_and(|it| it.request_id == trip.id.to_string().as_bytes())
    };
    // An order with no answer may have been carried out.
    let may_have_changed = |order: &Given| answer_to(order).is_none_or(|it| it.is_changed);
    let releases_of = |trip: &Trip| -> Vec<&Given> {
        let is_release = |it: &Given| it.name.starts_with("released") && may_have_changed(it);
        orders.iter().copied().filter(|it| is_release(it) && names(it, trip)).collect()
    };

    let runs: Vec<_> = tries.iter().filter(|trip| trip.story().has_run).collect();
    let frees_itself =
        |trip: &Trip| trip.plan.handler.status == 500 && trip.plan.handler.failure.is_none();
    let unasked = runs.iter().filter(|trip| !frees_itself(trip) && releases_of(trip).is_empty());
    let unasked: Vec<_> = unasked.map(|trip| trip.id).collect();
    assert!(unasked.len() <= 1, "the tries {unasked:?} of {key} all ran, and none was released");

    for run in &runs {
        let Story { ended, response, .. } = &*run.story();
        for order in releases_of(run) {
            let released = order.trip.story().ended;
            census.count_if(
                runs.iter().any(|it| it.story().admitted > released),
                "ran after a release",
            );
            census.count_if(*ended > released && response.is_whole, "finished after a release");
            if is_calm {
                let handler = &run.plan.handler;
                let began = run.story().admitted.unwrap().at;
                assert!(
                    released.unwrap().at >= began + handler.delay,
                    "a running key was released"
                );
                let is_done = handler.status == 201 && handler.failure.is_none();
                assert!(!is_done || order.name == "released by force", "a done key was released");
            }
        }
    }
    for order in orders {
        let Some(answer) = answer_to(order) else { continue };
        let has_new_owner = answer.record.is_some_and(|it| it.owner != order.seen.owner);
        census.count(match (answer.is_changed, has_new_owner) {
            (true, _) => order.name,
            (false, true) => "refused for a new owner",
            (false, false) => "refused",
        });
    }
    for trip in tries.iter().filter(|trip| trip.story().response.body == RESOLVED.as_bytes()) {
        assert!(!trip.story().has_run);
        census.count("replayed as resolved");
    }
}

fn answer_to(order: &Given) -> Option<RecordAnswer> {
    door::answer(&order.trip.story().response)
}
