//! Picks the store that the settings name.

use std::{sync::Arc, time::Duration};

use super::{Returner, StoreError, etcd, sql};
use crate::{
    config::ConfigError,
    db::{Db, DbError},
    model::MasterName,
};

/// The store that `--returner` names, or else the SQL database. The former need not be up yet.
///
/// What an earlier release stored without a master becomes `unnamed`'s.
pub async fn open(
    url: Option<&str>,
    db: &Db,
    keep_jobs: Option<Duration>,
    unnamed: &MasterName,
) -> Result<Arc<dyn Returner>, OpenError> {
    db.convert("masters of jobs", sql::name_masters(db, unnamed)).await?;
    Ok(match url {
        Some(url) => Arc::new(etcd::EtcdStore::open(url, keep_jobs, unnamed.clone()).await?),
        None => Arc::new(sql::SqlStore::new(db.clone())),
    })
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Db(#[from] DbError),
}

/// Whether the store at `url` takes writes. It changes nothing there.
pub async fn probe(url: &str) -> Result<Result<(), StoreError>, ConfigError> {
    Ok(etcd::EtcdStore::open(url, None, MasterName::unknown()).await?.probe_write().await)
}
