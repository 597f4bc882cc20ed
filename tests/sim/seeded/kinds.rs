//! Every kind of limit in random mixes, against a model that knows each answer exactly.
//!
//! Many requests are in flight, but no two reach the store in one instant. `crowds` has the races.

use fastrand::Rng;
use onceward::Millis;

use super::count_model::Algorithm;
use super::kinds_model::{Ban, Model, Rule, WallStep};
use super::traffic::{self, ENDINGS, Meter, PAUSING, SETTLEMENTS, Timing};
use super::{Census, for_seeds, one_in, pick};
use crate::calendar::{Length, Periods, awkward_time};
use crate::proxy::{Plan, SECOND, Setup, Sim, Site, WALL_CLOCK_LAG};

/// Requests arrive on or just before a beat, and so on the edges of windows. All else happens
/// between two beats, where each request has milliseconds of its own.
const BEAT: Millis = 500;
const REQUESTS: u64 = 70;
/// No window is shorter, so no counter is forgotten while the wall clock can still return to it.
const MAX_STEP_BACK: Millis = 3 * BEAT;

const CASES: [&str; 18] = [
    "a window refuses",
    "a bucket refuses",
    "a period refuses",
    "a month refuses",
    "slots refuse",
    "a local limit refuses",
    "spared by another's refusal",
    "can never fit",
    "in debt",
    "too late to give back",
    "banned",
    "banned again",
    "a strike lapses",
    "nobody to ban",
    "paused",
    "a shorter pause",
    "a step to a period's end",
    "orphaned",
];

#[test]
fn each_answer_is_the_models_on_shared_data() {
    check(&[Site::SharedData], 60, &["a step back"]);
}

#[test]
fn each_answer_is_the_models_on_the_memory_driver() {
    check(&[Site::MemoryDriver], 60, &[]);
}

#[test]
fn each_answer_is_the_models_with_two_proxies_on_redis() {
    check(&Site::on_redis(), 60, &["a step back"]);
}

fn check(sites: &[Site], seeds: u64, cases: &[&str]) {
    for_seeds(seeds, &[&CASES[..], &ENDINGS, &SETTLEMENTS, cases].concat(), |rng, census| {
        let site = pick(rng, sites);
        history(rng, &site, census);
    });
}

fn history(rng: &mut Rng, site: &Site, census: &mut Census) {
    let rules = rules(rng);
    let config = traffic::config(&rules.iter().map(Rule::config).collect::<Vec<_>>());
    let wall_clock = awkward_time(rng) / BEAT * BEAT;
    let setup = Setup {
        seed: rng.u64(..),
        threads: rng.usize(2..=6),
        latency: 0,
        wall_clock,
        ..Setup::default()
    };
    let sim = site.start(&config, setup);
    // Only shared data keeps its other times on a second clock.
    let may_step = matches!(site, Site::SharedData) || rules.iter().all(is_only_calendar);
    let has_one_clock = matches!(site, Site::MemoryDriver);
    // When a dead worker's slots return is not exact.
    let may_crash =
        one_in(rng, 3) && !rules.iter().any(|it| matches!(it.algorithm, Algorithm::Slots));
    let mut clock =
        WallClock { sim: &sim, steps: vec![WallStep { at: 0, to: wall_clock }], behind: 0 };
    sim.run(BEAT);
    let other_anchor = awkward_time(rng);

    for index in 0..REQUESTS {
        let beat = sim.now().next_multiple_of(BEAT) + BEAT * pick(rng, &[0, 0, 0, 0, 1, 1, 2]);
        sim.run((beat - pick(rng, &[0, 0, 1])).saturating_sub(sim.now()));
        let mut plan = request(rng, sim.now(), index, other_anchor);
        if rules.iter().any(|rule| rule.pauses) && rng.bool() {
            plan.handler.status = PAUSING;
        }
        // With one clock, a step would time a detached call out.
        sim.start(&if has_one_clock && may_step { plan.header(":path", "/") } else { plan });
        sim.run(0);
        let steps = clock.steps.len();
        match rng.u32(..24) {
            0 => sim.reload(&site.config(&config)),
            1 if may_crash => sim.crash(rng.usize(..sim.setup.threads)),
            2..5 if may_step => clock.step_to_an_end(rng, &rules, census),
            // The memory driver would stop ticking.
            5..8 if may_step && !has_one_clock => clock.step_back(rng, census),
            _ => {}
        }
        // New workers, as a refusal that is remembered knows nothing of the step.
        if site.is_redis() && clock.steps.len() > steps {
            sim.reload(&site.config(&config));
        }
    }
    sim.settle();
    sim.run(5 * SECOND);

    let metrics = Model::check(&sim, &rules, &clock.steps, census);
    // A crash loses what its worker had not yet published.
    if !may_crash {
        for name in
            ["bans_total", "pauses_total", "settled_units_total", "unsettled_total", "in_flight"]
        {
            let expected = metrics.get(name).copied().unwrap_or(0);
            assert_eq!(sim.metric(&format!("onceward_limit_{name}")), expected, "{name}");
        }
    }
}

