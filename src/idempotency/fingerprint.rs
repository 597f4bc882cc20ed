//! Tells whether a retry has the body of the first request, without keeping either.

use memchr::memmem;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::headers::Headers;
use crate::request::multipart;

/// A hash of a request's body.
///
/// Part of the stored format, within a [`Receipt`](super::Receipt): postcard writes these fields in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Fingerprint {
    sha256: [u8; 32],
    /// How many bytes it covers, where the upstream responded before the body ended.
    prefix: Option<u64>,
}

/// Hashes a body as it streams by.
#[derive(Clone)]
pub struct Hasher {
    sha: Sha256,
    hashed: u64,
    /// Bytes past this many are ignored.
    limit: Option<u64>,
    /// Clients pick a new multipart boundary for each try, so it is left out.
    delimiter: Option<Vec<u8>>,
    /// The end of the last chunk, which may be the start of a delimiter.
    carried: Vec<u8>,
}

/// Stands for a delimiter. It is long and arbitrary so that no file holds it by chance. Part of the
/// stored format: fingerprints hash it.
const SEPARATOR: &[u8] = b"\r\n--\xff\0onceward:part\0\xff";

impl Hasher {
    pub fn new(headers: &Headers) -> Self {
        let delimiter = multipart::boundary(headers).map(multipart::delimiter);
        // The first delimiter lacks the line break that the others have.
        let carried = if delimiter.is_some() { b"\r\n".to_vec() } else { Vec::new() };
        Self { sha: Sha256::new(), hashed: 0, limit: None, delimiter, carried }
    }

    /// A hasher that covers as much of a retry as `first` covers of the first request.
    pub fn like(first: &Fingerprint, headers: &Headers) -> Self {
        Self { limit: first.prefix, ..Self::new(headers) }
    }

    pub fn update(&mut self, chunk: &[u8]) {
        let Some(delimiter) = self.delimiter.take() else { return self.absorb(chunk) };
        let mut bytes = std::mem::take(&mut self.carried);
        bytes.extend_from_slice(chunk);
        let mut done = 0;
        for found in memmem::find_iter(&bytes, &delimiter) {
            self.absorb(&bytes[done..found]);
            self.absorb(SEPARATOR);
            done = found + delimiter.len();
        }
        let settled = done.max(bytes.len().saturating_sub(delimiter.len() - 1));
        self.absorb(&bytes[done..settled]);
        self.carried = bytes[settled..].to_vec();
        self.delimiter = Some(delimiter);
    }

    /// The fingerprint of a body that has ended.
    pub fn whole(mut self) -> Fingerprint {
        let carried = std::mem::take(&mut self.carried);
        self.absorb(&carried);
        Fingerprint { sha256: self.sha.finalize().into(), prefix: self.limit }
    }

    /// The fingerprint of what has come of a body so far.
    pub fn so_far(self) -> Fingerprint {
        Fingerprint { sha256: self.sha.finalize().into(), prefix: Some(self.hashed) }
    }

    fn absorb(&mut self, bytes: &[u8]) {
        let wanted =
            self.limit.map_or(u64::MAX, |limit| limit - self.hashed).min(bytes.len() as u64);
        self.sha.update(&bytes[..wanted as usize]);
        self.hashed += wanted;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upload(boundary: &str, file: &str) -> (Headers, Vec<u8>) {
        let headers = Headers::from_iter([(
            "content-type",
            format!("multipart/form-data; boundary={boundary}"),
        )]);
        (headers, format!("--{boundary}\r\na: b\r\n\r\n{file}\r\n--{boundary}--\r\n").into_bytes())
    }

    fn hash(mut hasher: Hasher, body: &[u8], chunk: usize) -> Hasher {
        body.chunks(chunk).for_each(|chunk| hasher.update(chunk));
        hasher
    }

    #[test]
    fn neither_the_boundary_nor_the_chunking_changes_a_fingerprint() {
        let fingerprint = |boundary, file, chunk| {
            let (headers, body) = upload(boundary, file);
            hash(Hasher::new(&headers), &body, chunk).whole()
        };
        for chunk in 1..60 {
            assert_eq!(
                fingerprint("a-longer-one", "\r\n--text", chunk),
                fingerprint("x1", "\r\n--text", 1000)
            );
            assert_ne!(fingerprint("x1", "other", chunk), fingerprint("x1", "text", 1000));
        }
    }

    #[test]
    fn a_retry_matches_a_first_request_that_was_cut_anywhere() {
        let ((headers, body), (again, retry)) = (upload("one", "text"), upload("another", "text"));
        for cut in 0..body.len() {
            let first = hash(Hasher::new(&headers), &body[..cut], 7).so_far();
            assert_eq!(hash(Hasher::like(&first, &again), &retry, 5).whole(), first);
        }
    }
}
