//! Webhooks and their deliveries in the SQL database.

use serde::{Deserialize, Serialize};
use sqlx::QueryBuilder;

use super::{client::Attempt, message::Message, outbox::Selection};
use crate::{
    auth::Delegation,
    db::{Db, DbError, decode, encode, execute, in_time, select, write_to},
    model::{EventId, MasterName, Timestamp},
};

const ROWS_AT_ONCE: usize = 500;
/// The most that one webhook's backlog holds, however few its deliveries.
const MAX_BACKLOG_BYTES: i64 = 1 << 30;

#[derive(Clone, PartialEq)]
pub struct Saved {
    pub name: String,
    /// When it was made, in microseconds. It carries no earlier event.
    pub id: i64,
    pub selection: Selection,
    /// Encrypted.
    pub endpoint: String,
    pub delegation: Delegation,
    pub master: MasterName,
    pub saved_at: Timestamp,
    pub holder: u8,
    pub disabled: Option<String>,
    pub dropped: i64,
}

pub struct Queued {
    pub webhook: i64,
    pub event: EventId,
    /// Both are JSON.
    pub tag: String,
    pub message: String,
    pub bundle: Option<String>,
    pub at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DeliveryStatus)]
pub enum Status {
    Pending,
    Delivered,
    /// It was given up.
    Failed,
    /// It went into another delivery's message.
    Merged,
    /// It is not for this webhook after all, and is not listed.
    Withheld,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

pub struct Delivery {
    pub event: EventId,
    pub tag: String,
    pub bundle: Option<String>,
    pub message: Option<Message>,
    pub status: Status,
    pub queued_at: Timestamp,
    pub due_at: Option<Timestamp>,
    pub attempts: Vec<Attempt>,
}

impl Delivery {
    pub fn end(&mut self, status: Status) {
        self.status = status;
        self.due_at = None;
    }
}

type Row = (String, String, Option<String>, Option<String>, String, i64, Option<i64>, String);

macro_rules! deliveries {
    ($message:literal, $rest:literal) => {
        concat!(
            "SELECT event, tag, bundle, ",
            $message,
            ", status, queued_at, due_at, attempts FROM deliveries WHERE webhook = $1 ",
            $rest
        )
    };
}

fn read(rows: Vec<Row>) -> Result<Vec<Delivery>, DbError> {
    let read = |(event, tag, bundle, message, status, queued_at, due_at, attempts): Row| {
        Ok(Delivery {
            event: event.parse().unwrap_or_default(),
            tag: decode(&tag)?,
            bundle,
            message: message.as_deref().map(decode).transpose()?,
            status: decode(&encode(&status)?)?,
            queued_at: Timestamp::from_micros(queued_at),
            due_at: due_at.map(Timestamp::from_micros),
            attempts: decode(&attempts)?,
        })
    };
    rows.into_iter().map(read).collect()
}

pub struct Store(pub Db);

impl Store {
    /// By name.
    pub async fn all(&self) -> Result<Vec<Saved>, DbError> {
        type Row = (String, i64, String, String, String, String, i64, i32, Option<String>, i64);
        let select = "SELECT name, id, selection, endpoint, delegation, master, saved_at, holder, disabled, dropped
                      FROM webhooks ORDER BY name";
        let read = |(name, id, selection, endpoint, delegation, master, saved_at, holder, disabled, dropped): Row| {
            let selection = decode(&selection)?;
            let delegation = decode(&delegation)?;
            let saved_at = Timestamp::from_micros(saved_at);
            Ok(Saved {
                name,
                id,
                selection,
                endpoint,
                delegation,
                master: master.into(),
                saved_at,
                holder: holder as u8,
                disabled,
                dropped,
            })
        };
        select!(self.0, select)?.into_iter().map(read).collect()
    }

    /// False if another of that name was made meanwhile. Saving one turns it on.
    pub async fn save(&self, hook: &Saved) -> Result<bool, DbError> {
        let upsert = "INSERT INTO webhooks (name, id, selection, endpoint, delegation, master, saved_at, holder)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
            ON CONFLICT (name) DO UPDATE SET selection = $3, endpoint = $4, delegation = $5, master = $6, saved_at = $7,
                disabled = NULL WHERE webhooks.id = $2";
        let selection = encode(&hook.selection)?;
        let delegation = encode(&hook.delegation)?;
        let saved_at = hook.saved_at.micros();
        execute!(
            self.0,
            upsert,
            &hook.name,
            hook.id,
            &selection,
            &hook.endpoint,
            &delegation,
            &*hook.master,
            saved_at,
            i32::from(hook.holder)
        )
    }

