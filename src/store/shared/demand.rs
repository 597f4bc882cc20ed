//! What the configs on one namespace ask of its memory.
//!
//! A replaced config keeps running while its listener drains, and two listeners may share a
//! namespace. Each would otherwise divide the memory as if it were alone, and drop what the other
//! stored. So each announces its demand for as long as it runs, and all go by the combined one.

use serde::{Deserialize, Serialize};

use super::keyspace::{Keyspace, Note};
use crate::Millis;

/// How long an announcement holds. An idle worker ticks every two seconds.
const LEASE: Millis = 10_000;

/// Part of the stored format.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub(super) struct Demand {
    /// The bytes that entries may take.
    pub usable: u64,
    pub limits: u64,
    pub has_keys: bool,
}

impl Demand {
    /// Announces this demand, and returns it combined with those of the other running configs.
    pub(super) fn announce(self, keyspace: &Keyspace) -> Self {
        let now = keyspace.now();
        let is_live = |(_, at): &(Self, Millis)| now.abs_diff(*at) < LEASE;
        let is_fresh = |(it, at): &(Self, Millis)| *it == self && now.abs_diff(*at) < LEASE / 4;
        let announced = keyspace.update(Note::Demands, |announced: &Vec<(Self, Millis)>| {
            if announced.iter().any(is_fresh) {
                return None;
            }
            let others = announced.iter().copied().filter(|it| it.0 != self && is_live(it));
            Some(others.chain([(self, now)]).collect())
        });
        let live = announced.into_iter().flatten().filter(is_live);
        live.fold(self, |all, (one, _)| Self {
            usable: all.usable.max(one.usable),
            limits: all.limits.max(one.limits),
            has_keys: all.has_keys || one.has_keys,
        })
    }
}
