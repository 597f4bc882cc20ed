//! `render envoy --watch`: the files from which a running Envoy takes its config.
//!
//! Envoy reads its bootstrap only once. So the directory also holds a record of what the bootstrap
//! has, and an edit that needs anything else is refused before a file changes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;
use std::{fs, process};

use onceward::config::{self, Config, Plugin};
use serde_json::{Value, json};

use super::options::Envoy;
use super::wiring::Wiring;
use crate::yaml;

const RECORD: &str = "wiring.json";
pub(super) const BRIDGE: &str = "the Redis bridge";
pub(super) const FILTER: &str = "onceward.yaml";

/// The parts of a bootstrap that depend on the flags or the config, each under its name in messages.
pub(super) type Parts = BTreeMap<String, Value>;

pub(super) fn parts(flags: &Envoy, wiring: &Wiring, variables: &BTreeSet<&String>) -> Parts {
    let mut parts = wiring.parts();
    let always = [
        ("--upstream", json!(flags.upstream)),
        ("--listen", json!(flags.listen)),
        ("--admin", json!(flags.admin)),
        ("--operator", json!(flags.operator)),
        ("--module", json!(flags.module)),
        ("--route-timeout", json!(flags.route_timeout_seconds)),
        ("--buffer-uploads", json!(flags.buffer_uploads)),
        ("the variables of `store.encrypt`", json!(variables)),
    ];
    // Leaving Redis would lose every key, and the way back needs a restart.
    parts.entry(BRIDGE.to_owned()).or_default();
    parts.extend(always.map(|(name, value)| (name.to_owned(), value)));
    parts
}

/// Puts `files` into `directory`, unless an Envoy that watches it would lack one of the `needed` parts.
pub(super) fn publish(
    directory: &Path,
    needed: &Parts,
    files: &[(&str, String)],
) -> Result<(), String> {
    check(&directory.join(RECORD), needed)?;
    let write_all = || {
        fs::create_dir_all(directory)?;
        // A part that is no longer needed leaves the record, as it leaves the bootstrap that is printed.
        replace(directory, RECORD, &format!("{:#}\n", json!(needed)))?;
        files.iter().try_for_each(|(name, text)| replace(directory, name, text))
    };
    write_all().map_err(|error| format!("cannot write to {}: {error}", directory.display()))
}

/// The config that was last put into `directory`, if there is one.
pub(super) fn running(directory: &Path) -> Option<Box<Config>> {
    let file = yaml::to_json(&fs::read_to_string(directory.join(FILTER)).ok()?).ok()?;
    let text = file.pointer("/resources/0/typed_config/config/configuration/value")?.as_str()?;
    match config::parse(text.as_bytes()).ok()? {
        Plugin::Filter(config) => Some(config),
        Plugin::Helper(_) => None,
    }
}

fn check(record: &Path, needed: &Parts) -> Result<(), String> {
    let unreadable = |error| format!("cannot read {}: {error}", record.display());
    let present: Parts = match fs::read(record) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| unreadable(error.into()))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(unreadable(error)),
    };
    let changed = needed.iter().filter(|(name, part)| present.get(*name) != Some(part));
    let names: Vec<&str> = changed.map(|(name, _)| name.as_str()).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(format!(
        "nothing was changed, because a running Envoy cannot take a change to {}. \
         Stop Envoy, delete {}, render again, and start Envoy with the new bootstrap",
        names.join(", or to "),
        record.display()
    ))
}

/// Envoy watches for a move, not for a write. A move also never shows it half a file.
fn replace(directory: &Path, name: &str, text: &str) -> io::Result<()> {
    let staged = directory.join(format!(".{name}.{}", process::id()));
    let mut file = fs::File::create(&staged)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(staged, directory.join(name))
}
