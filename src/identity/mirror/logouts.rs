//! Mirrors the logouts of sessions that have not expired.

use std::path::Path;

use crate::{
    db::{Db, DbError, MirrorFile},
    identity::store::Logout,
};

/// The file is written anew once it has this many lines more than twice the logouts that still count.
const SPARE_LINES: usize = 1_000;

pub struct LogoutMirror {
    file: MirrorFile<Logout>,
    lines: usize,
}

impl LogoutMirror {
    /// Also gives those of its logouts that still count.
    pub async fn open(db: &Db, data_dir: &Path) -> Result<(Self, Vec<Logout>), DbError> {
        let file = MirrorFile::locate(db, data_dir, "logouts").await?;
        let mut mirror = Self { file, lines: 0 };
        let logouts = mirror.drop_expired().await?;
        Ok((mirror, logouts))
    }

    /// `known` is how many logouts count, without these.
    pub async fn add(&mut self, logouts: &[Logout], known: usize) {
        if self.lines > 2 * known + SPARE_LINES
            && let Err(error) = self.drop_expired().await
        {
            tracing::warn!(%error, "the mirror keeps its expired logouts");
        }
        self.file.append(logouts).await;
        self.lines += logouts.len();
    }

    async fn drop_expired(&mut self) -> Result<Vec<Logout>, DbError> {
        let horizon = Logout::horizon();
        let mut logouts = self.file.read().await?;
        logouts.retain(|logout| logout.expires_at >= horizon);
        self.file.replace(&logouts).await;
        self.lines = logouts.len();
        Ok(logouts)
    }
}
