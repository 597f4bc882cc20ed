//! What a record keeps of the request that claimed it.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{Digest, digest};
use crate::Millis;
use crate::reply::FirstSeen;
use crate::request::{Head, canonical};

const MAX_REQUEST_ID: usize = 64;
/// The end of the year 9999. RFC 3339 can write no later time.
const LATEST: Millis = 253_402_300_799_999;

/// Part of the stored format in both stores: postcard writes these fields in order.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct FirstRequest {
    /// Unix time, by the clock of the proxy that took it.
    pub seen: Option<Millis>,
    /// The start of its `x-request-id`. Empty if it had none.
    pub request_id: Vec<u8>,
    /// With `compare.parsed`: the hash of its head, with the query in any order.
    pub sorted_head: Option<Digest>,
}

impl FirstRequest {
    pub(crate) fn new(head: &Head, seen: Option<Millis>) -> Self {
        let id = head.headers.get("x-request-id").unwrap_or_default();
        Self { seen, request_id: id[..id.len().min(MAX_REQUEST_ID)].to_vec(), sorted_head: None }
    }

    /// The hash of the method, the path and the query in any order. Part of the stored format.
    pub(crate) fn sort_head(head: &Head) -> Digest {
        digest(&[head.method(), head.path(), &canonical::url_encoded(head.query(), &[])])
    }

    /// As a refusal shows it.
    pub fn shown(&self) -> FirstSeen {
        let time = self.seen.map(|millis| UNIX_EPOCH + Duration::from_millis(millis.min(LATEST)));
        FirstSeen {
            time: time
                .map(|it| humantime::format_rfc3339_millis(it).to_string())
                .unwrap_or_default(),
            request_id: String::from_utf8_lossy(&self.request_id).into_owned(),
        }
    }
}
