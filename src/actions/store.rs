//! Actions and their scheduled runs in the SQL database.

use serde::{Deserialize, Serialize};

use crate::{
    auth::Delegation,
    db::{Db, DbError, decode, encode, execute, in_time, select, write_to},
    model::{Jid, MasterName, Timestamp},
};

pub struct Saved {
    pub name: String,
    /// Encrypted.
    pub document: String,
    pub delegation: Delegation,
    pub master: MasterName,
    pub saved_at: Timestamp,
    /// The first of its schedule's times that has no run yet.
    pub due_at: Option<Timestamp>,
}

/// What became of a due time. Its JSON form is stored, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = ScheduledRun)]
pub struct Run {
    pub due_at: Timestamp,
    /// Of several that were missed: the last. `due_at` is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    pub outcome: Outcome,
    /// When that was known.
    pub at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RunOutcome)]
pub enum Outcome {
    Starting,
    /// Its job tells how it went.
    Started,
    Skipped,
    Missed,
    Refused,
    Unknown,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Takes an action's due times up to `next`, for one replica.
pub struct Claim {
    pub action: Saved,
    pub runs: Vec<Run>,
    pub next: Option<Timestamp>,
}

type Row = (String, String, String, String, i64, Option<i64>);

macro_rules! actions {
    ($rest:literal) => {
        concat!("SELECT name, document, delegation, master, saved_at, due_at FROM actions ", $rest)
    };
}

fn saved(rows: Vec<Row>) -> Result<Vec<Saved>, DbError> {
    let read = |(name, document, delegation, master, saved_at, due_at): Row| {
        let saved_at = Timestamp::from_micros(saved_at);
        let due_at = due_at.map(Timestamp::from_micros);
        Ok(Saved { name, document, delegation: decode(&delegation)?, master: master.into(), saved_at, due_at })
    };
    rows.into_iter().map(read).collect()
}

pub struct Store(pub Db);

impl Store {
    /// A schedule with the same `timing` keeps its due time, so that saving again loses no run.
    pub async fn save(&self, action: &Saved, timing: Option<String>) -> Result<(), DbError> {
        let upsert = "INSERT INTO actions (name, document, delegation, master, saved_at, timing, due_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (name) DO UPDATE SET document = $2, delegation = $3, master = $4, saved_at = $5, timing = $6,
                due_at = CASE WHEN actions.timing = $6 THEN COALESCE(actions.due_at, $7) ELSE $7 END";
        let Saved { name, document, delegation, master, saved_at, due_at } = action;
        let delegation = encode(delegation)?;
        let due_at = due_at.map(Timestamp::micros);
        execute!(self.0, upsert, name, document, &delegation, &**master, saved_at.micros(), &timing, due_at).map(drop)
    }

    pub async fn remove(&self, name: &str) -> Result<bool, DbError> {
        execute!(self.0, "DELETE FROM actions WHERE name = $1", name)
    }

    pub async fn named(&self, name: &str) -> Result<Option<Saved>, DbError> {
        Ok(saved(select!(self.0, actions!("WHERE name = $1"), name)?)?.pop())
    }

