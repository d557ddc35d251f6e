use sqlx::AssertSqlSafe;

use crate::{
    cluster::work::{Fence, FenceError},
    db::{Db, DbError, Transaction, sql, to_json},
    identity::Delegation,
    model::{Owner, Timestamp},
    stacks::{
        definition::Definition,
        lifecycle::Status,
        stack::{Entry, Stack, Summary, Write},
    },
};

const FORGET_AT_ONCE: usize = 100;

/// Who has asked for a retry or a delete.
pub enum Commander {
    Owner(Box<Delegation>),
    /// Someone else, who could make all of the stack's calls.
    Sponsor,
}

/// Tells whether the name was free.
pub async fn insert(
    transaction: &mut Transaction,
    stack: &Stack,
    definition: &Definition,
    entries: &[Entry],
) -> Result<bool, DbError> {
    let summary = &stack.summary;
    // A deleted stack gives up its name. Its row stays until the sweep, since its last events may not be stored yet.
    let set_aside = "UPDATE stacks SET name = name || '/' || CAST(id AS TEXT) WHERE name = $1 AND deleted";
    sql(set_aside).bind(&summary.name).execute(&mut *transaction).await?;

    let insert = "INSERT INTO stacks (id, name, owner, account, master, parameters, version, updated_at, in_progress,
                                      head, counts, deleted, announced_until)
                  VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, FALSE, 0) ON CONFLICT (name) DO NOTHING";
    let insert = sql(insert)
        .bind(summary.created_at)
        .bind(&summary.name)
        .bind(to_json(&summary.owner.user)?)
        .bind(summary.owner.account)
        .bind(&summary.master)
        .bind(to_json(&summary.parameters)?)
        .bind(summary.version)
        .bind(summary.updated_at)
        .bind(summary.head.status.is_in_progress())
        .bind(to_json(&summary.head)?)
        .bind(to_json(&summary.counts)?);
    if insert.execute(&mut *transaction).await? == 0 {
        return Ok(false);
    }
    sql("INSERT INTO stack_definitions (stack, graph, delegation, request) VALUES ($1, $2, $3, $4)")
        .bind(summary.created_at)
        .bind(to_json(&*stack.lifecycle.graph)?)
        .bind(to_json(&definition.delegation)?)
        .bind(&definition.request)
        .execute(&mut *transaction)
        .await?;
    insert_log_row(transaction, summary, to_json(&entries)?).await?;
    Ok(true)
}

/// A driver's write. Tells whether the stack still had the expected version.
pub async fn save(db: &Db, fence: &Fence, summary: &Summary, write: &Write) -> Result<bool, FenceError> {
    let mut transaction = db.begin().await?;
    let is_saved = append(&mut transaction, summary, write).await?;
    fence.commit(transaction).await?;
    Ok(is_saved)
}

/// Writes only if the stack still has the expected version, and tells whether it had. Repeating a write is harmless.
pub async fn append(transaction: &mut Transaction, summary: &Summary, write: &Write) -> Result<bool, DbError> {
    const UPDATE: &str = "
        UPDATE stacks SET version = $2, updated_at = $3, in_progress = $4, deleted = $5, head = $6, counts = $7
        WHERE id = $1 AND version IN ($2, $8) RETURNING id";
    let status = summary.head.status;
    let update = |text: String| {
        let query = sql(AssertSqlSafe(text)).bind(summary.created_at).bind(summary.version).bind(summary.updated_at);
        let query = query.bind(status.is_in_progress()).bind(status == Status::DeleteComplete);
        Ok::<_, DbError>(
            query.bind(to_json(&summary.head)?).bind(to_json(&summary.counts)?).bind(write.expected_version),
        )
    };
    let entries = to_json(&write.entries)?;
    let is_postgres = transaction.dialect(true, false);
    if is_postgres {
        // One round trip, since each step of a chain waits for this.
        let both = format!(
            "WITH saved AS ({UPDATE}), logged AS (
                 INSERT INTO stack_changes (stack, last_at, changes) SELECT id, $3, $9 FROM saved ON CONFLICT DO NOTHING
             ) SELECT id FROM saved"
        );
        return Ok(update(both)?.bind(entries).optional::<i64>(transaction).await?.is_some());
    }
    let is_saved = update(UPDATE.into())?.optional::<i64>(&mut *transaction).await?.is_some();
    if is_saved {
        insert_log_row(transaction, summary, entries).await?;
    }
    Ok(is_saved)
}

