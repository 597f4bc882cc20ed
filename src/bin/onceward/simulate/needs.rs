//! What a config's rules must know of a request, and what becomes of each rule without it.

use std::rc::Rc;

use onceward::config::Config;
use onceward::config::spec::Spec;
use onceward::rate_limit::{Algorithm, Limit, Quota, Usage};
use onceward::request::{Accepted, Attribute, Condition, Source};

use super::log::Names;

const BUILT_IN: [&str; 7] =
    ["ip", "bearer", "authorization", "body_sha256", "method", "host", "route"];

/// Something that a line may not tell.
pub(super) enum Fact {
    Attribute(Rc<Attribute>),
    /// A cost's `settle`, and the headers of the response that may have it.
    Use {
        name: String,
        headers: Vec<String>,
    },
    Duration,
    Milliseconds,
    RetryAfter,
}

/// How well a line tells a fact. The worst comes last.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) enum Knowledge {
    /// That may be the knowledge that the request had no such value.
    Known,
    /// Only a credential's hash is.
    Hashed,
    Lacking,
}

pub(super) struct Need {
    /// Its position in [`Needs::facts`].
    pub fact: usize,
    /// Whether a credential's hash serves as well as its value.
    pub takes_hash: bool,
    pub rule: Rule,
    pub otherwise: Effect,
}

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) enum Rule {
    /// By the limit's index.
    Limit(usize),
    /// By the route's index.
    Idempotency(usize),
    Dedupe(usize),
}

/// What becomes of a rule for a line that lacks a fact. None of these can refuse more than the
/// whole rule would. The gravest comes last.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Effect {
    NoPauses,
    NoBans,
    /// The caller and the cost are known, so the peak use is. The quota is not.
    OnlyMeasured,
    LeftOut,
}

#[derive(Default)]
pub(super) struct Needs {
    pub facts: Vec<Fact>,
    pub all: Vec<Need>,
    /// The `settle` of each limit, by its index.
    pub settled_by: Vec<Option<String>>,
}

impl Fact {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Attribute(attribute) => &attribute.name,
            Self::Use { name, .. } => name,
            Self::Duration => "duration",
            Self::Milliseconds => "milliseconds",
            Self::RetryAfter => "retry-after",
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Attribute(one), Self::Attribute(other)) => {
                one.name == other.name && one.tag() == other.tag()
            }
            _ => {
                std::mem::discriminant(self) == std::mem::discriminant(other)
                    && self.name() == other.name()
            }
        }
    }
}

impl Needs {
    pub(super) fn of(config: &Config, spec: &Spec) -> Self {
        let mut needs = Self::default();
        let of_routes = spec.routes.iter().flatten().flat_map(|route| &route.limits);
        let written: Vec<_> = spec.limits.iter().chain(of_routes).flatten().collect();
        for limit in &config.limits {
            let mut own = written.iter().filter(|it| it.name.0 == limit.name);
            let settle = own.find_map(|it| it.metering.as_ref()?.settle.clone());
            needs.add_limit(limit, settle.as_deref());
            needs.settled_by.push(settle);
        }
        needs.add_host(config);
        for route in &config.routes {
            if let Some(keys) = &route.idempotency {
                let rule = Rule::Idempotency(route.index);
                let header =
                    Attribute::new(&keys.header, Source::Header(keys.header.clone()), None);
                // A hash may not have the form of a key.
                needs.add_value(
                    &keys.key_from.clone().unwrap_or(header.into()),
                    rule,
                    Effect::LeftOut,
                );
                needs.add_identity(&keys.scope, rule, Effect::LeftOut);
            }
            if let Some(dedupe) = &route.dedupe {
                needs.add_identity(&dedupe.by, Rule::Dedupe(route.index), Effect::LeftOut);
                needs.add_tests(&dedupe.when, Rule::Dedupe(route.index), Effect::LeftOut);
            }
        }
        needs
    }

    /// `knowledge` is a line's, of each fact.
    pub(super) fn unmet(&self, knowledge: &[Knowledge]) -> impl Iterator<Item = &Need> {
        self.all.iter().filter(|need| match knowledge[need.fact] {
            Knowledge::Known => false,
            Knowledge::Hashed => !need.takes_hash,
            Knowledge::Lacking => true,
        })
    }

    /// The names under which a line can supply the facts.
    pub(super) fn names(&self, spec: &Spec) -> Names {
        let mut names = Names::default();
        names.response_headers.insert("retry-after".to_owned());
        for fact in &self.facts {
            match fact {
                Fact::Attribute(attribute) => add_names(attribute, &mut names),
                Fact::Use { name, headers } => {
                    names.attributes.insert(name.clone());
                    names.response_headers.extend(headers.iter().cloned());
                }
                Fact::Duration | Fact::Milliseconds | Fact::RetryAfter => {}
            }
        }
        names
            .headers
            .extend(spec.client_ip.iter().flat_map(|it| &it.header).map(|it| it.0.clone()));
        names.declared.extend(BUILT_IN.map(String::from));
        names.declared.extend(spec.attributes.iter().flat_map(|all| all.keys().cloned()));
        names
    }

