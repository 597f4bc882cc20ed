//! The Lua scripts in a real Redis give the answers that the Rust code gives on shared data.

use std::rc::Rc;

use fastrand::Rng;
use onceward::config::Config;
use onceward::headers::Headers;
use onceward::idempotency::{
    Command, Compare, Fingerprint, FirstRequest, Found, Kind, Operation, Outcome, Receipt,
    StoredResponse,
};
use onceward::metrics::Metrics;
use onceward::rate_limit::calendar::MONTH;
use onceward::rate_limit::{Algorithm, Ban, Budget, Limit, LimitStatus, MAX_PERIOD_QUOTA, Terms};
use onceward::request::Identity;
use onceward::store::redis::resp::{self, Value};
use onceward::store::redis::scripts::{self, Call, Scripts};
use onceward::store::shared::Shared;
use onceward::store::{Action, Charge, CounterCommand, is_admitted};
use serde_json::json;

use super::{for_seeds, one_in, pick};
use crate::calendar::{Length, Periods, awkward_time, date_of, utc};
use crate::proxy::{DAY, HOUR, MINUTE, Redis, SECOND, Setup, Sim, WALL_CLOCK_LAG, compile};

/// Every algorithm that a config can name, so that a new one is compared too. The first comes twice.
fn algorithms() -> Vec<String> {
    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../../envoy/onceward.schema.json")).unwrap();
    let names = schema["definitions"]["Algorithm"]["enum"].as_array().unwrap();
    names.iter().chain(names.first()).map(|name| name.as_str().unwrap().to_owned()).collect()
}

/// Both stores, on one clock.
struct Stores {
    sim: Sim,
    config: Config,
    shared: Shared,
    scripts: Scripts,
}

impl Stores {
    fn new(rng: &mut Rng, redis: &Rc<Redis>) -> Self {
        let limit = |(index, algorithm)| {
            let window = (algorithm != "concurrency").then_some("1s");
            json!({ "name": format!("l{index}"), "algorithm": algorithm, "quota": 1, "window": window })
        };
        let limits: Vec<_> = algorithms().into_iter().enumerate().map(limit).collect();
        let config = compile(&json!({
            "namespace": "compared",
            "store": { "max_memory": "256KiB" },
            "idempotency": { "scope": [] },
            "limits": limits,
        }));
        let setup = Setup { seed: rng.u64(..), redis: Some(redis.clone()), ..Setup::default() };
        let sim = Sim::with(&json!({}), Setup { threads: 1, ..setup });
        let metrics = Rc::new(Metrics::new(sim.platform(), &config));
        let shared = Shared::open(&config, sim.platform(), metrics);
        Self { sim, config, shared, scripts: Scripts::new("compared") }
    }

    fn evaluate(&self, call: Call) -> Value {
        let redis = self.sim.setup.redis.as_ref().unwrap();
        let mut command = Vec::new();
        call.write(&mut command);
        match resp::read_all(&redis.evaluate(&command, self.sim.wall_clock())).unwrap().remove(0) {
            Value::Error(_) if !call.has_source() => self.evaluate(call.with_source()),
            value => value,
        }
    }

    fn pass_time(&self, rng: &mut Rng, scale: u64) {
        self.sim.skip(pick(rng, &[0, 0, 0, 1, scale / 100, scale / 10, scale / 4, scale / 2]));
        if one_in(rng, 30) {
            // The stores drop what has expired at different times, and a step back would bring it back.
            // So both drop it now: a minute between two sweeps makes the second a whole one.
            self.sim.set_clock_back(MINUTE);
            self.shared.maintain();
            self.sim.skip(MINUTE);
            self.shared.maintain();
            self.evaluate(self.scripts.counters(&[]));
            self.sim.set_clock_back(pick(rng, &[1, scale / 3, 2 * scale]));
        }
    }

    /// Asks both stores, and returns the answer on which they agree.
    fn carry_out(&self, commands: &[CounterCommand]) -> Vec<LimitStatus> {
        let counted: Result<Vec<_>, _> = self.shared.carry_out(commands).into_iter().collect();
        let reply = self.evaluate(self.scripts.counters(commands));
        let asked: Vec<_> = commands.iter().map(|it| (it.action, it.terms, it.budget)).collect();
        assert_eq!(scripts::standings(reply, commands.len()), counted, "{asked:?}");
        counted.unwrap()
    }
}

const HOLDERS: [u64; 6] = [0, 1, 2, 1 << 32, (1 << 52) - 2, (1 << 52) - 1];

