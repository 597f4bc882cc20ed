//! Gathers what happens to each kind of request into rows for each route and limit.

use std::collections::BTreeMap;

use onceward::config::Route;
use onceward::request::Head;
use serde::Serialize;

use super::requests;
use crate::output::table;

/// Each is the worst that can happen to some request. They are in order of harm.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    Kept,
    /// On something that the configs do not say.
    Depends,
    Refused,
    Lost,
    RunsAgain,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    Keys,
    BusinessIds,
    Counters,
    Bans,
    Pauses,
    SealedAnswers,
}

/// Whose state it is, by its position and name in the old config.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Subject {
    Route(usize, String),
    TopLevel(String),
    Limit(usize, String),
    Store,
}

impl Subject {
    pub(super) fn of_route(route: &Route) -> Self {
        if route.patterns.is_empty() {
            Self::TopLevel(route.name.clone())
        } else {
            Self::Route(route.index, route.name.clone())
        }
    }
}

/// Verdicts with their reasons. None means that the state is kept.
pub(super) type Effects = Vec<(Verdict, String)>;

#[derive(Default)]
pub(super) struct Findings(BTreeMap<(Subject, State), Tally>);

#[derive(Default)]
struct Tally {
    /// How many kinds of request have this state.
    kinds: usize,
    /// For each effect, the first kind of request that it befalls, and how many it does.
    effects: BTreeMap<(Verdict, String), (Option<String>, usize)>,
}

impl Findings {
    pub(super) fn add(
        &mut self,
        subject: Subject,
        state: State,
        request: Option<&Head>,
        mut effects: Effects,
    ) {
        // A remark on state that is kept would only mislead beside the reason why it is not.
        if effects.iter().any(|(verdict, _)| *verdict >= Verdict::Lost) {
            effects.retain(|(verdict, _)| *verdict >= Verdict::Refused);
        }
        let tally = self.0.entry((subject, state)).or_default();
        tally.kinds += usize::from(request.is_some());
        for effect in effects {
            let first = || (request.map(requests::example), 0);
            tally.effects.entry(effect).or_insert_with(first).1 += 1;
        }
    }

    pub(super) fn into_report(self) -> Report {
        let mut rows = Vec::new();
        for ((subject, state), Tally { kinds, effects }) in self.0 {
            let (route, limit, label) = match subject {
                Subject::Route(_, name) => (Some(name.clone()), None, format!("route {name}")),
                Subject::TopLevel(name) => (Some(name), None, "top level".to_owned()),
                Subject::Limit(_, name) => (None, Some(name.clone()), format!("limit {name}")),
                Subject::Store => (None, None, "store".to_owned()),
            };
            let (verdict, reason, example) = (Verdict::Kept, None, None);
            let kept = Row { label, route, limit, state, verdict, reason, example };
            let mut own = Vec::new();
            for ((verdict, reason), (example, count)) in effects.into_iter().rev() {
                let example = if count < kinds { example } else { None };
                own.push(Row { verdict, reason: Some(reason), example, ..kept.clone() });
            }
            rows.extend(if own.is_empty() { vec![kept] } else { own });
        }
        Report { runs_again: rows.iter().any(|row| row.verdict == Verdict::RunsAgain), rows }
    }
}

#[derive(Serialize)]
pub(super) struct Report {
    pub runs_again: bool,
    #[serde(rename = "effects")]
    rows: Vec<Row>,
}

#[derive(Clone, Serialize)]
struct Row {
    #[serde(skip)]
    label: String,
    route: Option<String>,
    limit: Option<String>,
    state: State,
    verdict: Verdict,
    reason: Option<String>,
    /// One of the requests, where the row is not about all of them.
    example: Option<String>,
}

impl Report {
    pub(super) fn for_people(&self) -> String {
        let Some(worst) = self.rows.iter().map(|row| row.verdict).max() else {
            return "The old config stores nothing.\n".to_owned();
        };
        let has = |verdict| self.rows.iter().any(|row| row.verdict == verdict);
        let summary = match worst {
            Verdict::RunsAgain => "Retries would run again.",
            _ if has(Verdict::Depends) => "No retry runs again, if the conditions above hold.",
            _ if has(Verdict::Refused) => "No retry runs again, but some are refused.",
            Verdict::Lost => "No retry runs again. What is lost starts afresh.",
            _ => "All stored state is kept.",
        };
        let heading = ["WHERE", "STATE", "VERDICT", "WHY"].map(String::from);
        format!("{}\n{summary}\n", table([heading].into_iter().chain(self.rows.iter().map(cells))))
    }
}

fn cells(row: &Row) -> [String; 4] {
    let words = |name: serde_json::Value| name.as_str().unwrap_or_default().replace('-', " ");
    let example = row.example.as_ref().map(|request| format!("for requests like {request}: "));
    let why = example.unwrap_or_default() + row.reason.as_deref().unwrap_or_default();
    let [state, verdict] =
        [serde_json::json!(row.state), serde_json::json!(row.verdict)].map(words);
    [row.label.clone(), state, verdict, why]
}
