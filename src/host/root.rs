//! The root context: one for each config on each thread.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{BufferType, ContextType, MapType};

use super::bridge::Bridge;
use super::envoy::Envoy;
use super::filter::Filter;
use super::{abi, latch, relay};
use crate::config::{self, ConfigError, Plugin};
use crate::driver::proxy_wasm::{Message, Worker};
use crate::headers::Headers;

pub(super) struct Root {
    id: u32,
    role: Role,
    /// Envoy wants this root gone, and is waiting for its calls to end.
    is_leaving: bool,
}

enum Role {
    Unconfigured,
    Filter(Rc<Worker>, Rc<Envoy>),
    Latch(Rc<latch::Queue>),
    Relay(Rc<relay::Holder>),
    Bridge,
}

impl Role {
    fn start(configuration: &[u8]) -> Result<Self, ConfigError> {
        Ok(match config::parse(configuration)? {
            Plugin::Filter(config) => {
                let envoy = Rc::new(Envoy::new(&config.namespace));
                Self::Filter(Worker::start(*config, envoy.clone())?, envoy)
            }
            Plugin::Helper(config::Role::Latch) => Self::Latch(Rc::default()),
            Plugin::Helper(config::Role::Relay) => Self::Relay(Rc::default()),
            Plugin::Helper(config::Role::Bridge) => Self::Bridge,
            // `parse` returns the door as a filter.
            Plugin::Helper(config::Role::Operator) => Self::Unconfigured,
        })
    }
}

impl Root {
    pub(super) fn new(id: u32) -> Self {
        Self { id, role: Role::Unconfigured, is_leaving: false }
    }

    /// Runs a root callback of the filter. Returns whether nothing is left in flight.
    fn run(&self, callback: impl FnOnce(&Rc<Worker>)) -> bool {
        let Role::Filter(worker, envoy) = &self.role else { return true };
        envoy.in_root(self.id, || callback(worker));
        if self.is_leaving && worker.is_idle() {
            worker.close();
        }
        worker.is_idle()
    }

    fn serve(&mut self, callback: impl FnOnce(&Rc<Worker>)) {
        if self.run(callback) && std::mem::take(&mut self.is_leaving) {
            self.done();
        }
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, size: usize, _: usize) {
        // A call can end with no headers at all.
        let headers =
            (headers > 0).then(|| abi::header_pairs(MapType::HttpCallResponseHeaders)).flatten();
        let response = headers.and_then(Headers::from_wire);
        let response = response.map(|headers| Message {
            headers,
            body: abi::buffer(BufferType::HttpCallResponseBody, size),
        });
        self.serve(|worker| worker.on_answer(token, response));
    }

    /// Destroying a root cancels its calls, so a config update waits for detached requests.
    fn on_done(&mut self) -> bool {
        self.is_leaving = true;
        self.run(|worker| worker.on_nudge())
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        // One update calls this several times, always with the same config.
        if !matches!(self.role, Role::Unconfigured) {
            return true;
        }
        self.role = match Role::start(&abi::buffer(BufferType::PluginConfiguration, size)) {
            Ok(role) => role,
            Err(error) => {
                log::error!("config refused: {error}");
                return false;
            }
        };
        true
    }

    fn on_tick(&mut self) {
        match &self.role {
            Role::Relay(holder) => holder.on_tick(),
            _ => self.serve(Worker::on_tick),
        }
    }

    fn on_queue_ready(&mut self, queue: u32) {
        // Each message has a callback of its own.
        let message = abi::dequeue(queue).unwrap_or_default();
        match &self.role {
            Role::Latch(_) => latch::on_release(&message),
            Role::Relay(holder) => holder.on_message(&message),
            _ => self.serve(|worker| match relay::read_report(&message) {
                Some((stream, routed)) => worker.on_routed(stream, routed),
                None => worker.on_nudge(),
            }),
        }
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if matches!(self.role, Role::Bridge) {
            ContextType::StreamContext
        } else {
            ContextType::HttpContext
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        match &self.role {
            Role::Filter(worker, _) => Some(Box::new(Filter::new(worker.clone(), id))),
            Role::Latch(queue) => Some(Box::new(latch::Latch::new(queue.clone(), id))),
            Role::Relay(holder) => Some(Box::new(relay::Relay::new(holder.clone(), id))),
            Role::Unconfigured | Role::Bridge => None,
        }
    }

    fn create_stream_context(&self, _: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(Bridge::default()))
    }
}
