//! `onceward explain`: the rules that one request would meet, with every default filled in.

mod json;
mod limit;
pub(crate) mod words;

use std::collections::HashMap;
use std::rc::Rc;
use std::str::FromStr;

use bytesize::ByteSize;
use onceward::config::spec::Spec;
use onceward::config::{Config, Report, Route};
use onceward::headers::Headers;
use onceward::idempotency::{ClaimPolicy, Compare, Dedupe, Detach, Idempotency};
use onceward::rate_limit::Limit;
use onceward::request::{Head, Pattern, Respelling};

use crate::output::Format;
pub(crate) use words::utc;
use words::{
    attribute, attributes, condition, list, on_failure, on_no_id, on_unknown, statuses, time,
};

#[derive(Clone)]
pub(crate) struct Url {
    host: String,
    target: String,
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.split('#').next().unwrap_or_default();
        let rest = ["http://", "https://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        let has_scheme = rest.is_some();
        let rest = rest.unwrap_or(text);
        let (host, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // "v1/orders" is far more likely a path without its slash than a host called v1.
        if !has_scheme
            && !rest.starts_with('/')
            && !host.contains(['.', ':'])
            && host != "localhost"
        {
            return Err("expected a URL, or a path that starts with a slash");
        }
        Ok(Self {
            host: host.to_owned(),
            target: format!("/{}", target.strip_prefix('/').unwrap_or(target)),
        })
    }
}

impl Url {
    /// The head of a request for it.
    pub(crate) fn head(&self, method: &str) -> Head {
        let pseudo = [(":method", method), (":authority", &self.host), (":path", &self.target)];
        Head::new(Headers::from_iter(pseudo))
    }
}

pub(crate) fn method(text: &str) -> Result<String, &'static str> {
    let is_method = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphabetic());
    is_method
        .then(|| text.to_ascii_uppercase())
        .ok_or("expected an HTTP method, such as POST, before the URL")
}

/// A heading and the settings under it.
struct Section(String);

impl Section {
    fn row(&mut self, label: &str, value: impl AsRef<str>) {
        self.0 += &format!("\n  {label:<18} {}", value.as_ref());
    }

    fn description(&mut self, text: Option<&str>) {
        let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.optional_row("description", text.map(one_line));
    }

    fn parameters(&mut self, pattern: Option<&Pattern>, host: &str, path: &[u8]) {
        for (name, value) in parameters(pattern, host.as_bytes(), path) {
            self.row(&format!("{{{name}}}"), value);
        }
    }

    fn optional_row(&mut self, label: &str, value: Option<impl AsRef<str>>) {
        if let Some(value) = value {
            self.row(label, value);
        }
    }

    /// No row for an empty list.
    fn names(&mut self, label: &str, names: &[String]) {
        if !names.is_empty() {
            self.row(label, names.join(", "));
        }
    }

    fn compare(&mut self, compare: &Compare) {
        let how = if compare.parsed { "parsed, in any order" } else { "byte for byte" };
        self.row("compare", format!("query and body, {how}"));
        self.names("  ignore", &Vec::from_iter(compare.ignore.iter().map(ToString::to_string)));
        self.names("  headers", &compare.headers);
    }

    fn detach(&mut self, detach: Option<&Detach>) {
        let Some(detach) = detach else {
            return self.row("detach", "off: a client that hangs up loses the answer");
        };
        let way = if detach.follows_route {
            "along Envoy's route".to_owned()
        } else {
            format!("to the cluster {}", detach.envoy_cluster)
        };
        let (timeout, size) = (time(detach.timeout), ByteSize(detach.max_request));
        self.row("detach", format!("{way}, for {timeout}, up to {size}"));
        self.optional_row("  when", detach.when.as_ref().map(condition));
        self.optional_row("  unless", detach.unless.as_ref().map(condition));
        self.names("  answer without", &detach.remove_response_headers);
    }
}

