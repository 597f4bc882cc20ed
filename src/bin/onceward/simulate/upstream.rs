//! Plays the upstream: it answers a request as its line says that it was answered.

use onceward::driver::memory::{Exchange, Frame, UpstreamFailure};
use onceward::rate_limit::{Limit, Usage};
use onceward::{Headers, Millis, usage};
use serde_json::json;

use super::log::{Entry, Origin};

/// For a request that the upstream never saw when it was recorded. No list in a config can have
/// this status, so the charge stands and nothing is reset.
pub(super) const UNSEEN: u16 = 600;

pub(super) struct Answer {
    /// 0 if the client leaves first.
    pub status: u16,
    /// From the request's start, if no limit delays it.
    pub duration: Millis,
    /// From when it is sent on, if that makes it end later.
    service_time: Millis,
    is_unreachable: bool,
    headers: Headers,
    body: Vec<u8>,
}

impl Answer {
    /// `usual_duration` is for a request that the upstream never saw.
    pub(super) fn of(entry: &Entry, usual_duration: Millis) -> Self {
        let response = &entry.response;
        let (status, duration) = match response.origin {
            Origin::Filter(_) => (UNSEEN, usual_duration),
            _ => (response.status.unwrap_or(200), response.duration.unwrap_or(0)),
        };
        let mut headers = Headers::default();
        headers.extend(response.headers.iter().filter(|(_, value)| !value.is_empty()));
        Self {
            status,
            duration,
            // The duration may have a delay of the recorded run in it.
            service_time: response.service_time.unwrap_or(duration).min(duration),
            is_unreachable: response.origin == Origin::NoConnection && status == 503,
            headers,
            body: Vec::new(),
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.status == 0
    }

    pub(super) fn end(&self, start: Millis, sent: Millis) -> Millis {
        (start + self.duration).max(sent + self.service_time)
    }

    /// Puts the `stated` use where `limit` looks for it. Returns the use that it will find.
    pub(super) fn report_use(&mut self, limit: &Limit, stated: Option<&str>) -> Option<u64> {
        let Some(units) = stated.and_then(|text| usage::units(text.as_bytes())) else {
            return limit.usage().iter().find_map(|usage| match usage {
                Usage::Header(name) => usage::units(self.headers.get(name)?),
                Usage::Body(_) => None,
            });
        };
        match limit.usage().first()? {
            Usage::Header(name) => self.headers.push(name, units.to_string()),
            // The filter reads any number of JSON documents from one body.
            Usage::Body(pointer) => {
                let mut document = json!(units);
                for name in pointer.to_string()[1..].rsplit('/') {
                    document = json!({ name.replace("~1", "/").replace("~0", "~"): document });
                }
                self.body.extend(format!("{document}\n").bytes());
            }
        }
        Some(units)
    }

    pub(super) fn play(&mut self, exchange: &Exchange) {
        let (mut headers, bytes) =
            (std::mem::take(&mut self.headers), std::mem::take(&mut self.body));
        if self.is_unreachable {
            return exchange.fail_upstream(UpstreamFailure::Unreachable);
        }
        if self.is_abandoned() {
            exchange.hang_up();
        }
        // A detached call outlives its client, and the log does not say how it ended.
        let status = if self.is_abandoned() { 200 } else { self.status };
        headers.push(":status", itoa::Buffer::new().format(status));
        if bytes.is_empty() {
            return exchange.send_from_upstream(Frame::Headers { headers, is_last: true });
        }
        headers.push("content-type", "application/json");
        exchange.send_from_upstream(Frame::Headers { headers, is_last: false });
        exchange.send_from_upstream(Frame::Data { bytes, is_last: true });
    }
}
