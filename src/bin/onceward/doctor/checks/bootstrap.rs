//! What the bootstrap says of Envoy's build, its metrics and its memory.

use crate::doctor::finding::{Findings, Kind};
use crate::doctor::proxy::Proxy;
use crate::doctor::site::Site;
use crate::render::LABELS;

pub(super) fn check(proxy: &Proxy, site: &Site, found: &mut Findings) {
    let bootstrap = proxy.bootstrap;
    if !bootstrap.is_present() {
        return;
    }
    // Only a dump lists the build's extensions. It also shows a filter from ECDS that never loaded.
    let extensions = || bootstrap.list("node.extensions").map(|it| it.text("name"));
    let is_runtime =
        |name: &str| name.starts_with("envoy.wasm.runtime.") && !name.ends_with(".null");
    if extensions().next().is_some() && !extensions().any(is_runtime) {
        found.add(
            Kind::RuntimeMissing,
            "bootstrap".into(),
            "This Envoy was built without a Wasm runtime, so the filter cannot load and requests fail.",
            "Use a build that has V8, as the official images do.",
        );
    }
    let is_tagged = |label: &str| {
        let mut tags = bootstrap.list("stats_config.stats_tags");
        tags.any(|tag| {
            tag.text("tag_name") == label && tag.text("regex").contains(&format!("{label}="))
        })
    };
    let missing: Vec<_> = LABELS.into_iter().filter(|label| !is_tagged(label)).collect();
    if !missing.is_empty() {
        found.add(
            Kind::StatsTagsMissing,
            "bootstrap".into(),
            format!("The metrics lack the labels {}, so dashboards and alerts find nothing.", missing.join(", ")),
            "Copy `stats_config` from `onceward render`. On Istio, list the labels in the pods' `extraStatTags`.",
        );
    }
    // Istio's bootstrap cannot have the setting, and its users size the proxy for that.
    let is_istio = bootstrap.get("node.metadata").entry("ISTIO_VERSION").is_present();
    let stores_responses =
        site.config.redis.is_none() && site.config.routes.iter().any(|it| it.is_keyed());
    if stores_responses && !is_istio && !bootstrap.has("memory_allocator_manager") {
        found.add(
            Kind::MemoryNotReleased,
            "bootstrap".into(),
            "Envoy keeps the memory of evicted responses, and can grow to 2.5 times `store.max_memory`.",
            "Copy `memory_allocator_manager` from `onceward render`, or give the proxy that much.",
        );
    }
}
