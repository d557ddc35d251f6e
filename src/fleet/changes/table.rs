//! Writes to the tables `changes`, `change_files` and `change_names`, and removes from them.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::change::Change;
use crate::{
    db::{Db, DbError, FromRow, Lock, Query, Row, sql, to_json},
    model::{ChangeOutcome, ChangedState, Findings, Jid, Json, MasterName, Timestamp},
    returner::text::{escape, full_name, key, unescape},
};

/// What the column `outcome` has for a grain.
pub const GRAIN: &str = "grain";
/// The columns whose distinct values are in `change_names`.
pub const NAMED: [&str; 3] = ["minion", "name", "sls"];
/// The field in `change_names` for the distinct files in `change_files`.
pub const FILE: &str = "file";

const ROWS_AT_ONCE: usize = 1_000;
const NAMES_AT_ONCE: usize = 10_000;

pub fn outcome_column(outcome: ChangeOutcome) -> &'static str {
    match outcome {
        ChangeOutcome::Changed => "changed",
        ChangeOutcome::Failed => "failed",
    }
}

pub struct GrainChange {
    pub id: i64,
    pub master: MasterName,
    pub minion: String,
    pub name: String,
    /// The old and the new.
    pub values: Value,
}

impl FromRow for GrainChange {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let change: Value = row.json("change")?;
        Ok(Self {
            values: json!([change["old"], change["new"]]),
            id: row.get("id")?,
            master: row.get("master")?,
            minion: unescape(row.get("minion")?),
            name: unescape(row.get("name")?),
        })
    }
}

/// A row of `changes`.
#[derive(Default, Serialize)]
pub struct NewChange {
    id: i64,
    changed_at: i64,
    place: i64,
    account: Option<i64>,
    is_draft: u8,
    outcome: &'static str,
    master: String,
    minion: String,
    name: String,
    sls: Option<String>,
    jid: Option<Jid>,
    job_master: Option<MasterName>,
    eauth: Option<String>,
    username: Option<String>,
    change: String,
    /// The rows of `change_names` that it needs: a field, a name, and the whole name if that is shortened.
    #[serde(skip)]
    names: Vec<NewName>,
}

type NewName = (&'static str, String, Option<String>);

fn new_name(field: &'static str, name: &str) -> NewName {
    (field, key(name).into(), full_name(name).map(Into::into))
}

impl NewChange {
    /// `identity` tells it from any other change.
    fn new(change: &Change, identity: Value, position: usize) -> Self {
        let (Change::State { at, minion, master, name, .. } | Change::Grain { at, minion, master, name, .. }) = change;
        let sls = if let Change::State { sls, .. } = change { Some(sls) } else { None };
        let hash = digest(&SHA256, json!([master, minion, identity]).to_string().as_bytes());
        let id = hash.as_ref().first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes));
        let names = NAMED.into_iter().zip([Some(minion), Some(name), sls]);
        let names = names.filter_map(|(field, name)| Some(new_name(field, name?)));
        Self {
            id,
            changed_at: at.micros(),
            place: ((position.min(1 << 22) as i64) << 40) | (id & ((1 << 40) - 1)),
            outcome: GRAIN,
            master: master.to_string(),
            minion: key(minion).into(),
            name: key(name).into(),
            sls: sls.map(|sls| key(sls).into()),
            change: Json::from(&json!(change)).text().to_owned(),
            names: names.collect(),
            ..Self::default()
        }
    }

    /// Each with this change's id, and each once.
    fn files(&self) -> BTreeSet<(i64, &str)> {
        self.names.iter().filter(|(field, ..)| *field == FILE).map(|(_, file, _)| (self.id, file.as_str())).collect()
    }

    /// `was_stored_at` is the time of the grains that it differs from. Each replica finds the same.
    pub fn of_grain(change: &Change, was_stored_at: Timestamp) -> Self {
        let identity =
            if let Change::Grain { name, new, .. } = change { json!([was_stored_at, name, new]) } else { Value::Null };
        Self::new(change, identity, 0)
    }

    pub fn of_state(findings: &Findings, state: &ChangedState) -> Self {
        let ChangedState { name, id, fun, sls, outcome, changes, comment, is_cut, position, files } = state.clone();
        let identity = json!([findings.jid, id, name, fun]);
        let change = Change::State {
            at: findings.at,
            minion: findings.minion.clone(),
            master: findings.master.clone(),
            name,
            id,
            fun,
            sls,
            outcome,
            changes: changes.parse_exactly(),
            comment,
            jid: findings.jid.clone(),
            user: findings.user.clone(),
            cut: is_cut,
        };
        let owner = findings.owner.as_ref();
        let mut new = Self::new(&change, identity, position);
        new.names.extend(files.iter().map(|file| new_name(FILE, file)));
        Self {
            account: owner.and_then(|owner| owner.account).map(Timestamp::micros),
            is_draft: findings.is_draft.into(),
            outcome: outcome_column(outcome),
            jid: Some(findings.jid.clone()),
            job_master: Some(findings.job_master.clone()),
            eauth: owner.map(|owner| escape(&owner.user.eauth).into()),
            username: owner.map(|owner| key(&owner.user.name).into()),
            ..new
        }
    }
}

