//! Frees the layouts that no value uses, and the pieces that no layout uses.
//!
//! Counting a piece's uses would cost each new layout hundreds of updates. So this marks and sweeps. It reads without a
//! lock, and checks again under the lock that keeps writers out before it deletes.

use roaring::RoaringTreemap;
use sqlx::AssertSqlSafe;

use super::{clean, packing::Ranges};
use crate::db::{Db, DbError, FromRow, Row, sql, to_json};

const PAGE: usize = 2_000;

struct LayoutRow {
    id: i64,
    ranges: Ranges,
    is_used: bool,
}

impl FromRow for LayoutRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { id: row.get("id")?, ranges: row.json("ranges")?, is_used: row.get("is_used")? })
    }
}

const IS_USED: &str = "(SELECT 1 FROM packed_values WHERE layout = layouts.id LIMIT 1) IS NOT NULL";

struct Sweep<'a> {
    db: &'a Db,
    used_pieces: RoaringTreemap,
    /// No writer that is still at work has a layout with this id or a lower one.
    last_layout: i64,
}

pub async fn free(db: &Db) -> Result<(), DbError> {
    let mut sweep = Sweep { db, used_pieces: RoaringTreemap::new(), last_layout: 0 };
    let mut transaction = clean::begin(db).await?;
    sweep.last_layout = sql("SELECT coalesce(max(id), 0) FROM layouts").one(&mut transaction).await?;
    let last_piece = sql("SELECT coalesce(max(id), 0) FROM pieces").one(&mut transaction).await?;
    transaction.commit().await?;
    sweep.layouts().await?;
    sweep.pieces(last_piece).await
}

impl Sweep<'_> {
    fn mark(&mut self, layout: &LayoutRow) {
        layout.ranges.ids().for_each(|ids| _ = self.used_pieces.insert_range(ids));
    }

    async fn layouts(&mut self) -> Result<(), DbError> {
        let select = format!(
            "SELECT id, ranges, {IS_USED} AS is_used FROM layouts WHERE id > $1 AND id <= $2 ORDER BY id LIMIT {PAGE}"
        );
        let delete =
            format!("DELETE FROM layouts WHERE id {} AND NOT {IS_USED} RETURNING id", self.db.in_integers("$1"));
        let mut after = 0;
        loop {
            let select = sql(AssertSqlSafe(&*select)).bind(after).bind(self.last_layout).keep_plan(false);
            let page: Vec<LayoutRow> = select.all(self.db).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.id;
            let unused = Vec::from_iter(page.iter().filter(|layout| !layout.is_used).map(|layout| layout.id));
            let mut deleted = Vec::<i64>::new();
            if !unused.is_empty() {
                let mut transaction = clean::begin(self.db).await?;
                let delete = sql(AssertSqlSafe(&*delete)).bind(to_json(&unused)?).keep_plan(false);
                deleted = delete.all(&mut transaction).await?;
                transaction.commit().await?;
                deleted.sort_unstable();
            }
            page.iter()
                .filter(|layout| deleted.binary_search(&layout.id).is_err())
                .for_each(|layout| self.mark(layout));
        }
    }

    async fn pieces(&mut self, last_piece: i64) -> Result<(), DbError> {
        let mut after = 0;
        loop {
            let select = sql("SELECT id FROM pieces WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3").keep_plan(false);
            let mut ids: Vec<i64> = select.bind(after).bind(last_piece).bind(PAGE).all(self.db).await?;
            let Some(last) = ids.last() else { return Ok(()) };
            after = *last;
            ids.retain(|id| !self.used_pieces.contains(*id as u64));
            if ids.is_empty() {
                continue;
            }
            let mut transaction = clean::begin(self.db).await?;
            let newer =
                sql("SELECT id, ranges, TRUE AS is_used FROM layouts WHERE id > $1 ORDER BY id").keep_plan(false);
            for layout in newer.bind(self.last_layout).all::<LayoutRow>(&mut transaction).await? {
                self.mark(&layout);
                self.last_layout = layout.id;
            }
            ids.retain(|id| !self.used_pieces.contains(*id as u64));
            let delete = sql(AssertSqlSafe(format!("DELETE FROM pieces WHERE id {}", self.db.in_integers("$1"))));
            delete.bind(to_json(&ids)?).keep_plan(false).execute(&mut transaction).await?;
            transaction.commit().await?;
        }
    }
}
