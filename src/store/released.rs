//! The released `Charge`, which is a [`CounterCommand`] with no terms. Nothing in the library uses it.

use super::redis::Redis;
use super::redis::scripts::{Call, Scripts};
use super::shared::Shared;
use super::{Action, Counted, CounterCommand, Place, Store, all_or_none};
use crate::rate_limit::{Budget, Limit, Terms};
use crate::request::Identity;

#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub limit: &'a Limit,
    pub identity: &'a Identity,
    pub budget: Budget,
    pub action: Action,
}

fn commands<'a>(charges: &[Charge<'a>]) -> Vec<CounterCommand<'a>> {
    let command = |&Charge { limit, identity, budget, action }| CounterCommand {
        limit,
        identity,
        budget,
        terms: Terms::None,
        action,
        holders: &[],
    };
    charges.iter().map(command).collect()
}

pub fn is_admitted(charges: &[Charge], counted: &[Counted]) -> bool {
    all_or_none::is_admitted(&commands(charges), counted)
}

impl Store {
    pub async fn count(&self, place: Place, charges: &[Charge<'_>]) -> Vec<Counted> {
        self.carry_out(place, &commands(charges)).await
    }
}

impl Shared {
    pub fn count(&self, charges: &[Charge]) -> Vec<Counted> {
        self.carry_out(&commands(charges))
    }
}

impl Redis {
    pub async fn count(&self, charges: &[Charge<'_>]) -> Vec<Counted> {
        self.carry_out(&commands(charges)).await
    }
}

impl Scripts {
    pub fn limits(&self, charges: &[Charge]) -> Call {
        self.counters(&commands(charges))
    }
}