/// One counter of a limit: its count, its ban or its pause.
#[derive(Clone, Copy)]
struct Subject<'a> {
    limit: &'a Limit,
    budget: Budget,
    terms: Terms,
}

impl<'a> Subject<'a> {
    fn count(rng: &mut Rng, limit: &'a Limit, scale: u64) -> Self {
        let algorithm = limit.algorithm;
        let window = match algorithm {
            Algorithm::FixedWindow if scale > DAY => pick(rng, &[7 * DAY, MONTH, MONTH, 3 * MONTH]),
            _ => pick(rng, &[scale, scale, 2 * scale + 1, scale / 2]),
        };
        let quota = pick(rng, &[1, 3, 7, 100, 101, 5000, algorithm.max_quota(window)]);
        let is_bucket = algorithm == Algorithm::TokenBucket;
        let capacity = if is_bucket { pick(rng, &[quota, quota.div_ceil(3)]) } else { quota };
        let cost = pick(rng, &[1, capacity.div_ceil(7), capacity.div_ceil(3), capacity]);
        Self {
            limit,
            budget: Budget { algorithm, quota, capacity, window, cost },
            terms: Terms::None,
        }
    }

    fn ban(rng: &mut Rng, limit: &'a Limit, scale: u64) -> Self {
        let (after, length) = (pick(rng, &[1, 2, 3, 101]), pick(rng, &[scale / 4, 2 * scale]));
        let ban = Ban { after, within: pick(rng, &[scale, 3 * scale]), length, by: None };
        Self { limit, budget: ban.budget(), terms: Terms::Ban(length) }
    }

    /// Each limit's count, and a ban and a pause beside one of them.
    fn all(rng: &mut Rng, limits: &'a [Rc<Limit>], scale: u64) -> Vec<Self> {
        let mut all: Vec<_> = limits.iter().map(|limit| Self::count(rng, limit, scale)).collect();
        let pause = Self { terms: Terms::Pause, ..all[2] };
        all.extend([Self::ban(rng, &limits[2], scale), pause]);
        all
    }

    fn command(self, rng: &mut Rng, identity: &'a Identity, action: Action) -> CounterCommand<'a> {
        let Self { limit, budget, terms } = self;
        let terms = match (terms, budget.algorithm) {
            (Terms::None, Algorithm::FixedWindow) => {
                Terms::Anchor(pick(rng, &[0, 4 * DAY, utc(2024, 1, 31) + 7, utc(2400, 2, 29)]))
            }
            (Terms::None, Algorithm::Concurrency) => Terms::Holder(pick(rng, &HOLDERS)),
            _ => terms,
        };
        let holders = &HOLDERS[rng.usize(..3)..rng.usize(3..=HOLDERS.len())];
        let holders = if action == Action::Renew { holders } else { &[] };
        CounterCommand { limit, identity, budget, terms, action, holders }
    }

    /// What may follow a charge that was made at `at`.
    fn sequel(&self, rng: &mut Rng, at: u64, scale: u64) -> Action {
        let Budget { algorithm, cost, window, .. } = self.budget;
        let most = algorithm.max_quota(window);
        let used = pick(rng, &[0, cost / 2, cost, cost + 1, 3 * cost, most]).min(most);
        match (self.terms, algorithm) {
            (Terms::Ban(_), _) => Action::Strike,
            (Terms::Pause, _) => Action::Pause(pick(rng, &[1, scale / 10, scale / 2])),
            (_, Algorithm::Concurrency) => pick(rng, &[Action::Refund(at), Action::Renew]),
            _ => pick(rng, &[Action::Refund(at), Action::Settle { at, used }]),
        }
    }
}

fn case(command: &CounterCommand, status: &LimitStatus) -> &'static str {
    let Budget { algorithm, cost, window, quota, .. } = command.budget;
    match (command.terms, command.action) {
        (Terms::Ban(_), Action::Strike) if !status.fits() => "a strike during a ban",
        (Terms::Ban(_), Action::Strike) if status.reset > 0 => "a ban begins",
        (Terms::Ban(_), Action::Strike) => "a strike",
        (Terms::Pause, Action::Pause(span)) if status.reset > span => "a shorter pause",
        (Terms::Ban(_), Action::Spend) if !status.fits() => "banned",
        (Terms::Pause, Action::Spend) if !status.fits() => "paused",
        (Terms::Holder(_), Action::Spend) if !status.fits() => "no slot",
        (Terms::Holder(_), Action::Renew) if !status.fits() => "a lapsed slot is renewed",
        (Terms::Holder(_), Action::Refund(_)) => "a slot is freed",
        (Terms::Anchor(_), Action::Spend) if !status.fits() && window == MONTH => "a full month",
        (Terms::Anchor(_), Action::Spend) if quota == MAX_PERIOD_QUOTA => "the largest quota",
        (_, Action::Settle { used, .. }) => match (algorithm, used > cost) {
            (Algorithm::TokenBucket, true) => "a bucket owes",
            (Algorithm::TokenBucket, false) => "a bucket gets units back",
            (Algorithm::FixedWindow, true) => "a period owes",
            (Algorithm::FixedWindow, false) => "a period gets units back",
            (_, true) => "a window owes",
            (_, false) => "a window gets units back",
        },
        _ if status.fits() => "fits",
        _ => "does not fit",
    }
}

