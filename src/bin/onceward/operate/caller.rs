//! The caller that `--with` and `--request` describe.

use std::net::IpAddr;
use std::rc::Rc;

use onceward::config::{Config, Route};
use onceward::driver::memory::Properties;
use onceward::headers::Headers;
use onceward::request::{Attribute, Head, Pattern, Request, Source, json_scalar, short_hash};
use percent_encoding::percent_decode_str;
use serde_json::Number;

use super::note;
use crate::Failure;
use crate::explain::{self, Url};

#[derive(clap::Args)]
pub(super) struct Description {
    /// One of the caller's attributes, such as org=acme. An empty value is an absent one. May be repeated
    #[arg(long, value_name = "ATTRIBUTE=VALUE", value_parser = pair)]
    with: Vec<(String, String)>,
    /// The request, such as "POST /payments". It picks the route, and supplies the path's parameters
    #[arg(long, value_name = "METHOD URL", value_parser = request_line)]
    request: Option<(String, Url)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected ATTRIBUTE=VALUE, such as org=acme")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn request_line(text: &str) -> Result<(String, Url), &'static str> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [method, url] => Ok((explain::method(method)?, url.parse()?)),
        _ => Err("expected a method and a URL or a path, such as \"POST /payments\""),
    }
}

pub(super) struct Caller<'a> {
    pub config: &'a Config,
    pub head: Head,
    /// The route of `--request`, and the pattern that matched.
    pub matched: Option<(&'a Route, Option<&'a Rc<Pattern>>)>,
    given: Vec<(&'a Attribute, String)>,
    properties: Properties,
}

impl<'a> Caller<'a> {
    pub(super) fn new(described: &Description, config: &'a Config) -> Result<Self, Failure> {
        let head = match &described.request {
            Some((method, url)) => url.head(method),
            None => Head::new(Headers::default()),
        };
        let matched = if described.request.is_some() { config.route(&head) } else { None };
        let (known, mut properties) = (attributes_in_use(config), Properties::default());
        let mut given: Vec<(&Attribute, String)> = Vec::new();
        for (name, value) in &described.with {
            let Some(&attribute) = known.iter().find(|it| it.name == *name) else {
                let names: Vec<_> = known.iter().map(|it| it.name.as_str()).collect();
                let why =
                    format!("no rule reads an attribute {name:?}; they read: {}", names.join(", "));
                return Err(Failure::Usage(why));
            };
            if given.iter().any(|(other, _)| other.name == *name) {
                return Err(Failure::Usage(format!("--with gives {name:?} twice")));
            }
            let value = checked(attribute, value).map_err(Failure::Usage)?;
            properties = properties.with_attribute(name, value.as_bytes());
            given.push((attribute, value));
        }
        Ok(Self { config, head, matched, given, properties })
    }

    /// The caller's request on `route`, unless `--request` has picked one.
    pub(super) fn request_on(&self, route: Option<&'a Route>) -> Request<'_> {
        let pattern = match self.matched {
            Some((_, pattern)) => pattern,
            None => route.and_then(|route| route.patterns.first()),
        };
        let pattern = pattern.map(Rc::as_ref);
        let request = Request::new(&self.head, pattern, self.config.client_ip, &self.properties);
        request.set_body(Ok(Vec::new()));
        request
    }

    /// Whether `--with` says what the attribute is, or that it is absent.
    pub(super) fn has_stated(&self, attribute: &Attribute) -> bool {
        let is_stated = |name: &str| self.given.iter().any(|(it, _)| it.name == name);
        is_stated(&attribute.name) || attribute.leaves().iter().any(|leaf| is_stated(&leaf.name))
    }

    /// The caller as the door's log is to name it, with no credential.
    pub(super) fn label(&self) -> String {
        let mut label = String::new();
        for (attribute, value) in &self.given {
            let is_secret = attribute.is_credential() && !value.is_empty();
            let value = if is_secret { short_hash(value.as_bytes()) } else { value.clone() };
            label += &format!(" {}={value}", attribute.name);
        }
        if self.matched.is_some() {
            let line = [self.head.method(), b" ", self.head.path()].concat();
            label += &format!(" at {}", String::from_utf8_lossy(&line));
        }
        label
    }
}

/// The flag that would supply an attribute.
pub(super) fn flag_for(attribute: &Attribute) -> String {
    match &attribute.source {
        Source::FirstOf(choices) => {
            choices.iter().map(|it| flag_for(it)).collect::<Vec<_>>().join(" or ")
        }
        _ => format!("--with {}=VALUE", attribute.name),
    }
}

/// The value as the filter would find it, or why the filter cannot have seen it.
fn checked(attribute: &Attribute, value: &str) -> Result<String, String> {
    let name = &attribute.name;
    match (&attribute.source, value.trim()) {
        (_, "") => Ok(String::new()),
        // An identity says which choice it came from.
        (Source::FirstOf(_), _) => {
            Err(format!("{name:?} is a first_of, so give the choice: {}", flag_for(attribute)))
        }
        (_, hash)
            if attribute.is_credential() && hash.starts_with("sha256:") && hash.len() == 19 =>
        {
            Err(format!("that is only the log's hash of {name:?}; give the value itself"))
        }
        (Source::Ip, address) => match address.parse::<IpAddr>() {
            Ok(_) => Ok(address.to_owned()),
            Err(_) => Err(format!("{address:?} is not an IP address")),
        },
        (Source::Bearer, token) => match token.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                Ok(token.trim().to_owned())
            }
            _ => Ok(token.to_owned()),
        },
        (Source::Parameter(_) | Source::Query(_) | Source::Cookie(_), sent) => {
            let decoded = percent_decode_str(sent).decode_utf8();
            decoded
                .map(Into::into)
                .map_err(|_| format!("{name:?} is not UTF-8; give it by --request"))
        }
        (Source::Body(_) | Source::Json { .. }, sent) => {
            // Only the user knows whether it had quotes.
            if serde_json::from_str::<Number>(sent).is_ok()
                && let Ok(plain) = json_scalar(sent)
                && plain != sent.as_bytes()
            {
                let plain = String::from_utf8_lossy(&plain);
                note(&format!(
                    "if {name:?} was a JSON number and not a string, give it as {plain}"
                ));
            }
            Ok(value.to_owned())
        }
        _ => Ok(value.to_owned()),
    }
}

/// Every attribute that a limit, a key, an id or the report reads, with the choices of each.
fn attributes_in_use(config: &Config) -> Vec<&Attribute> {
    let of_limits = config.limits.iter().flat_map(|limit| limit.attributes());
    let scopes = config.routes.iter().flat_map(|it| &it.idempotency).flat_map(|it| &it.scope);
    let ids = config.routes.iter().flat_map(|it| &it.dedupe).flat_map(|it| &it.by);
    let reported = config.report.iter().flat_map(|it| &it.attributes);
    let mut waiting: Vec<_> = of_limits.chain(scopes).chain(ids).chain(reported).collect();
    let mut all: Vec<&Attribute> = Vec::new();
    while let Some(attribute) = waiting.pop() {
        if let Source::FirstOf(choices) = &attribute.source {
            waiting.extend(choices);
        }
        all.push(attribute);
    }
    all.sort_by_key(|it| &it.name);
    all.dedup_by_key(|it| &it.name);
    all
}
