//! The config's leaf values. Each says once what it allows, for both its refusal and its schema.

use std::ops::RangeInclusive;

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

use super::Role;
use super::spec::Map;
use crate::idempotency::{self, OnNoId, OnUnknown};
use crate::policy::OnFailure;
use crate::rate_limit::{
    self, Algorithm, Dialect, MAX_PERIOD_QUOTA, MAX_QUOTA, OnMissing, calendar,
};
use crate::request::{self, body, property};
use crate::{Millis, headers};

fn read<'de, D: Deserializer<'de>, T>(
    from: D,
    allowed: &str,
    read: fn(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    let mut found = None;
    offer(from, allowed, &mut |value| {
        found = read(value);
        found.is_some()
    })?;
    found.ok_or_else(|| D::Error::custom(allowed))
}

/// The part of [`read`] that all leaves share, so that the module has one copy of it.
#[inline(never)]
fn offer<'de, D: Deserializer<'de>>(
    from: D,
    allowed: &str,
    takes: &mut dyn FnMut(&Value) -> bool,
) -> Result<(), D::Error> {
    let value = Value::deserialize(from)?;
    if takes(&value) { Ok(()) } else { Err(D::Error::custom(mismatch(&value, allowed, takes))) }
}

/// Says that `value` is not what is `allowed`, and what to write if a near spelling `fits`.
pub(super) fn mismatch(
    value: &Value,
    allowed: &str,
    fits: &mut dyn FnMut(&Value) -> bool,
) -> String {
    let unquoted = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    let listed = Value::Array(vec![value.clone()]);
    let fix = match unquoted {
        Some(bare @ (Value::Number(_) | Value::Bool(_))) if fits(&bare) => {
            format!("; drop the quotes: {bare}")
        }
        _ if (value.is_string() || value.is_number()) && fits(&listed) => {
            format!("; put it in brackets: {listed}")
        }
        _ if value.is_object() && fits(&listed) => "; put it in brackets: [{...}]".to_owned(),
        _ => String::new(),
    };
    format!("found {value}; allowed: {allowed}{fix}")
}

macro_rules! leaf {
    ($name:ty, $allowed:expr, $schema:tt, $read:expr) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                read(from, $allowed, $read)
            }
        }

        #[cfg(feature = "cli")]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let mut schema = schemars::json_schema!($schema);
                schema.insert("description".into(), $allowed.into());
                schema
            }
        }
    };
}

macro_rules! scalar {
    ($name:ident($inner:ty), $allowed:expr, $schema:tt, $read:expr) => {
        #[doc = $allowed]
        #[allow(rustdoc::bare_urls, reason = "the text is also an error message")]
        #[derive(Clone, Debug)]
        pub struct $name(pub $inner);

        leaf!($name, $allowed, $schema, |value| {
            let read: fn(&Value) -> Option<$inner> = $read;
            read(value).map($name)
        });
    };
}

macro_rules! choice {
    ($name:ty: $first:literal => $head:path $(, $text:literal => $variant:path)*) => {
        leaf!($name, concat!("\"", $first, "\"" $(, ", \"", $text, "\"")*), { "enum": [$first $(, $text)*] }, |value| {
            // Fails to compile when a variant has no name here.
            let _ = |variant: $name| match variant { $head $(| $variant)* => () };
            match value.as_str()? {
                $first => Some($head),
                $($text => Some($variant),)*
                _ => None,
            }
        });
    };
}

/// Reads a [`Count`] for a field that allows fewer values, so that its refusal names those.
macro_rules! narrow_count {
    ($name:ident, $min:literal, $max:literal) => {
        pub(super) struct $name(Count);

        leaf!($name, concat!("a whole number from ", $min, " to ", $max),
            { "type": "integer", "minimum": $min, "maximum": $max },
            |value| whole(value, $min..=$max).map(Count).map($name));

        impl $name {
            pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Count>, D::Error> {
                Ok(Option::<Self>::deserialize(from)?.map(|narrow| narrow.0))
            }
        }
    };
}

/// Whether a limit's counters are in the configured store, or each proxy has its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Shared,
    Local,
}

