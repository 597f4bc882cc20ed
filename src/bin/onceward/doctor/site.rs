//! One Onceward filter in its chain, with the requests that it gets there.

use onceward::config::Config;

use super::chain::Chain;
use super::filter::Filter;
use super::plugin::Plugin;
use super::routes::Route;
use super::traffic::Traffic;

pub(super) struct Site<'a> {
    pub chain: &'a Chain<'a>,
    pub filter: &'a Filter<'a>,
    pub plugin: &'a Plugin<'a>,
    pub config: &'a Config,
    pub earlier: &'a [Filter<'a>],
    pub later: &'a [Filter<'a>],
    /// The Envoy routes that run the filter.
    pub routes: Vec<Covered<'a>>,
}

pub(super) struct Covered<'a> {
    pub route: &'a Route<'a>,
    pub traffic: Vec<Traffic<'a>>,
}

impl<'a> Site<'a> {
    pub(super) fn all_in(chain: &'a Chain<'a>) -> impl Iterator<Item = Self> {
        chain.filters.iter().enumerate().filter_map(move |(index, filter)| {
            let config = filter.rules()?;
            let running = chain.routes.iter().enumerate().filter(|(_, route)| route.runs(filter));
            let cover = |(position, route)| Covered {
                route,
                traffic: Traffic::on(&chain.routes, position, config),
            };
            Some(Self {
                chain,
                filter,
                plugin: filter.plugin.as_ref()?,
                config,
                earlier: &chain.filters[..index],
                later: &chain.filters[index + 1..],
                routes: running.map(cover).collect(),
            })
        })
    }

    pub(super) fn is_on(&self) -> bool {
        !self.routes.is_empty()
    }

    pub(super) fn place(&self) -> String {
        self.chain.place_of(self.filter)
    }

    /// `within` is the place of a route, or of one of its levels.
    pub(super) fn place_in(&self, within: &str) -> String {
        self.chain.place() + within
    }

    /// Each kind of request, with its Envoy route.
    pub(super) fn traffic(&self) -> impl Iterator<Item = (&'a Route<'a>, &Traffic<'a>)> {
        self.routes.iter().flat_map(|it| it.traffic.iter().map(|traffic| (it.route, traffic)))
    }

    /// The Envoy routes that have requests of some kind.
    pub(super) fn routes_with(
        &self,
        is_wanted: fn(&Traffic<'a>) -> bool,
    ) -> impl Iterator<Item = &'a Route<'a>> {
        self.routes.iter().filter(move |it| it.traffic.iter().any(is_wanted)).map(|it| it.route)
    }

    pub(super) fn has(&self, is_wanted: fn(&Traffic<'a>) -> bool) -> bool {
        self.routes_with(is_wanted).next().is_some()
    }
}
