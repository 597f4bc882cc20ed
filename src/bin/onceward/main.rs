//! The `onceward` command. It reads configs with the filter's own code.

#![warn(unreachable_pub)]

mod check;
mod completions;
mod diff;
mod doctor;
mod explain;
mod operate;
mod output;
mod render;
mod schema;
mod simulate;
mod source;
mod warnings;
mod yaml;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use onceward::config;

use output::Format;
use render::Platform;
use source::Source;

/// Checks an Onceward config, explains it, and renders the proxy configuration around it.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 the config is refused or a fault was found, 2 bad arguments or an unreadable file."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Gives the filter's own verdict on a config, and warns of likely mistakes
    Check {
        /// The config file, or - for standard input
        file: PathBuf,
        /// Refuse a config that has warnings
        #[arg(long)]
        deny_warnings: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Shows the route, limits and idempotency rules that a request would meet
    Explain {
        /// The config file, or - for standard input
        file: PathBuf,
        /// Such as POST
        #[arg(value_parser = explain::method)]
        method: String,
        /// A whole URL, or a path
        url: explain::Url,
        #[command(flatten)]
        format: Format,
    },
    /// Says what an edit of the config does to stored keys and counters
    Diff(diff::Arguments),
    /// Prints a proxy configuration with all that a config needs wired in
    Render {
        #[command(subcommand)]
        platform: Box<Platform>,
        /// Leave out the config's warnings
        #[arg(long, short, global = true, display_order = 900)]
        quiet: bool,
    },
    /// Says whether the filter is on in an Envoy, and finds faults in its wiring
    Doctor(doctor::Doctor),
    /// Shows or mends an idempotency key or a business id, through the operator's door
    Key(Box<operate::KeyCommand>),
    /// Shows or clears a caller's count, through the operator's door
    Limit(Box<operate::LimitCommand>),
    /// Runs an access log through a config's limits, to show whom they would refuse
    Simulate(simulate::Arguments),
    /// Prints the JSON Schema of configs, for editors
    Schema,
    /// Prints a script that completes this command in your shell
    Completions { shell: clap_complete::Shell },
}

enum Failure {
    /// The config is at fault. The text says where.
    Refused(String),
    /// The arguments are.
    Usage(String),
    /// The command did its work, and found a fault. The text is its ordinary output.
    Found(String),
}

fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(output) => print(&output, ExitCode::SUCCESS),
        Err(Failure::Found(output)) => print(&output, ExitCode::from(1)),
        Err(Failure::Refused(report)) => {
            print_to_stderr(&report);
            ExitCode::from(1)
        }
        Err(Failure::Usage(message)) => {
            print_to_stderr(&format!("error: {message}"));
            ExitCode::from(2)
        }
    }
}

/// Returns `status`, unless the output cannot be written.
fn print(output: &str, status: ExitCode) -> ExitCode {
    match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            print_to_stderr(&format!("error: cannot write: {error}"));
            ExitCode::from(2)
        }
        _ => status,
    }
}

/// What the command prints on standard output.
fn run(command: Command) -> Result<String, Failure> {
    match command {
        Command::Check { file, deny_warnings, format } => {
            check::run(&Source::read(&file)?, deny_warnings, format)
        }
        Command::Explain { file, method, url, format } => {
            let source = Source::read(&file)?;
            let config = source.filter()?;
            Ok(explain::explain(&source.parse(config::read)?, &config, &method, &url, format))
        }
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Render { platform, quiet } => {
            let source = Source::read(platform.file())?;
            let config = source.filter()?;
            let rendered =
                render::render(&platform, source.text(), &config).map_err(Failure::Usage)?;
            if !quiet {
                check::warn(&source, &config, &platform)?;
            }
            Ok(rendered)
        }
        Command::Doctor(command) => command.run(),
        Command::Key(command) => command.run(),
        Command::Limit(command) => command.run(),
        Command::Simulate(arguments) => simulate::run(&arguments),
        Command::Schema => Ok(format!("{:#}\n", schema::schema())),
        Command::Completions { shell } => Ok(completions::script(shell, Arguments::command())),
    }
}

/// Unlike `eprintln!`, this does not panic when a reader such as `head` has had enough.
fn print_to_stderr(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}
