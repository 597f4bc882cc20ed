//! The reader of a response's usage, on random bodies and on very large ones.

mod differential;
mod memory;

use std::rc::Rc;

use onceward::Headers;
use onceward::request::body::Pointer;
use onceward::usage::UsageReader;

const JSON: &str = "application/x-ndjson";
const EVENTS: &str = "text/event-stream";

fn pointer(text: &str) -> Pointer {
    text.parse().unwrap()
}

fn reader(content_type: &str, pointers: &[&str]) -> UsageReader {
    let pointers = pointers.iter().map(|text| Rc::new(pointer(text))).collect();
    UsageReader::new(pointers, &Headers::from_iter([("content-type", content_type)]))
}
