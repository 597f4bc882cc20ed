//! The four dialects of rate-limit headers.

use std::cmp::Reverse;

pub use super::upstream::merge;
use super::{Algorithm, Budget, LimitStatus, upstream};
use crate::headers::Headers;
pub use crate::reply::seconds;

/// A family of rate-limit headers: `X-RateLimit-*`, or a version of the IETF draft.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    XRateLimit,
    Draft06,
    Draft07,
    Draft08,
}

impl Dialect {
    pub fn is_draft(self) -> bool {
        self != Self::XRateLimit
    }
}

/// How a client is told of a limit: its `headers`.
#[derive(Clone, Debug)]
pub enum Shown {
    InDialects,
    /// Lower-case names, and values with placeholders. With none, the limit is hidden.
    Own(Vec<(String, String)>),
}

/// One limit, as a client is told of it.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub name: &'a str,
    pub shadow: bool,
    pub budget: Budget,
    /// What the limit's counter says about this request.
    pub standing: LimitStatus,
}

impl Report<'_> {
    /// The IETF draft wants a refusal's reset to be its Retry-After.
    fn reset(&self) -> u64 {
        let status = self.standing;
        seconds(if status.fits() { status.reset } else { status.wait })
    }

    /// The limit, the remaining units and the reset, as the headers give them.
    fn values(&self) -> [u64; 3] {
        [self.budget.capacity, self.standing.remaining, self.reset()]
    }

    /// Sorts the tightest limit first: enforced before shadow, then by the longest wait, the fewest
    /// requests left and the latest reset.
    pub(crate) fn tightness(&self) -> impl Ord + use<> {
        let LimitStatus { wait, remaining, reset, .. } = self.standing;
        (self.shadow, Reverse(wait), remaining / self.budget.cost.max(1), Reverse(reset))
    }
}

/// Whether a header belongs to any dialect.
pub fn is_rate_limit(name: &[u8]) -> bool {
    let name = name.strip_prefix(b"x-").unwrap_or(name);
    matches!(
        name.strip_prefix(b"ratelimit"),
        Some(b"" | b"-limit" | b"-remaining" | b"-reset" | b"-policy")
    )
}

/// The lines to set on a response that has the upstream's headers `theirs`.
pub(crate) fn lines(dialects: &[Dialect], reports: &mut [Report], theirs: &Headers) -> Headers {
    let mut ours = Headers::preallocated();
    if !theirs.iter().any(|(name, _)| is_rate_limit(name)) {
        write(dialects, reports, &mut ours);
        return ours;
    }
    // A shadow limit refuses nobody, so it must not hide one that does.
    let mut enforced: Vec<_> = reports.iter().copied().filter(|it| !it.shadow).collect();
    write(dialects, &mut enforced, &mut ours);
    match enforced.first() {
        Some(tightest) => upstream::reconcile(&ours, tightest.values(), theirs),
        None => ours,
    }
}

/// Whether [`lines`] needs the upstream's headers. `is_sent` tells if it has sent one of a name.
pub(crate) fn depend_on_theirs(
    dialects: &[Dialect],
    reports: &[Report],
    is_sent: impl Fn(&str) -> bool,
) -> bool {
    let meets_theirs = |dialect: &Dialect| upstream::names(*dialect).iter().any(|it| is_sent(it));
    reports.iter().any(|it| it.shadow) || (!reports.is_empty() && dialects.iter().any(meets_theirs))
}

