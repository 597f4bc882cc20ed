//! Finds the route of a request.

use std::rc::Rc;

use crate::config::{Config, Route};
use crate::request::{Attribute, Head, Pattern, Properties, Request, Respelling};

/// A request that some rule concerns.
pub(crate) struct Matched {
    head: Head,
    route: usize,
    pattern: Option<Rc<Pattern>>,
    /// The other routes that the path may be a spelling of.
    respellings: Vec<Respelling>,
    body_attributes: Rc<[Rc<Attribute>]>,
}

impl Matched {
    /// `None` if the request is none of our business.
    pub(crate) fn find(config: &Config, head: Head) -> Option<Self> {
        // Every request is the door's business, and none has a route.
        if config.is_door() {
            let (respellings, body_attributes) = Default::default();
            return Some(Self { head, route: 0, pattern: None, respellings, body_attributes });
        }
        let respellings = config.respellings(&head);
        let is_limited = respellings.iter().any(|it| !config.routes[it.route].limits.is_empty());
        let (route, pattern) = match config.route(&head) {
            Some((route, pattern)) if is_limited || route.concerns(&head) => (route, pattern),
            // A preflight, respelled from one that has a route.
            None if is_limited => (config.routes.last()?, None),
            _ => return None,
        };
        let mut body_attributes = config.body_attributes[route.index].clone();
        for more in respellings.iter().map(|it| &config.body_attributes[it.route]) {
            if !more.is_empty() {
                body_attributes = [&body_attributes[..], more].concat().into();
            }
        }
        let (route, pattern) = (route.index, pattern.cloned());
        Some(Self { head, route, pattern, respellings, body_attributes })
    }

    pub(super) fn route<'a>(&self, config: &'a Config) -> &'a Route {
        &config.routes[self.route]
    }

    pub(super) fn request<'a>(
        &'a self,
        config: &'a Config,
        properties: &'a dyn Properties,
    ) -> Request<'a> {
        let mut request =
            Request::new(&self.head, self.pattern.as_deref(), config.client_ip, properties);
        request.trusted_proxies = config.trusted_proxies.as_ref();
        request.respellings = &self.respellings;
        request.body_attributes = &self.body_attributes;
        request
    }
}
