//! The answer that `key resolve` gives an operation.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use onceward::headers::Headers;
use onceward::idempotency::StoredResponse;
use serde::de::IgnoredAny;
use ureq::http::{HeaderName, HeaderValue};

use crate::Failure;

#[derive(clap::Args)]
pub(super) struct Answer {
    /// The status that retries get
    #[arg(long, value_parser = clap::value_parser!(u16).range(200..=599))]
    pub status: u16,
    /// The file with the body that retries get, or - for standard input. Default: none
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// A header that retries get. May be repeated. A JSON body has its Content-Type by default
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parts = text.split_once(':');
    let header =
        parts.and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    header.ok_or("expected one header, such as \"Location: /payments/42\"")
}

impl Answer {
    /// As a rule with this `max_response` and these `replay_cookies` would store it.
    pub(super) fn stored(
        &self,
        max_bytes: u64,
        cookies: &[String],
    ) -> Result<StoredResponse, Failure> {
        let body = self.body.as_deref().map(|path| read(path, max_bytes)).transpose()?;
        let body = body.unwrap_or_default();
        if matches!(self.status, 204 | 304) && !body.is_empty() {
            return Err(Failure::Usage(format!("a {} has no body", self.status)));
        }
        let mut headers = Headers::default();
        for (name, value) in &self.headers {
            headers.push(name.as_str(), value.as_bytes());
        }
        if !body.is_empty() && !headers.has("content-type") {
            let is_json = serde_json::from_slice::<IgnoredAny>(&body).is_ok();
            headers.push(
                "content-type",
                if is_json { "application/json" } else { "application/octet-stream" },
            );
        }
        let mut stored = StoredResponse::with_cookies(&headers, body.len(), cookies);
        let kept = stored.open().unwrap_or_default().0;
        if let Some((name, _)) = self.headers.iter().find(|(name, _)| !kept.has(name.as_str())) {
            return Err(Failure::Usage(format!("a replay does not repeat the header {name}")));
        }
        stored.append(&body);
        Ok(stored)
    }
}

fn read(path: &Path, max_bytes: u64) -> Result<Vec<u8>, Failure> {
    let unreadable = |error| Failure::Usage(format!("cannot read {}: {error}", path.display()));
    let file: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(unreadable)?)
    };
    let mut body = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut body).map_err(unreadable)?;
    if body.len() as u64 > max_bytes {
        return Err(Failure::Usage(format!(
            "the body is over `max_response`, {}",
            ByteSize(max_bytes)
        )));
    }
    Ok(body)
}
