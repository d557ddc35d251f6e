//! A consistent copy of an SQLite database, while its gateway runs.

use std::{
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    cluster::Restore,
    db::{Db, DbError},
    model::Timestamp,
};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("{0} is {1}: name another file")]
    InTheWay(PathBuf, &'static str),
    #[error("cannot copy the database: {0}")]
    Db(#[from] DbError),
}

/// Gives the backup's size. An earlier backup of that name is replaced only once the new one is whole.
pub async fn back_up(db: &Db, file: &Path) -> Result<u64, BackupError> {
    let failed = |error| BackupError::Write(file.to_owned(), error);
    if let Some(why) = why_in_the_way(db, file).map_err(failed)? {
        return Err(BackupError::InTheWay(file.to_owned(), why));
    }
    let draft = draft_beside(file).map_err(failed)?;
    let went_back_to = Timestamp::now();
    db.copy_to(&draft).await?;

    // Whichever host restores it, and however soon, its gateway then knows.
    let copy = Db::connect_to_file(&draft).await?;
    if copy.has_table("restores").await? {
        let mut transaction = copy.begin().await?;
        Restore { noticed_at: Timestamp::now(), went_back_to }.hold(went_back_to, &mut transaction).await?;
        transaction.commit().await?;
    }
    copy.close().await;
    put_in_place(&draft, file).map_err(failed)
}

/// An empty file that only its owner may read. It is removed when it is dropped.
pub(super) fn draft_beside(file: &Path) -> io::Result<scopeguard::ScopeGuard<PathBuf, fn(PathBuf)>> {
    let draft = file.with_added_extension(format!("{}.partial", std::process::id()));
    std::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let remove: fn(PathBuf) = |draft| drop(std::fs::remove_file(draft));
    Ok(scopeguard::guard(draft, remove))
}

fn why_in_the_way(db: &Db, file: &Path) -> io::Result<Option<&'static str>> {
    let Ok(found) = std::fs::metadata(file) else { return Ok(None) };
    let is_it =
        |own: PathBuf| std::fs::metadata(own).is_ok_and(|own| (own.dev(), own.ino()) == (found.dev(), found.ino()));
    if !found.is_file() {
        return Ok(Some("not a plain file"));
    } else if db.sqlite_file().is_some_and(is_it) {
        return Ok(Some("the database itself"));
    }
    let mut start = Vec::new();
    std::fs::File::open(file)?.take(6).read_to_end(&mut start)?;
    Ok((!start.is_empty() && start != b"SQLite").then_some("there already, and is no backup"))
}

fn put_in_place(draft: &Path, file: &Path) -> io::Result<u64> {
    let whole = std::fs::File::open(draft)?;
    whole.sync_all()?;
    // SQLite would apply an earlier backup's log to this one.
    for suffix in ["-wal", "-shm"] {
        let mut leftover = file.as_os_str().to_owned();
        leftover.push(suffix);
        let _ = std::fs::remove_file(leftover);
    }
    std::fs::rename(draft, file)?;
    std::fs::File::open(std::path::absolute(file)?.parent().unwrap_or(file))?.sync_all()?;
    Ok(whole.metadata()?.len())
}
