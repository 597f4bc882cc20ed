//! What the engine wants of a host, for one request.

use std::cell::RefCell;
use std::rc::Rc;

use super::matched::Matched;
use super::request_body::RequestBody;
use super::response_body::ResponseBody;
use crate::Millis;
use crate::decision::Decision;
use crate::executor::Promise;
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::{Problem, Reply};
use crate::request::{Head, Properties};

/// One request and its response, as they pass through a host.
///
/// A stream starts with its headers held back. The engine then does one of three things: it
/// [replies](Self::reply), [sends](Self::send) the request on, or [calls](Self::start_call) the
/// upstream, perhaps [by the host's route](Self::start_routed_call), and replies with the result.
/// Before any of those it may [hold](Self::hold) the request, to read its body.
///
/// The driver passes each chunk through [`RequestBody`] or [`ResponseBody`]. After each event of
/// the stream it polls the request's task, so waiting on a stream needs no waker. The task may
/// outlive the stream.
pub(crate) trait Stream: Properties + Sized {
    /// Fails once the client has left or has been answered by another than the upstream.
    fn check_open(&self) -> Result<(), Gone>;
    fn request_body(&self) -> &RefCell<RequestBody>;
    fn response_body(&self) -> &RefCell<ResponseBody>;
    /// The wall clock, if the host has one.
    fn unix_time(&self) -> Option<Millis>;
    fn on_decision(&self, _decision: &Decision) {}
    /// Leaves the decision record where the host's access log finds it.
    fn leave_report(&self, _json: &str) {}

    // Before the request is sent.

    /// Stops the host from retrying or hedging this request. Call it before [`Stream::hold`].
    fn forbid_retries(&self);
    /// Lets the body come, and still keeps the request from the upstream. It may be called again.
    fn hold(&self, head: &Head);
    /// Whether the request is held like that. It stops being so if the hold fails.
    fn is_held(&self) -> bool;
    /// The refusal for a request that the host has failed to hold.
    fn hold_failure(&self) -> Problem;
    /// Whether a reply of `size` bytes could be cut short, if made before the request has ended.
    fn may_cut_early_reply(&self, size: u64) -> bool;
    /// Answers the client, unless it is gone.
    fn reply(&self, reply: Reply, style: ReplyStyle);
    /// Lets the request go to the upstream. The filter's `own` headers replace those of their names.
    fn send(&self, own: &Headers);

    // After it is sent. Ask for the facts before any other wait: a host may forget them.

    /// Waits for the response's headers. They stay until the engine's next pause, for it to read and change.
    async fn await_response(&self) -> Result<(), Gone>;
    /// Call it before the body is observed.
    fn response_headers(&self) -> Headers;
    /// A few of these cost less than one copy of all the headers.
    fn has_response_header(&self, name: &str) -> bool;
    fn add_response_header(&self, name: &[u8], value: &[u8]);
    fn replace_response_header(&self, name: &[u8], value: &[u8]);
    fn remove_response_header(&self, name: &[u8]);
    /// Lets the client have all of the response. Until then the driver holds back the end of a
    /// body that is observed, and the whole of a response that is not.
    fn deliver(&self);
    /// Whether these headers are the upstream's, and not the host's own error.
    fn is_from_upstream(&self, response: &Headers) -> bool;
    /// How far a request got that the upstream did not answer.
    fn delivery(&self) -> Delivery;
    /// The status of the upstream's redirect, if the stream has ended for the host to follow it.
    fn redirect(&self) -> Option<u16>;
    /// The stream on which the host follows that redirect, unless it never comes.
    async fn next_hop(&self) -> Option<Hop<Self>>;

    // Detached calls.

    /// Whether a call can stand in for this request.
    fn can_detach(&self, head: &Head) -> bool;
    /// The memory that such a call takes, besides its body.
    fn call_overhead(&self, head: &Head, rule: &Detach) -> u64;
    /// Starts a call that outlives the stream. From then on, only its result says what the
    /// upstream did. It ends within `rule.timeout` of getting its connection.
    async fn start_call(
        &self,
        headers: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<Promise<CallResult>, NoCall>;
    /// Sends the request as far as the host's routing, and starts a call with what that has made of
    /// it. If there is no call, the request stands as after [`Stream::send`].
    async fn start_routed_call(
        &self,
        head: &Head,
        own: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<RoutedCall, Undetached>;
}

pub(crate) struct RoutedCall {
    pub result: Promise<CallResult>,
    /// When the route's timeout passes, on the executor's clock, if the host says.
    pub deadline: Option<Millis>,
}

/// Why no call stands in for a request that the host was to route.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Undetached {
    /// It ended before it could reach the upstream.
    NotSent,
    /// A call cannot carry it as it was routed, so it streams.
    Unfit,
    /// The host lacks a part that such a call needs, so it streams.
    NotWired,
}

/// The client has left, or the host has answered it.
pub(crate) struct Gone;

/// A detached call could not be started, so nothing was sent.
pub(crate) struct NoCall;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReplyStyle {
    /// An error of the filter's. The host may dress it as it does its own.
    Local,
    /// The client must get exactly this.
    Verbatim,
}

/// What the host knows of a request that got no response from the upstream.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivery {
    /// There is proof that the upstream got nothing. Only this frees a key.
    NotSent,
    /// It was sent, or the host cannot tell.
    Unknown,
}

pub(crate) enum CallResult {
    /// The upstream's own response.
    Response { headers: Headers, body: Vec<u8> },
    /// The host's error in place of one, such as a 503 or a 504.
    Failed { headers: Headers, body: Vec<u8>, delivery: Delivery },
    /// The response broke off.
    Lost,
}

/// The next stream of a request that the host has redirected.
pub(crate) struct Hop<S> {
    pub stream: Rc<S>,
    /// `None` if no rule concerns the new target.
    pub matched: Option<Matched>,
}
