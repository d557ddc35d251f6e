//! The queries that read, which are the same in both dialects.

use std::borrow::Cow;

use crate::{
    db::{Db, Param, ToParam},
    model::{Jid, Purpose},
    returner::{EventFilter, JobFilter, batch::job_in_tag, large_reads::Budget, text::key},
};

fn text<'a>(text: impl Into<Cow<'a, str>>) -> Param<'a> {
    Param::Text(Some(text.into()))
}

fn count(count: usize) -> Param<'static> {
    ToParam::param(Some(count))
}

/// Estimates a value's bytes without reading it. Postgres knows only the size after compression.
pub fn size_of(db: &Db, column: &str) -> String {
    db.dialect(format!("4 * CAST(pg_column_size({column}) AS BIGINT)"), format!("octet_length({column})"))
}

/// A statement whose text is all saltgate's own: whatever a user gave is in `params`.
#[derive(Default)]
pub struct Select<'a> {
    pub sql: String,
    pub params: Vec<Param<'a>>,
    /// Whether Postgres may cache the statement, because one plan suits any values.
    pub keep_plan: bool,
}

const SUMMARY: &str = "CAST(load AS TEXT) AS load, jobs.ended_at, cancelled, total, succeeded, failed";

impl<'a> Select<'a> {
    /// The placeholder that stands for `param`.
    fn bind(&mut self, param: Param<'a>) -> String {
        self.params.push(param);
        format!("${}", self.params.len())
    }

