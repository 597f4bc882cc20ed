//! Two workers on one backend, in virtual time. No time passes during a call to the store.

use std::cell::Cell;
use std::rc::Rc;

use onceward::Millis;
use onceward::config::Config;
use onceward::headers::Headers;
use onceward::idempotency::{Command, Found, Operation};
use onceward::metrics::Metrics;
use onceward::platform::Message;
use onceward::rate_limit::{Algorithm, Budget, LimitStatus, Terms};
use onceward::request::Identity;
use onceward::runtime::{Runtime, Task};
use onceward::store::redis::resp::{self, Value};
use onceward::store::{Action, CounterCommand, Place, Store};
use serde_json::json;

use super::platform::{Proxy, Thread};
use crate::proxy::{MINUTE, Redis, compile};

/// The clock at the start of each case.
pub const START: Millis = 1_800_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    SharedData,
    OneRedis,
    /// One server too, but counted key by key: check, charge, and undo on a refusal.
    ShardedRedis,
}

/// One client's counter under one limit.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub limit: &'static str,
    pub client: &'static str,
    pub budget: Budget,
}

/// Three requests in any minute.
pub const WINDOW: Counter = three_a_minute("window", Algorithm::SlidingWindow);
/// Three tokens, and a new one every 20 seconds.
pub const BUCKET: Counter = three_a_minute("bucket", Algorithm::TokenBucket);
/// The same with `refund_on`. A worker remembers Redis's refusals unless the limit gives units back.
pub const REFUNDABLE_WINDOW: Counter = Counter { limit: "refundable_window", ..WINDOW };
pub const REFUNDABLE_BUCKET: Counter = Counter { limit: "refundable_bucket", ..BUCKET };

const fn three_a_minute(limit: &'static str, algorithm: Algorithm) -> Counter {
    let budget = Budget { algorithm, quota: 3, capacity: 3, window: MINUTE, cost: 1 };
    Counter { limit, client: "a", budget }
}

impl Counter {
    pub fn costing(self, cost: u64) -> Self {
        Self { budget: Budget { cost, ..self.budget }, ..self }
    }
}

/// What a counter says: `remaining`, `reset` and `wait`.
pub type Status = (u64, Millis, Millis);

pub struct Rig {
    pub backend: Backend,
    /// The worker that a case uses unless it names the other.
    pub worker: Rc<Worker>,
    pub other_worker: Rc<Worker>,
    proxy: Rc<Proxy>,
}

impl Rig {
    pub fn new(backend: Backend) -> Self {
        let redis = (backend != Backend::SharedData).then(Redis::start);
        let proxy = Rc::new(Proxy::default());
        proxy.clock.set(START);
        let config = Rc::new(config(backend));
        let worker = || Worker::new(&config, &proxy, redis.clone());
        Self { backend, worker: worker(), other_worker: worker(), proxy }
    }

    /// Sets the clock to this long after [`START`].
    pub fn at(&self, elapsed: Millis) -> &Self {
        self.proxy.clock.set(START + elapsed);
        for Worker { runtime, .. } in [&*self.worker, &*self.other_worker] {
            runtime.run_root(|| runtime.on_tick(false));
        }
        self
    }

    pub fn count_one(&self, counter: Counter, action: Action) -> Status {
        self.count(&[(counter, action)])[0]
    }

    pub fn count(&self, charges: &[(Counter, Action)]) -> Vec<Status> {
        let statuses = self.worker.count(Place::Primary, charges);
        statuses.iter().map(|status| (status.remaining, status.reset, status.wait)).collect()
    }

    /// Counts `charges`, and has the other worker spend on `taken` as late as it can: after any
    /// check, and just before the first write.
    pub fn count_in_race(&self, charges: &[(Counter, Action)], taken: Counter) -> Vec<Status> {
        // Weak, so that a hook that never runs does not keep redis-server alive.
        let other = Rc::downgrade(&self.other_worker);
        self.worker.thread.before_write.set(Some(Box::new(move || {
            let won = other.upgrade().unwrap().count(Place::Primary, &[(taken, Action::Spend)]);
            assert_eq!(won[0].wait, 0, "the other worker has lost the race");
        })));
        let statuses = self.count(charges);
        assert!(self.worker.thread.before_write.take().is_none(), "there was no race");
        statuses
    }

