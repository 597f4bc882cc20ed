//! Records in shared data. A response is an entry of its own beside its record, so that both are
//! written at once and the response can be evicted alone.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::keyspace::{Loaded, Table};
use crate::Millis;
use crate::idempotency::{
    Change, Command, Found, Inspection, Kind, Operation, Record, StoredResponse,
};
use crate::policy::Failure;

/// Part of the stored format: a response's payload starts with the time at which it was stored.
const STAMP: usize = size_of::<Millis>();

impl Shared {
    pub fn inspect(&self, operation: &Operation) -> Result<Option<Inspection>, Failure> {
        let id = self.keyspace.hash(1, &operation.id);
        let loaded = self.keyspace.bucket_of(Table::Records, id)?;
        let now = self.keyspace.now();
        let size = loaded.find(responses_of(operation), id, now).map(<[u8]>::len);
        let response =
            size.map(|size| StoredResponse::unfetched(size.saturating_sub(STAMP) as u64));
        Ok(find_record(&loaded, id, now)?.map(|record| record.inspect(response, now)))
    }

    pub fn apply(&self, operation: &Operation, command: &Command) -> Result<Found, Failure> {
        let id = self.keyspace.hash(1, &operation.id);
        let responses = responses_of(operation);
        loop {
            let loaded = self.keyspace.bucket_of(Table::Records, id)?;
            let now = self.keyspace.now();
            let record = find_record(&loaded, id, now)?;
            let replace =
                |entries: &[Entry]| self.rewrite(&loaded, now, &|entry| entry.id == id, entries);
            let written = match command.apply(operation, record.as_ref(), now) {
                Change::None => {
                    let response = || {
                        Some(StoredResponse(
                            loaded.find(responses, id, now)?.get(STAMP..)?.to_vec(),
                        ))
                    };
                    return Ok(match (command, record) {
                        (
                            Command::Read
                            | Command::Fetch { .. }
                            | Command::Claim { .. }
                            | Command::ClaimAs { .. },
                            Some(record),
                        ) => record.found(response(), now),
                        _ => Found::Nothing,
                    });
                }
                Change::Remove => replace(&[]),
                Change::Write(..) if record.is_none() && !self.accounts.can_claim() => {
                    return Err(Failure::Full);
                }
                Change::Write(record, response) => {
                    let entry = Entry {
                        id,
                        expires: record.expires(),
                        pool: Pool::RECORDS,
                        payload: &record.encode(),
                    };
                    match response {
                        Some(StoredResponse(bytes))
                            if bytes.len() as u64 <= self.accounts.bytes_for_responses() =>
                        {
                            let payload = &[&now.to_le_bytes()[..], bytes].concat();
                            replace(&[entry, Entry { pool: responses, payload, ..entry }])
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
                self.evict_responses();
                return Ok(match (command, record) {
                    (Command::Overrule { .. }, Some(replaced)) => replaced.found(None, now),
                    _ => Found::Nothing,
                });
            }
        }
    }
}

fn responses_of(operation: &Operation) -> Pool {
    if operation.kind == Kind::Key { Pool::KEY_ANSWERS } else { Pool::ID_ANSWERS }
}

fn find_record(loaded: &Loaded, id: u128, now: Millis) -> Result<Option<Record>, Failure> {
    let bytes = loaded.find(Pool::RECORDS, id, now);
    bytes.map(|bytes| Record::decode(bytes).ok_or(Failure::Error)).transpose()
}

pub(super) fn stored_at(response: &Entry) -> Millis {
    response.payload.first_chunk().map_or(0, |stamp| Millis::from_le_bytes(*stamp))
}
