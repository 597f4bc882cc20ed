//! Refusals, as RFC 9457 problems or in an API's own words.

use std::collections::BTreeMap;

use super::{Reason, Reply};
use crate::Millis;
use crate::headers::Headers;
use crate::rate_limit::headers::seconds;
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
        let (definition, custom) = (self.reason.definition(), &errors.0[self.reason as usize]);
        let status = custom.status.unwrap_or(definition.status);
        let code = custom.code.as_deref().unwrap_or(self.reason.code());
        let (content_type, body) = match &custom.body {
            _ if is_grpc => (None, [code, ": ", &self.detail].concat().into_bytes()),
            Some(template) => {
                let values = [
                    ("{code}", code),
                    ("{title}", definition.title),
                    ("{detail}", &self.detail),
                    ("{first_seen}", self.first_seen()),
                    ("{first_request_id}", self.first_request_id()),
                ];
                (Some("application/json"), fill(template, &values).into_bytes())
            }
            None => (
                Some("application/problem+json"),
                self.document(custom, status, code, definition.title),
            ),
        };

        let mut headers = Headers::preallocated();
        let mut push_default = |name: &str, value: &[u8]| {
            if !custom.headers.contains_key(name) {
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
        headers.extend(&custom.headers);
        Reply {
            status,
            headers,
            body,
            grpc_status: is_grpc.then_some(definition.grpc_status as u32),
            details: definition.details,
        }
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

/// Replaces placeholders in one pass, so that a value is never taken for a placeholder itself.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut filled = String::with_capacity(template.len() + 128);
    let mut rest = template;
    while let Some(brace) = rest.find('{') {
        filled.push_str(&rest[..brace]);
        rest = &rest[brace..];
        let (placeholder, value) =
            values.iter().copied().find(|(name, _)| rest.starts_with(name)).unwrap_or(("{", "{"));
        let quoted = serde_json::Value::from(value).to_string();
        filled.push_str(&quoted[1..quoted.len() - 1]);
        rest = &rest[placeholder.len()..];
    }
    filled + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_stays_text_inside_a_template() {
        let values = [("{code}", "a\"b"), ("{title}", "{code}"), ("{detail}", "\n")];
        let filled = super::fill(r#"{"e":{"m":"{code} {title}{detail}{other}"}}"#, &values);
        assert_eq!(filled, r#"{"e":{"m":"a\"b {code}\n{other}"}}"#);
    }
}
