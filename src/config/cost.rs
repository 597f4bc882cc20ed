//! Compiles a `cost` that is an object, and the attributes of a response that it is settled from.

use std::rc::Rc;

use super::attributes::{VisibleAttributes, pointer};
use super::spec::{AttributeSpec, CostSpec, Map, entries};
use super::{ConfigError, JsonPath};
use crate::rate_limit::{Metering, Usage};

/// As deep as a request's `first_of` may nest.
const MAX_DEPTH: usize = 8;
const MAX_SOURCES: usize = 32;

pub(super) fn compile(
    spec: &CostSpec,
    defined: &Map<AttributeSpec>,
    names: VisibleAttributes,
    at: &JsonPath,
) -> Result<Metering, ConfigError> {
    let reserve = spec.reserve.as_ref().map(|name| names.one(name, &at.key("reserve")));
    if spec.reserve_per.is_some() && reserve.is_none() {
        return Err(at.key("reserve_per").error("there is nothing to divide; add `reserve`"));
    }
    let reserve_per = spec.reserve_per.as_ref().map_or(1, |per| per.0);
    let mut settle = Vec::new();
    if let Some(name) = &spec.settle {
        add_sources(name, defined, &at.key("settle"), 0, &mut settle)?;
    }
    Ok(Metering { reserve: reserve.transpose()?, reserve_per, settle })
}

/// Whether `name` is an attribute of the response. A `first_of` goes by its first choice.
pub(super) fn is_of_response(name: &str, defined: &Map<AttributeSpec>) -> bool {
    let find = |name: &str| defined.get(name)?.as_ref();
    let chain = std::iter::successors(find(name), |spec| find(spec.first_of.as_ref()?.first()?));
    chain.take(MAX_DEPTH + 1).any(|it| it.response_header.is_some() || it.response_body.is_some())
}

/// Checks an attribute of the response, whether or not a cost uses it.
pub(super) fn check(name: &str, defined: &Map<AttributeSpec>) -> Result<(), ConfigError> {
    add_sources(name, defined, &JsonPath::default(), 0, &mut Vec::new())
}

/// Refuses an attribute of the response where a rule needs one of the request.
pub(super) fn misplaced(name: &str, at: &JsonPath) -> ConfigError {
    at.error(format!("\"{name}\" comes from the response, so only a cost's `settle` can use it"))
}

fn add_sources(
    name: &str,
    defined: &Map<AttributeSpec>,
    used_at: &JsonPath,
    depth: usize,
    sources: &mut Vec<Usage>,
) -> Result<(), ConfigError> {
    let spec = match defined.get(name) {
        Some(Some(spec)) if is_of_response(name, defined) => spec,
        Some(Some(_)) => {
            return Err(used_at.error(format!(
                "\"{name}\" comes from the request; allowed: an attribute with `response_header` or `response_body`"
            )));
        }
        _ => {
            let names = entries(defined).map(|(name, _)| name.as_str());
            let known = names.filter(|name| is_of_response(name, defined));
            let mut error = used_at.unknown("attribute of the response", name, known);
            let stop = if error.message.ends_with('?') { "" } else { "." };
            error.message += &format!(
                "{stop} Declare one as in \"attributes\": {{\"used\": {{\"response_body\": \"/usage/total_tokens\"}}}}"
            );
            return Err(error);
        }
    };
    if depth > MAX_DEPTH || sources.len() == MAX_SOURCES {
        return Err(used_at.error("first_of refers to itself, or has more than 32 attributes"));
    }
    let at = JsonPath::default().key("attributes").key(name);
    let texts = [&spec.query, &spec.cookie, &spec.body, &spec.json];
    let has_more = texts.iter().any(|text| text.is_some())
        || spec.header.is_some()
        || spec.jwt.is_some()
        || spec.property.is_some()
        || spec.normalize.is_some();
    match (&spec.response_header, &spec.response_body, &spec.first_of, has_more) {
        (Some(header), None, None, false) => sources.push(Usage::Header(header.0.clone())),
        (None, Some(text), None, false) => {
            sources.push(Usage::Body(Rc::new(pointer(text, &at.key("response_body"))?)));
        }
        (None, None, Some(choices), false) => {
            for (index, choice) in choices.iter().enumerate() {
                add_sources(choice, defined, &at.key("first_of").index(index), depth + 1, sources)?;
            }
        }
        _ => {
            return Err(at.error(
                "an attribute of the response has exactly one of response_header, response_body and first_of, and nothing else",
            ));
        }
    }
    Ok(())
}