    pub fn apply(&self, operation: Operation, command: Command) -> Found {
        self.worker.apply(Place::Primary, operation, command)
    }
}

fn config(backend: Backend) -> Config {
    let mut store = json!({ "max_memory": "4MiB" });
    if backend != Backend::SharedData {
        let sharded = backend == Backend::ShardedRedis;
        store["redis"] = json!({ "envoy_cluster": "redis_bridge", "sharded": sharded });
    }
    let mut limits = Vec::new();
    for (name, algorithm) in [("window", "sliding_window"), ("bucket", "token_bucket")] {
        let mut limit = json!({ "name": name, "algorithm": algorithm, "quota": 3, "window": "1m" });
        limits.push(limit.clone());
        limit["name"] = json!(format!("refundable_{name}"));
        limit["refund_on"] = json!([500]);
        limits.push(limit);
    }
    compile(&json!({ "store": store, "idempotency": { "scope": [] }, "limits": limits }))
}

pub struct Worker {
    config: Rc<Config>,
    thread: Rc<Thread>,
    runtime: Rc<Runtime>,
    store: Rc<Store>,
    redis: Option<Rc<Redis>>,
}

impl Worker {
    fn new(config: &Rc<Config>, proxy: &Rc<Proxy>, redis: Option<Rc<Redis>>) -> Rc<Self> {
        let thread = Thread::new(proxy);
        let runtime = Rc::new(Runtime::new(thread.clone()));
        let metrics = Rc::new(Metrics::new(thread.clone(), config));
        let store = Rc::new(Store::new(config, &runtime, &metrics));
        Rc::new(Self { config: config.clone(), thread, runtime, store, redis })
    }

    pub fn count(&self, place: Place, charges: &[(Counter, Action)]) -> Vec<LimitStatus> {
        let (store, config, charges) = (self.store.clone(), self.config.clone(), charges.to_vec());
        let counted = self.run(async move {
            let identities: Vec<_> = charges.iter().map(|(it, _)| identity(it.client)).collect();
            let charges: Vec<_> = (charges.iter().zip(&identities))
                .map(|(&(counter, action), identity)| CounterCommand {
                    limit: config.limits.iter().find(|limit| limit.name == counter.limit).unwrap(),
                    identity,
                    budget: counter.budget,
                    terms: Terms::None,
                    action,
                    holders: &[],
                })
                .collect();
            store.carry_out(place, &charges).await
        });
        counted.into_iter().map(|counted| counted.expect("the store fails")).collect()
    }

    pub fn apply(&self, place: Place, operation: Operation, command: Command) -> Found {
        let store = self.store.clone();
        let found = self.run(async move { store.apply(place, &operation, &command).await });
        found.expect("the store fails")
    }

    /// Runs a job as a request's task, and then the event loop until it has nothing left to do.
    fn run<T: 'static>(&self, job: impl Future<Output = T> + 'static) -> T {
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        let task = Task::new(async move { slot.set(Some(job.await)) });
        self.runtime.poll(&task);
        for _ in 0..1000 {
            if self.thread.wants_root_callback.take() {
                self.runtime.run_root(|| ());
                continue;
            }
            let callout = self.thread.callouts.borrow_mut().pop_front();
            let Some((token, commands)) = callout else {
                return result.take().expect("the store hangs");
            };
            let response = self.call_redis(&commands);
            self.runtime.run_root(|| self.runtime.on_answer(token, Some(response)));
        }
        panic!("the store never comes to rest");
    }

    fn call_redis(&self, commands: &[u8]) -> Message {
        if resp::read_all(commands).unwrap().iter().any(is_charge) {
            self.thread.about_to_write();
        }
        let redis = self.redis.as_ref().expect("shared data makes a callout");
        let body = redis.evaluate(commands, self.thread.proxy.clock.get());
        Message { headers: Headers::from_iter([(":status", "200")]), body }
    }
}

fn identity(client: &str) -> Identity {
    let mut identity = Identity::default();
    identity.push(client.as_bytes());
    identity
}

/// Whether a script call, or one of its arguments, may spend.
fn is_charge(value: &Value) -> bool {
    match value {
        Value::List(arguments) => arguments.iter().any(is_charge),
        Value::Bytes(text) => text.starts_with(b"spend ") || text.starts_with(b"shadow "),
        _ => false,
    }
}
