//! Makes a line into a request for the engine, and finds which facts it does not tell.

use std::net::IpAddr;
use std::sync::Arc;

use onceward::config::Config;
use onceward::driver::memory::{self, Draw, Properties};
use onceward::request::{Attribute, Head, Source, short_hash};
use onceward::{Headers, Reason};

use super::log::{Entry, Origin, Record, Value};
use super::needs::{Fact, Knowledge, Needs};

/// All that can be found out about a request before it is played.
pub(super) struct Request {
    pub entry: Arc<Entry>,
    /// Of each of the config's facts.
    pub knowledge: Vec<Knowledge>,
    pub head: Head,
    pub properties: Properties,
    /// The route's index.
    pub route: Option<usize>,
    pub draws: Vec<Draw>,
}

impl Request {
    pub(super) fn new(entry: Arc<Entry>, setting: Setting) -> Self {
        let (line, knowledge) = Line::read(&entry, setting);
        let (head, properties) = (Head::new(line.headers()), line.properties());
        let body = entry.body.as_deref().unwrap_or_default();
        let (route, draws) = memory::draws(setting.config, &head, &properties, body);
        Self { entry, knowledge, head, properties, route, draws }
    }
}

/// What every line is read against.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub config: &'a Config,
    pub needs: &'a Needs,
    /// The values of `--with`.
    pub assumed: &'a [(String, Value)],
}

/// A line, with the values of `--with` behind it.
pub(super) struct Line<'a> {
    entry: &'a Entry,
    config: &'a Config,
    assumed: &'a [(String, Value)],
    /// The attributes whose values the engine cannot read from the request.
    given: Vec<(&'a str, &'a Value)>,
}

impl<'a> Line<'a> {
    /// Returns how well it tells each of the config's facts, too.
    pub(super) fn read(entry: &'a Entry, setting: Setting<'a>) -> (Self, Vec<Knowledge>) {
        let Setting { config, needs, assumed } = setting;
        let mut line = Self { entry, config, assumed, given: Vec::new() };
        let knowledge = needs.facts.iter().map(|fact| line.learn(fact)).collect();
        (line, knowledge)
    }

    fn learn(&mut self, fact: &'a Fact) -> Knowledge {
        let Entry { is_whole, response, .. } = self.entry;
        let is_known = match fact {
            Fact::Attribute(attribute) => return self.learn_attribute(attribute),
            Fact::Use { name, headers } => {
                stated_use(self.entry, self.assumed, name).is_some()
                    || headers.iter().any(|it| response.headers.has(it))
            }
            Fact::Duration => response.duration.is_some(),
            Fact::Milliseconds => !self.entry.lacks_milliseconds,
            Fact::RetryAfter => response.headers.has("retry-after"),
        };
        if is_known || *is_whole { Knowledge::Known } else { Knowledge::Lacking }
    }

    fn learn_attribute(&mut self, attribute: &'a Attribute) -> Knowledge {
        if let Some(value) = find(&self.entry.attributes, &attribute.name) {
            return self.give(attribute, value);
        }
        let own = self.learn_from_source(attribute);
        if own == Knowledge::Known {
            return own;
        }
        let recorded = self.entry.record.as_ref().and_then(|it| self.recorded(it, attribute));
        match recorded.or_else(|| find(self.assumed, &attribute.name)) {
            Some(value) => self.give(attribute, value),
            None if self.entry.is_whole => Knowledge::Known,
            None => own,
        }
    }

    fn learn_from_source(&mut self, attribute: &'a Attribute) -> Knowledge {
        let Entry { headers, body, lacks_query, .. } = self.entry;
        let is_known = match &attribute.source {
            Source::FirstOf(choices) => {
                let each = choices.iter().map(|choice| self.learn_attribute(choice));
                return each.max().unwrap_or(Knowledge::Known);
            }
            Source::Json { within, .. } => self.learn_from_source(within) == Knowledge::Known,
            Source::Method | Source::Route | Source::Parameter(_) => true,
            Source::Ip => self.tells_ip(),
            Source::Host => headers.has(":authority"),
            Source::Header(name) => headers.has(name),
            Source::Bearer | Source::Authorization => headers.has("authorization"),
            Source::Cookie(_) => headers.has("cookie"),
            Source::Query(_) => !lacks_query,
            Source::Body(_) | Source::BodySha256 => body.is_some(),
            Source::Jwt { .. } | Source::Property(_) => false,
        };
        if is_known { Knowledge::Known } else { Knowledge::Lacking }
    }

    /// The peer is not the client if the config trusts it to name one.
    fn tells_ip(&self) -> bool {
        let Entry { peer: Some(peer), headers, .. } = self.entry else { return false };
        match (&self.config.trusted_proxies, self.config.client_ip.trusted_hops) {
            (Some(trusted), _) if !headers.has(&trusted.header) => {
                let peer = peer.parse().map(|peer: IpAddr| peer.to_canonical());
                peer.is_ok_and(|peer| !trusted.ranges.iter().any(|range| range.contains(&peer)))
            }
            (None, Some(1..)) => headers.has("x-forwarded-for"),
            _ => true,
        }
    }

