//! A detached call that follows its route, against the clock.

use serde_json::json;

use super::keys::{keyed, pay};
use crate::proxy::{Cluster, MINUTE, Plan, SECOND, Sim};

fn relayed() -> Sim {
    Sim::new(&keyed(json!({ "detach": true })))
}

#[test]
fn a_client_that_leaves_at_any_moment_gets_one_run_and_its_answer() {
    for leaves in 0..12 {
        let sim = relayed();
        let cluster = Cluster { connects_in: 3, ..Cluster::default() };
        sim.start(&Plan { leaves: Some(leaves), cluster, ..pay().answered(201, 6) });
        sim.settle();
        let retry = sim.ask(&pay());
        assert_eq!((retry.status(), sim.runs()), (201, 1), "{leaves}: {retry:?}");
    }
}

#[test]
fn the_call_outlasts_the_routes_timeout_by_ten_minutes_at_most() {
    for (delay, verdict) in
        [(10 * MINUTE - 1, "replayed"), (10 * MINUTE, "idempotency-outcome-unknown")]
    {
        let sim = relayed();
        let first = sim.ask(&Plan { timeout: Some(15 * SECOND), ..pay().answered(201, delay) });
        assert_eq!((first.status(), sim.now()), (504, 15 * SECOND));
        sim.run(9 * MINUTE);
        assert_eq!(sim.ask(&pay()).verdict(), "idempotency-in-progress");
        sim.run(MINUTE);
        assert_eq!((sim.ask(&pay()).verdict(), sim.runs()), (verdict, 1));
    }
}

#[test]
fn a_route_that_times_out_before_there_is_a_connection_frees_the_key() {
    let sim = relayed();
    let cluster = Cluster { connects_in: 20 * SECOND, ..Cluster::default() };
    assert_eq!(sim.ask(&Plan { timeout: Some(15 * SECOND), cluster, ..pay() }).status(), 504);
    assert_eq!((sim.ask(&pay()).verdict(), sim.runs()), ("detached", 1));
}

#[test]
fn where_the_routes_timeout_is_known_the_filter_answers_just_before_it() {
    let sim = Sim::new(&json!({
        "limits": [{ "name": "all", "quota": 9, "window": "1h" }],
        "idempotency": { "scope": [], "detach": true },
    }));
    let cluster = Cluster { connects_in: SECOND, announces_timeout: true, ..Cluster::default() };
    let first =
        sim.ask(&Plan { timeout: Some(15 * SECOND), cluster, ..pay().answered(201, MINUTE) });
    assert_eq!((first.status(), first.number("x-ratelimit-remaining")), (504, Some(8)));
    assert_eq!(sim.now(), 15 * SECOND - 20);
    sim.run(MINUTE);
    assert_eq!((sim.ask(&pay()).verdict(), sim.runs()), ("replayed", 1));
}
