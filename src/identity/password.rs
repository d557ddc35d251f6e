//! Local users' passwords. Both functions take tens of milliseconds, so they run off the runtime.

use argon2::{Algorithm, Argon2, Params, PasswordHasher, PasswordVerifier, Version};

use super::keyring::random_bytes;
use crate::model::Secret;

/// Of OWASP's equally strong settings for Argon2id, the one with the least memory: 7 MiB, five passes.
const PARAMS: Params = match Params::new(7 * 1024, 5, 1, None) {
    Ok(params) => params,
    Err(_) => panic!("Argon2 takes these parameters"),
};

fn hash_now(password: &Secret) -> String {
    let hasher = Argon2::new(Algorithm::Argon2id, Version::V0x13, PARAMS);
    let hash = hasher.hash_password_with_salt(password.expose().as_bytes(), &random_bytes::<16>());
    hash.expect("Argon2 takes a password of up to 4 GiB").to_string()
}

pub async fn hash(password: Secret) -> String {
    tokio::task::spawn_blocking(move || hash_now(&password)).await.expect("hashing neither panics nor is cancelled")
}

/// Without a hash the answer is no, after the same work, so that its time does not tell who has an account.
pub async fn verify(password: Secret, hash: Option<String>) -> bool {
    let check = move || match hash {
        Some(hash) => Argon2::default().verify_password(password.expose().as_bytes(), hash.as_str()).is_ok(),
        None => {
            std::hint::black_box(hash_now(&password));
            false
        }
    };
    tokio::task::spawn_blocking(check).await.unwrap_or(false)
}
