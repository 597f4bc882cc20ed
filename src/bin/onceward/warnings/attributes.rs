//! Attributes that would have no value on any ordinary request.

use onceward::config::JsonPath;
use onceward::config::spec::entries;

use super::{Findings, Kind, Parts, nearest};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    let always_present = always_present(parts);
    for (name, attribute) in parts.spec.attributes.iter().flat_map(entries) {
        let at = JsonPath::default().key("attributes").key(name);
        if let Some(message) = attribute.jwt.as_ref().and_then(|claim| literal_claim(&claim.0)) {
            found.add(Kind::LiteralClaim, at.key("jwt"), message);
        }
        for (field, pointer) in [
            ("body", &attribute.body),
            ("json", &attribute.json),
            ("response_body", &attribute.response_body),
        ] {
            if let Some(message) = pointer.as_deref().and_then(literal_pointer) {
                found.add(Kind::LiteralPointer, at.key(field), message);
            }
        }
        if let Some((why, fix)) = attribute.property.as_ref().and_then(|it| absent_property(&it.0))
        {
            let message = format!("{why}, so \"{name}\" is always absent; {fix}");
            found.add(Kind::AbsentProperty, at.key("property"), message);
        }
        let choices = attribute.first_of.as_deref().unwrap_or_default();
        let is_last_read = |pair: &[String]| always_present.contains(&pair[0].as_str());
        if let Some(index) = choices.windows(2).position(is_last_read) {
            let (present, hidden) = (&choices[index], &choices[index + 1]);
            let message = format!(
                "every request has a value for \"{present}\", so \"{hidden}\" is never read; put \"{present}\" last"
            );
            found.add(Kind::HiddenChoice, at.key("first_of").index(index), message);
        }
    }
}

/// The built-in attributes that no request lacks, less those whose names the config has taken.
fn always_present(parts: &Parts) -> Vec<&'static str> {
    let is_taken = |name: &str| {
        let mut patterns = parts.routes.iter().flat_map(|part| &part.route.patterns);
        parts.spec.attributes.iter().flat_map(entries).any(|(own, _)| own == name)
            || patterns.any(|pattern| pattern.parameters().any(|own| own == name))
    };
    ["ip", "method", "host", "route"].into_iter().filter(|name| !is_taken(name)).collect()
}

fn literal_claim(path: &[String]) -> Option<String> {
    let [claim] = path else { return None };
    // Custom claims are often named like `https://example.com/plan` or `example.com/plan`.
    let is_namespaced = claim.contains(':') || (claim.contains('.') && claim.contains('/'));
    if is_namespaced || !claim.contains(['.', '/', '[']) {
        return None;
    }
    let steps = claim.trim_start_matches('$').split(['.', '/', '[', ']']);
    let steps: Vec<_> = steps.filter(|step| !step.is_empty()).collect();
    Some(format!(
        "this reads one claim whose whole name is {claim:?}, and is absent from a token that has none; \
         write a path as a list: {steps:?}"
    ))
}

pub(super) fn literal_pointer(pointer: &str) -> Option<String> {
    let (token, fix) = pointer.split('/').skip(1).find_map(|token| {
        let fix = match token {
            "" => "remove the spare slash",
            _ if token.contains('*') || token == "-" => {
                "a pointer has no wildcards, so name one member or index, as in \"/items/0/id\""
            }
            // Not `@odata.id`, nor a form's `ids[]`, which have no other spelling.
            _ if token.starts_with('@') || token.ends_with("[]") => return None,
            _ if token.contains(['.', '[']) => {
                "step down with slashes, as in \"/items/0/id\", which is also a form's items[0][id]"
            }
            _ => return None,
        };
        Some((token, fix))
    })?;
    Some(format!(
        "this looks for a member that is named {token:?}, and is absent from a body that has none; {fix}"
    ))
}

/// The properties with a fixed set of fields, less those that come only when the request has ended.
const FIELDS: [(&str, &str); 5] = [
    (
        "request",
        "headers headers_bytes host id method path protocol query referer scheme size time total_size \
         url_path useragent",
    ),
    ("source", "address port"),
    ("destination", "address port"),
    (
        "connection",
        "dns_san_local_certificate dns_san_peer_certificate id mtls peer_certificate peer_certificate_valid \
         requested_server_name sha256_peer_certificate_digest subject_local_certificate \
         subject_peer_certificate tls_version uri_san_local_certificate uri_san_peer_certificate",
    ),
    (
        "xds",
        "cluster_metadata cluster_name filter_chain_name listener_direction listener_metadata node \
         route_metadata route_name virtual_host_metadata virtual_host_name",
    ),
];

/// Why Envoy has no value at this path while a request is judged, and what to write.
fn absent_property(path: &[String]) -> Option<(String, String)> {
    let path: Vec<_> = path.iter().map(String::as_str).collect();
    let (root, rest) = path.split_first()?;
    if let Some((_, fields)) = FIELDS.iter().find(|(known, _)| known == root) {
        return absent_field(root, rest, fields);
    }
    match (*root, rest) {
        ("metadata", ["filter_metadata" | "typed_filter_metadata", _, _, ..]) => None,
        ("metadata", _) => Some((
            "this path ends at no value in Envoy's metadata".into(),
            r#"write ["metadata", "filter_metadata", FILTER, KEY]"#.into(),
        )),
        ("response" | "upstream", _) => Some((
            format!("Envoy knows \"{root}\" only after the filter has decided"),
            "use a property of the request, or `response_header` for a cost's `settle`".into(),
        )),
        // Any other name may be one that a Wasm plugin sets, so only a near miss is reported.
        _ => {
            let roots = FIELDS.iter().map(|(root, _)| *root).chain(["metadata", "filter_state"]);
            let known = nearest(root.split('.').next()?, roots).filter(|known| known != root)?;
            let fix = if root.contains('.') {
                format!("give each step a string of its own, from \"{known}\" on")
            } else {
                format!("did you mean \"{known}\"?")
            };
            Some((format!("Envoy has no property {root:?}"), fix))
        }
    }
}

fn absent_field(root: &str, rest: &[&str], fields: &str) -> Option<(String, String)> {
    let fields = || fields.split_whitespace();
    let allowed = || format!("\"{root}\" has {}", fields().collect::<Vec<_>>().join(", "));
    match (root, rest) {
        (_, []) => Some((format!("\"{root}\" is a group of values"), allowed())),
        ("request", ["headers", _]) => None,
        ("request", ["headers", ..]) => {
            Some(("this names no one header".into(), r#"write {"header": NAME}"#.into()))
        }
        (_, [field, ..]) if !fields().any(|known| known == *field) => {
            let fix = match nearest(field, fields()) {
                Some(known) => format!("did you mean \"{known}\"?"),
                None if *field == "auth" => r#"read a claim with {"jwt": NAME}"#.into(),
                None => allowed(),
            };
            Some((format!("Envoy has no {field:?} in \"{root}\" when a request arrives"), fix))
        }
        ("xds", _) | (_, [_]) => None,
        ("request", ["query", ..]) => {
            Some(("the query is one string here".into(), r#"write {"query": NAME}"#.into()))
        }
        (_, [field, ..]) => Some((format!("{field:?} has no parts"), "end the path there".into())),
    }
}
