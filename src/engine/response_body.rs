//! The response's body as it passes. Observers see each chunk, and delay none.

use super::recorder::ResponseRecorder;
use crate::grpc::StatusReader;
use crate::headers::Headers;
use crate::idempotency::StoredResponse;
use crate::usage::UsageReader;

/// Something that learns from a response's body.
pub(super) trait ResponseObserver {
    /// A chunk of `size` bytes is passing. Returns whether to read it, which costs a copy.
    fn wants(&mut self, size: usize) -> bool;
    fn on_chunk(&mut self, chunk: &[u8]);
    /// Whether later chunks, or the trailers, could tell it more.
    fn is_waiting(&self) -> bool;
}

impl ResponseObserver for StatusReader {
    fn wants(&mut self, _: usize) -> bool {
        self.is_web
    }

    fn on_chunk(&mut self, chunk: &[u8]) {
        self.on_web_chunk(chunk);
    }

    fn is_waiting(&self) -> bool {
        true
    }
}

impl ResponseObserver for UsageReader {
    fn wants(&mut self, _: usize) -> bool {
        self.wants_bytes()
    }

    fn on_chunk(&mut self, chunk: &[u8]) {
        UsageReader::on_chunk(self, chunk);
    }

    /// Nothing is held back for it.
    fn is_waiting(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub(crate) struct ResponseBody {
    /// The response's headers ended its stream.
    is_absent: bool,
    observation: Option<Box<Observation>>,
}

#[derive(Default)]
struct Observation {
    recorder: Option<ResponseRecorder>,
    grpc: Option<StatusReader>,
    usage: Option<Box<UsageReader>>,
    /// The size at which the client has all of it.
    declared: Option<u64>,
    seen: u64,
    is_whole: bool,
}

impl Observation {
    fn observers(&mut self) -> impl Iterator<Item = &mut dyn ResponseObserver> {
        let recorder = self.recorder.as_mut().map(|it| it as &mut dyn ResponseObserver);
        let grpc = self.grpc.as_mut().map(|it| it as &mut dyn ResponseObserver);
        let usage = self.usage.as_deref_mut().map(|it| it as &mut dyn ResponseObserver);
        [recorder, grpc, usage].into_iter().flatten()
    }
}

/// The driver's side.
impl ResponseBody {
    pub(crate) fn on_headers(&mut self, ended: bool) {
        self.is_absent = ended;
    }

    /// Shows a chunk to the observers. `read` is called only if one wants the bytes.
    pub(crate) fn on_chunk(&mut self, size: usize, ended: bool, read: impl Fn() -> Vec<u8>) {
        let Some(observation) = self.observation.as_mut().filter(|it| !it.is_whole) else { return };
        let mut chunk = None;
        for observer in observation.observers() {
            if observer.wants(size) && size > 0 {
                observer.on_chunk(chunk.get_or_insert_with(&read));
            }
        }
        observation.seen += size as u64;
        // An HTTP/1 client is done at Content-Length, and a gRPC-Web client at the frame with the
        // status. Both may come before the chunk that ends the stream.
        observation.is_whole = ended
            || observation.declared == Some(observation.seen)
            || observation.grpc.as_ref().is_some_and(|it| it.is_web && it.status.is_some());
    }

    /// Call it before the last [`ResponseBody::on_chunk`]. `read` gives a trailer by its name.
    pub(crate) fn on_trailers(&mut self, read: impl Fn(&str) -> Option<Vec<u8>>) {
        if let Some(reader) = self.observation.as_mut().and_then(|it| it.grpc.as_mut())
            && let Some(code) = read("grpc-status")
        {
            reader.on_trailer(&code);
        }
    }

    /// Whether the body is observed and its end is yet to come. Until then, it passes at once.
    pub(crate) fn is_passing(&self) -> bool {
        self.observation.as_ref().is_some_and(|it| !it.is_whole)
    }

    /// Whether the body is observed, and the client would have all of it with the latest chunk.
    pub(crate) fn is_whole(&self) -> bool {
        self.observation.as_ref().is_some_and(|it| it.is_whole)
    }
}

/// The engine's side.
impl ResponseBody {
    pub(super) fn declared_size(&self, response: &Headers) -> Option<u64> {
        if self.is_absent { Some(0) } else { response.content_length() }
    }

    /// Call it as soon as the headers come.
    pub(super) fn observe(
        &mut self,
        response: &Headers,
        recorder: Option<ResponseRecorder>,
        grpc: Option<StatusReader>,
    ) {
        // A gRPC status comes after the declared length.
        let awaits_trailers = grpc.is_some() && !self.is_absent;
        let declared = if awaits_trailers { None } else { self.declared_size(response) };
        let observation = self.begin(declared);
        (observation.recorder, observation.grpc) = (recorder, grpc);
    }

    /// Looks out for the body's end, and for its use if there is a reader. Call it as soon as the
    /// headers come, and before [`ResponseBody::observe`].
    pub(super) fn watch(&mut self, response: &Headers, usage: Option<Box<UsageReader>>) {
        // What follows a 101 has no length, whatever its headers say.
        let is_upgrade = response.status() == 101 && !self.is_absent;
        self.begin(if is_upgrade { None } else { self.declared_size(response) }).usage = usage;
    }

    fn begin(&mut self, declared: Option<u64>) -> &mut Observation {
        let observation = self.observation.get_or_insert_default();
        (observation.declared, observation.is_whole) = (declared, declared == Some(0));
        observation
    }

    /// The reader of the use, and whether it has seen the whole body.
    pub(super) fn take_usage(&mut self) -> (Option<Box<UsageReader>>, bool) {
        let Some(observation) = &mut self.observation else { return (None, false) };
        let mut reader = observation.usage.take();
        if let (Some(reader), true) = (&mut reader, observation.is_whole) {
            reader.on_end();
        }
        (reader, observation.is_whole)
    }

    /// Whether more chunks could change what is stored.
    pub(super) fn is_awaited(&self) -> bool {
        self.observation.as_ref().is_some_and(|it| {
            let is_recording = it.recorder.as_ref().is_some_and(ResponseObserver::is_waiting);
            !it.is_whole
                && (is_recording || it.grpc.as_ref().is_some_and(ResponseObserver::is_waiting))
        })
    }

    /// The recorded response and the size of its body, unless it was too large or cut short.
    pub(super) fn take_recording(&mut self) -> Option<(StoredResponse, u64)> {
        let observation = self.observation.as_mut()?;
        let recorder = observation.recorder.take()?;
        if observation.is_whole { recorder.finish() } else { None }
    }

    /// The HTTP status that the response's `grpc-status` stands for.
    pub(super) fn grpc_status(&self) -> Option<u16> {
        self.observation.as_ref()?.grpc.as_ref()?.status
    }
}
