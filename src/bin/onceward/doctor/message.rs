//! Envoy's protobuf messages as JSON, in every spelling that Envoy reads.

use serde_json::Value;

/// A message or one of its fields. What is absent reads as empty, as it does in protobuf.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Message<'a>(pub &'a Value);

impl<'a> Message<'a> {
    pub(super) const ABSENT: Self = Self(&Value::Null);

    /// The field at a dotted path of snake_case names.
    pub(super) fn get(self, path: &str) -> Self {
        path.split('.').fold(self, |message, name| {
            let Value::Object(fields) = message.0 else { return Self::ABSENT };
            let field = fields.get(name).or_else(|| fields.get(&camel_case(name)));
            field.map_or(Self::ABSENT, Self)
        })
    }

    /// A map's entry. Unlike a field's name, its key has one spelling.
    pub(super) fn entry(self, key: &str) -> Self {
        Self(&self.0[key])
    }

    pub(super) fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.0.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), Self(value)))
    }

    /// A repeated field. Envoy takes a lone value for a list of one.
    pub(super) fn list(self, path: &str) -> impl Iterator<Item = Self> + Clone + use<'a> {
        let items = match self.get(path).0 {
            Value::Array(items) => items.as_slice(),
            Value::Null => &[],
            lone => std::slice::from_ref(lone),
        };
        items.iter().map(Self)
    }

    pub(super) fn is_present(self) -> bool {
        !self.0.is_null()
    }

    /// Whether a field is set, and is no empty list.
    pub(super) fn has(self, path: &str) -> bool {
        self.list(path).next().is_some()
    }

    pub(super) fn as_str(self) -> &'a str {
        self.0.as_str().unwrap_or_default()
    }

    pub(super) fn text(self, path: &str) -> &'a str {
        self.get(path).as_str()
    }

    pub(super) fn flag(self, path: &str) -> Option<bool> {
        match self.get(path).0 {
            Value::Bool(flag) => Some(*flag),
            Value::String(word) => word.to_ascii_lowercase().parse().ok(),
            wrapper => wrapper["value"].as_bool(),
        }
    }

    pub(super) fn is_true(self, path: &str) -> bool {
        self.flag(path) == Some(true)
    }

    pub(super) fn number(self, path: &str) -> Option<f64> {
        let field = self.get(path);
        field.0.as_f64().or_else(|| field.as_str().parse().ok())
    }

    pub(super) fn seconds(self, path: &str) -> Option<f64> {
        let duration = self.get(path);
        if duration.0.is_object() {
            let part = |name| duration.number(name).unwrap_or(0.0);
            return Some(part("seconds") + part("nanos") / 1e9);
        }
        duration.as_str().strip_suffix('s')?.parse().ok()
    }

    /// Whether an enum has this value, by its name in any case or by its number.
    pub(super) fn is_enum(self, path: &str, name: &str, number: u8) -> bool {
        self.text(path).eq_ignore_ascii_case(name) || self.number(path) == Some(number.into())
    }

    /// The full name of an `Any`'s type, and its message. It looks through a `TypedStruct`.
    pub(super) fn unpack(self) -> (&'a str, Self) {
        let name = |url: &'a str| url.rsplit('/').next().unwrap_or_default();
        match name(self.entry("@type").as_str()) {
            "udpa.type.v1.TypedStruct" | "xds.type.v3.TypedStruct" => {
                (name(self.text("type_url")), self.get("value"))
            }
            other => (other, self),
        }
    }

    /// The message of an `Any` whose type has this last name.
    pub(super) fn unpack_as(self, name: &str) -> Option<Self> {
        let (full, message) = self.unpack();
        (full.rsplit('.').next() == Some(name)).then_some(message)
    }

    /// This message and every message inside it, in the order of their lists.
    pub(super) fn descendants(self) -> impl Iterator<Item = Self> {
        let mut pending = vec![self.0];
        let values = std::iter::from_fn(move || {
            let value = pending.pop()?;
            match value {
                Value::Array(items) => pending.extend(items.iter().rev()),
                Value::Object(fields) => pending.extend(fields.values().rev()),
                _ => {}
            }
            Some(value)
        });
        values.filter(|value| value.is_object()).map(Self)
    }

    /// Its `name`, or else its position in a list.
    pub(super) fn name_or(self, index: usize) -> String {
        match self.text("name") {
            "" => format!("#{}", index + 1),
            name => name.to_owned(),
        }
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}
