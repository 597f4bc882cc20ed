//! Finds the counters that a request draws on.

use super::counters;
use super::flow::{Flow, Stop};
use super::limits::Mode;
use super::request_body::{BodyError, Bound};
use super::stream::Stream;
use crate::buffer_budget::Priority;
use crate::config::Route;
use crate::decision::{LimitDecision, LimitOutcome};
use crate::rate_limit::{Limit, Terms};
use crate::request::{Fault, Pattern, Reading};
use crate::store::{Action, LimitCheck, Reset};

/// A limit, on one of the routes that the request stands for.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    limit: &'a Limit,
    route: &'a Route,
    pattern: Option<&'a Pattern>,
    path: &'a [u8],
}

/// Whether a limit's counters have been found.
#[derive(PartialEq)]
enum Progress {
    Done,
    NeedsBody,
}

impl<'a, S: Stream> Flow<'a, S> {
    /// A check for each counter that the request draws on.
    pub(super) async fn find_checks(&mut self, mode: Mode) -> Result<Vec<LimitCheck<'a>>, Stop> {
        let (mut checks, mut waiting) = (Vec::new(), Vec::new());
        // Limits that go by the headers come first, so that their refusals cost no upload.
        for candidate in self.candidates() {
            if self.add_checks(&mut checks, candidate, mode)? == Progress::NeedsBody {
                waiting.push(candidate);
            }
        }
        if !waiting.is_empty() {
            Box::pin(self.add_checks_with_body(&mut checks, waiting, mode)).await?;
        }
        Ok(checks)
    }

    /// The limits of the request's own route, and then of those that it may be a spelling of.
    fn candidates(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a, S> {
        let (config, request) = (&self.engine.config, &self.request);
        let own = (self.route, request.pattern, request.head.path());
        let respelled = request.respellings.iter();
        let others =
            respelled.map(|it| (&config.routes[it.route], it.pattern.as_deref(), &it.path[..]));
        std::iter::once(own).chain(others).flat_map(|(route, pattern, path)| {
            route.limits.iter().map(move |limit| Candidate { limit, route, pattern, path })
        })
    }

    async fn add_checks_with_body(
        &mut self,
        checks: &mut Vec<LimitCheck<'a>>,
        waiting: Vec<Candidate<'a>>,
        mode: Mode,
    ) -> Result<(), Stop> {
        let is_needed = waiting.iter().any(|it| mode.action(it.limit) == Action::Spend);
        // Then the headers settle it, and nothing is held.
        let is_unreadable = self.request.unreadable_body().is_some();
        let bound = Bound::OrFail(self.route.max_body);
        let memory = if mode == Mode::ReadOnly {
            None
        } else if is_needed || is_unreadable {
            Some(self.engine.buffers.empty_reservation(Priority::Request))
        } else {
            // A limit that cannot refuse must not cause a refusal by reading the body either.
            self.optional_memory(bound)
        };
        if let Some(memory) = memory {
            self.read_body(bound, memory).await?;
        }
        let declared = self.stream.request_body().borrow().declared;
        for candidate in waiting {
            let max_bytes = self.route.max_body.min(candidate.route.max_body);
            if self.add_checks(checks, candidate, mode)? == Progress::NeedsBody
                && declared.is_some_and(|size| size > max_bytes)
            {
                let problem = self.body_problem(BodyError::TooLarge { max_bytes });
                self.cannot_count(candidate.limit, mode, problem.into())?;
            }
        }
        Ok(())
    }

    fn add_checks(
        &mut self,
        checks: &mut Vec<LimitCheck<'a>>,
        candidate: Candidate<'a>,
        mode: Mode,
    ) -> Result<Progress, Stop> {
        let Candidate { limit, route, pattern, path } = candidate;
        // A respelling does not get the larger `max_body` of the route that it matches as written.
        if !limit.body_attributes.is_empty()
            && route.index != self.route.index
            && self.request.body().is_some_and(|body| body.len() as u64 > route.max_body)
        {
            let problem = self.body_problem(BodyError::TooLarge { max_bytes: route.max_body });
            self.cannot_count(limit, mode, problem.into())?;
            return Ok(Progress::Done);
        }
        let reading = Reading::first(&self.request, pattern, path, limit);
        match counters::add(checks, limit, mode, reading) {
            Ok(()) => {}
            Err(Fault::NeedsBody) => return Ok(Progress::NeedsBody),
            Err(fault) => self.cannot_count(limit, mode, fault.into())?,
        }
        Ok(Progress::Done)
    }

    /// Refuses a request that `limit` cannot count, if it is the limit's place to.
    fn cannot_count(&mut self, limit: &'a Limit, mode: Mode, refusal: Stop) -> Result<(), Stop> {
        match mode.action(limit) {
            Action::Spend => return Err(refusal),
            Action::Shadow => {
                let outcome = LimitOutcome::ShadowRefused;
                self.limit_decisions.push(LimitDecision { limit, outcome, remaining: None });
            }
            _ => {}
        }
        Ok(())
    }

    /// A body of unknown length passes a shadow limit unread. By the time of the response, which is
    /// after the decision, its size and its trailers show whether the limit would have refused it.
    pub(super) fn count_unread_body(&self) {
        let body = self.stream.request_body().borrow();
        if body.declared.is_some() {
            return;
        }
        for Candidate { limit, route, pattern, path } in self.candidates() {
            if !limit.shadow || limit.body_attributes.is_empty() {
                continue;
            }
            let reading = Reading::first(&self.request, pattern, path, limit);
            let is_too_large = body.seen > self.route.max_body.min(route.max_body);
            if matches!(limit.applied_in(&reading), Err(Fault::NeedsBody))
                && (body.has_trailers || is_too_large)
            {
                self.engine.metrics.limit(limit, LimitOutcome::ShadowRefused);
            }
        }
    }

    /// The counters that the route's `resets` would clear. They are found now, while the request
    /// can still be read.
    pub(super) async fn find_resets(&mut self) -> Result<Vec<Reset<'a>>, Stop> {
        let mut resets = Vec::new();
        // The 2xx may come from another route's handler.
        if self.request.respellings.iter().any(|other| other.route != self.route.index) {
            return Ok(resets);
        }
        for (limit, on) in self.route.resets.iter().zip(&self.route.reset_on) {
            for identity in self.evaluate(|request| counters::cleared(limit, request)).await? {
                let mut add = |budget, terms| {
                    let counter =
                        LimitCheck::new(limit, identity.clone(), budget, terms, Action::Reset);
                    resets.push(Reset { counter, on });
                };
                add(limit.budget(limit.cost.max(1), None), Terms::None);
                // A ban of the address must not end when its owner logs in to an account of their own.
                if let Some(ban) = limit.ban.as_ref().filter(|ban| ban.by.is_none()) {
                    add(ban.budget(), Terms::Ban(ban.length));
                }
            }
        }
        Ok(resets)
    }
}