/// Adds the lines of each dialect to `headers`.
pub fn write(dialects: &[Dialect], reports: &mut [Report], headers: &mut Headers) {
    reports.sort_by_key(Report::tightness);
    let Some(tightest) = reports.first() else { return };
    let values = tightest.values();
    let mut line = LineBuilder::default();
    for dialect in dialects {
        match dialect {
            Dialect::XRateLimit => push_numbers(
                ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"],
                values,
                headers,
            ),
            Dialect::Draft06 => {
                push_numbers(
                    ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"],
                    values,
                    headers,
                );
                unnamed_policies(reports, &mut line).finish("ratelimit-policy", headers);
            }
            Dialect::Draft07 => {
                line.put("limit=", values[0])
                    .put(", remaining=", values[1])
                    .put(", reset=", values[2]);
                line.finish("ratelimit", headers);
                unnamed_policies(reports, &mut line).finish("ratelimit-policy", headers);
            }
            Dialect::Draft08 => {
                for report in each_limit_once(reports) {
                    line.named(report.name)
                        .put(";r=", report.standing.remaining)
                        .put(";t=", report.reset());
                }
                line.finish("ratelimit", headers);
                for Report { name, budget, .. } in each_limit_once(reports) {
                    line.named(name).put(";q=", budget.quota);
                    if budget.algorithm == Algorithm::Concurrency {
                        line.0.push_str(";qu=\"concurrent-requests\"");
                    } else {
                        line.put(";w=", seconds(budget.window));
                    }
                }
                line.finish("ratelimit-policy", headers);
            }
        }
    }
}

/// A request can be charged to several counters of one limit. The tightest stands for them all.
fn each_limit_once<'a>(reports: &'a [Report<'a>]) -> impl Iterator<Item = &'a Report<'a>> {
    let is_first = |(index, report): &(usize, &Report)| {
        reports[..*index].iter().all(|earlier| earlier.name != report.name)
    };
    reports.iter().enumerate().filter(is_first).map(|(_, report)| report)
}

fn push_numbers(names: [&str; 3], values: [u64; 3], headers: &mut Headers) {
    for (name, value) in names.into_iter().zip(values) {
        headers.push(name, itoa::Buffer::new().format(value));
    }
}

/// Drafts 06 and 07 tell policies apart by their quota, so each quota is listed once.
fn unnamed_policies<'a>(reports: &[Report], line: &'a mut LineBuilder) -> &'a mut LineBuilder {
    for (index, Report { budget, .. }) in reports.iter().enumerate() {
        if reports[..index].iter().all(|earlier| earlier.budget.quota != budget.quota) {
            // They require a window, and a slot has none.
            let window =
                if budget.algorithm == Algorithm::Concurrency { 1 } else { seconds(budget.window) };
            line.item().put("", budget.quota).put(";w=", window);
        }
    }
    line
}

/// A header value in the making.
#[derive(Default)]
struct LineBuilder(String);

impl LineBuilder {
    fn item(&mut self) -> &mut Self {
        self.0.reserve(128);
        if !self.0.is_empty() {
            self.0.push_str(", ");
        }
        self
    }

    /// A limit's name has no character that needs escaping.
    fn named(&mut self, name: &str) -> &mut Self {
        self.item().0.extend(["\"", name, "\""]);
        self
    }

    fn put(&mut self, label: &str, number: u64) -> &mut Self {
        self.0.extend([label, itoa::Buffer::new().format(number)]);
        self
    }

    fn finish(&mut self, name: &str, headers: &mut Headers) {
        headers.push(name, &self.0);
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_header_that_is_not_asked_for_changes_no_line() {
        let algorithm = Algorithm::SlidingWindow;
        let budget = Budget { algorithm, quota: 9, capacity: 9, window: 1000, cost: 1 };
        let standing = LimitStatus { remaining: 8, reset: 1000, wait: 0, at: 0 };
        let mut reports = [Report { name: "a", shadow: false, budget, standing }];
        let mut unasked = 0;
        for dialect in [Dialect::XRateLimit, Dialect::Draft06, Dialect::Draft07, Dialect::Draft08] {
            let alone = lines(&[dialect], &mut reports, &Headers::default());
            for start in ["ratelimit", "x-ratelimit"] {
                for end in ["", "-limit", "-remaining", "-reset", "-policy"] {
                    let name = [start, end].concat();
                    let theirs = Headers::from_iter([(&name, "1")]);
                    if !depend_on_theirs(&[dialect], &reports, |it| theirs.has(it)) {
                        unasked += 1;
                        assert!(!alone.has(&name), "{dialect:?} would repeat {name}");
                        assert_eq!(lines(&[dialect], &mut reports, &theirs), alone, "{name}");
                    }
                }
            }
        }
        assert_eq!(unasked, 7 + 3 * 5);
    }
}
