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

use std::{sync::Arc, time::Duration};

pub use self::{
    contract::*,
    paging::{PageSize, loaded},
    retention::{retain, sweep_period},
    spool::Spooled,
};
use crate::{config::ConfigError, db::Db};

/// The store that `--returner` names, or else the SQL database. It need not be up yet.
pub async fn open(url: Option<&str>, db: &Db, keep_jobs: Option<Duration>) -> Result<Arc<dyn Returner>, ConfigError> {
    match url {
        Some(url) => open_url(url, keep_jobs).await,
        None => Ok(Arc::new(sql::SqlStore::new(db.clone()))),
    }
}

pub async fn open_url(url: &str, keep_jobs: Option<Duration>) -> Result<Arc<dyn Returner>, ConfigError> {
    Ok(Arc::new(etcd::EtcdStore::open(url, keep_jobs).await?))
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let silent = |_| StoreError::Unavailable(format!("no answer within {} seconds", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(silent)?
}
