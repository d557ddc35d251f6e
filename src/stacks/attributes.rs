//! What a resource has given for `get_attr`. It is stored encrypted, with what is secret in it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    identity::Keyring,
    template::{Attributes, texts_in},
};

/// The keyring's purposes: for a bare value, and for one with [`Secrets`].
const PLAIN: &str = "stack attributes";
const WITH_SECRETS: &str = "stack attributes with secrets";

/// What is secret in a resource's attributes, beside the values of hidden parameters.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secrets {
    /// They are a secret return.
    All,
    /// Their call was given these parts of a secret return, and they may repeat them.
    Repeated(Vec<String>),
}

pub fn encrypt(keyring: &Keyring, value: &Value, mut secrets: Secrets) -> Arc<str> {
    if let Secrets::Repeated(given) = &mut secrets {
        let texts = texts_in([value].into_iter().filter(|_| !given.is_empty())).join("\n");
        given.retain(|secret| texts.contains(secret.trim()));
        if given.is_empty() {
            return keyring.encrypt(PLAIN, value.to_string().as_bytes()).into();
        }
    }
    keyring.encrypt(WITH_SECRETS, serde_json::json!([value, secrets]).to_string().as_bytes()).into()
}

pub fn decrypt(keyring: &Keyring, encrypted: impl IntoIterator<Item = (usize, Arc<str>)>) -> Attributes {
    let mut attributes = Attributes::default();
    for (index, text) in encrypted {
        let opened = match keyring.decrypt(PLAIN, &text) {
            Some(json) => serde_json::from_slice(&json).ok().map(|value| (value, Secrets::Repeated(Vec::new()))),
            None => keyring.decrypt(WITH_SECRETS, &text).and_then(|json| serde_json::from_slice(&json).ok()),
        };
        let Some((value, secrets)) = opened else { continue };
        attributes.values.insert(index, value);
        match secrets {
            Secrets::All => _ = attributes.secret.insert(index),
            Secrets::Repeated(texts) => attributes.repeated.extend(texts),
        }
    }
    attributes
}
