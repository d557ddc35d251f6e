//! Stores messages. Each is one row, however many webhooks it is for.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;

use super::message::Message;
use crate::{
    cluster::work::{Item, Kind},
    db::{Db, DbError, FromRow, Row, Transaction, sql},
    model::{EventId, Timestamp},
};

/// The most messages in a batch, and the most rows in a statement.
pub const ROWS_AT_ONCE: usize = 500;

/// Messages that are all for the same webhooks.
pub struct Batch {
    pub webhooks: Vec<i64>,
    pub messages: Vec<MessageRow>,
}

pub struct MessageRow {
    event: EventId,
    /// As JSON, since Postgres takes no NUL in text.
    tag: String,
    bundle: Option<String>,
    /// As JSON.
    message: String,
}

impl MessageRow {
    pub fn new(event: EventId, tag: &str, message: &Message, bundle: Option<String>) -> Self {
        let tag = serde_json::json!(tag).to_string();
        Self { event, tag, bundle, message: serde_json::json!(message).to_string() }
    }
}

/// A batch that waits for one of its webhooks.
pub struct BatchRow {
    pub webhook: i64,
    pub batch: i64,
    pub messages: usize,
}

impl FromRow for BatchRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { webhook: row.get("webhook")?, batch: row.get("batch")?, messages: row.get("messages")? })
    }
}

/// Random, so that no two replicas draw the same. There is room above it for the ids that follow in one write.
pub fn new_batch_id() -> i64 {
    fastrand::i64(0..1 << 62)
}

/// Stores the batches, and has their webhooks' senders take them.
pub async fn queue(db: &Db, batches: &[Batch]) -> Result<(), DbError> {
    let now = Timestamp::now();
    let numbered = Vec::from_iter((new_batch_id()..).zip(batches));
    let messages = Vec::from_iter(numbered.iter().flat_map(|(id, batch)| batch.messages.iter().map(|row| (*id, row))));
    let mut waiting = Vec::new();
    for (id, batch) in &numbered {
        let row = |webhook: &i64| BatchRow { webhook: *webhook, batch: *id, messages: batch.messages.len() };
        waiting.extend(batch.webhooks.iter().map(row));
    }

    let mut transaction = db.begin().await?;
    insert_messages(&mut transaction, &messages).await?;
    for chunk in waiting.chunks(ROWS_AT_ONCE) {
        let values = placeholders(chunk.len(), 4);
        let insert = format!("INSERT INTO webhook_batches (webhook, queued_at, batch, messages) VALUES {values}");
        let mut insert = sql(AssertSqlSafe(insert));
        for row in chunk {
            insert = insert.bind(row.webhook).bind(now).bind(row.batch).bind(row.messages);
        }
        insert.keep_plan(false).execute(&mut transaction).await?;
    }
    // In the order in which the supervisor locks them, so that no two transactions deadlock.
    let webhooks = BTreeSet::from_iter(batches.iter().flat_map(|batch| &batch.webhooks));
    for id in BTreeSet::from_iter(webhooks.into_iter().map(i64::to_string)) {
        Item::new(Kind::Webhook, id).schedule(&mut transaction, None, Timestamp::ZERO).await?;
    }
    transaction.commit().await
}

/// Each with the id of its batch.
pub async fn insert_messages(transaction: &mut Transaction, rows: &[(i64, &MessageRow)]) -> Result<(), DbError> {
    for chunk in rows.chunks(ROWS_AT_ONCE) {
        let mut insert = sql(AssertSqlSafe(format!(
            "INSERT INTO webhook_messages (batch, event, tag, bundle, size, message) VALUES {} ON CONFLICT DO NOTHING",
            placeholders(chunk.len(), 6)
        )));
        for (batch, row) in chunk {
            insert = insert.bind(*batch).bind(row.event.to_string()).bind(&row.tag).bind(row.bundle.as_ref());
            insert = insert.bind(row.message.len()).bind(&row.message);
        }
        insert.keep_plan(chunk.len() == ROWS_AT_ONCE).execute(&mut *transaction).await?;
    }
    Ok(())
}

/// `($1, $2), ($3, $4)` for two rows of two columns.
pub fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row| Vec::from_iter((1..=columns).map(|column| format!("${}", row * columns + column))).join(", ");
    format!("({})", Vec::from_iter((0..rows).map(row)).join("), ("))
}
