//! Bursts that race for each kind of limit, while calls are lost and proxies die or freeze.
//!
//! No answer is exact here, so these check the bounds of docs/promises.md.

use std::collections::BTreeSet;
use std::rc::Rc;

use fastrand::Rng;
use onceward::Millis;
use serde_json::{Value, json};

use super::traffic::{self, ENDINGS, Meter, PAUSING, REFUNDED, SETTLEMENTS, Timing, end_of};
use super::{Census, for_seeds, one_in, pick};
use crate::calendar::{Length, Periods};
use crate::proxy::{HOUR, MINUTE, Plan, SECOND, Setup, Sim, Site, Trip};

const LEASE: Millis = 2 * SECOND;
/// The longest that a request's calls to a healthy Redis take, one after another.
const ROUND_TRIPS: Millis = 40;
/// The quota of a limit that only counts.
const PLENTY: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weather {
    /// There are still races, lost writes, hang-ups and reloads.
    Calm,
    ClockSteps,
    Deaths,
    Freezes,
    LostCalls,
}

struct Crowd {
    sim: Sim,
    site: Site,
    weather: Weather,
    config: Value,
    /// The requests that were on a proxy while it was frozen.
    frozen: BTreeSet<u32>,
}

impl Crowd {
    fn new(rng: &mut Rng, site: Site, weather: Weather, limits: &[Value]) -> Self {
        let deny = |limit: &Value| {
            let mut limit = limit.clone();
            limit["on_store_failure"] = json!("deny");
            limit
        };
        let config = traffic::config(&limits.iter().map(deny).collect::<Vec<_>>());
        let setup = Setup {
            seed: rng.u64(..),
            threads: rng.usize(2..=6),
            races: pick(rng, &[0.5, 0.9]),
            mishaps: if weather == Weather::LostCalls { 0.03 } else { 0.0 },
            ..Setup::default()
        };
        println!("{weather:?}: {limits:?}");
        Self { sim: site.start(&config, setup), site, weather, config, frozen: BTreeSet::new() }
    }

    /// Sends bursts, and runs until all of them have ended.
    fn run(&mut self, rng: &mut Rng, census: &mut Census) {
        let (sim, mut thaws) = (&self.sim, [0; 2]);
        for _ in 0..25 {
            for _ in 0..pick(rng, &[1, 2, 4, 10]) {
                sim.start(&request(rng));
            }
            sim.run(0);
            let (is_due, proxy) = (one_in(rng, 6), rng.usize(..sim.setup.proxies));
            match self.weather {
                _ if one_in(rng, 30) => sim.reload(&self.site.config(&self.config)),
                // A step forward ends Redis's leases early.
                Weather::ClockSteps if is_due => {
                    sim.set_wall_clock(sim.wall_clock() - pick(rng, &[1, 700, HOUR]));
                }
                Weather::Deaths if is_due && self.site.is_redis() => sim.kill(proxy),
                Weather::Deaths if is_due => sim.crash(rng.usize(..sim.setup.threads)),
                Weather::Freezes if is_due && sim.now() >= thaws[proxy] => {
                    let span = pick(rng, &[LEASE, 2 * LEASE]);
                    thaws[proxy] = sim.now() + span;
                    sim.freeze(proxy, span);
                    let is_caught = |it: &Rc<Trip>| sim.proxy_of(it) == proxy && !is_over(it);
                    self.frozen.extend(sim.trips().into_iter().filter(is_caught).map(|it| it.id));
                }
                _ => {}
            }
            sim.run(pick(rng, &[0, 1, 3, 30, 200, 900]));
        }
        sim.settle();
        sim.run(ROUND_TRIPS);
        self.admitted().iter().for_each(|trip| census.count(traffic::ending(trip)));
        census.count_verdicts(sim);
    }

    fn admitted(&self) -> Vec<Rc<Trip>> {
        self.sim.trips().into_iter().filter(|it| it.story().admitted.is_some()).collect()
    }

