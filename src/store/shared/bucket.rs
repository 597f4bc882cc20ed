//! The bytes of one bucket: a format version, then entries back to back.
//!
//! An entry is its id (16 bytes), expiry (8), pool (4) and payload length (4), all little-endian,
//! then the payload. An empty bucket is an empty value, which frees its memory.

use crate::Millis;
use crate::policy::Failure;

pub const VERSION: u8 = 1;
const HEADER: usize = 32;

/// Whose share of the memory an entry takes. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pool(pub u32);

impl Pool {
    pub const RECORDS: Self = Self(0);
    pub const KEY_ANSWERS: Self = Self(1);
    pub const ID_ANSWERS: Self = Self(2);

    pub fn of_limit(hash_of_name: u128) -> Self {
        Self(hash_of_name as u32 | 1 << 31)
    }

    pub fn is_limit(self) -> bool {
        self.0 >> 31 == 1
    }

    pub fn is_answers(self) -> bool {
        self == Self::KEY_ANSWERS || self == Self::ID_ANSWERS
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub id: u128,
    pub expires: Millis,
    pub pool: Pool,
    pub payload: &'a [u8],
}

impl Entry<'_> {
    pub fn size(&self) -> usize {
        HEADER + self.payload.len()
    }
}

/// A bucket of a later release is left alone.
pub fn check_version(bytes: &[u8]) -> Result<(), Failure> {
    if matches!(bytes, [] | [VERSION, ..]) { Ok(()) } else { Err(Failure::Error) }
}

/// So is one that breaks off: writing it back would drop the entries after the break.
pub(super) fn check(bytes: &[u8]) -> Result<(), Failure> {
    check_version(bytes)?;
    let read: usize = entries(bytes).map(|entry| entry.size()).sum();
    if read == bytes.len().saturating_sub(1) { Ok(()) } else { Err(Failure::Error) }
}

pub fn entries(bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut rest = bytes.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (id, tail) = rest.split_first_chunk()?;
        let (expires, tail) = tail.split_first_chunk()?;
        let (pool, tail) = tail.split_first_chunk()?;
        let (length, tail) = tail.split_first_chunk()?;
        let payload;
        (payload, rest) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let pool = Pool(u32::from_le_bytes(*pool));
        Some(Entry {
            id: u128::from_le_bytes(*id),
            expires: u64::from_le_bytes(*expires),
            pool,
            payload,
        })
    })
}

pub fn encode<'a>(entries: impl Iterator<Item = Entry<'a>>, capacity: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1 + capacity);
    for entry in entries {
        if bytes.is_empty() {
            bytes.push(VERSION);
        }
        bytes.extend_from_slice(&entry.id.to_le_bytes());
        bytes.extend_from_slice(&entry.expires.to_le_bytes());
        bytes.extend_from_slice(&entry.pool.0.to_le_bytes());
        bytes.extend_from_slice(&(entry.payload.len() as u32).to_le_bytes());
        bytes.extend_from_slice(entry.payload);
    }
    bytes
}
