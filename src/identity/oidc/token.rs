//! Reads a provider's JWT, and checks what it says of itself. `jsonwebtoken` does not know ES512, so it is only asked
//! to verify the other signatures.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::model::{Map, Timestamp};

/// Marks a logout token, whose `typ` is optional.
const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";

/// A JWT whose signature has not been checked yet.
pub struct Token<'a> {
    pub header: Header,
    pub claims: Map,
    /// The encoded header and claims.
    pub signed_part: &'a str,
    signature: &'a str,
}

#[derive(Deserialize)]
pub struct Header {
    alg: String,
    pub kid: Option<String>,
    typ: Option<String>,
    crit: Option<Value>,
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok()
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (signed_part, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed_part.split_once('.')?;
        let token = Self { header: decode(header)?, claims: decode(claims)?, signed_part, signature };
        let is_asymmetric = token.header.alg == "ES512" || token.algorithm().is_some();
        (is_asymmetric && token.header.crit.is_none()).then_some(token)
    }

    fn algorithm(&self) -> Option<Algorithm> {
        self.header.alg.parse().ok().filter(|algorithm: &Algorithm| algorithm.family() != AlgorithmFamily::Hmac)
    }

    pub fn is_signed_by(&self, key: &DecodingKey) -> bool {
        let message = self.signed_part.as_bytes();
        if let Some(algorithm) = self.algorithm() {
            return key.family() == algorithm.family()
                && jsonwebtoken::crypto::verify(self.signature, message, key, algorithm).unwrap_or(false);
        }
        match (key.family(), key.try_get_as_bytes(), BASE64.decode(self.signature)) {
            (AlgorithmFamily::Ec, Ok(point), Ok(signature)) => {
                UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point).verify(message, &signature).is_ok()
            }
            _ => false,
        }
    }

    /// A provider signs logout notices and other messages with the same keys as its access and ID tokens.
    pub fn is_credential(&self) -> bool {
        let kind = self.header.typ.as_deref().unwrap_or_default().to_ascii_lowercase();
        let kind = kind.trim_start_matches("application/");
        (kind == "at+jwt" || !kind.ends_with("+jwt"))
            && self.claims.get("events").is_none_or(|events| events.get(LOGOUT_EVENT).is_none())
    }

    /// A token with several audiences belongs to the client in its `azp`, which must be trusted too.
    pub fn is_for(&self, audience: &str, trusted_clients: &[String]) -> bool {
        let audiences = match self.claims.get("aud") {
            Some(Value::Array(audiences)) => audiences.as_slice(),
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        };
        let is_trusted = |client: &Value| client == audience || trusted_clients.iter().any(|trusted| client == trusted);
        audiences.iter().any(|named| named == audience)
            && (audiences.len() == 1 || self.claims.get("azp").is_none_or(is_trusted))
    }

    /// Some providers write the flag as a string, and some verify every address and leave the flag out.
    pub fn has_verified_email(&self) -> bool {
        let is_true =
            |flag: &Value| flag == true || flag.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"));
        self.claims.get("email_verified").is_none_or(is_true)
    }

    pub fn time(&self, claim: &str) -> Option<Timestamp> {
        let seconds = self.claims.get(claim)?.as_f64().filter(|seconds| *seconds >= 0.0)?;
        Some(Timestamp::from_micros((seconds * 1e6) as i64))
    }

    /// A claim by its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
    pub fn claim(&self, name: &str) -> Option<&Value> {
        self.claims.get(name).or_else(|| {
            let mut path = name.split('.');
            let first = self.claims.get(path.next()?)?;
            path.try_fold(first, |value, key| value.get(key))
        })
    }
}
