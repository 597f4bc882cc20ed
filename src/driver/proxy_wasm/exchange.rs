//! One request's stream, joined to the task that runs its life.

use std::rc::Rc;

use super::callbacks::Next;
use super::platform::{Side, StreamId};
use super::stream::WasmStream;
use super::worker::Worker;
use crate::engine::{self, Hop, Matched};
use crate::executor::Task;
use crate::request::Head;

/// A request that some rule concerns. Call [`Exchange::on_done`] before dropping it.
pub struct Exchange {
    stream: Rc<WasmStream>,
    task: Task,
}

impl Exchange {
    /// Handles a request's headers. Without an exchange, the request is none of our business.
    pub fn begin(worker: &Rc<Worker>, id: StreamId, ended: bool) -> Option<(Self, Next)> {
        let mut headers = worker.platform().headers(id, Side::Request);
        for name in worker.engine.remove_forged_report(&mut headers) {
            worker.platform().set_header(id, Side::Request, &name, None);
        }
        let head = Head::new(headers);
        let declared = head.headers.content_length();
        let new_stream = || Rc::new(WasmStream::new(worker.clone(), id, declared, ended));
        let matched = Matched::find(&worker.engine.config, head);
        let exchange = match worker.waiting_for(id) {
            Some(waiting) => {
                let stream = new_stream();
                waiting.hop.set(Some(Hop { stream: stream.clone(), matched }));
                Self { stream, task: waiting.task.clone() }
            }
            None => {
                let (matched, stream) = (matched?, new_stream());
                Self { task: Task::new(life(stream.clone(), matched)), stream }
            }
        };
        let next = exchange.stream.on_request_headers(&exchange.task);
        Some((exchange, next))
    }

    /// Handles a chunk of `size` bytes from the client.
    pub fn on_request_body(&self, size: usize, ended: bool) -> Next {
        self.stream.on_request_body(size, ended, &self.task)
    }

    /// Handles the trailers that end a request.
    pub fn on_request_trailers(&self) -> Next {
        self.stream.on_request_trailers(&self.task)
    }

    /// Handles the headers of a response, be it the upstream's or a local reply.
    pub fn on_response_headers(&self, ended: bool) -> Next {
        self.stream.on_response_headers(ended, &self.task)
    }

    /// Handles a chunk of the response. After a pause, `size` includes the bytes that were paused.
    pub fn on_response_body(&self, size: usize, ended: bool) -> Next {
        self.stream.on_response_body(size, ended, &self.task)
    }

    /// Handles the trailers that end a response.
    pub fn on_response_trailers(&self) -> Next {
        self.stream.on_response_trailers(&self.task)
    }

    /// The stream has ended, in whatever way. Its properties can be read for the last time.
    pub fn on_done(&self) {
        self.stream.on_done(&self.task);
    }
}

async fn life(stream: Rc<WasmStream>, matched: Matched) {
    engine::run(&stream.worker.engine, &*stream, &matched).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every request allocates this, and holds it for as long as it is in flight.
    #[test]
    fn the_future_of_a_request_stays_small() {
        fn size<F>(_: fn(Rc<WasmStream>, Matched) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size(life) <= 1400, "{} bytes: box the phase that has grown", size(life));
    }
}
