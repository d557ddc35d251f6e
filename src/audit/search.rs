//! Finds records, and puts each call together from those of its job.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use serde::Deserialize;

use super::{rows::column, trail::Trail, upgrade::TARGETS};
use crate::{
    db::{Conditions, DbError, FromRow, Row, to_json},
    model::{AuditRecord, CallOutcome, EventId, Jid, ResultStatus, Timestamp, User},
};

/// How long a search by minion waits for an earlier release's records to be indexed.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(5);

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

pub struct Entry {
    pub record: AuditRecord,
    /// The rest is of a call.
    pub approved_by: Vec<User>,
    /// If it had to wait. Its record's time is then that of its start.
    pub asked_at: Option<Timestamp>,
    /// `None` until its job has ended.
    pub outcome: Option<CallOutcome>,
    /// Of the filter's minion.
    pub result: Option<ResultStatus>,
}

/// A record that passes the filter. One that was found by its minion has yet to be read.
struct Found {
    id: EventId,
    jid: Option<Jid>,
    record: Option<AuditRecord>,
}

impl FromRow for Found {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let id = row.get::<String>("id")?.parse().map_err(|error| DbError::Undecodable(format!("id: {error}")))?;
        Ok(Self { id, jid: row.get("jid")?, record: row.json("record")? })
    }
}

impl Found {
    fn job_of_call(&self) -> Option<&Jid> {
        self.jid.as_ref().filter(|_| self.record.as_ref().is_none_or(|record| record.what == AuditRecord::CALL))
    }
}

impl Filter {
    fn time_range(&self) -> Conditions {
        let mut conditions = Conditions::default();
        let before = self.before.into_iter().chain(self.until.map(EventId::before)).min();
        conditions.compare("id <", before.map(|id| id.to_string()));
        conditions.compare("id >=", self.since.map(|since| EventId::before(since).to_string()));
        conditions
    }

    /// Each way to read `user`: a name, with its eauth if that is given.
    fn users(&self) -> Vec<(String, Option<String>)> {
        let Some(user) = &self.user else { return Vec::new() };
        let qualified = user.split_once(':').map(|(eauth, name)| (column(name), Some(column(eauth))));
        [(column(user), None)].into_iter().chain(qualified).collect()
    }

    fn is_by_its_user(&self, record: &AuditRecord) -> bool {
        let is_meant =
            |wanted: &String| record.user.as_ref().is_some_and(|own| own.name == *wanted || own.to_string() == *wanted);
        self.user.as_ref().is_none_or(is_meant)
    }
}

impl Trail {
    /// Newest first. A call that had to wait stands at the time of its start.
    pub async fn page(&self, filter: &Filter, limit: usize) -> Result<Vec<Entry>, DbError> {
        let mut filter = filter.clone();
        let targets = match &filter.minion {
            Some(_) if filter.what.as_ref().is_some_and(|what| what != AuditRecord::CALL) => return Ok(Vec::new()),
            Some(minion) => Some(self.targets_of(minion).await?),
            None => None,
        };
        let mut entries = Vec::new();
        let mut listed = HashSet::new();
        loop {
            let found = match &targets {
                Some(targets) => self.find_by_targets(&filter, targets, limit).await?,
                None => self.find(&filter, limit).await?,
            };
            filter.before = found.get(limit - 1).map(|last| last.id);
            let page = self.entries(found, filter.minion.as_deref()).await?.into_iter();
            // A call may have named a minion twice.
            entries.extend(page.filter(|Entry { record, .. }| {
                targets.is_none() || (filter.is_by_its_user(record) && listed.insert(record.jid.clone()))
            }));
            if entries.len() >= limit || filter.before.is_none() {
                entries.truncate(limit);
                return Ok(entries);
            }
        }
    }

