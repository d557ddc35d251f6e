//! A webhook's deliveries in the SQL database. Its row has their running totals, so nothing here counts them.

use sqlx::AssertSqlSafe;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    batch::{BatchRow, MessageRow, ROWS_AT_ONCE, insert_messages, new_batch_id, placeholders},
    delivery::{Delivery, Status},
    message::Message,
};
use crate::{
    cluster::work::{Fence, FenceError, Item, Kind},
    db::{Db, DbError, FromRow, Query, Row, Transaction, sql, to_json},
    model::{EventId, Timestamp},
    tasks::Offload,
};

/// The most that one webhook's backlog holds, however few its deliveries.
const MAX_BACKLOG_BYTES: i64 = 1 << 30;
const DROPPED_AT_ONCE: i64 = 2000;
/// About how many bytes of messages a sender reads at a time.
const BYTES_AT_ONCE: i64 = 4_000_000;
const MAX_BUNDLE: usize = 100_000;

/// All senders together use this many connections, which leaves the database to callers during a burst.
static CONNECTIONS: Semaphore = Semaphore::const_new(2);
static DECODING: Offload = Offload::new(2);

/// A column that cannot be read gets a stand-in, so that one bad row hides no other.
impl FromRow for Delivery {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let due_at: Option<Timestamp> = row.get("due_at")?;
        let status = serde_json::from_value(row.get::<String>("status")?.into()).unwrap_or(Status::Failed);
        Ok(Self {
            event: row.get::<String>("event")?.parse().unwrap_or_default(),
            tag: row.json("tag").unwrap_or_default(),
            status: if due_at.is_some() { Status::Pending } else { status },
            queued_at: row.get("queued_at")?,
            due_at,
            attempts: row.json("attempts").unwrap_or_default(),
        })
    }
}

/// A delivery as its sender has it.
pub struct Pending {
    pub delivery: Delivery,
    pub bundle: Option<String>,
    /// Or why it cannot be read.
    pub message: Result<Message, String>,
    /// The event's id as it is stored, which finds the row even if it is no valid id.
    key: String,
    batch: Option<i64>,
}

impl FromRow for Pending {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            delivery: Delivery::from_row(row)?,
            bundle: row.get("bundle")?,
            message: row
                .json::<Option<_>>("message")
                .map_err(|error| error.to_string())
                .and_then(|own| own.ok_or_else(|| "its job has been purged".into())),
            key: row.get("event")?,
            batch: row.get("batch")?,
        })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub pending: i64,
    pub pending_bytes: i64,
    pub finished: i64,
    /// How many the backlog had no room for.
    pub dropped: i64,
}

impl FromRow for Totals {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            pending: row.get("pending")?,
            pending_bytes: row.get("pending_bytes")?,
            finished: row.get("finished")?,
            dropped: row.get("dropped")?,
        })
    }
}

impl Totals {
    fn add_pending(&mut self, sizes: &[i64]) {
        self.pending += sizes.len() as i64;
        self.pending_bytes += sizes.iter().sum::<i64>();
    }

    fn remove_pending(&mut self, sizes: &[i64]) {
        self.pending -= sizes.len() as i64;
        self.pending_bytes -= sizes.iter().sum::<i64>();
    }

    /// How many deliveries must go for the backlog to be within its limits.
    fn surplus(&self, most: i64) -> i64 {
        (self.pending - most).max(if self.pending_bytes > MAX_BACKLOG_BYTES { self.pending / 10 + 1 } else { 0 })
    }
}

/// What one call of [`Backlog::take_in`] has done.
pub struct Intake {
    pub dropped: i64,
    pub totals: Totals,
}

/// When the first and the last of a bundle's rows were queued.
pub struct Span {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl FromRow for Span {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { first: row.get("first_at")?, last: row.get("last_at")? })
    }
}

/// A delivery's row after an update.
struct Updated {
    size: i64,
    due_at: Option<Timestamp>,
}

impl FromRow for Updated {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { size: row.get("size")?, due_at: row.get("due_at")? })
    }
}

/// A transaction on one webhook's deliveries. It has locked the webhook's row, so no two of them deadlock.
struct Change {
    transaction: Transaction,
    totals: Totals,
    _connection: Option<SemaphorePermit<'static>>,
}

pub struct Backlog<'a> {
    db: &'a Db,
    webhook: i64,
}

