//! The flags of `onceward render`. The templates read them under the same names.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use onceward::config::scalar::{Duration, Size, VariableName};
use serde::Serialize;

#[derive(Subcommand, Serialize)]
#[serde(untagged)]
pub(crate) enum Platform {
    /// A complete Envoy bootstrap
    Envoy(Envoy),
    /// Istio manifests, for an ingress gateway or for sidecars
    Istio(Istio),
    /// Envoy Gateway manifests
    Gateway(Gateway),
    /// The config alone, as the JSON that the filter reads
    Config(ConfigFile),
}

#[derive(Args, Serialize)]
pub(crate) struct ConfigFile {
    /// The config file, or - for standard input
    #[serde(skip)]
    pub file: PathBuf,
}

#[derive(Args, Serialize)]
pub(crate) struct Envoy {
    /// The config file, or - for standard input
    #[serde(skip)]
    pub file: PathBuf,
    /// Your service [default: a demo service inside Envoy]
    #[arg(long, value_name = "HOST:PORT")]
    pub upstream: Option<Address>,
    /// Where Envoy takes requests
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10000", value_parser = bindable)]
    pub listen: Address,
    /// Where Envoy serves its admin pages and metrics
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9901", value_parser = bindable)]
    pub admin: Address,
    /// Add the operator's door here, for the `key` and `limit` commands, such as 127.0.0.1:9902
    #[arg(long, value_name = "IP:PORT", value_parser = bindable)]
    pub operator: Option<Address>,
    /// Write the config into this directory, for Envoy to watch. Run the command again to apply an edit
    #[arg(long, value_name = "DIR", value_parser = NonEmptyStringValueParser::new())]
    pub watch: Option<String>,
    /// The module, as Envoy will find it from its working directory
    #[arg(long, value_name = "PATH", default_value = "dist/onceward.wasm")]
    pub module: String,
    /// How long a whole response may take, such as 5m, or 0 for no limit [default: Envoy's 15s]
    #[arg(long = "route-timeout", value_name = "DURATION", value_parser = seconds)]
    pub route_timeout_seconds: Option<f64>,
    /// Read uploads of 1 MB or more whole before the filter, so that any client sees a refusal.
    /// Those over this size get 413
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub buffer_uploads: Option<u32>,
    #[command(flatten)]
    #[serde(skip)]
    pub redis: Redis,
}

#[derive(Args, Serialize)]
pub(crate) struct Istio {
    #[command(flatten)]
    #[serde(flatten)]
    pub kubernetes: Kubernetes,
    /// The workload's namespace
    #[arg(long, short, default_value = "istio-system")]
    pub namespace: String,
    /// A label of the workload's pods; may be repeated [default: istio=ingressgateway]
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    #[serde(skip)]
    pub selector: Vec<(String, String)>,
    /// Filter what reaches the workload's sidecars instead of an ingress gateway
    #[arg(long, requires_all = ["namespace", "selector"])]
    pub sidecar: bool,
    /// Filter this port of the pods only; may be repeated [default: every port; on a sidecar whose
    /// `detach` names a cluster, the port that it calls]
    #[arg(long = "port", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub ports: Vec<u16>,
    /// Higher runs first. The latch takes the number below, so keep two configs at least 2 apart
    #[arg(long, value_name = "NUMBER", default_value_t = 1001)]
    pub priority: u16,
    /// Read uploads of 1 MB or more whole before the filter, so that any client sees a refusal.
    /// Those over this size get 413
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub buffer_uploads: Option<u32>,
    #[command(flatten)]
    #[serde(skip)]
    pub redis: Redis,
}

impl Istio {
    /// The label of the gateway that istioctl installs.
    pub(crate) const ASSUMED_LABEL: (&str, &str) = ("istio", "ingressgateway");

    /// A key that two of the `--selector` flags give different values.
    pub(super) fn contradictory_label(&self) -> Option<&str> {
        let differs = |(key, value): &&(String, String)| {
            self.selector.iter().any(|other| other.0 == *key && other.1 != *value)
        };
        self.selector.iter().find(differs).map(|(key, _)| key.as_str())
    }

