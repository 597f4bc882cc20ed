//! The placeholders that a limit's own headers and errors may use, such as `{reset:unix}`.

use std::time::{Duration, UNIX_EPOCH};

use super::template::{self, Filling};
use crate::Millis;

/// For a config's refusal.
pub(crate) const ALLOWED: &str = "{name}, {route}, {quota}, {remaining}, {used}, {reset} and {retry_after}; \
    the last two also with :ms, :decimal, :unix, :unix_decimal, :rfc3339 or :duration, as in {reset:unix}";
/// The end of the year 9999, after which RFC 3339 has no times.
const MAX_SECONDS: u64 = 253_402_300_799;

/// Where one limit stands for one request.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    pub name: String,
    pub route: String,
    pub quota: u64,
    pub remaining: u64,
    pub used: u64,
    pub reset: Millis,
    /// `None` if the request was not refused, or if no wait would help it.
    pub retry_after: Option<Millis>,
    /// The Unix time that the two spans count from.
    pub now: Millis,
}

impl Figures {
    /// What stands for a placeholder, which is given without its braces. `None` if it is not one.
    pub(crate) fn filling(&self, placeholder: &str) -> Option<Filling> {
        let (name, format) = placeholder.split_once(':').unwrap_or((placeholder, "seconds"));
        match (name, name == placeholder) {
            ("name", true) => Some(Filling::Text(self.name.clone())),
            ("route", true) => Some(Filling::Text(self.route.clone())),
            ("quota", true) => Some(whole(self.quota)),
            ("remaining", true) => Some(whole(self.remaining)),
            ("used", true) => Some(whole(self.used)),
            ("reset", _) => self.time(self.reset, format),
            ("retry_after", _) => match self.retry_after {
                Some(wait) => self.time(wait, format),
                None => self.time(0, format).map(|_| Filling::Absent),
            },
            _ => None,
        }
    }

    /// Every format rounds up, so that waiting until then is enough.
    fn time(&self, span: Millis, format: &str) -> Option<Filling> {
        let then = self.now.saturating_add(span);
        let decimal = |ms: Millis| Filling::Number(format!("{}.{:03}", ms / 1000, ms % 1000));
        Some(match format {
            "seconds" => whole(seconds(span)),
            "ms" => whole(span),
            "decimal" => decimal(span),
            "unix" => whole(seconds(then)),
            "unix_decimal" => decimal(then),
            "rfc3339" => {
                let time = UNIX_EPOCH + Duration::from_secs(seconds(then).min(MAX_SECONDS));
                Filling::Text(humantime::format_rfc3339_seconds(time).to_string())
            }
            "duration" => Filling::Text(go_duration(span)),
            _ => return None,
        })
    }
}

/// What `template` has in braces that is no placeholder.
pub(crate) fn unknown(template: &str) -> impl Iterator<Item = &str> {
    template::placeholders(template).filter(|it| Figures::default().filling(it).is_none())
}

/// Whether it is a placeholder, apart from its format.
pub(crate) fn has_known_name(placeholder: &str) -> bool {
    placeholder.split(':').next().is_some_and(|name| Figures::default().filling(name).is_some())
}

/// Rounded up, so that waiting this long is enough.
pub fn seconds(span: Millis) -> u64 {
    span.div_ceil(1000)
}

fn whole(number: u64) -> Filling {
    Filling::Number(itoa::Buffer::new().format(number).to_owned())
}

/// As Go prints one: `20ms`, `1.5s`, `6m0s`, `1h0m0s`.
fn go_duration(span: Millis) -> String {
    let (hours, minutes) = (span / 3_600_000, span / 60_000 % 60);
    let rest = format!("{}.{:03}", span / 1000 % 60, span % 1000);
    let rest = rest.trim_end_matches('0').trim_end_matches('.');
    match span {
        1..1000 => format!("{span}ms"),
        0 | 1000..60_000 => format!("{rest}s"),
        60_000..3_600_000 => format!("{minutes}m{rest}s"),
        _ => format!("{hours}h{minutes}m{rest}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_written_as_go_writes_it() {
        let spans = [0, 20, 1000, 1500, 10_000, 59_999, 360_000, 3_600_000, 90_061_010];
        let written =
            ["0s", "20ms", "1s", "1.5s", "10s", "59.999s", "6m0s", "1h0m0s", "25h1m1.01s"];
        assert_eq!(spans.map(go_duration), written);
    }

    #[test]
    fn every_format_of_a_time_rounds_up() {
        let figures = Figures { reset: 1001, now: 1_709_164_799_000, ..Figures::default() };
        let all =
            "{reset} {reset:ms} {reset:decimal} {reset:unix} {reset:unix_decimal} {reset:rfc3339}";
        assert_eq!(
            template::header(all, &|it| figures.filling(it)).unwrap(),
            "2 1001 1.001 1709164801 1709164800.001 2024-02-29T00:00:01Z"
        );
    }
}
