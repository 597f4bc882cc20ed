//! Plays requests through the engine, in virtual time.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;
use std::sync::Arc;

use onceward::config::spec::Spec;
use onceward::config::{Config, Route};
use onceward::driver::memory::{Decision, Draw, Exchange, Frame};
use onceward::policy::is_success;
use onceward::rate_limit::Limit;
use onceward::request::Head;
use onceward::{Millis, Reason};

use super::demand::Use;
use super::log::{Entry, MAX_DURATION, Origin};
use super::needs::{Effect, Rule};
use super::request::{Line, Request, Setting, stated_use};
use super::rules::{LEASE, Rules, View};
use super::tally::{CallerId, Tally};
use super::upstream::{Answer, UNSEEN};
use super::verdict::{Verdict, is_retry};

/// Ticks cost more than requests do. So there is one for this many requests, to free memory,
const REQUESTS_PER_TICK: u64 = 4096;
/// and one this often while a request may hold a lease.
const RENEWAL: Millis = LEASE / 4;

pub(super) struct Player<'a> {
    pub tally: Tally,
    /// For the caller to take, in the order in which they were reached.
    pub verdicts: Vec<Verdict<'a>>,
    config: &'a Config,
    setting: Setting<'a>,
    /// By serial number. They come before the workers, so that they are dropped first.
    flights: BTreeMap<u64, Flight<'a>>,
    rules: Rules<'a>,
    ends: BinaryHeap<Reverse<(Millis, u64)>>,
    /// The flights that have waited, and now have their decision.
    decided: Rc<RefCell<Vec<u64>>>,
    serial: u64,
    renew_at: Millis,
    /// For each route, how long the upstream took when it last answered.
    usual_durations: Vec<Millis>,
}

/// A request that has begun and not ended.
struct Flight<'a> {
    exchange: Exchange,
    entry: Arc<Entry>,
    route: Option<&'a Route>,
    answer: Answer,
    callers: Vec<CallerId>,
    /// How the filter answered it as a retry when it was recorded, if the line lacks its key.
    retry: Option<&'static str>,
}

impl<'a> Player<'a> {
    pub(super) fn new(setting: Setting<'a>, spec: Spec) -> Self {
        let Setting { config, needs, .. } = setting;
        Self {
            tally: Tally::new(config),
            verdicts: Vec::new(),
            config,
            setting,
            flights: BTreeMap::new(),
            rules: Rules::new(spec, needs),
            ends: BinaryHeap::new(),
            decided: Rc::default(),
            serial: 0,
            renew_at: 0,
            usual_durations: vec![0; config.routes.len()],
        }
    }

    pub(super) fn views(&self) -> &[View] {
        &self.rules.views
    }

    /// Requests must come in the order of their starts.
    pub(super) fn play(&mut self, request: Request) {
        let start = request.entry.start;
        self.advance_to(start);
        if let Some(verdict) = Verdict::unplayed(&request.entry) {
            return self.verdicts.push(verdict);
        }
        self.serial += 1;
        if self.serial.is_multiple_of(REQUESTS_PER_TICK) {
            self.tick();
        }
        if self.flights.is_empty() {
            self.renew_at = start + RENEWAL;
        }
        let (id, (flight, decision)) = (self.serial, self.begin(request));
        if flight.answer.is_abandoned() {
            self.ends.push(Reverse((start + flight.answer.duration, id)));
        }
        // A request that no rule concerns goes on with no decision.
        if decision.is_some() || !flight.exchange.take_for_upstream().is_empty() {
            self.judge(id, flight, decision);
        } else {
            let decided = self.decided.clone();
            flight.exchange.when_decided(move || decided.borrow_mut().push(id));
            self.flights.insert(id, flight);
        }
        self.take_decisions();
    }

    /// Lets every request end.
    pub(super) fn finish(&mut self) {
        self.advance_to(self.rules.proxy.now() + 2 * MAX_DURATION);
    }

