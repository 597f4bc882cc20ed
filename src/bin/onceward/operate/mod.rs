//! `onceward key` and `onceward limit`: the commands that talk to the operator's door.

mod caller;
mod door;
mod key;
mod limit;

pub(crate) use key::KeyCommand;
pub(crate) use limit::LimitCommand;

use crate::output::{Format, table};
use caller::Description;
use door::Address;

#[derive(clap::Args)]
struct Flags {
    #[command(flatten)]
    caller: Description,
    #[command(flatten)]
    door: Address,
    #[command(flatten)]
    format: Format,
}

/// Says on standard error what the user may have overlooked.
fn note(text: &str) {
    crate::print_to_stderr(&format!("note: {text}"));
}

/// A row for each field that has a value.
fn fields<const N: usize>(rows: [(&str, Option<String>); N]) -> String {
    table(rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?])))
}
