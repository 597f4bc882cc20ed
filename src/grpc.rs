//! gRPC and gRPC-Web: the status of a call, which HTTP's 200 does not tell.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::headers::{Headers, cut, parse};
use crate::reply::Reply;

const STATUS: &str = "grpc-status";
const GRPC: &str = "application/grpc";
const WEB: &str = "application/grpc-web";
const WEB_TEXT: &str = "application/grpc-web-text";
/// A frame starts with a byte of flags and four of length.
const PREFIX: usize = 5;
const TRAILERS_FLAG: u8 = 0x80;
/// As much as Envoy allows for headers.
const MAX_TRAILERS: usize = 64 << 10;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Whether a request or a response is gRPC-Web, binary or in base64.
pub(crate) fn is_web(headers: &Headers) -> bool {
    headers.content_type_is(WEB)
}

/// The status that a response's headers stand for in a list of statuses.
pub(crate) fn status(response: &Headers) -> u16 {
    match response.status() {
        200 => response.get(STATUS).map_or(200, http_status),
        other => other,
    }
}

/// The mapping of google.rpc.Code. A code that it lacks counts as UNKNOWN.
fn http_status(code: &[u8]) -> u16 {
    const BY_CODE: [u16; 17] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    parse::<usize>(code).and_then(|code| BY_CODE.get(code).copied()).unwrap_or(500)
}

/// A refusal as a response of headers alone. Envoy makes one only for callers that came in gRPC,
/// and not for those of gRPC-Web, even where an earlier filter has translated their request.
pub(crate) fn refusal(refusal: Reply, request: &Headers) -> Reply {
    let kind = [WEB_TEXT, WEB].into_iter().find(|kind| request.content_type_is(kind));
    let mut headers = refusal.headers.without(|name| name == b"content-type");
    headers.push("content-type", kind.unwrap_or(GRPC));
    headers.extend(refusal.grpc_status.map(|code| (STATUS, code.to_string())));
    headers.push("grpc-message", percent_encode(&refusal.body, ESCAPED).to_string());
    Reply { status: 200, headers, body: Vec::new(), ..refusal }
}

/// Finds the status of a response that gives it last: in trailers, or for gRPC-Web in a frame.
#[derive(Default)]
pub(crate) struct StatusReader {
    pub is_web: bool,
    /// gRPC-Web in base64, with the characters of a group that is not whole yet.
    text: Option<Vec<u8>>,
    /// What is left of the message that is passing.
    skipping: usize,
    /// The start of a frame, or all of the trailers' frame so far.
    frame: Vec<u8>,
    /// The HTTP status that the call's gRPC status stands for, once it has been seen.
    pub status: Option<u16>,
}

impl StatusReader {
    /// `None` if the headers tell the status.
    pub(crate) fn of(response: &Headers) -> Option<Self> {
        if !response.content_type_is(GRPC) || response.status() != 200 || response.has(STATUS) {
            return None;
        }
        let text = response.content_type_is(WEB_TEXT).then(Vec::new);
        Some(Self { is_web: is_web(response), text, ..Self::default() })
    }

    /// Takes the value of the `grpc-status` trailer.
    pub(crate) fn on_trailer(&mut self, code: &[u8]) {
        self.status = Some(http_status(code));
    }

    /// Takes the next piece of a gRPC-Web body.
    pub(crate) fn on_web_chunk(&mut self, chunk: &[u8]) {
        let Some(mut text) = self.text.take() else { return self.read_frames(chunk) };
        text.extend_from_slice(chunk);
        // Each frame may have its own padding, so the groups are decoded one by one.
        let (groups, rest) = text.as_chunks::<4>();
        for group in groups {
            let mut bytes = [0; 3];
            let length = STANDARD.decode_slice(group, &mut bytes).unwrap_or(0);
            self.read_frames(&bytes[..length]);
        }
        self.text = Some(rest.to_vec());
    }

    fn read_frames(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.status.is_none() {
            if self.skipping > 0 {
                let skipped = self.skipping.min(bytes.len());
                (self.skipping, bytes) = (self.skipping - skipped, &bytes[skipped..]);
                continue;
            }
            self.frame.push(bytes[0]);
            bytes = &bytes[1..];
            let Some(([flags, length @ ..], content)) = self.frame.split_first_chunk::<PREFIX>()
            else {
                continue;
            };
            let length = u32::from_be_bytes(*length) as usize;
            if *flags != TRAILERS_FLAG || length > MAX_TRAILERS {
                self.skipping = length;
                self.frame.clear();
            } else if content.len() == length {
                let mut lines = content.split(|byte| *byte == b'\n').map(|line| cut(line, b':'));
                let line = lines.find(|(name, _)| name.eq_ignore_ascii_case(STATUS.as_bytes()));
                self.status = line.map(|(_, code)| http_status(code));
                self.frame.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(flags: u8, content: &[u8]) -> Vec<u8> {
        [&[flags], &(content.len() as u32).to_be_bytes()[..], content].concat()
    }

    #[test]
    fn the_trailers_frame_is_found_however_the_body_is_cut_and_never_inside_a_message() {
        let forged = frame(TRAILERS_FLAG, b"grpc-status: 0\r\n");
        let trailers = frame(TRAILERS_FLAG, b"grpc-message: no\r\nGrpc-Status: 16\r\n");
        let frames = [frame(0, &forged), frame(0, b""), trailers];
        let text = frames.iter().map(|frame| STANDARD.encode(frame)).collect::<String>();
        for (kind, body) in [(WEB, frames.concat()), (WEB_TEXT, text.into_bytes())] {
            let response = Headers::from_iter([(":status", "200"), ("content-type", kind)]);
            for size in 1..=body.len() {
                let mut reader = StatusReader::of(&response).unwrap();
                body.chunks(size).for_each(|chunk| reader.on_web_chunk(chunk));
                assert_eq!(reader.status, Some(401), "{kind} in chunks of {size}");
            }
        }
    }
}
