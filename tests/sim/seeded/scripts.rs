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
use onceward::rate_limit::{Algorithm, Budget, Limit};
use onceward::request::Identity;
use onceward::store::redis::resp::{self, Value};
use onceward::store::redis::scripts::{self, Call, Scripts};
use onceward::store::shared::Shared;
use onceward::store::{Action, Charge, is_admitted};
use serde_json::json;

use super::{for_seeds, one_in, pick};
use crate::proxy::{DAY, HOUR, MINUTE, Redis, SECOND, Setup, Sim, compile};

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
        let limit = |(index, algorithm)| json!({ "name": format!("l{index}"), "algorithm": algorithm, "quota": 1, "window": "1s" });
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
        match resp::read_all(&redis.evaluate(&command, self.sim.clock())).unwrap().remove(0) {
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
            self.evaluate(self.scripts.limits(&[]));
            self.sim.set_clock_back(pick(rng, &[1, scale / 3, 2 * scale]));
        }
    }
}

fn budget(rng: &mut Rng, limit: &Limit, scale: u64) -> Budget {
    let window = pick(rng, &[scale, scale, 2 * scale + 1, scale / 2]);
    let most = limit.algorithm.max_quota(window);
    let quota = pick(rng, &[1, 3, 7, 100, 101, 5000, most]);
    let is_bucket = limit.algorithm == Algorithm::TokenBucket;
    let capacity = if is_bucket { pick(rng, &[quota, quota.div_ceil(3)]) } else { quota };
    let cost = pick(rng, &[1, capacity.div_ceil(7), capacity.div_ceil(3), capacity]);
    Budget { algorithm: limit.algorithm, quota, capacity, window, cost }
}

#[test]
fn counters_stand_alike() {
    let redis = Redis::start();
    for_seeds(20, &["admitted", "refused"], |rng, census| {
        let (stores, scale) = (Stores::new(rng, &redis), pick(rng, &[40, MINUTE, HOUR, 30 * DAY]));
        let limits = &stores.config.limits;
        let mut budgets: Vec<_> = limits.iter().map(|limit| budget(rng, limit, scale)).collect();
        let mut times = vec![0];
        for _ in 0..100 {
            stores.pass_time(rng, scale);
            if one_in(rng, 15) {
                let index = rng.usize(..limits.len());
                budgets[index] = budget(rng, &limits[index], scale);
            }
            let mut identity = Identity::default();
            identity.push(pick(rng, &[b"a", b"a", b"b"]));
            let refund = Action::Refund(pick(rng, &times[times.len().saturating_sub(4)..]));
            let actions = match rng.u32(..12) {
                0 => vec![Action::Reset, Action::Peek],
                1..3 => vec![refund],
                _ => vec![Action::Spend, Action::Spend, Action::Shadow, Action::Peek],
            };
            let charges: Vec<_> = (limits.iter().zip(&budgets).skip(rng.usize(..limits.len())))
                .map(|(limit, &budget)| Charge {
                    limit,
                    identity: &identity,
                    budget,
                    action: pick(rng, &actions),
                })
                .collect();

            let counted = stores.shared.count(&charges);
            let reply = stores.evaluate(stores.scripts.limits(&charges));
            let asked: Vec<_> = charges.iter().map(|it| (it.action, it.budget)).collect();
            let standings = counted.iter().copied().collect();
            assert_eq!(scripts::standings(reply, charges.len()), standings, "{asked:?}");
            times.push(stores.sim.clock());
            census.count(if is_admitted(&charges, &counted) { "admitted" } else { "refused" });
        }
    });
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
    for_seeds(20, &["nothing", "running", "unknown", "done"], |rng, census| {
        let stores = Stores::new(rng, &redis);
        let mut claims: Vec<Operation> = Vec::new();
        for owner in 0..100 {
            stores.pass_time(rng, 2 * SECOND);
            let (ttl, lease) = (pick(rng, &[500, 2000, 5000]), pick(rng, &[500, 1000]));
            let command = match rng.u32(..15) {
                _ if claims.is_empty() => Command::Claim { ttl, lease, retry_unknown: false },
                0 => Command::Claim { ttl, lease, retry_unknown: rng.bool() },
                1..4 => {
                    Command::ClaimAs { ttl, lease, retry_unknown: rng.bool(), first: first(rng) }
                }
                4..6 => Command::Renew { lease },
                6 => Command::Release,
                7 => Command::Abandon,
                12.. => Command::Grace { lease },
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
