//! The completion script, in a real shell.

use std::path::Path;
use std::process::Command;

use crate::{file, onceward};

/// What Bash offers for the last word of `line`, in the checkout.
fn offers(script: &str, line: &str) -> Vec<String> {
    // Readline itself lists files when a function that has `-o default` offers nothing.
    let program = r#"
        source "$1"
        read -ra COMP_WORDS <<< "$2"
        [[ $2 == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        word=${COMP_WORDS[COMP_CWORD]}
        [[ $(complete -p onceward) =~ -F\ ([a-z_]+) ]]
        "${BASH_REMATCH[1]}" onceward "$word" "${COMP_WORDS[COMP_CWORD - 1]}" 2> /dev/null
        if ((${#COMPREPLY[@]} == 0)) && [[ $(complete -p onceward) == *'-o default'* ]]; then
            compgen -f -- "$word"
        else
            printf '%s\n' "${COMPREPLY[@]}"
        fi"#;
    let output = Command::new("bash")
        .args(["--norc", "-c", program, "bash", script, line])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")))
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[test]
fn bash_completes_subcommands_flags_and_files() {
    let script = file("completions.bash", onceward("completions bash", "").output());
    for (line, expected) in [
        ("onceward di", "diff"),
        ("onceward render is", "istio"),
        ("onceward check --de", "--deny-warnings"),
        ("onceward completions z", "zsh"),
        ("onceward check Cargo.t", "Cargo.toml"),
        ("onceward diff Cargo.toml envoy/onceward.j", "envoy/onceward.json"),
        ("onceward render envoy Cargo.t", "Cargo.toml"),
    ] {
        assert_eq!(offers(&script, line), [expected], "{line}");
    }
    assert!(offers(&script, "onceward check ").contains(&"Cargo.toml".to_owned()));
}

#[test]
fn each_shell_has_a_script_and_an_unknown_one_is_refused() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(onceward(&format!("completions {shell}"), "").output().contains("deny-warnings"));
    }
    onceward("completions csh", "").assert_fails(2, "bash");
}
