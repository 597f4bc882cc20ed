//! Refusals, as RFC 9457 problems or in an API's own words.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::template::{self, Filling};
use super::{Figures, Reason, Reply, seconds};
use crate::Millis;
use crate::headers::Headers;
use crate::request::Fault;

/// A refusal, before a route's `errors` turns it into a [`Reply`].
#[derive(Clone, Debug)]
pub struct Problem {
    pub reason: Reason,
    /// A sentence for the client. It never quotes the request.
    pub detail: String,
    pub retry_after: Option<Millis>,
    /// The names of the limits that refused.
    pub violated: Vec<String>,
    /// The status and Location of a response that cannot be replayed.
    pub original: Option<(u16, Option<Vec<u8>>)>,
    /// The request that holds the key or the id.
    pub first: Option<Box<FirstSeen>>,
    /// Left out where the config has no words of its own for this refusal.
    pub by_limit: Option<Box<ByLimit>>,
}

/// What the refusing limit adds to a refusal.
#[derive(Clone, Debug)]
pub struct ByLimit {
    pub figures: Figures,
    pub error: Option<Rc<ErrorOverride>>,
}

/// Who will read a refusal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    Program,
    Browser,
    Grpc,
}

/// What a refusal says of the first request. A text is empty where it is not known.
#[derive(Clone, Debug)]
pub struct FirstSeen {
    /// In RFC 3339.
    pub time: String,
    pub request_id: String,
}

/// A route's `errors`, in the order of [`Reason::ALL`].
#[derive(Debug)]
pub struct Errors(pub [ErrorOverride; Reason::ALL.len()]);

/// What a config replaces in one error.
#[derive(Clone, Debug, Default)]
pub struct ErrorOverride {
    pub status: Option<u16>,
    pub code: Option<String>,
    /// The problem's `type`.
    pub kind: Option<String>,
    /// JSON, with placeholders in its strings.
    pub body: Option<String>,
    /// A page for browsers, with placeholders.
    pub html: Option<String>,
    pub retry_after: Option<bool>,
    pub headers: BTreeMap<String, String>,
}

impl Errors {
    pub(crate) fn of(&self, reason: Reason) -> &ErrorOverride {
        &self.0[reason as usize]
    }
}

impl ErrorOverride {
    /// Whether it has a text in which a placeholder could stand.
    pub(crate) fn has_templates(&self) -> bool {
        self.body.is_some() || self.html.is_some() || !self.headers.is_empty()
    }

    /// Each field of this one, or else that of `base`.
    pub(crate) fn laid_over(&self, base: &Self) -> Self {
        let (own, mut base) = (self.clone(), base.clone());
        base.headers.extend(own.headers);
        Self {
            status: own.status.or(base.status),
            code: own.code.or(base.code),
            kind: own.kind.or(base.kind),
            body: own.body.or(base.body),
            html: own.html.or(base.html),
            retry_after: own.retry_after.or(base.retry_after),
            headers: base.headers,
        }
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Missing(name) => {
                Reason::AttributeMissing.because(format!("The request has no \"{name}\"."))
            }
            Fault::Invalid(sentence) => Reason::AttributeInvalid.because(sentence),
            Fault::NeedsBody => Reason::AttributeInvalid.because("The body cannot be read."),
        }
    }
}

impl Problem {
    pub fn retry_after(self, wait: Millis) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn reply(&self, errors: &Errors, is_grpc: bool) -> Reply {
        self.reply_to(if is_grpc { Reader::Grpc } else { Reader::Program }, errors)
    }

    /// Whether a browser would be shown a page.
    pub(crate) fn has_page(&self, errors: &Errors) -> bool {
        errors.of(self.reason).html.is_some()
            || self.error_of_limit().is_some_and(|error| error.html.is_some())
    }

    fn error_of_limit(&self) -> Option<&ErrorOverride> {
        self.by_limit.as_ref()?.error.as_deref()
    }