    async fn targets_of(&self, minion: &str) -> Result<Vec<String>, DbError> {
        let began = Instant::now();
        while TARGETS.position(&self.db).await?.is_some() {
            if began.elapsed() > UPGRADE_PATIENCE {
                return Err(DbError::Converting("the audit trail is still being indexed by minion"));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.sets.targets_of(minion).await
    }

    async fn find(&self, filter: &Filter, limit: usize) -> Result<Vec<Found>, DbError> {
        let mut conditions = filter.time_range();
        conditions.and("what <> 'more minions'");
        conditions.compare("what =", filter.what.as_deref().map(column));
        conditions.compare("jid =", filter.jid.as_ref().map(Jid::to_string));
        let is_no_call = filter.what.as_ref().is_some_and(|what| what != AuditRecord::CALL);
        if is_no_call {
            conditions.and("what <> 'call'");
        }
        // SQLite has no statistics, and would as soon read all calls to find one user's.
        let index = match () {
            () if filter.jid.is_some() => "INDEXED BY audit_by_job",
            () if filter.user.is_some() && is_no_call => "INDEXED BY audit_by_user_and_what",
            () if filter.user.is_some() => "INDEXED BY audit_by_user",
            () => "",
        };
        let index = self.db.dialect("", index);
        let select =
            |all: &str| format!("SELECT id, jid, record FROM audit {index} WHERE {all} ORDER BY id DESC LIMIT {limit}");
        if filter.user.is_none() {
            return self.db.search(conditions.query(select)).await;
        }
        let mut found = Vec::<Found>::new();
        for (name, eauth) in filter.users() {
            let mut conditions = conditions.clone();
            conditions.compare("username =", Some(name));
            conditions.compare("eauth =", eauth);
            found.extend(self.db.search(conditions.query(select)).await?);
        }
        found.sort_unstable_by_key(|own| std::cmp::Reverse(own.id));
        found.truncate(limit);
        Ok(found)
    }

    async fn find_by_targets(&self, filter: &Filter, targets: &[String], limit: usize) -> Result<Vec<Found>, DbError> {
        let mut conditions = filter.time_range();
        if filter.user.is_some() {
            let names = conditions.bind(to_json(&Vec::from_iter(filter.users().into_iter().map(|(name, _)| name)))?);
            conditions.and(&format!("username {}", self.db.in_texts(&names)));
        }
        if let Some(jid) = &filter.jid {
            let select = crate::db::sql("SELECT id FROM audit WHERE jid = $1").bind(jid);
            let ids = conditions.bind(to_json(&select.all::<String>(&self.db).await?)?);
            conditions.and(&format!("id {}", self.db.in_texts(&ids)));
        }
        let targets = conditions.bind(to_json(&targets)?);
        let newest = format!("ORDER BY id DESC LIMIT {limit}");
        let columns = "id, jid, CAST(NULL AS TEXT) AS record";
        // Both read only the newest rows of each target.
        let select = |all: &str| {
            self.db.dialect(
                format!(
                    "SELECT found.* FROM jsonb_array_elements_text({targets}::jsonb), LATERAL (
                         SELECT {columns} FROM audit_targets WHERE target = value AND {all} {newest}) AS found {newest}"
                ),
                format!(
                    "SELECT {columns} FROM audit_targets INDEXED BY sqlite_autoindex_audit_targets_1
                     WHERE target {} AND {all} {newest}",
                    self.db.in_texts(&targets)
                ),
            )
        };
        self.db.search(conditions.query(select)).await
    }

    /// Leaves out the request of a call that has started since.
    async fn entries(&self, found: Vec<Found>, minion: Option<&str>) -> Result<Vec<Entry>, DbError> {
        let of_jobs = self.of_jobs(found.iter().filter_map(Found::job_of_call).collect()).await?;
        let sets = of_jobs
            .values()
            .flat_map(|job| &job.outcomes)
            .flat_map(|own| &own.results)
            .filter_map(|own| own.set.as_ref());
        let own_sets = match minion {
            Some(minion) => self.sets.with(minion, &Vec::from_iter(BTreeSet::from_iter(sets))).await?,
            None => Vec::new(),
        };
        let entry = |found: Found| {
            let Some(job) = found.job_of_call().and_then(|jid| of_jobs.get(jid)) else {
                return Some(Entry {
                    record: found.record?,
                    approved_by: Vec::new(),
                    asked_at: None,
                    outcome: None,
                    result: None,
                });
            };
            let request = job.calls.first()?;
            let start = job.calls.last().filter(|_| job.calls.len() > 1);
            if start.is_some_and(|start| start.id > found.id) {
                return None;
            }
            let result_in = |own: &CallOutcome| own.result_of(minion?, |set| own_sets.iter().any(|own| own == set));
            Some(Entry {
                record: AuditRecord { id: found.id, arguments: job.arguments.clone(), ..request.clone() },
                approved_by: job.approved_by.clone(),
                asked_at: start.map(|_| request.id.time),
                outcome: job.outcomes.last().cloned(),
                result: job.outcomes.iter().rev().find_map(result_in),
            })
        };
        Ok(found.into_iter().filter_map(entry).collect())
    }

    async fn of_jobs(&self, jids: BTreeSet<&Jid>) -> Result<HashMap<Jid, JobRecords>, DbError> {
        let mut jobs = HashMap::<_, JobRecords>::new();
        if jids.is_empty() {
            return Ok(jobs);
        }
        let mut conditions = Conditions::default();
        let jids = self.db.in_texts(&conditions.bind(to_json(&jids)?));
        let index = self.db.dialect("", "INDEXED BY audit_by_job");
        let select = conditions.query(|_| {
            format!(
                "SELECT id, jid, record FROM audit {index} WHERE jid {jids} AND what || '' IN ('call', 'approved')
                 UNION ALL SELECT id, jid, outcome FROM audit_outcomes WHERE jid {jids}"
            )
        });
        let mut rows: Vec<Found> = self.db.search(select).await?;
        rows.sort_unstable_by_key(|row| row.id);
        for (jid, record) in rows.into_iter().filter_map(|row| row.jid.zip(row.record)) {
            jobs.entry(jid).or_default().add(record);
        }
        jobs.values_mut().for_each(|job| job.outcomes.sort_by_key(|outcome| outcome.answered));
        Ok(jobs)
    }
}

/// What the trail has of one job, oldest first.
#[derive(Default)]
struct JobRecords {
    /// Its request, and its start if it had to wait.
    calls: Vec<AuditRecord>,
    approved_by: Vec<User>,
    outcomes: Vec<CallOutcome>,
    arguments: Option<crate::model::Arguments>,
}

impl JobRecords {
    fn add(&mut self, mut record: AuditRecord) {
        self.arguments = self.arguments.take().or(record.arguments.take());
        match record.what.as_str() {
            AuditRecord::CALL => self.calls.push(record),
            AuditRecord::OUTCOME => self.outcomes.extend(CallOutcome::deserialize(&record.detail)),
            _ => self.approved_by.extend(record.user),
        }
    }
}
