//! A [`Summary`], for people.

use std::collections::BTreeSet;
use std::time::Duration;

use onceward::rate_limit::calendar::MONTH;

use super::logs::Omitted;
use super::needs::Effect;
use super::summary::{Lack, LimitSummary, Summary};
use crate::output::{printable, table};

pub(super) fn all(summary: &Summary) -> String {
    let mut parts = vec![outcomes(summary)];
    if !summary.limits.is_empty() {
        parts.push(limits(&summary.limits));
    }
    parts.extend(summary.limits.iter().filter(|it| !it.top_callers.is_empty()).map(callers));
    parts.extend([remarks(summary)].into_iter().filter(|text| !text.is_empty()));
    parts.join("\n")
}

/// What the figures leave out, and how the tests went.
pub(super) fn remarks(summary: &Summary) -> String {
    let mut lacks: Vec<_> = summary.lacking.iter().map(lack).collect();
    if summary.newly_allowed > 0 {
        lacks.push(format!(
            "The log has no upstream's answer for {} that the config now allows, so no refund or reset follows.",
            counted(summary.newly_allowed, "request")
        ));
    }
    let paragraphs = [
        lacks,
        omitted(&summary.skipped, "Skipped {}:"),
        omitted(
            &summary.late,
            "Left out {} too far out of order. Raise --reorder, or give each proxy's log as a file of its own:",
        ),
        tests(summary),
    ];
    let text = |lines: Vec<String>| lines.iter().map(|line| printable(line) + "\n").collect();
    paragraphs.into_iter().filter(|it| !it.is_empty()).map(text).collect::<Vec<String>>().join("\n")
}

fn outcomes(summary: &Summary) -> String {
    let span = match (&summary.from, &summary.to) {
        (Some(from), Some(to)) => format!(", from {from} to {to}"),
        _ => String::new(),
    };
    let rows = summary.outcomes.iter().map(|(outcome, count)| {
        let share = 100.0 * *count as f64 / summary.requests as f64;
        [(*outcome).to_owned(), count.to_string(), format!("{share:.1}%")]
    });
    let heading = ["Outcome", "Requests", "Share"].map(String::from);
    let requests = counted(summary.requests, "request");
    format!("{requests}{span}\n\n{}", table([heading].into_iter().chain(rows)))
}

fn limits(limits: &[LimitSummary]) -> String {
    type Count = fn(&LimitSummary) -> u64;
    // The first two are always shown, and the others where they count anything.
    let all: [(&str, Count); 6] = [
        ("Allowed", |it| it.counts.allowed),
        ("Refused", |it| it.counts.refused),
        ("Banned", |it| it.counts.banned),
        ("Paused", |it| it.counts.paused),
        ("Delayed", |it| it.counts.delayed),
        ("Not judged", |it| it.not_judged),
    ];
    let used = all[2..].iter().filter(|(_, count)| limits.iter().any(|it| count(it) > 0));
    let columns: Vec<_> = all[..2].iter().chain(used).collect();

    let mut heading = vec!["Limit", "Quota"];
    heading.extend(columns.iter().map(|(name, _)| name));
    heading.extend(["Callers", "Median peak", "p99 peak", "Highest peak"]);
    let mut rows = vec![heading.into_iter().map(String::from).collect()];
    for limit in limits {
        let shadow = if limit.shadow { " (shadow)" } else { "" };
        let mut row = vec![format!("{}{shadow}", limit.name), quota(limit)];
        row.extend(columns.iter().map(|(_, count)| count(limit).to_string()));
        row.push(limit.callers.to_string());
        row.extend(match &limit.peak_use {
            Some(peak) => [peak.median, peak.p99, peak.highest].map(|it| it.to_string()),
            None => ["-"; 3].map(String::from),
        });
        rows.push(row);
    }
    table(rows)
}

fn quota(limit: &LimitSummary) -> String {
    match (limit.quota, limit.window_ms) {
        (None, _) => "unlimited".to_owned(),
        (Some(quota), None) => format!("{quota} at once"),
        (Some(quota), Some(window)) if window.is_multiple_of(MONTH) => {
            format!("{quota}/{}mo", window / MONTH)
        }
        (Some(quota), Some(window)) if window.is_multiple_of(86_400_000) => {
            format!("{quota}/{}d", window / 86_400_000)
        }
        (Some(quota), Some(window)) => {
            format!("{quota}/{}", humantime::format_duration(Duration::from_millis(window)))
        }
    }
}

fn callers(limit: &LimitSummary) -> String {
    let title = format!("Top callers of {}", limit.name);
    let heading = [title.as_str(), "Allowed", "Refused", "Peak"].map(String::from);
    let rows = limit.top_callers.iter().map(|it| {
        let [allowed, refused, peak] = [it.allowed, it.refused, it.peak_use].map(|n| n.to_string());
        [it.caller.clone(), allowed, refused, peak]
    });
    table([heading].into_iter().chain(rows))
}

fn lack(lack: &Lack) -> String {
    let (name, requests) = (&lack.attribute, counted(lack.requests, "request"));
    let cause = if lack.hashed {
        format!(
            "The log has only a hash of \"{name}\" for {requests}, so its value cannot be judged"
        )
    } else {
        format!("The log lacks \"{name}\" for {requests}")
    };
    let (limits, routes) = (list(&lack.limits), list(&lack.routes));
    let effect = match lack.effect {
        _ if lack.limits.is_empty() => {
            format!("A retry is known only if its line shows a replay, on these routes: {routes}")
        }
        Effect::LeftOut => format!("Left out for those: {limits}"),
        Effect::OnlyMeasured => format!("Only the peak use is measured for those: {limits}"),
        Effect::NoBans => format!("Those start no ban of {limits}"),
        Effect::NoPauses => format!("Those start no pause of {limits}"),
    };
    format!("{cause}. {effect}.")
}

/// `{}` in the title stands for the number of lines.
pub(super) fn omitted(lines: &Omitted, title: &str) -> Vec<String> {
    if lines.count == 0 {
        return Vec::new();
    }
    let mut text = vec![title.replace("{}", &counted(lines.count, "line"))];
    text.extend(lines.first.iter().map(|it| format!("  {}:{}: {}", it.log, it.line, it.reason)));
    if lines.count > lines.first.len() as u64 {
        text.push("  ...".to_owned());
    }
    text
}

fn tests(summary: &Summary) -> Vec<String> {
    let Some(tests) = &summary.tests else { return Vec::new() };
    let misses = tests.misses.iter().map(|it| format!("{}:{}: {}", it.log, it.line, it.message));
    let unplayed = match summary.skipped.count + summary.late.count {
        0 => String::new(),
        lines => format!(", {} not played", counted(lines, "line")),
    };
    misses
        .chain([format!("Tests: {} passed, {} missed{unplayed}", tests.passed, tests.missed)])
        .collect()
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn list(names: &BTreeSet<String>) -> String {
    names.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}
