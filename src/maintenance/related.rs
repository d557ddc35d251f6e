//! Finds the jobs that go with one that is purged, since they repeat its arguments or its returns.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;

use crate::{
    jobs::{JobError, Jobs, Wanted},
    model::Jid,
    returner::{self, JobFilter, Returner, Spooled, StoreError},
    salt::{job_reports, secrets},
};

const PAGE: usize = 200;

/// That job, those that it started, those that looked any of them up, and the listings that have any of them.
pub async fn jobs(Jobs { history, .. }: &Jobs, first: &Jid) -> Result<BTreeSet<Jid>, JobError> {
    let mut all = BTreeSet::new();
    let mut open = vec![first.clone()];
    while let Some(jid) = open.pop() {
        if all.insert(jid.clone()) {
            let children = history.all_wanted(&Wanted { parent: Some(jid.clone()), ..Wanted::default() }, &jid).await?;
            let mut naming =
                history.all_wanted(&Wanted { text: Some(jid.to_string()), ..Wanted::default() }, &jid).await?;
            naming.retain(|job| secrets::may_be_quoted_by(&job.load));
            open.extend(children.iter().chain(&naming).map(|job| job.load.jid.clone()));
        }
    }
    let listings = listings_of(history.store().await?, &all, first).await?;
    all.extend(listings);
    Ok(all)
}

async fn listings_of(store: &Spooled, jids: &BTreeSet<Jid>, first: &Jid) -> Result<Vec<Jid>, StoreError> {
    // A listing that began a little earlier may have read the cache later.
    let since = Some(first.time() - std::time::Duration::from_secs(600));
    let mut found = Vec::new();
    for fun in job_reports::LISTINGS {
        let mut filter = JobFilter { fun: Some(fun.to_owned()), since, ..JobFilter::default() };
        loop {
            let page = store.jobs(&filter, PAGE).await?;
            for listing in &page {
                if names_any(store, &listing.load.jid, jids).await? {
                    found.push(listing.load.jid.clone());
                }
            }
            filter.before = page.get(PAGE - 1).map(|last| last.load.jid.clone());
            if filter.before.is_none() {
                break;
            }
        }
    }
    Ok(found)
}

async fn names_any(store: &Spooled, listing: &Jid, jids: &BTreeSet<Jid>) -> Result<bool, StoreError> {
    let Some(job) = store.outline(listing).await? else { return Ok(false) };
    let mut returns = Box::pin(returner::loaded(store, job.returns().values().cloned().collect()));
    while let Some(answer) = returns.try_next().await? {
        if jids.iter().any(|jid| answer.value.text().contains(jid.as_str())) {
            return Ok(true);
        }
        tokio::task::yield_now().await;
    }
    Ok(false)
}

/// An orchestration announces its steps under an ID of its own, which looks like a jid and is no job's.
pub async fn orchestration_ids(store: &Spooled, jids: &[Jid]) -> Result<Vec<Jid>, StoreError> {
    let jobs = store.summaries(jids).await?;
    let mut ids =
        Vec::from_iter(BTreeSet::from_iter(jobs.iter().filter_map(|job| job.load.kind.orchestration().cloned())));
    let real = store.summaries(&ids).await?;
    ids.retain(|id| real.iter().all(|job| job.load.jid != *id));
    Ok(ids)
}
