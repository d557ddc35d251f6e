//! The supervisor's statements on the table `work`.

use sqlx::AssertSqlSafe;

use super::{
    fence::Fence,
    item::{Item, Kind, first_epoch},
    lease::Next,
};
use crate::{
    db::{Db, DbError, FromRow, Row, Transaction, sql},
    model::{MasterName, Timestamp},
};

/// How many items that are due one scan takes.
pub const PAGE: usize = 100;

pub struct WorkRow {
    pub item: Item,
    pub master: Option<MasterName>,
    /// A replica's slot.
    pub holder: Option<u8>,
    pub epoch: i64,
    pub due_at: Option<Timestamp>,
    pub wakes: i64,
    /// How many turns in a row have failed.
    pub failures: usize,
}

impl FromRow for WorkRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let kind: String = row.get("kind")?;
        let kind = Kind::named(&kind).ok_or_else(|| DbError::Undecodable(format!("work of the kind {kind:?}")))?;
        Ok(Self {
            item: Item { kind, id: row.get("id")? },
            master: row.get("master")?,
            holder: row.get("holder")?,
            epoch: row.get("epoch")?,
            due_at: row.get("due_at")?,
            wakes: row.get("wakes")?,
            failures: row.get("failures")?,
        })
    }
}

/// A row as a claim has left it.
pub struct Claim {
    pub fence: Fence,
    pub wakes: i64,
    pub failures: usize,
}

pub struct Table {
    pub db: Db,
    pub slot: u8,
    pub master: MasterName,
}

impl Table {
    /// The rows that no live peer holds: all that have a holder, a page of those that are due, and the next to be due.
    /// Rows without a holder are only of these `kinds`, and for this replica's master.
    pub async fn scan(&self, peers: u32, kinds: &[Kind], now: Timestamp) -> Result<Vec<WorkRow>, DbError> {
        let kinds = list_of(kinds);
        let free = format!("holder IS NULL AND NOT is_held AND kind IN ({kinds}) AND (master IS NULL OR master = $2)");
        let select = format!(
            "SELECT * FROM work WHERE holder IS NOT NULL AND ($1 >> holder) & 1 = 0
             UNION ALL SELECT * FROM (SELECT * FROM work WHERE {free} AND due_at <= $3 ORDER BY due_at LIMIT {PAGE}) AS due
             UNION ALL SELECT * FROM (SELECT * FROM work WHERE {free} AND due_at > $3 ORDER BY due_at LIMIT 1) AS later"
        );
        let select = sql(AssertSqlSafe(select)).bind(i64::from(peers)).bind(&self.master).bind(now);
        let rows = select.rows((&self.db).into()).await?;
        let decode =
            |row| WorkRow::from_row(row).inspect_err(|error| tracing::warn!(%error, "passing over a row of work"));
        Ok(rows.iter().flat_map(decode).collect())
    }

    /// Gives those that no other replica was first to claim. It takes none from a database that lacks some of this
    /// replica's `beats`: that has gone back, and the next beat holds its work.
    pub async fn claim(&self, mut rows: Vec<WorkRow>, beats: i64) -> Result<Vec<Claim>, DbError> {
        let update = "UPDATE work SET holder = $4, epoch = epoch + 1 WHERE kind = $1 AND id = $2 AND epoch = $3
                      AND NOT is_held AND (SELECT beats FROM replicas WHERE slot = $4) >= $5
                      RETURNING wakes";
        // All replicas lock in one order.
        rows.sort_unstable_by(|a, b| (a.item.kind.name(), &a.item.id).cmp(&(b.item.kind.name(), &b.item.id)));
        let mut transaction = self.db.begin().await?;
        let mut claims = Vec::new();
        for WorkRow { item, epoch, failures, .. } in rows {
            let update = sql(update).bind(item.kind.name()).bind(&item.id).bind(epoch).bind(self.slot).bind(beats);
            if let Some(wakes) = update.optional(&mut transaction).await? {
                claims.push(Claim { fence: Fence { item, epoch: epoch + 1 }, wakes, failures });
            }
        }
        transaction.commit().await?;
        Ok(claims)
    }

    /// Adds a row that this replica holds from the start. `None` if the item has one.
    pub async fn insert_held(
        &self,
        transaction: &mut Transaction,
        item: &Item,
        master: Option<&MasterName>,
    ) -> Result<Option<Claim>, DbError> {
        let insert = "INSERT INTO work (kind, id, master, holder, epoch, due_at) VALUES ($1, $2, $3, $4, $5, 0)
                      ON CONFLICT DO NOTHING";
        let epoch = first_epoch();
        let insert = sql(insert).bind(item.kind.name()).bind(&item.id).bind(master).bind(self.slot).bind(epoch);
        let is_new = insert.execute(transaction).await? == 1;
        Ok(is_new.then(|| Claim { fence: Fence { item: item.clone(), epoch }, wakes: 0, failures: 0 }))
    }

    /// Ends a turn. Tells whether the item may still be due.
    pub async fn release(&self, claim: &Claim, next: Next, failures: usize) -> Result<bool, DbError> {
        let Fence { item, epoch } = &claim.fence;
        let own = |text| sql(text).bind(item.kind.name()).bind(&item.id).bind(*epoch).bind(claim.wakes);
        let delete = own("DELETE FROM work WHERE kind = $1 AND id = $2 AND epoch = $3 AND wakes = $4");
        if next == Next::Done && delete.execute(&self.db).await? == 1 {
            return Ok(false);
        }
        let update = own("UPDATE work SET holder = NULL, epoch = epoch + 1, failures = $6,
                              due_at = CASE WHEN wakes = $4 THEN $5 ELSE 0 END
                          WHERE kind = $1 AND id = $2 AND epoch = $3");
        let due_at = if let Next::At(time) = next { Some(time) } else { None };
        Ok(update.bind(due_at).bind(failures).execute(&self.db).await? == 1)
    }

    pub async fn of_kinds(&self, kinds: &[Kind]) -> Result<Vec<WorkRow>, DbError> {
        sql(AssertSqlSafe(format!("SELECT * FROM work WHERE kind IN ({})", list_of(kinds)))).all(&self.db).await
    }

    pub async fn adopt(&self, item: &Item) -> Result<(), DbError> {
        let upsert = sql("INSERT INTO work (kind, id, master, epoch, due_at) VALUES ($1, $2, $3, $4, 0)
                          ON CONFLICT (kind, id) DO UPDATE SET master = $3");
        let upsert = upsert.bind(item.kind.name()).bind(&item.id).bind(&self.master).bind(first_epoch());
        upsert.execute(&self.db).await.map(drop)
    }
}

/// As SQL. It is never empty.
fn list_of(kinds: &[Kind]) -> String {
    kinds.iter().map(|kind| format!("'{}', ", kind.name())).collect::<String>() + "''"
}
