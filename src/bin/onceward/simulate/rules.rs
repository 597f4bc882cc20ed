//! Gives each request to a worker that has only the rules which its line can be judged by.
//!
//! The workers share one store, so a limit has one count whichever of them charges it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use onceward::Millis;
use onceward::config::Config;
use onceward::config::scalar::Duration;
use onceward::config::spec::Spec;
use onceward::driver::memory::{Proxy, Worker};
use onceward::rate_limit::{Algorithm, Limit};
use onceward::reply::{ErrorOverride, Errors};

use super::needs::{Effect, Knowledge, Needs, Rule};

/// No proxy dies here. So every lease is the longest that there is, and seldom needs a tick.
pub(super) const LEASE: Millis = 3_600_000;
/// It fixes the number of buckets, each of which the sweep has to visit.
const FIRST_MEMORY: u64 = 256 << 20;
/// A full store would let requests pass uncounted.
const ENDLESS_MEMORY: u64 = 1 << 50;

/// The rules that hold for the lines which tell the same facts.
pub(super) struct View {
    pub knowledge: Vec<Knowledge>,
    /// For each rule that lacks something, the gravest effect.
    pub effects: BTreeMap<Rule, Effect>,
    /// The rules that the worker does without.
    dropped: Rc<[Rule]>,
    /// How many lines there were on each route, and whether its rules for keys or ids covered them.
    pub lines: BTreeMap<(usize, bool), u64>,
}

pub(super) struct Rules<'a> {
    pub proxy: Proxy,
    pub views: Vec<View>,
    needs: &'a Needs,
    spec: Spec,
    by_knowledge: HashMap<Vec<Knowledge>, usize>,
    /// By what they do without, and whether they are for retries.
    workers: BTreeMap<(Rc<[Rule]>, bool), Worker>,
}

impl<'a> Rules<'a> {
    /// `spec` must be one that compiles.
    pub(super) fn new(mut spec: Spec, needs: &'a Needs) -> Self {
        let of_routes = spec.routes.iter_mut().flatten().flat_map(|route| &mut route.limits);
        for limit in spec.limits.iter_mut().chain(of_routes).flatten() {
            if limit.algorithm == Some(Algorithm::Concurrency) {
                limit.lease = Some(Duration(LEASE));
            }
        }
        let proxy = Proxy::default();
        let mut first = compile(&spec, &[], false);
        first.max_memory = FIRST_MEMORY;
        proxy.add_worker(first).close();
        let (by_knowledge, workers) = Default::default();
        Self { proxy, views: Vec::new(), needs, spec, by_knowledge, workers }
    }

    /// The position in `views` of the one for such a line.
    pub(super) fn view_of(&mut self, knowledge: &[Knowledge]) -> usize {
        if let Some(index) = self.by_knowledge.get(knowledge) {
            return *index;
        }
        let mut effects = BTreeMap::new();
        for need in self.needs.unmet(knowledge) {
            let effect = effects.entry(need.rule).or_insert(need.otherwise);
            *effect = need.otherwise.max(*effect);
        }
        let dropped = effects.iter().filter(|(_, effect)| **effect >= Effect::OnlyMeasured);
        let dropped = dropped.map(|(rule, _)| *rule).collect();
        let (knowledge, index) = (knowledge.to_vec(), self.views.len());
        self.by_knowledge.insert(knowledge.clone(), index);
        self.views.push(View { knowledge, effects, dropped, lines: BTreeMap::new() });
        index
    }

    /// The worker for a retry has only the limits that count retries.
    pub(super) fn worker(&mut self, view: usize, is_retry: bool) -> &Worker {
        let dropped = &self.views[view].dropped;
        let start = || self.proxy.add_worker(compile(&self.spec, dropped, is_retry));
        self.workers.entry((dropped.clone(), is_retry)).or_insert_with(start)
    }

    /// Renews leases, and frees what has expired.
    pub(super) fn tick(&self) {
        self.workers.values().for_each(Worker::tick);
    }
}

fn compile(spec: &Spec, dropped: &[Rule], is_retry: bool) -> Config {
    let mut config = Config::compile(spec).expect("the config has compiled before");
    (config.max_memory, config.max_buffered) = (ENDLESS_MEMORY, ENDLESS_MEMORY);
    (config.report, config.report_header) = (None, None);
    config.keys_from_env.clear();
    let applies = |limit: &Rc<Limit>| {
        !dropped.contains(&Rule::Limit(limit.index)) && (!is_retry || limit.count_retries)
    };
    for route in &mut config.routes {
        route.limits.retain(applies);
        // Of a response, only the status is read.
        route.dialects.clear();
        let bare = |error: &ErrorOverride| ErrorOverride {
            status: error.status,
            body: Some("0".to_owned()),
            ..ErrorOverride::default()
        };
        route.errors = Rc::new(Errors(route.errors.0.each_ref().map(bare)));
        if is_retry {
            route.resets.clear();
        }
        route
            .idempotency
            .take_if(|_| is_retry || dropped.contains(&Rule::Idempotency(route.index)));
        route.dedupe.take_if(|_| is_retry || dropped.contains(&Rule::Dedupe(route.index)));
        route.idempotency.iter_mut().for_each(|rule| rule.hold.lease = LEASE);
        route.dedupe.iter_mut().for_each(|rule| rule.hold.lease = LEASE);
    }
    config
}
