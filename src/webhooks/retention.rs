//! Removes old deliveries, those of webhooks that are gone, and messages that no delivery needs any more.

use std::time::Duration;

use sqlx::AssertSqlSafe;

use super::backlog::Backlog;
use crate::{
    db::{Db, DbError, sql, to_json},
    model::{EventId, Timestamp},
    tasks::{Periodic, Tasks},
};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
const ROWS_AT_ONCE: i64 = 2000;
/// Of deliveries that are finished: how many of a webhook's are kept, and for how long.
const HISTORY: i64 = 100_000;
const HISTORY_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn start(db: &Db, tasks: &Tasks) {
    Periodic::new("old_deliveries", SWEEP_EVERY).spawn_sweep(tasks, db.clone(), forget_old_deliveries);
    Periodic::new("deliveries_of_removed_webhooks", SWEEP_EVERY).spawn_sweep(tasks, db.clone(), forget_orphans);
    Periodic::new("sent_messages", SWEEP_EVERY).spawn_sweep(tasks, db.clone(), forget_messages);
}

/// Removes what webhooks were to say of those events. A delivery that waits for such a message fails.
pub async fn purge_messages(db: &Db, events: &[EventId]) -> Result<(), DbError> {
    let delete = sql(AssertSqlSafe(format!("DELETE FROM webhook_messages WHERE event {}", db.in_texts("$1"))));
    delete.bind(to_json(&events)?).keep_plan(false).untimed().execute(db).await.map(drop)
}

async fn forget_old_deliveries(db: Db) -> Result<bool, DbError> {
    let oldest = EventId::before(Timestamp::now() - HISTORY_FOR);
    let select = "SELECT id FROM webhooks WHERE finished > $1 OR (finished > 0 AND
        (SELECT event FROM deliveries WHERE webhook = webhooks.id AND event < $2 AND due_at IS NULL LIMIT 1) IS NOT NULL)";
    let mut may_have_more = false;
    for webhook in sql(select).bind(HISTORY).bind(oldest.to_string()).all(&db).await? {
        may_have_more |= Backlog::of(&db, webhook).forget(HISTORY, oldest, ROWS_AT_ONCE).await? == ROWS_AT_ONCE as u64;
    }
    Ok(may_have_more)
}

async fn forget_orphans(db: Db) -> Result<bool, DbError> {
    sql("DELETE FROM webhook_batches WHERE webhook NOT IN (SELECT id FROM webhooks)").execute(&db).await?;
    // The recursion reads one index entry for each webhook, where DISTINCT would read them all.
    let delete = "WITH RECURSIVE ids (id) AS (SELECT MIN(webhook) FROM deliveries UNION ALL
            SELECT (SELECT MIN(webhook) FROM deliveries WHERE webhook > ids.id) FROM ids WHERE id IS NOT NULL)
        DELETE FROM deliveries WHERE (webhook, event) IN (SELECT webhook, event FROM deliveries
            WHERE webhook IN (SELECT id FROM ids WHERE id NOT IN (SELECT id FROM webhooks)) LIMIT $1)";
    Ok(sql(delete).bind(ROWS_AT_ONCE).execute(&db).await? == ROWS_AT_ONCE as u64)
}

/// A batch becomes deliveries in one transaction, so this statement sees a message's batch or its deliveries.
async fn forget_messages(db: Db) -> Result<bool, DbError> {
    let delete =
        "DELETE FROM webhook_messages WHERE (batch, event) IN (SELECT batch, event FROM webhook_messages AS message
        WHERE NOT EXISTS (SELECT 1 FROM deliveries WHERE batch = message.batch AND event = message.event)
        AND NOT EXISTS (SELECT 1 FROM webhook_batches WHERE batch = message.batch) LIMIT $1)";
    Ok(sql(delete).bind(ROWS_AT_ONCE).keep_plan(false).execute(&db).await? == ROWS_AT_ONCE as u64)
}
