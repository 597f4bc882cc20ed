//! JSON in, checked policy out.
//!
//! [`parse`] reads a config as written and compiles it into a [`Config`]. Compiling resolves every
//! name, merges each route with the top level and fills in the defaults. So nothing is left to go
//! wrong on a request.

mod attributes;
mod client_ip;
mod conditions;
mod cost;
mod detach;
mod error;
mod forms;
mod idempotency;
mod json;
mod layers;
mod limit_list;
mod limits;
mod node;
mod operator;
mod replies;
mod report;
mod routes;
#[doc(hidden)]
pub mod scalar;
#[doc(hidden)]
pub mod spec;

use std::rc::Rc;

pub use error::{ConfigError, JsonPath, Step};
pub use json::{read, text};
pub use report::Report;

use crate::Millis;
use crate::idempotency::{Dedupe, Detach, Idempotency, Keyring};
use crate::policy::StatusSet;
use crate::rate_limit::{Dialect, Limit};
use crate::reply::{Cors, Errors};
use crate::request::{
    Attribute, ClientIp, Condition, Head, Pattern, Respelling, Router, TrustedProxies,
};
use spec::Spec;

/// What one instance of the module does.
#[derive(Debug)]
pub enum Plugin {
    /// Applies a config's rules to requests.
    Filter(Box<Config>),
    /// Helps the filter, and has no rules of its own.
    Helper(Role),
}

/// The job of a helper instance: a config's `role`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Holds the headers of a request while the filter reads its body.
    Latch,
    /// Turns HTTP callouts into Redis commands.
    Bridge,
    /// Holds a request behind the router, and tells the filter what the route has made of it.
    Relay,
    /// Takes an operator's orders. It has the filter's whole config, so [`parse`] returns it as a
    /// [`Plugin::Filter`] that [is a door](Config::is_door).
    Operator,
}

/// The filter's config, checked and with its defaults filled in.
///
/// ```
/// use onceward::config::{self, Plugin};
///
/// let json = br#"{
///     "limits": [{ "name": "per-ip", "by": ["ip"], "quota": 100, "window": "1m" }],
///     "routes": [{ "match": "POST /payments", "idempotency": { "scope": ["bearer"] } }]
/// }"#;
/// let Plugin::Filter(config) = config::parse(json)? else {
///     unreachable!("only a config with a `role` is a helper");
/// };
///
/// // The route has its own rule for keys, and inherits the top level's limit.
/// let payments = &config.routes[0];
/// assert!(payments.is_keyed());
/// assert_eq!(payments.limits[0].name, "per-ip");
/// # Ok::<(), config::ConfigError>(())
/// ```
#[derive(Debug)]
pub struct Config {
    /// Separates this config's state from that of others in one proxy or one Redis.
    pub namespace: String,
    /// Every limit, at the position of its `index`.
    pub limits: Vec<Rc<Limit>>,
    /// The routes in config order, then one for the requests that match none.
    pub routes: Vec<Route>,
    /// How the `ip` attribute is read.
    pub client_ip: ClientIp,
    /// The proxies that may say what `ip` is.
    pub trusted_proxies: Option<TrustedProxies>,
    /// The origins that may read the filter's own replies.
    pub cors: Option<Cors>,
    /// The most bytes that counters, keys and responses may take in shared data.
    pub max_memory: u64,
    /// The most bytes that each worker may hold of requests and responses in flight.
    pub max_buffered: u64,
    pub(crate) body_timeout: Millis,
    /// The largest body or response that any route holds in memory.
    pub largest_buffer: u64,
    /// Where state is kept, if not in shared data.
    pub redis: Option<Redis>,
    /// The environment variables that hold the keys of `store.encrypt`. The first key seals.
    pub keys_from_env: Vec<String>,
    /// The request header that takes the decision to the service.
    pub report_header: Option<String>,
    /// Without one, no decision record is written.
    pub report: Option<Report>,
    /// The SHA-256 of each token that opens the operator's door.
    pub operator_tokens: Vec<[u8; 32]>,
    /// In the operator's door, this config as it was written.
    pub(crate) door: Option<String>,
    /// Empty until [`Config::load_keys`].
    pub(crate) keyring: Keyring,
    router: Router,
    /// For each route, the attributes of its rules that may be in the body.
    pub(crate) body_attributes: Vec<Rc<[Rc<Attribute>]>>,
}

