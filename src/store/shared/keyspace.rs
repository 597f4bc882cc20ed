//! One namespace's keys in shared data, and the keyed hash that picks among them.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

use super::KeyValue;
use super::bucket::{self, Entry, Pool, VERSION};
use crate::Millis;
use crate::idempotency::digest;
use crate::policy::Failure;

/// A write with a version creates a missing key and fails on an existing one. Envoy numbers
/// versions from one, so this is the last that it would hand out.
const MISSING: u32 = u32::MAX;
/// What Envoy spends on a key, besides its value.
const KEY_OVERHEAD: u64 = 160;
/// One bucket in each table for this much of `max_memory`.
const BYTES_PER_BUCKET: u64 = 4096;

/// Part of the stored format: the letter is in each key.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Table {
    Counters = b'c',
    Records = b'r',
    /// Not buckets: one value for each [`Note`].
    Notes = b'n',
}

/// A value of bookkeeping. Part of the stored format: its position here is in its key.
#[derive(Clone, Copy, Debug)]
pub(super) enum Note {
    Layout,
    /// The bytes in each pool.
    Ledger,
    Sweep,
    Demands,
}

/// Chosen by the first worker and never changed, so that no config change moves an entry.
/// Part of the stored format.
#[derive(Clone, Copy, Deserialize, Serialize)]
struct Layout {
    secret: (u64, u64),
    buckets: NonZeroU32,
}

/// Part of the stored format: `onceward`, 8 bytes of the namespace's hash, a table and an index.
/// It is short enough for a C++ string to hold it inline.
type Key = [u8; 21];

pub(super) struct Keyspace {
    data: Rc<dyn KeyValue>,
    prefix: Key,
    layout: Layout,
    /// A note could not be read. The namespace may be a later release's, so all of it is left alone.
    is_foreign: Cell<bool>,
}

/// A value, with what it takes to write it back.
pub(super) struct Loaded {
    key: Key,
    bytes: Vec<u8>,
    version: u32,
}

impl Keyspace {
    pub(super) fn open(data: Rc<dyn KeyValue>, namespace: &str, max_memory: u64) -> Self {
        let mut prefix = Key::default();
        prefix[..8].copy_from_slice(b"onceward");
        prefix[8..16].copy_from_slice(&digest(&[namespace.as_bytes()])[..8]);
        let fresh = Layout {
            secret: (data.random(), data.random()),
            buckets: NonZeroU32::new((max_memory / BYTES_PER_BUCKET) as u32)
                .unwrap_or(NonZeroU32::MIN),
        };
        let mut keyspace = Self { data, prefix, layout: fresh, is_foreign: Cell::new(false) };
        while let Ok((loaded, stored)) = keyspace.note(Note::Layout) {
            if stored.is_some() || keyspace.save_note(&loaded, &fresh) {
                keyspace.layout = stored.unwrap_or(fresh);
                break;
            }
        }
        keyspace
    }

    pub(super) fn now(&self) -> Millis {
        self.data.now()
    }

    pub(super) fn random(&self) -> u64 {
        self.data.random()
    }

    pub(super) fn buckets(&self) -> u32 {
        self.layout.buckets.get()
    }

    /// What the keys alone cost once all have been used.
    pub(super) fn overhead(&self) -> u64 {
        2 * u64::from(self.buckets()) * KEY_OVERHEAD
    }

    /// Keyed, so that no client can aim at a bucket. Each `domain` is a hash function of its own.
    pub(super) fn hash(&self, domain: u64, bytes: &[u8]) -> u128 {
        SipHasher13::new_with_keys(self.layout.secret.0, self.layout.secret.1 ^ domain)
            .hash(bytes)
            .as_u128()
    }

    pub(super) fn bucket_of(&self, table: Table, id: u128) -> Result<Loaded, Failure> {
        self.bucket(table, id as u32)
    }

    /// `index` wraps around.
    pub(super) fn bucket(&self, table: Table, index: u32) -> Result<Loaded, Failure> {
        let loaded = self.load(table, index % self.buckets())?;
        bucket::check(&loaded.bytes).map(|()| loaded)
    }

    pub(super) fn save(&self, loaded: &Loaded, bytes: &[u8]) -> bool {
        self.data.set(&loaded.key, bytes, loaded.version)
    }

    /// Replaces a note with what `change` makes of it, if anything. Returns the note as it then stands.
    pub(super) fn update<T>(
        &self,
        note: Note,
        mut change: impl FnMut(&T) -> Option<T>,
    ) -> Result<T, Failure>
    where
        T: Default + Serialize + DeserializeOwned,
    {
        loop {
            let (loaded, stored) = self.note(note)?;
            let stored = stored.unwrap_or_default();
            let Some(changed) = change(&stored) else { return Ok(stored) };
            if self.save_note(&loaded, &changed) {
                return Ok(changed);
            }
        }
    }

    /// Gives `None` for a note that nobody has written. One that cannot be read is not that: a new
    /// layout in its place would orphan every key.
    fn note<T: DeserializeOwned>(&self, note: Note) -> Result<(Loaded, Option<T>), Failure> {
        let loaded = self.load(Table::Notes, note as u32)?;
        let decoded = match &loaded.bytes[..] {
            [] => return Ok((loaded, None)),
            [VERSION, bytes @ ..] => postcard::from_bytes(bytes).ok(),
            _ => None,
        };
        if decoded.is_none() {
            self.is_foreign.set(true);
            log::error!(
                "shared data has a {note:?} note that this release cannot read, so the store fails: \
                 go back to the module that wrote it, or restart the proxy"
            );
            return Err(Failure::Error);
        }
        Ok((loaded, decoded))
    }

    fn save_note(&self, loaded: &Loaded, note: &impl Serialize) -> bool {
        self.save(loaded, &crate::pack_onto(vec![VERSION], note))
    }

    fn load(&self, table: Table, index: u32) -> Result<Loaded, Failure> {
        if self.is_foreign.get() {
            return Err(Failure::Error);
        }
        let mut key = self.prefix;
        key[16] = table as u8;
        key[17..].copy_from_slice(&index.to_le_bytes());
        let (bytes, version) = self.data.get(&key).unwrap_or((Vec::new(), MISSING));
        Ok(Loaded { key, bytes, version })
    }
}

impl Loaded {
    /// Expired ones too.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        bucket::entries(&self.bytes)
    }

    pub(super) fn find(&self, pool: Pool, id: u128, now: Millis) -> Option<&[u8]> {
        self.find_entry(pool, id, now).map(|entry| entry.payload)
    }

    pub(super) fn find_entry(&self, pool: Pool, id: u128, now: Millis) -> Option<Entry<'_>> {
        self.entries().find(|entry| entry.id == id && entry.pool == pool && entry.expires > now)
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }
}
