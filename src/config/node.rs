//! Reads a [`Spec`](super::spec::Spec) out of parsed JSON, more strictly than serde_json would:
//! a list never passes for an object, and every refusal has its path, what was found and what is
//! allowed. With no code for the other readings, the module is also a tenth smaller.

use std::fmt;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::forms;
use super::scalar::mismatch;
use super::{ConfigError, JsonPath, Step};

pub(super) struct Node<'a>(pub &'a Value);

/// Boxed, because derived code moves its errors about a great deal.
#[derive(Debug)]
pub(super) struct SpecError(pub Box<ConfigError>);

impl SpecError {
    fn within(mut self, step: Step) -> Self {
        self.0.path.0.insert(0, step);
        self
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for SpecError {}

impl de::Error for SpecError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Box::new(JsonPath::default().error(message.to_string())))
    }

    // Derived code has these two for every field, so they are kept out of line.
    #[inline(never)]
    fn missing_field(field: &'static str) -> Self {
        Self::custom(format!("missing field `{field}`"))
    }

    #[inline(never)]
    fn duplicate_field(field: &'static str) -> Self {
        Self::custom(format!("duplicate field `{field}`"))
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        let is_address = ["url", "uri", "address", "host", "port", "password"].contains(&field);
        if is_address && known.contains(&"sharded") {
            return Self::custom(format!("unknown field \"{field}\"; write {REDIS_EXAMPLE}"));
        }
        let written = known.iter().copied().filter(|name| !name.contains(' '));
        Self(Box::new(JsonPath::default().unknown("field", field, written)))
    }
}

impl Node<'_> {
    #[inline(never)]
    fn mismatch(&self, allowed: &str, mut fits: fn(&Value) -> bool) -> SpecError {
        de::Error::custom(mismatch(self.0, allowed, &mut fits))
    }

    /// Refuses another kind of value where the spec's struct `name` belongs.
    fn not_an_object(&self, name: &str) -> SpecError {
        let example = match name {
            "AttributeSpec" => r#"{"header": "X-Api-Key"}"#,
            "RouteSpec" => r#"{"match": "POST /login", "limits": [...]}"#,
            "LimitSpec" => r#"{"name": "per_ip", "quota": 100, "window": "1m", "by": ["ip"]}"#,
            "OverrideSpec" => r#"{"when": {"plan": "team"}, "quota": 1000}"#,
            "Condition" => r#"{"plan": "team"}, or a list of such"#,
            "ResetSpec" => r#"{"limit": "logins", "on": [303]}, or a limit's name"#,
            "BanSpec" => r#"{"after": 50, "within": "10m", "for": "1h"}"#,
            "ReportSpec" => r#"{"attributes": ["org"]}, or {}"#,
            "IdempotencySpec" => r#"{"scope": ["bearer"]} or {"enabled": false}"#,
            "KeySpec" => r#"{"min_length": 8}; the key's header is named in `header`"#,
            "DetachSpec" => r#"{"timeout": "1m"}, or true or false"#,
            "CompareSpec" => r#"{"parsed": true}"#,
            "EncryptSpec" => r#"{"keys_from_env": ["ONCEWARD_KEY_1"]}"#,
            "DedupeSpec" => r#"{"by": ["bearer", "order_id"]}"#,
            "ErrorSpec" => r#"{"status": 409}"#,
            "ClientIpSpec" => r#"{"trusted_hops": 1}"#,
            "CorsSpec" => r#"{"allow_origins": ["https://app.example.com"]}"#,
            "StoreSpec" => {
                r#"{"max_memory": "256MiB"} or {"redis": {"envoy_cluster": "redis_bridge"}}"#
            }
            "RedisSpec" => REDIS_EXAMPLE,
            _ => "{}",
        };
        // A URL may hold a password, and the proxy logs this message.
        let found = match self.0.as_str() {
            Some(text) if text.contains("://") => "a URL".to_owned(),
            _ => self.0.to_string(),
        };
        de::Error::custom(format!("found {found}; allowed: an object such as {example}"))
    }
}

const REDIS_EXAMPLE: &str = "{\"envoy_cluster\": \"redis_bridge\"}; the server's address belongs in \
    Envoy's configuration, which `onceward render --redis HOST:PORT` writes";

impl<'a> Deserializer<'a> for Node<'a> {
    type Error = SpecError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SpecError> {
        self.0.deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SpecError> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SpecError> {
        let value = self.0.as_bool();
        visitor.visit_bool(value.ok_or_else(|| self.mismatch("true or false", Value::is_boolean))?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SpecError> {
        let text = self.0.as_str().ok_or_else(|| self.mismatch("a string", Value::is_string))?;
        visitor.visit_str(text)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SpecError> {
        let list = self.0.as_array().ok_or_else(|| self.mismatch("a list", Value::is_array))?;
        visitor.visit_seq(Elements(list.iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, SpecError> {
        let map = self.0.as_object().ok_or_else(|| self.mismatch("an object", Value::is_object))?;
        visitor.visit_map(Members::of(map, ""))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, SpecError> {
        // A field with several forms names no fields here.
        match (self.0, name, fields) {
            (Value::Object(map), ..) => visitor.visit_map(Members::of(map, name)),
            (Value::Bool(is_on), "DetachSpec", []) => visitor.visit_bool(*is_on),
            (Value::String(text), "LimitSpec" | "ResetSpec", []) => visitor.visit_str(text),
            (Value::Array(_), "Condition", []) => self.deserialize_seq(visitor),
            _ => Err(self.not_an_object(name)),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier ignored_any
    }
}

struct Elements<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'a> SeqAccess<'a> for Elements<'a> {
    type Error = SpecError;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, SpecError> {
        let Some((index, value)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Node(value)).map(Some).map_err(|error| error.within(Step::Index(index)))
    }
}

struct Members<'a> {
    rest: serde_json::map::Iter<'a>,
    current: (&'a str, &'a Value),
    has_own_fields: bool,
}

impl<'a> Members<'a> {
    /// `kind` is the spec's struct that reads them, if one does.
    fn of(map: &'a serde_json::Map<String, Value>, kind: &str) -> Self {
        let has_own_fields = matches!(kind, "LimitSpec" | "RouteSpec");
        Self { rest: map.iter(), current: ("", &Value::Null), has_own_fields }
    }

    #[inline(never)]
    fn advance(&mut self) -> Result<Option<&'a str>, SpecError> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.current = (key, value);
        if !self.has_own_fields {
            return Ok(Some(key));
        }
        if key.ends_with(" {}") {
            return Err(self.place(de::Error::custom(format!("unknown field \"{key}\""))));
        }
        Ok(Some(forms::own_field(key, value).unwrap_or(key)))
    }

    #[inline(never)]
    fn place(&self, error: SpecError) -> SpecError {
        error.within(Step::Key(self.current.0.to_owned()))
    }
}

impl<'a> MapAccess<'a> for Members<'a> {
    type Error = SpecError;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, SpecError> {
        let Some(key) = self.advance()? else { return Ok(None) };
        seed.deserialize(BorrowedStrDeserializer::new(key))
            .map(Some)
            .map_err(|error| self.place(error))
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, SpecError> {
        seed.deserialize(Node(self.current.1)).map_err(|error| self.place(error))
    }
}
