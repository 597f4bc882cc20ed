//! Who the caller is: authentication, authorisation and the client's address.

use onceward::request::{Attribute, Source, property};

use crate::doctor::address::Address;
use crate::doctor::filter::Filter;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::matcher::{Match, Matcher, Sample};
use crate::doctor::message::Message;
use crate::doctor::routes::Route;
use crate::doctor::site::Site;
use crate::doctor::traffic::Traffic;

pub(super) fn check(site: &Site, found: &mut Findings) {
    for filter in site.later {
        if site.routes_with(Traffic::is_keyed).any(|route| can_refuse(filter, route)) {
            found.add(
                Kind::AuthBehindFilter,
                site.chain.place_of(filter),
                "This filter comes after Onceward. A caller whom it would refuse still gets replays, and a call to a named cluster skips it.",
                "Move it ahead of Onceward. On Istio, use the phase STATS. On Envoy Gateway, attach the rendered EnvoyProxy.",
            );
        }
    }
    for (route, traffic) in site.traffic() {
        for attribute in traffic.attributes() {
            if is_only_authorization(attribute) {
                removed_bearer(site, route, &traffic.sample, attribute, found);
            }
            for leaf in attribute.leaves() {
                match &leaf.source {
                    Source::Ip => client_address(site, found),
                    Source::Jwt { property, .. } | Source::Property(property) => {
                        metadata(site, property, found)
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Whether a filter decides who may use a route. Control planes add some that are idle on most routes.
fn can_refuse(filter: &Filter, route: &Route) -> bool {
    if !route.runs(filter) {
        return false;
    }
    let for_route = route.settings_for(filter);
    match filter.kind {
        "rbac" => {
            let rbac = for_route.map_or(filter.config, |it| it.get("rbac"));
            rbac.has("matcher") || (rbac.has("rules") && !rbac.is_enum("rules.action", "LOG", 2))
        }
        "jwt_authn" => {
            for_route.is_some()
                || filter.config.has("filter_state_rules")
                || filter
                    .config
                    .list("rules")
                    .any(|it| it.has("requires") || it.has("requirement_name"))
        }
        "ext_authz" | "basic_auth" | "api_key_auth" | "oauth2" => true,
        _ => false,
    }
}

/// An attribute that jwt_authn or ext_authz must have written by the time that the filter runs.
fn metadata(site: &Site, path: &str, found: &mut Findings) {
    let segments = property::segments(path);
    let ["metadata", "filter_metadata", writer, key, ..] = segments[..] else { return };
    let Some(kind @ ("jwt_authn" | "ext_authz")) = writer.strip_prefix("envoy.filters.http.")
    else {
        return;
    };
    let of_kind = |filter: &&Filter| filter.kind == kind;
    let writes_key = |filter: &Filter| {
        let names = ["payload_in_metadata", "header_in_metadata", "failed_status_in_metadata"];
        let mut providers = filter.config.get("providers").entries();
        kind == "ext_authz"
            || providers.any(|(_, it)| names.iter().any(|field| it.text(field) == key))
    };
    if site.earlier.iter().filter(of_kind).any(writes_key)
        || site.earlier.iter().any(Filter::is_unseen)
    {
        return;
    }
    if let Some(filter) = site.earlier.iter().find(of_kind) {
        found.add(
            Kind::IdentityUnreadable,
            site.chain.place_of(filter),
            format!("The config reads claims under {key:?}, but no provider has that `payload_in_metadata`. They are always absent."),
            "Make the two names equal. The config's is `jwt_payload_key`. Envoy Gateway uses the provider's name.",
        );
    } else if let Some(filter) = site.later.iter().find(of_kind) {
        found.add(
            Kind::IdentityUnreadable,
            site.chain.place_of(filter),
            "The config reads what this filter has verified, but it comes after Onceward. Those attributes are always absent.",
            "Move it ahead of Onceward.",
        );
    } else {
        found.add(
            Kind::NoAuthentication,
            site.place(),
            format!("The config reads what {kind} has verified, but this chain has no such filter. Those attributes are always absent."),
            format!("Add {kind} ahead of Onceward."),
        );
    }
}

fn is_only_authorization(attribute: &Attribute) -> bool {
    attribute.leaves().iter().all(|leaf| match &leaf.source {
        Source::Bearer | Source::Authorization => true,
        Source::Header(name) => name == "authorization",
        _ => false,
    })
}

fn removed_bearer(
    site: &Site,
    route: &Route,
    sample: &Sample,
    attribute: &Attribute,
    found: &mut Findings,
) {
    let removes_header = |provider: Message| {
        let is_default =
            !["from_headers", "from_params", "from_cookies"].iter().any(|it| provider.has(it));
        let mut headers = provider.list("from_headers");
        let reads_it =
            is_default || headers.any(|it| it.text("name").eq_ignore_ascii_case("authorization"));
        provider.is_present() && reads_it && !provider.is_true("forward")
    };
    for filter in site.earlier.iter().filter(|it| it.kind == "jwt_authn" && route.runs(it)) {
        let parts = || jwt_requirement(filter, route, sample).descendants();
        // Tokens that are no JWTs then pass with their header, and the config may mean those.
        if parts().any(|it| it.has("allow_missing_or_failed")) {
            continue;
        }
        let providers = filter.config.get("providers");
        if parts().any(|it| removes_header(providers.entry(it.text("provider_name")))) {
            found.add(
                Kind::BearerRemoved,
                site.chain.place_of(filter),
                format!(
                    "This filter removes the Authorization header, so the attribute {:?} is absent. Callers share one budget, and a key in that scope gets 400.",
                    attribute.name
                ),
                "Use a `jwt` claim, such as `sub`. Or set `forward` on the provider, which Istio calls `forwardOriginalToken`.",
            );
        }
    }
}

fn jwt_requirement<'a>(filter: &Filter<'a>, route: &Route, sample: &Sample) -> Message<'a> {
    let named = |name| filter.config.get("requirement_map").entry(name);
    if let Some(settings) = route.settings_for(filter) {
        return named(settings.text("requirement_name"));
    }
    let mut rules = filter.config.list("rules");
    match rules.find(|rule| Matcher::new(rule.get("match")).takes(sample) == Match::Yes) {
        Some(rule) if rule.has("requires") => rule.get("requires"),
        Some(rule) => named(rule.text("requirement_name")),
        None => Message::ABSENT,
    }
}

fn client_address(site: &Site, found: &mut Findings) {
    let mut ranges = site.config.trusted_proxies.iter().flat_map(|proxies| &proxies.ranges);
    if ranges.any(|range| range.prefix_len() == 0) {
        found.add(
            Kind::ForgeableIp,
            site.place(),
            "`client_ip.trusted_ranges` has every address in it, so a client picks its own `ip`.",
            "List only the addresses of your own proxies.",
        );
    }
    // Another listener of this Envoy has met the client, and has written the header.
    if matches!(Address::of_listener(site.chain.listener), Address::Internal(_)) {
        return;
    }
    let manager = site.chain.manager;
    let mut extensions =
        manager.list("original_ip_detection_extensions").map(|it| it.get("typed_config"));
    if let Some(detection) = extensions.find_map(|it| it.unpack_as("CustomHeaderConfig")) {
        found.add(
            Kind::IpFromHeader,
            site.chain.place(),
            format!("Envoy takes `ip` from the header {}, whoever sends it.", detection.text("header_name")),
            "Let only your own proxy reach this listener. Or use `client_ip.header` with `trusted_ranges` instead.",
        );
    } else if !manager.is_true("use_remote_address")
        && !manager.has("original_ip_detection_extensions")
    {
        found.add(
            Kind::ForgeableIp,
            site.chain.place(),
            "The config uses `ip`, and Envoy takes that from X-Forwarded-For. A client picks its own, and gets a new budget with each.",
            "Set `use_remote_address: true`, and `xff_num_trusted_hops` behind a load balancer. In a mesh, limit by address on the gateway.",
        );
    }
}
