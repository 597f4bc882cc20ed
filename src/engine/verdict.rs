//! `upstream_decides`: the upstream overrules the status lists for a key.

use super::flow::Flow;
use super::stream::Stream;
use crate::headers::Headers;
use crate::idempotency::{Ending, Fate, Kind};
use crate::store::ClaimPermit;

impl<S: Stream> Flow<'_, S> {
    /// Notes what a response asks for, and takes that header out. Returns whether there was one.
    pub(super) fn take_verdict(&mut self, response: &mut Headers) -> bool {
        if !self.upstream_decides() || !response.has(Fate::HEADER) {
            return false;
        }
        self.verdict = Fate::asked_in(response);
        *response = response.without(|name| name == Fate::HEADER);
        true
    }

    pub(super) fn upstream_decides(&self) -> bool {
        self.route.idempotency.as_ref().is_some_and(|rule| rule.upstream_decides)
    }

    /// What an ending does to one claim.
    pub(super) fn fate(&self, claim: &ClaimPermit, ending: Ending) -> Fate {
        match (self.verdict, ending, claim.kind()) {
            (Some(fate), Ending::Answered { .. }, Kind::Key) => fate,
            _ => ending.fate(claim.policy),
        }
    }
}
