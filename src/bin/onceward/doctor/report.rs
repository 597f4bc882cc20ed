//! What the doctor prints.

use serde::Serialize;

use super::address::Address;
use super::chain::Chain;
use super::filter::Filter;
use super::finding::{Finding, Level, name_of};
use super::plugin::Job;
use crate::output::table;

/// How many places of one finding the table shows.
const PLACES: usize = 8;

#[derive(Serialize)]
pub(super) struct Report {
    pub on: bool,
    pub filters: Vec<Instance>,
    pub faults: usize,
    pub warnings: usize,
    pub findings: Vec<Finding>,
}

/// The filter or the door in one chain.
#[derive(Serialize)]
pub(super) struct Instance {
    listener: String,
    address: String,
    chain: Option<String>,
    name: String,
    role: &'static str,
    namespace: String,
    store: &'static str,
    routes_on: usize,
    routes: usize,
}

impl Instance {
    fn new(chain: &Chain, filter: &Filter) -> Option<Self> {
        let (role, config) = match &filter.plugin.as_ref()?.job {
            Job::Filter(config) => ("filter", config),
            Job::Door(config) => ("door", config),
            _ => return None,
        };
        let routes = || chain.routes.iter().filter(|route| route.own.is_present());
        Some(Self {
            listener: chain.listener_name.clone(),
            address: Address::of_listener(chain.listener).to_string(),
            chain: chain.name.clone(),
            name: filter.name.to_owned(),
            role,
            namespace: config.namespace.clone(),
            store: if config.redis.is_some() { "redis" } else { "shared data" },
            routes_on: routes().filter(|route| route.runs(filter)).count(),
            routes: routes().count(),
        })
    }

    fn row(&self) -> [String; 7] {
        let listener = match &self.chain {
            Some(chain) => format!("{}, chain {chain}", self.listener),
            None => self.listener.clone(),
        };
        let routes = format!("{} of {}", self.routes_on, self.routes);
        [&listener, &self.address, &self.name, self.role, &self.namespace, self.store, &routes]
            .map(str::to_owned)
    }
}

impl Report {
    pub(super) fn new(on: bool, chains: &[Chain], findings: Vec<Finding>) -> Self {
        let filters = chains
            .iter()
            .flat_map(|chain| chain.filters.iter().filter_map(|it| Instance::new(chain, it)));
        let faults = findings.iter().filter(|finding| finding.level == Level::Fault).count();
        Self { on, filters: filters.collect(), faults, warnings: findings.len() - faults, findings }
    }

    pub(super) fn for_people(&self) -> String {
        let mut parts = Vec::new();
        if !self.filters.is_empty() {
            let heading = ["LISTENER", "ADDRESS", "FILTER", "ROLE", "NAMESPACE", "STORE", "ROUTES"];
            let rows = self.filters.iter().map(Instance::row);
            parts.push(table([heading.map(str::to_owned)].into_iter().chain(rows)));
        }
        let is_same =
            |a: &Finding, b: &Finding| (a.name, &a.problem, &a.fix) == (b.name, &b.problem, &b.fix);
        parts.extend(self.findings.chunk_by(is_same).map(describe));
        let count = |number, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        parts.push(format!(
            "Onceward is {}: {}, {}\n",
            if self.on { "on" } else { "not on" },
            count(self.faults, "fault"),
            count(self.warnings, "warning")
        ));
        parts.join("\n")
    }
}

/// Findings that differ only in their places.
fn describe(findings: &[Finding]) -> String {
    let first = &findings[0];
    let row = |label: &str, text: &str| [label.to_owned(), text.to_owned()];
    let mut rows = vec![row(&name_of(first.level), &name_of(first.name))];
    rows.extend(findings.iter().take(PLACES).map(|finding| row("  where", &finding.place)));
    if findings.len() > PLACES {
        rows.push(row("", &format!("and {} more, which --json lists", findings.len() - PLACES)));
    }
    rows.extend([row("  what", &first.problem), row("  fix", &first.fix)]);
    table(rows)
}