/// How many of the first changes go into one transaction.
fn batch_size(changes: &[NewChange]) -> usize {
    let mut names = 0;
    let fits = |change: &&NewChange| {
        names += change.names.len();
        names <= NAMES_AT_ONCE
    };
    changes.iter().take(ROWS_AT_ONCE).take_while(fits).count().max(1)
}

/// The names of a change that has been removed, in the order of [`NAMED`].
struct Removed {
    names: [Option<String>; 3],
}

impl FromRow for Removed {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { names: [row.get("minion")?, row.get("name")?, row.get("sls")?] })
    }
}

pub struct Changes<'a> {
    pub db: &'a Db,
}

impl Changes<'_> {
    /// Storing a change again changes nothing.
    pub async fn insert(&self, changes: Vec<NewChange>) -> Result<(), DbError> {
        // By id, so that all writers lock in one order. A final change stands over a draft.
        let mut by_id = BTreeMap::new();
        for change in changes {
            if by_id.get(&change.id).is_none_or(|known: &NewChange| known.is_draft > change.is_draft) {
                by_id.insert(change.id, change);
            }
        }
        let all = Vec::from_iter(by_id.into_values());
        let mut rest = &all[..];
        while !rest.is_empty() {
            let some;
            (some, rest) = rest.split_at(batch_size(rest));
            let files = Vec::from_iter(some.iter().flat_map(NewChange::files));
            let names = to_json(&BTreeSet::from_iter(some.iter().flat_map(|change| &change.names)))?;
            let rows = to_json(&some)?;
            let mut transaction = self.db.begin().await?;
            transaction.lock_shared(Lock::ChangeNames).await?;
            sql(AssertSqlSafe(self.insert_names())).bind(names).execute(&mut transaction).await?;
            sql(AssertSqlSafe(self.insert_changes())).bind(rows).untimed().execute(&mut transaction).await?;
            if !files.is_empty() {
                let insert = sql(AssertSqlSafe(self.insert_files())).bind(to_json(&files)?);
                insert.untimed().execute(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }

    fn insert_files(&self) -> String {
        format!(
            "INSERT INTO change_files (change_id, changed_at, file)
             SELECT changes.id, changed_at, value ->> 1 FROM {} CROSS JOIN changes
             WHERE changes.id = CAST(value ->> 0 AS BIGINT)
             ON CONFLICT (change_id, file) DO UPDATE SET changed_at = excluded.changed_at",
            self.db.items("$1")
        )
    }

    fn insert_names(&self) -> String {
        format!(
            "INSERT INTO change_names (field, name, full_name) SELECT value ->> 0, value ->> 1, value ->> 2 FROM {}
             WHERE TRUE ON CONFLICT DO NOTHING",
            self.db.items("$1")
        )
    }

    fn insert_changes(&self) -> String {
        const NUMBERS: [&str; 4] = ["id", "changed_at", "place", "account"];
        const TEXTS: [&str; 10] =
            ["outcome", "master", "minion", "name", "sls", "jid", "job_master", "eauth", "username", "change"];
        format!(
            "INSERT INTO changes (is_draft, {}, {}) SELECT CAST(value ->> 'is_draft' AS BIGINT) = 1, {}, {} FROM {} WHERE TRUE
             ON CONFLICT (id) DO UPDATE SET is_draft = FALSE, outcome = excluded.outcome, change = excluded.change,
                 changed_at = excluded.changed_at, place = excluded.place, sls = excluded.sls
             WHERE changes.is_draft AND NOT excluded.is_draft",
            NUMBERS.join(", "),
            TEXTS.join(", "),
            NUMBERS.map(|name| format!("CAST(value ->> '{name}' AS BIGINT)")).join(", "),
            TEXTS.map(|name| format!("value ->> '{name}'")).join(", "),
            self.db.items("$1")
        )
    }

    /// Removes a few that are older, and tells whether there may be more.
    pub async fn remove_old(&self, before: Timestamp) -> Result<bool, DbError> {
        let select = sql("SELECT id FROM changes WHERE changed_at < $1 ORDER BY changed_at LIMIT $2");
        self.remove(select.bind(before)).await
    }

    pub async fn remove_of_job(&self, jid: &Jid) -> Result<(), DbError> {
        while self.remove(sql("SELECT id FROM changes WHERE jid = $1 LIMIT $2").bind(jid)).await? {}
        Ok(())
    }

    /// Oldest first.
    pub async fn of_grains(&self, since: Timestamp, until: Timestamp) -> Result<Vec<GrainChange>, DbError> {
        let select =
            sql("SELECT * FROM changes WHERE outcome = $1 AND changed_at BETWEEN $2 AND $3 ORDER BY changed_at");
        select.bind(GRAIN).bind(since).bind(until).keep_plan(false).all(self.db).await
    }

    /// The latest change of each of those grains that has one. Each is a minion's id and a grain's name.
    pub async fn latest_of_grains(&self, master: &str, grains: &[[&str; 2]]) -> Result<Vec<Change>, DbError> {
        let select = format!(
            "SELECT (SELECT change FROM changes {} WHERE outcome = '{GRAIN}' AND master = $2
                     AND minion = value ->> 0 AND name = value ->> 1 ORDER BY changed_at DESC LIMIT 1) FROM {}",
            self.db.dialect("", "INDEXED BY changes_by_grain"),
            self.db.items("$1")
        );
        let grains = to_json(&Vec::from_iter(grains.iter().map(|names| names.map(key))))?;
        let texts: Vec<Option<String>> =
            sql(AssertSqlSafe(select)).bind(grains).bind(master).keep_plan(false).all(self.db).await?;
        Ok(texts.into_iter().filter_map(|text| serde_json::from_str(&text?).ok()).collect())
    }

    pub async fn names_in_job(&self, jid: &Jid) -> Result<Vec<String>, DbError> {
        sql("SELECT DISTINCT name FROM changes WHERE jid = $1").bind(jid).all(self.db).await
    }

    pub async fn remove_by_id(&self, ids: &[i64]) -> Result<(), DbError> {
        let select = format!("SELECT id FROM changes WHERE id {} LIMIT $2", self.db.in_integers("$1"));
        while self.remove(sql(AssertSqlSafe(&*select)).bind(to_json(&ids)?)).await? {}
        Ok(())
    }

    /// A name goes with the last change that has it.
    async fn remove(&self, select: Query<'_>) -> Result<bool, DbError> {
        let ids: Vec<i64> = select.bind(ROWS_AT_ONCE).keep_plan(false).all(self.db).await?;
        if ids.is_empty() {
            return Ok(false);
        }
        let mut transaction = self.db.begin().await?;
        transaction.lock_exclusive(Lock::ChangeNames).await?;
        let delete = format!("DELETE FROM changes WHERE id {} RETURNING minion, name, sls", self.db.in_integers("$1"));
        let removed: Vec<Removed> =
            sql(AssertSqlSafe(delete)).bind(to_json(&ids)?).keep_plan(false).all(&mut transaction).await?;
        for (at, field) in NAMED.into_iter().enumerate() {
            let delete = format!(
                "DELETE FROM change_names WHERE field = '{field}' AND name {}
                 AND (SELECT min(changed_at) FROM changes WHERE changes.{field} = change_names.name) IS NULL",
                self.db.in_texts("$1")
            );
            let names = BTreeSet::from_iter(removed.iter().filter_map(|change| change.names[at].as_ref()));
            sql(AssertSqlSafe(delete)).bind(to_json(&names)?).keep_plan(false).execute(&mut transaction).await?;
        }
        let delete = format!("DELETE FROM change_files WHERE change_id {} RETURNING file", self.db.in_integers("$1"));
        let delete = sql(AssertSqlSafe(delete)).bind(to_json(&ids)?).keep_plan(false).untimed();
        let files = BTreeSet::<String>::from_iter(delete.all(&mut transaction).await?);
        let delete = format!(
            "DELETE FROM change_names WHERE field = '{FILE}' AND name {}
             AND (SELECT min(changed_at) FROM change_files WHERE file = change_names.name) IS NULL",
            self.db.in_texts("$1")
        );
        sql(AssertSqlSafe(delete)).bind(to_json(&files)?).keep_plan(false).untimed().execute(&mut transaction).await?;
        transaction.commit().await?;
        Ok(ids.len() == ROWS_AT_ONCE)
    }
}
