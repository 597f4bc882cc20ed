//! The config's routes and limits: each as it was written, as it was compiled, and where it stands.

use onceward::config::spec::{DetachSpec, IdempotencySpec, LimitSpec, RouteSpec, Spec};
use onceward::config::{Config, JsonPath, Route, Step};
use onceward::idempotency::Detach;
use onceward::rate_limit::{Limit, Override};
use onceward::request::{Condition, Pattern, Test};
use serde_json::Value;

pub(super) struct Parts<'a> {
    json: Value,
    pub spec: &'a Spec,
    pub config: &'a Config,
    /// In config order, then the top level.
    pub routes: Vec<RoutePart<'a>>,
    /// Each at the position of its `index`.
    pub limits: Vec<LimitPart<'a>>,
}

pub(super) struct RoutePart<'a> {
    /// `None` for the top level.
    pub spec: Option<&'a RouteSpec>,
    pub route: &'a Route,
    pub at: JsonPath,
    pub top: &'a Spec,
}

pub(super) struct LimitPart<'a> {
    pub spec: &'a LimitSpec,
    pub limit: &'a Limit,
    pub at: JsonPath,
    /// The index of the route that it is written in.
    pub route: Option<usize>,
}

pub(super) struct OverridePart<'a> {
    pub index: usize,
    pub when: &'a Condition,
    pub quota: Option<&'a Override>,
    pub cost: Option<u64>,
    pub at: JsonPath,
}

impl<'a> Parts<'a> {
    pub(super) fn new(text: &str, spec: &'a Spec, config: &'a Config) -> Self {
        let top = JsonPath::default();
        let part = |route: &'a Route| {
            let own = spec.routes.as_ref().and_then(|routes| routes.get(route.index));
            let at = if own.is_some() { top.key("routes").index(route.index) } else { top.clone() };
            RoutePart { spec: own, route, at, top: spec }
        };
        let routes: Vec<_> = config.routes.iter().map(part).collect();

        // `Config::limits` has the top level's first, then each route's.
        let lists =
            routes.iter().filter_map(|it| Some((&it.spec?.limits, &it.at, Some(it.route.index))));
        let lists = [(&spec.limits, &top, None)].into_iter().chain(lists);
        let written = lists.flat_map(|(list, at, route)| {
            let list = list.iter().flatten().enumerate().filter(|(_, it)| !it.is_reference());
            list.map(move |(index, limit)| (limit, at.key("limits").index(index), route))
        });
        let limits = written
            .zip(&config.limits)
            .map(|((spec, at, route), limit)| LimitPart { spec, limit, at, route })
            .collect();
        Self { json: serde_json::from_str(text).unwrap_or_default(), spec, config, routes, limits }
    }

    /// The JSON at a place, for what the spec does not keep of it. Null where there is none.
    pub(super) fn written(&self, at: &JsonPath) -> &Value {
        at.0.iter().fold(&self.json, |value, step| match step {
            Step::Key(key) => &value[key],
            Step::Index(index) => &value[index],
        })
    }

    /// Each test of the condition at `at`, with its place.
    pub(super) fn tests<'c>(
        &self,
        condition: &'c Condition,
        at: JsonPath,
    ) -> impl Iterator<Item = (&'c Test, JsonPath)> + use<'c> {
        let is_list = self.written(&at).is_array();
        condition.clauses().enumerate().flat_map(move |(index, clause)| {
            let at = if is_list { at.index(index) } else { at.clone() };
            clause.iter().map(move |test| (test, at.key(&test.0.name)))
        })
    }
}

impl<'a> LimitPart<'a> {
    /// The overrides as written. The limit has those with a quota and those with a cost in two lists.
    pub(super) fn overrides(&self) -> impl Iterator<Item = OverridePart<'a>> {
        let (mut quotas, mut costs) =
            (self.limit.overrides.iter(), self.limit.cost_overrides.iter());
        self.spec.overrides.iter().flatten().enumerate().filter_map(move |(index, written)| {
            let quota = if written.written_quota().is_some() { quotas.next() } else { None };
            let cost = if written.cost.is_some() { costs.next() } else { None };
            Some(OverridePart {
                index,
                when: quota.map(|it| &it.when).or(cost.map(|it| &it.when))?,
                quota,
                cost: cost.map(|it| it.cost),
                at: self.at.key("overrides").index(index),
            })
        })
    }
}

impl<'a> RoutePart<'a> {
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&'a Pattern, JsonPath)> {
        let (patterns, at) = (&self.route.patterns, self.at.key("match"));
        patterns.iter().enumerate().map(move |(index, pattern)| match patterns.len() {
            1 => (&**pattern, at.clone()),
            _ => (&**pattern, at.index(index)),
        })
    }

    /// The place of the `idempotency` object that has the say on a setting: the route's own if that
    /// one `sets` it, else the top level's. `None` if the default holds.
    pub(super) fn setter(&self, sets: impl Fn(&IdempotencySpec) -> bool) -> Option<JsonPath> {
        if self.spec.and_then(|own| own.idempotency.as_ref()).is_some_and(&sets) {
            return Some(self.at.key("idempotency"));
        }
        let inherited = self.top.idempotency.as_ref().is_some_and(sets);
        inherited.then(|| JsonPath::default().key("idempotency"))
    }

    /// Each `detach` that this route has, with the place of the object that has the say on a setting.
    ///
    /// A `dedupe` that inherits its `detach` adds none, and nor does a setting that nothing `sets`.
    pub(super) fn detach_rules(
        &self,
        sets: impl Fn(&DetachSpec) -> bool,
    ) -> impl Iterator<Item = (&'a Detach, JsonPath)> {
        let for_keys = self.route.idempotency.as_ref().and_then(|rule| rule.detach.as_ref());
        let keys_at = self.setter(|it| it.detach.as_ref().is_some_and(&sets));
        let for_ids = self.route.dedupe.as_ref().and_then(|rule| rule.detach.as_ref());
        let own = self.spec.and_then(|spec| spec.dedupe.as_ref()?.detach.as_ref());
        let ids_at = own.is_some_and(&sets).then(|| self.at.key("dedupe"));
        let rules = for_keys.zip(keys_at).into_iter().chain(for_ids.zip(ids_at));
        rules.map(|(rule, at)| (rule, at.key("detach")))
    }

    /// Each `detach` of this route that calls a cluster past Envoy's route, and where it names that.
    pub(super) fn named_detach_rules(&self) -> impl Iterator<Item = (&'a Detach, JsonPath)> {
        self.detach_rules(|it| it.envoy_cluster.is_some()).filter(|(rule, _)| !rule.follows_route)
    }
}
