//! Input: two bodies, with a NUL between them.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::headers::Headers;
use onceward::idempotency::Compare;
use serde_json::Value;

fuzz_target!(|input: &[u8]| {
    let mut bodies = input.splitn(2, |byte| *byte == 0);
    let (first, retry) = (bodies.next().unwrap_or_default(), bodies.next().unwrap_or_default());
    let is_same = |content_type: &str, ignore: &[&str], a: &[u8], b: &[u8]| {
        let ignore = ignore.iter().map(|pointer| pointer.parse().unwrap()).collect();
        let compare = Compare { parsed: true, ignore, headers: Vec::new() };
        let headers = Headers::from_iter([("content-type", content_type)]);
        compare.of(&headers, a).has_same_body(&compare.of(&headers, b))
    };

    // Ignoring a part never tells two bodies apart.
    for content_type in
        ["application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"]
    {
        if is_same(content_type, &[], first, retry) {
            assert!(is_same(content_type, &["/a", "/b/0"], first, retry));
        }
    }
    // serde_json is the oracle: it merges more than the filter may.
    let parse = |body| serde_json::from_slice::<Value>(body).ok();
    if let Some((a, b)) = parse(first).zip(parse(retry)) {
        assert!(a == b || !is_same("application/json", &[], first, retry));
    }
});
