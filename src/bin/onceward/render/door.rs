//! The operator's door: where it may listen, and its copy of the config.

use std::env;
use std::net::IpAddr;

use onceward::config::Config;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::options::{Address, Platform};
use super::yaml;

const TOKEN_VARIABLE: &str = "ONCEWARD_TOKEN";
const NO_TOKEN: &str = r#"--operator needs a token. Make one, and keep it for the `key` and `limit` commands:
    export ONCEWARD_TOKEN=$(openssl rand -hex 32)
To render without the token itself, put its hash in the config, as "operator": {"token_sha256": "HASH"}:
    printf %s "$ONCEWARD_TOKEN" | sha256sum"#;

/// The ports that each platform's proxy keeps for its admin pages, probes and metrics.
const ISTIO_PORTS: &[u16] = &[15000, 15001, 15004, 15006, 15008, 15020, 15021, 15053, 15090];
const GATEWAY_PORTS: &[u16] = &[19000, 19001, 19002, 19003];

#[derive(Serialize)]
pub(super) struct Door {
    address: Address,
    config: String,
}

impl Door {
    /// The door that the flags ask for, if any. `config` was parsed from `written`.
    pub(super) fn plan(
        platform: &Platform,
        written: &Value,
        config: &Config,
    ) -> Result<Option<Self>, String> {
        let Some(address) = platform.operator() else { return Ok(None) };
        check_address(address, platform)?;

        let mut copy = written.as_object().cloned().unwrap_or_default();
        copy.insert("role".into(), "operator".into());
        if config.operator_tokens.is_empty() {
            copy.insert("operator".into(), json!({ "token_sha256": hash_of_token()? }));
        }
        Ok(Some(Self { address: address.clone(), config: yaml::value(&copy.into()) }))
    }
}

fn hash_of_token() -> Result<String, String> {
    let token = env::var_os(TOKEN_VARIABLE).unwrap_or_default();
    // A header loses the blanks around its value, so the door never sees them.
    let token = token.as_encoded_bytes().trim_ascii();
    if token.is_empty() {
        return Err(NO_TOKEN.into());
    }
    if !token.iter().all(|byte| byte.is_ascii_graphic() && *byte != b',') {
        return Err(format!(
            "{TOKEN_VARIABLE} must be the token alone: ASCII, with no space and no comma"
        ));
    }
    Ok(Sha256::digest(token).iter().map(|byte| format!("{byte:02x}")).collect())
}

fn check_address(door: &Address, platform: &Platform) -> Result<(), String> {
    let clash = |other: &str| Err(format!("--operator clashes with {other}: choose another port"));
    let upstream = match platform {
        Platform::Envoy(envoy) => {
            for (flag, other) in [("--listen", &envoy.listen), ("--admin", &envoy.admin)] {
                if overlaps(door, other) {
                    return clash(flag);
                }
            }
            &envoy.upstream
        }
        Platform::Istio(istio) => {
            if istio.ports.contains(&door.port) {
                return clash("--port");
            }
            if ISTIO_PORTS.contains(&door.port) {
                return clash("a port of Istio's own");
            }
            &istio.kubernetes.upstream
        }
        Platform::Gateway(gateway) => {
            if GATEWAY_PORTS.contains(&door.port) {
                return clash("a port of Envoy Gateway's own");
            }
            &gateway.kubernetes.upstream
        }
        Platform::Config(_) => &None,
    };
    if upstream.as_ref().is_some_and(|service| leads_to(service, door)) {
        return Err(
            "--upstream is the door itself, so any client would reach it: give --operator another port"
                .into(),
        );
    }
    Ok(())
}

/// Whether two listeners would take each other's connections.
fn overlaps(one: &Address, other: &Address) -> bool {
    let is_everywhere = |address| ip(address).is_some_and(|ip| ip.is_unspecified());
    one.port == other.port && (ip(one) == ip(other) || is_everywhere(one) || is_everywhere(other))
}

/// As far as the text shows: a name other than localhost, or an interface's address, may lead there too.
fn leads_to(service: &Address, door: &Address) -> bool {
    let is_local = |address: &Address| {
        address.host.trim_end_matches('.').eq_ignore_ascii_case("localhost")
            || ip(address).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
    };
    service.port == door.port && (ip(service) == ip(door) || is_local(service) && is_local(door))
}

fn ip(address: &Address) -> Option<IpAddr> {
    address.host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}
