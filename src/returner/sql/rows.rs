//! Records as rows of the tables, in either dialect.

use std::borrow::Cow;

use chrono::{DateTime, Utc};

use crate::{
    model::{Client, Counts, End, Event, Jid, Load, Return},
    returner::{
        StoreError,
        batch::{is_minion, needs_tag_index},
        text::{escape, escape_json, key, overflow, to_stored},
    },
};

/// One value of a row. Its kind is known even where it is null, since Postgres takes a typed array for each column.
#[derive(Clone)]
pub enum Cell<'a> {
    Text(Option<Cow<'a, str>>),
    Integer(Option<i64>),
    Flag(bool),
    Time(Option<DateTime<Utc>>),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(Some(text.into()))
    }

    pub fn count(count: usize) -> Self {
        Self::Integer(Some(i64::try_from(count).unwrap_or(i64::MAX)))
    }
}

/// Binds cells to a query of either dialect.
macro_rules! bind_cells {
    ($query:expr, $cells:expr) => {
        $cells.into_iter().fold($query, |query, cell: &Cell<'_>| match cell {
            Cell::Text(text) => query.bind(text.as_deref()),
            Cell::Integer(number) => query.bind(*number),
            Cell::Flag(flag) => query.bind(*flag),
            Cell::Time(time) => query.bind(*time),
        })
    };
}
pub(super) use bind_cells;

/// The rows to write. Their cells are in the order of these columns, and of the arguments of `save_batch`.
#[derive(Default)]
pub struct Rows<'a> {
    pub jobs: Vec<[Cell<'a>; 13]>,
    pub silent: Vec<[Cell<'a>; 3]>,
    pub returns: Vec<[Cell<'a>; 12]>,
    pub events: Vec<[Cell<'a>; 9]>,
}

pub const JOBS: &str =
    "jobs (jid, authority, client, origin, username, eauth, fun, load, ended_at, cancelled, total, succeeded, failed)";
pub const SILENT: &str = "silent_minions (jid, minion, full_minion)";
pub const RETURNS: &str = "returns (jid, minion, fun, value, retcode, success, ended_at, extra, provisional, \
                           from_minion, full_minion, full_fun)";
pub const EVENTS: &str = "events (id, fired_at, jid, tag, by_tag, eauth, username, data, full_tag)";
/// The place of `value` in [`RETURNS`].
pub const RETURN_VALUE: usize = 3;

impl<'a> Rows<'a> {
    pub fn add_job(
        &mut self,
        jid: &'a Jid,
        load: Option<&'a Load>,
        end: Option<End>,
        counts: Counts,
    ) -> Result<(), StoreError> {
        self.jobs.push([
            Cell::text(jid.as_str()),
            Cell::Integer(load.map(|load| load.authority as i64)),
            Cell::Text(load.map(|load| load.client.to_string().into())),
            Cell::Text(load.map(|load| load.origin.to_string().into())),
            Cell::Text(load.and_then(|load| load.user.as_deref()).map(key)),
            Cell::Text(load.and_then(|load| load.eauth.as_deref()).map(key)),
            Cell::Text(load.map(|load| key(&load.fun.to_string()).into_owned().into())),
            Cell::Text(load.map(to_stored).transpose()?.map(Cow::from)),
            Cell::Time(end.map(|end| end.at.utc())),
            Cell::Flag(end.is_some_and(|end| end.cancelled)),
            Cell::count(counts.total),
            Cell::count(counts.succeeded),
            Cell::count(counts.failed),
        ]);
        Ok(())
    }

    pub fn add_result(&mut self, jid: &'a Jid, minion: &'a str, answer: Option<&'a Return>, client: Option<Client>) {
        let Some(answer) = answer else {
            return self.silent.push([Cell::text(jid.as_str()), Cell::text(key(minion)), Cell::Text(overflow(minion))]);
        };
        self.returns.push([
            Cell::text(jid.as_str()),
            Cell::text(key(minion)),
            Cell::text(key(&answer.fun)),
            Cell::text(escape_json(answer.value.text())),
            Cell::Integer(Some(answer.retcode)),
            Cell::Flag(answer.success),
            Cell::Time(Some(answer.ended_at.utc())),
            Cell::Text(answer.extra.as_ref().map(|extra| escape_json(extra.text()))),
            Cell::Flag(answer.provisional),
            Cell::Flag(is_minion(minion, client)),
            Cell::Text(overflow(minion)),
            Cell::Text(overflow(&answer.fun)),
        ]);
    }

    pub fn add_event(&mut self, event: &'a Event) {
        self.events.push([
            Cell::text(event.id.to_string()),
            Cell::Time(Some(event.id.time.utc())),
            Cell::Text(event.jid.as_ref().map(|jid| jid.as_str().into())),
            Cell::text(key(&event.tag)),
            Cell::Flag(needs_tag_index(event)),
            Cell::Text(event.owner.as_ref().map(|owner| escape(&owner.eauth))),
            Cell::Text(event.owner.as_ref().map(|owner| escape(&owner.name))),
            Cell::text(escape_json(event.data.text())),
            Cell::Text(overflow(&event.tag)),
        ]);
    }
}

/// A job's `ended_at` and `cancelled`, read back.
pub fn end_of(ended_at: Option<DateTime<Utc>>, cancelled: bool) -> Option<End> {
    ended_at.map(|at| End { at: at.into(), cancelled })
}

/// A job's `total`, `succeeded` and `failed`, read back.
pub fn counts_of(counts: [i64; 3]) -> Counts {
    let [total, succeeded, failed] = counts.map(|count| usize::try_from(count).unwrap_or(0));
    Counts { total, succeeded, failed }
}
