//! Whether a request that met the old condition still meets the new one.

use ipnet::IpNet;
use onceward::request::{Accepted, Condition};

use super::Edit;
use super::identities::{Place, Reader, Value};

/// The places that a value is read from, and what it must be.
type Test = (Vec<Value>, Accepted);

/// It may say no where the answer is yes, but never the reverse.
pub(super) fn still_holds(readers: Edit<Reader>, conditions: Edit<Option<&Condition>>) -> bool {
    let new = clauses(readers.new, conditions.new);
    clauses(readers.old, conditions.old).iter().all(|clause| implies_any(clause, &new))
}

/// The clauses that this kind of request can meet, less the tests that it always passes.
fn clauses(reader: Reader, condition: Option<&Condition>) -> Vec<Vec<Test>> {
    let Some(condition) = condition else { return vec![Vec::new()] };
    let open_tests = |clause: &[onceward::request::Test]| {
        let mut tests = Vec::new();
        for (attribute, accepted) in clause {
            let values = reader.values(attribute);
            let passes = match &values[..] {
                [] => matches!(accepted, Accepted::Present(false)),
                [Value { place: Place::Route(name), steps }] if steps.is_empty() => {
                    implies(&Accepted::Values([name.clone().into_bytes()].into()), accepted)
                }
                _ => {
                    tests.push((values, accepted.clone()));
                    true
                }
            };
            if !passes {
                return None;
            }
        }
        Some(tests)
    };
    condition.clauses().filter_map(open_tests).collect()
}

fn implies_any(clause: &[Test], others: &[Vec<Test>]) -> bool {
    let follows = |(values, wanted): &Test| {
        clause.iter().any(|(own, accepted)| own == values && implies(accepted, wanted))
    };
    if others.iter().any(|other| other.iter().all(follows)) {
        return true;
    }
    // Each value of a list may now have a clause of its own.
    for (index, (_, accepted)) in clause.iter().enumerate() {
        if let Accepted::Values(values) = accepted
            && values.len() > 1
        {
            return values.iter().all(|value| {
                let mut narrowed = clause.to_vec();
                narrowed[index].1 = Accepted::Values([value.clone()].into());
                implies_any(&narrowed, others)
            });
        }
    }
    false
}

fn implies(given: &Accepted, wanted: &Accepted) -> bool {
    use Accepted::*;
    let has_prefix = |text: &Vec<u8>, all: &[Vec<u8>]| all.iter().any(|it| text.starts_with(it));
    match (given, wanted) {
        (Present(given), Present(wanted)) => given == wanted,
        (_, Present(wanted)) => *wanted,
        (Values(given), Values(wanted)) => given.is_subset(wanted),
        (Values(given), Prefixes(wanted)) => given.iter().all(|it| has_prefix(it, wanted)),
        (Prefixes(given), Prefixes(wanted)) => given.iter().all(|it| has_prefix(it, wanted)),
        (Networks(given), Networks(wanted)) => {
            let wanted = IpNet::aggregate(wanted);
            given.iter().all(|given| wanted.iter().any(|range| range.contains(given)))
        }
        _ => false,
    }
}
