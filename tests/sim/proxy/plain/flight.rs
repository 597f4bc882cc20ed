//! The client and the upstream of one plan, played against the in-memory driver.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use onceward::driver::memory::{Exchange, Frame, Properties, UpstreamFailure};
use onceward::driver::proxy_wasm::Message;
use onceward::{Headers, Millis};

use super::Root;
use crate::proxy::plan::Piece;
use crate::proxy::world::World;
use crate::proxy::{DETACH_TIMEOUT, Failure, Framing, Grpc, Transfer, Trip};

pub struct Flight {
    pub trip: Rc<Trip>,
    pub root: Rc<Root>,
    exchange: Exchange,
    uploaded: RefCell<Vec<u8>>,
    /// Whether the upstream has begun to respond, or has failed.
    has_responded: Cell<bool>,
}

impl Flight {
    pub fn start(world: &World, trip: &Rc<Trip>, root: Rc<Root>) -> Rc<Self> {
        let plan = &trip.plan;
        trip.note().arrived = world.moment();
        let mut headers = plan.headers.clone();
        if plan.upload.has_length() {
            headers.push("content-length", plan.body.len().to_string());
        }
        let properties =
            plan.properties.iter().fold(Properties::default(), |all, (path, value)| {
                all.with(&str::from_utf8(path).unwrap().split('\0').collect::<Vec<_>>(), value)
            });
        let pieces = plan.upload.pieces(&plan.body);
        let exchange =
            root.worker.borrow().as_ref().unwrap().begin(headers, pieces.is_empty(), properties);
        let (uploaded, has_responded) = Default::default();
        let flight = Rc::new(Self { trip: trip.clone(), root, exchange, uploaded, has_responded });

        for (delay, piece) in pieces {
            let frame = frame(piece, Headers::default());
            flight.later(world, delay, |_, flight| flight.exchange.send_from_client(frame));
        }
        if let Some(delay) = plan.leaves {
            flight.later(world, delay, |world, flight| {
                flight.trip.note().ended.get_or_insert(world.moment());
                flight.exchange.hang_up();
            });
        }
        // A route's timeout, which does not act on a detached call.
        if let Some(delay) = plan.timeout {
            flight.later(world, delay, |_, flight| {
                if flight.trip.story().has_run && !flight.exchange.is_detached() {
                    flight.fail(UpstreamFailure::Broken, "response_timeout");
                }
            });
        }
        flight
    }

    pub fn is_over(&self) -> bool {
        let story = self.trip.story();
        story.ended.is_some() && (!story.is_detached || story.returned.is_some())
    }

    /// Schedules something for this flight, should it last that long.
    fn later(
        self: &Rc<Self>,
        world: &World,
        delay: Millis,
        action: impl FnOnce(&World, &Rc<Self>) + 'static,
    ) {
        let flight = Rc::downgrade(self);
        world.after(delay, self.root.thread, move |world| {
            if let Some(flight) = flight.upgrade() {
                action(world, &flight);
            }
        });
    }

    /// Returns whether there were any.
    pub fn take_frames(self: &Rc<Self>, world: &World) -> bool {
        let (up, down) = (self.exchange.take_for_upstream(), self.exchange.take_for_client());
        let has_frames = !up.is_empty() || !down.is_empty();
        up.into_iter().for_each(|frame| self.upstream_gets(world, frame));
        down.into_iter().for_each(|frame| self.client_gets(world, frame));
        has_frames
    }

    fn client_gets(&self, world: &World, frame: Frame) {
        let (mut story, is_last) = (self.trip.note(), frame.is_last());
        let response = &mut story.response;
        response.details = self.exchange.reply_details().unwrap_or(response.details);
        match frame {
            Frame::Headers { headers, .. } => response.headers = headers,
            Frame::Data { bytes, .. } => response.body.extend(bytes),
            Frame::Trailers(_) => {}
        }
        let (length, size) = (response.headers.content_length(), response.body.len() as u64);
        assert!(length.is_none_or(|it| size == it || (size < it && !is_last)), "a wrong length");
        response.is_whole = is_last || length == Some(size);
        if response.is_whole {
            story.ended.get_or_insert(world.moment());
        }
        // The only reply to a call that has not returned is that of its own timeout.
        if story.is_detached && story.returned.is_none() {
            story.returned = Some(world.moment());
        }
    }

