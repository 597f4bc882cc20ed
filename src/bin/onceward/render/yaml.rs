//! The templates, and the escaping that keeps any text from changing the YAML around it.

use std::net::Ipv4Addr;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Value};
use sha2::{Digest, Sha256};

const TEMPLATES: [(&str, &str); 5] = [
    ("parts.yaml.j2", include_str!("templates/parts.yaml.j2")),
    ("envoy.yaml.j2", include_str!("templates/envoy.yaml.j2")),
    ("watched.yaml.j2", include_str!("templates/watched.yaml.j2")),
    ("istio.yaml.j2", include_str!("templates/istio.yaml.j2")),
    ("gateway.yaml.j2", include_str!("templates/gateway.yaml.j2")),
];

/// Fills a template. Every string that it prints becomes one YAML scalar.
pub(super) fn fill(template: &str, values: Value) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    templates.set_auto_escape_callback(|_| AutoEscape::Custom("yaml".into()));
    templates.set_formatter(|out, _, value| {
        Ok(match value.as_str() {
            Some(text) if !value.is_safe() => out.write_str(&scalar(text)),
            _ => write!(out, "{value}"),
        }?)
    });
    templates.add_filter("nest", nest);
    templates.add_filter("digest", |value: Value| digest(&value.to_string()));
    for (name, source) in TEMPLATES {
        templates.add_template(name, source)?;
    }
    templates.get_template(template)?.render(values)
}

/// Places a block at the current column, which is `indent`, and leaves out its blank lines.
fn nest(block: &str, indent: usize) -> Value {
    let lines: Vec<_> =
        block.trim().lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    Value::from_safe_string(lines.join(&format!("\n{:indent$}", "")))
}

/// Eight hex digits that stand for `text` in a name.
pub(super) fn digest(text: &str) -> String {
    Sha256::digest(text)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null"];
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text));
    if is_word || text.parse::<Ipv4Addr>().is_ok() {
        text.to_owned()
    } else {
        json(&serde_json::Value::from(text).to_string())
    }
}

/// A config for Kubernetes, which reads it as YAML. That lacks some of JSON's escapes, so it is written afresh.
pub(super) fn value(config: &serde_json::Value) -> String {
    json(&format!("{config:#}"))
}

/// Respells valid JSON without the characters that YAML forbids or reads as line breaks.
pub(super) fn json(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        match c {
            // JSON allows these two only between tokens, and the rest only inside strings.
            '\r' => safe.push('\n'),
            '\t' => safe.push_str("  "),
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => safe.push(c),
        }
    }
    safe
}