    pub(super) fn labels(&self) -> Vec<(String, String)> {
        let (key, value) = Self::ASSUMED_LABEL;
        if self.selector.is_empty() {
            vec![(key.into(), value.into())]
        } else {
            self.selector.clone()
        }
    }
}

#[derive(Args, Serialize)]
pub(crate) struct Gateway {
    #[command(flatten)]
    #[serde(flatten)]
    pub kubernetes: Kubernetes,
    /// The Gateway's namespace
    #[arg(long, short, default_value = "default")]
    pub namespace: String,
    /// The Gateway's name
    #[arg(long, value_name = "NAME")]
    pub gateway: String,
    /// Filter this HTTPRoute only. Give its namespace if that is not the Gateway's [default: the whole Gateway]
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub route: Option<RouteName>,
    /// A listener of the Gateway, to get the relay; may be repeated. Of several on one port, the first
    /// [default: http]
    #[arg(long = "listener", value_name = "NAME")]
    pub listeners: Vec<String>,
    /// The GatewayClass, if it has `mergeGateways`: the relay's patch must then target it
    #[arg(long, value_name = "NAME")]
    pub merged_class: Option<String>,
    /// Give the pods each variable of `store.encrypt` from the key of that name in this Secret
    #[arg(long, value_name = "NAME")]
    pub encrypt_secret: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub redis: Redis,
    /// Take the password from the key `password` of this Secret
    #[arg(long, value_name = "NAME", group = "password")]
    pub redis_secret: Option<String>,
}

impl Gateway {
    /// The name that Envoy Gateway's own examples give a Gateway's listener.
    pub(crate) const ASSUMED_LISTENER: &str = "http";
}

#[derive(Args, Serialize)]
pub(crate) struct Kubernetes {
    /// The config file, or - for standard input
    #[serde(skip)]
    pub file: PathBuf,
    /// Where you pushed the module's image, with a tag or a digest
    #[arg(long, value_name = "REFERENCE", value_parser = image)]
    pub image: String,
    /// The Secret that gives access to the image
    #[arg(long, value_name = "NAME")]
    pub pull_secret: Option<String>,
    /// The name of the resources; two configs on one workload need two names
    #[arg(long, default_value = "onceward", value_parser = resource_name)]
    pub name: String,
    /// Your service, if `detach` names a cluster [default: that is one of the platform's own]
    #[arg(long, value_name = "HOST:PORT")]
    pub upstream: Option<Address>,
    /// Add the operator's door here in each pod, such as 127.0.0.1:9902, for `kubectl port-forward`
    #[arg(long, value_name = "IP:PORT", value_parser = bindable)]
    pub operator: Option<Address>,
    /// Load the relay, the Redis bridge and the door from this file in the proxy's container instead of the image
    #[arg(long, value_name = "PATH")]
    pub bridge_module: Option<String>,
    /// Also pass this variable to the module, so that `store.encrypt` can name it later; may be repeated
    #[arg(long = "key-env", value_name = "NAME", value_parser = variable)]
    pub key_variables: Vec<String>,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Redis, for a config with store.redis")]
pub(crate) struct Redis {
    /// A server; repeat it for shards or for the seeds of a Redis Cluster
    #[arg(long = "redis", value_name = "HOST:PORT")]
    pub servers: Vec<Address>,
    /// The servers are nodes of a Redis Cluster
    #[arg(long = "redis-cluster")]
    pub cluster: bool,
    /// Envoy reads the password from this file, which must not end in a newline
    #[arg(long = "redis-password-file", value_name = "PATH", group = "password")]
    pub password_file: Option<String>,
    /// Envoy reads the password from this environment variable
    #[arg(long = "redis-password-env", value_name = "NAME", group = "password")]
    pub password_env: Option<String>,
    /// The ACL user that the password belongs to
    #[arg(long = "redis-user", value_name = "NAME", requires = "password")]
    pub user: Option<String>,
    /// Connect with TLS and verify the certificate
    #[arg(long = "redis-tls")]
    pub tls: bool,
    /// The authorities to trust [default: /etc/ssl/certs/ca-certificates.crt]
    #[arg(long = "redis-ca", value_name = "PATH", requires = "tls")]
    pub ca: Option<String>,
    /// The name that the certificates must have [default: the first server's host]
    #[arg(long = "redis-tls-name", value_name = "NAME", requires = "tls")]
    pub tls_name: Option<String>,
}

#[derive(Clone, Serialize)]
pub(crate) struct RouteName {
    pub namespace: Option<String>,
    pub name: String,
}

impl FromStr for RouteName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Vec::from_iter(text.split('/'))[..] {
            [name] => Ok(Self { namespace: None, name: name.into() }),
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: Some(namespace.into()), name: name.into() })
            }
            _ => Err("expected NAME or NAMESPACE/NAME, like shop/api"),
        }
    }
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(crate) fn is_ip(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.ends_with(":0") {
            return Err("expected a port from 1 to 65535");
        }
        if let Ok(address) = text.parse::<std::net::SocketAddr>() {
            return Ok(Self { host: address.ip().to_string(), port: address.port() });
        }
        if text.contains('/') {
            return Err("expected HOST:PORT, with no scheme or path");
        }
        let is_name = |host: &str| {
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        text.split_once(':')
            .filter(|(host, _)| is_name(host))
            .and_then(|(host, port)| Some(Self { host: host.to_owned(), port: port.parse().ok()? }))
            .ok_or("expected HOST:PORT, like 127.0.0.1:8080, api.internal:80 or [::1]:8080")
    }
}

