//! `onceward check`: the filter's verdict on a config, and its warnings.

use onceward::config::{self, Config, Plugin};
use serde_json::json;

use crate::output::Format;
use crate::render::Platform;
use crate::source::{Message, Source};
use crate::{Failure, print_to_stderr, warnings};

pub(crate) fn run(source: &Source, deny_warnings: bool, format: Format) -> Result<String, Failure> {
    let found = source.try_parse(config::parse).and_then(|plugin| match plugin {
        Plugin::Filter(config) => find_warnings(source, &config, None),
        Plugin::Helper(_) => Ok(Vec::new()),
    });
    if format.json {
        return as_json(source, found, deny_warnings);
    }
    let warnings = found.map_err(|error| source.refuse(error))?;
    print_warnings(source, &warnings);
    let count = format!("{} warning{}", warnings.len(), if warnings.len() == 1 { "" } else { "s" });
    match warnings.len() {
        0 => Ok(format!("{}: ok\n", source.name)),
        _ if deny_warnings => {
            Err(Failure::Refused(format!("{}: refused for {count}", source.name)))
        }
        _ => Ok(format!("{}: ok, with {count}\n", source.name)),
    }
}

fn as_json(
    source: &Source,
    found: Result<Vec<Message>, Message>,
    deny_warnings: bool,
) -> Result<String, Failure> {
    let (error, warnings) = match found {
        Ok(warnings) => (None, warnings),
        Err(error) => (Some(error), Vec::new()),
    };
    let is_ok = error.is_none() && (warnings.is_empty() || !deny_warnings);
    let verdict = json!({ "file": source.name, "ok": is_ok, "error": error, "warnings": warnings });
    let output = format!("{verdict:#}\n");
    if is_ok { Ok(output) } else { Err(Failure::Found(output)) }
}

/// Prints a config's warnings, with those that only this platform gives.
pub(crate) fn warn(source: &Source, config: &Config, platform: &Platform) -> Result<(), Failure> {
    let warnings = find_warnings(source, config, Some(platform));
    print_warnings(source, &warnings.map_err(|error| source.refuse(error))?);
    Ok(())
}

fn find_warnings(
    source: &Source,
    config: &Config,
    platform: Option<&Platform>,
) -> Result<Vec<Message>, Message> {
    let spec = source.try_parse(config::read)?;
    Ok(source.place(warnings::find(source.text(), &spec, config, platform)))
}

fn print_warnings(source: &Source, warnings: &[Message]) {
    if !warnings.is_empty() {
        let shown: Vec<_> = warnings.iter().map(|it| source.show("warning", it)).collect();
        print_to_stderr(&shown.join("\n"));
        print_to_stderr(
            "note: to accept a warning, list its [name] in the config's \"accept_warnings\"",
        );
    }
}
