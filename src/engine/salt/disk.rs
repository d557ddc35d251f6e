//! Reads the master's files. It blocks.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::Value;

use super::wire::msgpack;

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

/// The master removes files as it goes, so one that is missing is `None`.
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

/// The names in a folder that are not hidden, in order.
pub fn names(dir: &Path) -> Result<Vec<String>, FileError> {
    let listed = fs::read_dir(dir).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let names = optional(dir, listed)?.into_iter().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort_unstable();
    Ok(names)
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
