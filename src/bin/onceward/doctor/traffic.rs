//! Which of the config's rules the requests of an Envoy route meet.
//!
//! Both tables of routes take the first match, so comparing two patterns would not be enough. This
//! makes up requests from each pair, and asks the filter's own router and a model of Envoy's.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use onceward::Headers;
use onceward::config::{self, Config};
use onceward::idempotency::Detach;
use onceward::request::{Attribute, Condition, Head, Pattern, Segment};

use super::matcher::{ANY, Match, Sample};
use super::message::Message;
use super::routes::Route;

/// One kind of request on an Envoy route.
pub(super) struct Traffic<'a> {
    pub sample: Sample<'a>,
    pub rules: &'a config::Route,
    pub claim: Claim,
}

/// What a request claims in the store.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Claim {
    Nothing,
    Key,
    BusinessId,
}

impl<'a> Traffic<'a> {
    /// What reaches `routes[position]` and meets a rule. `routes` is the whole table.
    pub(super) fn on(routes: &[Route], position: usize, config: &'a Config) -> Vec<Self> {
        let route = &routes[position];
        let earlier = &routes[position - route.index..position];
        let methods = methods(config);
        let mut found = BTreeMap::new();
        for (host, path) in targets(route, config) {
            let rivals: Vec<_> =
                earlier.iter().filter(|it| it.matcher.takes_path(&path) == Match::Yes).collect();
            for method in &methods {
                for traffic in Self::of_request(config, &host, &path, method) {
                    if route.matcher.takes(&traffic.sample) != Match::No
                        && rivals.iter().all(|it| it.matcher.takes(&traffic.sample) != Match::Yes)
                    {
                        found.entry((traffic.rules.index, traffic.claim)).or_insert(traffic);
                    }
                }
            }
        }
        found.into_values().collect()
    }

    fn of_request(config: &'a Config, host: &str, path: &str, method: &'a str) -> Vec<Self> {
        let head = Head::new(Headers::from_iter([
            (":method", method),
            (":authority", host),
            (":path", path),
        ]));
        let Some((rules, _)) = config.route(&head) else { return Vec::new() };
        let traffic = |claim, key_header| Self {
            sample: Sample { path: path.to_owned(), method, key_header },
            rules,
            claim,
        };
        let mut kinds = Vec::new();
        if !rules.limits.is_empty() || !rules.resets.is_empty() {
            kinds.push(traffic(Claim::Nothing, None));
        }
        if let Some(rule) = rules.idempotency.as_ref().filter(|rule| rule.covers(&head)) {
            kinds
                .push(traffic(Claim::Key, rule.key_from.is_none().then_some(rule.header.as_str())));
        }
        if rules.dedupe.as_ref().is_some_and(|rule| rule.covers(&head)) {
            kinds.push(traffic(Claim::BusinessId, None));
        }
        kinds
    }

    pub(super) fn is_keyed(&self) -> bool {
        self.claim != Claim::Nothing
    }

    pub(super) fn needs_latch(&self) -> bool {
        self.is_keyed() || self.attributes().iter().any(|it| it.reads_body())
    }

    pub(super) fn detach(&self) -> Option<&'a Detach> {
        match self.claim {
            Claim::Nothing => None,
            Claim::Key => self.rules.idempotency.as_ref()?.detach.as_ref(),
            Claim::BusinessId => self.rules.dedupe.as_ref()?.detach.as_ref(),
        }
    }

    /// Every attribute that its rules read.
    pub(super) fn attributes(&self) -> Vec<&'a Rc<Attribute>> {
        let mut all = Vec::new();
        match (self.claim, &self.rules.idempotency, &self.rules.dedupe) {
            (Claim::Key, Some(rule), _) => all.extend(rule.scope.iter().chain(&rule.key_from)),
            (Claim::BusinessId, _, Some(rule)) => {
                all.extend(rule.by.iter().chain(rule.when.iter().flat_map(Condition::attributes)));
            }
            _ => all.extend(
                self.rules.limits.iter().chain(&self.rules.resets).flat_map(|it| it.attributes()),
            ),
        }
        let conditions = self.detach().into_iter().flat_map(|it| it.when.iter().chain(&it.unless));
        all.extend(conditions.flat_map(Condition::attributes));
        all
    }
}

