//! `max_delay`: holds a refused request for its turn.

use super::Engine;
use super::flow::Flow;
use super::queue::{Ticket, Waiter};
use super::stream::{Gone, Stream};
use crate::Millis;
use crate::executor::unless;
use crate::store::LimitPermit;

/// Other requests' reservations may come back at any moment, so a wait for them is cut into these.
const SETTLING_POLL: Millis = 100;

impl<'a, S: Stream> Flow<'a, S> {
    /// Charges the permit again until the request fits, or until its turn is beyond `max_delay`.
    pub(super) async fn delay(&self, permit: &mut LimitPermit<'a>) -> Result<(), Gone> {
        let Engine { queues, executor, metrics, .. } = self.engine;
        let Some((check, wait)) = permit.limits().next_try() else { return Ok(()) };
        let (limit, arrived) = (check.limit, executor.now());
        let counter = (limit.index, check.identity.as_bytes().to_vec());
        let waiter =
            Waiter { budget: check.budget_here(), arrived, max_delay: permit.limits().max_delay() };
        let Some(ticket) = queues.join(counter, waiter, wait, executor) else { return Ok(()) };
        metrics.queue_joined(limit);
        let result = self.await_turn(permit, &ticket, waiter, limit.index).await;
        metrics.queue_left(limit, executor.now().saturating_sub(arrived));
        if result.is_ok() {
            ticket.leave(!permit.limits().is_refused());
        }
        result
    }

    /// `limit` is the index of the limit whose queue it is in.
    async fn await_turn(
        &self,
        permit: &mut LimitPermit<'a>,
        ticket: &Ticket<'_>,
        Waiter { arrived, max_delay, .. }: Waiter,
        limit: usize,
    ) -> Result<(), Gone> {
        if !ticket.is_first() {
            unless(ticket.called(), self.sleep(max_delay)).await;
            self.stream.check_open()?;
            // Also for one that is to be refused, whose Retry-After must be fresh.
            permit.charge(&self.session).await;
        }
        while let Some((check, wait)) = permit.limits().next_try()
            && self.engine.executor.now().saturating_sub(arrived) + wait
                <= permit.limits().max_delay()
            && ticket.is_first()
        {
            // Another limit's wait says nothing of this queue.
            if check.limit.index == limit {
                ticket.drop_the_hopeless(wait);
            }
            let may_return = !check.terms.is_block() && !check.limit.usage().is_empty();
            self.sleep(if may_return { wait.min(SETTLING_POLL) } else { wait }).await?;
            permit.charge(&self.session).await;
        }
        Ok(())
    }
}
