//! Compiles the routes, each merged with the top level.

use std::rc::Rc;

use super::attributes::{Attributes, VisibleAttributes};
use super::layers::Layers;
use super::limit_list::LimitList;
use super::spec::{RouteSpec, Spec};
use super::{Bounds, ConfigError, JsonPath, MIB, Route, idempotency, replies};
use crate::rate_limit::{Dialect, Limit};
use crate::request::{NO_ROUTE, Pattern};

/// The routes, with the one for unmatched requests last; every limit; and every attribute.
type Compiled = (Vec<Route>, Vec<Rc<Limit>>, Attributes);

pub(super) fn compile(spec: &Spec) -> Result<Compiled, ConfigError> {
    let specs = spec.routes.as_deref().unwrap_or_default();
    let patterns = specs
        .iter()
        .enumerate()
        .map(|(index, route)| patterns(route, &json_path(index)))
        .collect::<Result<Vec<_>, _>>()?;
    let attributes = Attributes::compile(spec, &patterns)?;
    let mut limits = LimitList::new(spec);

    let unmatched = top_level(spec, specs.len(), &mut limits, attributes.visible_to(None))?;
    let mut routes = Vec::new();
    for (index, (own, patterns)) in specs.iter().zip(&patterns).enumerate() {
        routes.push(route(
            spec,
            own,
            index,
            patterns,
            &unmatched,
            &mut limits,
            attributes.visible_to(Some(index)),
        )?);
    }
    // Last, because a route may name a limit of a later one.
    for (route, own) in routes.iter_mut().zip(specs) {
        let (names, at) = (attributes.visible_to(Some(route.index)), json_path(route.index));
        limits.resolve_names(route, own, names, &at)?;
    }
    routes.push(unmatched);
    Ok((routes, limits.all, attributes))
}

fn json_path(index: usize) -> JsonPath {
    JsonPath::default().key("routes").index(index)
}

fn patterns(route: &RouteSpec, at: &JsonPath) -> Result<Vec<Rc<Pattern>>, ConfigError> {
    let parse = |(index, text): (usize, &String)| {
        text.parse::<Pattern>().map_err(|why| {
            let at = if route.patterns.0.len() == 1 {
                at.key("match")
            } else {
                at.key("match").index(index)
            };
            at.error(format!(
                "found {text:?}, but {why}; allowed: [METHOD ][HOST]/path/{{id}}/{{rest...}}"
            ))
        })
    };
    let mut name = route.name.as_ref().map(|name| name.0.clone());
    let mut patterns = Vec::new();
    for written in route.patterns.0.iter().enumerate() {
        let mut pattern = parse(written)?;
        pattern.route = name.get_or_insert_with(|| pattern.text.clone()).clone();
        patterns.push(Rc::new(pattern));
    }
    Ok(patterns)
}

fn top_level(
    spec: &Spec,
    index: usize,
    limits: &mut LimitList,
    names: VisibleAttributes,
) -> Result<Route, ConfigError> {
    let at = JsonPath::default();
    let dialects =
        spec.rate_limit_headers.as_deref().unwrap_or(&[Dialect::XRateLimit, Dialect::Draft08]);
    Ok(Route {
        index,
        name: NO_ROUTE.to_owned(),
        patterns: Vec::new(),
        limits: limits.add(spec.limits.as_deref(), names, &at)?,
        resets: Vec::new(),
        reset_on: Vec::new(),
        idempotency: idempotency::compile(
            &Layers(written("idempotency", [(&spec.idempotency, &at)])),
            names,
        )?,
        dedupe: None,
        dialects: replies::dialects(dialects, &at.key("rate_limit_headers"))?,
        errors: Rc::new(replies::errors(&written("errors", [(&spec.errors, &at)]))?),
        max_body: Bounds::BUFFER
            .check(spec.max_body.as_ref().map_or(MIB, |size| size.0), &at.key("max_body"))?,
    })
}

fn route(
    spec: &Spec,
    own: &RouteSpec,
    index: usize,
    patterns: &[Rc<Pattern>],
    base: &Route,
    limits: &mut LimitList,
    names: VisibleAttributes,
) -> Result<Route, ConfigError> {
    let (top, at) = (JsonPath::default(), json_path(index));
    let mut applied = limits.inherited(own, base, &at)?;
    applied.extend(limits.add(own.limits.as_deref(), names, &at)?);

    let first_pattern = &patterns[0].text;
    let keyed = idempotency::compile(
        &Layers(written("idempotency", [(&own.idempotency, &at), (&spec.idempotency, &top)])),
        names,
    )?;
    let dedupe = own
        .dedupe
        .as_ref()
        .map(|it| idempotency::dedupe(it, first_pattern, keyed.as_ref(), names, &at.key("dedupe")));
    Ok(Route {
        index,
        name: patterns[0].route.clone(),
        patterns: patterns.to_vec(),
        limits: applied,
        resets: Vec::new(),
        reset_on: Vec::new(),
        dedupe: dedupe.transpose()?,
        idempotency: keyed,
        dialects: replies::dialects(
            own.rate_limit_headers.as_ref().unwrap_or(&base.dialects),
            &at.key("rate_limit_headers"),
        )?,
        errors: match own.errors {
            Some(_) => Rc::new(replies::errors(&written(
                "errors",
                [(&spec.errors, &top), (&own.errors, &at)],
            ))?),
            None => base.errors.clone(),
        },
        max_body: Bounds::BUFFER.check(
            own.max_body.as_ref().map_or(base.max_body, |size| size.0),
            &at.key("max_body"),
        )?,
    })
}

/// The levels at which a field was written, each with the field's place.
fn written<'a, T, const N: usize>(
    field: &str,
    levels: [(&'a Option<T>, &JsonPath); N],
) -> Vec<(&'a T, JsonPath)> {
    levels.into_iter().filter_map(|(value, at)| Some((value.as_ref()?, at.key(field)))).collect()
}