#[test]
fn counters_stand_alike() {
    let cases = [
        "fits",
        "does not fit",
        "a strike",
        "a ban begins",
        "a strike during a ban",
        "banned",
        "paused",
        "a shorter pause",
        "no slot",
        "a lapsed slot is renewed",
        "a slot is freed",
        "a full month",
        "the largest quota",
        "a bucket owes",
        "a bucket gets units back",
        "a period owes",
        "a period gets units back",
        "a window owes",
        "a window gets units back",
    ];
    let redis = Redis::start();
    for_seeds(40, &cases, |rng, census| {
        let (stores, scale) = (Stores::new(rng, &redis), pick(rng, &[40, MINUTE, HOUR, 30 * DAY]));
        let mut subjects = Subject::all(rng, &stores.config.limits, scale);
        let mut times = vec![0];
        for _ in 0..150 {
            stores.pass_time(rng, scale);
            if one_in(rng, 8) {
                let index = rng.usize(..subjects.len());
                subjects[index] = Subject::all(rng, &stores.config.limits, scale)[index];
            }
            let mut identity = Identity::default();
            identity.push(pick(rng, &[b"a", b"a", b"b"]));
            let (kind, at) = (rng.u32(..16), pick(rng, &times[times.len().saturating_sub(4)..]));
            let mut commands = Vec::new();
            for subject in &subjects {
                let action = match kind {
                    0 => pick(rng, &[Action::Reset, Action::Peek]),
                    1..6 => subject.sequel(rng, at, scale),
                    _ => pick(rng, &[Action::Spend, Action::Spend, Action::Shadow, Action::Peek]),
                };
                if rng.bool() {
                    commands.push(subject.command(rng, &identity, action));
                }
            }
            for (command, status) in commands.iter().zip(stores.carry_out(&commands)) {
                census.count(case(command, &status));
            }
            times.push(stores.sim.clock());
        }
    });
}

#[test]
fn periods_end_where_the_calendar_says() {
    let redis = Redis::start();
    for_seeds(20, &["a leap day", "a short month", "a future anchor"], |rng, census| {
        let (stores, identity) = (Stores::new(rng, &redis), Identity::default());
        let limits = &stores.config.limits;
        let limit = limits.iter().find(|it| it.algorithm == Algorithm::FixedWindow).unwrap();
        for _ in 0..30 {
            let (window, length) = match pick(rng, &[0, 0, 1, 1, 1, 2, 3, 12, 13]) {
                0 => pick(rng, &[999, HOUR, 7 * DAY, 400 * DAY].map(|it| (it, Length::Span(it)))),
                months => (months * MONTH, Length::Months(months)),
            };
            let periods = Periods { length, anchor: awkward_time(rng) };
            let boundary = periods.end_after(awkward_time(rng));
            for now in [boundary - 1, boundary, boundary + rng.u64(..window)] {
                stores.sim.set_wall_clock(now - WALL_CLOCK_LAG);
                stores.sim.skip(WALL_CLOCK_LAG);
                let budget = Budget { window, ..limit.budget(1, None) };
                let (terms, action) = (Terms::Anchor(periods.anchor), Action::Peek);
                let peek = CounterCommand {
                    limit,
                    identity: &identity,
                    budget,
                    terms,
                    action,
                    holders: &[],
                };
                let end = now + stores.carry_out(&[peek])[0].reset;
                assert_eq!(end, periods.end_after(now), "{periods:?} at {now}");
                if let Length::Months(_) = length {
                    let (_, month, day) = date_of(end);
                    census.count_if((month, day) == (2, 29), "a leap day");
                    census.count_if(day < date_of(periods.anchor).2, "a short month");
                    census.count_if(periods.anchor > end, "a future anchor");
                }
            }
        }
    });
}