fn parameters<'a>(
    pattern: Option<&'a Pattern>,
    host: &[u8],
    path: &[u8],
) -> Vec<(&'a str, String)> {
    let Some(pattern) = pattern else { return Vec::new() };
    let with_value = |name| {
        // A path's parameter is shown as the normalised path spells it.
        let in_path = pattern.parameter(name, path).map(Into::into);
        let value = in_path.or_else(|| pattern.value(name, host, path));
        (name, String::from_utf8_lossy(&value.unwrap_or_default()).into_owned())
    };
    pattern.parameters().map(with_value).collect()
}

pub(crate) fn explain(
    spec: &Spec,
    config: &Config,
    method: &str,
    url: &Url,
    format: Format,
) -> String {
    let head = url.head(method);
    if format.json {
        return format!("{:#}\n", json::explain(config, &head));
    }
    let Some((route, pattern)) = config.route(&head) else {
        return "No rule applies.\n".to_owned();
    };

    let respellings = config.respellings(&head);
    let mut heading = of_route(spec, route, pattern.map(Rc::as_ref), &url.host, &head);
    if respellings.iter().all(|other| other.route == route.index) {
        for (limit, on) in route.resets.iter().zip(&route.reset_on) {
            if on.0 == [200..=299] {
                heading.row("a 2xx resets", &limit.name);
            } else {
                heading.row("resets", format!("{} on {}", limit.name, statuses(on)));
            }
        }
    }
    if let Some(name) = &config.report_header
        && route.concerns(&head)
    {
        heading.row("decision", format!("goes to the service in the {name} header"));
    }
    if url.host.is_empty()
        && config.routes.iter().flat_map(|route| &route.patterns).any(|it| it.host.is_some())
    {
        heading.row("note", "some patterns name a host; give a whole URL to try them");
    }
    let of_routes = spec.routes.iter().flatten().flat_map(|route| &route.limits);
    let written = spec.limits.iter().chain(of_routes).flatten().filter(|it| !it.is_reference());
    let written: HashMap<_, _> = written.map(|limit| (&limit.name.0, limit)).collect();
    let of_limit = |limit: &Limit| limit::section(limit, written.get(&limit.name).copied());

    let mut sections = vec![heading];
    sections.extend(of_client_ip(config));
    sections.extend(route.limits.iter().map(|limit| of_limit(limit)));
    let mut shown: Vec<_> = route.limits.iter().map(|limit| limit.index).collect();
    for other in &respellings {
        sections.push(of_respelling(other, &url.host));
        for limit in &config.routes[other.route].limits {
            if !shown.contains(&limit.index) {
                shown.push(limit.index);
                sections.push(of_limit(limit));
            }
        }
    }
    if shown.is_empty() {
        sections.push(Section("Limits: none".into()));
    }
    sections.push(match &route.idempotency {
        Some(rule) if rule.covers(&head) => of_idempotency(rule),
        Some(rule) => {
            Section(format!("Idempotency: off for {method}; on for {}", rule.methods.join(", ")))
        }
        None => Section("Idempotency: off".into()),
    });
    sections.extend(route.dedupe.as_ref().map(|rule| match &rule.methods {
        Some(methods) if !rule.covers(&head) => {
            Section(format!("De-duplication: off for {method}; on for {}", methods.join(", ")))
        }
        _ => of_dedupe(rule),
    }));
    if route.is_keyed() {
        sections.extend(of_encryption(config));
    }
    sections.extend(config.report.as_ref().map(of_report));
    list(sections.into_iter().map(|section| section.0), "\n\n") + "\n"
}

fn of_route(
    spec: &Spec,
    route: &Route,
    pattern: Option<&Pattern>,
    host: &str,
    head: &Head,
) -> Section {
    let mut section = Section(match pattern {
        Some(pattern) => format!("Route: routes[{}], {}", route.index, pattern.text),
        None => "Route: none matches, so the top level applies".to_owned(),
    });
    let written = spec.routes.as_ref().and_then(|routes| routes.get(route.index));
    section.description(written.and_then(|route| route.description.as_deref()));
    section.row("normalised path", String::from_utf8_lossy(head.path()));
    section.parameters(pattern, host, head.path());
    section.row("label in metrics", &route.name);
    section
}

