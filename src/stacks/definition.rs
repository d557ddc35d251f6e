//! What a stack was asked to be, and on whose authority.

use serde_json::json;

use super::template::Request;
use crate::identity::{Delegation, Keyring};

/// The keyring's purpose for a request and its hidden values.
const REQUEST: &str = "stack request";

#[derive(Clone)]
pub struct Definition {
    pub delegation: Delegation,
    /// Encrypted.
    pub request: String,
    /// Only an updated stack has them: all values to hide, with those of its earlier templates. Encrypted.
    pub secrets: Option<String>,
}

impl Definition {
    pub fn new(keyring: &Keyring, delegation: Delegation, source: &str, secrets: Option<&[String]>) -> Self {
        let encrypt = |text: &str| keyring.encrypt(REQUEST, text.as_bytes());
        let secrets = secrets.map(|secrets| encrypt(&json!(secrets).to_string()));
        Self { delegation, request: encrypt(source), secrets }
    }

    /// `None` if it was encrypted with another secret.
    pub async fn decrypt_request(self, keyring: &Keyring) -> Option<Request> {
        let keyring = keyring.clone();
        let decrypt = move || {
            let source = keyring.decrypt(REQUEST, &self.request)?;
            let mut request = Request::parse(str::from_utf8(&source).ok()?, true, |_| Ok(())).ok()?;
            if let Some(secrets) = &self.secrets {
                let secrets: Vec<String> = serde_json::from_slice(&keyring.decrypt(REQUEST, secrets)?).ok()?;
                request.template.hide(secrets);
            }
            Some(request)
        };
        tokio::task::spawn_blocking(decrypt).await.ok()?
    }
}
