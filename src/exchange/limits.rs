//! Charges a request to its limits, and applies their failure policies.

use super::flow::{Flow, Stop};
use super::tally::Line;
use crate::metrics::LimitOutcome;
use crate::rate_limit::{Limit, LimitStatus};
use crate::store::{self, Action, Failure, OnFailure, Place};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    First,
    /// Answered from a known key or id: only `count_retries` limits are charged.
    Retry,
    /// Already refused: the counters are read for the headers.
    Report,
}

impl Flow<'_> {
    pub async fn charge(&mut self, mode: Mode) -> Result<(), Stop> {
        self.find_lines(mode).await?;
        if self.tally.lines.is_empty() {
            self.tally.counted_at = Some(0);
            return Ok(());
        }
        self.count().await;
        if self.tally.obstacle().is_some_and(|(_, wait, patience)| wait <= patience) {
            Box::pin(self.wait_for_turn()).await?;
        }
        let refusal = self.tally.refusal();
        let fits = |line: &Line| line.standing.map(|standing| standing.fits());
        for line in &self.tally.lines {
            // A limit with several counters has one outcome: that of its worst.
            let same = self.tally.lines.iter().filter(|it| it.limit.index == line.limit.index);
            let worst = same.min_by_key(|it| (fits(it) != Some(false), fits(it)));
            if !worst.is_some_and(|worst| std::ptr::eq(worst, line)) {
                continue;
            }
            let outcome = match (line.action, fits(line)) {
                (Action::Peek, _) => continue,
                (_, None) => LimitOutcome::StoreFailed,
                (Action::Spend, Some(false)) => LimitOutcome::Refused,
                (_, Some(false)) => LimitOutcome::ShadowRefused,
                (_, Some(true)) if refusal.is_none() => LimitOutcome::Allowed,
                (_, Some(true)) => continue,
            };
            self.worker.metrics.limit(line.limit, outcome);
        }
        refusal.map_or(Ok(self.stream.check()?), |problem| Err(problem.into()))
    }

    /// One try at all of the request's limits. If any stands in the way, none is left charged.
    pub async fn count(&mut self) {
        for line in &mut self.tally.lines {
            (line.place, line.standing, line.is_charged) =
                (Place::Primary, line.budget.blocked(), false);
        }
        self.count_unknown(Place::Primary, |_| true).await;
        if self.worker.store.is_remote() {
            Box::pin(
                self.count_unknown(Place::Local, |limit| {
                    limit.on_store_failure == OnFailure::Local
                }),
            )
            .await;
        }
        // The store has just read the clock.
        self.tally.counted_at = Some(self.worker.runtime.recently());
        let lines = &mut self.tally.lines;
        if lines.iter().any(|line| line.is_charged)
            && lines.iter().any(|line| line.refuses().is_some() || line.denies())
        {
            for line in lines {
                if let Some(refund) = line.refund() {
                    let refunded =
                        Box::pin(self.worker.store.count(line.place, &[line.charge(refund)])).await;
                    line.standing = refunded[0]
                        .map(|standing| LimitStatus { wait: 0, ..standing })
                        .ok()
                        .or(line.standing);
                    line.is_charged = false;
                }
            }
        }
    }

    /// Asks one store about the lines that have no standing yet.
    async fn count_unknown(&mut self, place: Place, is_for_place: fn(&Limit) -> bool) {
        let lines = &mut self.tally.lines;
        let is_asked = |line: &Line| line.standing.is_none() && is_for_place(line.limit);
        // One shard's failure must not lift a limit on another. Mere headers are not worth the wait.
        let is_sharded = self.worker.store.is_sharded();
        let is_worth_asking = !self.is_store_down
            || (is_sharded && lines.iter().any(|line| line.action != Action::Peek));
        if !lines.iter().any(is_asked) || (place == Place::Primary && !is_worth_asking) {
            return;
        }
        let is_refused = lines.iter().any(|line| line.refuses().is_some());
        let charges = lines.iter().filter(|line| is_asked(line));
        let charges: Vec<_> = charges
            .map(|line| line.charge(if is_refused { Action::Peek } else { line.action }))
            .collect();
        let counted = self.worker.store.count(place, &charges).await;
        let is_admitted = !is_refused && store::is_admitted(&charges, &counted);
        self.is_store_down |=
            !is_sharded && counted.iter().all(|counted| *counted == Err(Failure::Unreachable));
        for (line, counted) in lines.iter_mut().filter(|line| is_asked(line)).zip(counted) {
            line.is_charged = is_admitted
                && line.action != Action::Peek
                && counted.is_ok_and(|standing| standing.fits());
            (line.place, line.standing) = (place, counted.ok());
        }
    }
}
