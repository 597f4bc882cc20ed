//! Random histories, and the plain models that they are held against.

mod busy;
mod compare;
mod count_model;
mod crowds;
mod kinds;
mod kinds_model;
mod limit_model;
mod limits;
mod operation_model;
mod operations;
mod operator;
mod scripts;
mod traffic;

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use crate::proxy::Sim;

/// How often each thing happened, to show that the histories reach it.
#[derive(Debug, Default)]
pub struct Census(BTreeMap<&'static str, usize>);

impl Census {
    fn count(&mut self, name: &'static str) {
        *self.0.entry(name).or_default() += 1;
    }

    fn count_if(&mut self, has_happened: bool, name: &'static str) {
        if has_happened {
            self.count(name);
        }
    }

    fn count_verdicts(&mut self, sim: &Sim) {
        for trip in sim.trips() {
            let response = &trip.story().response;
            self.count("requests");
            self.count(if response.is_whole { response.verdict() } else { "broken off" });
        }
    }
}

/// Runs a history for each of `usual` seeds, or for those in `SEEDS`. The usual ones must reach all of `expected`.
fn for_seeds(usual: u64, expected: &[&str], history: impl Fn(&mut Rng, &mut Census)) {
    struct Replay(u64);
    impl Drop for Replay {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("To replay this history, set SEEDS={}", self.0);
            }
        }
    }

    let (chosen, mut census) = (chosen_seeds(), Census::default());
    for seed in chosen.clone().unwrap_or(0..usual) {
        let _replay = Replay(seed);
        history(&mut Rng::with_seed(seed), &mut census);
        census.count("seeds");
    }
    println!("{census:?}");
    for name in expected.iter().filter(|_| chosen.is_none()) {
        assert!(census.0.contains_key(name), "no history reached {name}");
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.trim().parse().expect("SEEDS is like 17 or 0..1000");
    Some(match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    rng.choice(choices).unwrap().clone()
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}
