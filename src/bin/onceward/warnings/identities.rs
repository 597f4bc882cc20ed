//! A `by` or `scope` that does not tell one caller from another.

use std::rc::Rc;

use onceward::config::JsonPath;
use onceward::request::{Attribute, Source, property};

use super::parts::LimitPart;
use super::{Findings, Kind, Parts};

/// A header, cookie or query parameter with one of these words in its name is taken for a credential.
const CREDENTIAL_WORDS: &[&str] = &[
    "authorization",
    "auth",
    "key",
    "apikey",
    "token",
    "secret",
    "session",
    "sessionid",
    "jsessionid",
    "phpsessid",
    "sid",
];

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for part in &parts.limits {
        check_stability(&part.limit.by, "gets a fresh budget", &part.at.key("by"), found);
        let tests = part.limit.when.iter().flat_map(|when| parts.tests(when, part.at.key("when")));
        for ((attribute, _), at) in tests {
            if attribute.leaves().into_iter().any(is_host) {
                found.add(Kind::RawHost, at, raw_host(attribute, "escapes the limit"));
            }
        }
        check_ban(part, found);
    }
    check_trusted_ranges(parts, found);
    for part in &parts.routes {
        if let Some(rule) = &part.route.idempotency
            && let Some(at) = part.setter(|it| it.scope.is_some())
        {
            check_stability(&rule.scope, "has its retry run again", &at.key("scope"), found);
            check_proof(&rule.scope, "key", at.key("scope"), found);
        }
        if let Some(rule) = &part.route.dedupe {
            let at = part.at.key("dedupe").key("by");
            check_stability(&rule.by, "has its duplicate run", &at, found);
            check_proof(&rule.by, "id", at, found);
        }
    }
}

fn check_ban(LimitPart { limit, at, .. }: &LimitPart, found: &mut Findings) {
    let Some(ban) = &limit.ban else { return };
    let mut at = at.key("ban");
    if let Some(by) = &ban.by {
        at = at.key("by");
        check_stability(by, "escapes the ban", &at, found);
    }
    let is_own = |leaf: &Attribute| matches!(leaf.source, Source::Ip) || proves_identity(leaf);
    let by = ban.by.as_ref().unwrap_or(&limit.by);
    if !by.iter().any(|attribute| attribute.leaves().into_iter().all(is_own)) {
        let names: Vec<_> = by.iter().map(|attribute| format!("{:?}", attribute.name)).collect();
        let message = format!(
            "a stranger can send another client's {}, and so get that client banned; \
             give the ban a `by` that has \"ip\" or a credential",
            names.join(" and ")
        );
        found.add(Kind::ForgeableBan, at, message);
    }
}

fn check_trusted_ranges(parts: &Parts, found: &mut Findings) {
    let Some(proxies) = &parts.config.trusted_proxies else { return };
    if let Some(range) = proxies.ranges.iter().find(|range| range.prefix_len() == 0) {
        let message = format!(
            "{range} trusts the client too, so it can put any \"ip\" in {}; list only your own proxies, \
             or count them with `trusted_hops`",
            proxies.header
        );
        let at = JsonPath::default().key("client_ip").key("trusted_ranges");
        found.add(Kind::ForgeableIp, at, message);
    }
}

/// `cost` is what becomes of a caller whose value changes.
fn check_stability(identity: &[Rc<Attribute>], cost: &str, at: &JsonPath, found: &mut Findings) {
    for leaf in identity.iter().flat_map(|attribute| attribute.leaves()) {
        if is_host(leaf) {
            found.add(Kind::RawHost, at.clone(), raw_host(leaf, cost));
        } else if let Some((how, fix)) = instability(leaf) {
            let message = format!("\"{}\" {how}, so the same caller {cost}; {fix}", leaf.name);
            found.add(Kind::UnstableIdentity, at.clone(), message);
        }
    }
}

fn raw_host(attribute: &Attribute, cost: &str) -> String {
    format!(
        "\"{}\" is the host as the client spelt it, so a caller who sends API.example.com, api.example.com. \
         or a port {cost}; use the built-in \"host\", or {{\"property\": [\"xds\", \"virtual_host_name\"]}} with a virtual host for each name",
        attribute.name
    )
}

fn is_host(attribute: &Attribute) -> bool {
    matches!(header(attribute), Some("host" | ":authority"))
        || matches!(&attribute.source, Source::Property(path) if property::segments(path) == ["request", "host"])
}

/// The header that an attribute reads, in either way that it can.
fn header(attribute: &Attribute) -> Option<&str> {
    match &attribute.source {
        Source::Header(name) => Some(name),
        Source::Property(path) => match property::segments(path)[..] {
            ["request", "headers", name] => Some(name),
            _ => None,
        },
        _ => None,
    }
}

/// How one caller comes to have several values, and what to use instead.
fn instability(attribute: &Attribute) -> Option<(&'static str, &'static str)> {
    if header(attribute) == Some("x-forwarded-for") {
        let fix = "use \"ip\", with `client_ip.trusted_hops` or `trusted_ranges`";
        return Some(("starts with whatever the client sends", fix));
    }
    let Source::Property(path) = &attribute.source else { return None };
    match property::segments(path)[..] {
        ["source", "address" | "port"] => {
            Some(("has the client's port, which changes with each connection", "use \"ip\""))
        }
        ["request", "time"] => Some(("changes with each request", "leave it out")),
        ["request", "path" | "url_path"] => Some((
            "is the path as the client spelt it, and /a//b is /a/b to most services",
            "use a {parameter} of the route's pattern",
        )),
        _ => None,
    }
}

/// `what` is the thing that the identity owns.
fn check_proof(identity: &[Rc<Attribute>], what: &str, at: JsonPath, found: &mut Findings) {
    if !identity.iter().any(|attribute| attribute.leaves().into_iter().all(proves_identity)) {
        let message = format!(
            "nothing here is a credential or a verified identity, so whoever guesses another client's {what} can get \
             its answer before your service authenticates them; add `bearer`, an API key, a `jwt` claim or a `property`"
        );
        found.add(Kind::GuessableScope, at, message);
    }
}

/// Whether a client cannot give this attribute another client's value.
fn proves_identity(leaf: &Attribute) -> bool {
    match &leaf.source {
        Source::Bearer | Source::Authorization | Source::Jwt { .. } => true,
        Source::Property(path) => match property::segments(path)[..] {
            ["request" | "source" | "destination" | "xds", ..] => false,
            ["connection", ..] => path.trim_end_matches("_digest").ends_with("peer_certificate"),
            _ => true,
        },
        Source::Header(name) | Source::Query(name) | Source::Cookie(name) => {
            let name = name.to_ascii_lowercase();
            let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
            !name.contains("idempotency") && words.any(|word| CREDENTIAL_WORDS.contains(&word))
        }
        Source::Ip
        | Source::Method
        | Source::Host
        | Source::Route
        | Source::Parameter(_)
        | Source::Body(_)
        | Source::BodySha256
        | Source::FirstOf(_)
        | Source::Json { .. } => false,
    }
}