impl<'a> Backlog<'a> {
    pub fn of(db: &'a Db, webhook: i64) -> Self {
        Self { db, webhook }
    }

    /// Here `pending` also counts the messages that the sender has yet to take in.
    pub async fn totals(&self) -> Result<Totals, DbError> {
        let select = "SELECT pending_bytes, finished, dropped,
                pending + (SELECT CAST(COALESCE(SUM(messages), 0) AS BIGINT) FROM webhook_batches WHERE webhook = $1) AS pending
            FROM webhooks WHERE id = $1";
        Ok(sql(select).bind(self.webhook).optional(self.db).await?.unwrap_or_default())
    }

    /// Newest first.
    pub async fn history(&self, before: Option<EventId>, limit: usize) -> Result<Vec<Delivery>, DbError> {
        let select = "SELECT * FROM deliveries WHERE webhook = $1 AND event < $2 AND status <> 'withheld'
            ORDER BY event DESC LIMIT $3";
        // Ids are hexadecimal, so each sorts before "g".
        let before = before.map_or_else(|| "g".into(), |id| id.to_string());
        sql(select).bind(self.webhook).bind(before).bind(limit).all(self.db).await
    }

    /// Makes deliveries of some of the batches that wait, and drops the oldest deliveries if there are more than `most`.
    /// `None` if no batch waits.
    pub async fn take_in(&self, fence: &Fence, most: i64) -> Result<Option<Intake>, FenceError> {
        let select = "SELECT * FROM webhook_batches WHERE webhook = $1 ORDER BY queued_at, batch LIMIT 20";
        let waiting: Vec<BatchRow> = sql(select).bind(self.webhook).all(self.db).await?;
        if waiting.is_empty() {
            return Ok(None);
        }
        let take = "DELETE FROM webhook_batches WHERE webhook = $1 AND batch = $2 RETURNING queued_at";
        // The key makes one delivery of an event that two replicas have stored.
        let insert =
            "INSERT INTO deliveries (webhook, event, tag, bundle, size, batch, status, queued_at, due_at, attempts)
            SELECT $1, event, tag, bundle, size, batch, 'pending', $3, $3, '[]' FROM webhook_messages WHERE batch = $2
            ON CONFLICT DO NOTHING RETURNING size";
        let mut change = self.begin().await?.ok_or(FenceError::Lost)?;
        let mut taken = 0;
        for BatchRow { webhook, batch, messages } in waiting {
            let queued_at: Option<Timestamp> =
                sql(take).bind(webhook).bind(batch).optional(&mut change.transaction).await?;
            let insert = sql(insert).bind(webhook).bind(batch).bind(queued_at.ok_or(FenceError::Lost)?);
            let sizes = insert.all(&mut change.transaction).await?;
            change.totals.add_pending(&sizes);
            taken += messages;
            if taken >= ROWS_AT_ONCE {
                break;
            }
        }
        let dropped = self.drop_surplus(&mut change, most).await?;
        let totals = change.totals;
        self.commit(fence, change).await?;
        Ok(Some(Intake { dropped, totals }))
    }

