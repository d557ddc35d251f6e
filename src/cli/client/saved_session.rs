//! The file that `login` leaves for the other commands.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::cli::Failure;

#[derive(Default, Serialize, Deserialize)]
pub struct SavedSession {
    pub url: String,
    pub ca_cert: Option<PathBuf>,
    pub token: Option<String>,
}

impl SavedSession {
    pub fn load() -> Option<Self> {
        serde_json::from_slice(&fs::read(path()?).ok()?).ok()
    }

    /// Only its owner can read the file.
    pub fn save(&self) -> Result<(), Failure> {
        let path =
            path().ok_or_else(|| Failure::usage("set HOME or XDG_CONFIG_HOME, so that the token can be kept"))?;
        let json = serde_json::to_vec(self)?;
        let write = || {
            if let Some(folder) = path.parent() {
                fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            }
            fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?.write_all(&json)
        };
        write().map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    }
}

fn path() -> Option<PathBuf> {
    let from = |variable| std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(from("XDG_CONFIG_HOME").or_else(|| Some(from("HOME")?.join(".config")))?.join("saltgate/session.json"))
}
