//! Records in shared data. An answer is an entry of its own beside its record, so that both are
//! written at once and the answer can be given up alone.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::space::Table;
use crate::Millis;
use crate::idempotency::{Change, Command, Found, Kind, Operation, Record, StoredResponse};
use crate::policy::Failure;

/// An answer's payload starts with the time at which it was stored.
const STAMP: usize = size_of::<Millis>();

impl Shared {
    pub fn apply(&self, operation: &Operation, command: &Command) -> Result<Found, Failure> {
        let id = self.space.hash(1, &operation.id);
        let answers =
            if operation.kind == Kind::Key { Pool::KEY_ANSWERS } else { Pool::ID_ANSWERS };
        loop {
            let loaded = self.space.bucket_of(Table::Records, id)?;
            let now = self.space.now();
            let record = loaded
                .find(Pool::RECORDS, id, now)
                .map(|bytes| Record::decode(bytes).ok_or(Failure::Error));
            let record = record.transpose()?;
            let replace =
                |entries: &[Entry]| self.rewrite(&loaded, now, &|entry| entry.id == id, entries);
            let written = match command.apply(operation, record.as_ref(), now) {
                Change::None => {
                    let answer = || {
                        Some(StoredResponse(loaded.find(answers, id, now)?.get(STAMP..)?.to_vec()))
                    };
                    let asked =
                        record.filter(|_| matches!(command, Command::Read | Command::Claim { .. }));
                    return Ok(asked.map_or(Found::Nothing, |record| record.found(answer(), now)));
                }
                Change::Remove => replace(&[]),
                Change::Write(..) if record.is_none() && !self.ledger.has_room_to_claim() => {
                    return Err(Failure::Full);
                }
                Change::Write(record, answer) => {
                    let entry = Entry {
                        id,
                        expires: record.expires(),
                        pool: Pool::RECORDS,
                        payload: &record.encode(),
                    };
                    match answer {
                        Some(StoredResponse(bytes))
                            if bytes.len() as u64 <= self.ledger.room_for_answers() =>
                        {
                            let payload = &[&now.to_le_bytes()[..], bytes].concat();
                            replace(&[entry, Entry { pool: answers, payload, ..entry }])
                        }
                        Some(_) => {
                            let written = replace(&[entry]);
                            if written {
                                self.metrics.body_dropped();
                            }
                            written
                        }
                        None => replace(&[entry]),
                    }
                }
            };
            if written {
                self.shed_answers();
                return Ok(Found::Nothing);
            }
        }
    }
}

pub(super) fn stored_at(answer: &Entry) -> Millis {
    answer.payload.first_chunk().map_or(0, |stamp| Millis::from_le_bytes(*stamp))
}
