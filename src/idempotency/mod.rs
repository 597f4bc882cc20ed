//! Operations that run at most once: their keys, their fingerprints and what is kept of them.

mod compare;
mod ending;
mod fingerprint;
mod first;
mod key;
mod record;
mod response;
mod rule;
mod seal;
mod unfetched;

pub use compare::{Compare, Comparison};
pub use ending::{Ending, Fate};
pub use fingerprint::{Fingerprint, Hasher};
pub use first::FirstRequest;
pub use key::{Charset, KeyFormat};
pub use record::{Change, Command, Found, Inspection, Kind, Operation, Outcome, Record};
pub(crate) use response::sets_other_cookie;
pub use response::{Receipt, StoredResponse};
pub use rule::{ClaimPolicy, Dedupe, Detach, Idempotency, OnNoId, OnUnknown};
pub(crate) use seal::{Keyring, Unopened};

// Released names.
#[doc(hidden)]
pub use {ClaimPolicy as Hold, StoredResponse as Answer};

/// The first half of a SHA-256.
pub type Digest = [u8; 16];

/// Hashes several values, so that no other values give the same result.
///
/// Part of the stored format: each part follows its length, a little-endian `u32`.
pub fn digest(parts: &[&[u8]]) -> Digest {
    use sha2::Digest as _;
    let mut sha = sha2::Sha256::new();
    for part in parts {
        sha.update((part.len() as u32).to_le_bytes());
        sha.update(part);
    }
    let whole = sha.finalize();
    std::array::from_fn(|index| whole[index])
}
