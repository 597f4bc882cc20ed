//! Input: the parameters of a Content-Type, or of a part's Content-Disposition.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::headers::Headers;
use onceward::request::body;

/// The field `id` of an upload that has one part, `7`, under the boundary `b`.
fn id(content_type: &[&[u8]], disposition: &[&[u8]]) -> Result<Vec<Vec<u8>>, &'static str> {
    let headers = Headers::from_iter([("content-type", content_type.concat())]);
    let upload =
        [b"--b\r\nContent-Disposition: ", &disposition.concat()[..], b"\r\n\r\n7\r\n--b--"];
    body::values(&headers, &upload.concat(), &"/id".parse().unwrap())
}

fuzz_target!(|input: &[u8]| {
    const UPLOAD: &[u8] = b"multipart/form-data; boundary=b";
    const PART: &[u8] = b"form-data; name=id";
    // A header with one of these does not get as far as its parameters.
    if input.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t') {
        return;
    }

    // Whatever comes between them, a second value is never overlooked.
    for second in [&b"; boundary=c"[..], b"; charset=utf-7"] {
        let found = id(&[UPLOAD, b";", input, second], &[PART]);
        assert!(found.is_err() || input.contains(&b','), "{found:?}");
    }
    assert!(id(&[UPLOAD], &[PART, b";", input, b"; name=other"]).is_err());

    // Text within quotes never counts as a parameter. It may only make the request unreadable.
    let mut note = b"; note=\"".to_vec();
    for byte in input {
        if b"\"\\".contains(byte) {
            note.push(b'\\');
        }
        note.push(*byte);
    }
    note.push(b'"');
    for found in [id(&[UPLOAD, &note], &[PART]), id(&[UPLOAD], &[PART, &note])] {
        match found {
            Ok(values) => assert_eq!(values, [b"7"]),
            Err(_) => assert!(input.iter().any(|byte| b"\"\\,".contains(byte))),
        }
    }
});
