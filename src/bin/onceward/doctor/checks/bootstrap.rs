//! The bootstrap's settings for metrics and memory.

use crate::doctor::finding::{Findings, Kind};
use crate::doctor::proxy::Proxy;
use crate::doctor::site::Site;
use crate::render::LABELS;

pub(super) fn check(proxy: &Proxy, site: &Site, found: &mut Findings) {
    let bootstrap = proxy.bootstrap;
    if !bootstrap.is_present() {
        return;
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
