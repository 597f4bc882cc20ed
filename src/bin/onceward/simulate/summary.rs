//! The result of a simulation, as `--json` prints it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use onceward::Millis;
use onceward::config::Config;
use onceward::rate_limit::calendar::MAX_TIME;
use onceward::rate_limit::{Algorithm, Limit, Quota};
use serde::Serialize;

use super::log::Origin;
use super::logs::{Logs, Omitted};
use super::needs::{Effect, Knowledge, Needs, Rule};
use super::player::Player;
use super::rules::View;
use super::tally::{Counts, OfLimit};
use super::verdict::Verdict;

/// How many missed tests are named.
const MAX_MISSES: usize = 100;

#[derive(Default, Serialize)]
pub(super) struct Summary {
    pub lines: u64,
    pub requests: u64,
    pub from: Option<String>,
    pub to: Option<String>,
    pub outcomes: BTreeMap<&'static str, u64>,
    /// Requests that are allowed now, but that the upstream never saw when they were recorded.
    pub newly_allowed: u64,
    pub limits: Vec<LimitSummary>,
    pub lacking: Vec<Lack>,
    pub skipped: Omitted,
    pub late: Omitted,
    pub tests: Option<Tests>,
    #[serde(skip)]
    span: Option<(Millis, Millis)>,
}

#[derive(Serialize)]
pub(super) struct LimitSummary {
    pub name: String,
    /// `None` for "unlimited".
    pub quota: Option<u64>,
    /// `None` for `concurrency`.
    pub window_ms: Option<Millis>,
    pub shadow: bool,
    #[serde(flatten)]
    pub counts: Counts,
    /// Requests on its routes whose lines lack something that it needs.
    pub not_judged: u64,
    pub callers: usize,
    pub peak_use: Option<PeakUse>,
    pub top_callers: Vec<TopCaller>,
}

#[derive(Serialize)]
pub(super) struct PeakUse {
    pub median: u64,
    pub p99: u64,
    pub highest: u64,
}

#[derive(Serialize)]
pub(super) struct TopCaller {
    pub caller: String,
    pub allowed: u64,
    pub refused: u64,
    pub peak_use: u64,
}

/// One effect of a fact that some lines lack.
#[derive(Serialize)]
pub(super) struct Lack {
    pub attribute: String,
    /// The lines have its hash, and a rule needs its value.
    pub hashed: bool,
    pub effect: Effect,
    pub requests: u64,
    pub limits: BTreeSet<String>,
    /// The routes whose `idempotency` or `dedupe` needs it.
    pub routes: BTreeSet<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Tests {
    pub passed: u64,
    pub missed: u64,
    pub misses: Vec<Miss>,
}

#[derive(Serialize)]
pub(super) struct Miss {
    pub log: String,
    pub line: u64,
    pub message: String,
}

impl Summary {
    pub(super) fn add(&mut self, verdict: &Verdict, logs: &[String]) {
        let entry = &verdict.entry;
        self.requests += 1;
        *self.outcomes.entry(verdict.outcome).or_default() += 1;
        let (from, to) = self.span.unwrap_or((entry.start, entry.start));
        self.span = Some((from.min(entry.start), to.max(entry.start)));
        if verdict.outcome == "allowed" && matches!(entry.response.origin, Origin::Filter(_)) {
            self.newly_allowed += 1;
        }
        if entry.expect.is_none() {
            return;
        }
        let tests = self.tests.get_or_insert_default();
        let Some(message) = verdict.miss() else { return tests.passed += 1 };
        tests.missed += 1;
        let miss = Miss { log: logs[entry.place.log].clone(), line: entry.place.line, message };
        let is_repeat =
            tests.misses.last().is_some_and(|it| (&it.log, it.line) == (&miss.log, miss.line));
        if tests.misses.len() < MAX_MISSES && !is_repeat {
            tests.misses.push(miss);
        }
    }

    /// `top` is how many callers each limit names.
    pub(super) fn close(
        &mut self,
        logs: Logs,
        player: &Player,
        config: &Config,
        needs: &Needs,
        top: usize,
    ) {
        (self.lines, self.skipped, self.late) = (logs.lines, logs.skipped, logs.late);
        if logs.has_tests {
            self.tests.get_or_insert_default();
        }
        // Tests with no time begin at zero.
        if let Some((from @ 1.., to)) = self.span {
            (self.from, self.to) = (Some(time(from)), Some(time(to)));
        }
        let limits = config.limits.iter().zip(&player.tally.limits);
        self.limits = limits.map(|(limit, tally)| of_limit(limit, tally, top)).collect();
        for view in player.views() {
            for (rule, effect) in &view.effects {
                if let (Rule::Limit(index), Effect::OnlyMeasured | Effect::LeftOut) = (rule, effect)
                {
                    self.limits[*index].not_judged += requests(view, config, &[*rule].into());
                }
            }
        }
        self.lacking = lacking(player.views(), config, needs);
    }

