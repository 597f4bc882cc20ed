//! `onceward completions`: the script that completes this command in a shell.

use clap_complete::Shell;

/// Bash lists files only if the function offers nothing, and the generated one always offers flags.
const BASH_FILES: &str = r#"
_onceward_or_files() {
    _onceward "$@"
    [[ $2 == -* ]] && return
    local index
    for index in "${!COMPREPLY[@]}"; do
        [[ ${COMPREPLY[index]} == -* ]] && unset "COMPREPLY[index]"
    done
    COMPREPLY=("${COMPREPLY[@]}")
}
complete -F _onceward_or_files -o bashdefault -o default onceward
"#;

pub(crate) fn script(shell: Shell, mut command: clap::Command) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "onceward", &mut script);
    let more = if shell == Shell::Bash { BASH_FILES } else { "" };
    String::from_utf8_lossy(&script).into_owned() + more
}
