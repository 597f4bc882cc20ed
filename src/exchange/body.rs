//! Reads a request's body while the latch keeps the request from the upstream.

use super::flow::{Flow, Stop};
use super::upload::{Tap, Trouble};
use crate::buffer_budget::{Priority, Reservation};
use crate::reply::{Problem, Reason};
use crate::request::{Fault, Head, Request, body};

impl Flow<'_> {
    /// Evaluates something of the request, reading the body first if that is where it is.
    pub async fn evaluate<T>(
        &mut self,
        rule: impl Fn(&Request) -> Result<T, Fault>,
    ) -> Result<Result<T, Fault>, Stop> {
        let result = rule(&self.request);
        if !matches!(result, Err(Fault::NeedsBody)) {
            return Ok(result);
        }
        Box::pin(self.read_body(self.worker.room.empty_reservation(Priority::Request))).await?;
        Ok(rule(&self.request))
    }

    /// Gives the request's attributes the body, or the reason why they cannot have it. If `room` is
    /// optional and runs out, they get neither.
    pub async fn read_body(&mut self, room: Reservation) -> Result<(), Stop> {
        let head = self.request.head;
        let unreadable =
            body::unreadable(&head.headers).or(head.is_duplex().then_some("it is a stream"));
        let is_empty = self.stream.upload.borrow().is_empty() || is_handshake(head);
        let body = match unreadable {
            _ if is_empty => Ok(Vec::new()),
            Some(why) => Err(why.to_owned()),
            None => match self.collect(self.route.max_body, room).await? {
                Some(bytes) => Ok(bytes),
                None => return Ok(()),
            },
        };
        self.request.set_body(body);
        Ok(())
    }

    /// Room to read a body that the request can do without, if reading it is likely to work.
    pub fn room_for_body(&self, most: u64) -> Option<Reservation> {
        let upload = self.stream.upload.borrow();
        if !upload.ended {
            if upload.has_passed_bytes() || expects_continue(self.request.head) {
                return None;
            }
            let size = upload.declared.filter(|size| *size <= most)?;
            // Only a look. Room is taken as bytes come, or a Content-Length alone could use it up.
            self.worker.room.reserve(Priority::Optional, size)?;
        }
        Some(self.worker.room.empty_reservation(Priority::Optional))
    }

    /// The whole body. `None` if `room` is optional and ran out: the body then streams on.
    pub async fn collect(&mut self, most: u64, room: Reservation) -> Result<Option<Vec<u8>>, Stop> {
        let tap = self.stream.upload.borrow().collector(most, room);
        let tap = tap.map_err(|trouble| self.troubled(trouble, most))?;
        match self.stream.receive(self.request.head, tap).await? {
            Tap::Collected { bytes, room } => {
                self.room.push(room);
                Ok(Some(bytes))
            }
            Tap::Pass => Ok(None),
            Tap::Failed(trouble) => Err(self.troubled(trouble, most).into()),
            _ => Err(Stop::Gone),
        }
    }

    pub fn troubled(&self, trouble: Trouble, most: u64) -> Problem {
        match trouble {
            Trouble::TooLarge => {
                Reason::BodyTooLarge.because(format!("The body may have at most {most} bytes."))
            }
            Trouble::NoRoom => {
                self.worker.metrics.out_of_room();
                Reason::StoreUnavailable
                    .because("The proxy is holding too many bodies.")
                    .retry_after(1000)
            }
            Trouble::NoLatch => Reason::LatchMissing
                .because("The proxy cannot hold this request: Onceward's latch is not loaded."),
            Trouble::Trailers => Reason::AttributeInvalid
                .because("A body with trailers needs a Content-Length here."),
            Trouble::Stalled => Reason::BodyTimeout.because("The body stopped arriving."),
            Trouble::AwaitsContinue => Reason::BodyTimeout.because(
                "The proxy needs the body and cannot ask for it. Send it without Expect: 100-continue.",
            ),
        }
    }
}

/// Envoy shows this header only under `proxy_100_continue`, where the 100 is the upstream's to send.
/// So while the filter holds the request, its client may hold the body.
pub fn expects_continue(head: &Head) -> bool {
    head.headers.get("expect").is_some_and(|value| value.eq_ignore_ascii_case(b"100-continue"))
}

/// The start of a WebSocket or a tunnel. What follows its headers is no body.
fn is_handshake(Head { headers, .. }: &Head) -> bool {
    let opens_stream = match headers.get(":method") {
        Some(b"GET") => headers.has("upgrade"),
        method => method == Some(b"CONNECT"),
    };
    opens_stream && headers.content_length().unwrap_or(0) == 0 && !headers.has("transfer-encoding")
}
