//! The clusters and the bridge that a config needs around the filter.

use std::net::IpAddr;

use onceward::{Millis, config};
use serde::Serialize;
use serde_json::json;

use super::options::{Address, Redis};
use super::watch::{BRIDGE, Parts};

/// How much longer than the filter Envoy's Redis proxy waits for the server.
const OP_TIMEOUT_MARGIN: Millis = 1000;
/// Envoy's default.
const CONNECT_TIMEOUT: Millis = 5000;
const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";

#[derive(Serialize)]
pub(super) struct Wiring {
    clusters: Vec<Cluster>,
    redis: Option<Bridge>,
    detach_connect_seconds: f64,
}

#[derive(Serialize)]
struct Cluster {
    name: String,
    role: Role,
    discovery: Discovery,
    addresses: Vec<Address>,
    /// The internal listener that it leads to when it has no addresses.
    listener: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    App,
    Detach,
    Bridge,
    Redis,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Discovery {
    Static,
    Dns,
    RedisCluster,
}

#[derive(Serialize)]
struct Bridge {
    bridge: String,
    listener: String,
    servers: String,
    op_timeout_seconds: f64,
    follows_redirects: bool,
    user: Option<String>,
    password: Option<Password>,
    tls: Option<Tls>,
}

/// Where Envoy finds the password, as a field of its `DataSource`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Password {
    Filename(String),
    EnvironmentVariable(String),
}

#[derive(Serialize)]
struct Tls {
    ca: String,
    name: String,
    name_is_ip: bool,
}

impl Cluster {
    fn at(name: &str, role: Role, addresses: &[Address]) -> Self {
        let discovery =
            if addresses.iter().all(Address::is_ip) { Discovery::Static } else { Discovery::Dns };
        Self {
            name: name.to_owned(),
            role,
            discovery,
            addresses: addresses.to_vec(),
            listener: None,
        }
    }

    fn internal(name: &str, role: Role, listener: &str) -> Self {
        Self { listener: Some(listener.to_owned()), ..Self::at(name, role, &[]) }
    }
}

impl Wiring {
    /// No clusters yet. `detach_timeout` is the shortest in the config.
    pub(super) fn new(detach_timeout: Option<Millis>) -> Self {
        let connect = detach_timeout.map_or(CONNECT_TIMEOUT, |call| call / 2);
        let detach_connect_seconds = connect.clamp(1, CONNECT_TIMEOUT) as f64 / 1000.0;
        Self { clusters: Vec::new(), redis: None, detach_connect_seconds }
    }

    /// Adds a cluster for the user's service, or for the demo when there is none.
    pub(super) fn add_service(
        &mut self,
        name: &str,
        role: Role,
        upstream: Option<&Address>,
    ) -> Result<(), String> {
        self.add(match upstream {
            Some(address) => Cluster::at(name, role, std::slice::from_ref(address)),
            None => Cluster::internal(name, role, "demo"),
        })
    }

    /// Adds the way to Redis, with names that start with `prefix`, if the config has that store.
    pub(super) fn add_store(
        &mut self,
        prefix: &str,
        store: Option<&config::Redis>,
        flags: &Redis,
    ) -> Result<(), String> {
        let Some(store) = store else {
            if *flags == Redis::default() {
                return Ok(());
            }
            return Err(r#"the --redis flags need "store": {"redis": {"envoy_cluster": "redis_bridge"}} in the config"#.into());
        };
        let Some(first) = flags.servers.first() else {
            return Err(
                "the config has store.redis: say where the server is with --redis HOST:PORT".into(),
            );
        };
        if (flags.cluster || flags.servers.len() > 1) && !store.sharded {
            return Err(
                r#"Redis Cluster and several servers need "sharded": true in store.redis"#.into()
            );
        }

        if !flags.cluster && flags.servers.len() > 1 && !flags.servers.iter().all(Address::is_ip) {
            return Err("give independent servers by IP address: when a name stops resolving, Envoy moves its keys to the others, and their retries run again".into());
        }

        let bridge = Bridge {
            bridge: format!("{prefix}-bridge"),
            listener: format!("{prefix}_bridge"),
            servers: format!("{prefix}_redis"),
            op_timeout_seconds: (store.timeout + OP_TIMEOUT_MARGIN) as f64 / 1000.0,
            follows_redirects: flags.cluster,
            user: flags.user.clone(),
            password: (flags.password_file.clone().map(Password::Filename))
                .or(flags.password_env.clone().map(Password::EnvironmentVariable)),
            tls: flags.tls.then(|| {
                let name = flags.tls_name.clone().unwrap_or_else(|| first.host.clone());
                let ca = flags.ca.clone().unwrap_or_else(|| SYSTEM_AUTHORITIES.to_owned());
                Tls { ca, name_is_ip: name.parse::<IpAddr>().is_ok(), name }
            }),
        };
        let mut servers = Cluster::at(&bridge.servers, Role::Redis, &flags.servers);
        if flags.cluster {
            servers.discovery = Discovery::RedisCluster;
        }
        self.add(Cluster::internal(&store.envoy_cluster, Role::Bridge, &bridge.listener))?;
        self.add(servers)?;
        self.redis = Some(bridge);
        Ok(())
    }

    pub(super) fn parts(&self) -> Parts {
        let mut parts = Parts::new();
        for cluster in &self.clusters {
            parts.insert(format!("the cluster {:?}", cluster.name), json!(cluster));
        }
        if self.clusters.iter().any(|cluster| matches!(cluster.role, Role::Detach)) {
            let name = "the connect timeout, which follows a `detach.timeout` under 10s";
            parts.insert(name.into(), json!(self.detach_connect_seconds));
        }
        if let Some(bridge) = &self.redis {
            parts.insert(BRIDGE.into(), json!(bridge));
        }
        parts
    }

    pub(super) fn check_unused(&self, name: &str) -> Result<(), String> {
        if self.clusters.iter().any(|cluster| cluster.name == name) {
            return Err(format!(
                "two clusters would be named {name:?}: choose another `envoy_cluster`"
            ));
        }
        Ok(())
    }

    fn add(&mut self, cluster: Cluster) -> Result<(), String> {
        self.check_unused(&cluster.name)?;
        self.clusters.push(cluster);
        Ok(())
    }
}