/// The usual methods, and any other that the config names.
fn methods(config: &Config) -> BTreeSet<&str> {
    let named = config.routes.iter().flat_map(|route| {
        let for_keys = route.idempotency.iter().flat_map(|rule| &rule.methods);
        let for_ids = route.dedupe.iter().flat_map(|rule| rule.methods.iter().flatten());
        route.patterns.iter().flat_map(|pattern| &pattern.method).chain(for_keys).chain(for_ids)
    });
    named.map(String::as_str).chain(["GET", "POST", "PUT", "PATCH", "DELETE"]).collect()
}

/// Hosts and paths that may lead to the route: its own, and one near it for each of the config's patterns.
fn targets(route: &Route, config: &Config) -> BTreeSet<(String, String)> {
    let stem = route.matcher.stem;
    let mut hosts: Vec<_> = domains(route.host).map(|domain| domain.replace('*', ANY)).collect();
    let patterns = || config.routes.iter().flat_map(|rules| &rules.patterns);
    if hosts.is_empty() || patterns().all(|pattern| pattern.host.is_none()) {
        hosts = vec![ANY.to_owned()];
    }
    let own =
        [stem.to_owned(), format!("{stem}{ANY}"), format!("{}/{ANY}", stem.trim_end_matches('/'))];
    let mut targets = BTreeSet::new();
    let mut add = |hosts: &[String], paths: &[String]| {
        for path in paths
            .iter()
            .filter(|it| it.starts_with('/') && route.matcher.takes_path(it) != Match::No)
        {
            targets.extend(hosts.iter().map(|host| (host.clone(), path.clone())));
        }
    };
    add(&hosts, &own);
    for pattern in patterns() {
        let paths = [path_near(pattern, stem, ""), path_near(pattern, stem, ANY)];
        add(&hosts, &paths);
        if let Some(host) = host_of(pattern).filter(|host| is_routed_to(route, host)) {
            add(&[host], &[&paths[..], &own].concat());
        }
    }
    targets
}

fn domains(host: Message<'_>) -> impl Iterator<Item = &str> {
    host.list("domains").map(Message::as_str)
}

fn host_of(pattern: &Pattern) -> Option<String> {
    match pattern.host_parameter() {
        Some((_, domain)) => Some(format!("{ANY}.{domain}")),
        None => pattern.host.clone(),
    }
}

/// A path that matches the pattern, whose parameters take their values from `stem`. `more`
/// continues the stem's last segment.
fn path_near(pattern: &Pattern, stem: &str, more: &str) -> String {
    let stem = format!("{stem}{more}");
    let given: Vec<_> = stem.split('/').filter(|segment| !segment.is_empty()).collect();
    let mut segments = Vec::new();
    for (index, segment) in pattern.segments.iter().enumerate() {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (prefix, suffix) = pattern
            .affixes(index)
            .map(|it| (text(&it.prefix), text(&it.suffix)))
            .unwrap_or_default();
        segments.push(match (segment, given.get(index)) {
            (Segment::Literal(literal), _) => text(literal),
            (Segment::One(_), Some(value)) if *value != ANY => {
                if value.ends_with(ANY) {
                    format!("{value}{suffix}")
                } else {
                    (*value).to_owned()
                }
            }
            (Segment::One(_), _) => format!("{prefix}{ANY}{suffix}"),
            (Segment::Rest(_), Some(_)) => given[index..].join("/"),
            (Segment::Rest(_), None) => ANY.to_owned(),
        });
    }
    format!("/{}", segments.join("/"))
}

/// Whether Envoy picks the route's virtual host for a host name.
fn is_routed_to(route: &Route, name: &str) -> bool {
    // An exact domain wins, then the longest suffix, then the longest prefix, and then `*`.
    let rank = |domain: &str| {
        let domain = domain.to_ascii_lowercase();
        match domain.split_once('*') {
            None => (domain == name).then_some((3, 0)),
            Some(("", "")) => Some((0, 0)),
            Some(("", suffix)) => name.ends_with(suffix).then_some((2, suffix.len())),
            Some((prefix, _)) => name.starts_with(prefix).then_some((1, prefix.len())),
        }
    };
    let best = |host| domains(host).filter_map(rank).max();
    let own = best(route.host);
    !route.host.is_present()
        || (own.is_some() && route.table.list("virtual_hosts").all(|host| best(host) <= own))
}
