//! Input: a config, in JSON or in YAML.

#![no_main]

#[allow(dead_code, reason = "the rest of the command uses it")]
#[path = "../../src/bin/onceward/yaml/mod.rs"]
mod yaml;

use libfuzzer_sys::fuzz_target;
use onceward::Headers;
use onceward::config::{self, Plugin};
use onceward::driver::memory::{Frame, Properties, Proxy};

/// A config that loads can serve requests.
fn serve(json: &[u8]) {
    let config = match config::parse(json) {
        Ok(Plugin::Filter(config)) => config,
        Ok(Plugin::Helper(_)) => return,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let proxy = Proxy::default();
    let worker = proxy.add_worker(*config);
    for _ in 0..3 {
        let request = [
            (":method", "POST"),
            (":authority", "a"),
            (":path", "/a?a=1"),
            ("authorization", "Bearer a"),
            ("idempotency-key", "a"),
            ("a", "1"),
        ];
        let peer = Properties::default().with(&["source", "address"], "10.0.0.1:1");
        let exchange = worker.begin(Headers::from_iter(request), false, peer);
        let body = || Frame::Data { bytes: br#"{"a": 1}"#.to_vec(), is_last: true };
        exchange.send_from_client(body());
        let headers = Headers::from_iter([(":status", "200"), ("a", "1")]);
        exchange.send_from_upstream(Frame::Headers { headers, is_last: false });
        exchange.send_from_upstream(body());
        proxy.run_for(300);
    }
}

fuzz_target!(|input: &[u8]| {
    serve(input);
    let Ok(text) = str::from_utf8(input) else { return };
    match yaml::to_json(text) {
        Ok(document) => serve(document.to_string().as_bytes()),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
