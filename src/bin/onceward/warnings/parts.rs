//! The config's routes and limits: each as it was written, as it was compiled, and where it stands.

use onceward::config::spec::{DetachSpec, IdempotencySpec, LimitSpec, RouteSpec, Spec};
use onceward::config::{Config, JsonPath, Route};
use onceward::idempotency::Detach;
use onceward::rate_limit::Limit;
use onceward::request::Pattern;

pub(super) struct Parts<'a> {
    pub spec: &'a Spec,
    /// In config order, then the top level.
    pub routes: Vec<RoutePart<'a>>,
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
}

impl<'a> Parts<'a> {
    pub(super) fn new(spec: &'a Spec, config: &'a Config) -> Self {
        let top = JsonPath::default();
        let part = |route: &'a Route| {
            let own = spec.routes.as_ref().and_then(|routes| routes.get(route.index));
            let at = if own.is_some() { top.key("routes").index(route.index) } else { top.clone() };
            RoutePart { spec: own, route, at, top: spec }
        };
        let routes: Vec<_> = config.routes.iter().map(part).collect();

        // `Config::limits` has the top level's first, then each route's.
        let lists = routes.iter().filter_map(|part| Some((&part.spec?.limits, &part.at)));
        let written = [(&spec.limits, &top)].into_iter().chain(lists).flat_map(|(list, at)| {
            let list = list.iter().flatten().enumerate();
            list.map(|(index, limit)| (limit, at.key("limits").index(index)))
        });
        let limits = written
            .zip(&config.limits)
            .map(|((spec, at), limit)| LimitPart { spec, limit, at })
            .collect();
        Self { spec, routes, limits }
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
