//! The operator's orders over time: lapsed leases, late finishers and late orders.

use onceward::operator::{
    CounterOrder, Order, Part, RecordAction, RecordAnswer, RecordView, State,
};
use serde_json::{Value, json};

use super::keys::{keyed, pay};
use super::leases::with_redis;
use crate::proxy::{HOUR, MINUTE, Mishap, Plan, Redis, SECOND, Setup, Sim, door};

const RELEASE: RecordAction = RecordAction::Release { was_done: false };
const GRACE: RecordAction = RecordAction::Grace { lease: 10 * SECOND };

fn on_both_stores(config: Value) -> [Sim; 2] {
    let setup = |redis| Setup { has_door: true, redis, ..Setup::default() };
    let on_redis = Sim::with(&with_redis(config.clone()), setup(Some(Redis::start())));
    on_redis.ask(&pay().key("loads-the-scripts"));
    [Sim::with(&config, setup(None)), on_redis]
}

fn order(sim: &Sim, owner: u64, action: RecordAction) -> RecordAnswer {
    door::answer(&sim.ask(&sim.to_door(&door::on_key("k", owner, action)))).unwrap()
}

fn show(sim: &Sim) -> RecordView {
    order(sim, 0, RecordAction::Show).record.unwrap()
}

fn resolve(sim: &Sim, owner: u64) -> bool {
    let response = &door::stored("resolved");
    order(sim, owner, RecordAction::Resolve { ttl: HOUR, status: 202, response }).is_changed
}

#[test]
fn a_lapsed_lease_gets_its_grace_before_any_order() {
    for sim in on_both_stores(keyed(json!({}))) {
        sim.start(&pay().on(0).answered(201, HOUR));
        sim.run(SECOND);
        sim.crash(0);
        sim.run(MINUTE);
        let RecordView { owner, state, .. } = show(&sim);
        assert_eq!(state, State::Lapsed);
        for _ in 0..2 {
            assert!(!order(&sim, owner, RELEASE).is_changed && !resolve(&sim, owner));
            assert_eq!(order(&sim, owner, GRACE).record.unwrap().state, State::Lapsed);
            sim.run(6 * SECOND);
        }
        assert!(order(&sim, owner, RELEASE).is_changed);
        assert_eq!(sim.ask(&pay()).verdict(), "via_upstream");
    }
}

#[test]
fn an_owner_that_renews_within_the_grace_keeps_its_key() {
    for sim in on_both_stores(keyed(json!({}))) {
        sim.start(&pay().on(0).answered(201, HOUR));
        sim.run(SECOND);
        sim.stall(0, 20 * SECOND);
        sim.run(15 * SECOND);
        let owner = order(&sim, 0, GRACE).record.unwrap().owner;
        sim.run(MINUTE);
        let refused = order(&sim, owner, RELEASE);
        assert_eq!((refused.is_changed, refused.record.unwrap().state), (false, State::Running));
    }
}

#[test]
fn a_late_finisher_neither_frees_nor_replaces_a_resolved_key() {
    for status in [201, 500] {
        for sim in on_both_stores(keyed(json!({}))) {
            sim.start(&pay().on(0).answered(status, 5 * SECOND));
            sim.run(SECOND);
            sim.stall(0, MINUTE);
            sim.run(15 * SECOND);
            let owner = order(&sim, 0, GRACE).record.unwrap().owner;
            sim.run(15 * SECOND);
            assert!(resolve(&sim, owner));
            sim.settle();
            let replay = sim.ask(&pay().json(&json!({ "any": "body" })));
            assert_eq!((replay.status(), &replay.body[..]), (202, &b"resolved"[..]));
        }
    }
}

#[test]
fn a_key_that_is_resolved_just_before_it_expires_is_kept_for_its_retry() {
    for sim in on_both_stores(keyed(json!({ "ttl": "1h" }))) {
        sim.ask(&pay().answered(502, 0));
        sim.skip(HOUR - MINUTE);
        let seen = show(&sim);
        assert!((MINUTE - SECOND..=MINUTE).contains(&seen.expires_in));
        assert!(resolve(&sim, seen.owner));
        sim.skip(HOUR - MINUTE);
        assert_eq!(sim.ask(&pay()).verdict(), "replayed");
    }
}

