//! Compiles `report`.

use std::rc::Rc;

use super::attributes::{Attributes, request_header};
use super::replies::check_header_name;
use super::spec::ReportSpec;
use super::{Bounds, ConfigError, JsonPath, Route};
use crate::headers::has_same_cgi_name;
use crate::request::Attribute;

/// What the decision record holds besides the decision: a config's `report`.
#[derive(Debug)]
pub struct Report {
    /// In the order of the config, each once.
    pub attributes: Vec<Rc<Attribute>>,
}

pub(super) fn compile(
    spec: Option<&ReportSpec>,
    all: &Attributes,
    at: &JsonPath,
) -> Result<Option<Report>, ConfigError> {
    let Some(spec) = spec else { return Ok(None) };
    let (names, at) = (spec.attributes.as_deref().unwrap_or_default(), at.key("attributes"));
    // The record must fit in a request header.
    Bounds::Number(0, 16).check(names.len() as u64, &at)?;
    let mut attributes = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if !names[..index].contains(name) {
            attributes.push(all.of_any_route(name, &at.index(index))?);
        }
    }
    Ok(Some(Report { attributes }))
}

pub(super) fn header(
    spec: Option<&ReportSpec>,
    all: &Attributes,
    routes: &[Route],
    at: &JsonPath,
) -> Result<Option<String>, ConfigError> {
    let Some(name) = spec.and_then(|spec| spec.upstream_header.as_ref()) else { return Ok(None) };
    let at = at.key("upstream_header");
    check_header_name(&request_header(name), &at)?;
    // One of Envoy's could undo the order not to retry a keyed request.
    let is_taken = [
        "authorization",
        "cookie",
        "content-type",
        "idempotency-key",
        "x-forwarded-for",
        "x-request-id",
    ]
    .contains(&&*name.0)
        || ["x-envoy-", "x-onceward-exit-", "x-onceward-hold"]
            .iter()
            .any(|it| name.0.starts_with(it));
    // A client's copies are removed before any rule looks, those with `_` for `-` too.
    let is_copy = |other: &str| has_same_cgi_name(other.as_bytes(), name.0.as_bytes());
    let mut keyed = routes.iter().flat_map(|route| &route.idempotency);
    let is_read = all.has_header(&is_copy)
        || keyed
            .any(|rule| is_copy(&rule.header) || rule.compare.headers.iter().any(|it| is_copy(it)));
    if is_taken || is_read {
        return Err(at.error(
            "the report would replace this header in every request; pick a name of its own",
        ));
    }
    Ok(Some(name.0.clone()))
}
