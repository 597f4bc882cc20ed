//! One filter of a chain, with its config found and unwrapped.

use onceward::config::{Config, Role};

use super::message::Message;
use super::plugin::{Job, Plugin};
use super::proxy::{Lookup, Proxy};

pub(super) struct Filter<'a> {
    pub name: &'a str,
    /// Envoy's name for the extension, such as `rbac`. Empty if its config is not at hand.
    pub kind: &'a str,
    pub config: Message<'a>,
    /// Off, unless a route turns it on.
    pub is_disabled: bool,
    pub plugin: Option<Plugin<'a>>,
    pub gap: Option<Gap>,
}

/// Why a filter that comes by ECDS has no config.
pub(super) enum Gap {
    NotDelivered,
    /// Istio's agent has put an RBAC filter in the place of a module that it could not pull.
    NotPulled,
    Unseen(String),
}

impl<'a> Filter<'a> {
    /// The filters in one list of `holder`. A composite filter gives each that it may run.
    pub(super) fn list(proxy: &Proxy<'a>, holder: Message<'a>, field: &str) -> Vec<Self> {
        let mut filters = Vec::new();
        for entry in holder.list(field) {
            let (typed_configs, mut gap) = match typed_config(proxy, entry) {
                Ok(typed_config) => (unwrap(typed_config), None),
                Err(gap) => (vec![Message::ABSENT], Some(gap)),
            };
            for typed_config in typed_configs {
                let (type_name, config) = typed_config.unpack();
                filters.push(Self {
                    name: entry.text("name"),
                    kind: kind_of(type_name),
                    config,
                    is_disabled: entry.is_true("disabled"),
                    plugin: proxy.modules.recognise(typed_config),
                    gap: gap.take(),
                });
            }
        }
        filters
    }

    pub(super) fn is(&self, role: Role) -> bool {
        self.plugin.as_ref().is_some_and(|plugin| plugin.is(role))
    }

    /// Its config, if it is the Onceward filter.
    pub(super) fn rules(&self) -> Option<&Config> {
        match &self.plugin.as_ref()?.job {
            Job::Filter(config) => Some(config),
            _ => None,
        }
    }

    /// Whether the input cannot tell what this filter is.
    pub(super) fn is_unseen(&self) -> bool {
        matches!(self.gap, Some(Gap::Unseen(_)))
            || self.plugin.as_ref().is_some_and(|plugin| matches!(plugin.job, Job::Redacted))
    }
}

fn typed_config<'a>(proxy: &Proxy<'a>, entry: Message<'a>) -> Result<Message<'a>, Gap> {
    let discovery = entry.get("config_discovery");
    if !discovery.is_present() {
        return Ok(entry.get("typed_config"));
    }
    match proxy.extension(entry) {
        Lookup::Found(extension) => {
            let typed_config = extension.get("typed_config");
            let takes_wasm = discovery.list("type_urls").any(|url| url.as_str().ends_with(".Wasm"));
            if takes_wasm && typed_config.unpack_as("RBAC").is_some() {
                return Err(Gap::NotPulled);
            }
            Ok(typed_config)
        }
        Lookup::Missing if discovery.has("default_config") => Ok(discovery.get("default_config")),
        Lookup::Missing => Err(Gap::NotDelivered),
        Lookup::Unseen(why) => Err(Gap::Unseen(why)),
    }
}

/// What runs inside an `ExtensionWithMatcher` or a `Composite`, or else the filter itself.
fn unwrap(typed_config: Message<'_>) -> Vec<Message<'_>> {
    let inner = match typed_config.unpack_as("ExtensionWithMatcher") {
        Some(wrapper) => wrapper.get("extension_config.typed_config"),
        None => typed_config,
    };
    if inner.unpack_as("Composite").is_none() {
        return vec![inner];
    }
    let actions = typed_config.descendants().filter_map(|it| it.unpack_as("ExecuteFilterAction"));
    let filters =
        actions.flat_map(|it| it.list("typed_config").chain(it.list("filter_chain.typed_config")));
    filters.map(|filter| filter.get("typed_config")).collect()
}

/// `rbac` for `envoy.extensions.filters.http.rbac.v3.RBAC`.
fn kind_of(type_name: &str) -> &str {
    type_name.rsplit('.').nth(2).unwrap_or_default()
}
