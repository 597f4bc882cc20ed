//! The checks. Each file looks at one part of the wiring, and only where the config needs that part.

mod bootstrap;
mod delivery;
mod door;
mod header_rules;
mod identity;
mod internal;
mod latch;
mod named_cluster;
mod plugins;
mod redis;
mod relay;
mod repeats;
mod replies;

use super::chain::Chain;
use super::finding::Findings;
use super::proxy::Proxy;
use super::site::Site;

/// `sites` has the filters that are on.
pub(super) fn run<'a>(proxy: &Proxy<'a>, chains: &'a [Chain<'a>], sites: &[Site<'a>]) -> Findings {
    let mut findings = Findings::default();
    let found = &mut findings;
    delivery::check(proxy, chains, sites, found);
    for site in sites {
        latch::check(site, found);
        plugins::check(site, found);
        plugins::check_keys(chains, site.plugin, site.config, site.place(), found);
        identity::check(site, found);
        repeats::check(proxy, site, found);
        relay::check(proxy, site, found);
        redis::check(proxy, site.plugin, site.config, found);
        replies::check(proxy, site, found);
        bootstrap::check(proxy, site, found);
    }
    named_cluster::check(proxy, sites, found);
    door::check(proxy, chains, sites, found);
    findings
}
