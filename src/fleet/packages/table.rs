//! The tables `minion_packages` and `package_lists`. A minion's row has its latest list, and the changes since then.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use crate::{
    db::{Db, DbError, FromRow, Row, Topic, Transaction, sql, to_json},
    fleet::index::is_fit_id,
    model::{Findings, Json, MasterName, Timestamp},
    returner::text::fingerprint,
    salt::packages::MAX_PACKAGES,
};

/// What one return has told.
pub struct Update {
    master: MasterName,
    minion: String,
    at: Timestamp,
    /// With its digest.
    list: Option<(String, Json)>,
    edits: BTreeMap<String, String>,
}

impl Update {
    pub fn of(findings: &Findings) -> Option<Self> {
        let Findings { master, minion, at, package_list, package_edits, .. } = findings;
        let is_news = package_list.is_some() || !package_edits.is_empty();
        (is_news && is_fit_id(minion)).then(|| Self {
            master: master.clone(),
            minion: minion.clone(),
            at: *at,
            list: package_list.as_ref().map(|list| (fingerprint(list.text().as_bytes()), list.clone())),
            edits: package_edits.clone(),
        })
    }
}

/// Its JSON form is stored.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Edit {
    pub versions: String,
    at: Timestamp,
}

pub struct MinionRow {
    pub serial: i64,
    pub master: MasterName,
    pub minion: String,
    pub listed_at: Option<Timestamp>,
    pub list: Option<String>,
    pub edits: BTreeMap<String, Edit>,
}

impl FromRow for MinionRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            serial: row.get("serial")?,
            master: row.get("master")?,
            minion: row.get("minion")?,
            listed_at: row.get("listed_at")?,
            list: row.get("list")?,
            edits: row.json("edits")?,
        })
    }
}

impl MinionRow {
    /// Updates may come twice, and in any order: what is later stands.
    fn merge(&mut self, update: &Update) {
        if let Some((digest, _)) = update.list.as_ref().filter(|_| Some(update.at) > self.listed_at) {
            self.list = Some(digest.clone());
            self.listed_at = Some(update.at);
            self.edits.retain(|_, edit| edit.at >= update.at);
        }
        for (name, versions) in update.edits.iter().filter(|_| Some(update.at) >= self.listed_at) {
            if self.edits.get(name).map_or(self.edits.len() < MAX_PACKAGES, |known| known.at <= update.at) {
                self.edits.insert(name.clone(), Edit { versions: versions.clone(), at: update.at });
            }
        }
    }
}

struct ListRow {
    digest: String,
    packages: String,
}

impl FromRow for ListRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { digest: row.get("digest")?, packages: row.get("packages")? })
    }
}

pub struct PackageTable<'a> {
    pub db: &'a Db,
}