    fn refused_by(&self, limit: &str) -> Vec<Rc<Trip>> {
        let is_refused = |trip: &Rc<Trip>| {
            let response = &trip.story().response;
            let is_ours = response.is_whole && response.verdict() == "rate-limited";
            is_ours && response.violated().iter().any(|name| name == limit)
        };
        self.sim.trips().into_iter().filter(is_refused).collect()
    }

    /// Those that ended with neither a refusal nor a run. They may have been charged just before.
    fn undecided(&self) -> Vec<Rc<Trip>> {
        let is_undecided = |trip: &Rc<Trip>| {
            let story = trip.story();
            story.admitted.is_none()
                && !matches!(story.response.verdict(), "rate-limited" | "banned")
        };
        self.sim.trips().into_iter().filter(is_undecided).collect()
    }

    /// What a limit with [`probed`] has counted, as one thread sees it.
    fn spent(&self, limit: &str, thread: usize) -> u64 {
        self.sim.mishaps.borrow_mut().extend([None; 20]);
        PLENTY
            - self.sim.ask(&Plan::new("GET /").header("probe", "yes").on(thread)).remaining(limit)
    }

    fn check_gauges(&self) {
        self.sim.run(5 * SECOND);
        // A dead worker cannot take back what it has added.
        if self.weather != Weather::Deaths {
            assert_eq!(self.sim.metric("onceward_limit_in_flight"), 0);
            assert_eq!(self.sim.metric("onceward_limit_queue_depth"), 0);
        }
    }
}

fn is_over(trip: &Trip) -> bool {
    let story = trip.story();
    story.ended.is_some() && (!story.is_detached || story.returned.is_some())
}

fn request(rng: &mut Rng) -> Plan {
    let timing = Timing {
        delay: pick(rng, &[0, 1, 10, 10, 200, 200, 3 * SECOND]),
        gap: pick(rng, &[0, 1, 50, 50, SECOND]),
        patience: pick(rng, &[0, 1, 3, 30, 100, 120, 300, 2500]),
    };
    traffic::request(rng, timing).header("user", pick(rng, &["ann", "ann", "bob"]))
}

/// Lets a request with the header `probe` read a limit, even one that is in debt.
fn probed(mut limit: Value) -> Value {
    limit["overrides"] = json!([{ "when": { "probe": "yes" }, "cost": 0, "quota": PLENTY }]);
    limit
}

fn site_and_weather(rng: &mut Rng, sites: &[Site], weathers: &[Weather]) -> (Site, Weather) {
    match (pick(rng, sites), pick(rng, weathers)) {
        // It has one clock, and would stop ticking.
        (Site::MemoryDriver, Weather::ClockSteps) => (Site::MemoryDriver, Weather::Calm),
        (site, Weather::LostCalls) if !site.is_redis() => (site, Weather::Calm),
        both => both,
    }
}

