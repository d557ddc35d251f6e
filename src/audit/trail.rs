//! The audit trail in the SQL database. Records are added and grow old; nothing changes one.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use sqlx::AssertSqlSafe;

use super::records::count_strangers;
use crate::{
    db::{Db, DbError, Insert, Param, Query, Transaction, from_json, sql},
    model::{AuditRecord, EventId, Jid, Timestamp},
    returner::{Record, StoreError, Tap},
    tasks::{Offload, Periodic, Tasks},
};

/// The records of a call to more minions than this are prepared off the runtime.
const MANY_MINIONS: usize = 500;
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const SWEPT_AT_ONCE: usize = 5000;
const COUNT_STRANGERS_EVERY: Duration = Duration::from_secs(60);
/// How far the stored time of a set of minions' last use may lag.
const USE_PRECISION: Duration = Duration::from_secs(24 * 3600);
/// How long after this process has stored a set of minions it takes the set for stored.
const SET_KNOWN_FOR: Duration = Duration::from_secs(60);
const MAX_KNOWN_SETS: usize = 1024;

/// Every field that is set must hold.
#[derive(Clone, Default)]
pub struct Filter {
    /// A page's cursor.
    pub before: Option<EventId>,
    /// A name under any eauth, or `EAUTH:NAME`.
    pub user: Option<String>,
    pub what: Option<String>,
    pub minion: Option<String>,
    pub jid: Option<Jid>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub struct Trail {
    db: Db,
    /// When this process last stored each set of minions, by its digest.
    known_sets: Mutex<HashMap<String, Instant>>,
}

/// Records that are ready to be inserted.
pub struct Batch {
    /// `None` if there are no records.
    rows: Option<Insert>,
    /// The sets of minions that may not be stored yet: each one's names, by their digest.
    sets: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct AuditRow {
    id: String,
    what: String,
    eauth: Option<String>,
    username: Option<String>,
    jid: Option<Jid>,
    /// The digest of a set of minions.
    minions: Option<String>,
    record: String,
}

/// The conditions of a query, with their parameters.
#[derive(Default)]
struct Conditions {
    text: String,
    params: Vec<Param<'static>>,
}

/// Postgres's text cannot hold NUL. The record itself is JSON, which can.
fn column(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// A name as JSON on a line of its own, so that a search for one cannot match a part of another.
fn line_of(minion: &str) -> String {
    format!("\n{}\n", json!(minion))
}

/// The items of the JSON list `$1`, as rows with the column `value`.
fn each_item(db: &Db) -> &'static str {
    db.dialect("jsonb_array_elements($1::jsonb)", "json_each($1)")
}

fn insert_of(db: &Db, rows: &[AuditRow]) -> Insert {
    let text = format!(
        "INSERT INTO audit (id, what, eauth, username, jid, minions, record)
         SELECT value ->> 'id', value ->> 'what', value ->> 'eauth', value ->> 'username', value ->> 'jid',
                value ->> 'minions', value ->> 'record'
         FROM {} WHERE TRUE ON CONFLICT DO NOTHING",
        each_item(db)
    );
    Insert::new(db, AssertSqlSafe(text), json!(rows).to_string())
}

impl Batch {
    fn of(db: &Db, records: &[Arc<AuditRecord>]) -> Self {
        let mut sets = BTreeMap::new();
        let mut rows = Vec::new();
        for record in records {
            let mut record = AuditRecord::clone(record);
            let mut minions = std::mem::take(&mut record.minions);
            minions.sort_unstable();
            minions.dedup();
            let minions = (!minions.is_empty()).then(|| {
                let names: String = minions.iter().map(|name| line_of(name)).collect();
                let digest = BASE64.encode(digest(&SHA256, names.as_bytes()));
                sets.insert(digest.clone(), names);
                digest
            });
            rows.push(AuditRow {
                id: record.id.to_string(),
                what: column(&record.what),
                eauth: record.user.as_ref().map(|user| column(&user.eauth)),
                username: record.user.as_ref().map(|user| column(&user.name)),
                jid: record.jid.clone(),
                minions,
                record: json!(record).to_string(),
            });
        }
        Self { rows: (!rows.is_empty()).then(|| insert_of(db, &rows)), sets }
    }
}

impl Conditions {
    /// Each `?` in the condition stands for the next of the values.
    fn and(&mut self, condition: &str, values: impl IntoIterator<Item = String>) {
        let mut condition = condition.to_owned();
        for value in values {
            self.params.push(Param::Text(Some(value.into())));
            condition = condition.replacen('?', &format!("${}", self.params.len()), 1);
        }
        self.text += &format!(" AND {condition}");
    }
}

impl Trail {
    pub fn new(db: Db) -> Self {
        Self { db, known_sets: Mutex::default() }
    }