async fn insert_log_row(transaction: &mut Transaction, summary: &Summary, entries: String) -> Result<(), DbError> {
    let insert = "INSERT INTO stack_changes (stack, last_at, changes) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    sql(insert).bind(summary.created_at).bind(summary.updated_at).bind(entries).execute(transaction).await.map(drop)
}

/// Stores what an update replaces. The log up to `summary.updated_at` is in the stack's resources already.
pub async fn revise(transaction: &mut Transaction, stack: &Stack, definition: &Definition) -> Result<(), DbError> {
    let Stack { summary, lifecycle } = stack;
    let update = "UPDATE stack_definitions SET graph = $2, delegation = $3, request = $4, secrets = $5, base = $6,
                      base_at = $7, sponsored = FALSE WHERE stack = $1";
    sql(update)
        .bind(summary.created_at)
        .bind(to_json(&*lifecycle.graph)?)
        .bind(to_json(&definition.delegation)?)
        .bind(&definition.request)
        .bind(definition.secrets.as_ref())
        .bind(to_json(&lifecycle.resources())?)
        .bind(summary.updated_at)
        .execute(&mut *transaction)
        .await?;
    let update = sql("UPDATE stacks SET parameters = $2 WHERE id = $1").bind(summary.created_at);
    update.bind(to_json(&summary.parameters)?).execute(transaction).await.map(drop)
}

pub async fn set_commander(transaction: &mut Transaction, id: Timestamp, commander: &Commander) -> Result<(), DbError> {
    let update = match commander {
        Commander::Owner(delegation) => {
            let update = sql("UPDATE stack_definitions SET sponsored = FALSE, delegation = $2 WHERE stack = $1");
            update.bind(id).bind(to_json(delegation)?)
        }
        Commander::Sponsor => sql("UPDATE stack_definitions SET sponsored = TRUE WHERE stack = $1").bind(id),
    };
    update.execute(transaction).await.map(drop)
}

/// False if the stack is in progress.
pub async fn set_owner(db: &Db, id: Timestamp, owner: &Owner, delegation: Delegation) -> Result<bool, DbError> {
    let mut transaction = db.begin().await?;
    let update = sql("UPDATE stacks SET owner = $2, account = $3, version = $4 WHERE id = $1 AND NOT in_progress");
    let update = update.bind(id).bind(to_json(&owner.user)?).bind(owner.account).bind(fastrand::i64(..));
    if update.execute(&mut transaction).await? == 0 {
        return Ok(false);
    }
    set_commander(&mut transaction, id, &Commander::Owner(delegation.into())).await?;
    transaction.commit().await.map(|()| true)
}

/// Records that the events of the log up to that time are stored.
pub async fn mark_announced(db: &Db, fence: &Fence, id: Timestamp, until: Timestamp) -> Result<(), FenceError> {
    let mut transaction = db.begin().await?;
    sql("UPDATE stacks SET announced_until = $2 WHERE id = $1").bind(id).bind(until).execute(&mut transaction).await?;
    fence.commit(transaction).await
}

/// Removes some of the stacks that were deleted before that time, or whose name is used again. Tells whether there may
/// be more.
pub async fn forget_deleted(db: &Db, before: Timestamp) -> Result<bool, DbError> {
    let delete = "DELETE FROM stacks WHERE id IN (
                      SELECT id FROM stacks
                      WHERE deleted AND announced_until = updated_at AND (updated_at < $1 OR name LIKE '%/%') LIMIT $2)";
    Ok(sql(delete).bind(before).bind(FORGET_AT_ONCE).execute(db).await? == FORGET_AT_ONCE as u64)
}
