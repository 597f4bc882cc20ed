//! Finds the rules that a request meets, and the counters that it draws on.

use std::rc::Rc;

use super::draws;
use super::flow::{Flow, Stop};
use super::limits::Mode;
use super::tally::Line;
use super::upload::Trouble;
use crate::buffer_budget::Priority;
use crate::config::{Config, Route};
use crate::metrics::LimitOutcome;
use crate::rate_limit::Limit;
use crate::request::{
    Attribute, Fault, Head, Pattern, Properties, Reading, Request, Respelling, body,
};
use crate::store::Action;

/// A request that some rule concerns.
pub struct Matched {
    pub head: Head,
    route: usize,
    pattern: Option<Rc<Pattern>>,
    respellings: Vec<Respelling>,
    body_attributes: Rc<[Rc<Attribute>]>,
}

impl Matched {
    pub fn find(config: &Config, head: Head) -> Option<Self> {
        let respellings = config.respellings(&head);
        let is_limited = respellings.iter().any(|it| !config.routes[it.route].limits.is_empty());
        let (route, pattern) = match config.route(&head) {
            Some((route, pattern)) if is_limited || route.concerns(&head) => (route, pattern),
            // A preflight, respelled from one that has a route.
            None if is_limited => (config.routes.last()?, None),
            _ => return None,
        };
        let mut body_attributes = config.body_attributes[route.index].clone();
        for more in respellings.iter().map(|it| &config.body_attributes[it.route]) {
            if !more.is_empty() {
                body_attributes = [&body_attributes[..], more].concat().into();
            }
        }
        let (route, pattern) = (route.index, pattern.cloned());
        Some(Self { head, route, pattern, respellings, body_attributes })
    }

    pub fn route<'a>(&self, config: &'a Config) -> &'a Route {
        &config.routes[self.route]
    }

    pub fn request<'a>(&'a self, config: &Config, properties: &'a dyn Properties) -> Request<'a> {
        let mut request =
            Request::new(&self.head, self.pattern.as_deref(), config.client_ip, properties);
        request.respellings = &self.respellings;
        request.body_attributes = &self.body_attributes;
        request
    }
}

/// A limit, on one of the routes that the request stands for.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    limit: &'a Limit,
    route: &'a Route,
    pattern: Option<&'a Pattern>,
    path: &'a [u8],
}

impl<'a> Flow<'a> {
    /// Fills the tally with a line for each counter that the request draws on.
    pub async fn find_lines(&mut self, mode: Mode) -> Result<(), Stop> {
        self.tally.lines.clear();
        let mut waiting = Vec::new();
        for candidate in self.candidates() {
            if !self.add_lines(candidate, mode)? {
                waiting.push(candidate);
            }
        }
        if !waiting.is_empty() {
            Box::pin(self.add_lines_with_body(waiting, mode)).await?;
        }
        self.skip_paid_lines();
        Ok(())
    }

    /// The limits of the request's own route, and then of those that it may be a spelling of.
    fn candidates(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let (worker, request) = (self.worker, &self.request);
        let own = (self.route, request.pattern, request.head.path());
        let respelled = request.respellings.iter();
        let others = respelled
            .map(|it| (&worker.config.routes[it.route], it.pattern.as_deref(), &it.path[..]));
        std::iter::once(own).chain(others).flat_map(|(route, pattern, path)| {
            route.limits.iter().map(move |limit| Candidate { limit, route, pattern, path })
        })
    }

    async fn add_lines_with_body(
        &mut self,
        waiting: Vec<Candidate<'a>>,
        mode: Mode,
    ) -> Result<(), Stop> {
        let head = self.request.head;
        let is_needed = waiting.iter().any(|it| action(it.limit, mode) == Action::Spend);
        // Then the headers settle it, and nothing is held.
        let is_unreadable = body::unreadable(&head.headers).is_some() || head.is_duplex();
        // A limit that cannot refuse must not cause a refusal by reading the body either.
        let room = match mode {
            Mode::Report => None,
            _ if is_needed || is_unreadable => {
                Some(self.worker.room.empty_reservation(Priority::Request))
            }
            _ => self.room_for_body(self.route.max_body),
        };
        if let Some(room) = room {
            self.read_body(room).await?;
        }
        let declared = self.stream.upload.borrow().declared;
        for candidate in waiting {
            let most = self.route.max_body.min(candidate.route.max_body);
            if !self.add_lines(candidate, mode)? && declared.is_some_and(|size| size > most) {
                let problem = self.troubled(Trouble::TooLarge, most);
                self.cannot_count(candidate.limit, mode, problem.into())?;
            }
        }
        Ok(())
    }

    /// False if that takes the body, which has not been read.
    fn add_lines(&mut self, candidate: Candidate<'a>, mode: Mode) -> Result<bool, Stop> {
        let Candidate { limit, route, pattern, path } = candidate;
        // A respelling does not get the larger `max_body` of the route that it matches as written.
        if !limit.body_attributes.is_empty()
            && route.index != self.route.index
            && self.request.body().is_some_and(|body| body.len() as u64 > route.max_body)
        {
            let problem = self.troubled(Trouble::TooLarge, route.max_body);
            return self.cannot_count(limit, mode, problem.into()).map(|()| true);
        }
        let reading = Reading::first(&self.request, pattern, path, limit);
        match draws::add(&mut self.tally.lines, limit, action(limit, mode), reading) {
            Ok(()) => Ok(true),
            Err(Fault::NeedsBody) => Ok(false),
            Err(fault) => self.cannot_count(limit, mode, fault.into()).map(|()| true),
        }
    }

    /// Refuses a request that `limit` cannot count, if it is the limit's place to.
    fn cannot_count(&self, limit: &Limit, mode: Mode, refusal: Stop) -> Result<(), Stop> {
        match action(limit, mode) {
            Action::Spend => return Err(refusal),
            Action::Shadow => self.worker.metrics.limit(limit, LimitOutcome::ShadowRefused),
            _ => {}
        }
        Ok(())
    }

    /// A body of unknown length passes a shadow limit unread. By the time of the response, its size
    /// and its trailers show whether the limit would have refused it.
    pub fn judge_unread_body(&self) {
        let upload = self.stream.upload.borrow();
        if upload.declared.is_some() {
            return;
        }
        for Candidate { limit, route, pattern, path } in self.candidates() {
            if !limit.shadow || limit.body_attributes.is_empty() {
                continue;
            }
            if limit.applied_in(&Reading::first(&self.request, pattern, path, limit))
                != Err(Fault::NeedsBody)
            {
                continue;
            }
            if upload.has_trailers || upload.seen > self.route.max_body.min(route.max_body) {
                self.worker.metrics.limit(limit, LimitOutcome::ShadowRefused);
            }
        }
    }

    /// Finds whose counters the route's `resets` would clear, while the request can still be read.
    pub async fn note_resets(&mut self) -> Result<(), Stop> {
        // The 2xx may come from another route's handler.
        if self.request.respellings.iter().any(|other| other.route != self.route.index) {
            return Ok(());
        }
        for limit in &self.route.resets {
            let whose = |request: &Request| draws::cleared(limit, request);
            for who in Box::pin(self.evaluate(whose)).await?? {
                let budget = limit.budget(limit.cost, None);
                self.tally.resets.push(Line::new(limit, who, budget, Action::Reset));
            }
        }
        Ok(())
    }
}

fn action(limit: &Limit, mode: Mode) -> Action {
    match mode == Mode::First || (mode == Mode::Retry && limit.count_retries) {
        true if limit.shadow => Action::Shadow,
        true => Action::Spend,
        false => Action::Peek,
    }
}
