//! Finds the changes that pass a filter, and that a viewer may see.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use super::{
    change::ChangeKind,
    found::FoundChange,
    part::Part,
    table::{FILE, GRAIN, outcome_column},
};
use crate::{
    db::{Conditions, Db, DbError, FromRow, Row, to_json},
    fleet::{
        state::Fleet,
        view::{Cover, Filter},
    },
    identity::Principal,
    jobs::{ANSWERS_IN_JOBS, JobError},
    model::{ChangeOutcome, EventId, MasterName, Timestamp},
    returner::text::{escape, key, unescape},
    salt::Pattern,
    tasks::Offload,
};

const ROWS_AT_ONCE: usize = 250;
/// A page ends early once it has this much.
const PAGE_BYTES: usize = 4 << 20;
/// An SLS has about this many times the changes that a name or a minion has.
const SLS_WEIGHT: usize = 20;
/// And all grains together about this many times.
const GRAIN_WEIGHT: usize = 50;

static MATCHING: Offload = Offload::new(2);

/// Every field that is set must hold.
#[derive(Clone, Default)]
pub struct ChangeFilter {
    /// A page's cursor.
    pub before: Option<EventId>,
    /// These three are globs. A name also finds the state of a whole folder that has changed such a file.
    pub minion: Option<String>,
    pub name: Option<String>,
    pub sls: Option<String>,
    pub kind: Option<ChangeKind>,
    pub outcome: Option<ChangeOutcome>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub master: Option<MasterName>,
}

struct NameRow {
    name: String,
    whole: String,
}

impl FromRow for NameRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { name: row.get("name")?, whole: unescape(row.get("whole")?) })
    }
}

/// Whose grains a viewer may see.
#[derive(Default)]
struct GrainScope {
    /// Of all minions on these.
    masters: Vec<MasterName>,
    minions: HashSet<(MasterName, String)>,
}

/// A search that gives one page after the other.
pub struct ChangeSearch {
    db: Db,
    viewer: Principal,
    grains: GrainScope,
    parts: Vec<Part>,
    /// Where the next page begins. After a page, `None` says that there is no other.
    pub before: Option<EventId>,
    /// The changes in an earlier release's jobs are still being read, so some may be missing.
    pub is_incomplete: bool,
}

impl Fleet {
    pub async fn search_changes(
        self: &Arc<Self>,
        viewer: &Principal,
        filter: ChangeFilter,
    ) -> Result<ChangeSearch, JobError> {
        let db = &self.db;
        let grains = self.grain_scope(viewer, filter.master.clone()).await?;
        // So that a caller finds the changes of their own job.
        self.jobs.history.store().await?;
        self.push().await?;
        let mut search = ChangeSearch {
            db: db.clone(),
            viewer: viewer.clone(),
            grains,
            parts: Vec::new(),
            before: filter.before,
            is_incomplete: ANSWERS_IN_JOBS.position(db).await?.is_some(),
        };
        let Some(common) = self.part_of(&filter).await? else { return Ok(search) };
        let by_name = self.narrowed(common.clone(), "name", filter.name.as_deref()).await?;
        if filter.kind != Some(ChangeKind::Grain) {
            for part in by_name.clone().into_iter().chain(self.by_files(common, filter.name.as_deref()).await?) {
                search.parts.extend(self.parts_for_states(viewer, &filter, part)?);
            }
        }
        if let Some(part) = by_name
            && filter.kind != Some(ChangeKind::State)
            && filter.outcome.is_none()
            && filter.sls.is_none()
        {
            search.parts.extend(search.grains.parts(db, part)?);
        }
        Ok(search)
    }

    /// All of the filter that holds for any kind of change, but its name. `None` if a glob matches nothing.
    async fn part_of(&self, filter: &ChangeFilter) -> Result<Option<Part>, DbError> {
        let mut part = Part { since: filter.since, until: filter.until, ..Part::default() };
        if let Some(master) = &filter.master {
            part.among(&self.db, "master", &[&**master], usize::MAX)?;
        }
        match self.narrowed(part, "minion", filter.minion.as_deref()).await? {
            Some(part) => self.narrowed(part, "sls", filter.sls.as_deref()).await,
            None => Ok(None),
        }
    }

    /// `None` if the glob matches nothing.
    async fn narrowed(
        &self,
        mut part: Part,
        column: &'static str,
        glob: Option<&str>,
    ) -> Result<Option<Part>, DbError> {
        let Some(glob) = glob.filter(|glob| *glob != "*") else { return Ok(Some(part)) };
        let names = self.names_like(column, glob).await?;
        if names.is_empty() {
            return Ok(None);
        }
        part.among(&self.db, column, &names, if column == "sls" { SLS_WEIGHT } else { 1 })?;
        Ok(Some(part))
    }

    /// For the states of whole folders that have changed a file of that name.
    async fn by_files(&self, part: Part, glob: Option<&str>) -> Result<Option<Part>, DbError> {
        let Some(glob) = glob.filter(|glob| *glob != "*") else { return Ok(None) };
        let files = self.names_like(FILE, glob).await?;
        Ok(Some(Part { files: Some(to_json(&files)?), tries_window: true, ..part }).filter(|_| !files.is_empty()))
    }

