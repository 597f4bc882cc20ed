//! One request's way through the filter, the latch and the router, and its response's way back.

use std::cell::RefMut;
use std::mem::take;
use std::rc::Rc;

use onceward::Millis;
use onceward::driver::proxy_wasm::{Exchange, Message, Next, Side};
use onceward::headers::Headers;
use onceward::reply::Reply;

use super::host::{Callback, Root};
use super::plan::Piece;
use super::relay::Relay;
use super::world::World;
use super::{Failure, Framing, Grpc, Transfer, Trip};

/// Envoy Gateway's, the smallest in use.
const BUFFER_LIMIT: usize = 32 << 10;

#[derive(Default)]
pub struct Stream {
    pub latch: Latch,
    pub relay: Relay,
    /// The request's headers as they left the filter.
    pub sent: Headers,
    /// How many times the router has tried.
    pub attempts: u64,
    pub is_connected: bool,
    pub may_retry: bool,
    pub has_replied: bool,
    pub is_done: bool,
    pub root: Option<Rc<Root>>,
    exchange: Option<Rc<Exchange>>,
    lanes: [Lane; 2],
    /// The request's body as it left the filter, and whether it has ended.
    passed: (Vec<u8>, bool),
}

/// One direction, at the filter.
#[derive(Default)]
pub struct Lane {
    pub gate: Gate,
    pub headers: Headers,
    pub chunk: Vec<u8>,
    /// What came while the headers were paused. The filter hears nothing of it until they resume.
    waiting: Vec<Piece>,
    has_ended: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    #[default]
    Unused,
    AtHeaders,
    HeadersPaused,
    BodyPaused,
    Open,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Latch {
    #[default]
    Unmarked,
    /// With no latch to take it, it stays so and goes upstream as an OPTIONS.
    Marked,
    Holding,
    Released,
}

impl Trip {
    pub(super) fn lane(&self, side: Side) -> RefMut<'_, Lane> {
        RefMut::map(self.stream.borrow_mut(), |stream| &mut stream.lanes[side as usize])
    }

    /// Whether nothing more of this side reaches the filter, or leaves it.
    fn is_stopped(&self, side: Side) -> bool {
        let stream = self.stream.borrow();
        let is_local = stream.has_replied
            || !matches!(self.story().response.details, "" | "via_upstream" | "options");
        stream.is_done || (side == Side::Request && is_local)
    }

    fn is_answered(&self) -> bool {
        self.stream.borrow().has_replied || self.lane(Side::Response).gate != Gate::Unused
    }
}

/// The client's side.
impl World {
    /// Schedules something for a stream, should it live that long.
    pub(super) fn later(
        &self,
        trip: &Rc<Trip>,
        delay: Millis,
        action: impl FnOnce(&Self, &Rc<Trip>) + 'static,
    ) {
        let trip = trip.clone();
        self.after(delay, trip.thread, move |world| {
            if !trip.stream.borrow().is_done {
                action(world, &trip);
            }
        });
    }

    pub(super) fn arrive(&self, trip: &Rc<Trip>) {
        let (plan, (root, _)) = (&trip.plan, self.root_of(trip.thread));
        root.streams.set(root.streams.get() + 1);
        trip.stream.borrow_mut().root = Some(root);
        trip.note().arrived = self.moment();
        let mut headers = plan.headers.clone();
        headers.push("x-trip", trip.id.to_string());
        if plan.upload.has_length() {
            headers.push("content-length", plan.body.len().to_string());
        }
        let pieces = plan.upload.pieces(&plan.body);
        self.transmit(trip, Side::Request, headers, pieces);
        plan.leaves.inspect(|delay| self.later(trip, *delay, Self::close));
        plan.timeout.inspect(|delay| {
            self.later(trip, *delay, |world, trip| world.fail(trip, 504, "response_timeout"));
        });
    }

    fn receive(&self, trip: &Rc<Trip>, bytes: &[u8], is_last: bool) {
        let mut story = trip.note();
        let response = &mut story.response;
        response.body.extend_from_slice(bytes);
        let (length, size) = (response.headers.content_length(), response.body.len() as u64);
        assert!(length.is_none_or(|it| size == it || (size < it && !is_last)), "a wrong length");
        response.is_whole = is_last || length == Some(size);
        if response.is_whole {
            story.ended.get_or_insert(self.moment());
        }
        drop(story);
        if is_last {
            self.close(trip);
        }
    }

    pub(super) fn close(&self, trip: &Rc<Trip>) {
        trip.note().ended.get_or_insert(self.moment());
        self.tell(trip, Callback::Other(trip.id), |exchange| {
            exchange.on_done();
            Next::Continue
        });
        let old = trip.stream.replace(Stream { is_done: true, ..Stream::default() });
        old.root.inspect(|root| root.streams.set(root.streams.get() - 1));
    }

