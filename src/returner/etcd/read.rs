//! Reads. A job may expire between two requests; what is gone by then is left out.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{
    EtcdStore,
    client::FIRST_PAGE,
    layout::{
        Head, MinionStatus, descending, indexes_for, jid_at_end_of, minion_index, rest_of, running_index, statuses_in,
    },
    pieces::IN_PARTS,
    wire::{Op, Range, Txn},
};
use crate::{
    model::{Event, Jid, Job, JobSummary, Json, Return, Timestamp},
    returner::{
        EventFilter, JobFilter, LastJob, PageSize, StoreError,
        assemble::job_of,
        batch::{ResultState, job_in_tag},
        large_reads::{Budget, parse},
        text::{from_stored, is_cut, key, unescape},
    },
};

const PAGE: usize = 500;

impl EtcdStore {
    /// Parses a key's value, or the parts that it points to.
    pub(super) async fn document<T>(&self, value: Option<String>, budget: &Budget) -> Result<Option<T>, StoreError>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let Some(value) = value else { return Ok(None) };
        let Some(prefix) = value.strip_prefix(IN_PARTS) else {
            // Thousands of these may follow each other.
            tokio::task::consume_budget().await;
            return from_stored(&value).map(Some);
        };
        budget.must_be_unlimited()?;
        let parts = self.client.all(Range::under(&format!("{}{prefix}", self.layout.prefix)), budget).await?;
        let bytes = parts.iter().map(|part| part.value.len()).sum();
        let whole = || from_stored(&parts.into_iter().map(|part| part.value).collect::<String>());
        parse(bytes, move || (bytes > 0).then(whole).transpose()).await
    }

    async fn documents<T>(&self, values: Vec<Option<String>>, budget: &Budget) -> Result<Vec<T>, StoreError>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let mut documents = Vec::new();
        for value in values {
            documents.extend(self.document(value, budget).await?);
        }
        Ok(documents)
    }

    /// The name that a key stands for in that job.
    async fn name(&self, jid: &Jid, key: &str) -> Result<String, StoreError> {
        if !is_cut(key) {
            return Ok(unescape(key.to_owned()));
        }
        let budget = Budget::unlimited();
        let whole = self.client.values(vec![self.layout.dir(Some(jid)).name(key)], &budget).await?.pop().flatten();
        Ok(self.document(whole, &budget).await?.unwrap_or_else(|| unescape(key.to_owned())))
    }

    pub(super) async fn heads(&self, jids: &[Jid]) -> Result<Vec<Head>, StoreError> {
        let ranges = jids.iter().map(|jid| Range::key(self.layout.dir(Some(jid)).head())).collect();
        self.client.ranges(ranges).await?.iter().map(|found| Head::read(found.first())).collect()
    }

    pub(super) async fn read_job(&self, jid: &Jid, budget: Budget) -> Result<Option<Job>, StoreError> {
        let dir = self.layout.dir(Some(jid));
        let statuses = Range::under(&dir.status(""));
        let all_answers = Range::under(&dir.answer(""));
        let ranges = [
            Range::key(dir.head()),
            Range::key(dir.load()),
            statuses,
            Range::under(&dir.note("")),
            all_answers.clone().limit(FIRST_PAGE),
        ];
        let outcome = self.client.txn(Txn::of(ranges.map(Op::Get).into())).await?;
        let revision = outcome.revision();
        let Ok([head, mut load, statuses, notes, mut answers]) = <[_; 5]>::try_from(outcome.found()) else {
            return Err(StoreError::Unavailable("etcd answered only a part of a transaction".into()));
        };
        let Some(load) = self.document(load.pop().map(|entry| entry.value), &budget).await? else { return Ok(None) };
        let mut returns = Vec::new();
        let mut size = PageSize::default();
        let mut has_more = answers.len() >= FIRST_PAGE;
        loop {
            let bytes = answers.iter().map(|entry| entry.value.len()).sum();
            budget.spend(bytes)?;
            size.fit(answers.len(), bytes);
            let rest = answers.last().filter(|_| has_more).map(|last| all_answers.clone().after_key(&last.key));
            for entry in answers {
                let answer: Option<Return> = self.document(Some(entry.value), &budget).await?;
                // Only a job that was too large for its first read has no limit.
                returns
                    .extend(answer.map(|answer| if budget.is_unlimited() { answer.without_value() } else { answer }));
            }
            let Some(rest) = rest else { break };
            let page = self.client.page(&rest.at(revision).limit(size.get())).await?;
            answers = page.entries;
            has_more = page.more;
        }
        let mut silent = Vec::new();
        for (minion, status) in statuses_in(&dir, statuses)? {
            if status.state == ResultState::Silent {
                silent.push(self.name(jid, &minion).await?);
            }
        }
        let notes = self.documents(notes.into_iter().map(|entry| Some(entry.value)).collect(), &budget).await?;
        Ok(Some(job_of(load, Head::read(head.first())?.end, returns, silent, notes)))
    }

    pub(super) async fn read_values(&self, jid: &Jid, minions: &[String]) -> Result<Vec<(String, Json)>, StoreError> {
        let dir = self.layout.dir(Some(jid));
        let budget = Budget::unlimited();
        let found =
            self.client.values(minions.iter().map(|minion| dir.answer(&key(minion))).collect(), &budget).await?;
        let returns: Vec<Return> = self.documents(found, &budget).await?;
        Ok(returns.into_iter().map(|answer| (answer.minion, answer.value)).collect())
    }

    pub(super) async fn read_answered(&self, jid: &Jid, minions: &[String]) -> Result<Vec<String>, StoreError> {
        let dir = self.layout.dir(Some(jid));
        let keys = minions.iter().map(|minion| dir.status(&key(minion))).collect();
        let is_whole = |status: &str| {
            let state = serde_json::from_str(status).map(|status: MinionStatus| status.state);
            matches!(state, Ok(ResultState::Answered { provisional: false, .. }))
        };
        let found = minions.iter().zip(self.client.values(keys, &Budget::unlimited()).await?);
        Ok(found.filter(|(_, status)| status.as_deref().is_some_and(is_whole)).map(|(id, _)| id.clone()).collect())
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
        let loads = passing.iter().map(|(jid, _)| Range::key(self.layout.dir(Some(jid)).load())).collect();
        let loads = self.client.ranges(loads).await?;
        let budget = Budget::unlimited();
        let mut summaries = Vec::new();
        for ((_, Head { end, counts, .. }), mut found) in passing.into_iter().zip(loads) {
            summaries.extend(
                self.document(found.pop().map(|entry| entry.value), &budget).await?.map(|load| JobSummary {
                    load,
                    end,
                    counts,
                }),
            );
        }
        Ok(summaries)
    }

    pub(super) async fn read_running(&self) -> Result<Vec<Jid>, StoreError> {
        let index = Range::under(&self.layout.index(&running_index()));
        self.client.all(index, &Budget::unlimited()).await?.iter().map(|entry| jid_at_end_of(&entry.key)).collect()
    }

    pub(super) async fn read_jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
        let indexes = indexes_for(filter);
        let walked = filter.minion.as_ref().map(|minion| minion_index(&key(minion))).or(indexes.first().cloned());
        let index = self.layout.index(&walked.unwrap_or_default());
        let at = |jid: &Jid| format!("{index}{}", descending(jid));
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
            // No index has the master or the purpose, so a whole page may be needed to fill the rest.
            let left = limit - summaries.len();
            let most =
                if filter.master.is_some() || filter.scope.is_some() || filter.without_steps { PAGE } else { left };
            let found = self.read_summaries(&jids, &indexes, most).await?;
            summaries.extend(found.into_iter().filter(|job| filter.passes_unindexed(&job.load)).take(left));
            match page.entries.last() {
                Some(last) if page.more && summaries.len() < limit => range = range.after_key(&last.key).limit(PAGE),
                _ => return Ok(summaries),
            }
        }
    }

    /// The last jobs in `range`, for each function, of its first `minions` minions.
    pub(super) async fn read_last_jobs(&self, range: Range, minions: usize) -> Result<Vec<LastJob>, StoreError> {
        let prefix = self.layout.last_jobs();
        let mut range = range.limit(PAGE);
        let mut last_jobs = Vec::new();
        let mut previous = None::<(String, String)>;
        let mut minions_seen = 0;
        loop {
            let page = self.client.page(&range).await?;
            for entry in &page.entries {
                let mut names = rest_of(entry, &prefix).split('\0').map(str::to_owned);
                let pair = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
                minions_seen += usize::from(previous.as_ref().is_none_or(|(minion, _)| *minion != pair.0));
                if minions_seen > minions {
                    return Ok(last_jobs);
                }
                if previous.as_ref() != Some(&pair) {
                    let jid = jid_at_end_of(&entry.key)?;
                    let (success, ended_at): (bool, Timestamp) = serde_json::from_str(&entry.value)?;
                    let minion = self.name(&jid, &pair.0).await?;
                    let fun = self.name(&jid, &pair.1).await?;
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

    pub(super) async fn read_events(
        &self,
        filter: &EventFilter,
        limit: usize,
        budget: Budget,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let of_job = |jid: &Jid| self.layout.dir(Some(jid)).event("");
        let lists = match (&filter.jid, &filter.tag) {
            (Some(jid), _) => vec![of_job(jid)],
            (None, Some(tag)) => {
                job_in_tag(tag).iter().map(of_job).chain([self.layout.tagged(&key(tag), "")]).collect()
            }
            (None, None) => vec![self.layout.event("")],
        };
        let mut events = Vec::new();
        for list in lists {
            events.extend(self.events_in(&list, filter, limit, &budget).await?);
        }
        events.sort_by_key(|event| event.id);
        events.truncate(limit);
        Ok(events)
    }

    /// `list` is the prefix of keys that end in an event's id.
    async fn events_in(
        &self,
        list: &str,
        filter: &EventFilter,
        limit: usize,
        budget: &Budget,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let mut range = Range::under(list).keys_only().limit(limit.clamp(1, PAGE));
        let mut events = Vec::new();
        if let Some(after) = filter.after {
            range = range.after(&format!("{list}{after}"));
        }
        loop {
            let page = self.client.page(&range).await?;
            let keys = page.entries.iter().map(|entry| self.layout.event(rest_of(entry, list))).collect();
            let found: Vec<Arc<Event>> = self.documents(self.client.values(keys, budget).await?, budget).await?;
            events.extend(found.into_iter().filter(|event| filter.tag.as_ref().is_none_or(|tag| event.tag == *tag)));
            match page.entries.last() {
                Some(last) if page.more && events.len() < limit => range = range.after_key(&last.key).limit(PAGE),
                _ => return Ok(events),
            }
        }
    }
}