    fn upstream_gets(self: &Rc<Self>, world: &World, frame: Frame) {
        let (plan, is_last) = (&self.trip.plan, frame.is_last());
        let mut story = self.trip.note();
        match frame {
            Frame::Headers { headers, .. } => {
                assert_eq!(headers.get(":method"), plan.headers.get(":method"));
                assert!(story.admitted.replace(world.moment()).is_none(), "it is sent twice");
                story.sent = headers;
                story.is_detached = self.exchange.is_detached();
                story.has_run = plan.handler.failure != Some(Failure::NoConnection);
                if plan.handler.is_eager && !story.is_detached {
                    self.later(world, plan.handler.delay, |world, flight| flight.respond(world));
                }
            }
            Frame::Data { bytes, .. } => self.uploaded.borrow_mut().extend(bytes),
            Frame::Trailers(_) => {}
        }
        let uploaded = self.uploaded.borrow();
        assert!(plan.body.starts_with(&uploaded), "the upstream gets another body");
        assert!(!is_last || plan.body == *uploaded, "the upstream gets part of the body");
        if !story.has_run {
            if story.is_detached {
                story.returned.get_or_insert(world.moment());
            }
            drop(story);
            self.fail(UpstreamFailure::Unreachable, "no_connection");
        } else if is_last {
            story.is_uploaded = story.answered.is_none();
            self.later(world, plan.handler.delay, |world, flight| flight.respond(world));
        }
    }

    fn respond(self: &Rc<Self>, world: &World) {
        let (trip, handler) = (&self.trip, &self.trip.plan.handler);
        let is_detached = self.exchange.is_detached();
        if is_detached {
            trip.note().returned.get_or_insert(world.moment());
        }
        if self.has_responded.get() || (is_detached && handler.delay >= DETACH_TIMEOUT) {
            return;
        }
        if handler.failure == Some(Failure::ResetBeforeAnswer) {
            return self.fail(UpstreamFailure::Broken, "upstream_reset");
        }
        self.has_responded.set(true);
        let Message { headers, body } = trip.answer();
        let is_cut =
            handler.failure == Some(Failure::ResetHalfway) && (is_detached || body.len() > 1);
        let mut pieces = match handler.grpc {
            Some(Grpc::InHeaders) => Vec::new(),
            _ => handler.download.pieces(&body),
        };
        if is_cut {
            let half = Transfer { framing: Framing::Chunked, ..handler.download };
            pieces = half.pieces(&body[..body.len() / 2]);
            pieces.pop();
        }
        let is_last = pieces.is_empty() && !is_cut;
        if !(is_detached && is_cut) {
            let mut story = trip.note();
            (story.answered, story.is_downloaded) = (Some(world.moment()), is_last);
            story.response.details = "via_upstream";
        }
        self.exchange.send_from_upstream(Frame::Headers { headers, is_last });

        // A call's response comes in one go, as the model knows one moment of return.
        let end = pieces.last().map_or(0, |(delay, _)| *delay);
        for (delay, piece) in pieces {
            let trailers =
                Headers::from_iter(handler.grpc.map(|_| ("grpc-status", handler.grpc_code())));
            let send = move |_: &World, flight: &Rc<Self>| {
                let frame = frame(piece, trailers);
                flight.trip.note().is_downloaded |= frame.is_last();
                flight.exchange.send_from_upstream(frame);
            };
            if is_detached { send(world, self) } else { self.later(world, delay, send) }
        }
        if is_cut && is_detached {
            self.exchange.fail_upstream(UpstreamFailure::Broken);
        } else if is_cut {
            self.later(world, end + 1, |world, flight| {
                flight.trip.note().ended.get_or_insert(world.moment());
                flight.exchange.fail_upstream(UpstreamFailure::Broken);
            });
        }
    }

    fn fail(&self, failure: UpstreamFailure, details: &'static str) {
        if !self.has_responded.replace(true) {
            self.trip.note().response.details = details;
            self.exchange.fail_upstream(failure);
        }
    }
}

fn frame(piece: Piece, trailers: Headers) -> Frame {
    match piece {
        Piece::Data { bytes, is_last } => Frame::Data { bytes, is_last },
        Piece::Trailers => Frame::Trailers(trailers),
    }
}