    pub(super) fn orphan(&self, trip: &Rc<Trip>) {
        let is_open = trip.stream.borrow().root.is_some();
        let mut story = trip.note();
        story.is_orphaned |= is_open || (story.is_detached && story.returned.is_none());
        drop(story);
        if is_open {
            trip.stream.borrow_mut().exchange = None;
            self.close(trip);
        }
    }
}

/// The filter's place in the chain.
impl World {
    fn transmit(&self, trip: &Rc<Trip>, side: Side, headers: Headers, rest: Vec<(Millis, Piece)>) {
        let (callback, has_ended) = (Callback::Other(trip.id), rest.is_empty());
        *trip.lane(side) = Lane { gate: Gate::AtHeaders, headers, has_ended, ..Lane::default() };
        let had_replied = trip.stream.borrow().has_replied;
        let next = match side {
            Side::Request => {
                let (_, worker) = self.root_of(trip.thread);
                let begin = || Exchange::begin(&worker, trip.id, has_ended);
                let (exchange, next) = self.enter(trip.thread, callback, begin).unzip();
                trip.stream.borrow_mut().exchange = exchange.map(Rc::new);
                next.unwrap_or(Next::Continue)
            }
            Side::Response => self.tell(trip, callback, |it| it.on_response_headers(has_ended)),
        };
        if trip.stream.borrow().has_replied != had_replied {
            return;
        }
        for (delay, piece) in rest {
            self.later(trip, delay, move |world, trip| world.offer(trip, side, piece));
        }
        match next {
            Next::Continue => self.resume(trip, side, Gate::HeadersPaused),
            Next::Pause => trip.lane(side).gate = Gate::HeadersPaused,
        }
    }

    fn offer(&self, trip: &Rc<Trip>, side: Side, piece: Piece) {
        if trip.is_stopped(side) {
            return;
        }
        let mut lane = trip.lane(side);
        if lane.gate == Gate::HeadersPaused {
            return lane.waiting.push(piece);
        }
        let is_data = matches!(piece, Piece::Data { .. });
        lane.has_ended = !matches!(piece, Piece::Data { is_last: false, .. });
        if let Piece::Data { bytes, .. } = piece {
            lane.chunk.extend(bytes);
        }
        let (size, is_last) = (lane.chunk.len(), lane.has_ended);
        drop(lane);
        trip.note().is_downloaded |= side == Side::Response && is_last;
        let callback =
            if is_data { Callback::Body(trip.id, side) } else { Callback::Other(trip.id) };
        let next = self.tell(trip, callback, |exchange| match (side, is_data) {
            (Side::Request, true) => exchange.on_request_body(size, is_last),
            (Side::Request, false) => exchange.on_request_trailers(),
            (Side::Response, true) => exchange.on_response_body(size, is_last),
            (Side::Response, false) => exchange.on_response_trailers(),
        });
        if next == Next::Continue {
            return self.resume(trip, side, Gate::BodyPaused);
        }
        let mut lane = trip.lane(side);
        assert!(lane.chunk.len() <= BUFFER_LIMIT, "a pause overflows Envoy's buffer");
        lane.gate = Gate::BodyPaused;
    }

    fn tell(&self, trip: &Trip, callback: Callback, run: impl FnOnce(&Exchange) -> Next) -> Next {
        let exchange = trip.stream.borrow().exchange.clone();
        exchange.map_or(Next::Continue, |it| self.enter(trip.thread, callback, || run(&it)))
    }

    /// Passes on what stood at `gate`.
    pub(super) fn resume(&self, trip: &Rc<Trip>, side: Side, gate: Gate) {
        if trip.is_stopped(side) {
            return;
        }
        let mut lane = trip.lane(side);
        lane.gate = Gate::Open;
        let (headers, chunk) = (take(&mut lane.headers), take(&mut lane.chunk));
        let (waiting, has_ended) = (take(&mut lane.waiting), lane.has_ended);
        drop(lane);
        match (side, gate) {
            (Side::Request, Gate::HeadersPaused) => {
                trip.stream.borrow_mut().may_retry =
                    headers.get("x-envoy-max-retries") != Some(b"0");
                trip.stream.borrow_mut().sent = headers;
                self.route(trip);
            }
            (Side::Response, Gate::HeadersPaused) => trip.note().response.headers = headers,
            _ => {}
        }
        match side {
            Side::Request => self.upload(trip, &chunk, has_ended),
            Side::Response => self.receive(trip, &chunk, has_ended),
        }
        waiting.into_iter().for_each(|piece| self.offer(trip, side, piece));
    }

