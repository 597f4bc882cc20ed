//! What `render envoy --watch` writes, and the edits that it refuses.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs, process};

use super::{DETACHED, ON_REDIS, RELAYED};
use crate::{Outcome, onceward};

struct Watched(PathBuf);

impl Watched {
    fn new(name: &str) -> Self {
        Self(env::temp_dir().join(format!("onceward-watch-{}-{name}", process::id())))
    }

    fn render(&self, flags: &str, config: &str) -> Outcome {
        onceward(&format!("render envoy - -q --watch {} {flags}", self.0.display()), config)
    }

    fn files(&self) -> BTreeMap<OsString, String> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        entries.map(|it| (it.file_name(), fs::read_to_string(it.path()).unwrap())).collect()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

#[test]
fn an_edit_changes_the_watched_file_and_not_the_bootstrap() {
    let watched = Watched::new("edit");
    assert_eq!(watched.render("", "{}").output(), watched.render("", RELAYED).output());
    let files = watched.files();
    assert_eq!(Vec::from_iter(files.keys()), ["onceward.yaml", "wiring.json"]);
    assert!(files.values().next().unwrap().contains(RELAYED));
}

#[test]
fn an_edit_that_needs_another_bootstrap_changes_nothing() {
    let hasty = DETACHED.replace(r#""detach"}"#, r#""detach", "timeout": "1s"}"#);
    let patient = ON_REDIS.replace(r#""bridge""#, r#""bridge", "timeout": "9s""#);
    let sealed = ON_REDIS.replace("}}}", r#"}, "encrypt": {"keys_from_env": ["KEY"]}}}"#);
    for (before, after, part) in [
        (("", "{}"), ("", DETACHED), r#"the cluster "detach""#),
        (("", DETACHED), ("", &hasty), "`detach.timeout`"),
        (("", "{}"), ("--redis r:1", ON_REDIS), "the Redis bridge"),
        (("--redis r:1", ON_REDIS), ("", "{}"), "the Redis bridge"),
        (("--redis r:1", ON_REDIS), ("--redis r:1", &patient), "the Redis bridge"),
        (("--redis r:1", ON_REDIS), ("--redis r:2", ON_REDIS), r#"the cluster "onceward_redis""#),
        (("--redis r:1", ON_REDIS), ("--redis r:1", &sealed), "`store.encrypt`"),
        (("", "{}"), ("--upstream api:80", "{}"), "--upstream"),
        (("--route-timeout 0", "{}"), ("", "{}"), "--route-timeout"),
    ] {
        let watched = Watched::new("rewired");
        watched.render(before.0, before.1).output();
        let files = watched.files();
        watched.render(after.0, after.1).assert_fails(2, part);
        assert_eq!(watched.files(), files);

        fs::remove_file(watched.0.join("wiring.json")).unwrap();
        watched.render(after.0, after.1).output();
    }
}

#[test]
fn an_edit_may_stop_using_a_cluster_but_not_start_again() {
    let watched = Watched::new("less");
    watched.render("", DETACHED).output();
    watched.render("", RELAYED).output();
    // Envoy may have restarted on the bootstrap that lacks it.
    watched.render("", DETACHED).assert_fails(2, "Stop Envoy");
}

#[test]
fn an_edit_that_loses_keys_says_so() {
    let watched = Watched::new("lossy");
    let scoped = |scope| format!(r#"{{"idempotency": {{"scope": ["{scope}"]}}}}"#);
    assert_eq!(watched.render("", &scoped("bearer")).stderr, "");
    assert_eq!(watched.render("", &scoped("bearer")).stderr, "");
    let outcome = watched.render("", &scoped("ip"));
    assert_eq!(outcome.status, 0);
    assert!(outcome.stderr.contains("Retries would run again.\nwarning: that edit is now live"));
}

#[test]
fn a_refused_config_or_a_missing_token_changes_nothing() {
    let watched = Watched::new("refused");
    watched.render("", "{}").output();
    let files = watched.files();
    watched.render("", r#"{"limit": []}"#).assert_fails(1, "limits");
    watched.render("--operator 127.0.0.1:9902", RELAYED).assert_fails(2, "needs a token");
    assert_eq!(watched.files(), files);
}

#[test]
fn a_file_in_place_of_the_directory_is_named() {
    onceward("render envoy - --watch Cargo.toml", "{}").assert_fails(2, "Cargo.toml");
}