#[test]
fn erasing_keeps_the_key_for_exactly_its_ttl() {
    for sim in on_both_stores(keyed(json!({ "ttl": "1h" }))) {
        sim.ask(&pay());
        sim.skip(HOUR / 2);
        assert!(order(&sim, show(&sim).owner, RecordAction::Erase).is_changed);
        sim.skip(HOUR / 2 - SECOND);
        assert_eq!(sim.ask(&pay()).verdict(), "idempotency-response-unavailable");
        sim.skip(2 * SECOND);
        assert_eq!(sim.ask(&pay()).verdict(), "via_upstream");
    }
}

#[test]
fn a_release_that_reaches_redis_late_spares_the_next_owner() {
    let [_, sim] = on_both_stores(keyed(json!({})));
    let lost = pay().answered(502, 0);
    sim.ask(&lost);
    let owner = show(&sim).owner;
    // The look before the change is prompt.
    sim.mishaps.borrow_mut().extend([None, Some(Mishap::Late(10 * SECOND))]);
    assert_eq!(sim.ask(&sim.to_door(&door::on_key("k", owner, RELEASE))).status(), 503);
    sim.run(2 * SECOND);
    assert!(order(&sim, owner, RELEASE).is_changed);
    assert_eq!(sim.ask(&lost).verdict(), "via_upstream");
    sim.run(MINUTE);
    assert_eq!(sim.ask(&pay()).verdict(), "idempotency-outcome-unknown");
}

#[test]
fn an_order_with_extreme_numbers_is_refused_or_answered() {
    let limit = |name, algorithm| json!({ "name": name, "algorithm": algorithm, "quota": 5, "window": "1mo" });
    let mut config = keyed(json!({}));
    config["limits"] = json!([
        limit("w", "sliding_window"),
        limit("b", "token_bucket"),
        limit("f", "fixed_window")
    ]);
    for sim in on_both_stores(config) {
        sim.ask(&pay().answered(502, 0));
        let owner = show(&sim).owner;
        let status = |order: Order| sim.ask(&sim.to_door(&order)).status();
        for action in [
            RecordAction::Grace { lease: u64::MAX },
            RecordAction::Resolve { ttl: u64::MAX, status: 200, response: &[0] },
            RecordAction::Resolve { ttl: HOUR, status: 100, response: &[0] },
            RecordAction::Resolve { ttl: HOUR, status: 200, response: b"\x01a\x02\r\n\0" },
            RecordAction::Resolve { ttl: HOUR, status: 200, response: &[] },
        ] {
            assert_eq!(status(door::on_key("k", owner, action)), 400, "{action:?}");
        }
        for limit in ["w", "b", "f"] {
            for (quota, capacity, anchor, expected) in [
                (1, 1000, 0, 200),
                (0, 1, 0, 400),
                (1, 0, 0, 400),
                (u64::MAX, 1, 0, 400),
                (1, 1, u64::MAX, 400),
            ] {
                let (subject, identity, part, is_local, resets) =
                    ("", &[][..], Part::Count, false, false);
                let order = CounterOrder {
                    subject,
                    limit,
                    part,
                    identity,
                    is_local,
                    quota,
                    capacity,
                    anchor,
                    resets,
                };
                assert_eq!(status(Order::Counter(order)), expected);
            }
        }
        assert_eq!(show(&sim).state, State::Unknown);
    }
}

#[test]
fn the_gauges_count_a_detached_call_whose_client_has_left() {
    let sim = Sim::new(&keyed(json!({ "detach": true })));
    let in_flight = || ["operations_in_flight", "detached_in_flight"].map(|name| sim.metric(name));
    sim.start(&Plan { leaves: Some(SECOND), ..pay().answered(201, MINUTE) });
    sim.start(&pay().key("streams").header("accept", "text/event-stream").answered(201, MINUTE));
    sim.run(30 * SECOND);
    assert_eq!(in_flight(), [2, 1]);
    sim.run(MINUTE);
    assert_eq!(in_flight(), [0, 0]);
}
