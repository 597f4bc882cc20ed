//! The upstream's answer as it passes: copied for the store, never buffered in Envoy.

use crate::buffer_budget::{BufferBudget, Priority, Reservation};
use crate::grpc::StatusReader;
use crate::headers::Headers;
use crate::idempotency::StoredResponse;

pub struct Download {
    /// Gone once it has grown too large.
    copy: Option<(StoredResponse, Reservation)>,
    pub grpc: Option<StatusReader>,
    pub announces_trailers: bool,
    declared: Option<u64>,
    seen: u64,
    most: u64,
    is_whole: bool,
    encoding: Encoding,
}

enum Encoding {
    None,
    Gzip,
    Other,
}

impl Download {
    /// Copies a body of up to `most` bytes. `None` if there is nothing to copy or to look for.
    pub fn begin(
        response: &Headers,
        ended: bool,
        most: Option<u64>,
        grpc: Option<StatusReader>,
        room: &BufferBudget,
    ) -> Option<Self> {
        let declared = if ended { Some(0) } else { response.content_length() };
        let size = declared.unwrap_or(0);
        let room =
            most.filter(|most| size <= *most).and_then(|_| room.reserve(Priority::Response, size));
        let copy = room.map(|room| (StoredResponse::begin(response, size as usize), room));
        if copy.is_none() && grpc.is_none() {
            return None;
        }
        // Trailers come after the declared length.
        let declared = declared.filter(|_| ended || grpc.is_none());
        let (most, is_whole) = (most.unwrap_or(0), declared == Some(0));
        let encoding = match response.get("content-encoding") {
            None => Encoding::None,
            Some(b"gzip") => Encoding::Gzip,
            Some(_) => Encoding::Other,
        };
        let announces_trailers = response.has("trailer");
        Some(Self { copy, grpc, announces_trailers, declared, seen: 0, most, is_whole, encoding })
    }

    /// An HTTP/1 client is done at Content-Length, before the callback that ends the stream.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Whether more chunks could change what is stored.
    pub fn is_awaited(&self) -> bool {
        !self.is_whole && (self.copy.is_some() || self.grpc.is_some())
    }

    /// Whether a decompressor could make more than `most` bytes of the body's last chunk.
    pub fn may_inflate_past(&self, most: usize, size: usize, read: impl Fn() -> Vec<u8>) -> bool {
        match self.encoding {
            Encoding::None => false,
            // It ends with the size of all that it holds.
            Encoding::Gzip if size >= 4 => {
                read().last_chunk().is_some_and(|end| u32::from_le_bytes(*end) as usize > most)
            }
            Encoding::Gzip | Encoding::Other => size > 1,
        }
    }

    pub fn take(&mut self, size: usize, ended: bool, read: impl FnOnce() -> Vec<u8>) {
        if self.is_whole {
            return;
        }
        self.seen += size as u64;
        self.is_whole = ended || self.declared == Some(self.seen);
        self.copy.take_if(|(_, room)| self.seen > self.most || !room.grow_to(self.seen));
        let frames = self.grpc.as_mut().filter(|reader| reader.is_web);
        if size == 0 || (self.copy.is_none() && frames.is_none()) {
            return;
        }
        let chunk = read();
        if let Some((answer, _)) = &mut self.copy {
            answer.append(&chunk);
        }
        if let Some(reader) = frames {
            reader.on_web_chunk(&chunk);
            // A gRPC-Web client is done at the frame with the status.
            self.is_whole |= reader.status.is_some();
        }
    }

    /// The answer and the size of its body, if it is whole.
    pub fn answer(&mut self) -> Option<(StoredResponse, u64)> {
        self.copy.take().filter(|_| self.is_whole).map(|(answer, _)| (answer, self.seen))
    }
}
