//! Fields that can be written in more than one form.
//!
//! A released field of the spec keeps its Rust type. This file fits the other forms into that type,
//! or beside it, and has the methods that get them out again.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::scalar::{Duration, Name, Quota, Test, Values};
use super::spec::{LimitSpec, Map, OverrideSpec, ResetSpec, RouteSpec};
use crate::{Millis, rate_limit};

/// The field that reads this member, if its form has a field of its own. Such a name ends in ` {}`.
pub(super) fn own_field(key: &str, value: &Value) -> Option<&'static str> {
    match (key, value) {
        ("cost", Value::Object(_)) => Some("cost {}"),
        ("resets", Value::Array(list)) if list.iter().any(Value::is_object) => Some("resets {}"),
        _ => None,
    }
}

/// No config can write it, so it stands for a `window` or a `quota` that was left out.
const ABSENT: u64 = u64::MAX;

/// Reads null as it reads a field that is left out.
pub(super) fn or_absent<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

impl Default for Duration {
    fn default() -> Self {
        Self(ABSENT)
    }
}

impl Default for Quota {
    fn default() -> Self {
        Self(rate_limit::Quota::Units(ABSENT))
    }
}

impl Default for Name {
    fn default() -> Self {
        Self("unnamed".to_owned())
    }
}

#[doc(hidden)]
impl LimitSpec {
    /// Whether it is only a name, which stands for a limit that is written elsewhere.
    pub fn is_reference(&self) -> bool {
        self.quota.0 == Quota::default().0
    }

    pub fn written_window(&self) -> Option<Millis> {
        (self.window.0 != ABSENT).then_some(self.window.0)
    }
}

#[doc(hidden)]
impl OverrideSpec {
    pub fn written_quota(&self) -> Option<rate_limit::Quota> {
        (self.quota.0 != Quota::default().0).then_some(self.quota.0)
    }
}

#[doc(hidden)]
impl RouteSpec {
    /// The entries of `resets`, in whichever form they were written.
    pub fn reset_entries(&self) -> Vec<ResetSpec> {
        let names = self.resets.iter().flatten().cloned().map(ResetSpec::named);
        names.chain(self.reset_objects.iter().flatten().cloned()).collect()
    }
}

/// An object that a name may stand for.
pub(super) trait Named {
    const KIND: &'static str;
    fn named(name: String) -> Self;
}

impl Named for LimitSpec {
    const KIND: &'static str = "LimitSpec";

    fn named(name: String) -> Self {
        Self { name: Name(name), ..Self::default() }
    }
}

impl Named for ResetSpec {
    const KIND: &'static str = "ResetSpec";

    fn named(limit: String) -> Self {
        Self { limit, on: None }
    }
}

/// An entry of a route's `limits` or `resets`: a name, or an object.
pub(super) struct NameOr<T>(T);

impl<'de, T: Named + Deserialize<'de>> NameOr<T> {
    pub(super) fn read_list<D: Deserializer<'de>>(from: D) -> Result<Option<Vec<T>>, D::Error> {
        let list = Option::<Vec<Self>>::deserialize(from)?;
        Ok(list.map(|list| list.into_iter().map(|entry| entry.0).collect()))
    }
}

impl<'de, T: Named + Deserialize<'de>> Deserialize<'de> for NameOr<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_struct(T::KIND, &[], NameOrObject(PhantomData)).map(Self)
    }
}

struct NameOrObject<T>(PhantomData<T>);

impl<'de, T: Named + Deserialize<'de>> Visitor<'de> for NameOrObject<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name or an object")
    }

    fn visit_str<E>(self, name: &str) -> Result<T, E> {
        Ok(T::named(name.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members))
    }
}

/// A condition as it may be written: an object, or a list of them.
///
/// A list is kept as an object with one entry, which has no name and the test [`Test::AnyOf`].
pub(super) struct ConditionField(Map<Values>);

/// The members of a list of conditions. `None` for a single condition.
pub fn alternatives(condition: &Map<Values>) -> Option<&[Map<Values>]> {
    match condition.get("") {
        Some(Some(Values(_, Test::AnyOf(list)))) => Some(list),
        _ => None,
    }
}

impl ConditionField {
    pub(super) fn read<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Map<Values>>, D::Error> {
        Ok(Option::<Self>::deserialize(from)?.map(|field| field.0))
    }

    pub(super) fn read_required<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Map<Values>, D::Error> {
        Self::deserialize(from).map(|field| field.0)
    }
}

impl<'de> Deserialize<'de> for ConditionField {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_struct("Condition", &[], ObjectOrList).map(Self)
    }
}

struct ObjectOrList;

impl<'de> Visitor<'de> for ObjectOrList {
    type Value = Map<Values>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        Map::deserialize(MapAccessDeserializer::new(members))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<Self::Value, A::Error> {
        let list = Vec::deserialize(SeqAccessDeserializer::new(elements))?;
        let mut condition = Map::new();
        condition.insert(String::new(), Some(Values(Vec::new(), Test::AnyOf(list))));
        Ok(condition)
    }
}

#[cfg(feature = "cli")]
pub(super) use schema::CostField;

#[cfg(feature = "cli")]
mod schema {
    use std::borrow::Cow;

    use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

    use super::super::scalar::Count;
    use super::super::spec::CostSpec;
    use super::{ConditionField, Map, Name, NameOr, Values};

    /// A number, or an object.
    pub(in super::super) struct CostField;

    impl JsonSchema for CostField {
        fn schema_name() -> Cow<'static, str> {
            "Cost".into()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            let forms = [generator.subschema_for::<Count>(), generator.subschema_for::<CostSpec>()];
            json_schema!({ "anyOf": forms })
        }
    }

    impl<T: JsonSchema> JsonSchema for NameOr<T> {
        fn schema_name() -> Cow<'static, str> {
            format!("NameOr{}", T::schema_name()).into()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            let forms = [generator.subschema_for::<Name>(), generator.subschema_for::<T>()];
            json_schema!({ "anyOf": forms })
        }
    }

    impl JsonSchema for ConditionField {
        fn schema_name() -> Cow<'static, str> {
            "Condition".into()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            let one = generator.subschema_for::<Map<Values>>();
            json_schema!({ "anyOf": [one, { "type": "array", "items": one, "minItems": 1 }] })
        }
    }
}
