//! Bursts of requests against random limits, with races, reloads and crashes.

use fastrand::Rng;
use serde_json::{Value, json};

use super::limit_model::{REFUNDED, Rule, check_verdict};
use super::{for_seeds, one_in, pick};
use crate::proxy::{Driver, Plan, Setup, Sim};

fn config(rules: &[Rule]) -> Value {
    json!({
        "attributes": { "user": { "header": "user" }, "org": { "header": "org" } },
        "limits": rules.iter().map(Rule::config).collect::<Vec<_>>(),
        "store": { "max_memory": "64KiB" },
    })
}

fn history(rng: &mut Rng, driver: Driver, clock_steps_back: bool) -> (Sim, Vec<Rule>) {
    let mut rules = [("a", "user"), ("b", "org"), ("c", "user")]
        .map(|(name, by)| Rule::random(rng, name, by))[..rng.usize(1..=3)]
        .to_vec();
    // A bucket's refund goes by the age of its charge, which a clock that stepped back understates.
    rules.iter_mut().for_each(|rule| rule.refunds &= !(clock_steps_back && rule.burst.is_some()));
    let races = pick(rng, &[0.0, 0.5, 0.9]);
    let setup =
        Setup { driver, seed: rng.u64(..), threads: rng.usize(1..=6), races, ..Setup::default() };
    let sim = Sim::with(&config(&rules), setup);
    for _ in 0..30 {
        for _ in 0..pick(rng, &[1, 1, 2, 8]) {
            let mut plan = Plan::new("GET /")
                .header("user", pick(rng, &["ann", "ann", "bob", "cy"]))
                .header("org", pick(rng, &["one", "one", "two"]))
                .answered(pick(rng, &[200, 200, REFUNDED]), pick(rng, &[0, 0, 30, 400, 2500]));
            plan.leaves = one_in(rng, 10).then(|| rng.u64(..100));
            sim.start(&plan);
        }
        // Round spans, and their neighbours, land on the edges of windows.
        sim.run(pick(rng, &[0, 1, 250, 499, 500, 500, 1000]));
        match rng.u32(..30) {
            0 => sim.crash(rng.usize(..sim.setup.threads)),
            1 => {
                rng.shuffle(&mut rules);
                sim.reload(&config(&rules));
            }
            2 => sim.skip(rng.u64(..4000)),
            3..6 if clock_steps_back => sim.set_clock_back(pick(rng, &[1, 300, 5000, 3_600_000])),
            _ => {}
        }
    }
    sim.settle();
    rules.iter().for_each(|rule| rule.check_never_over_quota(&sim.trips()));
    (sim, rules)
}

#[test]
fn verdicts_and_headers_are_those_of_the_model() {
    check_against_the_model(Driver::ProxyWasm);
}

#[test]
fn verdicts_and_headers_are_those_of_the_model_on_the_memory_driver() {
    check_against_the_model(Driver::Memory);
}

fn check_against_the_model(driver: Driver) {
    for_seeds(30, &["via_upstream", "rate-limited"], |rng, census| {
        let (sim, rules) = history(rng, driver, false);
        let trips = sim.trips();
        trips.iter().for_each(|trip| check_verdict(&rules, trip, &trips));
        census.count_verdicts(&sim);
    });
}

#[test]
fn a_clock_that_steps_back_gives_no_free_units_and_no_longer_waits() {
    for_seeds(15, &["via_upstream", "rate-limited"], |rng, census| {
        let (sim, rules) = history(rng, Driver::ProxyWasm, true);
        let longest = rules.iter().map(Rule::longest_wait).max();
        for trip in sim.trips() {
            assert!(trip.story().response.retry_after() <= longest, "{rules:?} {trip:?}");
        }
        census.count_verdicts(&sim);
    });
}
