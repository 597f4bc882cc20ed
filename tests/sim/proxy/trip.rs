//! One request, and what its client and the upstream saw of it.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeMap;

use onceward::Millis;
use onceward::driver::proxy_wasm::{Message, StreamId};
use onceward::headers::Headers;

use super::stream::Stream;
use super::{Grpc, Plan};

pub struct Trip {
    pub id: StreamId,
    pub plan: Plan,
    pub thread: usize,
    pub(super) stream: RefCell<Stream>,
    pub(super) story: RefCell<Story>,
}

/// `step` orders the moments of one millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub at: Millis,
    pub step: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Story {
    pub arrived: Moment,
    /// The filter let it go on, or made the call itself.
    pub admitted: Option<Moment>,
    /// The headers that it then had.
    pub sent: Headers,
    /// Its headers reached the upstream.
    pub has_run: bool,
    /// So did all of its body, before the answer began.
    pub is_uploaded: bool,
    pub is_detached: bool,
    /// The filter got the headers of the upstream's own answer.
    pub answered: Option<Moment>,
    /// And then its end.
    pub is_downloaded: bool,
    /// The client has its whole response, or will never get it.
    pub ended: Option<Moment>,
    /// The call that the filter made for it came back.
    pub returned: Option<Moment>,
    /// Its worker crashed under it.
    pub is_orphaned: bool,
    pub response: Response,
}

#[derive(Clone, Default)]
pub struct Response {
    pub headers: Headers,
    pub body: Vec<u8>,
    /// As in the access log.
    pub details: &'static str,
    pub is_whole: bool,
}

impl Trip {
    pub fn story(&self) -> Ref<'_, Story> {
        self.story.borrow()
    }

    pub(super) fn note(&self) -> RefMut<'_, Story> {
        self.story.borrow_mut()
    }

    /// The upstream's answer, which is like no other request's.
    pub fn answer(&self) -> Message {
        let (handler, id) = (&self.plan.handler, self.id.to_string());
        let status = if handler.grpc.is_some() { 200 } else { handler.status };
        let mut headers = Headers::from_iter([
            (":status", &*status.to_string()),
            ("x-run", &id),
            ("x-envoy-upstream-service-time", "1"),
        ]);
        headers.extend(handler.grpc.map(|_| ("content-type", "application/grpc")));
        if handler.grpc == Some(Grpc::InHeaders) {
            headers.push("grpc-status", handler.grpc_code());
        }
        headers.extend(handler.has_retry_after.then_some(("retry-after", "1")));
        headers.extend(handler.headers.iter());
        let mut body = format!("answer {id};").repeat(handler.size / 9 + 1).into_bytes();
        body.truncate(handler.size);
        let body = handler.body.clone().unwrap_or(body);
        headers.extend(
            handler.download.has_length().then(|| ("content-length", body.len().to_string())),
        );
        Message { headers, body }
    }
}

impl Response {
    pub fn status(&self) -> u16 {
        self.headers.status()
    }

    /// The filter's word for what it did, or else Envoy's.
    pub fn verdict(&self) -> &'static str {
        self.details.trim_start_matches("onceward.")
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        assert!(self.headers.all(name).count() <= 1, "{name} is doubled");
        self.headers.get(name).map(|value| str::from_utf8(value).unwrap())
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.header(name).map(|value| value.parse().unwrap())
    }

    pub fn retry_after(&self) -> Option<u64> {
        self.number("retry-after")
    }

    /// The limits that refused it.
    pub fn violated(&self) -> Vec<String> {
        let mut problem: serde_json::Value = serde_json::from_slice(&self.body).unwrap();
        serde_json::from_value(problem["violated-policies"].take()).unwrap()
    }

    /// What one limit has left.
    pub fn remaining(&self, limit: &str) -> u64 {
        self.policies("ratelimit", "r")[limit]
    }

    /// One parameter of each policy in a draft-08 header, which is parsed strictly.
    pub fn policies(&self, name: &str, parameter: &str) -> BTreeMap<String, u64> {
        let list: sfv::List = sfv::Parser::new(self.header(name).unwrap()).parse().unwrap();
        let read = |entry: &sfv::ListEntry| {
            let sfv::ListEntry::Item(item) = entry else { panic!("{name} has an inner list") };
            let value = item.params.get(parameter).unwrap().as_integer().unwrap();
            (item.bare_item.as_string().unwrap().to_string(), value.try_into().unwrap())
        };
        list.iter().map(read).collect()
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { headers, body, details, is_whole } = self;
        write!(f, "{details} {headers:?}, {} bytes, whole: {is_whole}", body.len())
    }
}

impl std::fmt::Debug for Trip {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let plan = Plan { body: Vec::new(), ..self.plan.clone() };
        writeln!(f, "\n#{} on thread {}: {plan:?}\n{:?}", self.id, self.thread, self.story())
    }
}
