//! saltgate's own tokens. A token holds its whole session, so any replica can verify it without a query.

use std::collections::BTreeMap;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::{
    error::IdentityError,
    keyring::{Keyring, random_bytes},
};
use crate::model::{MasterAddress, Timestamp, User};

pub const ALGORITHM: Algorithm = Algorithm::HS256;
const PURPOSE: &str = "signing key";

#[derive(Debug, Serialize, Deserialize)]
pub struct Claims {
    pub sub: String,
    pub eauth: String,
    /// Tells this token from every other.
    pub jti: String,
    iat: i64,
    exp: i64,
    /// `iat` and `exp` in microseconds, as the master counts them.
    span: (i64, i64),
    #[serde(flatten)]
    pub proof: Proof,
}

/// What must still hold for the token to be valid.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The stamp of a local user's account and password.
    Stamp(String),
    /// Of a sign-on: those of the user's groups at the OIDC provider that `--oidc-acl` names.
    Groups(Vec<String>),
    /// The user's Salt token, encrypted, and those of their groups that `external_auth` names. Without `groups`, the
    /// token would have grown too long for a cookie, and the master has to be asked.
    Salt {
        #[serde(rename = "sealed")]
        encrypted: String,
        groups: Option<Vec<String>>,
        /// A token that names none is of the replica's own master. Its holder has it, so no migration can add one.
        master: Option<MasterAddress>,
    },
}

impl Claims {
    pub fn new(user: User, jti: String, start: Timestamp, end: Timestamp, proof: Proof) -> Self {
        let span = (start.micros(), end.micros());
        let iat = span.0 / 1_000_000;
        let exp = (span.1 + 999_999) / 1_000_000;
        Self { sub: user.name, eauth: user.eauth, jti, iat, exp, span, proof }
    }

    pub fn span(&self) -> (Timestamp, Timestamp) {
        (Timestamp::from_micros(self.span.0), Timestamp::from_micros(self.span.1))
    }
}

/// A signing key as it is stored. Its JSON form is in the mirror.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct EncryptedKey {
    pub id: i64,
    pub encrypted: String,
    pub created_at: Timestamp,
}

impl EncryptedKey {
    /// Unlike its id, no other key has it, also after a restore.
    pub fn fingerprint(&self) -> &str {
        Keyring::salt_of(&self.encrypted)
    }
}

/// The signing keys that the secret file decrypts. The one with the highest id signs.
#[derive(Default)]
pub struct SigningKeys {
    by_id: BTreeMap<i64, SigningKey>,
}

struct SigningKey {
    secret: Vec<u8>,
    created_at: Timestamp,
}

impl SigningKeys {
    /// A new key, encrypted for the database.
    pub fn generate(keyring: &Keyring) -> String {
        keyring.encrypt(PURPOSE, &random_bytes::<32>())
    }

    pub fn decrypt(keyring: &Keyring, stored: &[EncryptedKey]) -> Self {
        let decrypt = |key: &EncryptedKey| {
            Some((key.id, SigningKey { secret: keyring.decrypt(PURPOSE, &key.encrypted)?, created_at: key.created_at }))
        };
        Self { by_id: stored.iter().filter_map(decrypt).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn has(&self, id: i64) -> bool {
        self.by_id.contains_key(&id)
    }

    /// When the key stopped signing.
    pub fn retired_at(&self, id: i64) -> Option<Timestamp> {
        self.by_id.range(id..).nth(1).map(|(_, next)| next.created_at)
    }

    /// `None` if no key is left that the secret file decrypts.
    pub fn sign(&self, claims: &Claims) -> Option<String> {
        let (id, key) = self.by_id.last_key_value()?;
        let mut header = Header::new(ALGORITHM);
        header.kid = Some(id.to_string());
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_secret(&key.secret).ok()?).ok()
    }

    /// Checks only the signature. The caller checks the expiry.
    pub fn verify(&self, id: i64, token: &str) -> Result<Claims, IdentityError> {
        let key = self.by_id.get(&id).and_then(|key| DecodingKey::from_secret(&key.secret).ok());
        let mut validation = Validation::new(ALGORITHM);
        validation.validate_exp = false;
        let verified = key.and_then(|key| jsonwebtoken::decode(token, &key, &validation).ok());
        verified.map(|token| token.claims).ok_or(IdentityError::TokenInvalid)
    }
}
