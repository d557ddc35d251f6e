//! Large sets of minions. Most calls to many minions are for the same few sets, so each is stored once.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;
use serde_json::json;
use sqlx::AssertSqlSafe;

use crate::{
    db::{Conditions, Db, DbError, FromRow, Row, sql, to_json},
    model::Timestamp,
    returner::text::key,
};

/// A set with more minions is large. Each minion of a smaller one gets a row for each call.
pub const MAX_SMALL_SET: usize = 16;
/// How far the stored time of a set's last use may lag.
const USE_PRECISION: Duration = Duration::from_secs(24 * 3600);
/// How long after this process has stored a set it takes the set for stored.
const KNOWN_FOR: Duration = Duration::from_secs(60);
const MAX_KNOWN: usize = 1024;
const READ_AT_ONCE: usize = 50;
const REMOVED_AT_ONCE: usize = 100;

/// Sets to store, by their digest.
#[derive(Default)]
pub struct NewSets {
    sets: BTreeMap<String, NewSet>,
}

struct NewSet {
    names: String,
    /// Calls are searched by its minions, so each gets a row in `audit_members`.
    is_target: bool,
}

/// A name as JSON on a line of its own, so that a search for one cannot match a part of another.
fn line_of(minion: &str) -> String {
    format!("\n{}\n", json!(minion))
}

/// A minion in `audit_targets` and `audit_members`. Its quotes tell it from a digest.
pub fn target_of(minion: &str) -> String {
    key(&json!(minion).to_string()).into_owned()
}

pub fn minions_in(names: &str) -> Vec<String> {
    names.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn members_of(names: &str) -> Result<String, DbError> {
    to_json(&Vec::from_iter(names.lines().filter(|line| !line.is_empty()).map(key)))
}

impl NewSets {
    /// Gives the set's digest.
    pub fn add(&mut self, mut minions: Vec<String>, is_target: bool) -> String {
        minions.sort_unstable();
        minions.dedup();
        let names: String = minions.iter().map(|name| line_of(name)).collect();
        let digest = BASE64.encode(digest(&SHA256, names.as_bytes()));
        self.sets.entry(digest.clone()).or_insert(NewSet { names, is_target }).is_target |= is_target;
        digest
    }
}

struct SetRow {
    digest: String,
    names: String,
    has_members: bool,
}

impl FromRow for SetRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { digest: row.get("digest")?, names: row.get("names")?, has_members: row.get("has_members")? })
    }
}

pub struct Sets {
    db: Db,
    /// When this process last stored each set, by its digest and whether it was a target.
    known: Mutex<HashMap<(String, bool), Instant>>,
}

impl Sets {
    pub fn new(db: Db) -> Self {
        Self { db, known: Mutex::default() }
    }

    /// A set that was stored a moment ago costs no statement.
    pub async fn store(&self, NewSets { sets }: NewSets) -> Result<(), DbError> {
        for (digest, set) in sets {
            let known = (digest, set.is_target);
            if self.known.lock().get(&known).is_none_or(|stored_at| stored_at.elapsed() >= KNOWN_FOR) {
                self.store_one(&known.0, &set).await?;
                let mut all = self.known.lock();
                if all.len() >= MAX_KNOWN {
                    all.clear();
                }
                all.insert(known, Instant::now());
            }
        }
        Ok(())
    }

