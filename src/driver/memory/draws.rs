//! What a request asks of its limits, whether or not they can give it.

use super::frames::Properties;
use crate::Millis;
use crate::config::Config;
use crate::engine::{self, Mode};
use crate::request::{Head, Identity, Reading, Request};
use crate::store::LimitCheck;

/// What a request would take from one caller's budget.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draw {
    /// The limit's position in [`Config::limits`].
    pub limit: usize,
    /// Whose budget it is. It is empty for the one that all share.
    pub caller: Identity,
    /// The cost, or the reservation. It is 0 for a budget that is only cleared.
    pub units: u64,
    /// Whether the response settles the units.
    pub is_settled: bool,
    /// For a fixed window, a Unix time at which a period begins.
    pub anchor: Millis,
    /// For a budget that the route's `resets` clears, its position in that list.
    pub reset: Option<usize>,
}

impl Draw {
    fn of(check: LimitCheck) -> Self {
        Self {
            limit: check.limit.index,
            units: check.budget.cost,
            is_settled: check.settles(),
            anchor: check.terms.number(),
            caller: check.identity,
            reset: None,
        }
    }
}

/// The index of a request's route, and each budget that it draws on or clears. A limit that cannot
/// read the request has none.
pub fn draws(
    config: &Config,
    head: &Head,
    properties: &Properties,
    body: &[u8],
) -> (Option<usize>, Vec<Draw>) {
    let own = config.route(head).map(|(route, pattern)| (route, pattern.map(|it| &**it)));
    let pattern = own.and_then(|(_, pattern)| pattern);
    let respellings = config.respellings(head);
    let mut request = Request::new(head, pattern, config.client_ip, properties);
    request.trusted_proxies = config.trusted_proxies.as_ref();
    request.respellings = &respellings;
    request.set_body(Ok(body.to_vec()));

    let mut checks = Vec::new();
    let respelled = respellings
        .iter()
        .map(|it| (&config.routes[it.route], it.pattern.as_deref(), &it.path[..]));
    let as_written = own.map(|(route, pattern)| (route, pattern, head.path()));
    for (route, pattern, path) in as_written.into_iter().chain(respelled) {
        for limit in &route.limits {
            let reading = Reading::first(&request, pattern, path, &**limit);
            _ = engine::add_checks(&mut checks, limit, Mode::Run, reading);
        }
    }
    checks.retain(|check| !check.terms.is_block());
    let mut draws: Vec<_> = checks.into_iter().map(Draw::of).collect();
    for (index, limit) in own.iter().flat_map(|(route, _)| route.resets.iter().enumerate()) {
        if let Ok(caller) = request.identity(&limit.by) {
            let (limit, reset) = (limit.index, Some(index));
            draws.push(Draw { limit, caller, units: 0, is_settled: false, anchor: 0, reset });
        }
    }
    (own.map(|(route, _)| route.index), draws)
}
