//! The config as it is written. The comments here are the descriptions in the JSON Schema.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Role;
use super::detach::DetachField;
use super::scalar::*;
use crate::idempotency::{OnNoId, OnUnknown};
use crate::policy::OnFailure;
use crate::rate_limit::{Algorithm, Dialect, OnMissing};
use crate::request::Normalize;

/// Declares objects that refuse unknown fields.
macro_rules! objects {
    ($($object:item)*) => {$(
        #[derive(Clone, Debug, Deserialize)]
        #[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields)]
        $object
    )*};
}

/// An object whose keys the user picks. A null entry is an absent one.
pub type Map<T> = BTreeMap<String, Option<T>>;

/// The entries of a map that are not null.
pub fn entries<T>(map: &Map<T>) -> impl Iterator<Item = (&String, &T)> {
    map.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
}

objects! {
    /// Safe retries and exact rate limits for an API behind Envoy or Istio.
    pub struct Spec {
        /// The JSON Schema of this file, for editors. The filter does not read it.
        #[serde(rename = "$schema")]
        pub schema: Option<String>,
        /// Makes this instance of the module a helper. It then takes no other field.
        pub role: Option<Role>,
        /// Separates the state of two configs in one proxy or one Redis. Default: "default".
        pub namespace: Option<Name>,
        /// Named values of a request, for `by`, `scope` and `when`. Built in: ip, bearer, body_sha256 and each {parameter}.
        pub attributes: Option<Map<AttributeSpec>>,
        /// Limits on every request.
        pub limits: Option<Vec<LimitSpec>>,
        /// Safe retries by Idempotency-Key. Off where this is absent.
        pub idempotency: Option<IdempotencySpec>,
        /// Rules for particular requests. The first route that matches applies.
        pub routes: Option<Vec<RouteSpec>>,
        /// The dialects of rate-limit headers to send. Default: x-ratelimit and draft-08.
        pub rate_limit_headers: Option<Vec<Dialect>>,
        /// Replacements for the filter's error replies, by error code, or "*" for all.
        pub errors: Option<Map<ErrorSpec>>,
        /// The largest body to read attributes from; a larger one gets 413. Default: 1MiB.
        pub max_body: Option<Size>,
        /// How long each 16 KiB of a body may take while the filter holds the request; then it gets 408. Default: 30s.
        pub body_timeout: Option<Duration>,
        /// What each worker may hold of requests and answers in flight. Default: 32MiB, or four of the largest.
        pub max_buffered: Option<Size>,
        /// Where jwt_authn leaves the verified claims: its payload_in_metadata. Default: "payload", as in Istio.
        pub jwt_payload_key: Option<String>,
        /// How the built-in `ip` attribute is read.
        pub client_ip: Option<ClientIpSpec>,
        /// CORS headers for the filter's own replies.
        pub cors: Option<CorsSpec>,
        /// Where counters, keys and answers are kept. Default: Envoy's shared data.
        pub store: Option<StoreSpec>,
        /// Names of warnings that the `onceward` command leaves out for the whole config.
        pub accept_warnings: Option<Vec<String>>,
    }

    /// One source of a value, and optionally how to normalise it.
    pub struct AttributeSpec {
        /// A request header.
        pub header: Option<HeaderName>,
        /// A query parameter.
        pub query: Option<String>,
        /// A cookie.
        pub cookie: Option<String>,
        /// A JSON pointer into the body. For a form, "/email" is the field "email".
        pub body: Option<String>,
        /// A claim that Envoy's jwt_authn has verified; a list for a nested one.
        pub jwt: Option<Strings>,
        /// An Envoy property, as a list of path segments.
        pub property: Option<Strings>,
        /// The first of these attributes that is present.
        pub first_of: Option<Vec<String>>,
        /// Reads the source's value as JSON, and takes what is at this pointer.
        pub json: Option<String>,
        /// "email" trims and lower-cases the value.
        pub normalize: Option<Normalize>,
        /// Names of warnings that the `onceward` command leaves out for this attribute.
        pub accept_warnings: Option<Vec<String>>,
    }

    /// Rules for the requests that match. Objects merge with the top level's; lists replace.
    pub struct RouteSpec {
        /// Patterns like "POST api.example.com/v1/orders/{id}/{rest...}". Method and host are optional.
        #[serde(rename = "match")]
        pub patterns: Strings,
        /// The route's label in metrics. Default: its first pattern.
        pub name: Option<Name>,
        /// Limits in addition to the top level's. All patterns of the route share them.
        pub limits: Option<Vec<LimitSpec>>,
        /// Top-level limits that do not apply here.
        pub skip_limits: Option<Vec<String>>,
        /// Limits to clear, for this request's values, when the upstream answers 2xx.
        pub resets: Option<Vec<String>>,
        /// Changes to the top level's idempotency settings.
        pub idempotency: Option<IdempotencySpec>,
        /// De-duplication on a business id.
        pub dedupe: Option<DedupeSpec>,
        /// The dialects of rate-limit headers to send here.
        pub rate_limit_headers: Option<Vec<Dialect>>,
        /// Changes to the top level's error replies.
        pub errors: Option<Map<ErrorSpec>>,
        /// The largest body to read attributes from here.
        pub max_body: Option<Size>,
        /// Names of warnings that the `onceward` command leaves out for what this route sets.
        pub accept_warnings: Option<Vec<String>>,
    }

    /// A budget of requests for each distinct value of `by`.
    pub struct LimitSpec {
        /// Unique. It identifies the counters, so they outlive reloads and a changed quota.
        pub name: Name,
        /// Units for each window. 0 blocks.
        pub quota: Quota,
        /// The span that the quota covers.
        pub window: Duration,
        /// Attributes that pick the budget. Default: one budget for everyone.
        pub by: Option<Vec<String>>,
        /// Default: sliding_window.
        pub algorithm: Option<Algorithm>,
        /// The size of a token bucket. Default: the quota.
        #[serde(default, deserialize_with = "Units::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Units>"))]
        pub burst: Option<Count>,
        /// The limit applies only when all these attributes have one of these values (CIDR ranges for ip).
        pub when: Option<Map<Values>>,
        /// The limit does not apply when all these attributes have one of these values.
        pub unless: Option<Map<Values>>,
        /// Units for each request. Default: 1.
        #[serde(default, deserialize_with = "Units::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Units>"))]
        pub cost: Option<Count>,
        /// What happens to a request that lacks one of `by`. Default: shared, one budget for all such.
        pub on_missing: Option<OnMissing>,
        /// What happens when the store fails. Default: allow.
        pub on_store_failure: Option<OnFailure>,
        /// Other quotas for particular requests. The first match wins.
        pub overrides: Option<Vec<OverrideSpec>>,
        /// An attribute that holds the quota. If it is absent or invalid, `quota` applies.
        pub quota_from: Option<String>,
        /// Statuses that give the units back: ["2xx"] counts failures only.
        pub refund_on: Option<Vec<Statuses>>,
        /// How long to hold a request for its turn before refusing it. Default: 0s.
        pub max_delay: Option<Duration>,
        /// Count and report, but never refuse. Default: false.
        pub shadow: Option<bool>,
        /// Charge requests that the filter answers from a known key. Default: false.
        pub count_retries: Option<bool>,
        /// Names of warnings that the `onceward` command leaves out for this limit.
        pub accept_warnings: Option<Vec<String>>,
    }

    /// Another quota for the requests that meet a condition.
    pub struct OverrideSpec {
        /// All these attributes must have one of these values.
        pub when: Map<Values>,
        /// The quota for such requests.
        pub quota: Quota,
        /// The size of their token bucket. Default: the limit's burst, else this quota.
        #[serde(default, deserialize_with = "Units::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Units>"))]
        pub burst: Option<Count>,
    }

    /// Safe retries by Idempotency-Key.
    #[derive(Default)]
    pub struct IdempotencySpec {
        /// False at the top level lets single routes opt in. Default: true.
        pub enabled: Option<bool>,
        /// Required: the attributes that own a key. Use a credential or a verified identity, because
        /// replays come before the application's own authentication. [] is anonymous.
        pub scope: Option<Vec<String>>,
        /// Default: POST, PUT, PATCH and DELETE.
        pub methods: Option<Vec<Method>>,
        /// The header that carries the key. Default: Idempotency-Key.
        pub header: Option<HeaderName>,
        /// An attribute that holds the key, in place of the header.
        pub key_from: Option<String>,
        /// Refuse requests without a key. Default: false.
        pub required: Option<bool>,
        /// What a key may look like. Default: 1 to 255 printable ASCII characters.
        pub key: Option<KeySpec>,
        /// The same key on another method or path is another operation, not a reuse. Default: false.
        pub per_endpoint: Option<bool>,
        /// How long a key is held, from its first request. Default: 24h.
        pub ttl: Option<Duration>,
        /// How long a key stays "in progress" after its proxy dies, and again from the first retry after that. Default: 10s.
        pub lease: Option<Duration>,
        /// The header that marks a replay. Default: Idempotent-Replayed.
        pub replay_header: Option<HeaderName>,
        /// Upstream statuses that free the key. Default: 5xx, 307, 308, 401, 403, 408, 425 and 429.
        pub release_on: Option<Vec<Statuses>>,
        /// Upstream statuses that leave the outcome unknown, unless they carry Retry-After. Default: 502, 503 and 504.
        pub unknown_on: Option<Vec<Statuses>>,
        /// Free the key of a request that broke off. Only for handlers that read their whole body first. Default: false.
        pub retry_broken_uploads: Option<bool>,
        /// How long a retry waits for the first request's answer before it gets 409. Default: 0s.
        pub wait: Option<Duration>,
        /// What a retry gets when the outcome is unknown. Default: refuse.
        pub on_unknown_outcome: Option<OnUnknown>,
        /// What happens when the store fails. Default: deny.
        pub on_store_failure: Option<OnFailure>,
        /// The largest answer body to store. Default: 1MiB.
        pub max_response: Option<Size>,
        /// Lets the operation outlive the client's connection. True follows Envoy's route. Default: off.
        #[serde(default, deserialize_with = "DetachField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<DetachField>"))]
        pub detach: Option<DetachSpec>,
        /// What makes a retry the same request. Default: its method, path, query and body, byte for byte.
        pub compare: Option<CompareSpec>,
        /// Names of the cookies that a replay sets again. Default: none.
        pub replay_cookies: Option<Vec<CookieName>>,
        /// The upstream may overrule the status lists with "Onceward-Key: release" or "keep". Default: false.
        pub upstream_decides: Option<bool>,
    }

    /// What makes a retry the same request as the first.
    #[derive(Default)]
    pub struct CompareSpec {
        /// Ignore the order of JSON members, form fields and query parameters, and JSON white space. Default: true with `ignore`, else false.
        pub parsed: Option<bool>,
        /// JSON pointers to parts of the body that may differ or be absent, such as a timestamp.
        pub ignore: Option<Vec<String>>,
        /// Headers that must be the same, or equally absent.
        pub headers: Option<Vec<HeaderName>>,
    }

    /// What an idempotency key may look like.
    #[derive(Default)]
    pub struct KeySpec {
        /// Default: 1.
        #[serde(default, deserialize_with = "KeyLength::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<KeyLength>"))]
        pub min_length: Option<Count>,
        /// Default: 255.
        #[serde(default, deserialize_with = "KeyLength::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<KeyLength>"))]
        pub max_length: Option<Count>,
        /// The characters of a key. Default: printable ASCII.
        pub charset: Option<Charset>,
        /// The characters that a key may start with. Default: all of `charset`.
        pub first_charset: Option<Charset>,
    }

    /// The filter makes the upstream call itself, so that a lost connection does not lose the answer.
    #[derive(Default)]
    pub struct DetachSpec {
        /// False on a route turns off what the top level set. Default: true.
        pub enabled: Option<bool>,
        /// Calls this Envoy cluster, past the route and its header rules. Default: follow Envoy's route.
        pub envoy_cluster: Option<String>,
        /// How long the call may take. Default: 10m, or 30s with `envoy_cluster`.
        pub timeout: Option<Duration>,
        /// Larger requests stream undetached. Default: 1MiB.
        pub max_request: Option<Size>,
        /// Only requests that meet this condition are detached.
        pub when: Option<Map<Values>>,
        /// Requests that meet this condition are not detached.
        pub unless: Option<Map<Values>>,
        /// Headers to drop from a detached answer, which the Envoy route cannot do.
        pub remove_response_headers: Option<Vec<HeaderName>>,
        /// It was written as `true`, which also sets aside the top level's `envoy_cluster`.
        #[serde(skip)]
        pub follows_route: bool,
    }

    /// A 2xx answer binds an id; later requests with that id get the same answer with status 200.
    pub struct DedupeSpec {
        /// The attributes that make up the id. Include a credential or a verified identity.
        pub by: Vec<String>,
        /// Only requests that meet this condition get the stored answer. All bind the id.
        pub when: Option<Map<Values>>,
        /// The methods that have an id. Default: all.
        pub methods: Option<Vec<Method>>,
        /// What happens to a request that lacks one of `by`. Default: run.
        pub on_missing: Option<OnNoId>,
        /// What happens when the id is in a body that cannot be read. Default: reject.
        pub on_unreadable: Option<OnNoId>,
        /// Lets the operation outlive the sender's connection. Default: as for the route's idempotency.
        #[serde(default, deserialize_with = "DetachField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<DetachField>"))]
        pub detach: Option<DetachSpec>,
        /// How long an id stays bound. Default: 24h.
        pub ttl: Option<Duration>,
        /// Identifies the stored ids. Routes with the same name share them. Default: the route's first pattern.
        pub name: Option<Name>,
        /// How long a parallel request waits for the first one before it gets 409. Default: 30s.
        pub wait: Option<Duration>,
        /// What a later request gets when the first one's outcome is unknown. Default: refuse.
        pub on_unknown_outcome: Option<OnUnknown>,
        /// What happens when the store fails. Default: deny.
        pub on_store_failure: Option<OnFailure>,
        /// The largest answer body to store. Default: 1MiB.
        pub max_response: Option<Size>,
    }

    /// A replacement for one of the filter's error replies.
    #[derive(Default)]
    pub struct ErrorSpec {
        /// Another HTTP status.
        pub status: Option<Status>,
        /// Another value for `code`.
        pub code: Option<String>,
        /// Another value for `type`.
        #[serde(rename = "type")]
        pub kind: Option<String>,
        /// Headers to add.
        pub headers: Option<Map<HeaderValue>>,
        /// A whole JSON body. Its strings may use {code}, {title}, {detail}, {first_seen} and {first_request_id}.
        pub body: Option<Value>,
        /// False leaves out Retry-After.
        pub retry_after: Option<bool>,
    }

    /// How the built-in `ip` attribute is read.
    pub struct ClientIpSpec {
        /// IPv6 clients are grouped by a prefix of this length. Default: 64.
        #[serde(default, deserialize_with = "PrefixLength::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<PrefixLength>"))]
        pub ipv6_prefix: Option<Count>,
        /// Read X-Forwarded-For, skipping this many entries from the right. Default: use Envoy's downstream address.
        #[serde(default, deserialize_with = "Hops::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Hops>"))]
        pub trusted_hops: Option<Count>,
    }

    /// CORS headers for the filter's own replies, where Envoy's cors filter comes later.
    pub struct CorsSpec {
        /// The origins that may read them.
        pub allow_origins: Vec<Origin>,
        /// Send Access-Control-Allow-Credentials. Default: false.
        pub allow_credentials: Option<bool>,
    }

    /// Where counters, keys and answers are kept.
    pub struct StoreSpec {
        /// The budget in Envoy's shared data; with Redis, for `local` fallbacks. Default: 256MiB.
        pub max_memory: Option<Size>,
        /// Shares state across proxies and restarts through Redis or Valkey.
        pub redis: Option<RedisSpec>,
        /// Encrypts the answers that are stored in Redis.
        pub encrypt: Option<EncryptSpec>,
    }

    /// Encryption of the answers that are stored in Redis.
    pub struct EncryptSpec {
        /// Environment variables, each with 32 bytes in base64. The first seals answers, and all can open them.
        pub keys_from_env: Vec<VariableName>,
    }

    /// Redis or Valkey, reached through the bridge.
    pub struct RedisSpec {
        /// The Envoy cluster that leads to the bridge's internal listener.
        pub envoy_cluster: String,
        /// How long to wait for the server. Default: 100ms.
        pub timeout: Option<Duration>,
        /// True for Redis Cluster or several servers. Default: false.
        pub sharded: Option<bool>,
    }
}