    async fn store_one(&self, digest: &str, set: &NewSet) -> Result<(), DbError> {
        let now = Timestamp::now();
        // The time must stay precise enough for as long as the set is then taken for stored.
        let recent = now - USE_PRECISION + KNOWN_FOR;
        let select = sql("SELECT has_members FROM audit_minions WHERE digest = $1 AND used_at >= $2").bind(digest);
        let has_members: Option<bool> = select.bind(recent).optional(&self.db).await?;
        if has_members.is_some_and(|has_members| has_members || !set.is_target) {
            return Ok(());
        }
        let mut transaction = self.db.begin().await?;
        let upsert = sql("INSERT INTO audit_minions (digest, names, used_at) VALUES ($1, $2, $3)
                          ON CONFLICT (digest) DO UPDATE SET used_at = excluded.used_at RETURNING has_members");
        let has_members: bool = upsert.bind(digest).bind(&set.names).bind(now).one(&mut transaction).await?;
        if set.is_target && !has_members {
            let names = self.db.dialect("jsonb_array_elements_text($1::jsonb)", "json_each($1)");
            let insert =
                sql(AssertSqlSafe(format!("INSERT INTO audit_members (minion, digest) SELECT value, $2 FROM {names}")));
            insert.bind(members_of(&set.names)?).bind(digest).untimed().execute(&mut transaction).await?;
            sql("UPDATE audit_minions SET has_members = TRUE WHERE digest = $1")
                .bind(digest)
                .execute(&mut transaction)
                .await?;
        }
        transaction.commit().await
    }

    /// All that a call for this minion may have as its target.
    pub async fn targets_of(&self, minion: &str) -> Result<Vec<String>, DbError> {
        let select = sql("SELECT digest FROM audit_members WHERE minion = $1").bind(target_of(minion));
        let mut targets = self.db.search(select).await?;
        targets.push(target_of(minion));
        Ok(targets)
    }

    /// Those of the sets that the minion is in.
    pub async fn with(&self, minion: &str, digests: &[&String]) -> Result<Vec<String>, DbError> {
        if digests.is_empty() {
            return Ok(Vec::new());
        }
        let mut conditions = Conditions::default();
        let digests = self.db.in_texts(&conditions.bind(to_json(&digests)?));
        let line = conditions.bind(line_of(minion));
        conditions.and(&format!("digest {digests} AND {}(names, {line}) > 0", self.db.dialect("strpos", "instr")));
        self.db.search(conditions.query(|all| format!("SELECT digest FROM audit_minions WHERE {all}"))).await
    }

    /// The names of each of those sets that is stored, for about `most` bytes from the first on. The rest are `None`.
    pub async fn names(
        &self,
        digests: impl Iterator<Item = &String>,
        most: usize,
    ) -> Result<HashMap<String, Option<String>>, DbError> {
        let digests = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(digests));
        let mut sets = HashMap::new();
        let mut bytes = 0;
        for some in digests.chunks(READ_AT_ONCE) {
            if bytes >= most {
                sets.extend(some.iter().map(|digest| ((*digest).clone(), None)));
                continue;
            }
            let select =
                sql(AssertSqlSafe(format!("SELECT * FROM audit_minions WHERE digest {}", self.db.in_texts("$1"))));
            for set in select.bind(to_json(&some)?).keep_plan(false).all::<SetRow>(&self.db).await? {
                bytes += set.names.len();
                sets.insert(set.digest, Some(set.names));
            }
        }
        Ok(sets)
    }

    /// Removes a few that no record since `before` uses, and tells whether there may be more.
    pub async fn forget(&self, before: Timestamp) -> Result<bool, DbError> {
        let mut transaction = self.db.begin().await?;
        let delete = sql("DELETE FROM audit_minions WHERE used_at < $1
                          AND digest IN (SELECT digest FROM audit_minions WHERE used_at < $1 LIMIT $2) RETURNING *");
        let old: Vec<SetRow> = delete.bind(before - USE_PRECISION).bind(REMOVED_AT_ONCE).all(&mut transaction).await?;
        for set in old.iter().filter(|set| set.has_members) {
            let delete = format!("DELETE FROM audit_members WHERE minion {} AND digest = $2", self.db.in_texts("$1"));
            let delete = sql(AssertSqlSafe(delete)).bind(members_of(&set.names)?).bind(&set.digest).keep_plan(false);
            delete.untimed().execute(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(old.len() == REMOVED_AT_ONCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_set_that_was_just_stored_costs_no_statement() {
        let folder = tempfile::tempdir().unwrap();
        let sets = Sets::new(Db::open(None, folder.path()).await.unwrap());
        let store = async |minion: &str| {
            let mut new = NewSets::default();
            new.add(vec![minion.to_owned()], true);
            sets.store(new).await
        };
        store("web1").await.unwrap();
        sets.db.clone().close().await;
        assert!(store("web1").await.is_ok() && store("web2").await.is_err());
    }
}
