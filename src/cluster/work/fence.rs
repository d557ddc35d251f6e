use super::item::Item;
use crate::db::{Db, DbError, Transaction, sql};

/// The proof that a replica holds an item. Each claim raises the item's epoch, and so voids the fences before it.
#[derive(Clone, Debug)]
pub struct Fence {
    pub(super) item: Item,
    pub(super) epoch: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum FenceError {
    #[error("the work has been removed, or another replica has taken it over")]
    Lost,
    #[error(transparent)]
    Db(#[from] DbError),
}

impl Fence {
    pub fn item(&self) -> &Item {
        &self.item
    }

    /// Commits only if the lease still holds. The next holder then sees all that the transaction wrote.
    pub async fn commit(&self, mut transaction: Transaction) -> Result<(), FenceError> {
        let select = transaction.dialect(
            "SELECT epoch FROM work WHERE kind = $1 AND id = $2 FOR SHARE",
            "SELECT epoch FROM work WHERE kind = $1 AND id = $2",
        );
        let epoch = sql(select).bind(self.item.kind.name()).bind(&self.item.id).optional(&mut transaction).await?;
        self.compare(epoch)?;
        Ok(transaction.commit().await?)
    }

    /// Whether the lease holds at this moment.
    pub async fn check(&self, db: &Db) -> Result<(), FenceError> {
        let select = sql("SELECT epoch FROM work WHERE kind = $1 AND id = $2");
        self.compare(select.bind(self.item.kind.name()).bind(&self.item.id).optional(db).await?)
    }

    fn compare(&self, epoch: Option<i64>) -> Result<(), FenceError> {
        if epoch == Some(self.epoch) { Ok(()) } else { Err(FenceError::Lost) }
    }
}
