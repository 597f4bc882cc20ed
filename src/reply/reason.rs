//! Why the filter refuses a request. One list feeds the error code, the metric and the access log.

use super::Problem;

/// Declares [`Reason`], its list and its definitions from one table, so that they cannot disagree.
macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident($code:literal, $status:literal, $grpc:ident, $routes:ident, $title:literal),)*) => {
        /// Why the filter refuses a request. Each reason has an [error code](Self::code).
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Reason {
            $(
                $(#[$doc])*
                #[doc = concat!("\n\nIts code is `", $code, "`, and its default status is ", $status, ".")]
                $name,
            )*
        }

        impl Reason {
            /// Every reason. `reason as usize` is its index here.
            pub const ALL: [Self; [$($code),*].len()] = [$(Self::$name),*];

            pub(super) fn definition(self) -> Definition {
                match self {
                    $(Self::$name => Definition {
                        details: concat!("onceward.", $code),
                        status: $status,
                        grpc_status: Grpc::$grpc,
                        routes: Routes::$routes,
                        title: $title,
                    },)*
                }
            }
        }
    };
}

// Code, status, gRPC status, routes, title. Add a new reason at the end: callers can see the order.
reasons! {
    /// A limit has too few units left for the request.
    RateLimited("rate-limited", 429, ResourceExhausted, Any, "Too many requests"),
    /// The request lacks an attribute that a rule requires.
    AttributeMissing("attribute-missing", 400, InvalidArgument, Any, "A required value is missing"),
    /// An attribute cannot be read, or was sent with different values.
    AttributeInvalid("attribute-invalid", 400, InvalidArgument, Any, "A value cannot be read"),
    /// A rule needs an attribute from a body that is larger than `max_body`.
    BodyTooLarge("body-too-large", 413, ResourceExhausted, Any, "The body is too large"),
    /// The store has failed, `max_buffered` is used up, or the `detach` cluster cannot be called.
    StoreUnavailable("store-unavailable", 503, Unavailable, Any, "Temporarily unavailable"),
    /// The filter must hold the request, but no latch follows it in the filter chain.
    LatchMissing("latch-missing", 500, Internal, Any, "The proxy is misconfigured"),
    /// The route requires an idempotency key, and the request has none.
    KeyMissing("idempotency-key-missing", 400, InvalidArgument, Keyed, "An idempotency key is required"),
    /// The key has the wrong length or characters, or was sent with different values.
    KeyInvalid("idempotency-key-invalid", 400, InvalidArgument, Keyed, "The idempotency key is not valid"),
    /// The key was first used with another method, path, query or body.
    KeyReused("idempotency-key-reused", 422, InvalidArgument, Keyed, "The idempotency key is already used"),
    /// The first request with this key or id has not ended yet.
    InProgress("idempotency-in-progress", 409, Aborted, Keyed, "The first request is still running"),
    /// The first request may have reached the upstream, but its outcome was not seen.
    OutcomeUnknown("idempotency-outcome-unknown", 410, FailedPrecondition, Keyed, "The outcome is unknown"),
    /// The first request has finished, but its response was not stored or has been evicted.
    ResponseUnavailable("idempotency-response-unavailable", 410, FailedPrecondition, Keyed, "The answer cannot be repeated"),
    /// A body that the filter holds arrived more slowly than `body_timeout` allows.
    BodyTimeout("body-timeout", 408, DeadlineExceeded, Any, "The body did not arrive in time"),
    /// A limit has refused this client so often that it now refuses it outright for a while.
    Banned("banned", 429, ResourceExhausted, Any, "Banned for a while"),
}

/// One row of the table: a reason before a config's `errors` changes anything.
pub(super) struct Definition {
    /// The code, after the prefix that marks it as ours in an access log.
    pub details: &'static str,
    pub status: u16,
    pub grpc_status: Grpc,
    routes: Routes,
    pub title: &'static str,
}

/// The numbers are those of google.rpc.Code.
#[derive(Clone, Copy)]
pub(super) enum Grpc {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    Internal = 13,
    Unavailable = 14,
}

/// The routes that can refuse for a reason.
#[derive(PartialEq)]
enum Routes {
    Any,
    /// Those with `idempotency` or `dedupe`. With `count_retries`, such a refusal keeps its charge.
    Keyed,
}

impl Reason {
    /// The error code, such as `rate-limited`. It names this reason in a refusal's body, in metrics
    /// and in a config's `errors`.
    pub fn code(self) -> &'static str {
        &self.definition().details["onceward.".len()..]
    }

    /// Whether only a route with `idempotency` or `dedupe` can refuse for this reason.
    pub(crate) fn is_about_a_key(self) -> bool {
        self.definition().routes == Routes::Keyed
    }

    /// A refusal for this reason. `detail` is a sentence for the client, and must not quote the request.
    pub fn because(self, detail: impl Into<String>) -> Problem {
        Problem {
            reason: self,
            detail: detail.into(),
            retry_after: None,
            violated: Vec::new(),
            original: None,
            first: None,
            by_limit: None,
        }
    }
}
