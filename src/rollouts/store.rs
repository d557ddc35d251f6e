//! Rollouts and their ledgers in the SQL database.
//!
//! Each write raises the rollout's version. The driver writes only over the version that it knows, so no wave gets past
//! a pause or a cancel that it has not seen.

use std::{collections::HashMap, sync::Arc};

use serde_json::json;

use super::{
    offload::LARGE_WORK,
    places::{Holds, PlaceChanges, release_all},
    state::{Entry, Write},
};
use crate::{
    cluster::work::{Fence, FenceError, Item, Kind, Reservation, Supervisor},
    db::{Db, DbError, Executor, FromRow, Row, Transaction, from_json, sql, to_json},
    jobs::{JobError, Limit, mark_begun},
    model::{
        Jid, Map, MasterName, Owner, RolloutCounts, User,
        rollout::{Gates, Phase, Steps},
    },
};

pub struct Store {
    pub db: Db,
    pub work: Arc<Supervisor>,
}

/// The part of a rollout's row that people change too.
#[derive(Clone, Debug, Default)]
pub struct Head {
    pub steps: Steps,
    pub halted: Option<String>,
    pub is_open: bool,
    pub version: i64,
}

impl FromRow for Head {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            steps: row.json("steps")?,
            halted: row.get("halted")?,
            is_open: row.get("is_open")?,
            version: row.get("version")?,
        })
    }
}

/// Whose rights a rollout goes by.
pub struct Handover {
    /// Its definition, encrypted.
    pub request: String,
    pub owner: Owner,
}

pub struct NewRollout<'a> {
    pub jid: &'a Jid,
    pub handover: Handover,
    /// Its first ledger, as JSON.
    pub minions: String,
    pub steps: &'a Steps,
    pub phase: Phase,
    /// The master of the replica that takes it.
    pub master: &'a MasterName,
    /// It is refused if it would wait, and its owner has this many that do.
    pub max_waiting: usize,
    pub holds: Holds,
    /// It is a retry or a rollback.
    pub is_follow_up: bool,
}

/// What has become of a write of the ledger.
#[derive(PartialEq)]
pub enum Written {
    Done,
    /// Someone has written since the version that it goes by.
    Outdated,
    NoPlace,
}

/// Who takes a step.
#[derive(Clone, Copy)]
pub enum Stepper<'a> {
    Driver(&'a Fence),
    /// The step wakes the driver.
    Person,
}

struct LedgerRow {
    position: usize,
    entry: String,
}

impl FromRow for LedgerRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { position: row.get("minion_index")?, entry: row.get("entry")? })
    }
}

struct CountsRow {
    jid: Jid,
    counts: RolloutCounts,
}

impl FromRow for CountsRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let phase = row.get::<Option<String>>("phase")?.and_then(|name| serde_json::from_value(name.into()).ok());
        let counts = RolloutCounts { phase, checking: row.get("checking")?, withheld: row.get("withheld")? };
        Ok(Self { jid: row.get("jid")?, counts })
    }
}

