//! `onceward key`: shows and mends the record of a key or a business id.

mod answer;
mod records;
mod search;
mod shown;

use super::Flags;
use super::caller::Caller;
use super::door::Door;
use crate::Failure;
use answer::Answer;
use records::{Records, refusal};
use search::Search;
use shown::Shown;

#[derive(clap::Args)]
pub(crate) struct KeyCommand {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Shows a key's state and its first request, and never its answer
    Show(Which),
    /// Frees a key whose outcome is unknown, so that a retry runs
    Release {
        #[command(flatten)]
        which: Which,
        /// Also free a key that is done. Its operation can then run a second time
        #[arg(long)]
        force: bool,
    },
    /// Gives an unknown outcome its answer, for retries to get
    Resolve {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        answer: Answer,
    },
    /// Removes the stored answer. The key stays, so nothing runs twice
    Erase(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The idempotency key. Put -- before one that starts with a dash
    #[arg(required_unless_present = "dedupe")]
    key: Option<String>,
    /// In place of a key, the business id of the `dedupe` with this name. --with gives its parts
    #[arg(long, value_name = "NAME", conflicts_with = "key")]
    dedupe: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl KeyCommand {
    pub(crate) fn run(&self) -> Result<String, Failure> {
        let (Verb::Show(which)
        | Verb::Release { which, .. }
        | Verb::Resolve { which, .. }
        | Verb::Erase(which)) = &self.verb;
        let (door, config) = Door::open(&which.flags.door)?;
        let caller = Caller::new(&which.flags.caller, &config)?;
        let (search, name) = match (&which.dedupe, which.key.as_deref().unwrap_or_default()) {
            (Some(name), _) => (Search::for_business_id(name, &caller)?, format!("id of {name}")),
            (None, key) => (Search::for_key(key, &caller)?, format!("key {key}")),
        };
        let records = Records {
            door,
            subject: name + &caller.label(),
            is_business_id: which.dedupe.is_some(),
        };
        let view = match (&self.verb, records.find(&search)?) {
            (Verb::Show(_), found) => found.map(|(_, view)| view),
            (_, None) => return Err(refusal(None)),
            (verb, Some((record, view))) => records.change(verb, &record, view)?,
        };
        Ok(which.flags.format.print(&Shown::of(view.as_ref()), Shown::table))
    }
}
