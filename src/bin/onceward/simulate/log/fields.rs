//! The values that several formats have.

use std::net::{IpAddr, SocketAddr};

use onceward::Millis;
use onceward::rate_limit::calendar;
use time::UtcDateTime;
use time::format_description::well_known::Rfc3339;

use super::{MAX_DURATION, Why};

pub(super) const UNKNOWN_FORMAT: Why = Why::Borrowed("it is in none of the known formats");

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// RFC 3339, a Unix time, or `10/Oct/2026:13:55:36 -0700`.
pub(super) fn time(text: &str) -> Result<Millis, Why> {
    let usual = |text: &str| {
        let time = UtcDateTime::parse(text, &Rfc3339).ok()?;
        Some(
            Millis::try_from(time.unix_timestamp()).ok()? * 1000 + Millis::from(time.millisecond()),
        )
    };
    let time = match common_as_rfc3339(text) {
        Some(text) => usual(&text),
        None => usual(text).or_else(|| calendar::parse_time(text.as_bytes())),
    };
    time.ok_or("its time cannot be read".into())
}

fn common_as_rfc3339(text: &str) -> Option<String> {
    let (day, rest) = text.split_once('/')?;
    let (month, rest) = rest.split_once('/')?;
    let (year, rest) = rest.split_once(':')?;
    let (clock, zone) = rest.split_once(' ')?;
    let (hours, minutes) = zone.split_at_checked(3)?;
    let month = 1 + MONTHS.iter().position(|name| name.eq_ignore_ascii_case(month))?;
    Some(format!("{year}-{month:02}-{day}T{clock}{hours}:{minutes}"))
}

/// Logs write `-` for a value that the request did not have.
pub(super) fn present(text: &str) -> &str {
    if text == "-" { "" } else { text }
}

/// A status, or 0 where the client left. nginx writes 499 for that.
pub(super) fn status(text: &str) -> Result<u16, Why> {
    match text.trim().trim_end_matches(".0").parse() {
        Ok(0 | 499) => Ok(0),
        Ok(status @ 100..=599) => Ok(status),
        _ if present(text).is_empty() => Ok(0),
        _ => Err("its status is not from 100 to 599".into()),
    }
}

pub(super) fn millis(text: &str) -> Option<Millis> {
    let number = text.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some((number as Millis).min(MAX_DURATION))
}

/// An IP address, less any port.
pub(super) fn address(text: &str) -> Option<String> {
    let text = text.trim();
    if text.parse::<IpAddr>().is_ok() {
        return Some(text.to_owned());
    }
    text.parse::<SocketAddr>().ok()?;
    Some(text.rsplit_once(':')?.0.trim_matches(['[', ']']).to_owned())
}
