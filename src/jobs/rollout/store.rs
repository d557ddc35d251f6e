//! Rollouts and their ledgers in the SQL database. Each write of a rollout raises its version.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::state::{Entry, Write};
use crate::{
    db::{Db, DbError, execute, in_time, select, write_to},
    model::{
        Jid, Map, Owner, RolloutCounts,
        rollout::{Gates, Phase, Steps},
    },
};

pub struct Store(pub Db);

/// What others than its driver may change of a rollout.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub steps: Steps,
    pub halted: Option<String>,
    pub is_open: bool,
    pub epoch: i64,
    pub version: i64,
}

/// Whose rights a rollout goes by.
pub struct Handover {
    /// Its definition, encrypted.
    pub request: String,
    pub owner: Owner,
}

/// Changes whenever a rollout gets a step or a new driver.
pub type Stamp = (i64, i64);

type Columns = (String, Option<String>, bool, i64, i64);

fn row((steps, halted, is_open, epoch, version): Columns) -> Result<Row, DbError> {
    Ok(Row { steps: decode(&steps)?, halted, is_open, epoch, version })
}

/// To pass over what cannot be read could run a job twice.
fn decode<T: DeserializeOwned>(json: &str) -> Result<T, DbError> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()).into())
}

impl Store {
    pub async fn insert(
        &self,
        jid: &Jid,
        Handover { request, owner }: &Handover,
        minions: &str,
        steps: &Steps,
        phase: Phase,
    ) -> Result<(), DbError> {
        const SQL: &str =
            "INSERT INTO rollouts (jid, request, minions, steps, phase, owner) VALUES ($1, $2, $3, $4, $5, $6)";
        let steps = json!(steps).to_string();
        let owner = json!(owner).to_string();
        execute!(self.0, SQL, jid.as_str(), request, minions, &steps, phase.to_string(), &owner).map(drop)
    }

    pub async fn row(&self, jid: &Jid) -> Result<Option<Row>, DbError> {
        const SQL: &str = "SELECT steps, halted, phase IS NOT NULL, epoch, version FROM rollouts WHERE jid = $1";
        select!(self.0, SQL, jid.as_str())?.pop().map(row).transpose()
    }

    pub async fn request(&self, jid: &Jid) -> Result<Option<String>, DbError> {
        Ok(select!(self.0, "SELECT request FROM rollouts WHERE jid = $1", jid.as_str())?.pop().map(|(text,)| text))
    }

    /// Each minion's name and latest entry, by its place.
    pub async fn ledger(&self, jid: &Jid) -> Result<Vec<(String, Entry)>, DbError> {
        let first: Vec<(String,)> = select!(self.0, "SELECT minions FROM rollouts WHERE jid = $1", jid.as_str())?;
        let later: Vec<(i64, String)> =
            select!(self.0, "SELECT place, entry FROM rollout_ledger WHERE jid = $1", jid.as_str())?;
        let read = move || {
            let mut ledger: Vec<(String, Entry)> = first.first().map_or(Ok(Vec::new()), |(json,)| decode(json))?;
            for (place, entry) in later {
                if let Some((_, own)) = ledger.get_mut(place as usize) {
                    *own = decode(&entry)?;
                }
            }
            Ok(ledger)
        };
        super::LARGE_WORK.run(read).await
    }

    /// Stops each earlier driver from writing. Tells whether no later one has come.
    pub async fn fence(&self, jid: &Jid, epoch: i64) -> Result<bool, DbError> {
        const SQL: &str = "UPDATE rollouts SET epoch = $2, version = version + 1 WHERE jid = $1 AND epoch <= $2";
        execute!(self.0, SQL, jid.as_str(), epoch)
    }

