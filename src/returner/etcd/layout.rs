//! The keys in etcd, and their values. docs/returners.md has the same as a table.
//!
//! Names are written as [`key`] gives them. They then hold no NUL, so a NUL ends each, and keeps their order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::wire::{Entry, UNLEASED};
use crate::{
    model::{Authority, Client, Counts, End, Jid, JobStatus, Load, Origin, Timestamp},
    returner::{
        JobFilter, StoreError,
        batch::{ResultState, is_minion},
        text::{key, parsed},
    },
};

/// A job's summary. Every write to the job compares and swaps it, which keeps concurrent writers apart.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub load: Option<LoadSummary>,
    pub end: Option<End>,
    #[serde(with = "CountsForm")]
    pub counts: Counts,
    #[serde(skip)]
    pub revision: i64,
    #[serde(skip)]
    pub lease: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Counts")]
struct CountsForm {
    total: usize,
    succeeded: usize,
    failed: usize,
}

/// The fields of a load that the filters use.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadSummary {
    pub authority: Authority,
    client: Client,
    origin: Origin,
    fun: String,
    user: Option<String>,
    eauth: Option<String>,
}

/// Whether and how a minion answered, without the value that it returned.
#[derive(Clone, Serialize, Deserialize)]
pub struct MinionStatus {
    pub state: ResultState,
    /// The function that it answered for, and when.
    pub answered: Option<(String, Timestamp)>,
}

impl LoadSummary {
    pub fn of(load: &Load) -> Self {
        let name = |name: &String| key(name).into_owned();
        Self {
            authority: load.authority,
            client: load.client,
            origin: load.origin,
            fun: name(&load.fun.to_string()),
            user: load.user.as_ref().map(name),
            eauth: load.eauth.as_ref().map(name),
        }
    }
}

impl Head {
    /// An empty head, at revision 0, where there is no entry.
    pub fn read(entry: Option<&Entry>) -> Result<Self, StoreError> {
        let Some(entry) = entry else { return Ok(Self::default()) };
        Ok(Self { revision: entry.mod_revision, lease: entry.lease, ..serde_json::from_str(&entry.value)? })
    }

    pub fn needs_lease(&self) -> bool {
        self.lease == UNLEASED && self.load.is_some() && self.end.is_some()
    }

    /// The indexes that list this job, except those by minion.
    pub fn indexes(&self) -> Vec<String> {
        let Some(load) = &self.load else { return vec![ALL.into()] };
        let mut indexes = vec![
            ALL.into(),
            index("status", JobStatus::of(self.end, self.counts)),
            index("client", load.client),
            index("origin", load.origin),
            index("fun", &load.fun),
        ];
        indexes.extend(load.user.as_ref().map(|user| index("user", user)));
        indexes.extend(load.eauth.as_ref().zip(load.user.as_ref()).map(|(eauth, user)| owner_index(eauth, user)));
        indexes
    }
}

/// Lists every head, with a load or without.
pub const ALL: &str = "all/";

fn index(field: &str, value: impl std::fmt::Display) -> String {
    format!("{field}/{value}\0")
}

fn owner_index(eauth: &str, user: &str) -> String {
    index("owner", format!("{eauth}\0{user}"))
}

/// The indexes that a job must be in to pass the filter, except the one by minion. The likely shortest is first.
pub fn indexes_for(filter: &JobFilter) -> Vec<String> {
    let status = |rare: bool| filter.status.filter(|status| (*status != JobStatus::Succeeded) == rare);
    let indexes = [
        status(true).map(|status| index("status", status)),
        filter.fun.as_ref().map(|fun| index("fun", key(fun))),
        filter.owner.as_ref().map(|owner| owner_index(&key(&owner.eauth), &key(&owner.name))),
        filter.user.as_ref().map(|user| index("user", key(user))),
        filter.origin.map(|origin| index("origin", origin)),
        filter.client.map(|client| index("client", client)),
        status(false).map(|status| index("status", status)),
        Some(ALL.into()),
    ];
    indexes.into_iter().flatten().collect()
}

pub fn running_index() -> String {
    index("status", JobStatus::Running)
}

pub fn minion_index(minion: &str) -> String {
    index("minion", minion)
}

/// A jid written so that the newest sorts first: etcd reads a whole range to give it in descending order.
pub fn descending(jid: &Jid) -> String {
    complement(jid.as_str()) + "~"
}

