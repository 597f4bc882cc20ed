//! Runs the engine with no proxy, in virtual time. The caller plays the clients and the upstream.
//!
//! ```
//! use onceward::config::{self, Plugin};
//! use onceward::driver::memory::{Frame, Properties, Proxy};
//! use onceward::{Headers, Reason, RouteOutcome};
//!
//! let json = br#"{"limits": [{"name": "all", "quota": 1, "window": "1m", "by": []}]}"#;
//! let Ok(Plugin::Filter(config)) = config::parse(json) else { panic!("not a filter's config") };
//! let proxy = Proxy::default();
//! let worker = proxy.add_worker(*config);
//! let get = || {
//!     let headers = Headers::from_iter([(":method", "GET"), (":path", "/")]);
//!     worker.begin(headers, true, Properties::default())
//! };
//!
//! let first = get();
//! assert_eq!(first.take_for_upstream().len(), 1);
//! let headers = Headers::from_iter([(":status", "204")]);
//! first.send_from_upstream(Frame::Headers { headers, is_last: true });
//! let [Frame::Headers { headers, .. }] = &first.take_for_client()[..] else { panic!() };
//! assert_eq!(headers.get("x-ratelimit-remaining"), Some(&b"0"[..]));
//!
//! let refused = Some(RouteOutcome::Refused(Reason::RateLimited));
//! assert_eq!(get().decision().unwrap().outcome, refused);
//! proxy.run_for(60_000);
//! assert_eq!(get().decision().unwrap().outcome, Some(RouteOutcome::Allowed));
//! ```
//!
//! Everything is kept in memory, also where the config names Redis. Redirects are not followed.

mod draws;
mod exchange;
mod frames;
mod proxy;
mod services;
mod stream;
mod wire;
mod worker;

pub use draws::{Draw, draws};
pub use exchange::Exchange;
pub use frames::{Decision, Frame, LimitDecision, Properties, UpstreamFailure};
pub use proxy::Proxy;
pub use worker::Worker;
