//! `onceward schema`: what the spec's types say, and the rules for fields that are required only
//! beside others.

use onceward::config::spec::Spec;
use onceward::rate_limit::MAX_QUOTA;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub(crate) fn schema() -> Value {
    // Draft 7 is the newest that every editor knows.
    let mut schema =
        SchemaSettings::draft07().into_generator().into_root_schema_for::<Spec>().to_value();
    schema["title"] = "Onceward config".into();

    let definitions = &mut schema["definitions"];
    let algorithm_is = |name| has("algorithm", json!({ "const": name }));
    definitions["LimitSpec"]["allOf"] = json!([
        {
            "if": algorithm_is("concurrency"),
            "then": { "properties": { "window": { "type": "null" } } },
            "else": written("window"),
        },
        {
            "if": algorithm_is("fixed_window"),
            "else": { "properties": { "quota": { "maximum": MAX_QUOTA } } },
        },
    ]);
    definitions["BanSpec"]["properties"]["after"]["minimum"] = 1.into();
    definitions["OverrideSpec"]["anyOf"] = json!([written("quota"), written("cost")]);

    for (test, description) in [
        ("prefix", "The value starts with this text, or with one of these."),
        ("cidr", "The value is an address in this range, or in one of these."),
        ("present", "True if the attribute must have a value, and false if it must have none."),
    ] {
        definitions["Values"]["properties"][test]["description"] = description.into();
    }
    schema
}

fn has(field: &str, value: Value) -> Value {
    json!({ "required": [field], "properties": { field: value } })
}

/// A null is a field that is left out.
fn written(field: &str) -> Value {
    has(field, json!({ "not": { "type": "null" } }))
}