    /// Does nothing if the webhook has been saved again.
    pub async fn set_delegation(&self, hook: &Saved, delegation: &Delegation) -> Result<(), DbError> {
        let update = "UPDATE webhooks SET delegation = $3 WHERE id = $1 AND saved_at = $2";
        execute!(self.0, update, hook.id, hook.saved_at.micros(), encode(delegation)?).map(drop)
    }

    pub async fn remove(&self, id: i64) -> Result<(), DbError> {
        execute!(self.0, "DELETE FROM webhooks WHERE id = $1", id).map(drop)
    }

    /// False if it has been saved since, or is off already.
    pub async fn disable(&self, hook: &Saved, why: &str) -> Result<bool, DbError> {
        let update = "UPDATE webhooks SET disabled = $3 WHERE id = $1 AND saved_at = $2 AND disabled IS NULL";
        execute!(self.0, update, hook.id, hook.saved_at.micros(), why)
    }

    pub async fn queue(&self, rows: &[Queued]) -> Result<(), DbError> {
        let start =
            "INSERT INTO deliveries (webhook, event, tag, bundle, message, size, status, queued_at, due_at, attempts) ";
        for chunk in rows.chunks(ROWS_AT_ONCE) {
            in_time(async {
                write_to!(self.0, |pool| {
                    let mut insert = QueryBuilder::new(start);
                    insert.push_values(chunk, |mut values, row| {
                        values
                            .push_bind(row.webhook)
                            .push_bind(row.event.to_string())
                            .push_bind(&row.tag)
                            .push_bind(&row.bundle);
                        values.push_bind(&row.message).push_bind(row.message.len() as i64).push("'pending'");
                        values.push_bind(row.at.micros()).push_bind(row.at.micros()).push("'[]'");
                    });
                    insert.push(" ON CONFLICT DO NOTHING").build().persistent(false).execute(pool).await.map(drop)
                })
            })
            .await?;
        }
        Ok(())
    }

    /// The webhooks that have something to send.
    pub async fn with_due(&self, now: Timestamp) -> Result<Vec<i64>, DbError> {
        let select = "SELECT id FROM webhooks WHERE disabled IS NULL
            AND (SELECT due_at FROM deliveries WHERE webhook = webhooks.id AND due_at <= $1 ORDER BY due_at LIMIT 1) IS NOT NULL";
        Ok(select!(self.0, select, now.micros())?.into_iter().map(|(id,)| id).collect())
    }

    /// The first of them, as far as they fit into a few megabytes.
    pub async fn due(&self, webhook: i64, now: Timestamp, limit: usize) -> Result<Vec<Delivery>, DbError> {
        let select = "SELECT event, tag, bundle, message, status, queued_at, due_at, attempts FROM
            (SELECT *, SUM(size) OVER (ORDER BY due_at, event) - size AS ahead FROM
                (SELECT * FROM deliveries WHERE webhook = $1 AND due_at <= $2 ORDER BY due_at, event LIMIT $3) AS first) AS summed
            WHERE ahead < 4000000 ORDER BY due_at, event";
        read(select!(self.0, select, webhook, now.micros(), limit as i64)?)
    }

    /// When the first and the last of a bundle's rows were queued.
    pub async fn span_of(&self, webhook: i64, bundle: &str) -> Result<Option<(Timestamp, Timestamp)>, DbError> {
        let select = "SELECT MIN(queued_at), MAX(queued_at) FROM deliveries WHERE webhook = $1 AND bundle = $2";
        let span: Option<(Option<i64>, Option<i64>)> = select!(self.0, select, webhook, bundle)?.pop();
        Ok(span.and_then(|(first, last)| Some((Timestamp::from_micros(first?), Timestamp::from_micros(last?)))))
    }

    pub async fn bundle(&self, webhook: i64, bundle: &str) -> Result<Vec<Delivery>, DbError> {
        read(select!(self.0, deliveries!("message", "AND bundle = $2 ORDER BY event LIMIT 100000"), webhook, bundle)?)
    }

    pub async fn postpone_bundle(&self, webhook: i64, bundle: &str, until: Timestamp) -> Result<(), DbError> {
        let update = "UPDATE deliveries SET due_at = $3 WHERE webhook = $1 AND bundle = $2 AND due_at < $3";
        execute!(self.0, update, webhook, bundle, until.micros()).map(drop)
    }

    /// Makes each pending delivery due.
    pub async fn hurry(&self, webhook: i64) -> Result<(), DbError> {
        let update = "UPDATE deliveries SET due_at = $2 WHERE webhook = $1 AND due_at > $2";
        execute!(self.0, update, webhook, Timestamp::now().micros()).map(drop)
    }