#[test]
fn slots_are_never_over_quota_and_all_come_back() {
    use Weather::*;
    let cases = ["full", "held for a slot", "longer than its lease", "given twice", "orphaned"];
    let sites = Site::all();
    for_seeds(45, &[&cases[..], &ENDINGS].concat(), |rng, census| {
        let (site, weather) =
            site_and_weather(rng, &sites, &[Calm, ClockSteps, Deaths, Freezes, LostCalls]);
        // Lost renewals must not end a lease here.
        let lease = if weather == LostCalls { 30 * SECOND } else { LEASE };
        let quota = rng.u64(2..8);
        let slots = json!({
            "name": "slots", "algorithm": "concurrency", "quota": quota, "lease": format!("{lease}ms"),
            "max_delay": pick(rng, &["0s", "500ms"]), "overrides": [{ "when": { "user": "bob" }, "cost": 2 }],
        });
        let mut crowd = Crowd::new(rng, site, weather, &[slots]);
        crowd.run(rng, census);

        let admitted = crowd.admitted();
        let span = |trip: &Trip| trip.story().admitted.unwrap().at..end_of(trip).at;
        let cost = |trip: &Rc<Trip>| if trip.plan.value("user") == Some("bob") { 2 } else { 1 };
        for trip in &admitted {
            let open = || admitted.iter().filter(|other| span(other).contains(&span(trip).start));
            let leased: Vec<_> = open().filter(|it| !crowd.frozen.contains(&it.id)).collect();
            assert!(leased.iter().copied().map(cost).sum::<u64>() <= quota, "{leased:?}");
            let in_flight = open().map(cost).sum::<u64>();
            census.count_if(in_flight == quota, "full");
            census.count_if(in_flight > quota, "given twice");
            census.count_if(span(trip).count() as u64 > lease, "longer than its lease");
            let waited = span(trip).start - trip.story().arrived.at;
            census.count_if(weather == Calm && waited > ROUND_TRIPS, "held for a slot");
        }

        let sim = &crowd.sim;
        if matches!(weather, Deaths | Freezes | LostCalls) {
            sim.run(lease);
        }
        sim.mishaps.borrow_mut().extend([None; 500]);
        let slow = Plan::new("GET /").answered(200, SECOND);
        assert_eq!(sim.admitted(10, &slow) as u64, quota, "a slot has leaked");
        sim.settle();
        crowd.check_gauges();
    });
}

#[test]
fn a_dead_proxys_slots_return_within_the_lease_and_a_live_ones_stay() {
    let sites = Site::on_redis();
    for_seeds(20, &[], |rng, _| {
        let slots = json!({ "name": "slots", "algorithm": "concurrency", "quota": 5, "lease": format!("{LEASE}ms") });
        let site = pick(rng, &sites);
        let Crowd { sim, .. } = Crowd::new(rng, site, Weather::Deaths, &[slots]);
        let (stream, doomed) = (Plan::new("GET /").answered(200, MINUTE), rng.usize(1..=5));
        for index in 0..5 {
            sim.start(&stream.clone().on(usize::from(index < doomed)));
            sim.run(rng.u64(ROUND_TRIPS..LEASE));
        }
        sim.kill(1);
        let brief = Plan::new("GET /").answered(200, 100);
        sim.run(LEASE / 2);
        assert_eq!(sim.admitted(8, &brief), 0);
        sim.run(LEASE / 2);
        assert_eq!(sim.admitted(8, &brief), doomed);
    });
}

#[test]
fn settled_use_stays_within_the_bound_and_adds_up() {
    use Weather::*;
    let cases = ["rate-limited", "over the quota", "an exact total", "orphaned"];
    let sites = Site::all();
    for_seeds(45, &[&cases[..], &ENDINGS, &SETTLEMENTS].concat(), |rng, census| {
        let (site, weather) = site_and_weather(rng, &sites, &[Calm, Calm, Calm, Deaths, LostCalls]);
        let (meter, quota) =
            (pick(rng, &[Meter::Header, Meter::Body, Meter::Body]), rng.u64(60..500));
        // Nothing comes back by itself in a run.
        let tokens = probed(json!({
            "name": "tokens", "quota": quota, "window": "400d", "cost": meter.cost(), "refund_on": [REFUNDED],
            "algorithm": pick(rng, &["sliding_window", "token_bucket", "fixed_window"]),
            "max_delay": pick(rng, &["0s", "300ms"]),
        }));
        let mut crowd = Crowd::new(rng, site, weather, &[tokens]);
        crowd.run(rng, census);

        let admitted = crowd.admitted();
        let charge = |trip: &Trip| traffic::final_charge(trip, meter, true).0;
        let least = |trip: &Trip| charge(trip).min(traffic::reservation(trip));
        for trip in &admitted {
            census.count(traffic::final_charge(trip, meter, true).1);
            let arrived = trip.story().arrived.at;
            let counted = |other: &Rc<Trip>| match other.story().admitted.unwrap().at {
                at if at >= arrived => 0,
                _ if weather == Calm && end_of(other).at + ROUND_TRIPS < arrived => charge(other),
                _ => least(other),
            };
            let before: u64 = admitted.iter().map(counted).sum();
            assert!(before + traffic::reservation(trip) <= quota, "{before} before {trip:?}");
        }

        if weather == LostCalls {
            crowd.sim.run(30 * SECOND);
        }
        let spent = crowd.spent("tokens", 0);
        assert!(spent >= admitted.iter().map(|trip| least(trip)).sum());
        if weather == Calm {
            let total: u64 = admitted.iter().map(|trip| charge(trip)).sum();
            let doubt: u64 = crowd.undecided().iter().map(|trip| traffic::reservation(trip)).sum();
            assert!((total..=total + doubt).contains(&spent), "{spent} for {total} and {doubt}");
            census.count_if(doubt == 0, "an exact total");
            census.count_if(total > quota, "over the quota");
            crowd.check_gauges();
            assert_eq!(crowd.sim.metric("onceward_limit_settled_units_total"), spent);
        }
    });
}

