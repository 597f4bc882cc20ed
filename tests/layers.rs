//! The library's layers: imports point one way, and the engine knows no host.

#[path = "layers/examples.rs"]
mod examples;
#[path = "layers/imports.rs"]
mod imports;
#[path = "layers/rules.rs"]
mod rules;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use imports::{Import, Sources};

static SOURCES: LazyLock<Sources> = LazyLock::new(|| {
    let mut sources = Sources::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut sources);
    // The command is a crate of its own.
    sources.retain(|file, _| !file.starts_with("bin/"));
    sources
});

static IMPORTS: LazyLock<Vec<Import>> = LazyLock::new(|| imports::imports(&SOURCES));

fn read_folder(folder: &Path, prefix: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() {
            read_folder(&entry.path(), &format!("{name}/"), sources);
        } else if name.ends_with(".rs") {
            sources.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
}

#[track_caller]
fn assert_none(findings: Vec<String>) {
    assert!(findings.is_empty(), "\n{}\n", findings.join("\n"));
}

/// Otherwise, renaming a module would switch its rules off.
#[test]
fn the_modules_that_the_rules_name_exist() {
    for name in ["engine", "driver", "store", "host", "compat"] {
        let exists = IMPORTS.iter().any(|import| import.from.first().is_some_and(|it| it == name));
        assert!(exists, "there is no module `{name}`, or it imports nothing");
    }
}

#[test]
fn the_top_level_modules_form_no_cycle() {
    assert_none(rules::cycles(&IMPORTS, &[]));
}

#[test]
fn the_children_of_store_form_no_cycle() {
    assert_none(rules::cycles(&IMPORTS, &["store"]));
}

#[test]
fn the_children_of_driver_form_no_cycle() {
    assert_none(rules::cycles(&IMPORTS, &["driver"]));
}

#[test]
fn the_engine_imports_neither_driver_nor_host_nor_compat() {
    assert_none(rules::engine_imports_from_above(&IMPORTS));
}

#[test]
fn only_the_root_imports_compat() {
    assert_none(rules::imports_of_compat(&IMPORTS));
}

#[test]
fn the_engine_has_none_of_the_hosts_words() {
    assert_none(rules::host_words_in_engine(&SOURCES));
}