    /// Stores all that has become of the deliveries, or nothing. None of them is a part of a bundle any more.
    pub async fn update(&self, webhook: i64, deliveries: &[Delivery]) -> Result<(), DbError> {
        let row = |own: &Delivery| {
            let message = own.message.as_ref().filter(|_| own.due_at.is_some()).map(encode).transpose()?;
            Ok((
                own.event.to_string(),
                own.status.to_string(),
                own.due_at.map(Timestamp::micros),
                encode(&own.attempts)?,
                message,
            ))
        };
        let rows = deliveries.iter().map(row).collect::<sqlx::Result<Vec<_>>>()?;
        let end = ") UPDATE deliveries SET status = news.status, due_at = news.due_at, attempts = news.attempts,
            message = news.message, bundle = NULL FROM news WHERE deliveries.event = news.event AND deliveries.webhook = ";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                for chunk in rows.chunks(ROWS_AT_ONCE) {
                    let mut update = QueryBuilder::new("WITH news (event, status, due_at, attempts, message) AS (");
                    update.push_values(chunk, |mut values, (event, status, due_at, attempts, message)| {
                        values
                            .push_bind(event)
                            .push_bind(status)
                            .push_bind(due_at)
                            .push_bind(attempts)
                            .push_bind(message);
                    });
                    update.push(end).push_bind(webhook).build().persistent(false).execute(&mut *transaction).await?;
                }
                transaction.commit().await
            })
        })
        .await
    }

    /// Newest first, and without their messages.
    pub async fn history(&self, webhook: i64, before: Option<EventId>, limit: usize) -> Result<Vec<Delivery>, DbError> {
        let select =
            deliveries!("CAST(NULL AS TEXT)", "AND event < $2 AND status <> 'withheld' ORDER BY event DESC LIMIT $3");
        read(select!(self.0, select, webhook, before.map_or_else(|| "g".into(), |id| id.to_string()), limit as i64)?)
    }

    /// How many deliveries are pending, and their size.
    pub async fn backlog(&self, webhook: i64) -> Result<(i64, i64), DbError> {
        let select = "SELECT COUNT(*), CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM deliveries WHERE webhook = $1 AND due_at IS NOT NULL";
        Ok(select!(self.0, select, webhook)?.pop().unwrap_or_default())
    }

    /// Drops the oldest pending deliveries that are past the limits, and tells how many.
    pub async fn trim(&self, webhook: i64, most: i64) -> Result<i64, DbError> {
        let (count, bytes) = self.backlog(webhook).await?;
        let surplus = (count - most).max(if bytes > MAX_BACKLOG_BYTES { count / 10 + 1 } else { 0 });
        if surplus <= 0 {
            return Ok(0);
        }
        let delete =
            "DELETE FROM deliveries WHERE webhook = $1 AND event IN (SELECT event FROM deliveries WHERE webhook = $1
            AND due_at IS NOT NULL ORDER BY event LIMIT $2)";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let dropped = sqlx::query(delete)
                    .bind(webhook)
                    .bind(surplus.min(50_000))
                    .execute(&mut *transaction)
                    .await?
                    .rows_affected() as i64;
                let count =
                    sqlx::query("UPDATE webhooks SET dropped = dropped + $2 WHERE id = $1").bind(webhook).bind(dropped);
                count.execute(&mut *transaction).await?;
                transaction.commit().await.map(|()| dropped)
            })
        })
        .await
    }

    /// Of a webhook's deliveries that are over, keeps the `most` newest, and none from before `since`.
    pub async fn forget(&self, webhook: i64, most: i64, since: Timestamp) -> Result<bool, DbError> {
        let select = "SELECT event FROM deliveries WHERE webhook = $1 ORDER BY event DESC LIMIT 1 OFFSET $2";
        let newest_surplus: Option<(String,)> = select!(self.0, select, webhook, most)?.pop();
        let before = EventId::before(since).to_string().max(newest_surplus.unwrap_or_default().0);
        let delete =
            "DELETE FROM deliveries WHERE webhook = $1 AND event IN (SELECT event FROM deliveries WHERE webhook = $1
            AND event < $2 AND due_at IS NULL LIMIT 20000)";
        execute!(self.0, delete, webhook, &before)
    }

    /// Removes some of the deliveries of webhooks that are gone, and tells whether there were any.
    pub async fn forget_orphans(&self) -> Result<bool, DbError> {
        // A skip scan: it takes one index entry for each webhook.
        let delete = "WITH RECURSIVE ids (id) AS (SELECT MIN(webhook) FROM deliveries UNION ALL
                SELECT (SELECT MIN(webhook) FROM deliveries WHERE webhook > ids.id) FROM ids WHERE id IS NOT NULL)
            DELETE FROM deliveries WHERE (webhook, event) IN (SELECT webhook, event FROM deliveries
                WHERE webhook IN (SELECT id FROM ids WHERE id NOT IN (SELECT id FROM webhooks)) LIMIT 20000)";
        execute!(self.0, delete)
    }
}