    /// A record's null may stand for a value in a body that no rule had read.
    fn recorded(&self, record: &'a Record, attribute: &Attribute) -> Option<&'a Value> {
        let value = record.attributes.get(&attribute.name)?;
        let is_null = matches!(value, Value::Text(text) if text.is_empty());
        if !is_null || !attribute.reads_body() || record.outcome == Reason::AttributeMissing.code()
        {
            return Some(value);
        }
        let counted = |name: &String| record.limits.iter().any(|it| it.name == *name);
        let limits = self.config.limits.iter().filter(|limit| counted(&limit.name));
        let was_read = limits.flat_map(|limit| limit.attributes()).any(|it| it.reads_body());
        was_read.then_some(value)
    }

    fn give(&mut self, attribute: &'a Attribute, value: &'a Value) -> Knowledge {
        self.given.push((&attribute.name, value));
        if value.texts().iter().any(|text| is_hash(text)) {
            Knowledge::Hashed
        } else {
            Knowledge::Known
        }
    }

    fn headers(&self) -> Headers {
        let Entry { headers: logged, peer, is_peer_unlisted, is_whole, .. } = self.entry;
        let mut headers: Headers =
            logged.iter().filter(|(_, value)| *is_whole || !value.is_empty()).collect();
        if let Some(peer) = peer
            && *is_peer_unlisted
        {
            let listed = headers.all("x-forwarded-for").chain([peer.as_bytes()]);
            let list = listed.collect::<Vec<_>>().join(&b',');
            headers = headers.without(|name| name == b"x-forwarded-for");
            headers.push("x-forwarded-for", list);
        }
        if !headers.has(":authority")
            && let Some(host) = self.given("host")
        {
            headers.extend(host.texts().first().map(|host| (":authority", host)));
        }
        // No log has the headers that mark a preflight, and hardly any other request has this method.
        let has_met_rule =
            self.entry.record.is_some() || matches!(self.entry.response.origin, Origin::Filter(_));
        if headers.get(":method") == Some(b"OPTIONS") && !is_whole && !has_met_rule {
            headers.extend([("origin", "null"), ("access-control-request-method", "GET")]);
        }
        headers
    }

    fn properties(&self) -> Properties {
        let mut properties = Properties::default();
        if let Some(peer) = &self.entry.peer {
            properties = properties.with(&["source", "address"], peer.as_str());
        }
        for (name, value) in &self.given {
            properties = match value {
                Value::Text(text) => properties.with_attribute(name, text.as_str()),
                // As Envoy gives a list claim.
                Value::List(members) => {
                    let pairs: Headers = members.iter().map(|member| (member, "")).collect();
                    properties.with_attribute(name, pairs.to_wire())
                }
            };
        }
        properties
    }

    /// How to print the part of an identity that `attribute` has added, as `tag` and `value`.
    pub(super) fn shown(&self, attribute: &Attribute, tag: &[u8], value: &[u8]) -> String {
        let recorded = self.entry.record.as_ref().and_then(|it| it.attributes.get(&attribute.name));
        let is_secret = match (self.given(&attribute.name), recorded) {
            // The filter has already hashed what it had to.
            (Some(given), Some(recorded)) if std::ptr::eq(given, recorded) => {
                attribute.is_credential()
            }
            // A given value does not say which choice of a `first_of` it is.
            (Some(_), _) => may_be_credential(attribute, &|_| true),
            (None, _) => may_be_credential(attribute, &|leaf| {
                tag.starts_with(leaf.tag().as_bytes()) || self.given(&leaf.name).is_some()
            }),
        };
        let text = String::from_utf8_lossy(value);
        if is_secret && !is_hash(&text) {
            return short_hash(value);
        }
        match self.given(&attribute.name) {
            Some(Value::List(members)) => members.join(","),
            _ => text.chars().take(256).collect(),
        }
    }

    fn given(&self, name: &str) -> Option<&'a Value> {
        self.given.iter().find(|(given, _)| *given == name).map(|(_, value)| *value)
    }
}

impl Value {
    fn texts(&self) -> &[String] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::List(members) => members,
        }
    }
}

/// What a line or `--with` says of a cost's `settle`.
pub(super) fn stated_use<'a>(
    entry: &'a Entry,
    assumed: &'a [(String, Value)],
    name: &str,
) -> Option<&'a str> {
    let value = find(&entry.attributes, name).or_else(|| find(assumed, name))?;
    value.texts().first().map(String::as_str)
}

/// Whether `attribute` is a credential if its value comes from a source that `may_supply` it.
fn may_be_credential(attribute: &Attribute, may_supply: &dyn Fn(&Attribute) -> bool) -> bool {
    match &attribute.source {
        Source::FirstOf(choices) => {
            attribute.is_credential() || choices.iter().any(|it| may_be_credential(it, may_supply))
        }
        _ => attribute.is_credential() && may_supply(attribute),
    }
}

fn find<'a>(values: &'a [(String, Value)], name: &str) -> Option<&'a Value> {
    values.iter().rfind(|(known, _)| known == name).map(|(_, value)| value)
}

/// Whether it has the form of [`short_hash`].
fn is_hash(text: &str) -> bool {
    let digits = text.strip_prefix("sha256:");
    digits.is_some_and(|it| it.len() == 12 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
