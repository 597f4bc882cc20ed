//! `onceward explain`: the rules that one request would meet, with every default filled in.

use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use onceward::Millis;
use onceward::config::{Config, Route};
use onceward::headers::Headers;
use onceward::idempotency::{ClaimPolicy, Compare, Dedupe, Detach, Idempotency, OnNoId, OnUnknown};
use onceward::policy::{OnFailure, StatusSet};
use onceward::rate_limit::{Algorithm, Limit, OnMissing, Quota};
use onceward::request::{
    Accepted, Attribute, Condition, Head, Pattern, Respelling, Source, Test, property,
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

    fn parameters(&mut self, pattern: Option<&Pattern>, path: &[u8]) {
        let Some(pattern) = pattern else { return };
        for name in pattern.parameters() {
            let value = pattern.parameter(name, path).unwrap_or_default();
            self.row(&format!("{{{name}}}"), String::from_utf8_lossy(value));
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

pub(crate) fn explain(config: &Config, method: &str, url: &Url) -> String {
    let head = Head::new(Headers::from_iter([
        (":method", method),
        (":authority", &url.host),
        (":path", &url.target),
    ]));
    let Some((route, pattern)) = config.route(&head) else {
        return "No rule applies.\n".to_owned();
    };

    let respellings = config.respellings(&head);
    let mut heading = of_route(route, pattern.map(Rc::as_ref), &head);
    if respellings.iter().all(|other| other.route == route.index) {
        for limit in &route.resets {
            heading.row("a 2xx resets", &limit.name);
        }
    }
    if url.host.is_empty()
        && config.routes.iter().flat_map(|route| &route.patterns).any(|it| it.host.is_some())
    {
        heading.row("note", "some patterns name a host; give a whole URL to try them");
    }
    let mut sections = vec![heading];
    sections.extend(route.limits.iter().map(|limit| of_limit(limit)));
    let mut shown: Vec<_> = route.limits.iter().map(|limit| limit.index).collect();
    for other in &respellings {
        sections.push(of_respelling(other));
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
    list(sections.into_iter().map(|section| section.0), "\n\n") + "\n"
}

fn of_route(route: &Route, pattern: Option<&Pattern>, head: &Head) -> Section {
    let mut section = Section(match pattern {
        Some(pattern) => format!("Route: routes[{}], {}", route.index, pattern.text),
        None => "Route: none matches, so the top level applies".to_owned(),
    });
    section.row("normalised path", String::from_utf8_lossy(head.path()));
    section.parameters(pattern, head.path());
    section.row("label in metrics", &route.name);
    section
}

fn of_respelling(other: &Respelling) -> Section {
    let mut section = Section(match &other.pattern {
        Some(pattern) => format!("Also charged as: routes[{}], {}", other.route, pattern.text),
        None => "Also charged as: the top level".to_owned(),
    });
    section.row("path read as", String::from_utf8_lossy(&other.path));
    section.parameters(other.pattern.as_deref(), &other.path);
    section
}

fn of_limit(limit: &Limit) -> Section {
    let budget = |quota: Quota, burst: Option<u64>| match (quota, limit.algorithm) {
        (Quota::Unlimited, _) => "unlimited".to_owned(),
        (Quota::Units(units), Algorithm::SlidingWindow) => {
            format!("{units} in any {}", time(limit.window))
        }
        (Quota::Units(units), Algorithm::FixedWindow) => {
            format!("{units} in each {}", time(limit.window))
        }
        (Quota::Units(units), Algorithm::Concurrency) => format!("{units} at once"),
        (Quota::Units(units), Algorithm::TokenBucket) => {
            format!(
                "{units} every {}, from a bucket of {}",
                time(limit.window),
                burst.unwrap_or(units)
            )
        }
    };
    let mut section =
        Section(format!("Limit {}: {}", limit.name, budget(limit.quota, limit.burst)));
    section.row("by", attributes(&limit.by, "nothing: one budget for everyone"));
    section.optional_row("when", limit.when.as_ref().map(condition));
    section.optional_row("unless", limit.unless.as_ref().map(condition));
    for other in &limit.overrides {
        section.row(
            "override",
            format!("{} when {}", budget(other.quota, other.burst), condition(&other.when)),
        );
    }
    section.optional_row("quota_from", limit.quota_from.as_deref().map(attribute));
    section.optional_row("cost", (limit.cost != 1).then(|| limit.cost.to_string()));
    section.optional_row(
        "refund_on",
        (!limit.refund_on.is_empty()).then(|| statuses(&limit.refund_on)),
    );
    section.optional_row("max_delay", (limit.max_delay > 0).then(|| time(limit.max_delay)));
    section.optional_row("shadow", limit.shadow.then_some("counts, but never refuses"));
    section.optional_row("count_retries", limit.count_retries.then_some("replays are charged too"));
    let on_missing = match limit.on_missing {
        OnMissing::Shared => "shared",
        OnMissing::Skip => "skip",
        OnMissing::Reject => "reject",
    };
    section.optional_row("on_missing", (!limit.by.is_empty()).then_some(on_missing));
    section.row("on_store_failure", on_failure(limit.on_store_failure));
    section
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
    let on_no_id = |choice| match choice {
        OnNoId::Run => "run",
        OnNoId::Reject => "reject",
    };
    let mut section = Section(format!("De-duplication: {}", rule.name));
    section.row("by", attributes(&rule.by, "nothing"));
    section.optional_row("when", rule.when.as_ref().map(condition));
    section.row("on_missing", on_no_id(rule.on_missing));
    section.row("on_unreadable", on_no_id(rule.on_unreadable));
    section.detach(rule.detach.as_ref());
    with_claim_policy(section, &rule.hold)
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
    let on_unknown = match policy.on_unknown {
        OnUnknown::Refuse => "refuse",
        OnUnknown::Retry => "retry",
    };
    section.row("on_unknown_outcome", on_unknown);
    section.row("on_store_failure", on_failure(policy.on_store_failure));
    section
}

fn on_failure(policy: OnFailure) -> &'static str {
    match policy {
        OnFailure::Allow => "allow",
        OnFailure::Deny => "deny",
        OnFailure::Local => "local",
    }
}

fn attributes(attributes: &[Rc<Attribute>], if_none: &str) -> String {
    if attributes.is_empty() {
        if_none.to_owned()
    } else {
        list(attributes.iter().map(|it| attribute(it)), " and ")
    }
}

/// An attribute's name, and where its value comes from.
fn attribute(attribute: &Attribute) -> String {
    match &attribute.source {
        Source::Ip | Source::Bearer | Source::BodySha256 => attribute.name.clone(),
        Source::Method | Source::Host | Source::Route | Source::Authorization => {
            attribute.name.clone()
        }
        Source::Parameter(name) => format!("{{{name}}}"),
        _ => format!("{} ({})", attribute.name, source(attribute)),
    }
}

fn source(of: &Attribute) -> String {
    match &of.source {
        Source::FirstOf(choices) => list(choices.iter().map(|choice| attribute(choice)), ", else "),
        Source::Json { within, pointer } => format!("{pointer} of the JSON in {}", source(within)),
        // Any other tag is `kind:name`, and the name may be a property's path.
        _ => property::segments(of.tag()).join("/").replacen(':', " ", 1),
    }
}

fn condition(condition: &Condition) -> String {
    list(condition.clauses().map(clause), ", or ")
}

fn clause(tests: &[Test]) -> String {
    let tests = tests.iter().map(|(subject, accepted)| {
        let values = match accepted {
            Accepted::Values(values) => {
                list(values.iter().map(|it| format!("{:?}", String::from_utf8_lossy(it))), " or ")
            }
            Accepted::Networks(networks) => {
                list(networks.iter().map(|network| format!("in {network}")), " or ")
            }
            Accepted::Prefixes(prefixes) => list(
                prefixes.iter().map(|it| format!("{:?}...", String::from_utf8_lossy(it))),
                " or ",
            ),
            Accepted::Present(true) => "present".to_owned(),
            Accepted::Present(false) => "absent".to_owned(),
        };
        format!("{} is {values}", attribute(subject))
    });
    list(tests, " and ")
}

fn statuses(set: &StatusSet) -> String {
    let ranges = set.0.iter().map(|range| match (range.start(), range.end()) {
        (start, end) if start == end => start.to_string(),
        (start, end) => format!("{start}-{end}"),
    });
    if set.is_empty() { "nothing".to_owned() } else { list(ranges, ", ") }
}

/// Whole days are shown as such: humantime would turn 31 days into a month and some hours.
fn time(millis: Millis) -> String {
    const DAY: Millis = 86_400_000;
    if millis > 0 && millis.is_multiple_of(DAY) {
        return format!("{}d", millis / DAY);
    }
    humantime::format_duration(Duration::from_millis(millis)).to_string()
}

fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}
