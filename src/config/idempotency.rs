//! Compiles `idempotency` and `dedupe`.

use super::attributes::{VisibleAttributes, pointer, request_header};
use super::layers::Layers;
use super::limits::statuses;
use super::scalar::Method;
use super::spec::{CompareSpec, DedupeSpec, IdempotencySpec, KeySpec};
use super::{Bounds, ConfigError, JsonPath, MIB, detach};
use crate::idempotency::{
    Charset, ClaimPolicy, Compare, Dedupe, Idempotency, KeyFormat, OnNoId, OnUnknown,
};
use crate::policy::{OnFailure, StatusSet};

const DAY: u64 = 86_400_000;

/// The rule for one route. Settings that are turned off are checked all the same.
pub(super) fn compile(
    spec: &Layers<IdempotencySpec>,
    names: VisibleAttributes,
) -> Result<Option<Idempotency>, ConfigError> {
    let enabled = !spec.0.is_empty() && spec.get(|it| &it.enabled) != Some(&false);
    let scope = match spec.below("scope", |it| &it.scope).0.first() {
        Some((scope, at)) => names.identity(scope, at)?,
        None if enabled => {
            return Err(spec.json_path().error("`scope` is required: the attributes that own a key, such as [\"bearer\"], or [] for anonymous keys"));
        }
        None => Vec::new(),
    };
    let methods = match spec.get(|it| &it.methods) {
        Some(methods) => method_names(methods),
        None => ["POST", "PUT", "PATCH", "DELETE"].map(String::from).to_vec(),
    };
    let key_from = match spec.below("key_from", |it| &it.key_from).0.first() {
        Some((name, at)) => Some(names.one(name, at)?),
        None => None,
    };
    let cookies = spec.get(|it| &it.replay_cookies).into_iter().flatten();
    let base = default_policy();
    let rule = Idempotency {
        scope,
        methods,
        header: spec.get(|it| &it.header).map_or("idempotency-key", |name| &name.0).to_owned(),
        key_from,
        required: spec.get(|it| &it.required) == Some(&true),
        key: key_format(&spec.below("key", |it| &it.key))?,
        per_endpoint: spec.get(|it| &it.per_endpoint) == Some(&true),
        replay_header: spec
            .get(|it| &it.replay_header)
            .map_or("idempotent-replayed", |name| &name.0)
            .to_owned(),
        detach: detach::compile(&spec.below("detach", |it| &it.detach), names)?,
        compare: compare(&spec.below("compare", |it| &it.compare))?,
        replay_cookies: cookies.map(|name| name.0.clone()).collect(),
        upstream_decides: spec.get(|it| &it.upstream_decides) == Some(&true),
        hold: ClaimPolicy {
            ttl: spec.number("ttl", |it| Some(it.ttl.as_ref()?.0), Bounds::SPAN, base.ttl)?,
            lease: spec.number(
                "lease",
                |it| Some(it.lease.as_ref()?.0),
                Bounds::Time(1000, 3_600_000),
                base.lease,
            )?,
            wait: spec.number("wait", |it| Some(it.wait.as_ref()?.0), Bounds::DELAY, base.wait)?,
            max_response: spec.number(
                "max_response",
                |it| Some(it.max_response.as_ref()?.0),
                Bounds::BUFFER,
                base.max_response,
            )?,
            release_on: spec
                .get(|it| &it.release_on)
                .map_or(base.release_on, |list| statuses(list)),
            unknown_on: spec
                .get(|it| &it.unknown_on)
                .map_or(base.unknown_on, |list| statuses(list)),
            retry_broken_uploads: spec.get(|it| &it.retry_broken_uploads) == Some(&true),
            on_unknown: spec.get(|it| &it.on_unknown_outcome).copied().unwrap_or(base.on_unknown),
            on_store_failure: spec
                .get(|it| &it.on_store_failure)
                .copied()
                .unwrap_or(base.on_store_failure),
        },
    };
    Ok(enabled.then_some(rule))
}

fn default_policy() -> ClaimPolicy {
    ClaimPolicy {
        ttl: DAY,
        lease: 10_000,
        wait: 0,
        max_response: MIB,
        release_on: StatusSet(vec![
            500..=599,
            307..=308,
            401..=401,
            403..=403,
            408..=408,
            425..=425,
            429..=429,
        ]),
        unknown_on: StatusSet(vec![502..=504]),
        retry_broken_uploads: false,
        on_unknown: OnUnknown::Refuse,
        on_store_failure: OnFailure::Deny,
    }
}

