//! `onceward doctor`: whether the filter is on in an Envoy, and what is wrong with its wiring.

mod address;
mod chain;
mod checks;
mod cluster;
mod filter;
mod finding;
mod input;
mod matcher;
mod message;
mod plugin;
mod proxy;
mod report;
mod routes;
mod site;
mod traffic;

use std::path::PathBuf;

use crate::Failure;
use crate::output::Format;
use chain::Chain;
use finding::Kind;
use input::Input;
use proxy::Proxy;
use report::Report;
use site::Site;

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// An Envoy bootstrap or the output of /config_dump, or - for standard input
    file: PathBuf,
    /// Leave out the findings of this name; may be repeated
    #[arg(long, value_name = "NAME", hide_possible_values = true)]
    accept: Vec<Kind>,
    /// Exit with 1 on a warning too
    #[arg(long)]
    deny_warnings: bool,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub(crate) fn run(&self) -> Result<String, Failure> {
        let input = Input::read(&self.file).map_err(Failure::Usage)?;
        let proxy = Proxy::new(&input);
        let chains: Vec<_> =
            proxy.listeners.iter().flat_map(|it| Chain::all_of(&proxy, *it)).collect();
        let sites: Vec<_> = chains.iter().flat_map(Site::all_in).filter(Site::is_on).collect();
        let findings = checks::run(&proxy, &chains, &sites).0.into_iter();
        let findings = findings.filter(|finding| !self.accept.contains(&finding.name)).collect();

        let report = Report::new(!sites.is_empty(), &chains, findings);
        let output = self.format.print(&report, Report::for_people);
        if report.faults > 0 || (self.deny_warnings && report.warnings > 0) {
            return Err(Failure::Found(output));
        }
        Ok(output)
    }
}
