//! `pause_on`: takes the upstream at its word when it asks for no calls for a while.

use std::time::UNIX_EPOCH;

use super::flow::Flow;
use super::stream::Stream;
use crate::Millis;
use crate::headers::{Headers, parse};

impl<S: Stream> Flow<'_, S> {
    /// Call it for the upstream's own response, before the rate-limit headers are made.
    pub(super) fn begin_pauses(&mut self, status: u16, response: &Headers) {
        if let Some(permit) = &mut self.limits
            && permit.limits().may_pause()
            && let Some(span @ 1..) = retry_after(response, || self.stream.unix_time())
        {
            permit.limits_mut().begin_pauses(status, span, self.engine.executor.coarse_now());
        }
    }
}

/// A date counts from the response's own Date, as the upstream's clock may differ from ours.
fn retry_after(response: &Headers, now: impl Fn() -> Option<Millis>) -> Option<Millis> {
    let value = response.get("retry-after")?;
    if let Some(seconds) = parse::<f64>(value) {
        return Some((seconds * 1000.0).ceil() as Millis);
    }
    Some(http_date(value)?.saturating_sub(response.get("date").and_then(http_date).or_else(now)?))
}

fn http_date(value: &[u8]) -> Option<Millis> {
    let time = std::time::SystemTime::from(parse::<httpdate::HttpDate>(value)?);
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs() * 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_seconds_or_as_a_date() {
        let read = |headers: &[(&str, &str)]| {
            retry_after(&headers.iter().copied().collect(), || Some(1_709_164_790_000))
        };
        let date = ("retry-after", "Thu, 29 Feb 2024 00:00:00 GMT");
        assert_eq!(read(&[("retry-after", " 2 ")]), Some(2000));
        assert_eq!(read(&[("retry-after", "0.25")]), Some(250));
        assert_eq!(read(&[("retry-after", "-1")]), Some(0));
        assert_eq!(read(&[date]), Some(10_000));
        assert_eq!(read(&[date, ("date", "Wed, 28 Feb 2024 23:59:57 GMT")]), Some(3000));
        assert_eq!(read(&[("retry-after", "soon")]), None);
    }
}
