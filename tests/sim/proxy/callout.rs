//! The calls that a root makes to the upstream, for `detach`.

use onceward::Millis;
use onceward::driver::proxy_wasm::Message;
use onceward::headers::Headers;

use super::Failure;
use super::host::Root;

impl Root {
    pub fn call_upstream(&self, token: u32, headers: &Headers, body: &[u8], timeout: Millis) {
        // The call has its connection at once, so the shorter of its timeouts applies.
        let per_try = headers.get("x-envoy-upstream-rq-per-try-timeout-ms");
        self.send(token, headers, body, per_try.map_or(timeout, number), made_up);
    }

    pub fn call_exit(&self, token: u32, headers: &Headers, body: &[u8]) {
        assert_eq!(headers.all("x-onceward-exit-cluster").collect::<Vec<_>>(), [b"app"]);
        assert!(headers.has("x-routed"), "the call skips the route");
        let timeout = headers.get("x-onceward-exit-x-envoy-upstream-rq-timeout-ms");
        self.send(token, headers, body, number(timeout.unwrap()), made_up_by_exit);
    }

    fn send(
        &self,
        token: u32,
        headers: &Headers,
        body: &[u8],
        timeout: Millis,
        made_up: fn(&str, &str) -> Message,
    ) {
        let world = self.world();
        let id = str::from_utf8(headers.get("x-trip").unwrap()).unwrap();
        let (trip, size) = (world.trip(id.parse().unwrap()), body.len() as u64);
        let handler = &trip.plan.handler;
        assert!(body == trip.plan.body, "the upstream gets another body");
        assert_eq!(headers.get(":method"), trip.plan.headers.get(":method"));
        self.room.set(self.room.get().checked_sub(size).expect("calls exceed max_buffered"));

        let mut story = trip.note();
        assert!(story.admitted.replace(world.moment()).is_none(), "one request is sent twice");
        story.sent = headers.clone();
        story.has_run = handler.failure != Some(Failure::NoConnection);
        (story.is_uploaded, story.is_detached) = (story.has_run, true);
        drop(story);
        let answer = match handler.failure {
            Some(Failure::NoConnection) => Some(made_up("503", "remote connection failure")),
            _ if handler.delay >= timeout => Some(made_up("504", "upstream request timeout")),
            Some(Failure::ResetBeforeAnswer) => Some(made_up("503", "connection termination")),
            Some(Failure::ResetHalfway) => None,
            None => Some(trip.answer()),
        };
        self.after(handler.delay.min(timeout), move |root, worker| {
            root.room.set(root.room.get() + size);
            let is_real = answer.as_ref().is_some_and(|answer| answer.headers.has("x-run"));
            trip.note().answered = is_real.then(|| root.world().moment());
            trip.note().is_downloaded = is_real;
            worker.on_answer(token, answer);
            trip.note().returned = Some(root.world().moment());
        });
    }
}

pub fn made_up(status: &str, body: &str) -> Message {
    Message { headers: Headers::from_iter([(":status", status)]), body: body.into() }
}

/// The callout takes the exit's own reply for an upstream's.
fn made_up_by_exit(status: &str, body: &str) -> Message {
    let mut message = made_up(status, body);
    let report = if body.ends_with("failure") { "0 no_connection" } else { "200 broken" };
    message
        .headers
        .extend([("x-envoy-upstream-service-time", "1"), ("x-onceward-exit-report", report)]);
    message
}

fn number(text: &[u8]) -> Millis {
    str::from_utf8(text).unwrap().parse().unwrap()
}
