//! Input: a JSON pointer, a newline, and a response's body.

#![no_main]

use std::rc::Rc;

use libfuzzer_sys::fuzz_target;
use onceward::headers::Headers;
use onceward::request::body::Pointer;
use onceward::usage::{UsageReader, units};
use serde_json::Value;

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

fn read(content_type: &str, pointer: &Pointer, body: &[u8], chunk_size: usize) -> Option<u64> {
    let response = Headers::from_iter([("content-type", content_type)]);
    let mut reader = UsageReader::new(vec![Rc::new(pointer.clone())], &response);
    for chunk in body.chunks(chunk_size) {
        reader.on_chunk(chunk);
    }
    reader.on_end();
    reader.value(pointer)
}

/// Rust's parser of doubles is the oracle for counts, as far as its precision goes.
fn check_count(text: &str) {
    let is_decimal = !text.contains(['n', 'N']);
    match (units(text.as_bytes()), text.trim_ascii().parse::<f64>()) {
        (Some(count), Ok(number)) => {
            let number = number.min(u64::MAX as f64);
            assert!((count as f64 - number).abs() <= 1.0 + number * 1e-15);
        }
        (None, Ok(number)) => assert!(number.is_sign_negative() || !is_decimal),
        (count, Err(_)) => assert_eq!(count, None),
    }
}

fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let Ok(line) = str::from_utf8(parts.next().unwrap_or_default()) else { return };
    check_count(line);
    let (Ok(pointer), Some(body)) = (line.parse::<Pointer>(), parts.next()) else { return };

    // Where the chunks are cut never matters.
    for content_type in [JSON, EVENTS] {
        let whole = read(content_type, &pointer, body, usize::MAX);
        for size in [1, 2 + body.len() % 13] {
            assert_eq!(read(content_type, &pointer, body, size), whole);
        }
    }

    let Ok(document) = serde_json::from_slice::<Value>(body) else { return };
    let count = document.pointer(&pointer.to_string()).and_then(|value| match value {
        Value::String(text) => units(text.as_bytes()),
        _ => units(value.to_string().as_bytes()),
    });
    // Written again, it has no repeated names and no digits that serde_json drops.
    let text = document.to_string();
    assert_eq!(read(JSON, &pointer, text.as_bytes(), 7), count);
    // What came before never spoils an event.
    let stream = [b"data: ", &body[..body.len() / 2], b"\n\ndata: ", text.as_bytes()].concat();
    assert!(count.is_none() || read(EVENTS, &pointer, &stream, 7) == count);
});
