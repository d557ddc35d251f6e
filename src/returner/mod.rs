//! Where jobs, returns and events are kept: one contract, and a module for each store.

mod assemble;
mod batch;
#[cfg(test)]
mod conformance;
mod contract;
mod etcd;
mod large_reads;
mod paging;
mod retention;
mod spool;
mod sql;
mod text;
mod upgrade;

use std::{sync::Arc, time::Duration};

pub use self::{
    contract::*,
    paging::{PageSize, loaded},
    retention::{retain, sweep_period},
    spool::Spooled,
};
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

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let silent = |_| StoreError::Unavailable(format!("no answer within {} seconds", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(silent)?
}
