//! The filter's stream callbacks, handed to an [`Exchange`].

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;

use crate::driver::proxy_wasm::{Exchange, Next, Worker};

pub(super) struct Filter {
    worker: Rc<Worker>,
    id: u32,
    exchange: Option<Exchange>,
}

impl Filter {
    pub(super) fn new(worker: Rc<Worker>, id: u32) -> Self {
        Self { worker, id, exchange: None }
    }

    fn ask(&self, callback: impl FnOnce(&Exchange) -> Next) -> Action {
        action(self.exchange.as_ref().map(callback))
    }
}

fn action(next: Option<Next>) -> Action {
    if next == Some(Next::Pause) { Action::Pause } else { Action::Continue }
}

impl Context for Filter {
    fn on_done(&mut self) -> bool {
        if let Some(exchange) = self.exchange.take() {
            exchange.on_done();
        }
        true
    }
}

impl HttpContext for Filter {
    fn on_http_request_headers(&mut self, _: usize, ended: bool) -> Action {
        let next;
        (self.exchange, next) = Exchange::begin(&self.worker, self.id, ended).unzip();
        action(next)
    }

    fn on_http_request_body(&mut self, size: usize, ended: bool) -> Action {
        self.ask(|exchange| exchange.on_request_body(size, ended))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.ask(Exchange::on_request_trailers)
    }

    fn on_http_response_headers(&mut self, _: usize, ended: bool) -> Action {
        self.ask(|exchange| exchange.on_response_headers(ended))
    }

    fn on_http_response_body(&mut self, size: usize, ended: bool) -> Action {
        self.ask(|exchange| exchange.on_response_body(size, ended))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.ask(Exchange::on_response_trailers)
    }
}
