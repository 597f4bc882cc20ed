//! `onceward diff`: what an edit of the config does to the state that is already stored.
//!
//! Names of routes do not count. Each kind of request is routed by both configs, and the rules that
//! it meets are compared by what they put into the stores' ids.

mod conditions;
mod identities;
mod limits;
mod operations;
mod report;
mod requests;
mod stores;

use std::path::PathBuf;

use onceward::config::Config;

use crate::Failure;
use crate::output::Format;
use crate::source::Source;
use report::{Findings, Report};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The config that is running, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    old: PathBuf,
    /// The config that is to replace it
    #[arg(value_hint = clap::ValueHint::FilePath)]
    new: PathBuf,
    #[command(flatten)]
    format: Format,
}

/// Something as it was before the edit, and as it is after.
#[derive(Clone, Copy)]
struct Edit<T> {
    old: T,
    new: T,
}

impl<T> Edit<T> {
    fn map<U>(self, mut each: impl FnMut(T) -> U) -> Edit<U> {
        Edit { old: each(self.old), new: each(self.new) }
    }
}

impl<T: PartialEq> Edit<T> {
    fn is_change(&self) -> bool {
        self.old != self.new
    }
}

impl<T: std::fmt::Display> Edit<T> {
    fn describe(&self, field: &str) -> String {
        format!("{field} was {}, and is now {}", self.old, self.new)
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<String, Failure> {
    if arguments.old.as_os_str() == "-" && arguments.new.as_os_str() == "-" {
        return Err(Failure::Usage("only one of the configs can come from standard input".into()));
    }
    let (old, new) = (Source::read(&arguments.old)?, Source::read(&arguments.new)?);
    let (old, new) = (old.filter()?, new.filter()?);
    let report = compare(Edit { old: &old, new: &new });
    let output = arguments.format.print(&report, Report::for_people);
    if report.runs_again { Err(Failure::Found(output)) } else { Ok(output) }
}

/// The table for an edit that would let retries run again. `None` for any other.
pub(crate) fn danger(old: &Config, new: &Config) -> Option<String> {
    let report = compare(Edit { old, new });
    report.runs_again.then(|| report.for_people())
}

fn compare(configs: Edit<&Config>) -> Report {
    let requests = requests::every_kind(configs);
    let routed: Vec<_> =
        requests.iter().filter_map(|head| requests::route(configs, head)).collect();
    let mut findings = Findings::default();
    operations::compare(&routed, &mut findings);
    limits::compare(configs, &routed, &mut findings);
    stores::compare_seals(configs, &mut findings);
    findings.into_report()
}
