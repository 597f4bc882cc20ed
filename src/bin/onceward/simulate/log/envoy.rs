//! Envoy's text formats: its default, Istio's default, and the one that `render` writes.

use super::fields::{self, UNKNOWN_FORMAT, present};
use super::{Entry, Record, Why};

/// `[TIME] "METHOD PATH PROTOCOL" STATUS FLAGS RECEIVED SENT DURATION SERVICE-TIME
/// "X-FORWARDED-FOR" "USER-AGENT" "X-REQUEST-ID" "AUTHORITY" "UPSTREAM"`
///
/// Istio has `DETAILS TERMINATION "FAILURE"` after the flags, and at the end
/// `CLUSTER UPSTREAM-LOCAL LOCAL PEER SERVER-NAME ROUTE`. Envoy escapes no quote in any field.
pub(super) fn parse(line: &str) -> Result<Entry, Why> {
    let (line, record) = Record::split_off(line);
    let (time, rest) = line[1..].split_once(']').ok_or(UNKNOWN_FORMAT)?;
    let rest = rest.strip_prefix(" \"").ok_or(UNKNOWN_FORMAT)?;
    let ([method, path, _, status, flags], rest) = words(rest).ok_or(UNKNOWN_FORMAT)?;
    let mut entry = Entry::new(present(method), path.as_bytes())?;
    (entry.start, entry.record) = (fields::time(time)?, record);
    entry.response.status = Some(fields::status(status)?);

    let (duration, service_time, rest_of_line) = times(rest).ok_or(UNKNOWN_FORMAT)?;
    entry.response.duration = fields::millis(duration);
    entry.response.service_time = fields::millis(service_time);
    let (quoted, tail) = rest_of_line.rsplit_once('"').ok_or(UNKNOWN_FORMAT)?;
    let quoted: Vec<_> = quoted.split("\" \"").collect();
    // There are more if the user agent has quotes, or if the format has been extended.
    let is_upstream = |field: &&str| *field == "-" || fields::address(field).is_some();
    let more = match quoted.len() {
        ..5 => return Err(UNKNOWN_FORMAT),
        5 => 0,
        _ => quoted[4..].iter().position(is_upstream).unwrap_or(0),
    };
    entry.headers.extend([
        ("x-forwarded-for", present(quoted[0])),
        ("user-agent", present(&quoted[1..2 + more].join("\" \""))),
        ("x-request-id", present(quoted[2 + more])),
        (":authority", present(quoted[3 + more])),
    ]);

    let details = rest.split(' ').next().filter(|word| !word.starts_with(|c: char| c.is_numeric()));
    if details.is_some() {
        entry.peer = tail.split_ascii_whitespace().nth(3).and_then(fields::address);
    }
    // A router may be told to leave out the upstream's time.
    let has_upstream = quoted[4 + more] != "-";
    entry.add_envoy_facts(details.or(has_upstream.then_some("via_upstream")), flags);
    Ok(entry)
}

/// The duration, the service time, and all that follows the next quote. They are the last two of
/// four numbers before it.
fn times(text: &str) -> Option<(&str, &str, &str)> {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_digit());
    text.match_indices('"').find_map(|(at, _)| {
        let mut before = text[..at].strip_suffix(' ')?.rsplit(' ');
        let (service_time, duration) = (before.next()?, before.next()?);
        let fits = [before.next()?, before.next()?].into_iter().all(is_number)
            && (is_number(duration) || duration == "-");
        fits.then(|| (duration, service_time, &text[at + 1..]))
    })
}

/// `TIME METHOD PATH STATUS DETAILS DURATIONms PEER X-REQUEST-ID RECORD`. It may end after `ms`.
pub(super) fn parse_rendered(line: &str) -> Result<Entry, Why> {
    let (line, record) = Record::split_off(line);
    let ([time, method, path, status, details], rest) = words(line).ok_or(UNKNOWN_FORMAT)?;
    let mut rest = rest.split(' ');
    let duration = rest.next().and_then(|word| word.strip_suffix("ms")).ok_or(UNKNOWN_FORMAT)?;
    let mut entry = Entry::new(present(method), path.as_bytes())?;
    (entry.start, entry.record, entry.lacks_query) = (fields::time(time)?, record, true);
    entry.response.status = Some(fields::status(status)?);
    entry.response.duration = fields::millis(duration);
    entry.peer = rest.next().and_then(fields::address);
    entry.headers.extend(rest.next().map(|id| ("x-request-id", present(id))));
    entry.add_envoy_facts(Some(details), "");
    Ok(entry)
}

/// The first `N` words, and the rest.
fn words<const N: usize>(mut text: &str) -> Option<([&str; N], &str)> {
    let mut words = [""; N];
    for word in &mut words {
        (*word, text) = text.split_once(' ')?;
    }
    Some((words, text))
}
