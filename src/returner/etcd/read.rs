//! Reads. A job may expire between two requests; what is gone by then is left out.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{
    EtcdStore,
    layout::{Head, countdown, indexes_for, jid_at_end_of, marks_in, minion_index, rest_of},
    pieces::IN_PARTS,
    wire::Range,
};
use crate::{
    model::{Event, Jid, Job, JobSummary, Timestamp},
    returner::{
        EventFilter, JobFilter, LastJob, StoreError,
        assemble::job_of,
        batch::{Standing, job_named_by},
        text::{from_stored, is_cut, key, unescape},
    },
};

const PAGE: usize = 500;

impl EtcdStore {
    async fn document<T: DeserializeOwned>(&self, value: Option<String>) -> Result<Option<T>, StoreError> {
        let Some(value) = value else { return Ok(None) };
        let Some(prefix) = value.strip_prefix(IN_PARTS) else { return from_stored(&value).map(Some) };
        let parts = self.client.all(Range::under(&format!("{}{prefix}", self.layout.0))).await?;
        let whole: String = parts.into_iter().map(|part| part.value).collect();
        (!whole.is_empty()).then(|| from_stored(&whole)).transpose()
    }

    async fn documents<T: DeserializeOwned>(&self, values: Vec<Option<String>>) -> Result<Vec<T>, StoreError> {
        let mut documents = Vec::new();
        for value in values {
            documents.extend(self.document(value).await?);
        }
        Ok(documents)
    }

    /// The name that a key stands for in that job.
    async fn name(&self, jid: &Jid, key: &str) -> Result<String, StoreError> {
        let whole = match is_cut(key) {
            true => self.client.values(vec![self.layout.home(Some(jid)).name(key)]).await?.pop().flatten(),
            false => None,
        };
        Ok(self.document(whole).await?.unwrap_or_else(|| unescape(key.to_owned())))
    }

    pub(super) async fn heads(&self, jids: &[Jid]) -> Result<Vec<Head>, StoreError> {
        let ranges = jids.iter().map(|jid| Range::key(self.layout.home(Some(jid)).head())).collect();
        self.client.ranges(ranges).await?.iter().map(|found| Head::read(found.first())).collect()
    }

    pub(super) async fn read_job(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        let home = self.layout.home(Some(jid));
        let (marks, answers) = (Range::under(&home.mark("")), Range::under(&home.answer("")));
        let found = self.client.ranges(vec![Range::key(home.head()), Range::key(home.load()), marks, answers]).await?;
        let Ok([head, mut load, marks, answers]) = <[_; 4]>::try_from(found) else {
            return Err(StoreError::Unavailable("etcd answered only a part of a transaction".into()));
        };
        let Some(load) = self.document(load.pop().map(|entry| entry.value)).await? else { return Ok(None) };
        let returns = self.documents(answers.into_iter().map(|entry| Some(entry.value)).collect()).await?;
        let mut silent = Vec::new();
        for (minion, mark) in marks_in(&home, marks)? {
            if mark.standing == Standing::Silent {
                silent.push(self.name(jid, &minion).await?);
            }
        }
        Ok(Some(job_of(load, Head::read(head.first())?.end, returns, silent)))
    }

    /// Of the first `limit` jobs that are in each of `indexes`.
    pub(super) async fn read_summaries(
        &self,
        jids: &[Jid],
        indexes: &[String],
        limit: usize,
    ) -> Result<Vec<JobSummary>, StoreError> {
        let passes = |head: &Head| {
            let listed = head.indexes();
            head.load.is_some() && indexes.iter().all(|index| listed.contains(index))
        };
        let heads = jids.iter().zip(self.heads(jids).await?);
        let passing: Vec<_> = heads.filter(|(_, head)| passes(head)).take(limit).collect();
        let loads =
            self.client.values(passing.iter().map(|(jid, _)| self.layout.home(Some(jid)).load()).collect()).await?;
        let mut summaries = Vec::new();
        for ((_, Head { end, counts, .. }), load) in passing.into_iter().zip(loads) {
            summaries.extend(self.document(load).await?.map(|load| JobSummary { load, end, counts }));
        }
        Ok(summaries)
    }

