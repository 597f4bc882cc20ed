//! What a value without quotes stands for.

use serde_json::{Number, Value};

/// Only what JSON would take for a number is one. So `007`, `+15550100`, `2xx` and dates are text,
/// as are `on` and `no`. `keys` lead to the value.
pub(super) fn plain(text: &str, keys: &[String]) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => match text.parse::<Number>() {
            Ok(number) if means_number(text, &number, keys) => number.into(),
            _ => text.into(),
        },
    }
}

fn means_number(text: &str, number: &Number, keys: &[String]) -> bool {
    let is_under = |fields: &[&str]| keys.iter().any(|key| fields.contains(&key.as_str()));
    if is_under(&["when", "unless", "headers"]) {
        // These are compared or sent as text, where 1.10 is not 1.1.
        return number.to_string() == text;
    }
    let is_text_field = |key: &String| {
        ["name", "namespace", "description", "token_sha256", "limit", "skip_limits", "resets"]
            .contains(&key.as_str())
    };
    // An error's body is any JSON.
    is_under(&["body"]) || !keys.last().is_some_and(is_text_field)
}
