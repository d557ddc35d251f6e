//! The queries that read, which are the same in both dialects.

use super::rows::Cell;
use crate::{
    model::Jid,
    returner::{EventFilter, JobFilter, LastJobsOf, batch::job_named_by, text::key},
};

/// A statement whose text is all saltgate's own: whatever a user gave is in `cells`.
#[derive(Default)]
pub struct Select<'a> {
    pub sql: String,
    pub cells: Vec<Cell<'a>>,
    /// One plan suits it whatever its values are.
    pub keep_plan: bool,
}

const SUMMARY: &str = "CAST(load AS TEXT), jobs.ended_at, cancelled, total, succeeded, failed";

impl<'a> Select<'a> {
    /// The placeholder that stands for `cell`.
    fn bind(&mut self, cell: Cell<'a>) -> String {
        self.cells.push(cell);
        format!("${}", self.cells.len())
    }

    /// One condition for each test that has a value.
    fn conditions<const N: usize>(&mut self, tests: [(&str, Option<Cell<'a>>); N]) -> String {
        let given = tests.into_iter().filter_map(|(test, cell)| Some(format!(" AND {test} {}", self.bind(cell?))));
        given.collect()
    }

    fn with(self, sql: String) -> Self {
        Self { sql, ..self }
    }

    /// The job's row, its returns and its silent minions, from one snapshot.
    pub fn job(jid: &'a Jid) -> Self {
        let sql = "
            SELECT coalesce(full_minion, minion), coalesce(full_fun, fun), CAST(value AS TEXT), CAST(extra AS TEXT),
                   retcode, ended_at, success, provisional
            FROM returns WHERE jid = $1
            UNION ALL SELECT coalesce(full_minion, minion), NULL, NULL, NULL, 0, NULL, false, false
            FROM silent_minions WHERE jid = $1
            UNION ALL SELECT NULL, NULL, CAST(load AS TEXT), NULL, 0, ended_at, cancelled, false
            FROM jobs WHERE jid = $1";
        Self { sql: sql.into(), cells: vec![Cell::text(jid.as_str())], keep_plan: true }
    }

    pub fn summaries(among: &str, jids: String) -> Self {
        let sql = format!("SELECT {SUMMARY} FROM jobs WHERE jid {among} AND authority IS NOT NULL");
        Self { sql, cells: vec![Cell::text(jids)], keep_plan: false }
    }

    pub fn jobs(filter: &'a JobFilter, limit: usize) -> Self {
        let mut select = Self::default();
        let name = |name: Option<&'a String>| name.map(|name| Cell::text(key(name)));
        let bound = |jid: Option<Jid>| jid.map(|jid| Cell::text(jid.to_string()));
        let conditions = select.conditions([
            ("jid <", bound(filter.before.iter().cloned().chain(filter.until.map(Jid::at)).min())),
            ("jid >=", bound(filter.since.map(Jid::at))),
            ("status =", filter.status.map(|status| Cell::text(status.to_string()))),
            ("client =", filter.client.map(|client| Cell::text(client.to_string()))),
            ("origin =", filter.origin.map(|origin| Cell::text(origin.to_string()))),
            ("jobs.fun =", name(filter.fun.as_ref())),
            ("username =", name(filter.user.as_ref())),
            ("username =", name(filter.owner.as_ref().map(|owner| &owner.name))),
            ("eauth =", name(filter.owner.as_ref().map(|owner| &owner.eauth))),
            ("minion =", name(filter.minion.as_ref())),
        ]);
        let newest = format!("ORDER BY jid DESC LIMIT {}", select.bind(Cell::count(limit)));
        let page =
            |tables| format!("SELECT {SUMMARY}, jid FROM {tables} WHERE authority IS NOT NULL{conditions} {newest}");
        select.with(if filter.minion.is_some() {
            let (answered, silent) =
                (page("returns JOIN jobs USING (jid)"), page("silent_minions JOIN jobs USING (jid)"));
            format!("SELECT * FROM ({answered}) AS answered UNION ALL SELECT * FROM ({silent}) AS silent {newest}")
        } else {
            page("jobs")
        })
    }

    /// The last jobs of `limit` minions whose ids are above `after`.
    pub fn last_jobs_after(after: Option<&str>, limit: usize) -> Self {
        let mut select = Self::default();
        // No stored text has NUL, so this is the first that sorts after the id.
        let first = select.bind(Cell::text(after.map(|id| format!("{}\u{1}", key(id))).unwrap_or_default()));
        let limit = select.bind(Cell::count(limit));
        select.with(last_jobs(&each_minion(&first, &format!("AND place < {limit}")), EACH_FUNCTION))
    }

    pub fn last_jobs_of(of: LastJobsOf<'a>) -> Self {
        let (name, sql) = match of {
            LastJobsOf::Minion(id) => {
                (id, last_jobs("SELECT (SELECT minion FROM returns WHERE minion = $1 LIMIT 1), 1", EACH_FUNCTION))
            }
            LastJobsOf::Function(fun) => {
                (fun, last_jobs(&each_minion("''", ""), "SELECT minion, CAST($1 AS TEXT) FROM minions"))
            }
        };
        Self { sql, cells: vec![Cell::text(key(name))], keep_plan: false }
    }

    pub fn events(filter: &'a EventFilter, limit: usize) -> Self {
        let mut select = Self::default();
        let mut conditions = select.conditions([
            ("id >", filter.after.map(|id| Cell::text(id.to_string()))),
            ("jid =", filter.jid.as_ref().map(|jid| Cell::text(jid.as_str()))),
            ("tag =", filter.tag.as_ref().map(|tag| Cell::text(key(tag)))),
        ]);
        let first = format!("ORDER BY id LIMIT {}", select.bind(Cell::count(limit)));
        let page = |conditions: &str| {
            format!(
                "SELECT id, coalesce(full_tag, tag), CAST(data AS TEXT), jid, eauth, username FROM events
                 WHERE true{conditions} {first}"
            )
        };
        if let (Some(tag), None) = (&filter.tag, &filter.jid) {
            if let Some(jid) = job_named_by(tag) {
                let own = page(&format!(
                    "{conditions} AND NOT by_tag AND jid = {}",
                    select.bind(Cell::text(jid.to_string()))
                ));
                let other = page(&format!("{conditions} AND by_tag"));
                return select
                    .with(format!("SELECT * FROM ({own}) AS own UNION ALL SELECT * FROM ({other}) AS other {first}"));
            }
            conditions.push_str(" AND by_tag");
        }
        select.with(page(&conditions))
    }
}

/// Hops through the index from one minion to the next, and so never reads a minion's history.
fn each_minion(first: &str, while_also: &str) -> String {
    format!(
        "SELECT (SELECT min(minion) FROM returns WHERE from_minion AND minion >= {first}), 1
         UNION ALL
         SELECT (SELECT min(minion) FROM returns WHERE from_minion AND minion > minions.minion), place + 1
         FROM minions WHERE minion IS NOT NULL {while_also}"
    )
}

const EACH_FUNCTION: &str = "
    SELECT minion, (SELECT min(fun) FROM returns WHERE from_minion AND minion = minions.minion) FROM minions
    UNION ALL
    SELECT minion, (SELECT min(fun) FROM returns WHERE from_minion AND minion = pairs.minion AND fun > pairs.fun)
    FROM pairs WHERE fun IS NOT NULL";

/// Ordering by the function too leaves the planner no index but the one that has the answer as its first entry.
fn last_jobs(minions: &str, pairs: &str) -> String {
    // A join in their place may read the whole table: the planner cannot tell how few pairs there are.
    let [minion, fun, success, ended_at] =
        ["coalesce(full_minion, minion)", "coalesce(full_fun, fun)", "success", "ended_at"]
            .map(|column| format!("(SELECT {column} FROM returns WHERE jid = latest.jid AND minion = latest.minion)"));
    format!(
        "WITH RECURSIVE minions (minion, place) AS ({minions}), pairs (minion, fun) AS ({pairs}),
         latest (minion, fun, jid) AS MATERIALIZED (
             SELECT minion, fun, (SELECT jid FROM returns
                                  WHERE from_minion AND minion = pairs.minion AND fun >= pairs.fun AND fun <= pairs.fun
                                  ORDER BY fun DESC, jid DESC LIMIT 1)
             FROM pairs)
         SELECT {minion}, {fun}, jid, {success}, {ended_at} FROM latest WHERE jid IS NOT NULL
         ORDER BY latest.minion, latest.fun"
    )
}