#[test]
fn a_request_is_charged_to_every_kind_of_limit_or_to_none() {
    const REFUSERS: [&str; 4] = ["period", "slots", "own", "tokens"];
    let sites = Site::all();
    for_seeds(20, &[&REFUSERS[..], &["a full period"]].concat(), |rng, census| {
        let (quota, own_quota) = (rng.u64(4..12), rng.u64(3..8));
        let periods = Periods { length: Length::Span(2 * SECOND), anchor: rng.u64(..9) * SECOND };
        let tally =
            |name, store| json!({ "name": name, "quota": PLENTY, "window": "1d", "store": store });
        let mut limits = [
            json!({ "name": "period", "algorithm": "fixed_window", "quota": quota, "window": "2s", "anchor": periods.anchor / SECOND }),
            json!({ "name": "slots", "algorithm": "concurrency", "quota": 6 }),
            json!({ "name": "own", "quota": own_quota, "window": "1s", "store": "local" }),
            json!({ "name": "tokens", "algorithm": "token_bucket", "quota": 40, "window": "1s", "cost": Meter::Body.cost() }),
            tally("all", "shared"),
            tally("here", "local"),
        ].map(probed);
        rng.shuffle(&mut limits);
        let site = pick(rng, &sites);
        let mut crowd = Crowd::new(rng, site, Weather::Calm, &limits);
        crowd.run(rng, census);
        for name in REFUSERS {
            census.count_if(!crowd.refused_by(name).is_empty(), name);
        }

        let (sim, admitted, undecided) = (&crowd.sim, crowd.admitted(), crowd.undecided());
        let start = sim.wall_clock() - sim.now();
        // A request was charged at some time between its arrival and its admission.
        let span = |trip: &Trip| (trip.story().arrived.at, trip.story().admitted.unwrap().at);
        for trip in &admitted {
            let (from, _) = span(trip);
            let until =
                |end| admitted.iter().filter(move |it| span(it).0 >= from && span(it).1 < end);
            let in_period = until(periods.end_after(start + from) - start).count() as u64;
            assert!(in_period <= quota, "{in_period} in the period of {trip:?}");
            census.count_if(in_period == quota, "a full period");
            let here = until(from + SECOND).filter(|it| sim.proxy_of(it) == sim.proxy_of(trip));
            assert!(here.count() as u64 <= own_quota, "{trip:?}");
        }

        let check = |limit, proxy: Option<usize>| {
            let is_counted = |it: &&Rc<Trip>| proxy.is_none_or(|proxy| sim.proxy_of(it) == proxy);
            let [sure, maybe] =
                [&admitted, &undecided].map(|it| it.iter().filter(is_counted).count() as u64);
            let spent = crowd.spent(limit, proxy.unwrap_or(0));
            assert!(
                (sure..=sure + maybe).contains(&spent),
                "{limit}: {spent} for {sure} and {maybe}"
            );
        };
        check("all", None);
        (0..sim.setup.proxies).for_each(|proxy| check("here", Some(proxy)));
        assert_eq!(crowd.spent("slots", 0), 0);
    });
}