    /// Those that were stored before actions kept their savers' permissions.
    pub async fn following_their_savers(&self) -> Result<Vec<Saved>, DbError> {
        saved(select!(self.0, actions!(r#"WHERE delegation NOT LIKE '%"saved":{%'"#))?)
    }

    /// Does nothing if the action has been saved again.
    pub async fn set_delegation(&self, action: &Saved, delegation: &Delegation) -> Result<(), DbError> {
        let update = "UPDATE actions SET delegation = $3 WHERE name = $1 AND saved_at = $2";
        execute!(self.0, update, &action.name, action.saved_at.micros(), encode(delegation)?).map(drop)
    }

    pub async fn names_after(&self, name: &str, limit: usize) -> Result<Vec<String>, DbError> {
        let select = "SELECT name FROM actions WHERE name > $1 ORDER BY name LIMIT $2";
        Ok(select!(self.0, select, name, limit as i64)?.into_iter().map(|(name,)| name).collect())
    }

    pub async fn first_due_at(&self) -> Result<Option<Timestamp>, DbError> {
        let select = "SELECT due_at FROM actions WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1";
        Ok(select!(self.0, select)?.pop().map(|(due_at,)| Timestamp::from_micros(due_at)))
    }

    pub async fn due(&self, now: Timestamp, limit: usize) -> Result<Vec<Saved>, DbError> {
        saved(select!(
            self.0,
            actions!("WHERE due_at <= $1 ORDER BY due_at, name LIMIT $2"),
            now.micros(),
            limit as i64
        )?)
    }

    /// Gives the claims with only the runs that no other replica has taken.
    pub async fn claim(&self, mut claims: Vec<Claim>, holder: u8) -> Result<Vec<Claim>, DbError> {
        let advance = "UPDATE actions SET due_at = $4 WHERE name = $1 AND due_at = $2 AND saved_at = $3";
        let insert =
            "INSERT INTO action_runs (action, due_at, run, holder) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        in_time(async {
            write_to!(self.0, |pool| {
                let mut transaction = pool.begin_with(self.0.dialect("BEGIN", "BEGIN IMMEDIATE")).await?;
                for Claim { action, runs, next } in &mut claims {
                    let advance = sqlx::query(advance).bind(&action.name).bind(action.due_at.map(Timestamp::micros));
                    let advance = advance.bind(action.saved_at.micros()).bind(next.map(Timestamp::micros));
                    let is_first = advance.execute(&mut *transaction).await?.rows_affected() == 1;
                    for run in std::mem::take(runs).into_iter().filter(|_| is_first) {
                        let insert =
                            sqlx::query(insert).bind(&action.name).bind(run.due_at.micros()).bind(encode(&run)?);
                        let is_new =
                            insert.bind(i32::from(holder)).execute(&mut *transaction).await?.rows_affected() == 1;
                        runs.extend(is_new.then_some(run));
                    }
                }
                transaction.commit().await
            })
        })
        .await?;
        Ok(claims)
    }

    /// Without a `holder` nothing is left to do for the run.
    pub async fn update(&self, action: &str, run: &Run, holder: Option<u8>) -> Result<(), DbError> {
        let update = "UPDATE action_runs SET run = $3, holder = $4 WHERE action = $1 AND due_at = $2";
        execute!(self.0, update, action, run.due_at.micros(), encode(run)?, holder.map(i32::from)).map(drop)
    }

    /// Newest first.
    pub async fn runs(&self, action: &str, before: Option<Timestamp>, limit: usize) -> Result<Vec<Run>, DbError> {
        let select = "SELECT run FROM action_runs WHERE action = $1 AND due_at < $2 ORDER BY due_at DESC LIMIT $3";
        let rows: Vec<(String,)> =
            select!(self.0, select, action, before.map_or(i64::MAX, Timestamp::micros), limit as i64)?;
        Ok(rows.iter().map(|(run,)| decode(run)).collect::<Result<_, _>>()?)
    }

    /// Each with its action and its holder.
    pub async fn open_runs(&self) -> Result<Vec<(String, u8, Run)>, DbError> {
        let rows: Vec<(String, i32, String)> =
            select!(self.0, "SELECT action, holder, run FROM action_runs WHERE holder IS NOT NULL")?;
        rows.into_iter().map(|(action, holder, run)| Ok((action, holder as u8, decode(&run)?))).collect()
    }

    pub async fn forget_runs(&self, before: Timestamp) -> Result<(), DbError> {
        let delete = "DELETE FROM action_runs WHERE (action, due_at) IN
            (SELECT action, due_at FROM action_runs WHERE due_at < $1 AND holder IS NULL LIMIT 20000)";
        execute!(self.0, delete, before.micros()).map(drop)
    }
}
