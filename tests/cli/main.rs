//! The `onceward` command, run as a user runs it.

mod check;
mod completions;
mod diff;
mod doctor;
mod explain;
mod for_scripts;
mod large;
mod refusals;
mod render;
mod simulate;
mod warnings;
mod yaml;

use std::io::Write;
use std::process::{Command, Stdio};

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

/// Runs the command in the checkout. `arguments` are split at spaces, and `input` is the file `-`.
fn onceward(arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
    onceward_with(&[], arguments, input)
}

/// As `onceward`, with these environment variables.
fn onceward_with(variables: &[(&str, &str)], arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
    let mut child = Command::new(env!("CARGO_BIN_EXE_onceward"))
        .env_remove("ONCEWARD_TOKEN")
        .envs(variables.iter().copied())
        .args(arguments.split_whitespace())
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The command may refuse its arguments and end before it reads.
    child.stdin.take().unwrap().write_all(input.as_ref()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// Writes a file that no other test has the name of, and returns its path from the checkout.
fn file(name: &str, text: impl AsRef<[u8]>) -> String {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, text).unwrap();
    path.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap_or(&path).display().to_string()
}

impl Outcome {
    #[track_caller]
    fn output(self) -> String {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, cause: &str) {
        assert_eq!((self.status, self.stdout.as_str()), (status, ""), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "expected {cause:?} in {}", self.stderr);
    }
}

#[test]
fn every_flag_is_in_the_manual() {
    let manual = include_str!("../../docs/cli.md");
    for command in
        ["check", "explain", "diff", "render envoy", "render istio", "render gateway", "schema"]
    {
        let help = onceward(&format!("{command} --help"), "").output();
        for flag in help.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(manual.contains(&format!("`{flag}")), "{command} {flag}");
        }
    }
}

#[test]
fn every_error_code_is_in_the_manual() {
    let manual = include_str!("../../docs/configuration.md");
    let first_cells: Vec<_> = manual.lines().filter_map(|line| line.split('|').nth(1)).collect();
    for code in onceward::Reason::ALL.map(onceward::Reason::code) {
        assert!(first_cells.iter().any(|cell| cell.contains(&format!("`{code}`"))), "{code}");
    }
}

#[test]
fn the_schema_describes_every_field_and_allows_no_other() {
    let schema: serde_json::Value = serde_json::from_str(&onceward("schema", "").output()).unwrap();
    let definitions = schema["definitions"].as_object().unwrap().values();
    let objects: Vec<_> =
        definitions.chain([&schema]).filter(|it| it["properties"].is_object()).collect();
    assert!(objects.len() > 10);
    for object in objects {
        assert_eq!(object["additionalProperties"], false);
        for (name, field) in object["properties"].as_object().unwrap() {
            assert!(field["description"].is_string(), "{name}");
        }
    }
}
