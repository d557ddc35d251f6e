//! The table `job_texts`, which finds jobs by their arguments and metadata. It is in the SQL database whichever store
//! has the jobs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use sqlx::AssertSqlSafe;

use super::wanted::{Wanted, text_of};
use crate::{
    db::{Conditions, Conversion, Db, DbError, Insert, sql, to_json},
    model::{Jid, Timestamp},
    returner::{Record, Returner, Spooled, StoreError, Tap, sweep_period},
    tasks::{Periodic, Tasks},
};

/// While it runs, the jobs of an earlier release may lack their texts, their changes and their audit outcomes.
pub const ANSWERS_IN_JOBS: Conversion = Conversion("answers in jobs");

const MAX_TEXT_BYTES: usize = 4 << 10;
/// The index of trigrams has no order, so it is slow for a text that many jobs have. Such a text is found sooner by
/// reading the newest rows, which goes on for as long as this many of them have a few matches.
const WINDOW: usize = 4_000;
const FEW_MATCHES: usize = 3;
/// More trigrams of one text hardly narrow a search.
const MAX_TRIGRAMS: usize = 32;
/// This many of the newest rows show which trigrams are common.
const SAMPLE: usize = 64;
const REMOVED_AT_ONCE: usize = 1_000;

pub struct TextIndex {
    db: Db,
}

/// Jobs that may be wanted, newest first.
pub(super) struct Candidates {
    pub jids: Vec<Jid>,
    /// The search goes on below this. `None` at the end.
    pub next: Option<Jid>,
}

impl TextIndex {
    pub fn new(db: Db) -> Self {
        Self { db }
    }

    pub(super) async fn is_complete(&self) -> Result<bool, DbError> {
        Ok(ANSWERS_IN_JOBS.position(&self.db).await?.is_none())
    }