    pub(super) async fn read_jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        let indexes = indexes_for(filter);
        let walked = filter.minion.as_ref().map(|minion| minion_index(&key(minion))).or(indexes.first().cloned());
        let index = self.layout.index(&walked.unwrap_or_default());
        let at = |jid: &Jid| format!("{index}{}", countdown(jid));
        let mut range = Range::under(&index).limit(limit.clamp(1, PAGE));
        for above in filter.before.iter().cloned().chain(filter.until.map(Jid::at)) {
            range = range.after(&at(&above));
        }
        if let Some(since) = filter.since {
            range = range.below(at(&Jid::at(since)) + "\0");
        }
        let mut summaries = Vec::new();
        loop {
            let page = self.client.page(&range).await?;
            let jids = page.entries.iter().map(|entry| jid_at_end_of(&entry.key)).collect::<Result<Vec<_>, _>>()?;
            summaries.extend(self.read_summaries(&jids, &indexes, limit - summaries.len()).await?);
            match page.entries.last() {
                Some(last) if page.more && summaries.len() < limit => range = range.after_key(&last.key).limit(PAGE),
                _ => return Ok(summaries),
            }
        }
    }

    /// The last jobs in `range`, for `fun` or for each function, of its first `minions` minions.
    pub(super) async fn read_last_jobs(
        &self,
        range: Range,
        fun: Option<&str>,
        minions: usize,
    ) -> Result<Vec<LastJob>, StoreError> {
        let (prefix, wanted) = (self.layout.last_jobs(), fun.map(key));
        let (mut range, mut last_jobs) = (range.limit(PAGE), Vec::new());
        let (mut previous, mut minions_seen) = (None::<(String, String)>, 0);
        loop {
            let page = self.client.page(&range).await?;
            for entry in &page.entries {
                let mut names = rest_of(entry, &prefix).split('\0').map(str::to_owned);
                let pair = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
                minions_seen += usize::from(previous.as_ref().is_none_or(|(minion, _)| *minion != pair.0));
                if minions_seen > minions {
                    return Ok(last_jobs);
                }
                if previous.as_ref() != Some(&pair) && wanted.as_ref().is_none_or(|wanted| **wanted == pair.1) {
                    let jid = jid_at_end_of(&entry.key)?;
                    let (success, ended_at): (bool, Timestamp) = serde_json::from_str(&entry.value)?;
                    let (minion, fun) = (self.name(&jid, &pair.0).await?, self.name(&jid, &pair.1).await?);
                    last_jobs.push(LastJob { minion, fun, jid, success, ended_at });
                }
                previous = Some(pair);
            }
            match &previous {
                // The rest of that pair's history is passed over unread.
                Some((minion, fun)) if page.more => range = range.after(&format!("{prefix}{minion}\0{fun}\0")),
                _ => return Ok(last_jobs),
            }
        }
    }

    pub(super) async fn read_events(&self, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        let of_job = |jid: &Jid| self.layout.home(Some(jid)).event("");
        let lists = match (&filter.jid, &filter.tag) {
            (Some(jid), _) => vec![of_job(jid)],
            (None, Some(tag)) => {
                job_named_by(tag).iter().map(of_job).chain([self.layout.tagged(&key(tag), "")]).collect()
            }
            (None, None) => vec![self.layout.event("")],
        };
        let mut events = Vec::new();
        for list in lists {
            events.extend(self.events_in(&list, filter, limit).await?);
        }
        events.sort_by_key(|event| event.id);
        events.truncate(limit);
        Ok(events)
    }

    /// `list` is the prefix of keys that end in an event's id.
    async fn events_in(&self, list: &str, filter: &EventFilter, limit: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        let (mut range, mut events) = (Range::under(list).keys_only().limit(limit.clamp(1, PAGE)), Vec::new());
        if let Some(after) = filter.after {
            range = range.after(&format!("{list}{after}"));
        }
        loop {
            let page = self.client.page(&range).await?;
            let keys = page.entries.iter().map(|entry| self.layout.event(rest_of(entry, list))).collect();
            let found: Vec<Arc<Event>> = self.documents(self.client.values(keys).await?).await?;
            events.extend(found.into_iter().filter(|event| filter.tag.as_ref().is_none_or(|tag| event.tag == *tag)));
            match page.entries.last() {
                Some(last) if page.more && events.len() < limit => range = range.after_key(&last.key).limit(PAGE),
                _ => return Ok(events),
            }
        }
    }
}