    /// A local reply comes back through the filter, unless it replaces a response that has begun.
    pub(super) fn reply(&self, trip: &Rc<Trip>, reply: Reply) {
        if trip.stream.borrow().is_done {
            return;
        }
        let mut headers = Headers::from_iter([(":status", reply.status.to_string())]);
        headers.extend(reply.headers.iter());
        if !reply.body.is_empty() {
            headers.push("content-length", reply.body.len().to_string());
            headers
                .extend((!headers.has("content-type")).then_some(("content-type", "text/plain")));
        }
        trip.note().response.details = reply.details;
        if trip.lane(Side::Response).gate != Gate::Unused {
            trip.note().response.headers = headers;
            return self.receive(trip, &reply.body, true);
        }
        let body = (!reply.body.is_empty()).then_some(reply.body);
        let pieces = body.map(|bytes| (0, Piece::Data { bytes, is_last: true }));
        self.transmit(trip, Side::Response, headers, pieces.into_iter().collect());
    }
}

/// The latch, the router and the upstream.
impl World {
    fn route(&self, trip: &Rc<Trip>) {
        let (latch, handler) = (trip.stream.borrow().latch, &trip.plan.handler);
        if latch == Latch::Marked && self.setup.has_latch {
            return trip.stream.borrow_mut().latch = Latch::Holding;
        }
        let is_itself = latch != Latch::Marked;
        trip.stream.borrow_mut().attempts = 1;
        assert!(
            !(trip.stream.borrow().may_retry && trip.plan.is_protected),
            "the route may retry an operation"
        );
        if trip.stream.borrow().relay == Relay::Asked && !trip.plan.cluster.bypasses_relay {
            return self.hold_at_relay(trip);
        }
        trip.note().admitted = is_itself.then(|| self.moment());
        trip.note().sent = trip.stream.borrow().sent.clone();
        if handler.failure == Some(Failure::NoConnection) {
            return self.later(trip, 1, |world, trip| world.fail(trip, 503, "no_connection"));
        }
        trip.stream.borrow_mut().is_connected = true;
        trip.note().has_run = is_itself;
        if handler.is_eager {
            self.later(trip, handler.delay, Self::respond);
        }
    }

    pub(super) fn unlatch(&self, trip: &Rc<Trip>) {
        assert_eq!(trip.stream.borrow().latch, Latch::Holding);
        trip.stream.borrow_mut().latch = Latch::Released;
        self.let_go(trip);
    }

    /// Routes a request that the latch or the relay has held.
    pub(super) fn let_go(&self, trip: &Rc<Trip>) {
        if !trip.is_stopped(Side::Request) {
            self.route(trip);
            self.upload(trip, &[], false);
        }
    }

    fn upload(&self, trip: &Rc<Trip>, bytes: &[u8], is_last: bool) {
        let mut stream = trip.stream.borrow_mut();
        stream.passed.0.extend_from_slice(bytes);
        stream.passed.1 |= is_last;
        if stream.relay == Relay::Holding {
            return;
        }
        let (body, has_ended) = &stream.passed;
        if trip.story().has_run {
            assert!(trip.plan.body.starts_with(body), "the upstream gets another body");
            assert!(!has_ended || trip.plan.body == *body, "the upstream gets part of the body");
            let mut story = trip.note();
            story.is_uploaded = *has_ended && story.answered.is_none();
        }
        if *has_ended && stream.is_connected {
            self.later(trip, trip.plan.handler.delay, Self::respond);
        }
    }

    fn respond(&self, trip: &Rc<Trip>) {
        let handler = &trip.plan.handler;
        if trip.is_answered() {
            return;
        }
        if !trip.story().has_run {
            trip.note().response.details = "options";
            let headers = Headers::from_iter([(":status", "204")]);
            return self.transmit(trip, Side::Response, headers, Vec::new());
        }
        if handler.failure == Some(Failure::ResetBeforeAnswer) {
            return self.fail(trip, 503, "upstream_reset");
        }
        let Message { headers, body } = trip.answer();
        let mut pieces = match handler.grpc {
            Some(Grpc::InHeaders) => Vec::new(),
            _ => handler.download.pieces(&body),
        };
        let is_cut = handler.failure == Some(Failure::ResetHalfway) && body.len() > 1;
        if is_cut {
            let half = Transfer { framing: Framing::Chunked, ..handler.download };
            pieces = half.pieces(&body[..body.len() / 2]);
            let (end, _) = pieces.pop().unwrap();
            self.later(trip, end + 1, Self::close);
        }
        let mut story = trip.note();
        (story.answered, story.is_downloaded) = (Some(self.moment()), pieces.is_empty());
        story.response.details = "via_upstream";
        drop(story);
        self.transmit(trip, Side::Response, headers, pieces);
    }

    /// Envoy's own answer. It also takes the place of a local reply that the filter has paused.
    pub(super) fn fail(&self, trip: &Rc<Trip>, status: u16, details: &'static str) {
        let has_replied = trip.stream.borrow().has_replied;
        if !trip.is_answered()
            || (has_replied && trip.lane(Side::Response).gate == Gate::HeadersPaused)
        {
            let (headers, body) = (Headers::default(), details.into());
            self.reply(trip, Reply { status, headers, body, grpc_status: None, details });
        }
    }
}