choice!(Role: "latch" => Role::Latch, "bridge" => Role::Bridge, "relay" => Role::Relay, "operator" => Role::Operator);
choice!(Algorithm: "sliding_window" => Algorithm::SlidingWindow, "token_bucket" => Algorithm::TokenBucket,
    "fixed_window" => Algorithm::FixedWindow, "concurrency" => Algorithm::Concurrency);
choice!(Sharing: "shared" => Sharing::Shared, "local" => Sharing::Local);
choice!(OnMissing: "shared" => OnMissing::Shared, "skip" => OnMissing::Skip, "reject" => OnMissing::Reject);
choice!(OnFailure: "allow" => OnFailure::Allow, "deny" => OnFailure::Deny, "local" => OnFailure::Local);
choice!(OnUnknown: "refuse" => OnUnknown::Refuse, "retry" => OnUnknown::Retry);
choice!(OnNoId: "run" => OnNoId::Run, "reject" => OnNoId::Reject);
choice!(request::Normalize: "email" => request::Normalize::Email, "digits" => request::Normalize::Digits);
choice!(Dialect: "x-ratelimit" => Dialect::XRateLimit, "draft-06" => Dialect::Draft06,
    "draft-07" => Dialect::Draft07, "draft-08" => Dialect::Draft08);

scalar!(Count(u64), "a whole number from 0 to 1000000000", { "type": "integer", "minimum": 0, "maximum": MAX_QUOTA },
    |value| whole(value, 0..=MAX_QUOTA));

/// Reads a limit's `cost` that is no object, so that its refusal offers that form too.
pub(super) struct FixedCost(Count);

leaf!(FixedCost, "a whole number from 0 to 1000000000, or an object such as {\"reserve\": ATTRIBUTE, \"default\": 100, \"settle\": ATTRIBUTE}",
    { "type": "integer", "minimum": 0, "maximum": MAX_QUOTA }, |value| whole(value, 0..=MAX_QUOTA).map(Count).map(FixedCost));

impl FixedCost {
    pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Count>, D::Error> {
        Ok(Option::<Self>::deserialize(from)?.map(|cost| cost.0))
    }
}

narrow_count!(Units, 1, 1000000000);
impl Units {
    pub(super) fn read_required<'de, D: Deserializer<'de>>(from: D) -> Result<Count, D::Error> {
        Self::deserialize(from).map(|units| units.0)
    }
}

narrow_count!(KeyLength, 1, 4096);
narrow_count!(PrefixLength, 1, 128);
narrow_count!(Hops, 0, 32);

scalar!(Quota(rate_limit::Quota), "a whole number from 0 to 1000000000 (1000000000000 for a fixed window), or \"unlimited\"",
{ "anyOf": [{ "type": "integer", "minimum": 0, "maximum": MAX_PERIOD_QUOTA }, { "const": "unlimited" }] },
|value| match value.as_str() {
    Some("unlimited") => Some(rate_limit::Quota::Unlimited),
    _ => whole(value, 0..=MAX_PERIOD_QUOTA).map(rate_limit::Quota::Units),
});

scalar!(Duration(Millis), "a duration of up to 400 days, such as \"500ms\", \"1s\", \"15m\", \"1h\", \"30d\" or \"1mo\"",
{ "type": "string", "pattern": "^\\s*[0-9][^M]*$" },
|value| {
    // To humantime, "1M" is a month. Whoever writes it may mean a minute.
    let text = value.as_str().filter(|text| !text.contains('M'))?.trim_end();
    let spelled_out = text.strip_suffix("mo").map(|count| [count, "months"].concat());
    let duration = humantime::parse_duration(spelled_out.as_deref().unwrap_or(text)).ok()?;
    (duration.subsec_nanos() % 1_000_000 == 0 && duration.as_secs() <= 400 * 86_400).then_some(duration.as_millis() as u64)
});

scalar!(Time(Millis), "a time such as \"2026-01-31T00:00:00Z\", a date or a Unix time, from 1970 on",
    { "type": ["string", "number"], "pattern": "^\\s*[0-9]", "minimum": 0 }, |value| calendar::parse_time(text(value)?.as_bytes()));

