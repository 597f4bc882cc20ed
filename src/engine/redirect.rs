//! Follows a host's internal redirects, so that all hops of a request are one operation with one charge.
//!
//! The host ends the stream and starts a new one. The request's task waits for that stream, and
//! goes on with it.

use super::finish::End;
use super::flow::{Flow, Stop};
use super::matched::Matched;
use super::stream::Stream;
use crate::idempotency::{Comparison, Fingerprint};
use crate::store::{LimitCheck, LimitChecks, LimitPermit, Session};

/// What a request's earlier hops have done.
#[derive(Default)]
pub(super) struct EarlierHops<'a> {
    /// The counters that they were charged to.
    paid: LimitChecks<'a>,
    /// Of the body as the client sent it, if the request had a claim by then.
    fingerprint: Option<(Fingerprint, Option<Box<Comparison>>)>,
    /// One of them ran the operation.
    pub has_run: bool,
}

impl EarlierHops<'_> {
    /// Leaves out of `checks` the counters that an earlier hop was charged to. If the request has
    /// only moved, this hop's response decides the refund of those that it meets again.
    pub(super) fn skip_paid(&mut self, checks: &mut Vec<LimitCheck>) {
        for paid in &mut self.paid.checks {
            match checks.iter().position(|check| paid.is_same_counter(check)) {
                Some(index) => _ = checks.remove(index),
                None => paid.make_final(),
            }
        }
    }

    /// Ends the slots and reservations that no later hop has taken over.
    pub(super) async fn close(&mut self, session: &Session<'_>) {
        self.paid.close(session).await;
    }
}

impl<'a, S: Stream> Flow<'a, S> {
    /// Takes the request through its next hop, to its end.
    pub(super) async fn follow_redirect(mut self, status: u16) {
        let fingerprint = (!self.claims.is_empty()).then(|| self.fingerprint());
        // Before any other wait: the new stream may begin as soon as the task pauses.
        let hop = self.stream.next_hop().await;

        // 307 and 308 say that the handler did nothing. A 303 follows its work.
        let has_only_moved = matches!(status, 307 | 308);
        let mut paid = self.settle_limits(&End::Redirected { status }).await;
        if !has_only_moved {
            paid.checks.iter_mut().for_each(LimitCheck::make_final);
        }
        let earlier = self.earlier.get_or_insert_default();
        earlier.paid = paid;
        earlier.has_run |= !has_only_moved && fingerprint.is_some();
        earlier.fingerprint = fingerprint;

        let Some(hop) = hop else { return self.finish(End::Redirected { status }).await };
        let mut flow = Flow { stream: &*hop.stream, ..self };
        match flow.admit_hop_and_send(hop.matched.as_ref()).await.unwrap_or_else(End::NotSent) {
            End::Redirected { status } => Box::pin(flow.follow_redirect(status)).await,
            end => flow.finish(end).await,
        }
    }

    /// The new target's own rules apply too, or a redirect would be a way round them.
    async fn admit_hop_and_send(&mut self, matched: Option<&'a Matched>) -> Result<End, Stop> {
        let (first_route, is_claimed) = (self.route, !self.claims.is_empty());
        if is_claimed {
            self.stream.forbid_retries();
        }
        if let Some(matched) = matched {
            self.route = matched.route(&self.engine.config);
            self.request = matched.request(&self.engine.config, self.stream);
            let admitted = self.admit().await;
            // The operation is counted on the route that claimed it.
            if is_claimed {
                self.route = first_route;
            }
            admitted?;
        }
        if let Some(earlier) = &mut self.earlier {
            if matched.is_none() {
                earlier.skip_paid(&mut Vec::new());
            }
            let unlimited = || LimitPermit::new(&self.session, Vec::new(), Vec::new());
            self.limits.get_or_insert_with(unlimited).adopt(std::mem::take(&mut earlier.paid));
        }
        self.forward().await
    }

    /// The fingerprint of the body that the client sent, and what `compare` made of the request.
    /// A later hop may have another body, or none.
    pub(super) fn fingerprint(&self) -> (Fingerprint, Option<Box<Comparison>>) {
        let earlier = self.earlier.as_ref().and_then(|earlier| earlier.fingerprint.clone());
        earlier.unwrap_or_else(|| {
            let mut body = self.stream.request_body().borrow_mut();
            (body.fingerprint(), body.take_comparer().map(|it| Box::new(it.comparison)))
        })
    }
}
