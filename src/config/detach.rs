//! Reads and compiles `detach`, for `idempotency` and for `dedupe`.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

use super::attributes::VisibleAttributes;
use super::layers::Layers;
use super::scalar::Values;
use super::spec::{DetachSpec, Map};
use super::{Bounds, ConfigError, MIB, cluster};
use crate::idempotency::Detach;

/// `detach` as it may be written: true, false or an object.
pub(super) struct DetachField(DetachSpec);

impl DetachField {
    pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Option<DetachSpec>, D::Error> {
        Ok(Option::<Self>::deserialize(from)?.map(|field| field.0))
    }
}

impl<'de> Deserialize<'de> for DetachField {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_struct("DetachSpec", &[], SwitchOrObject).map(Self)
    }
}

struct SwitchOrObject;

impl<'de> Visitor<'de> for SwitchOrObject {
    type Value = DetachSpec;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("true, false or an object")
    }

    fn visit_bool<E>(self, is_on: bool) -> Result<DetachSpec, E> {
        Ok(DetachSpec { enabled: Some(is_on), follows_route: is_on, ..DetachSpec::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<DetachSpec, A::Error> {
        DetachSpec::deserialize(MapAccessDeserializer::new(members))
    }
}

#[cfg(feature = "cli")]
impl schemars::JsonSchema for DetachField {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Detach".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let object = generator.subschema_for::<DetachSpec>();
        schemars::json_schema!({ "anyOf": [{ "type": "boolean" }, object] })
    }
}

pub(super) fn compile(
    spec: &Layers<DetachSpec>,
    names: VisibleAttributes,
) -> Result<Option<Detach>, ConfigError> {
    if spec.0.is_empty() || spec.get(|it| &it.enabled) == Some(&false) {
        return Ok(None);
    }
    let mut layers = spec.0.iter().take_while(|(layer, _)| !layer.follows_route);
    let named = layers.find_map(|(layer, at)| Some(cluster(layer.envoy_cluster.as_ref()?, at)));
    let named = named.transpose()?;
    let condition = |written: Layers<Map<Values>>| {
        written.0.first().map(|(condition, at)| names.condition(condition, at)).transpose()
    };
    let removed = spec.get(|it| &it.remove_response_headers).into_iter().flatten();
    Ok(Some(Detach {
        follows_route: named.is_none(),
        timeout: spec.number(
            "timeout",
            |it| Some(it.timeout.as_ref()?.0),
            Bounds::Time(1, 3_600_000),
            if named.is_none() { 600_000 } else { 30_000 },
        )?,
        envoy_cluster: named.unwrap_or_else(|| Detach::EXIT.to_owned()),
        max_request: spec.number(
            "max_request",
            |it| Some(it.max_request.as_ref()?.0),
            Bounds::BUFFER,
            MIB,
        )?,
        when: condition(spec.below("when", |it| &it.when))?,
        unless: condition(spec.below("unless", |it| &it.unless))?,
        remove_response_headers: removed.map(|name| name.0.clone()).collect(),
    }))
}
