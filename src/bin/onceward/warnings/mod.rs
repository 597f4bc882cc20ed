//! What a valid config probably does not mean.
//!
//! Each file below looks at one part of the config. A message says what happens, then how to fix it.

mod attributes;
mod conditions;
mod costs;
mod findings;
mod idempotency;
mod identities;
mod kind;
mod limits;
mod overrides;
mod parameters;
mod parts;
mod patterns;
mod periods;
mod placeholders;
mod platforms;
mod replies;
mod report;
mod routes;
mod stores;

use onceward::config::Config;
use onceward::config::spec::Spec;

use crate::render::Platform;
use findings::Findings;
pub(crate) use findings::Warning;
use kind::Kind;
use parts::Parts;

/// The warnings that the config in `text` does not accept. `platform` adds those that only `render` gives.
pub(crate) fn find(
    text: &str,
    spec: &Spec,
    config: &Config,
    platform: Option<&Platform>,
) -> Vec<Warning> {
    let parts = Parts::new(text, spec, config);
    let mut found = Findings::new(&parts);
    attributes::check(&parts, &mut found);
    patterns::check(&parts, &mut found);
    routes::check(&parts, &mut found);
    conditions::check(&parts, &mut found);
    identities::check(&parts, &mut found);
    parameters::check(&parts, &mut found);
    limits::check(&parts, &mut found);
    costs::check(&parts, &mut found);
    periods::check(&parts, &mut found);
    overrides::check(&parts, &mut found);
    idempotency::check(&parts, &mut found);
    replies::check(&parts, &mut found);
    report::check(&parts, &mut found);
    stores::check(&parts, &mut found);
    if let Some(platform) = platform {
        platforms::check(&parts, platform, &mut found);
    }
    found.into_warnings()
}

/// The name among `known` that `found` is probably a misspelling of.
fn nearest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let found = plain(found);
    let close = known.into_iter().filter_map(|name| {
        let allowed = name.len().div_ceil(4);
        if name.len().abs_diff(found.len()) > allowed {
            return None;
        }
        let edits = strsim::osa_distance(&found, &plain(name));
        (edits <= allowed).then_some((edits, name))
    });
    close.min().map(|(_, name)| name)
}