/// How the filter reaches Redis: a config's `store.redis`.
#[derive(Clone, Debug)]
pub struct Redis {
    /// The Envoy cluster that leads to the bridge.
    pub envoy_cluster: String,
    /// How long Redis may be silent before a call fails.
    pub timeout: Millis,
    /// Whether keys are spread over several servers.
    pub sharded: bool,
}

/// All that applies to a request, with the top level merged in.
#[derive(Debug)]
pub struct Route {
    /// Its position in [`Config::routes`].
    pub index: usize,
    /// Its label in metrics. By default, its first pattern.
    pub name: String,
    /// What it matches. The route for unmatched requests has no pattern.
    pub patterns: Vec<Rc<Pattern>>,
    /// The limits that it inherits, and then its own.
    pub limits: Vec<Rc<Limit>>,
    /// The limits that a response may clear.
    pub resets: Vec<Rc<Limit>>,
    /// For each of those, the statuses that do.
    pub reset_on: Vec<StatusSet>,
    /// The rule for idempotency keys.
    pub idempotency: Option<Idempotency>,
    /// The rule for business ids.
    pub dedupe: Option<Dedupe>,
    /// The families of rate-limit headers to send.
    pub dialects: Vec<Dialect>,
    /// What the config changes in each refusal.
    pub errors: Rc<Errors>,
    /// The most bytes of a body that the filter reads to find an attribute.
    pub max_body: u64,
}

/// Reads and checks a plugin configuration.
pub fn parse(bytes: &[u8]) -> Result<Plugin, ConfigError> {
    let spec = read(bytes)?;
    let role = match spec.role {
        None | Some(Role::Operator) => {
            let mut config = Config::compile(&spec)?;
            if spec.role.is_some() {
                config.door = Some(text(bytes)?.to_owned());
            }
            return Ok(Plugin::Filter(Box::new(config)));
        }
        Some(role) => role,
    };
    let fields: spec::Map<serde_json::Value> =
        serde_json::from_str(text(bytes)?).unwrap_or_default();
    match spec::entries(&fields).find(|(field, _)| !["role", "$schema"].contains(&field.as_str())) {
        Some((field, _)) => {
            Err(JsonPath::default().key(field).error("a config with a `role` takes no other field"))
        }
        None => Ok(Plugin::Helper(role)),
    }
}

const MIB: u64 = 1 << 20;
/// The longest window or time to live.
pub(crate) const MAX_SPAN: Millis = 400 * 86_400_000;

