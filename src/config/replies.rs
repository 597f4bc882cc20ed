//! Compiles what shapes the filter's replies: errors, rate-limit headers and `cors`.

use super::scalar::{OwnHeaders, TOKEN, is_word};
use super::spec::{CorsSpec, ErrorSpec, Map, entries};
use super::{ConfigError, JsonPath};
use crate::rate_limit::{Dialect, Shown};
use crate::reply::{Cors, ErrorOverride, Errors, Reason, is_framing, placeholders};

/// `layers` has the top level first. Within the merged map, a code's entry wins over `*`.
pub(super) fn errors(layers: &[(&Map<ErrorSpec>, JsonPath)]) -> Result<Errors, ConfigError> {
    let codes = || Reason::ALL.iter().map(|reason| reason.code()).chain(["*"]);
    for (layer, at) in layers {
        for (code, spec) in entries(layer) {
            if !codes().any(|known| known == code) {
                return Err(at.key(code).unknown("error code", code, codes()));
            }
            check_header_names(spec, &at.key(code))?;
        }
    }
    Ok(Errors(Reason::ALL.map(|reason| {
        let specs = ["*", reason.code()]
            .into_iter()
            .flat_map(|key| layers.iter().filter_map(move |(layer, _)| layer.get(key)?.as_ref()));
        specs.fold(ErrorOverride::default(), |base, spec| error(spec).laid_over(&base))
    })))
}

/// A limit's `error`.
pub(super) fn limit_error(
    spec: Option<&ErrorSpec>,
    at: &JsonPath,
) -> Result<Option<ErrorOverride>, ConfigError> {
    let Some(spec) = spec else { return Ok(None) };
    check_header_names(spec, at)?;
    let error = error(spec);
    // A body or a page has braces of its own, so only what starts like a placeholder is checked.
    for template in error.body.iter().chain(&error.html).chain(error.headers.values()) {
        check_placeholders(template, placeholders::has_known_name, at)?;
    }
    Ok(Some(error))
}

/// A limit's `headers`.
pub(super) fn limit_headers(
    spec: Option<&OwnHeaders>,
    at: &JsonPath,
) -> Result<Shown, ConfigError> {
    let Some(OwnHeaders(Shown::Own(headers))) = spec else { return Ok(Shown::InDialects) };
    for (name, template) in headers {
        check_header_name(name, &at.key(name))?;
        if ["retry-after", "content-type", "content-encoding"].contains(&name.as_str()) {
            let why = "every response would get it in place of its own; for refusals, use `error.headers`";
            return Err(at.key(name).error(why));
        }
        check_placeholders(template, |_| true, &at.key(name))?;
    }
    Ok(Shown::Own(headers.clone()))
}

fn check_placeholders(
    template: &str,
    is_meant: fn(&str) -> bool,
    at: &JsonPath,
) -> Result<(), ConfigError> {
    match placeholders::unknown(template).find(|found| is_meant(found)) {
        Some(found) => {
            Err(at.error(format!("found {{{found}}}; allowed: {}", placeholders::ALLOWED)))
        }
        None => Ok(()),
    }
}

fn check_header_names(spec: &ErrorSpec, at: &JsonPath) -> Result<(), ConfigError> {
    let mut names = spec.headers.iter().flat_map(Map::keys);
    names.try_for_each(|name| check_header_name(name, &at.key("headers").key(name)))
}

pub(super) fn check_header_name(name: &str, at: &JsonPath) -> Result<(), ConfigError> {
    if !is_word(name, TOKEN) || is_framing(name.to_ascii_lowercase().as_bytes()) {
        return Err(at.error("allowed: the name of a header that Envoy does not manage itself"));
    }
    Ok(())
}

fn error(spec: &ErrorSpec) -> ErrorOverride {
    let mut error = ErrorOverride {
        status: spec.status.as_ref().map(|status| status.0),
        code: spec.code.clone(),
        kind: spec.kind.clone(),
        body: spec.body.as_ref().map(|body| body.to_string()),
        html: spec.html.clone(),
        retry_after: spec.retry_after,
        ..ErrorOverride::default()
    };
    let headers = spec.headers.iter().flat_map(entries);
    error.headers.extend(headers.map(|(name, value)| (name.to_ascii_lowercase(), value.0.clone())));
    error
}

pub(super) fn dialects(list: &[Dialect], at: &JsonPath) -> Result<Vec<Dialect>, ConfigError> {
    let mut dialects = Vec::new();
    for (index, dialect) in list.iter().enumerate() {
        if dialects.contains(dialect) {
            continue;
        }
        if dialect.is_draft() && dialects.iter().any(|other| other.is_draft()) {
            return Err(at.index(index).error("two drafts clash: each writes RateLimit-Policy; allowed: x-ratelimit and one of draft-06, draft-07, draft-08"));
        }
        dialects.push(*dialect);
    }
    Ok(dialects)
}

pub(super) fn cors(spec: &CorsSpec, at: &JsonPath) -> Result<Cors, ConfigError> {
    let cors = Cors {
        origins: spec.allow_origins.iter().map(|origin| origin.0.clone()).collect(),
        credentials: spec.allow_credentials.unwrap_or(false),
    };
    if cors.credentials && cors.origins.iter().any(|origin| origin == "*") {
        return Err(at.key("allow_origins").error("\"*\" with allow_credentials would let every site read a user's answers; list the origins"));
    }
    Ok(cors)
}