    /// Returns the decision too, if that came at once.
    fn begin(&mut self, request: Request) -> (Flight<'a>, Option<Decision>) {
        let Request { entry, knowledge, head, properties, route, draws } = request;
        let view = self.rules.view_of(&knowledge);
        let body = entry.body.as_deref().unwrap_or_default();
        let route = route.map(|index| &self.config.routes[index]);
        let retry = route.and_then(|route| self.count_line(view, route, &head, &entry));
        let mut answer = self.answer(&entry, route);
        let worker = self.rules.worker(view, retry.is_some());
        let exchange = worker.begin(head.headers, body.is_empty(), properties);
        if !body.is_empty() {
            exchange.send_from_client(Frame::Data { bytes: body.to_vec(), is_last: true });
        }

        let decision = exchange.decision();
        let outcome = decision.as_ref().and_then(|decision| decision.outcome);
        let is_retry = retry.is_some() || outcome.is_some_and(|it| is_retry(it.label()));
        let mut callers = Vec::new();
        for draw in draws {
            let effect = self.rules.views[view].effects.get(&Rule::Limit(draw.limit));
            let is_charged = !is_retry || self.config.limits[draw.limit].count_retries;
            if is_charged && effect != Some(&Effect::LeftOut) {
                callers.extend(self.measure(draw, &entry, route, &mut answer));
            }
        }
        (Flight { exchange, entry, route, answer, callers, retry }, decision)
    }