    /// A line that is left out may have been a test, or what one depends on.
    pub(super) fn has_failed(&self) -> bool {
        self.tests.as_ref().is_some_and(|it| it.missed + self.skipped.count + self.late.count > 0)
    }
}

fn of_limit(limit: &Limit, OfLimit { counts, callers, .. }: &OfLimit, top: usize) -> LimitSummary {
    let mut peaks: Vec<_> = callers.iter().map(|caller| caller.demand.peak).collect();
    peaks.sort_unstable();
    // By nearest rank, so that each figure is some caller's.
    let percentile = |percent: usize| peaks[(peaks.len() * percent).div_ceil(100) - 1];
    let mut ranked: Vec<_> = callers.iter().collect();
    ranked.sort_by_key(|it| (Reverse((it.refused, it.demand.peak, it.allowed)), &it.name));
    let top_callers = ranked.into_iter().take(top).map(|it| TopCaller {
        caller: it.name.clone(),
        allowed: it.allowed,
        refused: it.refused,
        peak_use: it.demand.peak,
    });
    LimitSummary {
        name: limit.name.clone(),
        quota: match limit.quota {
            Quota::Units(units) => Some(units),
            Quota::Unlimited => None,
        },
        window_ms: (limit.algorithm != Algorithm::Concurrency).then_some(limit.window),
        shadow: limit.shadow,
        counts: *counts,
        not_judged: 0,
        callers: callers.len(),
        peak_use: peaks.last().map(|&highest| PeakUse {
            median: percentile(50),
            p99: percentile(99),
            highest,
        }),
        top_callers: top_callers.collect(),
    }
}

fn lacking(views: &[View], config: &Config, needs: &Needs) -> Vec<Lack> {
    let mut found: BTreeMap<_, Lack> = BTreeMap::new();
    for view in views {
        let mut rules: BTreeMap<_, BTreeSet<Rule>> = BTreeMap::new();
        // A lesser effect on a rule that is left out anyway is worth knowing: it is the next gap.
        for need in needs.unmet(&view.knowledge) {
            let hashed = view.knowledge[need.fact] == Knowledge::Hashed;
            let is_limit = matches!(need.rule, Rule::Limit(_));
            let key = (needs.facts[need.fact].name(), hashed, Reverse((is_limit, need.otherwise)));
            rules.entry(key).or_default().insert(need.rule);
        }
        for (key @ (name, hashed, Reverse((_, effect))), rules) in rules {
            let lack = found.entry(key).or_insert_with(|| Lack {
                attribute: name.to_owned(),
                hashed,
                effect,
                requests: 0,
                limits: BTreeSet::new(),
                routes: BTreeSet::new(),
            });
            // Without its host, a request has not found the route that it would count for.
            let is_host = name == "host";
            lack.requests +=
                if is_host { view.lines.values().sum() } else { requests(view, config, &rules) };
            for rule in rules {
                match rule {
                    _ if !is_host && requests(view, config, &[rule].into()) == 0 => false,
                    Rule::Limit(index) => lack.limits.insert(config.limits[index].name.clone()),
                    Rule::Idempotency(route) | Rule::Dedupe(route) => {
                        lack.routes.insert(config.routes[route].name.clone())
                    }
                };
            }
        }
    }
    found.into_values().filter(|lack| lack.requests > 0).collect()
}

/// How many of a view's requests would have met one of `rules`.
fn requests(view: &View, config: &Config, rules: &BTreeSet<Rule>) -> u64 {
    let meeting = view.lines.iter().filter(|&(&(route, is_covered), _)| {
        let keyed = [Rule::Idempotency(route), Rule::Dedupe(route)];
        config.routes[route].limits.iter().any(|it| rules.contains(&Rule::Limit(it.index)))
            || (is_covered && keyed.iter().any(|rule| rules.contains(rule)))
    });
    meeting.map(|(_, lines)| lines).sum()
}

fn time(unix: Millis) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix.min(MAX_TIME));
    humantime::format_rfc3339_millis(time).to_string()
}
