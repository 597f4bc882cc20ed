//! A request spends on all of its limits or on none.
//!
//! One Redis server does that in a script. Where there is no transaction across keys, [`CheckThenUndo`]
//! does it in steps. A request whose limits are in two backends is undone by the same rules.

use super::counter_command::{Action, Counted, CounterCommand};
use crate::rate_limit::{LimitStatus, Terms};

/// Whether a request's `Spend`s went through: none of them found its counter short.
pub(super) fn is_admitted(commands: &[CounterCommand], counted: &[Counted]) -> bool {
    !commands.iter().zip(counted).any(|(command, counted)| is_refusal(command.action, counted))
}

pub(super) fn is_refusal(action: Action, counted: &Counted) -> bool {
    action == Action::Spend && counted.is_ok_and(|status| !status.fits())
}

/// The refund that undoes an action of an admitted request, if that action took units.
pub(super) fn refund_for(action: Action, terms: Terms, counted: &Counted) -> Option<Action> {
    match counted {
        Ok(status) if action.spends_on(terms) && status.fits() => Some(Action::Refund(status.at)),
        _ => None,
    }
}

/// The status of a counter whose charge has been undone. It is not the one that refused the
/// request, even if others have filled it since.
pub(super) fn after_undo(spent: LimitStatus, refunded: Counted) -> LimitStatus {
    match refunded {
        Ok(status) => LimitStatus { wait: 0, ..status },
        Err(_) => spent,
    }
}

/// All-or-none with no transaction: check every counter, spend in order, and undo on a refusal.
///
/// The check keeps a request that will be refused from holding units that another could use. Only
/// one that loses a race after the check has anything to undo.
///
/// It does no I/O. The backend carries out each [step](Self::next_step) and [records](Self::record) the result.
pub(super) struct CheckThenUndo<'a> {
    commands: &'a [CounterCommand<'a>],
    counted: Vec<Counted>,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The charges before `next` have had their turn to spend.
    Spending {
        next: usize,
    },
    /// The charge at `refused` lost a race. Those from `next` up to it may still hold units.
    Undoing {
        next: usize,
        refused: usize,
    },
    Done,
}

impl<'a> CheckThenUndo<'a> {
    /// What to do with a charge in the check. Whatever does not spend is carried out there.
    pub(super) fn checking(action: Action) -> Action {
        if action.spends() { Action::Peek } else { action }
    }

    /// `checked` has the result of [`Self::checking`] for each charge.
    pub(super) fn new(commands: &'a [CounterCommand<'a>], checked: Vec<Counted>) -> Self {
        let stage =
            if is_admitted(commands, &checked) { Stage::Spending { next: 0 } } else { Stage::Done };
        Self { commands, counted: checked, stage }
    }

    /// The index of a charge, and the action to carry out on its counter.
    pub(super) fn next_step(&self) -> Option<(usize, Action)> {
        match self.stage {
            Stage::Spending { next } => (next..self.commands.len())
                .find(|index| self.commands[*index].spends() && self.counted[*index].is_ok())
                .map(|index| (index, self.commands[index].action)),
            Stage::Undoing { next, refused } => (next..refused).find_map(|index| {
                let CounterCommand { action, terms, .. } = self.commands[index];
                Some((index, refund_for(action, terms, &self.counted[index])?))
            }),
            Stage::Done => None,
        }
    }

    pub(super) fn record(&mut self, index: usize, result: Counted) {
        match self.stage {
            Stage::Undoing { refused, .. } => {
                self.counted[index] = self.counted[index].map(|spent| after_undo(spent, result));
                self.stage = Stage::Undoing { next: index + 1, refused };
            }
            Stage::Spending { .. } | Stage::Done => {
                self.counted[index] = result;
                self.stage = if is_refusal(self.commands[index].action, &result) {
                    Stage::Undoing { next: 0, refused: index }
                } else {
                    Stage::Spending { next: index + 1 }
                };
            }
        }
    }

    pub(super) fn finish(self) -> Vec<Counted> {
        self.counted
    }
}
