//! Compiles what shapes the filter's replies: `errors`, `rate_limit_headers` and `cors`.

use super::scalar::{TOKEN, is_word};
use super::spec::{CorsSpec, ErrorSpec, Map, entries};
use super::{ConfigError, JsonPath};
use crate::rate_limit::Dialect;
use crate::reply::{Cors, ErrorOverride, Errors, Reason};

/// `layers` has the top level first. Within the merged map, a code's entry wins over `*`.
pub(super) fn errors(layers: &[(&Map<ErrorSpec>, JsonPath)]) -> Result<Errors, ConfigError> {
    let codes = || Reason::ALL.iter().map(|reason| reason.code()).chain(["*"]);
    for (layer, at) in layers {
        for (code, spec) in entries(layer) {
            if !codes().any(|known| known == code) {
                return Err(at.key(code).unknown("error code", code, codes()));
            }
            for name in spec.headers.iter().flat_map(Map::keys) {
                if !is_word(name, TOKEN)
                    || crate::reply::is_framing(name.to_ascii_lowercase().as_bytes())
                {
                    return Err(at
                        .key(code)
                        .key("headers")
                        .key(name)
                        .error("allowed: the name of a header that Envoy does not manage itself"));
                }
            }
        }
    }
    Ok(Errors(Reason::ALL.map(|reason| {
        let specs = ["*", reason.code()]
            .into_iter()
            .flat_map(|key| layers.iter().filter_map(move |(layer, _)| layer.get(key)?.as_ref()));
        specs.fold(ErrorOverride::default(), apply)
    })))
}

fn apply(mut custom: ErrorOverride, spec: &ErrorSpec) -> ErrorOverride {
    let headers = spec.headers.iter().flat_map(entries);
    custom
        .headers
        .extend(headers.map(|(name, value)| (name.to_ascii_lowercase(), value.0.clone())));
    ErrorOverride {
        status: spec.status.as_ref().map(|status| status.0).or(custom.status),
        code: spec.code.clone().or(custom.code),
        kind: spec.kind.clone().or(custom.kind),
        body: spec.body.as_ref().map(|body| body.to_string()).or(custom.body),
        retry_after: spec.retry_after.or(custom.retry_after),
        headers: custom.headers,
    }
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
