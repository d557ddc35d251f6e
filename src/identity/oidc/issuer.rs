//! Requests to a provider: its configuration and its public keys.

use std::{sync::Arc, time::Duration};

use jsonwebtoken::{
    DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::{config::is_loopback, identity::keyring::fingerprint};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub struct Issuer {
    url: String,
    /// It follows no redirect.
    pub client: reqwest::Client,
}

pub struct Key {
    pub id: Option<String>,
    pub fingerprint: String,
    pub public: DecodingKey,
}

impl Issuer {
    pub fn new(url: &str) -> Result<Self, String> {
        let client = reqwest::Client::builder().timeout(FETCH_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let client = if is_loopback(&safe_url(url)?) { client.no_proxy() } else { client };
        Ok(Self { url: url.trim_end_matches('/').to_owned(), client: client.build().map_err(|error| causes(&error))? })
    }

    /// A final slash is easily left out of the setting, or added to it.
    pub fn is(&self, issuer: &str) -> bool {
        issuer.trim_end_matches('/') == self.url
    }

    pub async fn configuration(&self) -> Result<Value, String> {
        let found = self.fetch(&format!("{}/.well-known/openid-configuration", self.url)).await?;
        if !found["issuer"].as_str().is_some_and(|issuer| self.is(issuer)) {
            return Err(format!("it calls itself {}, which is not --oidc-issuer", found["issuer"]));
        }
        Ok(found)
    }

    pub async fn keys(&self) -> Result<Vec<Arc<Key>>, String> {
        let discovery = self.configuration().await?;
        let set = self.fetch(discovery["jwks_uri"].as_str().ok_or("its configuration has no jwks_uri")?).await?;
        let key = |entry: &Value| {
            let jwk = Jwk::deserialize(entry).ok()?;
            let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            let public = DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?;
            let fingerprint = fingerprint(&serde_json::to_string(&jwk.algorithm).ok()?);
            Some(Arc::new(Key { id: jwk.common.key_id, fingerprint, public }))
        };
        Ok(set["keys"].as_array().ok_or("its jwks_uri gives no keys")?.iter().filter_map(key).collect())
    }

    async fn fetch(&self, url: &str) -> Result<Value, String> {
        let response = self.client.get(safe_url(url)?).send().await.map_err(|error| causes(&error))?;
        if !response.status().is_success() {
            return Err(format!("{url} answers {}", response.status()));
        }
        serde_json::from_slice(&body_of(response).await?).map_err(|error| format!("{url} gives no JSON: {error}"))
    }
}

pub async fn body_of(mut response: reqwest::Response) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| causes(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_DOCUMENT_BYTES {
            return Err(format!("{} gives more than {MAX_DOCUMENT_BYTES} bytes", response.url()));
        }
    }
    Ok(body)
}

/// Whoever can change the keys on their way here can log in as anyone.
pub fn safe_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url));
    url.ok_or_else(|| format!("{text:?} must be an https URL, or an http one on loopback"))
}

pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