fn key_format(spec: &Layers<KeySpec>) -> Result<KeyFormat, ConfigError> {
    let max_length = spec.number(
        "max_length",
        |it| Some(it.max_length.as_ref()?.0),
        Bounds::Number(1, 4096),
        255,
    )?;
    let min_length = spec.number(
        "min_length",
        |it| Some(it.min_length.as_ref()?.0),
        Bounds::Number(1, max_length),
        1,
    )?;
    Ok(KeyFormat {
        length: min_length as usize..=max_length as usize,
        charset: spec.get(|it| &it.charset).map_or_else(Charset::printable, |set| set.0.clone()),
        first_charset: spec.get(|it| &it.first_charset).map(|set| set.0.clone()),
    })
}

fn compare(spec: &Layers<CompareSpec>) -> Result<Compare, ConfigError> {
    let mut ignore = Vec::new();
    if let Some((pointers, at)) = spec.below("ignore", |it| &it.ignore).0.first() {
        for (index, text) in pointers.iter().enumerate() {
            ignore.push(pointer(text, &at.index(index))?);
        }
    }
    let parsed = spec.get(|it| &it.parsed).copied().unwrap_or(!ignore.is_empty());
    if !parsed && !ignore.is_empty() {
        let why =
            "found false, but `ignore` needs the body parsed; remove it, or add \"ignore\": []";
        return Err(spec.json_path().key("parsed").error(why));
    }
    let headers = spec.get(|it| &it.headers).into_iter().flatten().map(request_header).collect();
    let compare = Compare { parsed, ignore, headers };
    if compare.size() > Compare::MAX_SIZE {
        return Err(spec.json_path().error(format!(
            "found {} bytes of pointers and header names; allowed: {}, since each key stores them",
            compare.size(),
            Compare::MAX_SIZE
        )));
    }
    Ok(compare)
}

fn method_names(methods: &[Method]) -> Vec<String> {
    methods.iter().map(|method| method.0.clone()).collect()
}

/// `keyed` is the route's idempotency rule, whose view of the upstream holds for ids too.
pub(super) fn dedupe(
    spec: &DedupeSpec,
    pattern: &str,
    keyed: Option<&Idempotency>,
    names: VisibleAttributes,
    at: &JsonPath,
) -> Result<Dedupe, ConfigError> {
    if spec.by.is_empty() {
        return Err(at
            .key("by")
            .error("found an empty list; allowed: the attributes that make up the id"));
    }
    let own = Layers(vec![(spec, at.clone())]);
    Ok(Dedupe {
        name: spec.name.as_ref().map_or(pattern, |name| &name.0).to_owned(),
        by: names.identity(&spec.by, &at.key("by"))?,
        when: names.optional_condition(spec.when.as_ref(), &at.key("when"))?,
        methods: spec.methods.as_deref().map(method_names),
        on_missing: spec.on_missing.unwrap_or(OnNoId::Run),
        on_unreadable: spec.on_unreadable.unwrap_or(OnNoId::Reject),
        detach: match spec.detach {
            Some(_) => detach::compile(&own.below("detach", |it| &it.detach), names)?,
            None => keyed.and_then(|rule| rule.detach.clone()),
        },
        hold: ClaimPolicy {
            ttl: own.number("ttl", |it| Some(it.ttl.as_ref()?.0), Bounds::SPAN, DAY)?,
            wait: own.number("wait", |it| Some(it.wait.as_ref()?.0), Bounds::DELAY, 30_000)?,
            max_response: own.number(
                "max_response",
                |it| Some(it.max_response.as_ref()?.0),
                Bounds::BUFFER,
                MIB,
            )?,
            release_on: StatusSet(vec![300..=999]),
            on_unknown: spec.on_unknown_outcome.unwrap_or(OnUnknown::Refuse),
            on_store_failure: spec.on_store_failure.unwrap_or(OnFailure::Deny),
            ..keyed.map_or_else(default_policy, |rule| rule.hold.clone())
        },
    })
}