    /// False if someone has written since `version`.
    pub async fn write(&self, jid: &Jid, version: i64, write: &Write) -> Result<bool, DbError> {
        const HEAD: &str = "UPDATE rollouts SET version = version + 1, halted = $3, checking = $4, withheld = $5,
                            phase = CASE WHEN $6 THEN NULL ELSE phase END WHERE jid = $1 AND version = $2";
        let entries_sql = match self.0.pools() {
            crate::db::Pools::Postgres(_) => {
                "INSERT INTO rollout_ledger SELECT $1, key::BIGINT, value FROM json_each_text($2::JSON)
                 ON CONFLICT (jid, place) DO UPDATE SET entry = excluded.entry"
            }
            crate::db::Pools::Sqlite { .. } => {
                "INSERT OR REPLACE INTO rollout_ledger SELECT $1, CAST(key AS INTEGER), value FROM json_each($2)"
            }
        };
        let entries = Map::from_iter(write.entries.iter().map(|(place, entry)| (place.to_string(), json!(entry))));
        let entries = json!(entries).to_string();
        let halted = write.halted.as_ref().map(|words| words.replace('\0', ""));
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let head = sqlx::query(HEAD).bind(jid.as_str()).bind(version).bind(&halted);
                let head = head.bind(write.checking as i64).bind(write.withheld as i64).bind(write.is_last);
                if head.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(false);
                }
                sqlx::query(entries_sql).bind(jid.as_str()).bind(&entries).execute(&mut *transaction).await?;
                transaction.commit().await.map(|()| true)
            })
        })
        .await
    }

    /// Lets `change` add a step while nobody else can write. A `handover` holds only with its step. `None` if there is no such rollout.
    pub async fn change_steps<E>(
        &self,
        jid: &Jid,
        gates: Gates,
        handover: Option<&Handover>,
        change: impl FnOnce(&mut Row) -> Result<(), E>,
    ) -> Result<Option<Result<Row, E>>, DbError> {
        const LOCK: &str = "UPDATE rollouts SET version = version + 1 WHERE jid = $1
                            RETURNING steps, halted, phase IS NOT NULL, epoch, version";
        const SAVE: &str = "UPDATE rollouts SET steps = $2, phase = $3, request = COALESCE($4, request),
                            owner = COALESCE($5, owner) WHERE jid = $1";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                let found = sqlx::query_as(LOCK).bind(jid.as_str()).fetch_optional(&mut *transaction).await?;
                let Some(found) = found else { return Ok(None) };
                let mut row = row(found).map_err(|error| sqlx::Error::Decode(error.into()))?;
                if let Err(refusal) = change(&mut row) {
                    return Ok(Some(Err(refusal)));
                }
                let phase = row.is_open.then(|| gates.phase(&row.steps).to_string());
                let save = sqlx::query(SAVE).bind(jid.as_str()).bind(json!(row.steps).to_string()).bind(phase);
                let save =
                    save.bind(handover.map(|new| &new.request)).bind(handover.map(|new| json!(new.owner).to_string()));
                save.execute(&mut *transaction).await?;
                transaction.commit().await.map(|()| Some(Ok(row)))
            })
        })
        .await
    }

    /// The rollouts that are not over, newest first.
    pub async fn open(&self) -> Result<Vec<(Jid, Phase, Stamp)>, DbError> {
        const SQL: &str =
            "SELECT jid, phase, epoch, CAST(length(steps) AS BIGINT) FROM rollouts WHERE phase IS NOT NULL
                           ORDER BY jid DESC";
        let rows: Vec<(String, String, i64, i64)> = select!(self.0, SQL)?;
        let read =
            |(jid, phase, epoch, steps): (String, _, _, _)| Some((jid.parse().ok()?, phase_of(phase)?, (epoch, steps)));
        Ok(rows.into_iter().filter_map(read).collect())
    }

    /// Of the rollouts from one jid to another.
    pub async fn counts(&self, first: &Jid, last: &Jid) -> Result<HashMap<String, RolloutCounts>, DbError> {
        const SQL: &str = "SELECT jid, phase, checking, withheld FROM rollouts WHERE jid BETWEEN $1 AND $2
                           AND (phase IS NOT NULL OR withheld > 0)";
        let rows: Vec<(String, Option<String>, i64, i64)> = select!(self.0, SQL, first.as_str(), last.as_str())?;
        let counts = |(jid, phase, checking, withheld): (_, Option<String>, i64, i64)| {
            (
                jid,
                RolloutCounts {
                    phase: phase.and_then(phase_of),
                    checking: checking as usize,
                    withheld: withheld as usize,
                },
            )
        };
        Ok(rows.into_iter().map(counts).collect())
    }

    /// For a rollout whose job has ended while the database was away.
    pub async fn close(&self, jid: &Jid, withheld: usize) -> Result<(), DbError> {
        const SQL: &str = "UPDATE rollouts SET phase = NULL, withheld = $2, version = version + 1 WHERE jid = $1";
        execute!(self.0, SQL, jid.as_str(), withheld as i64).map(drop)
    }

    /// Removes one rollout that is over and older than `before`. Tells whether there was one.
    pub async fn remove_one(&self, before: &Jid) -> Result<bool, DbError> {
        const OLDEST: &str = "SELECT jid FROM rollouts WHERE jid < $1 AND phase IS NULL ORDER BY jid LIMIT 1";
        let Some((jid,)): Option<(String,)> = select!(self.0, OLDEST, before.as_str())?.pop() else { return Ok(false) };
        execute!(self.0, "DELETE FROM rollout_ledger WHERE jid = $1", &jid)?;
        execute!(self.0, "DELETE FROM rollouts WHERE jid = $1", &jid)
    }
}

fn phase_of(text: String) -> Option<Phase> {
    serde_json::from_value(text.into()).ok()
}
