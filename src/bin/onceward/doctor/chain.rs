//! A listener's chain of HTTP filters.

use super::address::Address;
use super::filter::Filter;
use super::message::Message;
use super::proxy::Proxy;
use super::routes::{self, Route};

pub(super) struct Chain<'a> {
    pub listener: Message<'a>,
    pub listener_name: String,
    /// Set if the listener has several chains.
    pub name: Option<String>,
    /// Its `HttpConnectionManager`.
    pub manager: Message<'a>,
    pub filters: Vec<Filter<'a>>,
    /// The router's `upstream_http_filters`.
    pub upstream_filters: Vec<Filter<'a>>,
    /// Read only if Onceward is among the filters, as a mesh has thousands elsewhere.
    pub routes: Vec<Route<'a>>,
    /// Why there may be routes that the input does not show.
    pub unseen_routes: Option<String>,
}

impl<'a> Chain<'a> {
    pub(super) fn all_of(proxy: &Proxy<'a>, listener: Message<'a>) -> Vec<Self> {
        let has_several = filter_chains(listener).nth(1).is_some();
        let mut chains = Vec::new();
        for (index, chain) in filter_chains(listener).enumerate() {
            let network = Filter::list(proxy, chain, "filters");
            let Some(manager) = network.iter().find(|it| it.kind == "http_connection_manager")
            else {
                continue;
            };
            let filters = Filter::list(proxy, manager.config, "http_filters");
            let router = filters.iter().find(|it| it.kind == "router");
            let router = router.map_or(Message::ABSENT, |router| router.config);
            let (routes, unseen_routes) = if filters.iter().any(|it| it.plugin.is_some()) {
                routes::read(proxy.route_table(manager.config))
            } else {
                (Vec::new(), None)
            };
            chains.push(Self {
                listener,
                listener_name: listener_name(listener),
                name: has_several.then(|| chain.name_or(index)),
                manager: manager.config,
                upstream_filters: Filter::list(proxy, router, "upstream_http_filters"),
                filters,
                routes,
                unseen_routes,
            });
        }
        chains
    }

    pub(super) fn place(&self) -> String {
        match &self.name {
            Some(name) => format!("listener {}, chain {name}", self.listener_name),
            None => format!("listener {}", self.listener_name),
        }
    }

    pub(super) fn place_of(&self, filter: &Filter) -> String {
        format!("{}, filter {}", self.place(), filter.name)
    }
}

pub(super) fn filter_chains(listener: Message<'_>) -> impl Iterator<Item = Message<'_>> {
    listener.list("filter_chains").chain(listener.list("default_filter_chain"))
}

pub(super) fn listener_name(listener: Message) -> String {
    match listener.text("name") {
        "" => Address::of_listener(listener).to_string(),
        name => name.to_owned(),
    }
}

pub(super) fn listener_place(listener: Message) -> String {
    format!("listener {}", listener_name(listener))
}