impl PackageTable<'_> {
    /// Takes `count` serials, and gives the last. The counter's row keeps other writers out until the commit.
    async fn begin(&self, count: usize) -> Result<(Transaction, i64), DbError> {
        let mut transaction = self.db.begin().await?;
        let take = sql("UPDATE minion_packages_serial SET last = last + $1 RETURNING last").bind(count);
        let last = take.one(&mut transaction).await?;
        Ok((transaction, last))
    }

    pub async fn write(&self, updates: &[Update]) -> Result<(), DbError> {
        let mut by_master = BTreeMap::<_, Vec<_>>::new();
        updates.iter().for_each(|update| by_master.entry(&update.master).or_default().push(update));
        for (master, updates) in by_master {
            self.write_on(master, &updates).await?;
        }
        Ok(())
    }

    async fn write_on(&self, master: &MasterName, updates: &[&Update]) -> Result<(), DbError> {
        let minions = BTreeSet::from_iter(updates.iter().map(|update| &update.minion));
        let (mut transaction, last) = self.begin(minions.len()).await?;
        let select = format!("SELECT * FROM minion_packages WHERE master = $2 AND minion {}", self.db.in_texts("$1"));
        let select = sql(AssertSqlSafe(select)).bind(to_json(&minions)?).bind(master).keep_plan(false);
        let stored: Vec<MinionRow> = select.all(&mut transaction).await?;
        let earlier_lists = Vec::from_iter(stored.iter().filter_map(|row| row.list.clone()));
        let mut rows = HashMap::<_, _>::from_iter(stored.into_iter().map(|row| (row.minion.clone(), row)));
        for update in updates {
            let new = || MinionRow {
                serial: 0,
                master: master.clone(),
                minion: update.minion.clone(),
                listed_at: None,
                list: None,
                edits: BTreeMap::new(),
            };
            rows.entry(update.minion.clone()).or_insert_with(new).merge(update);
        }

        let used = BTreeSet::from_iter(rows.values().filter_map(|row| row.list.as_ref()));
        let lists =
            updates.iter().filter_map(|update| update.list.as_ref()).filter(|(digest, _)| used.contains(digest));
        self.add_lists(&mut transaction, lists.map(|(digest, list)| (digest.as_str(), list.text())).collect()).await?;
        let mut values = Vec::new();
        for (row, serial) in rows.values().zip(last + 1 - rows.len() as i64..) {
            values.push((&row.minion, serial, row.listed_at.map(Timestamp::micros), &row.list, to_json(&row.edits)?));
        }
        let upsert = format!(
            "INSERT INTO minion_packages (master, minion, serial, listed_at, list, edits)
             SELECT $2, value ->> 0, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT), value ->> 3, value ->> 4
             FROM {} WHERE TRUE ON CONFLICT (master, minion) DO UPDATE
             SET serial = excluded.serial, listed_at = excluded.listed_at, list = excluded.list, edits = excluded.edits",
            self.db.items("$1")
        );
        sql(AssertSqlSafe(upsert)).bind(to_json(&values)?).bind(master).execute(&mut transaction).await?;
        self.remove_lists(&mut transaction, &earlier_lists).await?;
        transaction.notify(Topic::Packages);
        transaction.commit().await
    }

    async fn add_lists(&self, transaction: &mut Transaction, mut lists: BTreeMap<&str, &str>) -> Result<(), DbError> {
        let select =
            sql(AssertSqlSafe(format!("SELECT digest FROM package_lists WHERE digest {}", self.db.in_texts("$1"))));
        for known in select
            .bind(to_json(&Vec::from_iter(lists.keys()))?)
            .keep_plan(false)
            .all::<String>(&mut *transaction)
            .await?
        {
            lists.remove(known.as_str());
        }
        for (digest, packages) in lists {
            let insert =
                sql("INSERT INTO package_lists (digest, packages) VALUES ($1, $2)").bind(digest).bind(packages);
            insert.execute(&mut *transaction).await?;
        }
        Ok(())
    }

    /// Those of them that no minion has any more.
    async fn remove_lists(&self, transaction: &mut Transaction, digests: &[String]) -> Result<(), DbError> {
        let delete = format!(
            "DELETE FROM package_lists WHERE digest {} AND (SELECT min(list) FROM minion_packages WHERE list = digest) IS NULL",
            self.db.in_texts("$1")
        );
        sql(AssertSqlSafe(delete)).bind(to_json(&digests)?).keep_plan(false).execute(transaction).await.map(drop)
    }

    pub async fn remove(&self, master: &str, minion: &str) -> Result<(), DbError> {
        let (mut transaction, _) = self.begin(0).await?;
        let delete = sql("DELETE FROM minion_packages WHERE master = $1 AND minion = $2 RETURNING list");
        let lists: Vec<Option<String>> = delete.bind(master).bind(minion).all(&mut transaction).await?;
        self.remove_lists(&mut transaction, &Vec::from_iter(lists.into_iter().flatten())).await?;
        transaction.commit().await
    }

    /// The next rows that were written after `serial`.
    pub async fn after(&self, serial: i64, limit: usize) -> Result<Vec<MinionRow>, DbError> {
        sql("SELECT * FROM minion_packages WHERE serial > $1 ORDER BY serial LIMIT $2")
            .bind(serial)
            .bind(limit)
            .all(self.db)
            .await
    }

    /// As JSON, by their digests.
    pub async fn lists(&self, digests: BTreeSet<&String>) -> Result<HashMap<String, String>, DbError> {
        if digests.is_empty() {
            return Ok(HashMap::new());
        }
        let select = sql(AssertSqlSafe(format!("SELECT * FROM package_lists WHERE digest {}", self.db.in_texts("$1"))));
        let rows: Vec<ListRow> = select.bind(to_json(&digests)?).keep_plan(false).all(self.db).await?;
        Ok(rows.into_iter().map(|row| (row.digest, row.packages)).collect())
    }
}
