//! Compiles `when` and `unless`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::attributes::VisibleAttributes;
use super::scalar::{Test, Values};
use super::spec::{Map, alternatives, entries};
use super::{ConfigError, JsonPath};
use crate::request::{self, Accepted, Attribute, Condition, Normalize, Source, name_and_port};

impl VisibleAttributes<'_> {
    pub(super) fn condition(
        &self,
        spec: &Map<Values>,
        at: &JsonPath,
    ) -> Result<Condition, ConfigError> {
        let mut clauses = Vec::new();
        match alternatives(spec) {
            Some(list) => {
                for (index, member) in list.iter().enumerate() {
                    clauses.push(self.clause(member, &at.index(index))?);
                }
            }
            None => clauses.push(self.clause(spec, at)?),
        }
        Condition::any_of(clauses).ok_or_else(|| {
            at.error("found an empty list; allowed: a condition, or a list of one or more")
        })
    }

    pub(super) fn optional_condition(
        &self,
        spec: Option<&Map<Values>>,
        at: &JsonPath,
    ) -> Result<Option<Condition>, ConfigError> {
        spec.map(|spec| self.condition(spec, at)).transpose()
    }

    fn clause(&self, spec: &Map<Values>, at: &JsonPath) -> Result<Vec<request::Test>, ConfigError> {
        let mut tests = Vec::new();
        for (name, values) in entries(spec) {
            let at = at.key(name);
            let attribute = self.one(name, &at)?;
            let accepted = accepted(&attribute, values, &at)?;
            tests.push((attribute, accepted));
        }
        if tests.is_empty() {
            return Err(at.error("found an empty condition; allowed: attributes with their values, such as {\"plan\": \"free\"}"));
        }
        Ok(tests)
    }
}

fn accepted(
    attribute: &Attribute,
    Values(texts, test): &Values,
    at: &JsonPath,
) -> Result<Accepted, ConfigError> {
    Ok(match (test, &attribute.source) {
        (Test::Equal, Source::Ip) => Accepted::Networks(networks(texts, at)?),
        (Test::Equal, _) => {
            // `collect` would sort first, and add a copy of the sort to the module.
            let mut values = BTreeSet::new();
            values.extend(spelled(attribute, texts, false, at)?);
            Accepted::Values(values)
        }
        (Test::Prefix, Source::Ip) => {
            return Err(
                at.error("an address is matched by range; write {\"cidr\": \"10.0.0.0/8\"}")
            );
        }
        (Test::Prefix, _) => {
            Accepted::Prefixes(spelled(attribute, texts, true, &at.key("prefix"))?)
        }
        (Test::Cidr, _) => Accepted::Networks(networks(texts, &at.key("cidr"))?),
        (Test::Present(wanted), _) => Accepted::Present(*wanted),
        (Test::AnyOf(_), _) => return Err(at.error("a list of conditions cannot be a value")),
    })
}

/// A condition's values or prefixes, as a request's value would spell them.
fn spelled(
    attribute: &Attribute,
    texts: &[String],
    are_prefixes: bool,
    at: &JsonPath,
) -> Result<Vec<Vec<u8>>, ConfigError> {
    let mut all = Vec::new();
    for text in texts {
        let name = &attribute.name;
        if matches!(attribute.source, Source::Host)
            && !are_prefixes
            && !name_and_port(text.as_bytes()).1.is_empty()
        {
            let why =
                "has no port; leave it out, or name the host and its port in a route's pattern";
            return Err(at.error(format!("found {text:?}, but \"{name}\" {why}")));
        }
        let spellings = attribute.spellings(text.as_bytes(), are_prefixes);
        // A released config may have a blank email, which matches nothing.
        let may_be_empty = !are_prefixes && matches!(attribute.normalize, Some(Normalize::Email));
        if !may_be_empty && spellings.iter().any(Vec::is_empty) {
            let why =
                format!("found {text:?}, of which nothing is left when \"{name}\" is normalised");
            return Err(at.error(why));
        }
        all.extend(spellings);
    }
    Ok(all)
}

pub(super) fn networks(texts: &[String], at: &JsonPath) -> Result<Vec<IpNet>, ConfigError> {
    let network = |text: &String| {
        let bare = text.trim();
        bare.parse().or_else(|_| bare.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            at.error(format!(
                "found {text:?}; allowed: an address or a CIDR range such as \"10.0.0.0/8\""
            ))
        })
    };
    texts.iter().map(network).collect()
}
