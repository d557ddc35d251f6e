//! The audit trail in the SQL database. Records are added and grow old; nothing changes one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::json;
use sqlx::{AssertSqlSafe, QueryBuilder};

use crate::{
    db::{Db, DbError, decode, execute, in_time, read},
    model::{AuditRecord, EventId, Jid, Timestamp},
    returner::{Record, StoreError, Tap},
    tasks::Tasks,
};

/// The records of a call to more minions than this are prepared off the runtime.
const MANY_MINIONS: usize = 500;
const TIDY_EVERY: Duration = Duration::from_secs(60);
/// How far the time of a set of minions' last use may lag.
const DAY: Duration = Duration::from_secs(24 * 3600);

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

pub struct Trail(Db);

/// Postgres's text cannot hold NUL. The record itself is JSON, which can.
fn column(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// The rows of `audit` and of `audit_minions`, each as a JSON list of lists.
fn rows_of(records: &[Arc<AuditRecord>]) -> (String, Option<String>) {
    let mut sets = BTreeMap::new();
    let row = |record: &Arc<AuditRecord>| {
        let mut record = AuditRecord::clone(record);
        let mut minions = std::mem::take(&mut record.minions);
        minions.sort_unstable();
        minions.dedup();
        let minions = (!minions.is_empty()).then(|| {
            // One to a line, as JSON, so that a search for one cannot match a part of another.
            let names: String = minions.iter().map(|name| format!("\n{}\n", json!(name))).collect();
            let digest = crate::auth::keyring::fingerprint(&names);
            sets.insert(digest.clone(), names);
            digest
        });
        let (eauth, name) = record.user.as_ref().map(|user| (column(&user.eauth), column(&user.name))).unzip();
        let id = record.id.to_string();
        let what = column(&record.what);
        let jid = record.jid.as_ref().map(Jid::to_string);
        (id, what, eauth, name, jid, minions, json!(record).to_string())
    };
    let rows = json!(Vec::from_iter(records.iter().map(row))).to_string();
    (rows, (!sets.is_empty()).then(|| json!(Vec::from_iter(sets)).to_string()))
}

impl Trail {
    pub fn new(db: Db) -> Self {
        Self(db)
    }

    /// With a `keep` of zero, nothing grows old.
    pub fn start(db: Db, keep: Duration, tasks: &Tasks) -> Arc<Self> {
        let trail = Arc::new(Self(db));
        let own = trail.clone();
        tasks.spawn(async move {
            loop {
                while !keep.is_zero() && own.forget(Timestamp::now() - keep).await.unwrap_or(false) {}
                tokio::time::sleep(TIDY_EVERY).await;
                super::count_strangers();
            }
        });
        trail
    }

    /// Adding a record again changes nothing.
    pub async fn add(&self, records: Vec<Arc<AuditRecord>>) -> Result<(), DbError> {
        let (rows, sets) = match records.iter().any(|record| record.minions.len() > MANY_MINIONS) {
            true => tokio::task::spawn_blocking(move || rows_of(&records))
                .await
                .map_err(|error| sqlx::Error::Io(error.into()))?,
            false => rows_of(&records),
        };
        let each = if self.0.dialect(true, false) { "jsonb_array_elements($1::jsonb)" } else { "json_each($1)" };
        if let Some(sets) = sets {
            // Most sets are known, and then this writes nothing.
            let upsert = format!(
                "INSERT INTO audit_minions (digest, names, used_at) SELECT value ->> 0, value ->> 1, $2 FROM {each}
                 WHERE NOT EXISTS (SELECT 1 FROM audit_minions WHERE digest = value ->> 0 AND used_at >= $3)
                 ON CONFLICT (digest) DO UPDATE SET used_at = excluded.used_at"
            );
            let now = Timestamp::now();
            execute!(self.0, AssertSqlSafe(upsert), sets, now.micros(), (now - DAY).micros())?;
        }
        let insert = format!(
            "INSERT INTO audit (id, what, eauth, username, jid, minions, record)
             SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, value ->> 6 FROM {each}
             WHERE TRUE ON CONFLICT DO NOTHING"
        );
        execute!(self.0, AssertSqlSafe(insert), rows).map(drop)
    }

    /// Newest first, and without their minions.
    pub async fn page(&self, filter: &Filter, limit: usize) -> Result<Vec<AuditRecord>, DbError> {
        let position = if self.0.dialect(true, false) { "strpos" } else { "instr" };
        let before = filter.before.into_iter().chain(filter.until.map(EventId::before)).min();
        let (eauth, name) = filter.user.as_deref().and_then(|user| user.split_once(':')).unzip();
        let tests = [
            (" AND id < ", before.map(|id| id.to_string())),
            (" AND id >= ", filter.since.map(|time| EventId::before(time).to_string())),
            (" AND what <> ", Some(AuditRecord::MORE_MINIONS.to_owned())),
            (" AND what = ", filter.what.as_deref().map(column)),
            (" AND jid = ", filter.jid.as_ref().map(Jid::to_string)),
        ];
        let rows: Vec<String> = in_time(async {
            read!(self.0, |pool| {
                let mut select = QueryBuilder::new("SELECT record FROM audit WHERE TRUE");
                for (test, value) in tests.iter().filter_map(|(test, value)| Some((test, value.as_ref()?))) {
                    select.push(test).push_bind(value);
                }
                if let Some(user) = &filter.user {
                    select.push(" AND (username = ").push_bind(column(user));
                    if let Some((eauth, name)) = eauth.zip(name) {
                        select
                            .push(" OR (username = ")
                            .push_bind(column(name))
                            .push(" AND eauth = ")
                            .push_bind(column(eauth))
                            .push(")");
                    }
                    select.push(")");
                }
                if let Some(minion) = &filter.minion {
                    select.push(
                        " AND what = 'call' AND EXISTS (SELECT 1 FROM audit AS of_job WHERE of_job.jid = audit.jid",
                    );
                    select
                        .push(" AND of_job.minions IN (SELECT digest FROM audit_minions WHERE ")
                        .push(position)
                        .push("(names, ");
                    select.push_bind(format!("\n{}\n", json!(minion))).push(") > 0))");
                }
                select.push(" ORDER BY id DESC LIMIT ").push_bind(limit as i64);
                select.build_query_scalar().persistent(false).fetch_all(pool).await
            })
        })
        .await?;
        Ok(rows.iter().map(|row| decode(row)).collect::<Result<_, _>>()?)
    }

    /// The approvals of those jobs, oldest first.
    pub async fn approvals(&self, jids: &[&Jid]) -> Result<Vec<AuditRecord>, DbError> {
        let rows: Vec<String> = in_time(async {
            read!(self.0, |pool| {
                let mut select = QueryBuilder::new("SELECT record FROM audit WHERE what = 'approved' AND jid IN (NULL");
                for jid in jids {
                    select.push(", ").push_bind(jid.as_str());
                }
                select.push(") ORDER BY id").build_query_scalar().persistent(false).fetch_all(pool).await
            })
        })
        .await?;
        Ok(rows.iter().map(|row| decode(row)).collect::<Result<_, _>>()?)
    }

    /// Removes a little of what is older, and tells whether there may be more.
    async fn forget(&self, before: Timestamp) -> Result<bool, DbError> {
        execute!(self.0, "DELETE FROM audit_minions WHERE used_at < $1", (before - DAY).micros())?;
        let delete = "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE id < $1 LIMIT 5000)";
        execute!(self.0, delete, EventId::before(before).to_string())
    }
}

#[async_trait]
impl Tap for Trail {
    async fn write(&self, records: &[Record]) -> Result<(), StoreError> {
        let own =
            records.iter().filter_map(|record| if let Record::Audit(own) = record { Some(own.clone()) } else { None });
        let Some(own) = Some(Vec::from_iter(own)).filter(|own| !own.is_empty()) else { return Ok(()) };
        self.add(own).await.map_err(|error| StoreError::Unavailable(format!("the audit trail: {error}")))
    }

    fn precedes_store(&self) -> bool {
        false
    }
}