    /// Counts a line in its view. Returns its recorded outcome if only that shows it to be a retry.
    fn count_line(
        &mut self,
        view: usize,
        route: &Route,
        head: &Head,
        entry: &Entry,
    ) -> Option<&'static str> {
        let view = &mut self.rules.views[view];
        let has_key = route.idempotency.as_ref().is_some_and(|rule| rule.covers(head));
        let has_id = route.dedupe.as_ref().is_some_and(|rule| rule.covers(head));
        *view.lines.entry((route.index, has_key || has_id)).or_default() += 1;
        let is_blind = (has_key && view.effects.contains_key(&Rule::Idempotency(route.index)))
            || (has_id && view.effects.contains_key(&Rule::Dedupe(route.index)));
        let outcome = match (entry.response.origin, entry.response.status?) {
            (Origin::Filter(outcome), _) => outcome,
            (Origin::Proxy, 200..=399) => "replayed",
            (Origin::Proxy, 400) => Reason::KeyMissing.code(),
            (Origin::Proxy, 409) => Reason::InProgress.code(),
            (Origin::Proxy, 410) => Reason::OutcomeUnknown.code(),
            (Origin::Proxy, 422) => Reason::KeyReused.code(),
            _ => return None,
        };
        let is_required = route.idempotency.as_ref().is_some_and(|rule| rule.required);
        let still_holds = is_required || outcome != Reason::KeyMissing.code();
        (is_blind && is_retry(outcome) && still_holds).then_some(outcome)
    }

    fn answer(&mut self, entry: &Entry, route: Option<&Route>) -> Answer {
        let Some(route) = route else { return Answer::of(entry, 0) };
        let answer = Answer::of(entry, self.usual_durations[route.index]);
        if entry.response.origin == Origin::Upstream && !answer.is_abandoned() {
            self.usual_durations[route.index] = answer.duration;
        }
        answer
    }

    /// Adds to a caller's demand what the request would come to, were it allowed.
    fn measure(
        &mut self,
        draw: Draw,
        entry: &Entry,
        route: Option<&Route>,
        answer: &mut Answer,
    ) -> Option<CallerId> {
        let limit = &self.config.limits[draw.limit];
        if let Some(reset) = draw.reset {
            if route?.reset_on[reset].contains(answer.status) {
                self.tally.reset(limit, &draw.caller);
            }
            return None;
        }
        let mut units = draw.units;
        if draw.is_settled && !answer.is_abandoned() {
            let name = self.setting.needs.settled_by[limit.index].as_deref();
            let stated = name.and_then(|name| stated_use(entry, self.setting.assumed, name));
            units = match answer.report_use(limit, stated) {
                Some(used) => used,
                None if is_success(answer.status) => units.max(limit.cost),
                None => units,
            };
        }
        if limit.refund_on.contains(answer.status) {
            units = 0;
        }
        let (at, duration) = (entry.start, answer.duration);
        let caller = self.tally.caller(limit, &draw.caller, || Line::read(entry, self.setting).0);
        self.tally.demand(caller).add(limit, Use { at, duration, units, anchor: draw.anchor });
        Some(caller)
    }

    /// Gives a flight its verdict, and keeps it if the upstream is to answer it.
    fn judge(&mut self, id: u64, flight: Flight<'a>, decision: Option<Decision>) {
        let now = self.rules.proxy.now();
        let outcome = match decision.as_ref().map(|decision| decision.outcome) {
            None => "allowed",
            Some(None) => "client-left",
            Some(Some(outcome)) => outcome.label(),
        };
        let is_sent = outcome == "allowed";
        let status = match flight.exchange.take_for_client().first() {
            Some(Frame::Headers { headers, .. }) => headers.status(),
            _ if !is_sent => 0,
            _ if flight.retry.is_some() => flight.entry.response.status.unwrap_or(0),
            _ => flight.answer.status,
        };
        let verdict = Verdict {
            route: flight.route.map(|route| route.name.as_str()),
            outcome: if is_sent { flight.retry.unwrap_or(outcome) } else { outcome },
            status: Some(status).filter(|status| ![0, UNSEEN].contains(status)),
            delay: now - flight.entry.start,
            limits: decision.map(|decision| decision.limits).unwrap_or_default(),
            entry: flight.entry.clone(),
        };
        self.tally.add_limits(&verdict, &flight.callers);
        let mut charged = verdict.limits.iter().map(|it| &self.config.limits[it.index]);
        let awaits_answer = flight.route.is_some_and(|it| it.is_keyed() || !it.resets.is_empty())
            || charged.any(|limit| depends_on_answer(limit));
        self.verdicts.push(verdict);
        // Any other request can end now, as a hang-up leaves its charge as it is.
        if is_sent && awaits_answer {
            if !flight.answer.is_abandoned() {
                self.ends.push(Reverse((flight.answer.end(flight.entry.start, now), id)));
            }
            self.flights.insert(id, flight);
        }
    }

    fn take_decisions(&mut self) {
        while !self.decided.borrow().is_empty() {
            for id in self.decided.take() {
                if let Some(flight) = self.flights.remove(&id) {
                    let decision = flight.exchange.decision();
                    self.judge(id, flight, decision);
                }
            }
        }
    }

    /// Ends come before the starts of the same millisecond, as a client's next request follows
    /// its last.
    fn advance_to(&mut self, time: Millis) {
        loop {
            let end = self.ends.peek().map_or(Millis::MAX, |Reverse((end, _))| *end);
            let renewal = if self.flights.is_empty() { Millis::MAX } else { self.renew_at };
            let stop = time.min(end).min(renewal);
            if self.rules.proxy.skip_to(stop) {
                self.take_decisions();
            } else if end == stop {
                self.end_next();
            } else if renewal == stop {
                self.tick();
            } else {
                return;
            }
        }
    }

    fn end_next(&mut self) {
        let Some(Reverse((_, id))) = self.ends.pop() else { return };
        if let Some(Flight { exchange, answer, .. }) = self.flights.get_mut(&id) {
            answer.play(exchange);
        }
        // A client that leaves while it waits gets its verdict only now.
        self.take_decisions();
        self.flights.remove(&id);
    }

    fn tick(&mut self) {
        self.renew_at = self.rules.proxy.now() + RENEWAL;
        self.rules.tick();
        self.take_decisions();
    }
}

fn depends_on_answer(limit: &Limit) -> bool {
    limit.gives_back() || !limit.pause_on.is_empty()
}