impl Config {
    /// Checks and compiles a config that [`read`] has returned. [`parse`] does both steps.
    pub fn compile(spec: &Spec) -> Result<Self, ConfigError> {
        let top = JsonPath::default();
        let (routes, limits, attributes) = routes::compile(spec)?;
        let mut router = Router::default();
        for route in &routes {
            for pattern in &route.patterns {
                router.add(route.index, pattern.clone());
            }
        }
        let largest = routes.iter().map(Route::largest_buffer).max().unwrap_or(0);
        let max_buffered =
            spec.max_buffered.as_ref().map_or((4 * largest).max(32 * MIB), |size| size.0);
        let store = spec.store.as_ref();
        let bridge =
            store.and_then(|store| store.redis.as_ref()).map(|redis| redis.envoy_cluster.trim());
        let calls_bridge = |detach: &Detach| Some(detach.envoy_cluster.as_str()) == bridge;
        if routes.iter().flat_map(Route::detach_rules).any(calls_bridge) {
            let at = top.key("store").key("redis").key("envoy_cluster");
            return Err(at.error("`detach` names this cluster too; one leads to the bridge, the other to the application"));
        }
        let max_memory =
            store.and_then(|store| store.max_memory.as_ref()).map_or(256 * MIB, |size| size.0);
        let namespace = spec.namespace.as_ref().map_or("default", |name| &name.0);
        Ok(Self {
            namespace: namespace.to_owned(),
            keyring: Keyring::new(namespace),
            client_ip: client_ip::compile(spec.client_ip.as_ref(), &top.key("client_ip"))?,
            trusted_proxies: client_ip::trusted_proxies(
                spec.client_ip.as_ref(),
                &top.key("client_ip"),
            )?,
            cors: spec
                .cors
                .as_ref()
                .map(|cors| replies::cors(cors, &top.key("cors")))
                .transpose()?,
            max_memory: Bounds::Bytes(64 << 10, 64 << 30)
                .check(max_memory, &top.key("store").key("max_memory"))?,
            // Envoy caps a VM's memory at 1 GiB, and a buffer is copied once or twice on its way.
            max_buffered: Bounds::Bytes(largest, 256 * MIB)
                .check(max_buffered, &top.key("max_buffered"))?,
            body_timeout: Bounds::Time(1, 3_600_000).check(
                spec.body_timeout.as_ref().map_or(30_000, |it| it.0),
                &top.key("body_timeout"),
            )?,
            redis: store
                .and_then(|store| store.redis.as_ref())
                .map(|it| redis(it, &top.key("store").key("redis")))
                .transpose()?,
            keys_from_env: keys_from_env(store, &top.key("store").key("encrypt"))?,
            report_header: report::header(
                spec.report.as_ref(),
                &attributes,
                &routes,
                &top.key("report"),
            )?,
            report: report::compile(spec.report.as_ref(), &attributes, &top.key("report"))?,
            operator_tokens: operator::tokens(spec, &top.key("operator"))?,
            door: None,
            largest_buffer: largest,
            body_attributes: routes.iter().map(|route| route.body_attributes().into()).collect(),
            limits,
            routes,
            router,
        })
    }

    /// Reads the keys of `store.encrypt` through `variable`, which gives a variable's value. Call it
    /// before the config runs: without its keys, a config that encrypts stores no response.
    pub fn load_keys(
        &mut self,
        variable: impl Fn(&str) -> Option<Vec<u8>>,
    ) -> Result<(), ConfigError> {
        let at = JsonPath::default().key("store").key("encrypt").key("keys_from_env");
        for (index, name) in self.keys_from_env.iter().enumerate() {
            let refuse =
                |why| at.index(index).error(format!("the environment variable {name} {why}"));
            let text = variable(name).ok_or_else(|| {
                refuse("is not set; give it to Envoy, and list it in the plugin's host_env_keys")
            })?;
            self.keyring.add(&text).ok_or_else(|| {
                refuse("does not hold 32 bytes in base64; `openssl rand -base64 32` makes a key")
            })?;
        }
        Ok(())
    }

    /// Whether this instance is the operator's door, which takes orders and filters nothing.
    pub fn is_door(&self) -> bool {
        self.door.is_some()
    }

    /// The route for a request and the pattern that matched, if any did. A CORS preflight has a
    /// route only where a pattern names OPTIONS.
    pub fn route(&self, head: &Head) -> Option<(&Route, Option<&Rc<Pattern>>)> {
        match self.router.find(head) {
            Some((index, pattern)) => Some((&self.routes[index], Some(pattern))),
            None if head.is_preflight() => None,
            None => Some((self.routes.last()?, None)),
        }
    }

    /// The other routes, or other parameters of the same one, that an application may take this
    /// request for. Their limits apply as well, and nothing else of theirs does.
    pub fn respellings(&self, head: &Head) -> Vec<Respelling> {
        self.router.respellings(head, self.routes.len() - 1)
    }
}

impl Route {
    /// Whether the route keeps records of operations.
    pub fn is_keyed(&self) -> bool {
        self.idempotency.is_some() || self.dedupe.is_some()
    }

    /// Whether any rule here could act on this request.
    pub fn concerns(&self, head: &Head) -> bool {
        !self.limits.is_empty()
            || !self.resets.is_empty()
            || self.dedupe.as_ref().is_some_and(|rule| rule.covers(head))
            || self.idempotency.as_ref().is_some_and(|rule| rule.concerns(head))
    }

    /// The `detach` of its idempotency rule, and then that of its `dedupe`.
    pub fn detach_rules(&self) -> impl Iterator<Item = &Detach> {
        let for_keys = self.idempotency.iter().flat_map(|rule| &rule.detach);
        for_keys.chain(self.dedupe.iter().flat_map(|rule| &rule.detach))
    }