fn of_respelling(other: &Respelling, host: &str) -> Section {
    let mut section = Section(match &other.pattern {
        Some(pattern) => format!("Also charged as: routes[{}], {}", other.route, pattern.text),
        None => "Also charged as: the top level".to_owned(),
    });
    section.row("path read as", String::from_utf8_lossy(&other.path));
    section.parameters(other.pattern.as_deref(), host, &other.path);
    section
}

/// No section where `ip` is simply the connection's peer.
fn of_client_ip(config: &Config) -> Option<Section> {
    let mut section = Section("Client address, for ip".into());
    if let Some(proxies) = &config.trusted_proxies {
        let ranges = list(proxies.ranges.iter().map(ToString::to_string), ", ");
        section
            .row("read from", format!("{}, the last address that is not trusted", proxies.header));
        section.row("trusted_ranges", ranges);
    } else {
        section.row("trusted_hops", config.client_ip.trusted_hops?.to_string());
    }
    section.row("ipv6_prefix", format!("/{}", config.client_ip.ipv6_prefix));
    Some(section)
}

fn of_idempotency(rule: &Idempotency) -> Section {
    let need = if rule.required { "required" } else { "optional" };
    let source = match &rule.key_from {
        Some(source) => attribute(source),
        None => format!("the {} header", rule.header),
    };
    let mut section = Section(format!("Idempotency: by {source}, {need}"));
    section
        .row("key", format!("{} to {} characters", rule.key.length.start(), rule.key.length.end()));
    section.row("scope", attributes(&rule.scope, "nothing: all clients share their keys"));
    section.optional_row(
        "per_endpoint",
        rule.per_endpoint.then_some("each method and path has its own keys"),
    );
    section.compare(&rule.compare);
    section.detach(rule.detach.as_ref());
    section.names("replay_cookies", &rule.replay_cookies);
    section.row("release_on", statuses(&rule.hold.release_on));
    section.row("unknown_on", statuses(&rule.hold.unknown_on));
    section.optional_row(
        "upstream_decides",
        rule.upstream_decides.then_some("Onceward-Key: release or keep overrules both lists"),
    );
    with_claim_policy(section, &rule.hold)
}

fn of_dedupe(rule: &Dedupe) -> Section {
    let mut section = Section(format!("De-duplication: {}", rule.name));
    section.row("by", attributes(&rule.by, "nothing"));
    section.optional_row("when", rule.when.as_ref().map(condition));
    section.row("on_missing", on_no_id(rule.on_missing));
    section.row("on_unreadable", on_no_id(rule.on_unreadable));
    section.detach(rule.detach.as_ref());
    with_claim_policy(section, &rule.hold)
}

fn of_report(report: &Report) -> Section {
    let mut section = Section("Decision record: in the filter state wasm.onceward".into());
    for listed in &report.attributes {
        let leaves = listed.leaves();
        let how = match leaves.iter().filter(|leaf| leaf.is_credential()).count() {
            count if count == leaves.len() || listed.is_credential() => ", as a short hash",
            0 => "",
            _ => ", as a short hash where it is a credential",
        };
        section.row("attribute", attribute(listed) + how);
    }
    section
}

fn of_encryption(config: &Config) -> Option<Section> {
    config.redis.as_ref()?;
    let first = config.keys_from_env.first()?;
    let mut section = Section("Stored answers: encrypted in Redis".into());
    section.row("sealed with", first);
    section.names("opened with", &config.keys_from_env);
    Some(section)
}

fn with_claim_policy(mut section: Section, policy: &ClaimPolicy) -> Section {
    section.row("ttl", time(policy.ttl));
    section.row("wait", time(policy.wait));
    section.row("max_response", ByteSize(policy.max_response).to_string());
    section.row("on_unknown_outcome", on_unknown(policy.on_unknown));
    section.row("on_store_failure", on_failure(policy.on_store_failure));
    section
}
