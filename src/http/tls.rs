//! The certificate, which can be read again while connections are open.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::config::ConfigError;

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    /// Intermediate certificates, where they are in a separate file.
    pub chain: Option<PathBuf>,
    pub key: PathBuf,
}

pub struct Tls {
    files: TlsFiles,
    current: RwLock<TlsAcceptor>,
}

impl Tls {
    /// It blocks on reading the files.
    pub fn load(files: TlsFiles) -> Result<Self, ConfigError> {
        Ok(Self { current: RwLock::new(acceptor(&files)?), files })
    }

    /// It blocks on reading the files. If the files are bad, the certificate in use stays.
    pub fn reload(&self) -> Result<(), ConfigError> {
        *self.current.write() = acceptor(&self.files)?;
        Ok(())
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.current.read().clone()
    }
}

fn acceptor(TlsFiles { certificate, chain, key }: &TlsFiles) -> Result<TlsAcceptor, ConfigError> {
    let unreadable =
        |what, path: &Path, error| ConfigError(format!("cannot read the TLS {what} {}: {error}", path.display()));
    let mut certificates = Vec::new();
    for file in [certificate].into_iter().chain(chain) {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        certificates.extend(read.map_err(|error| unreadable("certificate", file, error))?);
    }
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("key", key, error))?;
    let mut config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, private_key))
        .map_err(|error| {
            ConfigError(format!(
                "the TLS certificate {} and the key {} do not work together: {error}",
                certificate.display(),
                key.display()
            ))
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
