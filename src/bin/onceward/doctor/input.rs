//! Reads a bootstrap with the files that it watches, or a config dump.
//!
//! No message here quotes a file, which may hold passwords and private keys.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde_json::Value;

use super::message::Message;
use crate::yaml;

pub(super) enum Input {
    /// `watched` has each file of a path-based xDS source, or why it cannot be read.
    Bootstrap { document: Value, watched: BTreeMap<String, Result<Value, String>> },
    /// The `configs` of a dump.
    Dump(Value),
}

impl Input {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let (name, text) = if path == Path::new("-") {
            ("<stdin>".to_owned(), io::read_to_string(io::stdin()))
        } else {
            (path.display().to_string(), fs::read_to_string(path))
        };
        let document = text.map_err(|error| error.to_string()).and_then(|text| parse(&text));
        document.and_then(Self::classify).map_err(|why| format!("cannot read {name}: {why}"))
    }

    fn classify(document: Value) -> Result<Self, String> {
        let top = Message(&document);
        if ["static_resources", "dynamic_resources", "admin"].iter().any(|field| top.has(field)) {
            let mut watched = BTreeMap::new();
            let mut paths = watched_paths(top);
            while let Some(path) = paths.pop() {
                watched.entry(path).or_insert_with_key(|path| {
                    read_watched(path).inspect(|file| paths.extend(watched_paths(Message(file))))
                });
            }
            return Ok(Self::Bootstrap { document, watched });
        }

        // egctl files a dump under the names of its Gateway or its pod.
        let has_listeners = |dump: &Message| {
            dump.list("configs").any(|part| part.unpack_as("ListenersConfigDump").is_some())
        };
        let dumps: Vec<_> = top.descendants().filter(has_listeners).collect();
        match dumps[..] {
            [dump] => Ok(Self::Dump(dump.get("configs").0.clone())),
            [_, _, ..] => Err("it has the dumps of several proxies; give one at a time".into()),
            [] if top.has("configs") => {
                Err("it is only a part of a dump; fetch /config_dump with no parameters".into())
            }
            [] if top.has("kind") => {
                Err("it is a Kubernetes manifest; apply it, and give a pod's /config_dump".into())
            }
            [] => Err("it is neither an Envoy bootstrap nor a /config_dump; \
                       for Onceward's own config, use `onceward check`"
                .into()),
        }
    }

    pub(super) fn documents(&self) -> Vec<Message<'_>> {
        match self {
            Self::Bootstrap { document, watched } => {
                watched.values().flatten().chain([document]).map(Message).collect()
            }
            Self::Dump(configs) => vec![Message(configs)],
        }
    }
}

/// The file of a `ConfigSource`, if it has one.
pub(super) fn path_of(source: Message<'_>) -> Option<&str> {
    let paths = [source.text("path_config_source.path"), source.text("path")];
    paths.into_iter().find(|path| !path.is_empty())
}

/// The files of listeners, clusters, routes and filters. Those of secrets stay unread.
fn watched_paths(document: Message) -> Vec<String> {
    let fields =
        ["lds_config", "cds_config", "rds.config_source", "config_discovery.config_source"];
    let sources = document.descendants().flat_map(|message| fields.map(|field| message.get(field)));
    sources.filter_map(path_of).map(str::to_owned).collect()
}

fn read_watched(path: &str) -> Result<Value, String> {
    // A device or a pipe might never end.
    if !fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a file".into());
    }
    parse(&fs::read_to_string(path).map_err(|error| error.to_string())?)
}

fn parse(text: &str) -> Result<Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    serde_json::from_str(text).or_else(|as_json| {
        yaml::to_json(text).map_err(|mut as_yaml| {
            // A password that starts with ! reads as a tag, and this message would show it.
            if as_yaml.message.starts_with("unknown YAML tag") {
                as_yaml.message = "unknown YAML tag; put text that starts with ! in quotes".into();
            }
            if text.trim_start().starts_with('{') {
                as_json.to_string()
            } else {
                as_yaml.to_string()
            }
        })
    })
}
