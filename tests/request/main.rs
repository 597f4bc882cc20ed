//! What a config makes of one request, with no proxy and no store.

mod attributes;
mod client_ip;
mod conditions;
mod patterns;

use onceward::config::{self, Config};
use onceward::headers::Headers;
use onceward::request::{Head, Properties, Request};
use serde_json::Value;

fn try_compile(json: &Value) -> Result<Config, String> {
    let spec = config::read(json.to_string().as_bytes()).map_err(|error| error.to_string())?;
    Config::compile(&spec).map_err(|error| error.to_string())
}

fn compile(json: Value) -> Config {
    try_compile(&json).unwrap()
}

#[track_caller]
fn assert_refused(json: Value, words: &str) {
    let message = try_compile(&json).expect_err("the config must be refused");
    assert!(message.contains(words), "{message}");
}

/// A GET of `host/path`.
fn head(target: &str, headers: &[(&str, &str)]) -> Head {
    let (host, path) = target.split_at(target.find('/').unwrap());
    let start = [(":method", "GET"), (":authority", host), (":path", path)];
    Head::new(start.iter().chain(headers).copied().collect::<Headers>())
}

/// What Envoy knows: the peer, and one value for every claim.
#[derive(Default)]
struct Known {
    peer: &'static str,
    claim: Option<Vec<u8>>,
}

impl Properties for Known {
    fn property(&self, _: &str) -> Option<Vec<u8>> {
        self.claim.clone()
    }

    fn peer_address(&self) -> Option<Vec<u8>> {
        Some(self.peer.into())
    }
}

fn request<'a>(config: &'a Config, head: &'a Head, known: &'a Known) -> Request<'a> {
    let pattern = config.route(head).unwrap().1.map(AsRef::as_ref);
    let mut request = Request::new(head, pattern, config.client_ip, known);
    request.trusted_proxies = config.trusted_proxies.as_ref();
    request
}