#[test]
fn racing_refusals_begin_one_ban_at_the_right_strike() {
    let sites = Site::all();
    for_seeds(30, &["banned", "rate-limited"], |rng, census| {
        let (quota, after, burst) = (rng.usize(1..5), rng.usize(1..12), rng.usize(1..20));
        let limit = json!({
            "name": "a", "quota": quota, "window": "1d", "by": ["user"],
            "algorithm": pick(rng, &["sliding_window", "token_bucket", "fixed_window"]),
            "ban": { "after": after, "within": "1h", "for": "2d" },
        });
        let site = pick(rng, &sites);
        let Crowd { sim, .. } = Crowd::new(rng, site, Weather::Calm, &[limit]);
        for index in 0..60 {
            sim.start(&Plan::new("GET /").header("user", ["ann", "bob", "cy"][index % 3]));
            if index % burst == 0 {
                sim.run(pick(rng, &[0, 1, 3, 2 * SECOND]));
            }
        }
        sim.settle();
        let responses: Vec<_> = sim.trips().iter().map(|it| it.story().response.clone()).collect();
        let count = |verdict| responses.iter().filter(|it| it.verdict() == verdict).count();
        assert_eq!((count("via_upstream"), count("rate-limited")), (3 * quota, 3 * after));
        let banned = 60 - 3 * (quota + after);
        let told_of_ban = responses.iter().filter(|it| it.retry_after() > Some(24 * 3600));
        assert_eq!((count("banned"), told_of_ban.count()), (banned, banned + 3));
        sim.run(5 * SECOND);
        assert_eq!(sim.metric("onceward_limit_bans_total"), 3);
        census.count_verdicts(&sim);
    });
}

#[test]
fn no_call_starts_during_a_pause_and_held_requests_go_after_it() {
    const MAX_PAUSE: Millis = 1500;
    const MAX_DELAY: Millis = 3 * SECOND;
    let sites = Site::all();
    for_seeds(20, &["held through a pause", "refused in a pause"], |rng, census| {
        let provider = json!({
            "name": "provider", "quota": pick(rng, &[8, 30]), "window": "1s", "by": ["user"],
            "algorithm": pick(rng, &["sliding_window", "token_bucket", "fixed_window"]),
            "max_delay": format!("{}ms", pick(rng, &[300, MAX_DELAY, MAX_DELAY])),
            "pause_on": [PAUSING], "max_pause": format!("{MAX_PAUSE}ms"),
        });
        let site = pick(rng, &sites);
        let mut crowd = Crowd::new(rng, site, Weather::Calm, &[provider]);
        crowd.run(rng, census);

        // On Redis, a request that was charged before the pause may still be on its way back.
        let lag = if crowd.site.is_redis() { ROUND_TRIPS } else { 0 };
        let (admitted, refused) = (crowd.admitted(), crowd.refused_by("provider"));
        for cause in &admitted {
            let Some(span) = traffic::asked_pause(cause) else { continue };
            let start = cause.story().answered.unwrap().at;
            let pause = start + lag + 1..start + span.min(MAX_PAUSE);
            let shares = |it: &&Rc<Trip>| it.plan.value("user") == cause.plan.value("user");
            for trip in admitted.iter().filter(shares) {
                let story = trip.story();
                assert!(!pause.contains(&story.admitted.unwrap().at), "{trip:?} after {cause:?}");
                assert!(story.admitted.unwrap().at - story.arrived.at <= MAX_DELAY + lag);
                census.count_if(pause.contains(&story.arrived.at), "held through a pause");
            }
            for trip in refused.iter().filter(shares) {
                let (ended, wait) = (end_of(trip).at, trip.story().response.retry_after().unwrap());
                if pause.contains(&ended) {
                    assert!(ended + wait * SECOND >= pause.end, "{trip:?} after {cause:?}");
                    census.count("refused in a pause");
                }
            }
        }
        crowd.check_gauges();
    });
}