    fn add_limit(&mut self, limit: &Limit, settle: Option<&str>) {
        let rule = Rule::Limit(limit.index);
        self.add_identity(&limit.by, rule, Effect::LeftOut);
        self.add_tests(limit.when.iter().chain(&limit.unless), rule, Effect::LeftOut);
        self.add_tests(limit.cost_overrides.iter().map(|it| &it.when), rule, Effect::LeftOut);
        self.add_tests(limit.overrides.iter().map(|it| &it.when), rule, Effect::OnlyMeasured);
        for attribute in limit.quota_from.iter().chain(&limit.anchor_from) {
            self.add_value(attribute, rule, Effect::OnlyMeasured);
        }
        if let Some(reserve) = limit.metering.as_ref().and_then(|it| it.reserve.as_ref()) {
            let effect = if settle.is_some() { Effect::OnlyMeasured } else { Effect::LeftOut };
            self.add_value(reserve, rule, effect);
        }
        if let Some(name) = settle {
            let headers = limit.usage().iter().filter_map(|usage| match usage {
                Usage::Header(name) => Some(name.clone()),
                Usage::Body(_) => None,
            });
            let fact = Fact::Use { name: name.to_owned(), headers: headers.collect() };
            self.add(fact, false, rule, Effect::LeftOut);
        }
        if let Some(by) = limit.ban.as_ref().and_then(|ban| ban.by.as_ref()) {
            self.add_identity(by, rule, Effect::NoBans);
        }
        if !limit.pause_on.is_empty() {
            self.add(Fact::RetryAfter, false, rule, Effect::NoPauses);
        }
        if limit.algorithm == Algorithm::Concurrency {
            self.add(Fact::Duration, false, rule, Effect::LeftOut);
        } else if limit.window < 1000 {
            self.add(Fact::Milliseconds, false, rule, Effect::LeftOut);
        } else if let (Quota::Units(quota), Some(burst)) = (limit.quota, limit.burst)
            && burst.saturating_mul(limit.window) < quota.saturating_mul(1000)
        {
            // A second's requests would seem to come at once, and the bucket holds less than that.
            self.add(Fact::Milliseconds, false, rule, Effect::OnlyMeasured);
        }
    }

    /// Without the host, a request cannot find a route that names one.
    fn add_host(&mut self, config: &Config) {
        let mut routes: Vec<_> = (config.routes.iter())
            .filter(|route| route.patterns.iter().any(|pattern| pattern.host.is_some()))
            .collect();
        if routes.is_empty() {
            return;
        }
        routes.extend(config.routes.last());
        let host = Rc::new(Attribute::new("host", Source::Host, None));
        for limit in &config.limits {
            if !routes.iter().all(|route| route.limits.iter().any(|it| it.index == limit.index)) {
                self.add_value(&host, Rule::Limit(limit.index), Effect::LeftOut);
            }
        }
    }

    fn add_identity(&mut self, attributes: &[Rc<Attribute>], rule: Rule, otherwise: Effect) {
        for attribute in attributes {
            self.add(Fact::Attribute(attribute.clone()), true, rule, otherwise);
        }
    }

    fn add_tests<'a>(
        &mut self,
        conditions: impl IntoIterator<Item = &'a Condition>,
        rule: Rule,
        otherwise: Effect,
    ) {
        for (attribute, accepted) in conditions.into_iter().flat_map(Condition::tests) {
            let takes_hash = matches!(accepted, Accepted::Present(_));
            self.add(Fact::Attribute(attribute.clone()), takes_hash, rule, otherwise);
        }
    }

    fn add_value(&mut self, attribute: &Rc<Attribute>, rule: Rule, otherwise: Effect) {
        self.add(Fact::Attribute(attribute.clone()), false, rule, otherwise);
    }

    fn add(&mut self, fact: Fact, takes_hash: bool, rule: Rule, otherwise: Effect) {
        let fact = self.facts.iter().position(|known| known.is_same(&fact)).unwrap_or_else(|| {
            self.facts.push(fact);
            self.facts.len() - 1
        });
        self.all.push(Need { fact, takes_hash, rule, otherwise });
    }
}

fn add_names(attribute: &Attribute, names: &mut Names) {
    let header = match &attribute.source {
        // These come from the method, the host and the path, whatever other fields there are.
        Source::Method | Source::Host | Source::Route | Source::Parameter(_) => return,
        Source::FirstOf(choices) => {
            choices.iter().for_each(|choice| add_names(choice, names));
            None
        }
        Source::Json { within, .. } => return add_names(within, names),
        Source::Header(name) => Some(name.as_str()),
        Source::Bearer | Source::Authorization => Some("authorization"),
        Source::Cookie(_) => Some("cookie"),
        Source::Ip | Source::Query(_) | Source::Body(_) | Source::BodySha256 => None,
        Source::Jwt { .. } | Source::Property(_) => None,
    };
    names.headers.extend(header.map(String::from));
    names.attributes.insert(attribute.name.clone());
}
