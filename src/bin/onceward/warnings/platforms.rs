//! What only `render` says: how the config fares in the wiring that it prints.

use onceward::config::JsonPath;
use onceward::config::spec::{Spec, entries};

use super::parts::RoutePart;
use super::{Findings, Kind, Parts};
use crate::render::{Gateway, Istio, Platform};

/// The Service's ports of the gateway that istioctl installs, each with the pod's.
const GATEWAY_PORTS: [(u16, u16); 2] = [(80, 8080), (443, 8443)];

pub(super) fn check(parts: &Parts, platform: &Platform, found: &mut Findings) {
    unverified_claim(parts.spec, platform, found);
    detach_on_any_host(parts, platform, found);
    flags_for_the_relay(parts, platform, found);
    if let Platform::Istio(istio) = platform {
        missed_workload(istio, found);
    }
    if matches!(platform, Platform::Gateway(gateway) if gateway.route.is_some()) {
        let message = "on this route, --route replaces the Wasm filters of the Gateway's own policy, so another Onceward \
                       config there stops protecting it; if there is one, put these rules into that config instead";
        found.add(Kind::RouteReplacesWasm, JsonPath::default(), message);
    }
    if platform.operator().is_some_and(|address| !address.is_loopback()) {
        let message = "--operator is not a loopback address, and the door speaks plain HTTP, so whoever can watch the \
                       network can take its token; listen on 127.0.0.1, and reach it by ssh or `kubectl port-forward`";
        found.add(Kind::ExposedDoor, JsonPath::default().key("operator"), message);
    }
    let message = "a call to a named cluster skips the Envoy route's header rules and every later filter, rate-limit \
                   filters too, so a client's forged x-user reaches the service even where the route overwrites it; \
                   remove `envoy_cluster` to follow the route, or set and strip such headers in a filter ahead of Onceward";
    let places = parts.routes.iter().flat_map(RoutePart::named_detach_rules).map(|(_, at)| at);
    found.add_once(Kind::DetachSkipsRoute, places, message);
}

/// Flags whose manifests apply cleanly, and may select no pod or no port.
fn missed_workload(flags: &Istio, found: &mut Findings) {
    if flags.selector.is_empty() {
        let (key, value) = Istio::ASSUMED_LABEL;
        let message = format!(
            "only pods in {} with the label {key}={value} get the filter, and a gateway from Helm has another; \
             name your pods with --namespace and --selector, as docs/istio.md shows",
            flags.namespace
        );
        found.add(Kind::AssumedSelector, JsonPath::default(), message);
    }
    for (service, pod) in GATEWAY_PORTS {
        if flags.ports.contains(&service) && !flags.ports.contains(&pod) {
            let message = format!(
                "--port is the pod's port, so --port {service} filters nothing if the Service sends {service} to \
                 another, as istioctl's gateway does to {pod}; give the Service's targetPort, or leave out --port"
            );
            found.add(Kind::ServicePort, JsonPath::default(), message);
        }
    }
}

/// A flag that a `detach` which follows the route needs, or has no use for.
fn flags_for_the_relay(parts: &Parts, platform: &Platform, found: &mut Findings) {
    let flags = match platform {
        Platform::Envoy(_) | Platform::Config(_) => return,
        Platform::Istio(istio) => &istio.kubernetes,
        Platform::Gateway(gateway) => &gateway.kubernetes,
    };
    let rules = || parts.routes.iter().flat_map(|part| part.detach_rules(|_| true));
    let places = || rules().filter(|(rule, _)| rule.follows_route).map(|(_, at)| at);
    if flags.upstream.is_some() && rules().all(|(rule, _)| rule.follows_route) {
        found.add_once(
            Kind::NoEffect,
            places(),
            "this follows the route, so --upstream has no use; leave it out",
        );
    }
    if matches!(platform, Platform::Gateway(gateway) if gateway.listeners.is_empty()) {
        let message = format!(
            "only the listener \"{}\" gets the relay, and requests to any other are not detached; \
             name the Gateway's listeners with --listener, as in --listener https",
            Gateway::ASSUMED_LISTENER
        );
        found.add_once(Kind::AssumedListener, places(), message);
    }
}

/// A `jwt` attribute that would always be absent on this platform.
fn unverified_claim(spec: &Spec, platform: &Platform, found: &mut Findings) {
    let key = spec.jwt_payload_key.as_deref();
    let message = match (platform, key) {
        (Platform::Envoy(_), _) => format!(
            "this bootstrap verifies no tokens; add jwt_authn ahead of Onceward, with `payload_in_metadata: {}`",
            key.unwrap_or("payload")
        ),
        (Platform::Istio(_), Some(key)) if key != "payload" => {
            format!("Istio keeps claims under \"payload\", not {key:?}; remove `jwt_payload_key`")
        }
        (Platform::Gateway(_), None) => {
            "Envoy Gateway keeps claims under the name of the JWT provider; put that name in `jwt_payload_key`".into()
        }
        _ => return,
    };
    let claims = spec.attributes.iter().flat_map(entries).filter(|(_, it)| it.jwt.is_some());
    let places = claims.map(|(name, _)| JsonPath::default().key("attributes").key(name).key("jwt"));
    found.add_once(Kind::UnverifiedClaim, places, message);
}

/// `detach` to one cluster, on every host of a gateway that probably serves several.
fn detach_on_any_host(parts: &Parts, platform: &Platform, found: &mut Findings) {
    let is_shared = match platform {
        Platform::Envoy(_) | Platform::Config(_) => false,
        Platform::Istio(istio) => !istio.sidecar,
        Platform::Gateway(gateway) => gateway.route.is_none(),
    };
    if !is_shared {
        return;
    }
    let places = parts.routes.iter().filter_map(|part| {
        let (_, detach) = part.named_detach_rules().next()?;
        if part.spec.is_none() {
            return Some(detach);
        }
        part.route.patterns.iter().any(|it| it.host.is_none()).then(|| part.at.key("match"))
    });
    let message = "a keyed request for any host of this gateway would be sent to the `detach` cluster, past that host's \
                   routing and authorisation; if it serves several, remove `envoy_cluster` to follow the route, \
                   or set it only on routes that name a host";
    found.add_once(Kind::DetachAnyHost, places, message);
}
