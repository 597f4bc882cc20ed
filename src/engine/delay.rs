//! `max_delay`: holds a refused request for its turn.

use super::Engine;
use super::flow::Flow;
use super::queue::Waiter;
use super::stream::{Gone, Stream};
use crate::executor::unless;
use crate::store::LimitPermit;

impl<'a, S: Stream> Flow<'a, S> {
    /// Charges the permit again until the request fits, or until its turn is beyond `max_delay`.
    pub(super) async fn delay(&self, permit: &mut LimitPermit<'a>) -> Result<(), Gone> {
        let Engine { queues, executor, .. } = self.engine;
        let Some((check, wait)) = permit.limits().longest_refusal() else { return Ok(()) };
        let (limit, arrived) = (check.limit.index, executor.now());
        let max_delay = permit.limits().max_delay();
        let counter = (limit, check.identity.as_bytes().to_vec());
        let waiter = Waiter { budget: check.budget, arrived, max_delay };
        let Some(ticket) = queues.join(counter, waiter, wait, executor) else { return Ok(()) };
        if !ticket.is_first() {
            unless(ticket.called(), self.sleep(max_delay)).await;
            self.stream.check_open()?;
            // Also for one that is to be refused, whose Retry-After must be fresh.
            permit.charge(&self.session).await;
        }
        while let Some((check, wait)) = permit.limits().longest_refusal()
            && executor.now().saturating_sub(arrived) + wait <= permit.limits().max_delay()
            && ticket.is_first()
        {
            // Another limit's wait says nothing of this queue.
            if check.limit.index == limit {
                ticket.drop_the_hopeless(wait);
            }
            self.sleep(wait).await?;
            permit.charge(&self.session).await;
        }
        ticket.leave(!permit.limits().is_refused());
        Ok(())
    }
}