scalar!(TokenHashes(Vec<[u8; 32]>), "a SHA-256 in 64 hex digits, as `printf %s \"$ONCEWARD_TOKEN\" | sha256sum` prints it, or a list of them",
{ "type": ["string", "array"], "pattern": "^\\s*[0-9A-Fa-f]{64}[\\s-]*$", "minItems": 1,
  "items": { "type": "string", "pattern": "^\\s*[0-9A-Fa-f]{64}[\\s-]*$" } },
|value| {
    let written = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let hashes: Option<Vec<_>> = written.iter().map(|it| sha256(it.as_str()?)).collect();
    hashes.filter(|hashes| !hashes.is_empty())
});

/// It may have the dash after it that sha256sum prints for standard input.
fn sha256(text: &str) -> Option<[u8; 32]> {
    let digits = text.trim_ascii().trim_end_matches([' ', '-']).as_bytes();
    let mut hash = [0; 32];
    for (index, digit) in <[u8; 64]>::try_from(digits).ok()?.into_iter().enumerate() {
        hash[index / 2] = hash[index / 2] << 4 | char::from(digit).to_digit(16)? as u8;
    }
    Some(hash)
}

scalar!(Fraction(f64), "a number above 0 and up to 1, such as 0.25", { "type": "number", "exclusiveMinimum": 0, "maximum": 1 },
    |value| value.as_f64().filter(|part| *part > 0.0 && *part <= 1.0));

scalar!(OwnHeaders(rate_limit::Shown), "true, false, or header names with their values, such as {\"X-Left\": \"{remaining}\"}",
{ "type": ["boolean", "object"], "additionalProperties": { "type": ["string", "number", "boolean", "null"] } },
|value| {
    if let Value::Bool(is_shown) = value {
        return Some(if *is_shown { rate_limit::Shown::InDialects } else { rate_limit::Shown::Own(Vec::new()) });
    }
    let written = value.as_object()?.iter().filter(|(_, value)| !value.is_null());
    let headers = written.map(|(name, value)| Some((name.to_ascii_lowercase(), header_value(value)?)));
    headers.collect::<Option<_>>().map(rate_limit::Shown::Own)
});

scalar!(Size(u64), "a size such as \"64KiB\" or \"256MiB\", or a number of bytes",
{ "type": ["string", "integer"], "pattern": "^\\s*[0-9]", "minimum": 0 },
|value| match value.as_str() {
    Some(text) => text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()),
    None => whole(value, 0..=1 << 53),
});

scalar!(Status(u16), "a status from 200 to 599", { "type": "integer", "minimum": 200, "maximum": 599 },
    |value| whole(value, 200..=599).map(|status| status as u16));

scalar!(Statuses(RangeInclusive<u16>), "a status such as 429, or a class such as \"5xx\"",
{ "type": ["integer", "string"], "minimum": 200, "maximum": 599, "pattern": "^[2-5]([0-9]{2}|[xX]{2})$" },
|value| {
    let one = |status: u16| (200..600).contains(&status).then_some(status..=status);
    match value.as_str().map(str::as_bytes) {
        Some([class @ b'2'..=b'5', b'x' | b'X', b'x' | b'X']) => Some(u16::from(class - b'0') * 100).map(|low| low..=low + 99),
        Some(digits) => one(headers::parse(digits)?),
        None => one(whole(value, 200..=599)? as u16),
    }
});

scalar!(Name(String), "a name of 1 to 64 letters, digits and _ . : -", { "type": "string", "pattern": "^[A-Za-z0-9_.:-]{1,64}$" },
    |value| word(value, b"_.:-").filter(|name| name.len() <= 64).map(str::to_owned));

scalar!(HeaderName(String), "a header name such as \"X-Api-Key\"", { "type": "string", "minLength": 1 },
    |value| word(value, TOKEN).map(str::to_ascii_lowercase));

scalar!(CookieName(String), "a cookie's name such as \"session\"", { "type": "string", "pattern": "^\\s*[!#$%&'*+.^_`|~A-Za-z0-9-]+\\s*$" },
    |value| word(value, TOKEN).map(str::to_owned));

scalar!(VariableName(String), "the name of an environment variable, such as \"ONCEWARD_KEY_1\"",
    { "type": "string", "pattern": "^[A-Za-z0-9_]+$" }, |value| word(value, b"_").map(str::to_owned));

