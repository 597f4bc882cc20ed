//! Input: a byte that picks our dialects, and the upstream's values of `NAMES`, one to a line.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::config::{self, Config};
use onceward::driver::memory::{Frame, Properties, Proxy};
use onceward::{Headers, RouteOutcome};
use sfv::{Dictionary, List, ListEntry, Parser};

const DIALECTS: [&str; 4] = ["x-ratelimit", "draft-06", "draft-07", "draft-08"];
const NAMES: [&str; 12] = [
    "ratelimit",
    "ratelimit-policy",
    "retry-after",
    "x-ratelimit-remaining",
    "x-ratelimit-limit",
    "x-ratelimit-reset",
    "ratelimit-remaining",
    "ratelimit-limit",
    "ratelimit-reset",
    "date",
    "ratelimit",
    "x-ratelimit-remaining",
];
const MAX_PAUSE: u64 = 2000;
/// Of a quota of 10, after one request.
const OURS: f64 = 9.0;

fn config(dialect: &str) -> Config {
    let json = format!(
        r#"{{"rate_limit_headers": ["{dialect}"], "limits": [
            {{"name": "all", "quota": 10, "window": "1h", "by": [], "pause_on": [429], "max_pause": "{MAX_PAUSE}ms"}}
        ]}}"#
    );
    Config::compile(&config::read(json.as_bytes()).unwrap()).unwrap()
}

/// What a client of this dialect takes to be left, if it can read the response.
fn remaining(dialect: &str, response: &Headers) -> Option<f64> {
    let number = |name| {
        let text = String::from_utf8_lossy(response.get(name)?);
        text.split([';', ',']).find_map(|item| item.trim().parse().ok().filter(|it| *it >= 0.0))
    };
    let line = response.all("ratelimit").collect::<Vec<_>>().join(&b", "[..]);
    let in_draft_07 = || {
        let members = Parser::new(&line).parse::<Dictionary>().ok()?;
        let ListEntry::Item(item) = members.get("remaining")? else { return None };
        item.bare_item.as_integer()
    };
    let in_draft_08 = || {
        let left = |entry: &ListEntry| match entry {
            ListEntry::Item(item) => item.params.get("r")?.as_integer(),
            ListEntry::InnerList(_) => None,
        };
        Parser::new(&line).parse::<List>().ok()?.iter().filter_map(left).min()
    };
    if dialect == "x-ratelimit" {
        return number("x-ratelimit-remaining");
    }
    // Where the upstream has less left, the client gets that in the upstream's own draft.
    let combined = in_draft_07().or_else(in_draft_08).map(|left| i64::from(left) as f64);
    combined.into_iter().chain(number("ratelimit-remaining")).min_by(f64::total_cmp)
}

fuzz_target!(|input: &[u8]| {
    let [choice, values @ ..] = input else { return };
    let dialect = DIALECTS[usize::from(*choice) % DIALECTS.len()];
    let lines = NAMES.into_iter().zip(values.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii));
    let mut headers = Headers::from_iter([(":status", "429")]);
    // Envoy lets no control character into a header.
    headers.extend(lines.filter(|(_, it)| !it.is_empty() && it.iter().all(|byte| *byte >= b' ')));

    let proxy = Proxy::default();
    let worker = proxy.add_worker(config(dialect));
    let get = || {
        let request = Headers::from_iter([(":method", "GET"), (":path", "/")]);
        worker.begin(request, true, Properties::default())
    };
    let exchange = get();
    exchange.send_from_upstream(Frame::Headers { headers, is_last: true });
    let [Frame::Headers { headers, .. }] = &exchange.take_for_client()[..] else { panic!() };

    // The client is never promised more than we have left.
    assert!(remaining(dialect, headers).is_some_and(|left| left <= OURS), "{headers:?}");
    assert!(headers.iter().all(|(_, value)| value.iter().all(|byte| *byte >= b' ')));

    // No Retry-After stops the budget for longer than the config allows.
    proxy.skip_to(MAX_PAUSE + 1);
    assert_eq!(get().decision().unwrap().outcome, Some(RouteOutcome::Allowed));
});
