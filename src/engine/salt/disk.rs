//! Reads the master's files. It blocks.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::Value;

use super::wire::msgpack;
use crate::engine::EngineError;

/// A file or folder of the master's that is damaged or cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// A missing file is `None`, since the master may remove one at any time.
pub fn optional<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, FileError> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(FileError::new(path, error)),
    }
}

pub fn read_msgpack(path: &Path) -> Result<Option<Value>, FileError> {
    let bytes = optional(path, fs::read(path))?;
    bytes.map(|bytes| msgpack::decode(&bytes).map_err(|error| FileError::new(path, error))).transpose()
}

/// Whether [`names`] could give it. Any other text, such as an id from a caller or the bus, could lead out of a folder.
pub fn is_name(text: &str) -> bool {
    !text.starts_with('.') && !text.contains('/')
}

/// The names in a folder, sorted, without those that begin with a dot.
pub fn names(dir: &Path) -> Result<Vec<String>, FileError> {
    let listed = fs::read_dir(dir).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let names = optional(dir, listed)?.into_iter().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| is_name(name)).collect();
    names.sort_unstable();
    Ok(names)
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

/// Runs such reads off the runtime.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, EngineError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| EngineError::Unavailable(error.to_string()))
}