scalar!(HeaderValue(String), "a header value without control characters", { "type": ["string", "number", "boolean"] },
    header_value);

scalar!(Method(String), "an HTTP method such as \"POST\"", { "type": "string", "pattern": "^[A-Za-z-]+$" },
    |value| word(value, b"-").map(str::to_ascii_uppercase));

scalar!(Charset(idempotency::Charset), "a set of printable ASCII characters such as \"A-Za-z0-9_.:-\"",
    { "type": "string", "pattern": "^[ -~]+$" }, |value| idempotency::Charset::parse(value.as_str()?));

scalar!(Origin(String), "an origin such as \"https://app.example.com\", with no path, or \"*\"",
{ "type": "string", "pattern": "^(\\*|[A-Za-z][A-Za-z0-9+.-]*://[^/*]+/?)$" },
|value| {
    let origin = value.as_str()?.trim().trim_end_matches('/').to_ascii_lowercase();
    let plain = |host: &str| !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_graphic() && !b"/*".contains(&byte));
    (origin == "*" || origin.split_once("://").is_some_and(|(_, host)| plain(host))).then_some(origin)
});

scalar!(Strings(Vec<String>), "a string, or a list of one or more strings",
    { "type": ["string", "array"], "items": { "type": "string" }, "minItems": 1 },
    |value| one_or_more(value, |item| item.as_str().filter(|text| property::is_segment(text)).map(str::to_owned)));

/// What a condition asks of one attribute: texts, and the test that uses them.
#[derive(Clone, Debug)]
pub struct Values(pub Vec<String>, pub Test);

#[derive(Clone, Debug)]
pub enum Test {
    Equal,
    Prefix,
    Cidr,
    /// It has no texts.
    Present(bool),
    /// It has no texts and no attribute. See [`alternatives`](super::spec::alternatives).
    AnyOf(Vec<Map<Values>>),
}

leaf!(Values, "a string, number or boolean, or a list of one or more, or one of {\"prefix\": ...}, {\"cidr\": ...} and {\"present\": true or false}",
{
    "type": ["string", "number", "boolean", "array", "object"],
    "items": { "type": ["string", "number", "boolean"] }, "minItems": 1,
    "properties": {
        "prefix": { "type": ["string", "number", "boolean", "array"], "items": { "type": ["string", "number", "boolean"] }, "minItems": 1 },
        "cidr": { "type": ["string", "array"], "items": { "type": "string" }, "minItems": 1 },
        "present": { "type": "boolean" }
    },
    "additionalProperties": false, "minProperties": 1, "maxProperties": 1
},
|value| {
    let texts = |value| one_or_more(value, |item| text(item).filter(|text| !text.is_empty()));
    let Value::Object(members) = value else { return Some(Values(texts(value)?, Test::Equal)) };
    let (name, operand) = members.iter().next().filter(|_| members.len() == 1)?;
    match name.as_str() {
        "prefix" => Some(Values(texts(operand)?, Test::Prefix)),
        "cidr" => Some(Values(texts(operand)?, Test::Cidr)),
        "present" => Some(Values(Vec::new(), Test::Present(operand.as_bool()?))),
        _ => None,
    }
});

/// The punctuation that a header name may have.
pub(super) const TOKEN: &[u8] = b"!#$%&'*+-.^_`|~";

/// `60.0` counts as `60`: Istio passes configs through a protobuf Struct, which has only doubles.
fn whole(value: &Value, range: RangeInclusive<u64>) -> Option<u64> {
    let number = value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)? as u64;
    range.contains(&number).then_some(number)
}

pub(super) fn is_word(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

fn word<'a>(value: &'a Value, punctuation: &[u8]) -> Option<&'a str> {
    value.as_str().map(str::trim).filter(|text| is_word(text, punctuation))
}

/// A scalar spelled as it would be if it came from a request's body.
fn text(value: &Value) -> Option<String> {
    String::from_utf8(body::scalar(&value.to_string()).ok()?).ok()
}

fn header_value(value: &Value) -> Option<String> {
    text(value).filter(|text| !text.contains(char::is_control))
}

fn one_or_more(value: &Value, item: fn(&Value) -> Option<String>) -> Option<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(item).collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())
}