    pub(super) async fn find(
        &self,
        wanted: &Wanted,
        before: Option<&Jid>,
        since: Option<&Jid>,
        limit: usize,
    ) -> Result<Candidates, DbError> {
        let mut conditions = Conditions::default();
        conditions.compare("jid <", before.map(Jid::to_string));
        conditions.compare("jid >=", since.map(Jid::to_string));
        let last_of_window =
            |range: &str| format!("SELECT jid FROM job_texts WHERE {range} ORDER BY jid DESC LIMIT 1 OFFSET {WINDOW}");
        let edge: Option<Jid> = self.db.search(conditions.clone().query(last_of_window)).await?.pop();

        let needles = wanted.needles();
        let position = self.db.dialect("strpos", "instr");
        let has_all =
            Vec::from_iter(needles.iter().map(|own| format!("{position}(text, {}) > 0", conditions.bind(own.clone()))));
        conditions.and(&format!("(is_cut OR ({}))", has_all.join(" AND ")));
        let mut window = conditions.clone();
        window.compare("jid >=", edge.as_ref().map(Jid::to_string));
        let newest = |all: &str| format!("SELECT jid FROM job_texts WHERE {all} ORDER BY jid DESC LIMIT {limit}");
        let mut jids: Vec<Jid> = self.db.search(window.query(newest)).await?;
        let mut next = edge;
        let trigrams = trigrams_of(&needles);
        if next.is_some() && jids.len() < FEW_MATCHES && !trigrams.is_empty() {
            let select = self.by_trigrams(&self.rarest(trigrams).await?, &mut conditions);
            // For a plain `UNION`, SQLite would read the whole index of jids to get its rows in order.
            let indexed = |all: &str| {
                format!(
                    "WITH found AS MATERIALIZED (
                         {select} AND NOT is_cut UNION ALL SELECT jid, is_cut, text FROM job_texts WHERE is_cut)
                     SELECT jid FROM found WHERE {all} ORDER BY jid DESC LIMIT {limit}"
                )
            };
            jids = self.db.search(conditions.query(indexed)).await?;
            next = None;
        }
        Ok(Candidates { next: jids.get(limit - 1).cloned().or(next), jids })
    }

    /// A trigram that many rows have narrows nothing, and reading its list is most of a search's time.
    async fn rarest(&self, mut trigrams: Vec<String>) -> Result<Vec<String>, DbError> {
        let newest = sql("SELECT text FROM job_texts ORDER BY jid DESC LIMIT $1").bind(SAMPLE);
        let sample: Vec<String> = self.db.search(newest).await?;
        let is_rare = |trigram: &String| sample.iter().filter(|text| text.contains(trigram)).count() <= SAMPLE / 16;
        if trigrams.iter().any(is_rare) {
            trigrams.retain(is_rare);
        }
        Ok(trigrams)
    }

    /// The rows that have all those trigrams.
    fn by_trigrams(&self, trigrams: &[String], conditions: &mut Conditions) -> String {
        let quoted = Vec::from_iter(trigrams.iter().map(|own| format!("\"{}\"", own.replace('"', "\"\""))));
        // As the function `trigrams` has them on Postgres.
        let numbers = trigrams.iter().flat_map(|own| own.as_bytes().windows(3));
        let numbers =
            Vec::from_iter(numbers.map(|bytes| u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]).to_string()));
        let wanted = conditions.bind(self.db.dialect(format!("{{{}}}", numbers.join(",")), quoted.join(" AND ")));
        let condition = self.db.dialect(
            format!("trigrams(text) @> {wanted}::INTEGER[]"),
            format!("id IN (SELECT rowid FROM job_trigrams WHERE job_trigrams MATCH {wanted})"),
        );
        format!("SELECT jid, is_cut, text FROM job_texts WHERE {condition}")
    }

    pub async fn remove(&self, jids: &[Jid]) -> Result<(), DbError> {
        let delete = sql(AssertSqlSafe(format!("DELETE FROM job_texts WHERE jid {}", self.db.in_texts("$1"))));
        delete.bind(to_json(&jids)?).keep_plan(false).execute(&self.db).await.map(drop)
    }

    /// Removes the rows of jobs that are gone.
    pub(super) fn retain(self: &Arc<Self>, store: Arc<Spooled>, keep: Duration, tasks: &Tasks) {
        let step = move |(index, store): (Arc<Self>, Arc<Spooled>)| async move {
            index.remove_old(&store, Timestamp::now() - keep).await
        };
        Periodic::new("old_job_texts", sweep_period(keep)).spawn_sweep(tasks, (self.clone(), store), step);
    }

    async fn remove_old(&self, store: &Spooled, before: Timestamp) -> Result<bool, StoreError> {
        let mut after = String::new();
        loop {
            let select = sql("SELECT jid FROM job_texts WHERE jid > $1 AND jid < $2 ORDER BY jid LIMIT $3").bind(after);
            let mut old: Vec<Jid> =
                select.bind(Jid::at(before).to_string()).bind(REMOVED_AT_ONCE).all(&self.db).await?;
            // A job that is still in the spool would seem gone.
            let Some(last) = old.last().filter(|_| store.health().backlog_bytes == 0) else { return Ok(false) };
            after = last.to_string();
            let kept = BTreeSet::from_iter(store.summaries(&old).await?.into_iter().map(|job| job.load.jid.clone()));
            old.retain(|jid| !kept.contains(jid));
            if !old.is_empty() {
                return Ok(self.remove(&old).await.map(|()| true)?);
            }
        }
    }
}

/// A needle of fewer than three characters has none.
fn trigrams_of(needles: &[String]) -> Vec<String> {
    let mut trigrams = BTreeSet::new();
    for needle in needles {
        let chars = Vec::from_iter(needle.chars());
        let step = chars.len().div_ceil(MAX_TRIGRAMS).max(1);
        trigrams.extend(chars.windows(3).step_by(step).map(String::from_iter));
    }
    Vec::from_iter(trigrams)
}

#[async_trait]
impl Tap for TextIndex {
    async fn write(&self, records: &[Record]) -> Result<Vec<Insert>, StoreError> {
        let mut loads = Vec::from_iter(records.iter().filter_map(|record| match record {
            Record::Load(load) => Some(load),
            _ => None,
        }));
        // As in the store, the best informed load stands, and else the first.
        loads.sort_by_key(|load| std::cmp::Reverse(load.authority));
        let mut rows = BTreeMap::new();
        for load in loads {
            let mut text = text_of(load);
            let is_cut = text.len() > MAX_TEXT_BYTES;
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            if !text.is_empty() {
                rows.entry(&load.jid).or_insert((&load.jid, load.authority as u8, u8::from(is_cut), text));
            }
        }
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let insert = format!(
            "INSERT INTO job_texts (jid, authority, is_cut, text)
             SELECT value ->> 0, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT) = 1, value ->> 3 FROM {} WHERE TRUE
             ON CONFLICT (jid) DO UPDATE SET authority = excluded.authority, is_cut = excluded.is_cut, text = excluded.text
             WHERE excluded.authority > job_texts.authority",
            self.db.items("$1")
        );
        Ok(vec![Insert::new(&self.db, AssertSqlSafe(insert), to_json(&Vec::from_iter(rows.values()))?)])
    }
}
