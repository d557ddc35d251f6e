//! saltgate's own tokens. One holds all of its session, so any replica can take it without asking the database.

use std::collections::BTreeMap;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::{AuthError, Keyring, keyring::random_bytes, store::SealedKey};
use crate::model::{Timestamp, User};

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

/// What the login rests on.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The stamp of a local user's account and password.
    Stamp(String),
    /// The user's Salt token, encrypted, and those of their groups that `external_auth` names. Without `groups`, the
    /// token would have grown too long for a cookie, and the master has to be asked.
    Salt { sealed: String, groups: Option<Vec<String>> },
}

impl Claims {
    pub fn new(user: User, jti: String, start: Timestamp, end: Timestamp, proof: Proof) -> Self {
        let span = (start.micros(), end.micros());
        let (iat, exp) = (span.0 / 1_000_000, (span.1 + 999_999) / 1_000_000);
        Self { sub: user.name, eauth: user.eauth, jti, iat, exp, span, proof }
    }

    pub fn span(&self) -> (Timestamp, Timestamp) {
        (Timestamp::from_micros(self.span.0), Timestamp::from_micros(self.span.1))
    }
}

/// The signing keys that the secret file opens, by id. The last one signs.
#[derive(Default)]
pub struct SigningKeys(BTreeMap<i64, SigningKey>);

struct SigningKey {
    secret: Vec<u8>,
    created_at: Timestamp,
}

impl SigningKeys {
    /// A new key, sealed for the database.
    pub fn generate(keyring: &Keyring) -> String {
        keyring.seal(PURPOSE, &random_bytes::<32>())
    }

    pub fn open(keyring: &Keyring, stored: &[SealedKey]) -> Self {
        let open = |key: &SealedKey| {
            Some((key.id, SigningKey { secret: keyring.unseal(PURPOSE, &key.sealed)?, created_at: key.created_at }))
        };
        Self(stored.iter().filter_map(open).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, id: i64) -> bool {
        self.0.contains_key(&id)
    }

    /// When the key stopped signing.
    pub fn retired_at(&self, id: i64) -> Option<Timestamp> {
        self.0.range(id..).nth(1).map(|(_, next)| next.created_at)
    }

    /// `None` if no key is left that the secret file opens.
    pub fn sign(&self, claims: &Claims) -> Option<String> {
        let (id, key) = self.0.last_key_value()?;
        let mut header = Header::new(ALGORITHM);
        header.kid = Some(id.to_string());
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_secret(&key.secret).ok()?).ok()
    }

    /// Checks the signature alone: the caller holds the claims against the clock.
    pub fn verify(&self, id: i64, token: &str) -> Result<Claims, AuthError> {
        let key = self.0.get(&id).and_then(|key| DecodingKey::from_secret(&key.secret).ok());
        let mut validation = Validation::new(ALGORITHM);
        validation.validate_exp = false;
        let verified = key.and_then(|key| jsonwebtoken::decode(token, &key, &validation).ok());
        verified.map(|token| token.claims).ok_or(AuthError::TokenInvalid)
    }
}
