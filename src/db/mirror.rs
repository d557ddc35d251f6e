//! The folder `mirror` in the data folder. It has a copy of what a restore of the database must not undo.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    marker::PhantomData,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use super::{error::DbError, pools::Db, query::sql};
use crate::atomic_file;

/// A file with one line of JSON for each entry. A failure to write it is logged, and stops nothing.
pub struct MirrorFile<T> {
    path: PathBuf,
    entries: PhantomData<fn(T) -> T>,
}

impl<T: Serialize + DeserializeOwned> MirrorFile<T> {
    /// Each database has its own folder, named by when it was set up. That time is the same in all its backups.
    pub async fn locate(db: &Db, data_dir: &Path, name: &str) -> Result<Self, DbError> {
        let select = db.dialect(
            "SELECT (extract(epoch FROM installed_on) * 1000000)::BIGINT FROM _sqlx_migrations WHERE version = 1",
            "SELECT unixepoch(installed_on) FROM _sqlx_migrations WHERE version = 1",
        );
        let database: i64 = sql(select).one(db).await?;
        Ok(Self { path: data_dir.join(format!("mirror/{database}/{name}.jsonl")), entries: PhantomData })
    }

    pub async fn exists(&self) -> Result<bool, DbError> {
        tokio::fs::try_exists(&self.path).await.map_err(|cause| self.unreadable(cause))
    }

    /// Only a missing file counts as empty, since callers write back what they have read. A line that a crash has cut
    /// is left out.
    pub async fn read(&self) -> Result<Vec<T>, DbError> {
        let content = match tokio::fs::read(&self.path).await {
            Ok(content) => content,
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            Err(cause) => return Err(self.unreadable(cause)),
        };
        Ok(content.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    fn unreadable(&self, cause: io::Error) -> DbError {
        DbError::Mirror { path: self.path.clone(), cause }
    }

    /// Makes the file if it is missing. Only a gateway does that, so that the file is its own.
    pub async fn replace(&self, entries: &[T]) {
        self.write(entries, |path, lines| {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            atomic_file::write(path, lines)
        })
        .await;
    }

    /// Another process may append at the same time.
    pub async fn append(&self, entries: &[T]) {
        if !entries.is_empty() {
            self.write(entries, |path, lines| {
                let mut file = File::options().append(true).open(path)?;
                file.write_all(lines)?;
                file.sync_data()
            })
            .await;
        }
    }

    async fn write(&self, entries: &[T], write: fn(&Path, &[u8]) -> io::Result<()>) {
        // Each begins with its line break, so that none continues a cut line.
        let lines = String::from_iter(entries.iter().map(|entry| format!("\n{}", serde_json::json!(entry))));
        let path = self.path.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || write(&path, lines.as_bytes())).await {
            let path = self.path.display();
            tracing::warn!(%path, %error, "cannot write the mirror, so a restore could bring back what was revoked");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_cut_line_costs_no_other_and_another_database_has_another_file() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let locate = async || MirrorFile::<String>::locate(&db, folder.path(), "words").await.unwrap();
        let file = locate().await;
        file.replace(&["one".into()]).await;
        File::options().append(true).open(&file.path).unwrap().write_all(b"\n\"cu").unwrap();
        file.append(&["two\nlines".into()]).await;
        assert_eq!(locate().await.read().await.unwrap(), ["one", "two\nlines"]);

        sql("UPDATE _sqlx_migrations SET installed_on = '2020-01-01 00:00:00'").execute(&db).await.unwrap();
        assert!(!locate().await.exists().await.unwrap());
    }

    #[tokio::test]
    async fn only_a_file_that_is_not_found_counts_as_empty() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let file = MirrorFile::<String>::locate(&db, folder.path(), "words").await.unwrap();
        assert!(file.read().await.unwrap().is_empty());

        std::fs::write(folder.path().join("mirror"), "no folder").unwrap();
        assert!(matches!(file.read().await, Err(DbError::Mirror { .. })));
        assert!(matches!(file.exists().await, Err(DbError::Mirror { .. })));
    }
}