/// The jid that an index's key ends in.
pub fn jid_at_end_of(key: &str) -> Result<Jid, StoreError> {
    parsed(&complement(key.rsplit(['\0', '/']).next().unwrap_or(key).trim_end_matches('~')))
}

fn complement(digits: &str) -> String {
    digits.chars().map(|c| c.to_digit(10).and_then(|digit| char::from_digit(9 - digit, 10)).unwrap_or(c)).collect()
}

/// The keys under one prefix.
pub struct Layout {
    pub prefix: String,
}

/// The keys under one job's prefix. Events that belong to no job share such a prefix.
pub struct JobDir {
    pub prefix: String,
}

impl Layout {
    pub fn dir(&self, jid: Option<&Jid>) -> JobDir {
        let prefix = jid.map_or_else(|| format!("{}loose/", self.prefix), |jid| format!("{}jobs/{jid}/", self.prefix));
        JobDir { prefix }
    }

    pub fn jobs(&self) -> String {
        format!("{}jobs/", self.prefix)
    }

    pub fn format(&self) -> String {
        format!("{}format", self.prefix)
    }

    pub fn index(&self, index: &str) -> String {
        format!("{}index/{index}", self.prefix)
    }

    pub fn last_jobs(&self) -> String {
        format!("{}last/", self.prefix)
    }

    pub fn event(&self, id: &str) -> String {
        format!("{}events/{id}", self.prefix)
    }

    pub fn tagged(&self, tag: &str, id: &str) -> String {
        format!("{}tags/{tag}\0{id}", self.prefix)
    }

    /// The keys that an event has outside its job's prefix. `tag` is the value of its key there: empty, or `#` and the tag.
    pub fn keys_of_event(&self, id: &str, tag: &str) -> Vec<String> {
        [self.event(id)].into_iter().chain(tag.strip_prefix('#').map(|tag| self.tagged(tag, id))).collect()
    }

    /// The keys and values of the index entries for a job's head and for these of its minions.
    pub fn pointers(
        &self,
        jid: &Jid,
        head: &Head,
        statuses: &BTreeMap<String, MinionStatus>,
    ) -> Result<BTreeMap<String, String>, StoreError> {
        let descending = descending(jid);
        let indexes = head.indexes().into_iter().chain(statuses.keys().map(|minion| minion_index(minion)));
        let mut pointers: BTreeMap<_, _> =
            indexes.map(|index| (self.index(&index) + &descending, String::new())).collect();
        for (minion, status) in statuses {
            if let (ResultState::Answered { success, .. }, Some((fun, ended_at))) = (status.state, &status.answered)
                && is_minion(minion, head.load.as_ref().map(|load| load.client))
            {
                let key = format!("{}{minion}\0{fun}\0{descending}", self.last_jobs());
                pointers.insert(key, serde_json::to_string(&(success, ended_at))?);
            }
        }
        Ok(pointers)
    }
}

impl JobDir {
    pub fn head(&self) -> String {
        format!("{}head", self.prefix)
    }

    pub fn load(&self) -> String {
        format!("{}load", self.prefix)
    }

    pub fn status(&self, minion: &str) -> String {
        format!("{}minions/{minion}", self.prefix)
    }

    pub fn answer(&self, minion: &str) -> String {
        format!("{}returns/{minion}", self.prefix)
    }

    pub fn event(&self, id: &str) -> String {
        format!("{}events/{id}", self.prefix)
    }

    pub fn note(&self, event: &str) -> String {
        format!("{}notes/{event}", self.prefix)
    }

    /// Holds the whole of a name whose key is cut.
    pub fn name(&self, name: &str) -> String {
        format!("{}names/{name}", self.prefix)
    }

    pub fn part(&self, part: &str) -> String {
        format!("{}parts/{part}", self.prefix)
    }
}

/// What follows `prefix` in an entry's key.
pub fn rest_of<'a>(entry: &'a Entry, prefix: &str) -> &'a str {
    entry.key.strip_prefix(prefix).unwrap_or(&entry.key)
}

/// Parses the entries under `jobs/JID/minions/`, by minion.
pub fn statuses_in(
    dir: &JobDir,
    entries: impl IntoIterator<Item = Entry>,
) -> Result<BTreeMap<String, MinionStatus>, StoreError> {
    let prefix = dir.status("");
    let status = |entry: Entry| Ok((rest_of(&entry, &prefix).to_owned(), serde_json::from_str(&entry.value)?));
    entries.into_iter().map(status).collect()
}