    /// One condition for each test that has a value.
    fn conditions<const N: usize>(&mut self, tests: [(&str, Option<Param<'a>>); N]) -> String {
        let given = tests.into_iter().filter_map(|(test, param)| Some(format!(" AND {test} {}", self.bind(param?))));
        given.collect()
    }

    fn with(self, sql: String) -> Self {
        Self { sql, ..self }
    }

    /// A column of JSON as text; or an empty string in every row, if the `size` of all `rows` is over the budget.
    fn json_within(&mut self, budget: &Budget, column: &str, rows: &str) -> String {
        let most = self.bind(Param::Integer(Some(budget.left())));
        format!("CASE WHEN (SELECT sum(size) FROM ({rows}) AS sizes) <= {most} THEN CAST({column} AS TEXT) ELSE '' END")
    }

    /// The job's row, its returns, its silent minions and its notes, from one snapshot.
    pub fn job(db: &Db, jid: &'a Jid, budget: &Budget) -> Self {
        let mut select = Self { params: vec![text(jid.as_str())], keep_plan: true, ..Self::default() };
        let value = select.json_within(
            budget,
            "value",
            &format!(
                "SELECT coalesce(packed_size, {}) AS size FROM stored_returns WHERE jid = $1",
                size_of(db, "value")
            ),
        );
        select.with(format!(
            "SELECT 'return' AS part, coalesce(full_minion, minion) AS name, coalesce(full_fun, fun) AS fun,
                    {value} AS json, CAST(extra AS TEXT) AS extra, retcode, ended_at, success, provisional,
                    false AS cancelled, packed, packed_size
             FROM stored_returns WHERE jid = $1
             UNION ALL SELECT 'silent', coalesce(full_minion, minion), NULL, NULL, NULL, 0, NULL, false, false, false,
                              NULL, NULL
             FROM silent_minions WHERE jid = $1
             UNION ALL SELECT 'note', NULL, NULL, CAST(note AS TEXT), NULL, 0, NULL, false, false, false, NULL, NULL
             FROM job_notes WHERE jid = $1
             UNION ALL SELECT 'head', NULL, NULL, CAST(load AS TEXT), NULL, 0, ended_at, false, false, cancelled,
                              NULL, NULL
             FROM jobs WHERE jid = $1"
        ))
    }

    pub fn values(jid: &'a Jid, minions: &'a [String]) -> Self {
        Self::returns(jid, minions, ", CAST(value AS TEXT) AS json, packed, packed_size", "")
    }

    pub fn answered(jid: &'a Jid, minions: &'a [String]) -> Self {
        Self::returns(jid, minions, "", "AND NOT provisional")
    }

    /// The minion's name and further `columns`, of those minions' returns.
    fn returns(jid: &'a Jid, minions: &'a [String], columns: &str, condition: &str) -> Self {
        let mut select = Self { params: vec![text(jid.as_str())], ..Self::default() };
        let names: String = minions.iter().map(|minion| select.bind(text(key(minion))) + ", ").collect();
        select.with(format!(
            "SELECT coalesce(full_minion, minion) AS name{columns} FROM stored_returns
             WHERE jid = $1 AND minion IN ({names}NULL) {condition}"
        ))
    }

    /// `keys` is a JSON list of jids and digests.
    pub fn packed_values(db: &Db, keys: String) -> Self {
        let of_layout = |column: &str| format!("(SELECT {column} FROM layouts WHERE id = layout)");
        let key = "jid = value ->> 0 AND digest = CAST(value ->> 1 AS BIGINT)";
        // Each is a look-up, whatever the planner makes of the tables' sizes.
        let tables = db.dialect(
            format!("{}, LATERAL (SELECT * FROM packed_values WHERE {key} LIMIT 1) AS packed", db.items("$1")),
            format!("{} CROSS JOIN packed_values ON {key}", db.items("$1")),
        );
        let sql = format!(
            "SELECT jid, digest, {} AS times, timing, host, own, {} AS ranges, {} AS layout_digest FROM {tables}",
            db.hex_of("times"),
            of_layout("ranges"),
            of_layout(&db.hex_of("layouts.digest"))
        );
        Self { sql, params: vec![text(keys)], keep_plan: false }
    }

    pub fn pieces(db: &Db, ids: String) -> Self {
        let sql =
            format!("SELECT id, {} AS hex, text FROM pieces WHERE id {}", db.hex_of("digest"), db.in_integers("$1"));
        Self { sql, params: vec![text(ids)], keep_plan: false }
    }

    pub fn running() -> Self {
        Self { keep_plan: true, ..Self::default() }.with("SELECT jid FROM jobs WHERE status = 'running'".into())
    }

    pub fn summaries(db: &Db, jids: String) -> Self {
        let sql = format!("SELECT {SUMMARY} FROM jobs WHERE jid {} AND authority IS NOT NULL", db.in_texts("$1"));
        Self { sql, params: vec![text(jids)], keep_plan: false }
    }

    pub fn jobs(filter: &'a JobFilter, limit: usize) -> Self {
        let mut select = Self::default();
        let name = |name: Option<&'a String>| name.map(|name| text(key(name)));
        let bound = |jid: Option<Jid>| jid.map(|jid| text(jid.to_string()));
        let mut conditions = select.conditions([
            ("jid <", bound(filter.before.iter().cloned().chain(filter.until.map(Jid::at)).min())),
            ("jid >=", bound(filter.since.map(Jid::at))),
            ("status =", filter.status.map(|status| text(status.to_string()))),
            ("client =", filter.client.map(|client| text(client.to_string()))),
            ("origin =", filter.origin.map(|origin| text(origin.to_string()))),
            ("jobs.fun =", name(filter.fun.as_ref())),
            ("username =", name(filter.user.as_ref())),
            ("username =", name(filter.owner.as_ref().map(|owner| &owner.name))),
            ("eauth =", name(filter.owner.as_ref().map(|owner| &owner.eauth))),
            ("minion =", name(filter.minion.as_ref())),
        ]);
        conditions += &select.of_masters(filter);
        if filter.without_steps {
            let purposes = Purpose::OF_TURNS.map(|purpose| serde_json::json!(purpose).to_string().replace('"', "'"));
            conditions += &format!(" AND coalesce(load ->> 'purpose', '') NOT IN ({})", purposes.join(", "));
        }
        let newest = format!("ORDER BY jid DESC LIMIT {}", select.bind(count(limit)));
        let page =
            |tables| format!("SELECT {SUMMARY}, jid FROM {tables} WHERE authority IS NOT NULL{conditions} {newest}");
        select.with(if filter.minion.is_some() {
            let answered = page("stored_returns JOIN jobs USING (jid)");
            let silent = page("silent_minions JOIN jobs USING (jid)");
            format!("SELECT * FROM ({answered}) AS answered UNION ALL SELECT * FROM ({silent}) AS silent {newest}")
        } else {
            page("jobs")
        })
    }

    fn of_masters(&mut self, filter: &'a JobFilter) -> String {
        let mut conditions = String::new();
        if let Some(master) = &filter.master {
            let name = self.bind(text(key(master)));
            let quoted = self.bind(text(format!("\"{}\"", key(master))));
            let list = "CAST(load -> 'masters' AS TEXT)";
            conditions +=
                &format!(" AND master IN ({name}, '*') AND (master <> '*' OR replace({list}, {quoted}, '') <> {list})");
        }
        if let Some(scope) = &filter.scope {
            let names = scope.masters.iter().map(|name| self.bind(text(key(name))));
            let names: String = names.map(|name| name + ", ").collect();
            let owner = scope.or_owner.as_ref().map(|owner| {
                let [eauth, name] = [&owner.eauth, &owner.name].map(|name| self.bind(text(key(name))));
                format!(" OR (eauth = {eauth} AND username = {name})")
            });
            conditions += &format!(" AND (master IN ({names}NULL){})", owner.unwrap_or_default());
        }
        conditions
    }

    /// The last jobs of `limit` minions whose ids are above `after`.
    pub fn last_jobs_after(after: Option<&str>, limit: usize) -> Self {
        let mut select = Self::default();
        // No stored text has NUL, so this is the first that sorts after the id.
        let first = select.bind(text(after.map(|id| format!("{}\u{1}", key(id))).unwrap_or_default()));
        let limit = select.bind(count(limit));
        // A skip scan: it takes one index entry for each minion, however long that minion's history is.
        select.with(last_jobs(&format!(
            "SELECT (SELECT min(minion) FROM stored_returns WHERE from_minion AND minion >= {first}), 1
             UNION ALL
             SELECT (SELECT min(minion) FROM stored_returns WHERE from_minion AND minion > minions.minion), place + 1
             FROM minions WHERE minion IS NOT NULL AND place < {limit}"
        )))
    }

    pub fn last_jobs_of(minion: &'a str) -> Self {
        let sql = last_jobs("SELECT (SELECT minion FROM stored_returns WHERE minion = $1 LIMIT 1), 1");
        Self { sql, params: vec![text(key(minion))], keep_plan: false }
    }

    pub fn events(db: &Db, filter: &'a EventFilter, limit: usize, budget: &Budget) -> Self {
        let mut select = Self::default();
        let conditions = select.conditions([
            ("id >", filter.after.map(|id| text(id.to_string()))),
            ("jid =", filter.jid.as_ref().map(|jid| text(jid.as_str()))),
            ("tag =", filter.tag.as_ref().map(|tag| text(key(tag)))),
        ]);
        let first = format!("ORDER BY id LIMIT {}", select.bind(count(limit)));
        let tag_alone = filter.tag.as_deref().filter(|_| filter.jid.is_none());
        let named_job = tag_alone.and_then(job_in_tag).map(|jid| select.bind(text(jid.to_string())));
        let page = |columns: &str| {
            let part =
                |more: &str| format!("SELECT id, {columns} FROM stored_events WHERE true{conditions} {more} {first}");
            match &named_job {
                Some(jid) => {
                    let own = part(&format!("AND NOT by_tag AND jid = {jid}"));
                    let other = part("AND by_tag");
                    format!("SELECT * FROM ({own}) AS own UNION ALL SELECT * FROM ({other}) AS other {first}")
                }
                None => part(if tag_alone.is_some() { "AND by_tag" } else { "" }),
            }
        };
        let data = select.json_within(
            budget,
            "data",
            &page(&format!("coalesce(packed_size, 0) + {} AS size", size_of(db, "data"))),
        );
        let others = "jid, eauth, username, account, master, packed, packed_size";
        select.with(page(&format!("coalesce(full_tag, tag) AS whole_tag, {data} AS json, {others}")))
    }
}

const EACH_FUNCTION: &str = "
    SELECT minion, (SELECT min(fun) FROM stored_returns WHERE from_minion AND minion = minions.minion) FROM minions
    UNION ALL
    SELECT minion, (SELECT min(fun) FROM stored_returns WHERE from_minion AND minion = pairs.minion AND fun > pairs.fun)
    FROM pairs WHERE fun IS NOT NULL";

/// Ordering by the function too leaves the planner no index but the one that has the answer as its first entry.
fn last_jobs(minions: &str) -> String {
    // A join in their place may read the whole table: the planner cannot tell how few pairs there are.
    let [minion, fun, success, ended_at] =
        ["coalesce(full_minion, minion)", "coalesce(full_fun, fun)", "success", "ended_at"].map(|column| {
            format!("(SELECT {column} FROM stored_returns WHERE jid = latest.jid AND minion = latest.minion)")
        });
    format!(
        "WITH RECURSIVE minions (minion, place) AS ({minions}), pairs (minion, fun) AS ({EACH_FUNCTION}),
         latest (minion, fun, jid) AS MATERIALIZED (
             SELECT minion, fun, (SELECT jid FROM stored_returns
                                  WHERE from_minion AND minion = pairs.minion AND fun >= pairs.fun AND fun <= pairs.fun
                                  ORDER BY fun DESC, jid DESC LIMIT 1)
             FROM pairs)
         SELECT {minion} AS whole_minion, {fun} AS whole_fun, jid, {success} AS success, {ended_at} AS ended_at
         FROM latest WHERE jid IS NOT NULL
         ORDER BY latest.minion, latest.fun"
    )
}