    async fn names_like(&self, field: &'static str, given: &str) -> Result<Vec<String>, DbError> {
        let mut conditions = Conditions::default();
        conditions.compare("field =", Some(field));
        let Some(pattern) = Pattern::of(given) else {
            conditions.compare("name =", Some(key(given).into_owned()));
            return self.db.search(conditions.query(|all| format!("SELECT name FROM change_names WHERE {all}"))).await;
        };
        let literal = conditions.bind(escape(pattern.longest_literal()).into_owned());
        conditions.and(&format!("{}(coalesce(full_name, name), {literal}) > 0", self.db.dialect("strpos", "instr")));
        let select =
            |all: &str| format!("SELECT name, coalesce(full_name, name) AS whole FROM change_names WHERE {all}");
        let names: Vec<NameRow> = self.db.search(conditions.query(select)).await?;
        let matching =
            move || names.into_iter().filter(|own| pattern.matches(&own.whole)).map(|own| own.name).collect();
        Ok(MATCHING.run(matching).await)
    }

    fn parts_for_states(
        &self,
        viewer: &Principal,
        filter: &ChangeFilter,
        mut part: Part,
    ) -> Result<Vec<Part>, DbError> {
        match filter.outcome {
            Some(outcome) => part.among(&self.db, "outcome", &[outcome_column(outcome)], usize::MAX - 1)?,
            None => part.conditions.and(&format!("outcome <> '{GRAIN}'")),
        }
        let Some(scope) = self.jobs.history.scope(viewer) else { return Ok(vec![part]) };
        let mut own = part.clone();
        own.among(&self.db, "username", &[key(&viewer.user().name)], 10 * SLS_WEIGHT)?;
        if scope.masters.is_empty() {
            return Ok(vec![own]);
        }
        let masters = part.conditions.bind(to_json(&scope.masters)?);
        part.conditions.and(&format!("job_master {}", self.db.in_texts(&masters)));
        Ok(vec![own, part])
    }

    async fn grain_scope(
        self: &Arc<Self>,
        viewer: &Principal,
        master: Option<MasterName>,
    ) -> Result<GrainScope, JobError> {
        let view = self.view(viewer, Filter { master, ..Filter::default() }, false).await?;
        let has_all = view.scopes.iter().filter(|scope| matches!(scope.grains, Cover::All));
        let masters = Vec::from_iter(has_all.map(|scope| scope.master.clone()));
        if view.scopes.iter().all(|scope| masters.contains(&scope.master) || scope.grains.is_empty()) {
            return Ok(GrainScope { masters, minions: HashSet::new() });
        }
        let minions = self.read(move |index| {
            let limited = view.scopes.iter().filter(|scope| !matches!(scope.grains, Cover::All));
            let mut covered = HashSet::new();
            for (id, minions) in index.after(None) {
                let is_covered = |minion: &&_| limited.clone().any(|scope| scope.shows_grains_of(minion));
                covered.extend(
                    minions.iter().filter(is_covered).map(|minion| (minion.master.clone(), key(id).into_owned())),
                );
            }
            covered
        });
        Ok(GrainScope { masters, minions: minions.await })
    }
}

impl GrainScope {
    fn parts(&self, db: &Db, mut common: Part) -> Result<Vec<Part>, DbError> {
        common.among(db, "outcome", &[GRAIN], GRAIN_WEIGHT)?;
        let mut parts = Vec::new();
        if !self.masters.is_empty() {
            let mut part = common.clone();
            let masters = part.conditions.bind(to_json(&self.masters)?);
            part.conditions.and(&format!("master {}", db.in_texts(&masters)));
            parts.push(part);
        }
        if !self.minions.is_empty() {
            common.among(db, "minion", &Vec::from_iter(self.minions.iter().map(|(_, id)| id)), 1)?;
            parts.push(common);
        }
        Ok(parts)
    }
}

impl ChangeSearch {
    /// Newest first. A page of large changes may have fewer than `limit`.
    pub async fn next_page(&mut self, limit: usize) -> Result<Vec<FoundChange>, DbError> {
        let mut page = Vec::<FoundChange>::new();
        let mut bytes = 0;
        loop {
            let wanted = (limit + 1 - page.len()).min(ROWS_AT_ONCE);
            let mut rows = Vec::new();
            for mut part in self.parts.iter().cloned() {
                // Once there are enough, an older row could not be among them.
                let oldest = rows.get(wanted - 1).map(|last: &FoundChange| last.cursor.time);
                part.since = part.since.max(oldest);
                part.tries_window &= oldest.is_none();
                rows.extend(part.fetch(&self.db, self.before, wanted).await?);
                rows.sort_unstable_by_key(|row| Reverse(row.cursor));
                rows.dedup_by_key(|row| row.cursor);
                rows.truncate(wanted);
            }
            self.before = rows.get(wanted - 1).map(|last| last.cursor);
            for row in rows {
                if !self.may_see(&row) {
                    continue;
                } else if page.len() == limit || bytes > PAGE_BYTES {
                    self.before = page.last().map(|last| last.cursor);
                    return Ok(page);
                }
                bytes += row.change.text().len();
                page.push(row);
            }
            if self.before.is_none() {
                return Ok(page);
            }
        }
    }

    fn may_see(&self, row: &FoundChange) -> bool {
        match &row.job {
            Some(job) => self.viewer.sees(self.viewer.owns(job.owner.as_ref(), job.jid.time()), &job.master),
            None => {
                self.grains.masters.contains(&row.master)
                    || self.grains.minions.contains(&(row.master.clone(), row.minion.clone()))
            }
        }
    }
}
