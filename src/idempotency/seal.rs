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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::Headers;

    const OLD: &[u8] = b"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
    const NEW: &[u8] = b" /wECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8\n";
    const ID: Digest = [1; 16];

    fn keyring(namespace: &str, keys: &[&[u8]]) -> Keyring {
        let mut keyring = Keyring::new(namespace);
        keys.iter().for_each(|key| keyring.add(key).unwrap());
        keyring
    }

    fn plain() -> (Receipt, Option<StoredResponse>) {
        let headers = Headers::from_iter([(":status", "201"), ("location", "/1")]);
        (Receipt::new(Default::default(), &headers), Some(StoredResponse(b"\0paid".into())))
    }

    fn sealed_by(keyring: &Keyring) -> (Receipt, Option<StoredResponse>) {
        let (mut receipt, response) = plain();
        let response = keyring.seal(&ID, &mut receipt, response, || 7);
        (receipt, response)
    }

    fn open(
        keyring: &Keyring,
        id: Digest,
        (mut receipt, response): (Receipt, Option<StoredResponse>),
    ) -> Result<(Receipt, Option<StoredResponse>), Unopened> {
        let response = keyring.open(&id, &mut receipt, response)?;
        Ok((receipt, response))
    }

    #[test]
    fn a_seal_opens_only_with_its_key_and_in_its_own_record() {
        let (old, both) = (keyring("shop", &[OLD]), keyring("shop", &[NEW, OLD]));
        assert_eq!(open(&both, ID, sealed_by(&old)), Ok(plain()));
        assert_eq!(open(&old, ID, sealed_by(&both)), Err(Unopened::UnknownKey));
        assert_eq!(open(&old, [2; 16], sealed_by(&old)), Err(Unopened::BrokenSeal));
        assert_eq!(open(&keyring("other", &[OLD]), ID, sealed_by(&old)), Err(Unopened::BrokenSeal));
        let (receipt, response) = sealed_by(&old);
        assert_eq!(
            open(&old, ID, (Receipt { status: 200, ..receipt }, response)),
            Err(Unopened::BrokenSeal)
        );
    }

    #[test]
    fn no_byte_of_a_sealed_response_can_change() {
        let keyring = keyring("shop", &[OLD]);
        let (receipt, response) = sealed_by(&keyring);
        for index in 0..response.as_ref().unwrap().0.len() {
            let mut changed = response.clone().unwrap();
            changed.0[index] ^= 1;
            assert!(open(&keyring, ID, (receipt.clone(), Some(changed))).is_err(), "{index}");
        }
    }

    #[test]
    fn with_no_key_nothing_is_kept() {
        let (receipt, response) = sealed_by(&keyring("shop", &[]));
        assert_eq!((receipt.location, response), (None, None));
    }

    #[test]
    fn a_key_of_another_length_is_refused() {
        for text in ["", "AAECAwQFBgcICQoLDA0ODw==", &"00".repeat(32), "not base64"] {
            assert_eq!(Keyring::new("shop").add(text.as_bytes()), None, "{text}");
        }
    }
}
