//! Reads and changes the records of one key or business id, through the door.

use std::thread::sleep;
use std::time::{Duration, Instant};

use onceward::operator::{Order, RecordAction, RecordAnswer, RecordOrder, RecordView, State};

use super::Verb;
use super::answer::Answer;
use super::search::{Candidate, Search};
use crate::Failure;
use crate::operate::door::Door;
use crate::operate::note;
use crate::output::progress;

/// The time between two looks at a lease that is in its grace.
const POLL: Duration = Duration::from_millis(200);

/// The door, for the records of one key or id.
pub(super) struct Records {
    pub door: Door,
    /// How the door's log is to name them.
    pub subject: String,
    pub is_business_id: bool,
}

impl Records {
    pub(super) fn find<'a>(
        &self,
        search: &Search<'a>,
    ) -> Result<Option<(Candidate<'a>, RecordView)>, Failure> {
        let mut found: Vec<(Candidate, RecordView)> = Vec::new();
        for candidate in &search.candidates {
            // A request that finds the record in its own proxy does not look in Redis either.
            if found.iter().all(|(other, _)| other.id != candidate.id)
                && let Some(view) = self.order(candidate, 0, RecordAction::Show)?.record
            {
                found.push((*candidate, view));
            }
        }
        if found.len() > 1 {
            let routes: Vec<_> = found.iter().map(|(it, _)| &it.route.name).collect();
            let why = format!("the routes {routes:?} each have this key; pick one with --request");
            return Err(Failure::Usage(why));
        }
        if found.is_empty() {
            search
                .gaps
                .iter()
                .for_each(|gap| note(&format!("some routes were not searched: {gap}")));
        }
        Ok(found.pop())
    }

    /// Returns the record as the change has left it.
    pub(super) fn change(
        &self,
        verb: &Verb,
        record: &Candidate,
        seen: RecordView,
    ) -> Result<Option<RecordView>, Failure> {
        let is_done = matches!(seen.state, State::Done { .. });
        let stored;
        let action = match verb {
            Verb::Show(_) => RecordAction::Show,
            Verb::Release { force, .. } => RecordAction::Release { was_done: *force && is_done },
            Verb::Erase(_) => RecordAction::Erase,
            Verb::Resolve { answer: Answer { status: 300.., .. }, .. } if self.is_business_id => {
                return Err(Failure::Usage(
                    "only a 2xx binds a business id; release it instead".into(),
                ));
            }
            Verb::Resolve { answer, .. } => {
                let cookies = match &record.route.idempotency {
                    Some(rule) if !self.is_business_id => &rule.replay_cookies[..],
                    _ => &[],
                };
                stored = answer.stored(record.policy.max_response, cookies)?;
                let response = &stored.0;
                RecordAction::Resolve { ttl: record.policy.ttl, status: answer.status, response }
            }
        };
        if seen.state == State::Lapsed && !matches!(action, RecordAction::Erase) {
            self.await_grace(record)?;
        }
        // The store decides whether the action fits, since the record may have changed by now.
        let RecordAnswer { is_changed, record: view } = self.order(record, seen.owner, action)?;
        if !is_changed {
            return Err(match &view {
                Some(view) if view.owner != seen.owner => Failure::Refused(
                    "error: another request has just taken it; look at it again".to_owned(),
                ),
                view => refusal(view.as_ref().map(|view| view.state)),
            });
        }
        if seen.state == State::Lapsed && matches!(action, RecordAction::Release { .. }) {
            note(
                "its proxy has stopped; if that is only frozen, it may still send the first request",
            );
        }
        self.add_notes(action, record, view.as_ref());
        Ok(view)
    }

    /// The proxy that runs the operation may be alive, so it gets what a retry would give it.
    fn await_grace(&self, record: &Candidate) -> Result<(), Failure> {
        let _spinner = progress("Its lease has lapsed. Waiting for its proxy to renew it", None);
        let lease = record.policy.lease;
        let deadline = Instant::now() + 2 * Duration::from_millis(lease) + POLL;
        while Instant::now() < deadline {
            match self.order(record, 0, RecordAction::Grace { lease })?.record {
                Some(RecordView { state: State::Lapsed, .. }) => sleep(POLL),
                _ => break,
            }
        }
        Ok(())
    }

    fn add_notes(&self, action: RecordAction, record: &Candidate, view: Option<&RecordView>) {
        let is_dropped =
            |it: &RecordView| matches!(it.state, State::Done { has_response: false, .. });
        if matches!(action, RecordAction::Resolve { .. }) && view.is_some_and(is_dropped) {
            note("the store had no room for the answer, so retries get only its status, in a 410");
        }
        if let Some(rule) = &record.route.dedupe
            && !self.is_business_id
        {
            note(&format!("the business id has a record of its own; see --dedupe {:?}", rule.name));
        }
    }

    fn order(
        &self,
        record: &Candidate,
        owner: u64,
        action: RecordAction,
    ) -> Result<RecordAnswer, Failure> {
        let (Self { subject, is_business_id, .. }, Candidate { id, is_local, .. }) =
            (self, *record);
        let is_business_id = *is_business_id;
        self.door.ask(&Order::Record(RecordOrder {
            subject,
            id,
            is_business_id,
            is_local,
            owner,
            action,
        }))
    }
}

/// Why a record in this state was left alone.
pub(super) fn refusal(state: Option<State>) -> Failure {
    let why = match state {
        None => "it is free: it was never used by this caller, was released, or has expired",
        Some(State::Running | State::Lapsed) => "it is running; wait for its first request to end",
        Some(State::Unknown) => {
            "its outcome is unknown, so it has no answer; resolve or release it"
        }
        Some(State::Done { .. }) => {
            "it is done, so its operation has run; only `release --force` lets it run again"
        }
    };
    Failure::Refused(format!("error: nothing was changed, because {why}"))
}
