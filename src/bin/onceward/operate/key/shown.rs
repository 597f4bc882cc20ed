//! A record as `onceward key` prints it.

use std::time::{Duration, SystemTime};

use onceward::idempotency::FirstRequest;
use onceward::operator::{RecordView, State};
use serde::Serialize;

use crate::operate::fields;

#[derive(Serialize)]
pub(super) struct Shown {
    state: &'static str,
    first_seen: Option<String>,
    first_request_id: Option<String>,
    status: Option<u16>,
    answer_stored: bool,
    expires: Option<String>,
}

impl Shown {
    pub(super) fn of(view: Option<&RecordView>) -> Self {
        let (state, status, answer_stored) = match view.map(|view| view.state) {
            None => ("free", None, false),
            Some(State::Running) => ("running", None, false),
            Some(State::Lapsed | State::Unknown) => ("unknown", None, false),
            Some(State::Done { status, has_response }) => ("done", Some(status), has_response),
        };
        let first = view.and_then(|view| view.first.as_ref()).map(FirstRequest::shown);
        let (seen, request_id) = first.map(|it| (it.time, it.request_id)).unzip();
        let expiry = |view: &RecordView| SystemTime::now() + Duration::from_millis(view.expires_in);
        Self {
            state,
            first_seen: seen.filter(|text| !text.is_empty()),
            first_request_id: request_id.filter(|text| !text.is_empty()),
            status,
            answer_stored,
            expires: view.map(|view| humantime::format_rfc3339_seconds(expiry(view)).to_string()),
        }
    }

    pub(super) fn table(&self) -> String {
        let answer = if self.answer_stored { "stored" } else { "not stored" };
        fields([
            ("state", Some(self.state.to_owned())),
            ("first_seen", self.first_seen.clone()),
            ("first_request_id", self.first_request_id.clone()),
            ("status", self.status.map(|status| status.to_string())),
            ("answer", self.status.map(|_| answer.to_owned())),
            ("expires", self.expires.clone()),
        ])
    }
}