    /// With a `keep` of zero, nothing grows old.
    pub fn start(db: Db, keep: Duration, tasks: &Tasks) -> Arc<Self> {
        let trail = Arc::new(Self::new(db));
        if !keep.is_zero() {
            Periodic::new("audit_retention", SWEEP_EVERY).spawn_sweep(tasks, trail.clone(), move |trail| async move {
                trail.forget(Timestamp::now() - keep).await
            });
        }
        Periodic::new("audit_floods", COUNT_STRANGERS_EVERY).spawn(tasks, (), async |()| {
            count_strangers();
            Ok::<_, Infallible>(())
        });
        trail
    }

    /// Call it before the transaction begins, since a call to many minions takes a while.
    pub async fn prepare(&self, records: Vec<Arc<AuditRecord>>) -> Batch {
        static THREADS: Offload = Offload::new(2);
        let mut batch = match records.iter().any(|record| record.minions.len() > MANY_MINIONS) {
            true => {
                let db = self.db.clone();
                THREADS.run(move || Batch::of(&db, &records)).await
            }
            false => Batch::of(&self.db, &records),
        };
        let known = self.known_sets.lock();
        batch.sets.retain(|digest, _| known.get(digest).is_none_or(|stored_at| stored_at.elapsed() >= SET_KNOWN_FOR));
        batch
    }

    /// It takes one statement, and one more if a set of minions is new. Inserting a record again changes nothing.
    pub async fn insert(&self, transaction: &mut Transaction, batch: &Batch) -> Result<(), DbError> {
        for statement in self.upsert_sets(batch).into_iter().chain(batch.rows.as_ref().map(Insert::query)) {
            statement.execute(&mut *transaction).await?;
        }
        Ok(())
    }

    /// Call it after the commit, so that the next batches can leave out this one's sets of minions.
    pub fn note_committed(&self, batch: &Batch) {
        let mut known = self.known_sets.lock();
        if known.len() + batch.sets.len() > MAX_KNOWN_SETS {
            known.clear();
        }
        known.extend(batch.sets.keys().take(MAX_KNOWN_SETS).map(|digest| (digest.clone(), Instant::now())));
    }

    fn upsert_sets(&self, batch: &Batch) -> Option<Query<'static>> {
        if batch.sets.is_empty() {
            return None;
        }
        let upsert = format!(
            "INSERT INTO audit_minions (digest, names, used_at) SELECT value ->> 0, value ->> 1, $2 FROM {}
             WHERE NOT EXISTS (SELECT 1 FROM audit_minions WHERE digest = value ->> 0 AND used_at >= $3)
             ON CONFLICT (digest) DO UPDATE SET used_at = excluded.used_at",
            each_item(&self.db)
        );
        let sets = json!(Vec::from_iter(&batch.sets)).to_string();
        let now = Timestamp::now();
        // The time must stay precise enough for as long as the set is then taken for stored.
        let recent = now - USE_PRECISION + SET_KNOWN_FOR;
        Some(sql(AssertSqlSafe(upsert)).bind(sets).bind(now).bind(recent))
    }

