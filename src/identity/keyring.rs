//! The secret file, and the keys that are derived from it.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest, hmac,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use crate::{cluster::Cipher, config::ConfigError};

const MIN_FILE_BYTES: usize = 32;
const SALT_BYTES: usize = 24;
/// The purpose for which requests from one replica to another are encrypted.
const BETWEEN_REPLICAS: &str = "between replicas";

/// Its `Debug` output names the key's algorithm, and does not show the key.
#[derive(Clone, Debug)]
pub struct Keyring {
    key: Arc<hmac::Key>,
    path: Arc<Path>,
}

impl Keyring {
    /// Reads the secret file, and makes it first if it is missing. It blocks.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let problem = |why: String| ConfigError(format!("cannot use {} as --secret-file: {why}", path.display()));
        let content = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(path).and_then(|()| fs::read(path)),
            other => other,
        };
        let content = content.map_err(|error| problem(error.to_string()))?;
        // Copies of the file may differ in a final newline. Random bytes may also begin or end with a blank.
        let secret = content.trim_ascii();
        if content.len() < MIN_FILE_BYTES || secret.len() < MIN_FILE_BYTES / 2 {
            return Err(problem(format!("it must hold at least {MIN_FILE_BYTES} random bytes")));
        }
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret).into(), path: path.into() })
    }

    /// Encrypts `plain` so that only this secret file can decrypt it, and only for the same `purpose`.
    pub fn encrypt(&self, purpose: &str, plain: &[u8]) -> String {
        let salt = random_bytes::<SALT_BYTES>();
        let (key, nonce) = self.cipher(purpose, &salt);
        let mut encrypted = plain.to_vec();
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut encrypted).expect("AES-GCM takes up to 64 GiB");
        BASE64.encode([&salt[..], &encrypted].concat())
    }

    /// The random start of an encrypted text, which tells it from all others.
    pub fn salt_of(encrypted: &str) -> &str {
        encrypted.get(..SALT_BYTES / 3 * 4).unwrap_or(encrypted)
    }

    pub fn decrypt(&self, purpose: &str, encrypted: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64.decode(encrypted).ok()?;
        let (salt, encrypted) = bytes.split_at_mut_checked(SALT_BYTES)?;
        let (key, nonce) = self.cipher(purpose, salt);
        key.open_in_place(nonce, Aad::empty(), encrypted).ok().map(|plain| plain.to_vec())
    }

    /// A keyed digest. Rotating the signing key does not change it.
    pub fn digest(&self, purpose: &str, data: &[u8]) -> String {
        BASE64.encode(self.derive(b"digest\0", purpose, data))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each message has a key of its own, so a fixed nonce never repeats under one key, however many are encrypted.
    fn cipher(&self, purpose: &str, salt: &[u8]) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&AES_256_GCM, self.derive(b"seal\0", purpose, salt).as_ref());
        (LessSafeKey::new(key.expect("a SHA-256 tag is an AES-256 key")), Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }

    fn derive(&self, kind: &[u8], purpose: &str, data: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.key);
        for part in [kind, &(purpose.len() as u64).to_be_bytes(), purpose.as_bytes(), data] {
            context.update(part);
        }
        context.sign()
    }
}

impl Cipher for Keyring {
    fn encrypt(&self, plain: &[u8]) -> String {
        self.encrypt(BETWEEN_REPLICAS, plain)
    }

    fn decrypt(&self, text: &str) -> Option<Vec<u8>> {
        self.decrypt(BETWEEN_REPLICAS, text)
    }
}

/// Creates the file atomically. If two replicas start at once, the first one's file is kept.
fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = folder.join(format!(".secret-{}", random_token()));
    let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{}", random_token()).and_then(|()| file.sync_all()).and_then(|()| {
        fs::hard_link(&draft, path)?;
        fs::File::open(folder)?.sync_all()
    });
    fs::remove_file(&draft)?;
    linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

/// 256 random bits, as 43 characters that are safe in a URL, a header and a shell.
pub fn random_token() -> String {
    BASE64.encode(random_bytes::<32>())
}

/// A plain SHA-256, which is safe only for secrets that are too random to guess.
pub(super) fn fingerprint(secret: &str) -> String {
    BASE64.encode(digest::digest(&digest::SHA256, secret.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn decrypting_works_only_with_the_same_file_and_purpose() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name| Keyring::open(&folder.path().join(name)).unwrap();
        let encrypted = open("a").encrypt("one", b"plain");
        assert_eq!(open("a").decrypt("one", &encrypted).as_deref(), Some(&b"plain"[..]));
        assert_ne!(open("a").encrypt("one", b"plain"), encrypted);
        assert_eq!(open("a").decrypt("two", &encrypted), None);
        assert_eq!(open("b").decrypt("one", &encrypted), None);
        for cut in 0..encrypted.len() {
            assert_eq!(open("a").decrypt("one", &encrypted[..cut]), None);
        }
    }

    #[test]
    fn replicas_that_start_at_once_share_one_private_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");
        let digests: Vec<_> = std::thread::scope(|scope| {
            let start = |_| scope.spawn(|| Keyring::open(&path).unwrap().digest("test", b""));
            (0..8).map(start).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(digests.iter().all(|digest| *digest == digests[0]));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn an_operators_own_file_must_be_long_enough() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "short").unwrap();
        assert!(Keyring::open(file.path()).unwrap_err().0.contains("at least 32 random bytes"));
        fs::write(&file, [0xff; 32]).unwrap();
        Keyring::open(file.path()).unwrap();
    }
}
