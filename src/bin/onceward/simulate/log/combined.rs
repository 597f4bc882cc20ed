//! The common and combined formats of nginx and Apache, and nginx's `main`.

use super::fields::{self, UNKNOWN_FORMAT};
use super::{Entry, Why};

/// `ADDRESS - USER [TIME] "REQUEST" STATUS BYTES "REFERER" "USER-AGENT" "X-FORWARDED-FOR"`
pub(super) fn parse(line: &str) -> Result<Entry, Why> {
    let end_of_time = memchr::memmem::find(line.as_bytes(), b"] \"").ok_or(UNKNOWN_FORMAT)?;
    let (client, time) = line[..end_of_time].rsplit_once('[').ok_or(UNKNOWN_FORMAT)?;
    let (request, rest) = quoted(&line[end_of_time + 1..]).ok_or(UNKNOWN_FORMAT)?;
    let mut words = request.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
    let method = str::from_utf8(words.next().unwrap_or_default()).unwrap_or_default();
    let mut entry = Entry::new(method, words.next().unwrap_or_default())?;
    (entry.start, entry.lacks_milliseconds) = (fields::time(time)?, !time.contains('.'));

    let mut words = rest.trim_start().splitn(3, ' ');
    entry.response.status = Some(fields::status(words.next().unwrap_or_default())?);
    let mut rest = words.nth(1).unwrap_or_default();
    for name in ["referer", "user-agent", "x-forwarded-for"] {
        let Some((value, after)) = quoted(rest) else { break };
        let value = if value == b"-" { &[][..] } else { &value };
        // Other formats have another field in the third place.
        if name != "x-forwarded-for" || value.is_empty() || ends_in_address(value) {
            entry.headers.push(name, value);
        }
        rest = after;
    }

    // Apache's vhost_combined has the host before the address.
    let mut words = client.split(' ');
    let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    entry.peer = fields::address(second);
    if entry.peer.is_none() {
        entry.peer = fields::address(first);
    } else if !entry.headers.has(":authority") {
        entry.headers.push(":authority", first);
    }
    entry.is_peer_unlisted = true;
    Ok(entry)
}

fn ends_in_address(list: &[u8]) -> bool {
    String::from_utf8_lossy(list).rsplit(',').next().and_then(fields::address).is_some()
}

/// The quoted field that `text` begins with, and what follows it. nginx writes `\x22` for a quote,
/// and Apache `\"`.
fn quoted(text: &str) -> Option<(Vec<u8>, &str)> {
    let mut rest = text.trim_start().strip_prefix('"')?;
    let mut value = Vec::new();
    loop {
        let at = memchr::memchr2(b'"', b'\\', rest.as_bytes())?;
        value.extend_from_slice(&rest.as_bytes()[..at]);
        let (byte, length) = match &rest.as_bytes()[at..] {
            [b'"', ..] => return Some((value, &rest[at + 1..])),
            [_, b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (u8::from_str_radix(&rest[at + 2..at + 4], 16).ok()?, 4)
            }
            [_, b't', ..] => (b'\t', 2),
            [_, escaped @ (b'"' | b'\\'), ..] => (*escaped, 2),
            _ => (b'\\', 1),
        };
        value.push(byte);
        rest = &rest[at + length..];
    }
}
