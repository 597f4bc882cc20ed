//! Whether one request has the same identity before and after the edit.

use std::mem::{Discriminant, discriminant};
use std::rc::Rc;

use ipnet::IpNet;
use onceward::config::Config;
use onceward::request::{Attribute, Normalize, Source};

use super::Edit;
use super::requests::Routed;
use crate::explain::words;

/// One place that may supply an attribute's value. A `first_of` has several.
#[derive(Clone, PartialEq)]
pub(super) struct Choice {
    /// What an identity holds beside the value.
    tag: String,
    value: Value,
}

/// Two of these are equal if they give the same value in every request.
#[derive(Clone, PartialEq)]
pub(super) struct Value {
    pub place: Place,
    pub steps: Vec<Step>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Place {
    /// A source that its tag describes in full.
    Tagged(String),
    Ip(IpSettings),
    /// By the property that holds it.
    Claim(String),
    /// By its value in the request that stands for its kind.
    Parameter(Vec<u8>),
    /// By the route's name.
    Route(String),
}

#[derive(Clone, PartialEq)]
pub(super) struct IpSettings {
    ipv6_prefix: u8,
    trusted_hops: Option<usize>,
    trusted_proxies: Option<(String, Vec<IpNet>)>,
}

/// What is done to a value after it is read.
#[derive(Clone, PartialEq)]
pub(super) enum Step {
    Normalize(Discriminant<Normalize>),
    Json(String),
}

/// What becomes of the identities of requests that had one. Each change has its cause.
pub(super) enum Change {
    None,
    /// Some have no identity now, and the rest have the same.
    Missing(String),
    /// Some have another.
    Different(String),
}

/// Where attributes are read.
#[derive(Clone, Copy)]
pub(super) enum Reader<'a> {
    Request(Routed<'a>),
    /// No request in particular: parameters and routes count by their names alone.
    Config(&'a Config),
}

impl Reader<'_> {
    /// The places that can supply the value, in the order in which they are tried.
    fn choices(self, attribute: &Attribute) -> Vec<Choice> {
        let mut choices = match &attribute.source {
            Source::FirstOf(choices) => {
                // Every request has one of these, so no later choice is read.
                let is_last = |it: &Rc<Attribute>| {
                    matches!(it.source, Source::Ip | Source::Method | Source::Route)
                };
                let read = choices.split_inclusive(is_last).next().unwrap_or_default();
                read.iter().flat_map(|choice| self.choices(choice)).collect()
            }
            Source::Json { within, pointer } => {
                let mut choices = self.choices(within);
                for choice in &mut choices {
                    choice.tag = attribute.tag().to_owned();
                    choice.value.steps.push(Step::Json(pointer.to_string()));
                }
                choices
            }
            _ => Vec::from_iter(self.place(attribute).map(|place| Choice {
                tag: attribute.tag().to_owned(),
                value: Value { place, steps: Vec::new() },
            })),
        };
        for Choice { value, .. } in &mut choices {
            value.steps.extend(attribute.normalize.map(|it| Step::Normalize(discriminant(&it))));
            value.steps.dedup_by(|a, b| matches!(a, Step::Normalize(_)) && a == b);
        }
        choices
    }

    /// The same, for a use in which only the value counts.
    pub(super) fn values(self, attribute: &Attribute) -> Vec<Value> {
        self.choices(attribute).into_iter().map(|choice| choice.value).collect()
    }

    /// `None` for a parameter that the request's pattern lacks.
    fn place(self, attribute: &Attribute) -> Option<Place> {
        use Source::*;
        let (Self::Request(Routed { config, .. }) | Self::Config(config)) = self;
        // This names every source, so that a new one must say what its value depends on.
        Some(match (&attribute.source, self) {
            (Ip, _) => Place::Ip(IpSettings::of(config)),
            (Jwt { property, .. }, _) => Place::Claim(property.clone()),
            (Parameter(name), Self::Request(Routed { pattern, head, .. })) => {
                let value = pattern?.value(name, head.host(), head.path());
                Place::Parameter(value.filter(|value| !value.is_empty())?.into_owned())
            }
            (Route, Self::Request(request)) => Place::Route(request.route.name.clone()),
            (Parameter(_) | Route, Self::Config(_))
            | (Bearer | Header(_) | Query(_) | Cookie(_) | Body(_) | Property(_), _)
            | (BodySha256 | Method | Host | Authorization | FirstOf(_) | Json { .. }, _) => {
                Place::Tagged(attribute.tag().to_owned())
            }
        })
    }

    /// Whether the request can have an identity that is made of `parts`.
    pub(super) fn can_identify(self, parts: &[Rc<Attribute>]) -> bool {
        parts.iter().all(|part| !self.choices(part).is_empty())
    }
}

impl IpSettings {
    fn of(config: &Config) -> Self {
        let proxies = config.trusted_proxies.as_ref();
        Self {
            ipv6_prefix: config.client_ip.ipv6_prefix,
            trusted_hops: config.client_ip.trusted_hops,
            trusted_proxies: proxies.map(|it| (it.header.clone(), IpNet::aggregate(&it.ranges))),
        }
    }
}

/// Compares the compiled parts of an identity, which the config calls `field`.
pub(super) fn compare(readers: Edit<Reader>, field: &str, parts: Edit<&[Rc<Attribute>]>) -> Change {
    let edited = || parts.map(|parts| words::attributes(parts, "nothing")).describe(field);
    if let Some(part) = parts.new.iter().find(|part| readers.new.choices(part).is_empty()) {
        let part = words::attribute(part);
        return Change::Missing(format!("{field} needs {part}, which the pattern now lacks"));
    }
    if parts.map(<[_]>::len).is_change() {
        return Change::Different(edited());
    }
    let mut change = Change::None;
    // By position, because that is the order in which an identity holds them.
    for (old, new) in parts.old.iter().zip(parts.new) {
        let (old, new) = (readers.old.choices(old), readers.new.choices(new));
        // A further choice at the end is read only for requests that had no identity.
        let Some(index) = (0..old.len()).find(|index| new.get(*index) != Some(&old[*index])) else {
            continue;
        };
        let (was, later) = (&old[index], &new[index.min(new.len())..]);
        match later {
            [] => change = Change::Missing(edited()),
            [now, ..] if now.tag != was.tag || now.value.place == was.value.place => {
                return Change::Different(edited());
            }
            [now] if matches!(now.value.place, Place::Claim(_)) => {
                change = Change::Missing(moved(&now.value.place, field));
            }
            [now, ..] => return Change::Different(moved(&now.value.place, field)),
        }
    }
    change
}

/// Why a source that is written as before gives another value.
fn moved(place: &Place, field: &str) -> String {
    match place {
        Place::Ip(_) => format!("client_ip has changed, and {field} has ip"),
        Place::Claim(_) => format!(
            "jwt_payload_key has changed, so {field} lacks its claim unless jwt_authn changes too"
        ),
        Place::Parameter(_) => format!("a parameter in {field} is now another part of the URL"),
        Place::Route(name) => format!("{field} has route, which is now {name:?}"),
        Place::Tagged(_) => format!("{field} is read from another place"),
    }
}
