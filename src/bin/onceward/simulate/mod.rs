//! `simulate`: runs access logs through the engine, in the logs' own time.
//!
//! `logs` reads lines, `request` makes requests of them, and `player` plays those, each on its own
//! thread. A line tells only a part of its request: `needs` says which rules can do without the
//! rest, and `rules` leaves the others out.

mod demand;
mod log;
mod log_file;
mod logs;
mod needs;
mod pipeline;
mod player;
mod request;
mod rules;
mod summary;
mod tables;
mod tally;
mod upstream;
mod verdict;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use onceward::config::{self, Config};

use crate::Failure;
use crate::output::{Format, printable};
use crate::source::Source;
use log::{Entry, Value};
use logs::Logs;
use needs::Needs;
use pipeline::Output;
use player::Player;
use request::{Request, Setting};
use summary::Summary;

/// With the system's allocator, a quarter of the time goes to allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 done, 1 a test is missed or the config is refused, \
                        2 bad arguments or a log that cannot be used.")]
pub(crate) struct Arguments {
    /// The config file, or - for standard input
    config: PathBuf,
    /// Access logs or files of tests, gzipped or not, or - for standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The value for lines that lack this attribute; an empty one is absent. May be repeated
    #[arg(long, value_name = "ATTRIBUTE=VALUE", value_parser = assumption)]
    with: Vec<(String, String)>,
    /// How many callers to list for each limit
    #[arg(long, value_name = "NUMBER", default_value_t = 5)]
    top: usize,
    /// How far a line may be out of order
    #[arg(long, value_name = "LINES", default_value_t = 50_000)]
    reorder: usize,
    /// Print each request's verdict as a line of JSON, in place of the summary
    #[arg(long)]
    verdicts: bool,
    #[command(flatten)]
    format: Format,
}

fn assumption(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like plan=free")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub(crate) fn run(arguments: &Arguments) -> Result<String, Failure> {
    let files = arguments.logs.iter().chain([&arguments.config]);
    if files.filter(|path| *path == Path::new("-")).count() > 1 {
        return Err(Failure::Usage("only one file can be standard input".to_owned()));
    }
    let source = Source::read(&arguments.config)?;
    let (config, spec) = (source.filter()?, source.parse(config::read)?);
    let needs = Needs::of(&config, &spec);
    let names = needs.names(&spec);
    let mut assumed = Vec::new();
    for (name, value) in &arguments.with {
        if !names.declared.contains(name) && !names.attributes.contains(name) {
            return Err(Failure::Usage(format!("--with: the config has no attribute {name:?}")));
        }
        assumed.push((name.clone(), Value::Text(value.clone())));
    }

    let mut logs = Logs::open(&arguments.logs, names, arguments.reorder)?;
    if arguments.verdicts && io::stdout().is_terminal() {
        logs.hide_progress();
    }
    let setting = Setting { config: &config, needs: &needs, assumed: &assumed };
    let (mut player, mut summary) = (Player::new(setting, spec), Summary::default());
    let (names, json) = (logs.names.clone(), source.text());
    let (played, read) = thread::scope(|scope| {
        let (entries, reader) = pipeline::spawn(scope, |output| read(&mut logs, output));
        let (requests, _) =
            pipeline::spawn(scope, |output| prepare(entries, json, &assumed, output));
        (play(requests, &names, &mut player, &mut summary, arguments.verdicts), reader.join())
    });
    read.expect("reading does not panic")?;
    match played {
        Ok(()) => summary.close(logs, &player, &config, &needs, arguments.top),
        // A reader such as `head` has had enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(String::new()),
        Err(error) => return Err(Failure::Usage(format!("cannot write: {error}"))),
    }
    if summary.requests == 0 {
        let mut lines = vec!["the log has no request that can be read".to_owned()];
        lines.extend(tables::omitted(&summary.skipped, "Skipped {}:"));
        let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
        return Err(Failure::Usage(lines.join("\n")));
    }
    let output = if arguments.verdicts {
        io::stderr().write_all(tables::remarks(&summary).as_bytes()).ok();
        String::new()
    } else {
        arguments.format.print(&summary, tables::all)
    };
    if summary.has_failed() { Err(Failure::Found(output)) } else { Ok(output) }
}

fn read(logs: &mut Logs, output: &mut Output<Arc<Entry>>) -> Result<(), Failure> {
    while let Some(entry) = logs.next()? {
        if !(0..=entry.repeats).all(|_| output.push(entry.clone())) {
            break;
        }
    }
    Ok(())
}

/// A compiled config cannot be shared between threads, so this makes its own from `json`.
fn prepare(
    mut entries: impl Iterator<Item = Arc<Entry>>,
    json: &str,
    assumed: &[(String, Value)],
    output: &mut Output<Request>,
) {
    let spec = config::read(json.as_bytes()).expect("the config has been read before");
    let config = Config::compile(&spec).expect("the config has compiled before");
    let setting = Setting { config: &config, needs: &Needs::of(&config, &spec), assumed };
    entries.all(|entry| output.push(Request::new(entry, setting)));
}

fn play(
    requests: impl Iterator<Item = Request>,
    logs: &[String],
    player: &mut Player,
    summary: &mut Summary,
    prints_verdicts: bool,
) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    let mut take_verdicts = |player: &mut Player| {
        player.verdicts.drain(..).try_for_each(|verdict| {
            summary.add(&verdict, logs);
            if prints_verdicts { writeln!(output, "{}", verdict.to_json(logs)) } else { Ok(()) }
        })
    };
    for request in requests {
        player.play(request);
        take_verdicts(player)?;
    }
    player.finish();
    take_verdicts(player)?;
    output.flush()
}