#[test]
fn the_released_names_still_count() {
    let stores = Stores::new(&mut Rng::with_seed(0), &Redis::start());
    let (limit, identity) = (&*stores.config.limits[0], &Identity::default());
    let charges =
        [Charge { limit, identity, budget: limit.budget(1, None), action: Action::Spend }];
    for fits in [true, false] {
        let counted = stores.shared.count(&charges);
        let reply = stores.evaluate(stores.scripts.limits(&charges));
        assert_eq!(scripts::standings(reply, 1), counted.iter().copied().collect());
        assert_eq!(is_admitted(&charges, &counted), fits);
    }
}

fn outcome(rng: &mut Rng) -> Outcome {
    let response = Headers::from_iter([(":status", rng.u16(200..500).to_string())]);
    let answer =
        rng.bool().then(|| StoredResponse((0..rng.usize(1..40)).map(|_| rng.u8(..)).collect()));
    let compare =
        Compare { parsed: rng.bool(), headers: vec!["account".into()], ..Compare::default() };
    let comparison = rng.bool().then(|| Box::new(compare.of(&Headers::default(), b"{}")));
    let done = Outcome::Done(
        Receipt { comparison, ..Receipt::new(Fingerprint::default(), &response) },
        answer,
    );
    if one_in(rng, 3) { Outcome::Unknown } else { done }
}

fn first(rng: &mut Rng) -> FirstRequest {
    FirstRequest {
        seen: rng.bool().then(|| rng.u64(..)),
        request_id: (0..rng.usize(..=64)).map(|_| rng.u8(..)).collect(),
        sorted_head: rng.bool().then(|| [rng.u8(..); 16]),
    }
}

#[test]
fn records_move_alike() {
    let redis = Redis::start();
    for_seeds(20, &["nothing", "running", "lapsed", "unknown", "done"], |rng, census| {
        let stores = Stores::new(rng, &redis);
        let mut claims: Vec<Operation> = Vec::new();
        for owner in 0..100 {
            stores.pass_time(rng, 2 * SECOND);
            let (ttl, lease) = (pick(rng, &[500, 2000, 5000]), pick(rng, &[500, 1000]));
            let command = match rng.u32(..19) {
                _ if claims.is_empty() => Command::Claim { ttl, lease, retry_unknown: false },
                0 => Command::Claim { ttl, lease, retry_unknown: rng.bool() },
                1..4 => {
                    Command::ClaimAs { ttl, lease, retry_unknown: rng.bool(), first: first(rng) }
                }
                4..6 => Command::Renew { lease },
                6 => Command::Release,
                7 => Command::Abandon,
                12..15 => Command::Grace { lease },
                15.. => {
                    let outcome = Some(outcome(rng)).filter(|it| *it != Outcome::Unknown);
                    Command::Overrule { was_done: rng.bool(), ttl: pick(rng, &[0, ttl]), outcome }
                }
                8 => Command::Bind { ttl, outcome: outcome(rng) },
                _ => Command::Finish { ttl, outcome: outcome(rng) },
            };
            let operation = if let Command::Claim { .. } | Command::ClaimAs { .. } = command {
                let (id, head) = ([rng.u8(..2); 16], [pick(rng, &[0, 0, 0, 1]); 16]);
                claims.push(Operation { kind: Kind::Key, id, head, owner });
                claims[claims.len() - 1]
            } else {
                pick(rng, &claims[claims.len().saturating_sub(3)..])
            };

            // A command whose reply was lost may be sent again.
            let again = if one_in(rng, 4) { &command } else { &Command::Read };
            for command in [&command, again, &Command::Read] {
                let found = stores.shared.apply(&operation, command).unwrap();
                let reply = stores.evaluate(stores.scripts.keys(&operation, command));
                assert_eq!(scripts::found(reply).as_ref(), Some(&found), "{command:?}");
                let inspected = stores.shared.inspect(&operation).unwrap();
                let reply = stores.evaluate(stores.scripts.inspect(&operation));
                assert_eq!(scripts::inspected(reply).as_ref(), Some(&inspected), "{command:?}");
                census.count_if(inspected.is_some_and(|it| it.is_lapsed), "lapsed");
                census.count(match found {
                    Found::Nothing => "nothing",
                    Found::Running { .. } => "running",
                    Found::Ended { outcome: Outcome::Unknown, .. } => "unknown",
                    Found::Ended { .. } => "done",
                });
            }
        }
    });
}