fn bindable(text: &str) -> Result<Address, &'static str> {
    text.parse()
        .ok()
        .filter(Address::is_ip)
        .ok_or("expected IP:PORT, like 127.0.0.1:10000 or 0.0.0.0:80")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    match serde_json::from_value(text.into()) {
        Ok(Duration(millis)) => Ok(millis as f64 / 1000.0),
        Err(_) => Err("expected a duration, like 90s or 5m, or 0 for no limit"),
    }
}

fn bytes(text: &str) -> Result<u32, &'static str> {
    match serde_json::from_value(text.into()) {
        Ok(Size(bytes @ 1_000_000..=0x4000_0000)) => Ok(bytes as u32),
        _ => Err("expected a size from 1MB to 1GiB, like 32MiB"),
    }
}

fn variable(text: &str) -> Result<String, &'static str> {
    match serde_json::from_value(text.into()) {
        Ok(VariableName(name)) => Ok(name),
        Err(_) => Err("expected the name of an environment variable, like ONCEWARD_KEY_2"),
    }
}

fn resource_name(text: &str) -> Result<String, &'static str> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
    };
    if text.split('-').all(is_word) {
        Ok(text.to_owned())
    } else {
        Err("expected lower-case letters, digits and hyphens, as Kubernetes does")
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() && !value.contains([',', '=']) => {
            Ok((key.to_owned(), value.to_owned()))
        }
        _ => Err("expected one KEY=VALUE; repeat the flag for more"),
    }
}

/// An image reference without its scheme, which Istio wants and Kubernetes does not.
fn image(text: &str) -> Result<String, &'static str> {
    let reference = text.strip_prefix("oci://").or(text.strip_prefix("docker://")).unwrap_or(text);
    if reference.is_empty() || reference.contains("://") || reference.contains(char::is_whitespace)
    {
        return Err("expected an image reference, like registry.example.com/onceward:0.1.0");
    }
    // The platforms find out only when they pull, and then they refuse every request.
    let (name, digest) = reference.split_once("@sha256:").unzip();
    if digest.is_some_and(|hex| hex.len() != 64 || !hex.bytes().all(|it| it.is_ascii_hexdigit())) {
        return Err("expected 64 hex digits after @sha256:");
    }
    let name = name.unwrap_or(reference);
    let path = name.split_once('/').map_or(name, |(_, path)| path);
    if path.split(':').next().is_some_and(|repository| repository.contains(char::is_uppercase)) {
        return Err("an image's repository has no upper-case letters");
    }
    Ok(reference.to_owned())
}