    fn body_attributes(&self) -> Vec<Rc<Attribute>> {
        let limits = self.limits.iter().chain(&self.resets).flat_map(|it| &it.body_attributes);
        let scope =
            self.idempotency.iter().flat_map(|rule| rule.scope.iter().chain(&rule.key_from));
        let id = self.dedupe.iter().flat_map(|rule| &rule.by);
        let detaching = self.detach_rules().flat_map(|rule| rule.when.iter().chain(&rule.unless));
        let conditions = self.dedupe.iter().flat_map(|rule| &rule.when).chain(detaching);
        let tested = conditions.flat_map(Condition::attributes);
        in_body(limits.chain(scope).chain(id).chain(tested))
    }

    fn largest_buffer(&self) -> u64 {
        let keyed = self.idempotency.iter().map(|rule| rule.hold.max_response);
        keyed
            .chain(self.detach_rules().map(|rule| rule.max_request))
            .chain(self.dedupe.iter().map(|rule| rule.hold.max_response))
            .fold(self.max_body, u64::max)
    }
}

/// Those of `attributes` that may be in the body, each once.
fn in_body<'a>(attributes: impl Iterator<Item = &'a Rc<Attribute>>) -> Vec<Rc<Attribute>> {
    let mut found: Vec<Rc<Attribute>> = Vec::new();
    for attribute in attributes {
        if attribute.reads_body() && !found.iter().any(|known| Rc::ptr_eq(known, attribute)) {
            found.push(attribute.clone());
        }
    }
    found
}

fn redis(spec: &spec::RedisSpec, at: &JsonPath) -> Result<Redis, ConfigError> {
    Ok(Redis {
        envoy_cluster: cluster(&spec.envoy_cluster, at)?,
        timeout: Bounds::Time(1, 60_000)
            .check(spec.timeout.as_ref().map_or(100, |it| it.0), &at.key("timeout"))?,
        sharded: spec.sharded.unwrap_or(false),
    })
}

fn keys_from_env(
    store: Option<&spec::StoreSpec>,
    at: &JsonPath,
) -> Result<Vec<String>, ConfigError> {
    let Some(encrypt) = store.and_then(|store| store.encrypt.as_ref()) else {
        return Ok(Vec::new());
    };
    if encrypt.keys_from_env.is_empty() {
        let why = "found an empty list; allowed: the environment variables that hold the keys";
        return Err(at.key("keys_from_env").error(why));
    }
    Ok(encrypt.keys_from_env.iter().map(|name| name.0.clone()).collect())
}

fn cluster(name: &str, at: &JsonPath) -> Result<String, ConfigError> {
    match name.trim() {
        "" => Err(at.key("envoy_cluster").error("the name of an Envoy cluster is required")),
        name => Ok(name.to_owned()),
    }
}

/// The smallest and the largest value that a field allows.
#[derive(Clone, Copy)]
enum Bounds {
    Number(u64, u64),
    Bytes(u64, u64),
    Time(Millis, Millis),
}

impl Bounds {
    /// A body or a response that is held in memory whole.
    const BUFFER: Self = Self::Bytes(0, 64 * MIB);
    /// A window or a time to live.
    const SPAN: Self = Self::Time(1, MAX_SPAN);
    /// How long a request may be held.
    const DELAY: Self = Self::Time(0, 3_600_000);

    fn check(self, value: u64, at: &JsonPath) -> Result<u64, ConfigError> {
        let (Self::Number(min, max) | Self::Bytes(min, max) | Self::Time(min, max)) = self;
        let show = |value: u64| match self {
            Self::Number(..) => value.to_string(),
            Self::Bytes(..) => bytesize::ByteSize(value).to_string(),
            Self::Time(..) if value >= 86_400_000 => format!("{}d", value / 86_400_000),
            Self::Time(..) => {
                humantime::format_duration(std::time::Duration::from_millis(value)).to_string()
            }
        };
        if (min..=max).contains(&value) {
            return Ok(value);
        }
        Err(at.error(format!("found {}; allowed: {} to {}", show(value), show(min), show(max))))
    }
}
