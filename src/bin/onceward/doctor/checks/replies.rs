//! What Envoy does to the filter's own replies: refusals, replays and detached responses.

use crate::doctor::finding::{Findings, Kind};
use crate::doctor::message::Message;
use crate::doctor::proxy::Proxy;
use crate::doctor::site::Site;
use crate::doctor::traffic::Traffic;

pub(super) fn check(proxy: &Proxy, site: &Site, found: &mut Findings) {
    if site.has(|_| true) {
        local_replies(site, found);
    }
    external_processing(proxy, site, found);
    cors(site, found);
    removed_headers(site, found);
}

fn local_replies(site: &Site, found: &mut Findings) {
    let settings = site.chain.manager.get("local_reply_config");
    let rewrites = |mapper: Message| {
        ["status_code", "body", "body_format_override"].iter().any(|field| mapper.has(field))
            && !spares_the_filter(mapper.get("filter"))
    };
    let fix = "Use mappers with a `response_flag_filter`, so that only Envoy's own replies match.";
    if settings.has("body_format") && site.has(Traffic::is_keyed) {
        let problem = "`local_reply_config.body_format` also rewrites replays and detached responses, so a client does not get the service's bytes.";
        found.add(Kind::ReplaysRewritten, site.chain.place(), problem, fix);
    } else if settings.has("body_format") || settings.list("mappers").any(rewrites) {
        let problem = "`local_reply_config` can also rewrite the filter's refusals and replays.";
        found.add(Kind::RepliesRewritten, site.chain.place(), problem, fix);
    }
}

/// An `AccessLogFilter`. The filter's replies have no response flag, and an expression may test their details.
fn spares_the_filter(test: Message) -> bool {
    test.has("response_flag_filter")
        || test.has("extension_filter")
        || test.list("and_filter.filters").any(spares_the_filter)
        || (test.has("or_filter") && test.list("or_filter.filters").all(spares_the_filter))
}

/// Only a dump says which Envoy this is.
fn external_processing(proxy: &Proxy, site: &Site, found: &mut Findings) {
    let minor = proxy.bootstrap.number("node.user_agent_build_version.version.minor_number");
    if minor.is_none_or(|minor| minor > 36.0) {
        return;
    }
    for filter in site.earlier.iter().filter(|filter| filter.kind == "ext_proc") {
        let mode = filter.config.get("processing_mode");
        let sees_responses =
            !mode.is_enum("response_header_mode", "SKIP", 2) || mode.has("response_body_mode");
        if sees_responses && site.routes_with(Traffic::is_keyed).any(|route| route.runs(filter)) {
            found.add(
                Kind::ReplaysUnprocessed,
                site.chain.place_of(filter),
                "On this version of Envoy, ext_proc does not see replays and detached responses.",
                "Upgrade Envoy, if this filter must see every response.",
            );
        }
    }
}

/// Istio has a cors filter everywhere, so it matters only where a route has a policy for it.
fn cors(site: &Site, found: &mut Findings) {
    if site.config.cors.is_some() || site.earlier.iter().any(|filter| filter.kind == "cors") {
        return;
    }
    for filter in site.later.iter().filter(|filter| filter.kind == "cors") {
        let mut routes = site.routes_with(|_| true).filter(|route| route.runs(filter));
        if routes.any(|it| {
            it.settings_for(filter).is_some() || it.own.has("route.cors") || it.host.has("cors")
        }) {
            found.add(
                Kind::CorsBehindFilter,
                site.chain.place_of(filter),
                "This filter comes after Onceward, so refusals and replays have no CORS headers. A browser cannot read them.",
                "Put it first, or give the config a `cors` section.",
            );
        }
    }
}

fn removed_headers(site: &Site, found: &mut Findings) {
    for (route, traffic) in site.traffic() {
        let Some(detach) = traffic.detach() else { continue };
        for level in route.levels() {
            let removed = level
                .settings
                .list("response_headers_to_remove")
                .map(|it| it.as_str().to_ascii_lowercase());
            let kept: Vec<_> =
                removed.filter(|name| !detach.remove_response_headers.contains(name)).collect();
            if !kept.is_empty() {
                found.add(
                    Kind::ResponseHeaderKept,
                    site.place_in(&level.place),
                    format!("`response_headers_to_remove` does not act on a detached response, so the client gets {}.", kept.join(", ")),
                    "List those headers in `detach.remove_response_headers` too.",
                );
            }
        }
    }
}
