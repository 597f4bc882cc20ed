//! One worker's HTTP callouts: to the upstream for `detach`, and to the bridge for Redis.

use std::cell::RefCell;
use std::rc::Rc;

use super::platform::{Message, Platform};
use crate::Millis;
use crate::executor::{Eventually, Executor, Promise};
use crate::headers::Headers;
use crate::slab_map::SlabMap;
use crate::store::redis::Transport;

/// Takes a callout's response, or `None` if it broke off.
type OnResponse = Box<dyn FnOnce(Option<Message>)>;

pub(crate) struct Calls {
    pub platform: Rc<dyn Platform>,
    pub executor: Rc<Executor>,
    /// By token.
    in_flight: RefCell<SlabMap<u64, OnResponse>>,
}

impl Calls {
    pub(crate) fn new(platform: Rc<dyn Platform>, executor: Rc<Executor>) -> Rc<Self> {
        Rc::new(Self { platform, executor, in_flight: RefCell::default() })
    }

    /// Starts a callout, and promises what `read` makes of its response. `None` if nothing was sent.
    pub(crate) async fn start<T: 'static>(
        &self,
        cluster: &str,
        request: Message,
        timeout: Millis,
        read: fn(Option<Message>) -> T,
    ) -> Option<Promise<T>> {
        // The response to a stream's callout is dropped when the stream ends. A root's is not.
        self.executor.enter_turn().await;
        let token = self.platform.call(cluster, &request.headers, &request.body, timeout)?;
        let promise = Promise::default();
        let result = promise.clone();
        let on_response = Box::new(move |response| result.fulfil(read(response)));
        self.in_flight.borrow_mut().insert(token.into(), on_response);
        Some(promise)
    }

    pub(crate) fn on_response(&self, token: u32, response: Option<Message>) {
        let on_response = self.in_flight.borrow_mut().remove(&token.into());
        if let Some(on_response) = on_response {
            on_response(response);
        }
    }

    /// Whether nothing is in flight, ready or asleep.
    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.borrow().is_empty() && self.executor.is_idle()
    }
}

/// The commands go to the bridge as the body of `POST /N`. A callout that fails takes its
/// connection to the bridge with it, so a late reply has no other callout to be mistaken for.
impl Transport for Calls {
    fn exchange<'a>(
        &'a self,
        cluster: &'a str,
        commands: Vec<u8>,
        count: usize,
        timeout: Millis,
    ) -> Eventually<'a, Option<Vec<u8>>> {
        let path = ["/", itoa::Buffer::new().format(count)].concat();
        let headers =
            Headers::from_iter([(":method", "POST"), (":path", &path), (":authority", "redis")]);
        let request = Message { headers, body: commands };
        let replies = |response: Option<Message>| {
            response.filter(|it| it.headers.status() == 200).map(|it| it.body)
        };
        Eventually::later(
            async move { self.start(cluster, request, timeout, replies).await?.await },
        )
    }
}
