//! `onceward key`: shows and mends the record of a key or a business id.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use onceward::idempotency::FirstRequest;
use onceward::operator::{Order, RecordAction, RecordAnswer, RecordOrder, RecordView, State};
use serde::Serialize;

use super::answer::Answer;
use super::caller::{Caller, Description};
use super::door::{Address, Door};
use super::records::{Candidate, Search};
use super::{fields, note};
use crate::Failure;
use crate::output::{Format, progress};

/// The time between two looks at a lease that is in its grace.
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct KeyCommand {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Shows a key's state and its first request, and never its answer
    Show(Which),
    /// Frees a key whose outcome is unknown, so that a retry runs
    Release {
        #[command(flatten)]
        which: Which,
        /// Also free a key that is done. Its operation can then run a second time
        #[arg(long)]
        force: bool,
    },
    /// Gives an unknown outcome its answer, for retries to get
    Resolve {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        answer: Answer,
    },
    /// Removes the stored answer. The key stays, so nothing runs twice
    Erase(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The idempotency key. Put -- before one that starts with a dash
    #[arg(required_unless_present = "dedupe")]
    key: Option<String>,
    /// In place of a key, the business id of the `dedupe` with this name. --with gives its parts
    #[arg(long, value_name = "NAME", conflicts_with = "key")]
    dedupe: Option<String>,
    #[command(flatten)]
    caller: Description,
    #[command(flatten)]
    door: Address,
    #[command(flatten)]
    format: Format,
}

impl KeyCommand {
    pub(crate) fn run(&self) -> Result<String, Failure> {
        let (Verb::Show(which)
        | Verb::Release { which, .. }
        | Verb::Resolve { which, .. }
        | Verb::Erase(which)) = &self.verb;
        let (door, config) = Door::open(&which.door)?;
        let caller = Caller::new(&which.caller, &config)?;
        let (search, name) = match (&which.dedupe, which.key.as_deref().unwrap_or_default()) {
            (Some(name), _) => (Search::for_business_id(name, &caller)?, format!("id of {name}")),
            (None, key) => (Search::for_key(key, &caller)?, format!("key {key}")),
        };
        let records = Records {
            door,
            subject: name + &caller.label(),
            is_business_id: which.dedupe.is_some(),
        };
        let view = match (&self.verb, records.find(&search)?) {
            (Verb::Show(_), found) => found.map(|(_, view)| view),
            (_, None) => return Err(refusal(None)),
            (verb, Some((record, view))) => records.change(verb, &record, view)?,
        };
        Ok(which.format.print(&Shown::of(view.as_ref()), Shown::table))
    }
}

/// The door, for the records of one key or id.
struct Records {
    door: Door,
    subject: String,
    is_business_id: bool,
}

impl Records {
    fn find<'a>(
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
    fn change(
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
fn refusal(state: Option<State>) -> Failure {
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

#[derive(Serialize)]
struct Shown {
    state: &'static str,
    first_seen: Option<String>,
    first_request_id: Option<String>,
    status: Option<u16>,
    answer_stored: bool,
    expires: Option<String>,
}

impl Shown {
    fn of(view: Option<&RecordView>) -> Self {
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

    fn table(&self) -> String {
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