    /// Newest first, and without their minions.
    pub async fn page(&self, filter: &Filter, limit: usize) -> Result<Vec<AuditRecord>, DbError> {
        let mut conditions = Conditions::default();
        conditions.and("what <> ?", [AuditRecord::MORE_MINIONS.to_owned()]);
        if let Some(before) = filter.before.into_iter().chain(filter.until.map(EventId::before)).min() {
            conditions.and("id < ?", [before.to_string()]);
        }
        if let Some(since) = filter.since {
            conditions.and("id >= ?", [EventId::before(since).to_string()]);
        }
        if let Some(what) = &filter.what {
            conditions.and("what = ?", [column(what)]);
        }
        if let Some(jid) = &filter.jid {
            conditions.and("jid = ?", [jid.to_string()]);
        }
        if let Some(user) = &filter.user {
            match user.split_once(':') {
                Some((eauth, name)) => {
                    conditions.and("(username = ? OR (username = ? AND eauth = ?))", [user, name, eauth].map(column))
                }
                None => conditions.and("username = ?", [column(user)]),
            }
        }
        if let Some(minion) = &filter.minion {
            let position = self.db.dialect("strpos", "instr");
            let was_for_it = format!(
                "what = 'call' AND EXISTS (SELECT 1 FROM audit AS of_job WHERE of_job.jid = audit.jid
                 AND of_job.minions IN (SELECT digest FROM audit_minions WHERE {position}(names, ?) > 0))"
            );
            conditions.and(&was_for_it, [line_of(minion)]);
        }
        self.select(conditions, &format!("ORDER BY id DESC LIMIT {limit}")).await
    }

    /// The approvals of those jobs, oldest first.
    pub async fn approvals(&self, jids: &[&Jid]) -> Result<Vec<AuditRecord>, DbError> {
        let mut conditions = Conditions::default();
        let of_those_jobs = format!("what = 'approved' AND jid IN (NULL{})", ", ?".repeat(jids.len()));
        conditions.and(&of_those_jobs, jids.iter().map(ToString::to_string));
        self.select(conditions, "ORDER BY id").await
    }

    async fn select(&self, conditions: Conditions, order: &str) -> Result<Vec<AuditRecord>, DbError> {
        let select = format!("SELECT record FROM audit WHERE TRUE{} {order}", conditions.text);
        let query = sql(AssertSqlSafe(select)).bind_all(conditions.params).keep_plan(false);
        query.all::<String>(&self.db).await?.iter().map(|record| from_json(record)).collect()
    }

    /// Removes a little of what is older, and tells whether there may be more.
    async fn forget(&self, before: Timestamp) -> Result<bool, DbError> {
        sql("DELETE FROM audit_minions WHERE used_at < $1").bind(before - USE_PRECISION).execute(&self.db).await?;
        let delete = sql("DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id < $1 LIMIT $2)");
        let removed = delete.bind(EventId::before(before).to_string()).bind(SWEPT_AT_ONCE).execute(&self.db).await?;
        Ok(removed == SWEPT_AT_ONCE as u64)
    }
}

#[async_trait]
impl Tap for Trail {
    async fn write(&self, records: &[Record]) -> Result<Option<Insert>, StoreError> {
        let audited = |record: &Record| if let Record::Audit(own) = record { Some(own.clone()) } else { None };
        let batch = self.prepare(records.iter().filter_map(audited).collect()).await;
        if let Some(upsert) = self.upsert_sets(&batch) {
            let failed = |error| StoreError::Unavailable(format!("the audit trail: {error}"));
            upsert.execute(&self.db).await.map_err(failed)?;
            self.note_committed(&batch);
        }
        Ok(batch.rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call_to(minion: &str, jid: &str) -> Vec<Arc<AuditRecord>> {
        let call = AuditRecord::new("call", None, None);
        vec![AuditRecord { jid: jid.parse().ok(), minions: vec![minion.into()], ..call }.into()]
    }

    #[tokio::test]
    async fn a_set_of_minions_costs_a_statement_until_a_transaction_with_it_has_committed() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let trail = Trail::new(db.clone());
        let jids = ["20260101000000000001", "20260101000000000002", "20260101000000000003"];
        for (jid, is_new, commits) in [(jids[0], true, false), (jids[1], true, true), (jids[2], false, true)] {
            let batch = trail.prepare(call_to("web1", jid)).await;
            assert_eq!(trail.upsert_sets(&batch).is_some(), is_new, "{jid}");
            let mut transaction = db.begin().await.unwrap();
            trail.insert(&mut transaction, &batch).await.unwrap();
            if commits {
                transaction.commit().await.unwrap();
                trail.note_committed(&batch);
            }
        }
        let found = trail.page(&Filter { minion: Some("web1".into()), ..Filter::default() }, 10).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|call| call.jid.as_ref().unwrap().as_str())), [jids[2], jids[1]]);
    }
}