    pub(crate) fn reply_to(&self, reader: Reader, errors: &Errors) -> Reply {
        let (definition, of_route) = (self.reason.definition(), errors.of(self.reason));
        let merged = self.error_of_limit().map(|own| own.laid_over(of_route));
        let custom = merged.as_ref().unwrap_or(of_route);
        let status = custom.status.unwrap_or(definition.status);
        let code = custom.code.as_deref().unwrap_or(self.reason.code());
        let values = |placeholder: &str| self.filling(placeholder, code);
        let (content_type, body) = match (reader, &custom.html, &custom.body) {
            (Reader::Grpc, ..) => (None, [code, ": ", &self.detail].concat().into_bytes()),
            (Reader::Browser, Some(page), _) => {
                (Some("text/html; charset=utf-8"), template::html(page, &values).into_bytes())
            }
            (.., Some(body)) => {
                (Some("application/json"), template::json(body, &values).into_bytes())
            }
            (.., None) => (
                Some("application/problem+json"),
                self.document(custom, status, code, definition.title),
            ),
        };

        let mut headers = Headers::preallocated();
        let is_page = reader == Reader::Browser && custom.html.is_some();
        let mut push_default = |name: &str, value: &[u8]| {
            if !custom.headers.contains_key(name) || (is_page && name == "content-type") {
                headers.push(name, value);
            }
        };
        if let Some(content_type) = content_type {
            push_default("content-type", content_type.as_bytes());
        }
        if let Some(wait) = self.retry_after
            && custom.retry_after != Some(false)
        {
            push_default(
                "retry-after",
                itoa::Buffer::new().format(seconds(wait).max(1)).as_bytes(),
            );
        }
        if let Some((_, Some(location))) = &self.original {
            push_default("location", location);
        }
        for (name, value) in &custom.headers {
            // The config's Content-Type is that of its `body`.
            if is_page && name == "content-type" {
                continue;
            }
            // Braces in the headers of other errors have always been plain text.
            if self.by_limit.is_none() {
                headers.push(name, value);
            } else if let Some(filled) = template::header(value, &values) {
                headers.push(name, filled);
            }
        }
        Reply {
            status,
            headers,
            body,
            grpc_status: (reader == Reader::Grpc).then_some(definition.grpc_status as u32),
            details: definition.details,
        }
    }

    fn filling(&self, placeholder: &str, code: &str) -> Option<Filling> {
        let text = match placeholder {
            "code" => code,
            "title" => self.reason.definition().title,
            "detail" => &self.detail,
            "first_seen" => self.first_seen(),
            "first_request_id" => self.first_request_id(),
            _ => return self.by_limit.as_ref()?.figures.filling(placeholder),
        };
        Some(Filling::Text(text.to_owned()))
    }

    fn first_seen(&self) -> &str {
        self.first.as_ref().map_or("", |first| &first.time)
    }

    fn first_request_id(&self) -> &str {
        self.first.as_ref().map_or("", |first| &first.request_id)
    }

    fn document(&self, custom: &ErrorOverride, status: u16, code: &str, title: &str) -> Vec<u8> {
        #[derive(serde::Serialize)]
        struct Document<'a> {
            r#type: &'a str,
            title: &'a str,
            status: u16,
            detail: &'a str,
            code: &'a str,
            #[serde(rename = "violated-policies", skip_serializing_if = "<[_]>::is_empty")]
            violated: &'a [String],
            #[serde(skip_serializing_if = "Option::is_none")]
            original_status: Option<u16>,
            #[serde(skip_serializing_if = "str::is_empty")]
            first_seen: &'a str,
            #[serde(skip_serializing_if = "str::is_empty")]
            first_request_id: &'a str,
        }
        let urn = ["urn:onceward:problem:", self.reason.code()].concat();
        let document = Document {
            r#type: custom.kind.as_deref().unwrap_or(&urn),
            title,
            status,
            detail: &self.detail,
            code,
            violated: &self.violated,
            original_status: self.original.as_ref().map(|(status, _)| *status),
            first_seen: self.first_seen(),
            first_request_id: self.first_request_id(),
        };
        serde_json::to_vec(&document).unwrap_or_default()
    }
}