impl Store {
    /// `None` if another replica took this one for dead, and has the job.
    pub async fn insert(&self, new: NewRollout<'_>) -> Result<Option<Reservation>, JobError> {
        let Handover { request, owner } = &new.handover;
        let mut transaction = self.db.begin().await?;
        if new.phase != Phase::Active {
            // One owner's inserts take turns, as all writes do on SQLite.
            if self.db.dialect(true, false) {
                let lock = sql("SELECT pg_advisory_xact_lock(hashtext($1))");
                lock.bind(to_json(owner)?).execute(&mut transaction).await?;
            }
            if count_waiting(owner, (&mut transaction).into()).await? >= new.max_waiting {
                return Err(JobError::TooManyCalls(Limit::Waiting(new.max_waiting)));
            }
        }
        if new.is_follow_up && !mark_begun(new.jid, (&mut transaction).into()).await? {
            return Err(JobError::Conflict("another retry or rollback has been started in its place".into()));
        }
        new.holds.take(&self.db, &mut transaction, new.jid).await?;
        sql("INSERT INTO rollouts (jid, request, minions, steps, phase, owner, holds_revision)
             VALUES ($1, $2, $3, $4, $5, $6, $7)")
        .bind(new.jid)
        .bind(request)
        .bind(new.minions)
        .bind(to_json(new.steps)?)
        .bind(new.phase.to_string())
        .bind(to_json(owner)?)
        .bind(new.holds.revision)
        .execute(&mut transaction)
        .await?;
        let held = self.work.reserve(&mut transaction, Item::new(Kind::Rollout, new.jid), Some(new.master)).await?;
        transaction.commit().await?;
        Ok(held)
    }

    pub async fn waiting(&self, owner: &Owner) -> Result<usize, DbError> {
        count_waiting(owner, (&self.db).into()).await
    }

    pub async fn head(&self, jid: &Jid) -> Result<Option<Head>, DbError> {
        let select = sql("SELECT steps, halted, phase IS NOT NULL AS is_open, version FROM rollouts WHERE jid = $1");
        select.bind(jid).optional(&self.db).await
    }

    pub async fn request(&self, jid: &Jid) -> Result<Option<String>, DbError> {
        sql("SELECT request FROM rollouts WHERE jid = $1").bind(jid).optional(&self.db).await
    }

    /// Each minion's name and latest entry, by its index. To pass over an entry that cannot be read could run a job twice.
    pub async fn ledger(&self, jid: &Jid) -> Result<Vec<(String, Entry)>, DbError> {
        let first: Option<String> =
            sql("SELECT minions FROM rollouts WHERE jid = $1").bind(jid).optional(&self.db).await?;
        let later: Vec<LedgerRow> =
            sql("SELECT minion_index, entry FROM rollout_ledger WHERE jid = $1").bind(jid).all(&self.db).await?;
        let merge = move || {
            let mut ledger: Vec<(String, Entry)> = first.map_or(Ok(Vec::new()), |json| from_json(&json))?;
            for LedgerRow { position, entry } in later {
                if let Some((_, own)) = ledger.get_mut(position) {
                    *own = from_json(&entry)?;
                }
            }
            Ok(ledger)
        };
        LARGE_WORK.run(merge).await
    }

    /// Without a `version`, it is written whoever has written since.
    pub async fn write(
        &self,
        fence: &Fence,
        jid: &Jid,
        version: Option<i64>,
        write: &Write,
        places: &PlaceChanges,
    ) -> Result<Written, FenceError> {
        let update = sql("UPDATE rollouts SET version = version + 1, halted = $3, checking = $4, withheld = $5,
                              phase = CASE WHEN $6 THEN NULL ELSE phase END
                          WHERE jid = $1 AND version = COALESCE($2, version)")
        .bind(jid)
        .bind(version)
        .bind(write.halted.as_ref().map(|words| words.replace('\0', "")))
        .bind(write.checking)
        .bind(write.withheld)
        .bind(write.is_last);
        let upsert = self.db.dialect(
            "INSERT INTO rollout_ledger SELECT $1, key::BIGINT, value FROM json_each_text($2::JSON)
             ON CONFLICT (jid, minion_index) DO UPDATE SET entry = excluded.entry",
            "INSERT OR REPLACE INTO rollout_ledger SELECT $1, CAST(key AS INTEGER), value FROM json_each($2)",
        );
        let entries = Map::from_iter(write.entries.iter().map(|(index, entry)| (index.to_string(), json!(entry))));
        let upsert = sql(upsert).bind(jid).bind(to_json(&entries)?);

        let mut transaction = self.db.begin().await?;
        if update.execute(&mut transaction).await? == 0 {
            return Ok(Written::Outdated);
        } else if !places.apply(&self.db, &mut transaction, jid, write).await? {
            return Ok(Written::NoPlace);
        }
        upsert.execute(&mut transaction).await?;
        fence.commit(transaction).await.map(|()| Written::Done)
    }

    /// Locks a rollout's head against all other writers. `None` if there is no such rollout.
    pub async fn lock(&self, jid: &Jid) -> Result<Option<LockedHead>, DbError> {
        let lock = sql("UPDATE rollouts SET version = version + 1 WHERE jid = $1
                        RETURNING steps, halted, phase IS NOT NULL AS is_open, version");
        let mut transaction = self.db.begin().await?;
        let head = lock.bind(jid).optional(&mut transaction).await?;
        Ok(head.map(|head| LockedHead { head, jid: jid.clone(), transaction }))
    }

    /// The jids of those in that phase, newest first.
    pub async fn in_phase(&self, phase: Phase) -> Result<Vec<Jid>, DbError> {
        sql("SELECT jid FROM rollouts WHERE phase = $1 ORDER BY jid DESC").bind(phase.to_string()).all(&self.db).await
    }

    /// The jids of those in which the user has taken a step, and that someone has approved or rejected. Newest first.
    pub async fn decided_by(&self, user: &User, before: Option<&Jid>, limit: usize) -> Result<Vec<Jid>, DbError> {
        let select = sql(r#"SELECT jid FROM rollouts WHERE jid < COALESCE($1, 'z') AND replace(steps, $2, '') <> steps
                            AND (steps LIKE '%"step":"approved"%' OR steps LIKE '%"step":"rejected"%')
                            ORDER BY jid DESC LIMIT $3"#);
        select.bind(before).bind(to_json(user)?).bind(limit).all(&self.db).await
    }

    /// Of the rollouts from one jid to another.
    pub async fn counts(&self, first: &Jid, last: &Jid) -> Result<HashMap<Jid, RolloutCounts>, DbError> {
        let select = sql("SELECT jid, phase, checking, withheld FROM rollouts
                          WHERE jid BETWEEN $1 AND $2 AND (phase IS NOT NULL OR withheld > 0)");
        let rows: Vec<CountsRow> = select.bind(first).bind(last).all(&self.db).await?;
        Ok(rows.into_iter().map(|row| (row.jid, row.counts)).collect())
    }

    /// For a rollout whose job has ended without a last write of its driver's.
    pub async fn close(&self, fence: &Fence, jid: &Jid, withheld: usize) -> Result<(), FenceError> {
        let update = sql("UPDATE rollouts SET phase = NULL, checking = 0, withheld = $2, version = version + 1
                          WHERE jid = $1 AND phase IS NOT NULL");
        let mut transaction = self.db.begin().await?;
        update.bind(jid).bind(withheld).execute(&mut transaction).await?;
        release_all(&mut transaction, jid).await?;
        fence.commit(transaction).await
    }

    /// Those that are over and lie between two jids, oldest first.
    pub async fn closed_between(&self, after: &Jid, before: &Jid, limit: usize) -> Result<Vec<Jid>, DbError> {
        let select =
            sql("SELECT jid FROM rollouts WHERE jid > $1 AND jid < $2 AND phase IS NULL ORDER BY jid LIMIT $3");
        select.bind(after).bind(before).bind(limit).all(&self.db).await
    }

    pub async fn remove(&self, jid: &Jid) -> Result<(), DbError> {
        let mut transaction = self.db.begin().await?;
        sql("DELETE FROM rollouts WHERE jid = $1").bind(jid).execute(&mut transaction).await?;
        sql("DELETE FROM rollout_ledger WHERE jid = $1").bind(jid).execute(&mut transaction).await?;
        release_all(&mut transaction, jid).await?;
        // A restore may have brought a purged rollout back as unfinished.
        Item::new(Kind::Rollout, jid).remove(&mut transaction).await?;
        transaction.commit().await
    }
}

/// Dropping it changes nothing.
pub struct LockedHead {
    pub head: Head,
    jid: Jid,
    transaction: Transaction,
}

impl LockedHead {
    /// Stores the head's steps, and the `handover` with them.
    pub async fn save(self, gates: Gates, handover: Option<&Handover>, by: Stepper<'_>) -> Result<Head, FenceError> {
        let Self { head, jid, mut transaction } = self;
        sql("UPDATE rollouts SET steps = $2, phase = $3, request = COALESCE($4, request), owner = COALESCE($5, owner)
             WHERE jid = $1")
        .bind(&jid)
        .bind(to_json(&head.steps)?)
        .bind(head.is_open.then(|| gates.phase(&head.steps).to_string()))
        .bind(handover.map(|new| &new.request))
        .bind(handover.map(|new| to_json(&new.owner)).transpose()?)
        .execute(&mut transaction)
        .await?;
        match by {
            Stepper::Driver(fence) => fence.commit(transaction).await?,
            Stepper::Person => {
                let item = Item::new(Kind::Rollout, &jid);
                item.wake(&mut transaction).await?;
                if head.steps.abort().is_some() {
                    item.release(&mut transaction).await?;
                }
                transaction.commit().await?;
            }
        }
        Ok(head)
    }
}

async fn count_waiting(owner: &Owner, on: Executor<'_>) -> Result<usize, DbError> {
    let select = sql("SELECT count(*) FROM rollouts WHERE phase IS NOT NULL AND phase <> 'active'
                      AND phase <> 'rolling_back' AND owner = $1");
    select.bind(to_json(owner)?).one(on).await
}
