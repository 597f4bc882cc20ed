//! What one request's client and upstream are going to do.

use onceward::Millis;
use onceward::headers::Headers;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub headers: Headers,
    /// What Envoy and earlier filters know of the request, by path.
    pub properties: Headers,
    pub body: Vec<u8>,
    pub upload: Transfer,
    /// The worker thread that takes it. Without one, they take turns.
    pub thread: Option<usize>,
    /// When the client hangs up.
    pub leaves: Option<Millis>,
    /// When Envoy gives up and answers by itself.
    pub timeout: Option<Millis>,
    pub upstream: Upstream,
    pub cluster: Cluster,
    /// Whether it has a key or an id, so that the router must not retry it.
    pub is_protected: bool,
    pub handler: Handler,
}

/// What kind of address the upstream has, which decides what Envoy says of a request to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Upstream {
    #[default]
    Ip,
    UnixSocket,
    /// Envoy says nothing at all.
    Unknown,
}

/// What becomes of a request that the filter has asked the relay to hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cluster {
    /// It has filters of its own, so the relay never sees the request.
    pub bypasses_relay: bool,
    /// How long the held request waits for its connection.
    pub connects_in: Millis,
    /// Whether the router tells the upstream of the route's timeout.
    pub announces_timeout: bool,
}

/// Where a gRPC handler puts its status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grpc {
    InHeaders,
    InTrailers,
}

#[derive(Clone, Debug)]
pub struct Handler {
    /// For gRPC, the status that its code stands for.
    pub status: u16,
    pub grpc: Option<Grpc>,
    pub has_retry_after: bool,
    /// Besides the usual ones.
    pub headers: Headers,
    /// Without one, it makes up a body of `size` bytes.
    pub body: Option<Vec<u8>>,
    pub size: usize,
    pub delay: Millis,
    /// Whether it answers without waiting for the body.
    pub is_eager: bool,
    pub download: Transfer,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    NoConnection,
    ResetBeforeAnswer,
    ResetHalfway,
}

/// How a body travels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    pub framing: Framing,
    /// The body has one chunk more than this.
    pub cuts: usize,
    /// Before each chunk.
    pub gap: Millis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    /// With a length. An empty chunk ends the stream.
    #[default]
    Http1,
    /// With a length. The last chunk ends the stream.
    Http2,
    Chunked,
    Trailers,
    LengthAndTrailers,
}

pub enum Piece {
    Data { bytes: Vec<u8>, is_last: bool },
    Trailers,
}

impl Default for Handler {
    fn default() -> Self {
        Self {
            status: 201,
            grpc: None,
            has_retry_after: false,
            headers: Headers::default(),
            body: None,
            size: 16,
            delay: 0,
            is_eager: false,
            download: Transfer::default(),
            failure: None,
        }
    }
}

impl Handler {
    pub fn grpc_code(&self) -> &'static str {
        match self.status {
            200 | 201 => "0",
            400 => "3",
            401 => "16",
            404 => "5",
            429 => "8",
            500 => "13",
            503 => "14",
            other => panic!("no gRPC code stands for {other}"),
        }
    }
}

impl Plan {
    /// `line` is like `POST /v1/login`.
    pub fn new(line: &str) -> Self {
        let (method, path) = line.split_once(' ').unwrap();
        let plan = Self::default().header(":method", method).header(":path", path);
        plan.header(":authority", "api.test").ip("192.0.2.1")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers = replaced(&self.headers, name, value);
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn ip(self, address: &str) -> Self {
        self.property("source\0address", &format!("{address}:4000"))
    }

    pub fn property(mut self, path: &str, value: &str) -> Self {
        self.properties = replaced(&self.properties, path, value);
        self
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        Self { body: body.to_string().into(), ..self.header("content-type", "application/json") }
    }

    pub fn on(self, thread: usize) -> Self {
        Self { thread: Some(thread), ..self }
    }

    /// The upstream answers with `status` after `delay`.
    pub fn answered(self, status: u16, delay: Millis) -> Self {
        Self { handler: Handler { status, delay, ..self.handler }, ..self }
    }

    /// The upstream's answer has this header.
    pub fn answered_with(mut self, name: &str, value: &str) -> Self {
        self.handler.headers = replaced(&self.handler.headers, name, value);
        self
    }

    /// The upstream streams one event, like `{"used": 7}`, after each `gap`. Each is one chunk.
    pub fn reporting(mut self, uses: &[u64], gap: Millis) -> Self {
        let events = uses.iter().map(|used| format!("data: {{\"used\":{used:7}}}\n\n"));
        self.handler.body = Some(events.collect::<String>().into());
        self.handler.download = Transfer { cuts: uses.len() - 1, gap, ..self.handler.download };
        self.answered_with("content-type", "text/event-stream")
    }

    /// A gRPC call, whose handler gives its status at `place`.
    pub fn grpc(mut self, place: Grpc) -> Self {
        self.handler.grpc = Some(place);
        self.handler.download.framing = Framing::Trailers;
        if place == Grpc::InHeaders {
            self.handler.size = 0;
        }
        self.header("content-type", "application/grpc")
    }

    pub fn value(&self, header: &str) -> Option<&str> {
        self.headers.get(header).map(|value| str::from_utf8(value).unwrap())
    }
}

fn replaced(map: &Headers, name: &str, value: &str) -> Headers {
    let mut map = map.without(|other| other == name.as_bytes());
    map.push(name, value);
    map
}

impl Transfer {
    pub fn has_length(&self) -> bool {
        matches!(self.framing, Framing::Http1 | Framing::Http2 | Framing::LengthAndTrailers)
    }

    /// What follows the headers, each with the time since them. Nothing, if they end the stream.
    pub fn pieces(&self, body: &[u8]) -> Vec<(Millis, Piece)> {
        let is_http1 = matches!(self.framing, Framing::Http1 | Framing::Chunked);
        let frame = if is_http1 { usize::MAX } else { 16 << 10 };
        let chunks = body.chunks(body.len().div_ceil(self.cuts + 1).clamp(1, frame));
        let count = chunks.len() as u64;
        let data = |(index, chunk): (u64, &[u8])| {
            let is_last = index == count && self.framing == Framing::Http2;
            (index * self.gap, Piece::Data { bytes: chunk.to_vec(), is_last })
        };
        let end = match self.framing {
            Framing::Http2 => None,
            Framing::Http1 if body.is_empty() => None,
            _ if is_http1 => Some(Piece::Data { bytes: Vec::new(), is_last: true }),
            _ => Some(Piece::Trailers),
        };
        (1..).zip(chunks).map(data).chain(end.map(|end| (count * self.gap, end))).collect()
    }
}
