use super::rows::{Authority, Base, LogRow};
use crate::{
    db::{Db, DbError, Query, Transaction, sql, to_json},
    model::{Timestamp, User},
    stacks::{
        definition::Definition,
        stack::{Entry, Stack, Summary},
    },
};

pub async fn named(db: &Db, name: &str) -> Result<Option<Summary>, DbError> {
    sql("SELECT * FROM stacks WHERE name = $1").bind(name).optional(db).await
}

pub async fn summary(db: &Db, id: Timestamp) -> Result<Option<Summary>, DbError> {
    sql("SELECT * FROM stacks WHERE id = $1").bind(id).optional(db).await
}

/// Those that are not deleted, newest first.
pub async fn list(
    db: &Db,
    owner: Option<&User>,
    before: Option<Timestamp>,
    limit: usize,
) -> Result<Vec<Summary>, DbError> {
    let select =
        "SELECT * FROM stacks WHERE NOT deleted AND id < $1 AND owner = COALESCE($2, owner) ORDER BY id DESC LIMIT $3";
    let owner = owner.map(to_json).transpose()?;
    sql(select).bind(before.map_or(i64::MAX, Timestamp::micros)).bind(owner).bind(limit).all(db).await
}

/// The whole stack, as it was when its summary was read. `None` if it has been removed since.
pub async fn load(db: &Db, summary: &Summary) -> Result<Option<Stack>, DbError> {
    let Some(base) = select_base(summary).optional::<Base>(db).await? else { return Ok(None) };
    let log = select_log_since(&base, summary).all(db).await?;
    Ok(Some(base.restore(summary.clone(), log)))
}

/// Reads a stack and locks its row, so that a request wins against a busy driver.
pub async fn lock(transaction: &mut Transaction, id: Timestamp) -> Result<Option<Stack>, DbError> {
    let select =
        transaction.dialect("SELECT * FROM stacks WHERE id = $1 FOR UPDATE", "SELECT * FROM stacks WHERE id = $1");
    let Some(summary) = sql(select).bind(id).optional(&mut *transaction).await? else { return Ok(None) };
    let base: Base = select_base(&summary).one(&mut *transaction).await?;
    let log = select_log_since(&base, &summary).all(transaction).await?;
    Ok(Some(base.restore(summary, log)))
}

pub(super) fn select_base(stack: &Summary) -> Query<'static> {
    sql("SELECT graph, base, base_at FROM stack_definitions WHERE stack = $1").bind(stack.created_at)
}

fn select_log_since(base: &Base, stack: &Summary) -> Query<'static> {
    let select =
        "SELECT changes FROM stack_changes WHERE stack = $1 AND last_at > $2 AND last_at <= $3 ORDER BY last_at";
    sql(select).bind(stack.created_at).bind(base.at).bind(stack.updated_at)
}

pub async fn definition(db: &Db, id: Timestamp) -> Result<Option<Definition>, DbError> {
    sql("SELECT delegation, request, secrets FROM stack_definitions WHERE stack = $1").bind(id).optional(db).await
}

/// As the last retry or delete has left it.
pub async fn authority(db: &Db, id: Timestamp) -> Result<Option<Authority>, DbError> {
    sql("SELECT delegation, sponsored FROM stack_definitions WHERE stack = $1").bind(id).optional(db).await
}

/// The first `limit` entries that are later than `after`.
pub async fn log(db: &Db, id: Timestamp, after: Timestamp, limit: usize) -> Result<Vec<Entry>, DbError> {
    let select = "SELECT changes FROM stack_changes WHERE stack = $1 AND last_at > $2 ORDER BY last_at LIMIT $3";
    let rows: Vec<LogRow> = sql(select).bind(id).bind(after).bind(limit).all(db).await?;
    Ok(rows.into_iter().flat_map(|row| row.entries).filter(|entry| entry.at > after).take(limit).collect())
}
