//! Encrypts what Redis keeps of a response: `store.encrypt`.

use std::fmt;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::{Digest, Receipt, StoredResponse, digest};

/// Part of the stored format: sealed bytes are this, the key's id, the nonce, and the ciphertext with
/// its tag. No varint is this long, so they never pass for a plain response.
const SEALED: [u8; 10] = [0xfe; 10];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

type KeyId = [u8; 8];
/// Long enough to be drawn at random, however many responses a key seals.
type Nonce = [u8; 24];

/// The keys of one namespace. The first seals, and all can open.
#[derive(Clone)]
pub(crate) struct Keyring {
    namespace: String,
    keys: Vec<(KeyId, XChaCha20Poly1305)>,
}

/// Why a sealed response cannot be had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unopened {
    /// Another proxy may have the key.
    UnknownKey,
    /// It is damaged, or belongs to another record.
    BrokenSeal,
}

impl Keyring {
    pub(crate) fn new(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), keys: Vec::new() }
    }

    /// `None` unless `text` is 32 bytes in base64.
    pub(crate) fn add(&mut self, text: &[u8]) -> Option<()> {
        let mut key = [0; 32];
        if BASE64.decode_slice(text.trim_ascii(), &mut key).ok()? != key.len() {
            return None;
        }
        // Part of the stored format. It depends on the key alone, so that keys can change places.
        let id = *digest(&[b"key id", &key]).first_chunk()?;
        self.keys.push((id, XChaCha20Poly1305::new(&key.into())));
        Some(())
    }

    /// Seals the receipt's Location and the response. With no key, neither is kept.
    pub(crate) fn seal(
        &self,
        id: &Digest,
        receipt: &mut Receipt,
        response: Option<StoredResponse>,
        random: impl Fn() -> u64,
    ) -> Option<StoredResponse> {
        let location = crate::pack_onto(Vec::new(), &receipt.location.take());
        let seal = |part: &[u8], msg: &[u8]| {
            let (key_id, cipher) = self.keys.first()?;
            let nonce: Nonce =
                [(); 3].map(|()| random().to_le_bytes()).as_flattened().try_into().ok()?;
            let aad = &self.context(part, id, receipt);
            let sealed = cipher.encrypt(&nonce.into(), Payload { msg, aad }).ok()?;
            Some([&SEALED[..], key_id, &nonce, &sealed].concat())
        };
        let response = response.and_then(|response| seal(b"answer", &response.0));
        receipt.sealed_location = seal(b"location", &location);
        response.map(StoredResponse)
    }

    /// Undoes [`Keyring::seal`]. What was stored in the clear stays as it is.
    pub(crate) fn open(
        &self,
        id: &Digest,
        receipt: &mut Receipt,
        response: Option<StoredResponse>,
    ) -> Result<Option<StoredResponse>, Unopened> {
        let Some(location) = receipt.sealed_location.take() else { return Ok(response) };
        let open = |part: &[u8], sealed: &[u8]| {
            let (key_id, nonce, msg) = split(sealed).ok_or(Unopened::BrokenSeal)?;
            let key = self.keys.iter().find(|(known, _)| known == key_id);
            let (_, cipher) = key.ok_or(Unopened::UnknownKey)?;
            let aad = &self.context(part, id, receipt);
            cipher.decrypt(nonce.into(), Payload { msg, aad }).map_err(|_| Unopened::BrokenSeal)
        };
        let location = open(b"location", &location)?;
        let response = response.map(|sealed| open(b"answer", &sealed.0).map(StoredResponse));
        receipt.location =
            postcard::from_bytes::<Option<&[u8]>>(&location).ok().flatten().map(Vec::from);
        response.transpose()
    }

    /// The associated data: it ties a seal to its record, and to the request that may have it.
    /// Part of the stored format.
    fn context(&self, part: &[u8], id: &Digest, receipt: &Receipt) -> Digest {
        let comparison = crate::pack_onto(Vec::new(), &receipt.comparison);
        digest(&[part, self.namespace.as_bytes(), id, &receipt.encode(), &comparison])
    }
}

fn split(sealed: &[u8]) -> Option<(&KeyId, &Nonce, &[u8])> {
    let (key_id, rest) = sealed.strip_prefix(&SEALED)?.split_first_chunk()?;
    let (nonce, ciphertext) = rest.split_first_chunk()?;
    Some((key_id, nonce, ciphertext))
}

/// A config is printed whole, and its keys must not be.
impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} keys", self.keys.len())
    }
}
