//! Tells Onceward's Wasm plugins from others.
//!
//! Control planes rename both filters and modules, so a plugin is known by its config. One whose
//! config says too little is known by its module, if another plugin has shown that to be Onceward.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use onceward::config::{self, Config, ConfigError, Role};
use serde_json::Value;

use super::message::Message;
use crate::schema::schema;

/// What a dump shows in place of a sensitive value.
pub(super) const REDACTED: &str = "[redacted]";

/// An instance of Onceward's module.
pub(super) struct Plugin<'a> {
    /// Envoy's `PluginConfig`.
    pub settings: Message<'a>,
    pub job: Job,
}

pub(super) enum Job {
    Filter(Box<Config>),
    Door(Box<Config>),
    Helper(Role),
    Refused(ConfigError),
    /// The dump hides its config.
    Redacted,
}

/// The modules that are Onceward's, each by its file or its digest.
pub(super) struct Modules<'a>(BTreeSet<&'a str>);

impl<'a> Modules<'a> {
    pub(super) fn among(documents: Vec<Message<'a>>) -> Self {
        let plugins = documents.into_iter().flat_map(Message::descendants).filter_map(settings_of);
        let ours = plugins.filter(|settings| read(*settings).is_distinctive());
        Self(ours.map(module_of).filter(|module| !module.is_empty()).collect())
    }

    /// The plugin in a filter's `typed_config`, if it is Onceward's.
    pub(super) fn recognise(&self, typed_config: Message<'a>) -> Option<Plugin<'a>> {
        let settings = settings_of(typed_config)?;
        let (job, module) = (read(settings), module_of(settings));
        let file = module.rsplit('/').next().unwrap_or_default();
        let is_ours = job.is_distinctive()
            || self.0.contains(module)
            || file == "onceward.wasm"
            || (matches!(job, Job::Refused(_)) && resembles_config(&configuration(settings)));
        is_ours.then_some(Plugin { settings, job })
    }

    /// Onceward's plugins anywhere in a resource, such as a listener.
    pub(super) fn inside(&self, resource: Message<'a>) -> impl Iterator<Item = Plugin<'a>> {
        resource.descendants().filter_map(|message| self.recognise(message))
    }
}

impl Job {
    /// Whether no other plugin would have this config. Many have `{}`.
    fn is_distinctive(&self) -> bool {
        match self {
            Self::Filter(config) => {
                !config.limits.is_empty() || config.routes.iter().any(|route| route.is_keyed())
            }
            Self::Door(_) | Self::Helper(_) => true,
            Self::Refused(_) | Self::Redacted => false,
        }
    }
}

impl<'a> Plugin<'a> {
    pub(super) fn is(&self, role: Role) -> bool {
        matches!(self.job, Job::Helper(own) if own == role)
    }

    pub(super) fn vm_id(&self) -> &'a str {
        self.settings.text("vm_config.vm_id")
    }

    /// Whether Envoy may run the two in one VM.
    pub(super) fn shares_vm(&self, other: &Self) -> bool {
        let start = |plugin: &Self| plugin.settings.get("vm_config.configuration");
        self.vm_id() == other.vm_id()
            && module_of(self.settings) == module_of(other.settings)
            && start(self) == start(other)
    }

    /// Whether the module can see an environment variable.
    pub(super) fn is_given(&self, name: &str) -> bool {
        let variables = self.settings.get("vm_config.environment_variables");
        variables.list("host_env_keys").any(|key| key.as_str() == name)
            || variables.get("key_values").entries().any(|(key, _)| key == name || key == REDACTED)
    }

    /// Its config as JSON, or null.
    pub(super) fn written(&self) -> Value {
        as_json(&configuration(self.settings))
    }
}

fn settings_of(typed_config: Message<'_>) -> Option<Message<'_>> {
    Some(typed_config.unpack_as("Wasm")?.get("config"))
}

fn module_of(settings: Message<'_>) -> &str {
    let sources = ["local.filename", "remote.sha256", "remote.http_uri.uri", "local.inline_bytes"];
    let code = settings.get("vm_config.code");
    sources.into_iter().map(|field| code.text(field)).find(|it| !it.is_empty()).unwrap_or_default()
}

/// The bytes that Envoy gives the plugin.
fn configuration(settings: Message) -> Vec<u8> {
    let (kind, message) = settings.get("configuration").unpack();
    let value = message.get("value");
    match kind {
        "google.protobuf.BytesValue" => BASE64_STANDARD.decode(value.as_str()).unwrap_or_default(),
        "google.protobuf.Struct" => value.0.to_string().into_bytes(),
        _ => value.as_str().into(),
    }
}

fn read(settings: Message) -> Job {
    let bytes = configuration(settings);
    match config::parse(&bytes) {
        Ok(config::Plugin::Filter(config)) if config.is_door() => Job::Door(config),
        Ok(config::Plugin::Filter(config)) => Job::Filter(config),
        Ok(config::Plugin::Helper(role)) => Job::Helper(role),
        Err(_) if bytes == REDACTED.as_bytes() => Job::Redacted,
        Err(error) => Job::Refused(error),
    }
}

fn as_json(bytes: &[u8]) -> Value {
    serde_json::from_str(config::text(bytes).unwrap_or_default()).unwrap_or_default()
}

/// Whether a config that does not load was meant for Onceward. It need not even be JSON.
fn resembles_config(bytes: &[u8]) -> bool {
    const SIGNATURES: [&[&str]; 7] = [
        &["name", "quota", "window"],
        &["name", "quota", "by"],
        &["limits", "name", "quota"],
        &["limits", "window", "by"],
        &["idempotency", "scope"],
        &["idempotency", "detach"],
        &["dedupe", "match"],
    ];
    let text = String::from_utf8_lossy(bytes);
    let words: BTreeSet<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    if !SIGNATURES.iter().any(|signature| signature.iter().all(|word| words.contains(word))) {
        return false;
    }
    let (schema, written) = (schema(), as_json(bytes));
    let is_near_a_field = |key: &str| {
        Message(&schema["properties"])
            .entries()
            .any(|(field, _)| strsim::osa_distance(key, field) <= 1)
    };
    let (ours, foreign): (Vec<_>, Vec<_>) =
        Message(&written).entries().partition(|(key, _)| is_near_a_field(key));
    ours.len() >= foreign.len()
}