fn is_only_calendar(rule: &Rule) -> bool {
    matches!(rule.algorithm, Algorithm::Fixed(_)) && rule.ban.is_none() && !rule.pauses
}

fn rules(rng: &mut Rng) -> Vec<Rule> {
    let (count, is_calendar) = (rng.usize(1..=3), one_in(rng, 4));
    let mut rules: Vec<_> = (["a", "b", "c"].into_iter().take(count))
        .map(|name| rule(rng, name, is_calendar))
        .collect();
    if !is_calendar {
        rules[rng.usize(..count)].pauses = rng.bool();
        rules[rng.usize(..count)].ban = rng.bool().then(|| Ban {
            after: rng.usize(1..=4),
            within: pick(rng, &[SECOND, 2 * SECOND, 10 * SECOND]),
            length: pick(rng, &[BEAT, 2 * SECOND, 4500]),
            by: one_in(rng, 3).then_some("org"),
        });
    }
    rules
}

fn rule(rng: &mut Rng, name: &'static str, is_calendar: bool) -> Rule {
    let window = pick(rng, &[2000, 3000, 7000]);
    let kind = if is_calendar { rng.u32(..2) } else { rng.u32(1..5) };
    let meter = pick(rng, &[None, None, Some(Meter::Header), Some(Meter::Body), Some(Meter::Body)]);
    let (meter, cost) = (meter.filter(|_| kind != 4), pick(rng, &[1, 1, 2]));
    let size = |rng: &mut Rng| if meter.is_some() { rng.u64(9..29) } else { rng.u64(2..7) };
    let algorithm = match kind {
        0 => Algorithm::Fixed(Length::Months(pick(rng, &[1, 1, 3, 12]))),
        1 => Algorithm::Fixed(Length::Span(window)),
        2 => Algorithm::Sliding { window },
        3 => Algorithm::Bucket { window, burst: size(rng) },
        _ => Algorithm::Slots,
    };
    // limit_model has the partial refund of a bucket with a fixed cost.
    let may_refund = kind < 3 || meter.is_some();
    Rule {
        name,
        by: pick(rng, &["user", "user", "org"]),
        algorithm,
        quota: size(rng),
        anchor: awkward_time(rng),
        cost,
        meter,
        refunds: may_refund && rng.bool(),
        is_local: one_in(rng, 4),
        ban: None,
        pauses: false,
    }
}

fn request(rng: &mut Rng, now: Millis, index: u64, other_anchor: Millis) -> Plan {
    // A response that is cut short takes one of these three, and a hang-up another.
    let own = now.next_multiple_of(BEAT) - now + WALL_CLOCK_LAG + 10 + 3 * index;
    let timing = Timing {
        delay: own + BEAT * pick(rng, &[0, 0, 1, 2, 6]),
        gap: BEAT * pick(rng, &[0, 1, 2]),
        patience: own + 2 + BEAT * rng.u64(..6),
    };
    let mut plan = traffic::request(rng, timing).header("org", pick(rng, &["one", "one", "two"]));
    if !one_in(rng, 8) {
        plan = plan.header("user", pick(rng, &["ann", "ann", "bob"]));
    }
    match rng.u32(..10) {
        0 | 1 => plan.header("anchor", &other_anchor.to_string()),
        2 => plan.header("anchor", "soon"),
        _ => plan,
    }
}

struct WallClock<'a> {
    sim: &'a Sim,
    steps: Vec<WallStep>,
    /// How far it is behind what it would say without the steps back.
    behind: Millis,
}

impl WallClock<'_> {
    /// Steps on the next beat, and waits until every worker must have noticed.
    fn step(&mut self, to: impl FnOnce(Millis) -> Millis) {
        self.sim.run(self.sim.now().next_multiple_of(BEAT) - self.sim.now());
        let to = to(self.sim.wall_clock());
        self.sim.set_wall_clock(to);
        self.steps.push(WallStep { at: self.sim.now(), to });
        self.sim.run(WALL_CLOCK_LAG);
    }

    fn step_to_an_end(&mut self, rng: &mut Rng, rules: &[Rule], census: &mut Census) {
        let Rule { algorithm: Algorithm::Fixed(length), anchor, .. } = pick(rng, rules) else {
            return;
        };
        let (periods, early) = (Periods { length, anchor }, BEAT * rng.u64(1..4));
        self.step(|now| now.max(periods.end_after(now) - early));
        census.count("a step to a period's end");
    }

    fn step_back(&mut self, rng: &mut Rng, census: &mut Census) {
        let span = BEAT * rng.u64(1..=3);
        if self.behind + span <= MAX_STEP_BACK {
            self.behind += span;
            self.step(|now| now - span);
            census.count("a step back");
        }
    }
}
