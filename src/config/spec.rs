//! The config as it is written. The comments here are the descriptions in the JSON Schema.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Role;
use super::detach::DetachField;
use super::forms::{self, ConditionField, NameOr};
use super::scalar::*;
use crate::idempotency::{OnNoId, OnUnknown};
use crate::policy::OnFailure;
use crate::rate_limit::{Algorithm, Dialect, OnMissing};
use crate::request::Normalize;

pub use super::forms::alternatives;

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
        /// Makes this instance of the module a helper. It then takes no other field, except that "operator" takes the whole config.
        pub role: Option<Role>,
        /// Separates the state of two configs in one proxy or one Redis. Default: "default".
        pub namespace: Option<Name>,
        /// Named values of a request, for `by`, `scope` and `when`. Built in: ip, bearer, authorization, method, host, route, body_sha256 and each {parameter}.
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
        /// Writes the filter's decision on each request to filter state, for access logs. Off where this is absent.
        pub report: Option<ReportSpec>,
        /// Who may use the operator's door.
        pub operator: Option<OperatorSpec>,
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
        /// A header of the response. Only for a cost's `settle`.
        pub response_header: Option<HeaderName>,
        /// A JSON pointer into the response's body, or into its last event that has the value. Only for a cost's `settle`.
        pub response_body: Option<String>,
        /// The first of these attributes that is present.
        pub first_of: Option<Vec<String>>,
        /// Reads the source's value as JSON, and takes what is at this pointer.
        pub json: Option<String>,
        /// "email" trims and lower-cases the value. "digits" keeps only its digits, as for a phone number.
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
        /// A note for people. The filter does not read it.
        pub description: Option<String>,
        /// Limits in addition to the top level's. All patterns of the route share them. A name stands for another route's limit.
        #[serde(default, deserialize_with = "NameOr::read_list")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Vec<NameOr<LimitSpec>>>"))]
        pub limits: Option<Vec<LimitSpec>>,
        /// Top-level limits that do not apply here.
        pub skip_limits: Option<Vec<String>>,
        /// Limits to clear, for this request's values, when the upstream answers 2xx or as `on` says.
        #[cfg_attr(feature = "cli", schemars(with = "Option<Vec<NameOr<ResetSpec>>>"))]
        pub resets: Option<Vec<String>>,
        /// `resets`, where an entry is an object. [`RouteSpec::reset_entries`] gives either.
        #[serde(rename = "resets {}", default, deserialize_with = "NameOr::read_list")]
        #[cfg_attr(feature = "cli", schemars(skip))]
        pub reset_objects: Option<Vec<ResetSpec>>,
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

    /// A limit to clear, and the statuses that clear it.
    pub struct ResetSpec {
        /// The limit's name.
        pub limit: String,
        /// The upstream's statuses. Default: 2xx.
        pub on: Option<Vec<Statuses>>,
    }

    /// A budget of requests for each distinct value of `by`.
    #[derive(Default)]
    pub struct LimitSpec {
        /// Unique. It identifies the counters, so they outlive reloads and a changed quota.
        pub name: Name,
        /// A note for people. The filter does not read it.
        pub description: Option<String>,
        /// Units for each window, or requests at once for `concurrency`. 0 blocks.
        pub quota: Quota,
        /// The span that the quota covers. Required, except that `concurrency` has none. A `fixed_window` takes "1mo" by the calendar.
        #[serde(default, deserialize_with = "forms::or_absent")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Duration>"))]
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
        #[serde(default, deserialize_with = "ConditionField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<ConditionField>"))]
        pub when: Option<Map<Values>>,
        /// The limit does not apply when all these attributes have one of these values.
        #[serde(default, deserialize_with = "ConditionField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<ConditionField>"))]
        pub unless: Option<Map<Values>>,
        /// Units for each request, or how to reserve and settle them. 0 looks without spending. Default: 1.
        #[serde(default, deserialize_with = "FixedCost::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<forms::CostField>"))]
        pub cost: Option<Count>,
        /// `cost`, where it is an object.
        #[serde(rename = "cost {}")]
        #[cfg_attr(feature = "cli", schemars(skip))]
        pub metering: Option<CostSpec>,
        /// A time at which a period of a `fixed_window` begins. Default: the UTC clock and calendar.
        pub anchor: Option<Time>,
        /// An attribute that holds the anchor, in RFC 3339 or as a Unix time. If it is absent or invalid, `anchor` applies.
        pub anchor_from: Option<String>,
        /// How long a slot of `concurrency` stays taken after its proxy dies. Default: 10s.
        pub lease: Option<Duration>,
        /// What happens to a request that lacks one of `by`. Default: shared, one budget for all such.
        pub on_missing: Option<OnMissing>,
        /// What happens when the store fails. Default: allow.
        pub on_store_failure: Option<OnFailure>,
        /// Other quotas or costs for particular requests. For each of the two, the first match wins.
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
        /// Refuses a client outright for a while, once this limit has refused it often.
        pub ban: Option<BanSpec>,
        /// Upstream statuses whose Retry-After pauses the budget, in every proxy.
        pub pause_on: Option<Vec<Statuses>>,
        /// The longest that one response can pause the budget. Default: 5m.
        pub max_pause: Option<Duration>,
        /// This limit's own headers, in place of the dialects. False hides the limit.
        pub headers: Option<OwnHeaders>,
        /// Changes to the rate-limited error, for this limit's refusals.
        pub error: Option<ErrorSpec>,
        /// "local" keeps the limit out of Redis, so that it bounds each proxy. Default: shared.
        pub store: Option<Sharing>,
        /// Each proxy's part of the quota while Redis is away, under `on_store_failure: local`. Default: 1.
        pub local_share: Option<Fraction>,
        /// Names of warnings that the `onceward` command leaves out for this limit.
        pub accept_warnings: Option<Vec<String>>,
    }

    /// A cost that is reserved from the request, and settled from the response.
    pub struct CostSpec {
        /// An attribute of the request that holds the units to reserve.
        pub reserve: Option<String>,
        /// Reserves one unit for this many of `reserve`, such as a token for 4 bytes. Default: 1.
        #[serde(default, deserialize_with = "Units::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Units>"))]
        pub reserve_per: Option<Count>,
        /// The reservation where `reserve` is absent or invalid. Default: 1.
        #[serde(default, deserialize_with = "Units::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Units>"))]
        pub default: Option<Count>,
        /// An attribute of the response that holds the units used.
        pub settle: Option<String>,
    }

    /// Refuses a client outright for a while.
    pub struct BanSpec {
        /// The number of this limit's refusals that brings a ban.
        #[serde(deserialize_with = "Units::read_required")]
        #[cfg_attr(feature = "cli", schemars(with = "Units"))]
        pub after: Count,
        /// The span in which they must fall.
        pub within: Duration,
        /// How long the ban lasts.
        #[serde(rename = "for")]
        pub length: Duration,
        /// Attributes that say who is banned. Default: the limit's `by`.
        pub by: Option<Vec<String>>,
    }

    /// Another quota or cost for the requests that meet a condition.
    pub struct OverrideSpec {
        /// All these attributes must have one of these values.
        #[serde(deserialize_with = "ConditionField::read_required")]
        #[cfg_attr(feature = "cli", schemars(with = "ConditionField"))]
        pub when: Map<Values>,
        /// The quota for such requests.
        #[serde(default, deserialize_with = "forms::or_absent")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<Quota>"))]
        pub quota: Quota,
        /// The fixed cost of such requests.
        pub cost: Option<Count>,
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
        #[serde(default, deserialize_with = "ConditionField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<ConditionField>"))]
        pub when: Option<Map<Values>>,
        /// Requests that meet this condition are not detached.
        #[serde(default, deserialize_with = "ConditionField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<ConditionField>"))]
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
        #[serde(default, deserialize_with = "ConditionField::read")]
        #[cfg_attr(feature = "cli", schemars(with = "Option<ConditionField>"))]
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
        /// A whole JSON body. Its strings may use {code}, {title}, {detail}, {first_seen} and {first_request_id}. A limit's refusal also has {name}, {route}, {quota}, {remaining}, {used}, {reset} and {retry_after}.
        pub body: Option<Value>,
        /// A page for browsers, with the same placeholders.
        pub html: Option<String>,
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
        /// The addresses of your own proxies, as CIDR ranges. They are skipped in X-Forwarded-For.
        pub trusted_ranges: Option<Strings>,
        /// Read this header in place of X-Forwarded-For, when it comes from `trusted_ranges`.
        pub header: Option<HeaderName>,
    }

    /// Who may use the operator's door.
    pub struct OperatorSpec {
        /// The SHA-256 of its bearer token. List several while you rotate the token.
        pub token_sha256: TokenHashes,
    }

    /// The decision record of each request.
    pub struct ReportSpec {
        /// Attributes to add to the record. A credential appears only as a short hash.
        pub attributes: Option<Vec<String>>,
        /// A request header that takes the decision to the service, as JSON. A client's own copy is removed.
        pub upstream_header: Option<HeaderName>,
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