    async fn drop_surplus(&self, change: &mut Change, most: i64) -> Result<i64, DbError> {
        let surplus = change.totals.surplus(most).min(DROPPED_AT_ONCE);
        if surplus <= 0 {
            return Ok(0);
        }
        let delete = "DELETE FROM deliveries WHERE webhook = $1 AND status = 'pending' AND event <= (SELECT MAX(event) FROM
                (SELECT event FROM deliveries WHERE webhook = $1 AND status = 'pending' ORDER BY event LIMIT $2) AS oldest)
            RETURNING size";
        let sizes = sql(delete).bind(self.webhook).bind(surplus).all(&mut change.transaction).await?;
        change.totals.remove_pending(&sizes);
        change.totals.dropped += sizes.len() as i64;
        Ok(sizes.len() as i64)
    }

    /// When something is next to be sent: the first due time, or the end of a pause if that is later.
    pub async fn next_send_at(&self) -> Result<Option<Timestamp>, DbError> {
        let select = "SELECT CASE WHEN paused_until > due_at THEN paused_until ELSE due_at END FROM webhooks,
                (SELECT due_at FROM deliveries WHERE webhook = $1 AND due_at IS NOT NULL ORDER BY due_at LIMIT 1) AS earliest
            WHERE id = $1";
        sql(select).bind(self.webhook).optional(self.db).await
    }

    /// The first that are due, as far as they fit into a few megabytes.
    pub async fn due(&self, now: Timestamp, limit: usize) -> Result<Vec<Pending>, DbError> {
        let select = "SELECT summed.*,
                (SELECT message FROM webhook_messages WHERE batch = summed.batch AND event = summed.event) AS message
            FROM (SELECT *, CAST(SUM(size) OVER (ORDER BY due_at, event) AS BIGINT) - size AS ahead FROM
                (SELECT * FROM deliveries WHERE webhook = $1 AND due_at <= $2 ORDER BY due_at, event LIMIT $3) AS earliest
            ) AS summed
            WHERE ahead < $4 ORDER BY due_at, event";
        self.read(sql(select).bind(self.webhook).bind(now).bind(limit).bind(BYTES_AT_ONCE)).await
    }

    pub async fn bundle(&self, bundle: &str) -> Result<Vec<Pending>, DbError> {
        let select = "SELECT deliveries.*,
                (SELECT message FROM webhook_messages WHERE batch = deliveries.batch AND event = deliveries.event) AS message
            FROM deliveries WHERE webhook = $1 AND bundle = $2 ORDER BY event LIMIT $3";
        self.read(sql(select).bind(self.webhook).bind(bundle).bind(MAX_BUNDLE)).await
    }

    async fn read(&self, select: Query<'_>) -> Result<Vec<Pending>, DbError> {
        let _connection = CONNECTIONS.acquire().await;
        let rows = select.rows(self.db.into()).await?;
        DECODING.run(move || rows.iter().map(Pending::from_row).collect()).await
    }

    /// It counts the rows that have yet to be taken in, too.
    pub async fn span_of(&self, bundle: &str) -> Result<Option<Span>, DbError> {
        let select = "SELECT MIN(queued_at) AS first_at, MAX(queued_at) AS last_at FROM (
                SELECT queued_at FROM deliveries WHERE webhook = $1 AND bundle = $2
                UNION ALL SELECT queued_at FROM webhook_batches WHERE webhook = $1
                    AND EXISTS (SELECT 1 FROM webhook_messages WHERE batch = webhook_batches.batch AND bundle = $2)
            ) AS parts HAVING COUNT(*) > 0";
        sql(select).bind(self.webhook).bind(bundle).optional(self.db).await
    }

    pub async fn postpone_bundle(&self, fence: &Fence, bundle: &str, until: Timestamp) -> Result<(), FenceError> {
        let update = sql("UPDATE deliveries SET due_at = $3 WHERE webhook = $1 AND bundle = $2 AND due_at < $3");
        let mut change = self.begin().await?.ok_or(FenceError::Lost)?;
        update.bind(self.webhook).bind(bundle).bind(until).execute(&mut change.transaction).await?;
        fence.commit(change.transaction).await
    }

    /// Stores what has become of the deliveries.
    pub async fn update(&self, fence: &Fence, deliveries: &[Pending]) -> Result<(), FenceError> {
        let mut change = self.begin().await?.ok_or(FenceError::Lost)?;
        self.write(&mut change, deliveries).await?;
        self.commit(fence, change).await
    }

    /// Stores what has become of a bundle's rows. The one that is still pending gets `summary` as its message.
    pub async fn merge(&self, fence: &Fence, mut rows: Vec<Pending>, summary: &Message) -> Result<(), FenceError> {
        let mut change = self.begin().await?.ok_or(FenceError::Lost)?;
        if let Some(carrier) = rows.iter_mut().find(|row| row.delivery.status == Status::Pending) {
            let batch = new_batch_id();
            let message = MessageRow::new(carrier.delivery.event, &carrier.delivery.tag, summary, None);
            insert_messages(&mut change.transaction, &[(batch, &message)]).await?;
            carrier.batch = Some(batch);
        }
        self.write(&mut change, &rows).await?;
        self.commit(fence, change).await
    }

    /// Afterwards none of them is a part of a bundle.
    async fn write(&self, change: &mut Change, deliveries: &[Pending]) -> Result<(), DbError> {
        // Without the range of ids, Postgres reads all of the webhook's rows when its statistics lag behind a burst.
        let collation = self.db.dialect(r#" COLLATE "C""#, "");
        for chunk in deliveries.chunks(ROWS_AT_ONCE) {
            let mut update = sql(AssertSqlSafe(format!(
                "WITH news (of_event, new_status, new_due_at, new_attempts, new_batch) AS (VALUES {})
                 UPDATE deliveries SET status = new_status, due_at = new_due_at, attempts = new_attempts,
                     batch = new_batch, bundle = NULL
                 FROM news WHERE webhook = {} AND event = of_event
                     AND event BETWEEN (SELECT MIN(of_event{collation}) FROM news) AND (SELECT MAX(of_event{collation}) FROM news)
                 RETURNING size, due_at",
                placeholders(chunk.len(), 5),
                self.webhook
            )));
            for Pending { delivery, key, batch, .. } in chunk {
                update = update.bind(key).bind(delivery.status.to_string()).bind(delivery.due_at);
                update = update.bind(to_json(&delivery.attempts)?).bind(delivery.due_at.and(*batch));
            }
            let updated: Vec<Updated> = update.keep_plan(false).all(&mut change.transaction).await?;
            let finished = Vec::from_iter(updated.iter().filter(|row| row.due_at.is_none()).map(|row| row.size));
            change.totals.remove_pending(&finished);
            change.totals.finished += finished.len() as i64;
        }
        Ok(())
    }

    /// Makes each pending delivery due now.
    pub async fn hurry(&self) -> Result<(), DbError> {
        let Some(mut change) = self.begin().await? else { return Ok(()) };
        let transaction = &mut change.transaction;
        let update = sql("UPDATE deliveries SET due_at = $2 WHERE webhook = $1 AND due_at > $2");
        update.bind(self.webhook).bind(Timestamp::now()).execute(&mut *transaction).await?;
        sql("UPDATE webhooks SET paused_until = NULL WHERE id = $1")
            .bind(self.webhook)
            .execute(&mut *transaction)
            .await?;
        Item::new(Kind::Webhook, self.webhook).wake(transaction).await?;
        change.transaction.commit().await
    }

    /// Removes up to `limit` finished deliveries: the oldest if there are more than `most`, or else those before `oldest`.
    pub async fn forget(&self, most: i64, oldest: EventId, limit: i64) -> Result<u64, DbError> {
        let Some(mut change) = self.begin().await? else { return Ok(0) };
        let surplus = change.totals.finished - most;
        let delete = sql("DELETE FROM deliveries WHERE webhook = $1 AND event IN (SELECT event FROM deliveries
            WHERE webhook = $1 AND event < $2 AND due_at IS NULL ORDER BY event LIMIT $3)");
        let delete = if surplus > 0 {
            delete.bind(self.webhook).bind("g").bind(limit.min(surplus))
        } else {
            delete.bind(self.webhook).bind(oldest.to_string()).bind(limit)
        };
        let forgotten = delete.execute(&mut change.transaction).await?;
        change.totals.finished -= forgotten as i64;
        self.store_totals(&mut change).await?;
        change.transaction.commit().await.map(|()| forgotten)
    }

    /// `None` if the webhook has been removed.
    async fn begin(&self) -> Result<Option<Change>, DbError> {
        let connection = CONNECTIONS.acquire().await.ok();
        let lock = self.db.dialect(
            "SELECT pending, pending_bytes, finished, dropped FROM webhooks WHERE id = $1 FOR UPDATE",
            "SELECT pending, pending_bytes, finished, dropped FROM webhooks WHERE id = $1",
        );
        let mut transaction = self.db.begin().await?;
        let totals = sql(lock).bind(self.webhook).optional(&mut transaction).await?;
        Ok(totals.map(|totals| Change { transaction, totals, _connection: connection }))
    }

    async fn store_totals(&self, change: &mut Change) -> Result<(), DbError> {
        let Totals { pending, pending_bytes, finished, dropped } = change.totals;
        let update = "UPDATE webhooks SET pending = $2, pending_bytes = $3, finished = $4, dropped = $5 WHERE id = $1";
        let update = sql(update).bind(self.webhook).bind(pending).bind(pending_bytes).bind(finished).bind(dropped);
        update.execute(&mut change.transaction).await.map(drop)
    }

    async fn commit(&self, fence: &Fence, mut change: Change) -> Result<(), FenceError> {
        self.store_totals(&mut change).await?;
        fence.commit(change.transaction).await
    }
}
