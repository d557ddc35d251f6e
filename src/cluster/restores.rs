//! Holds all unfinished work when the database has gone back in time, as after a restore. Such work may have been
//! done or called off since.

use crate::{
    db::{Db, DbError, FromRow, Row, Topic, Transaction, sql},
    model::Timestamp,
};

#[derive(Clone, Copy)]
pub struct Restore {
    pub noticed_at: Timestamp,
    /// What happened after this time is missing.
    pub went_back_to: Timestamp,
}

impl FromRow for Restore {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { noticed_at: row.get("noticed_at")?, went_back_to: row.get("went_back_to")? })
    }
}

impl Restore {
    /// The latest, if no admin has resumed the work since.
    pub async fn unresolved(db: &Db) -> Result<Option<Self>, DbError> {
        sql("SELECT * FROM restores WHERE resumed_at IS NULL ORDER BY noticed_at DESC LIMIT 1").optional(db).await
    }

    /// Holds the work, unless another replica has noticed the same since `last_seen`, when the database was still whole.
    pub async fn hold(self, last_seen: Timestamp, transaction: &mut Transaction) -> Result<(), DbError> {
        let insert = sql("INSERT INTO restores (noticed_at, went_back_to, is_audited) SELECT $1, $2, FALSE
                          WHERE NOT EXISTS (SELECT 1 FROM restores WHERE noticed_at > $3) ON CONFLICT DO NOTHING");
        if insert.bind(self.noticed_at).bind(self.went_back_to).bind(last_seen).execute(&mut *transaction).await? > 0 {
            // A webhook without a backlog has no row, and would get one that is not held with its next event.
            let idle =
                "INSERT INTO work (kind, id, epoch) SELECT 'webhook', CAST(id AS TEXT), 0 FROM webhooks WHERE TRUE
                        ON CONFLICT DO NOTHING";
            sql(idle).execute(&mut *transaction).await?;
            // The other kinds send nothing. A new epoch voids each fence, also one from after the backup.
            let hold = sql("UPDATE work SET is_held = TRUE, holder = NULL, epoch = $1,
                                due_at = CASE WHEN holder IS NULL THEN due_at ELSE 0 END
                            WHERE kind IN ('rollout', 'stack', 'schedule', 'webhook')");
            hold.bind(fastrand::i64(0..1 << 62)).execute(&mut *transaction).await?;
            transaction.notify(Topic::Work);
            transaction.notify(Topic::Access);
            transaction.notify(Topic::Purges);
        }
        Ok(())
    }

    /// Tells whether any restore was unresolved.
    pub async fn resume(transaction: &mut Transaction) -> Result<bool, DbError> {
        let resolve = sql("UPDATE restores SET resumed_at = $1 WHERE resumed_at IS NULL").bind(Timestamp::now());
        let was_unresolved = resolve.execute(&mut *transaction).await? > 0;
        sql("UPDATE work SET is_held = FALSE WHERE is_held").execute(&mut *transaction).await?;
        transaction.notify(Topic::Work);
        transaction.notify(Topic::Access);
        Ok(was_unresolved)
    }
}
