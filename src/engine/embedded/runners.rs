//! The runner functions.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    function::{Failure, Function, Outcome, ok, ready, seconds},
    host::Host,
    running::Worker,
};
use crate::{
    model::{Jid, Job, JobSummary, MASTER, Map, Target},
    returner::{JobFilter, StoreError},
    salt::{
        python::Arguments,
        view::{self, Listing, Query},
    },
};

/// A listing has at most this many jobs, the newest.
const MAX_LISTED: usize = 10_000;
const PAGE: usize = 500;

/// An entry for a function that [`Query`] reads the arguments of.
macro_rules! from_store {
    ($name:literal, $doc:literal) => {
        Function {
            name: $name,
            signature: "* **",
            doc: $doc,
            run: |host, arguments| Box::pin(read_store(host, $name, arguments.more, arguments.keywords)),
        }
    };
}

pub static RUNNERS: &[Function<Host>] = &[
    from_store!("jobs.lookup_jid", "What each minion returned for a job."),
    from_store!("jobs.list_job", "A job, with its results."),
    from_store!("jobs.print_job", "A job, with its results, under its jid."),
    from_store!("jobs.exit_success", "Whether each minion's return for a job is true."),
    from_store!("jobs.list_jobs", "The jobs, by jid."),
    from_store!("jobs.list_jobs_filter", "The newest jobs, as a list."),
    Function {
        name: "jobs.last_run",
        signature: "metadata? function? target?",
        doc: "The newest job that matches, with its results.",
        run: |host, arguments| Box::pin(last_run(host, arguments)),
    },
    Function {
        name: "jobs.active",
        signature: "",
        doc: "The jobs that minions are at.",
        run: |host, _| Box::pin(active(host)),
    },
    Function {
        name: "manage.status",
        signature: "output? tgt? tgt_type? timeout? gather_job_timeout?",
        doc: "The accepted minions, as up and down.",
        run: |host, arguments| Box::pin(async move { ok(status(host, &arguments).await?) }),
    },
    Function {
        name: "manage.up",
        signature: "tgt? tgt_type? timeout? gather_job_timeout?",
        doc: "The accepted minions that are up.",
        run: |host, arguments| Box::pin(async move { ok(status(host, &arguments).await?["up"].take()) }),
    },
    Function {
        name: "manage.down",
        signature: "removekeys? tgt? tgt_type? timeout? gather_job_timeout?",
        doc: "The accepted minions that are down.",
        run: |host, arguments| Box::pin(async move { ok(status(host, &arguments).await?["down"].take()) }),
    },
    Function {
        name: "test.arg",
        signature: "* **",
        doc: "Return the arguments.",
        run: |_, mut arguments| {
            arguments.keywords.retain(|name, _| !name.starts_with("__"));
            ready(ok(json!({"args": arguments.more, "kwargs": arguments.keywords})))
        },
    },
    Function {
        name: "test.sleep",
        signature: "s_time?",
        doc: "Sleep for so many seconds, 10 by default.",
        run: |_, arguments| {
            Box::pin(async move {
                tokio::time::sleep(seconds(arguments.get("s_time").unwrap_or(&10.into()))?).await;
                ok(true)
            })
        },
    },
];

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::exception("SaltCacheError", error)
    }
}

/// Embedded minions are always up.
async fn status(host: &Host, arguments: &Arguments) -> Result<Value, Failure> {
    let target = json!({
        "tgt": arguments.get("tgt").unwrap_or(&"*".into()),
        "tgt_type": arguments.get("tgt_type").unwrap_or(&"glob".into()),
    });
    let target = Target::deserialize(target).map_err(|error| Failure::Invocation(error.to_string()))?;
    let mut selection = host.fleet.select(&target).await.map_err(|error| Failure::Invocation(error.to_string()))?;
    selection.minions.sort_unstable();
    Ok(json!({"up": host.fleet.names(&selection.minions).collect::<Vec<_>>(), "down": []}))
}

fn query(fun: &str, positional: Vec<Value>, keywords: Map) -> Result<Query, Failure> {
    Query::parse(fun, positional, keywords).map_err(|error| Failure::Invocation(error.to_string()))
}

async fn read_store(host: &Host, fun: &str, positional: Vec<Value>, keywords: Map) -> Outcome {
    match query(fun, positional, keywords)? {
        Query::Job(query) => {
            let job = match query.jid.parse() {
                Ok(jid) => host.store.job(&jid).await?,
                Err(_) => None,
            };
            ok(query.answer(job.as_ref(), MASTER))
        }
        Query::List(listing) => {
            let limit = listing.limit.map_or(MAX_LISTED, |limit| limit.min(MAX_LISTED));
            ok(listing.answer(&newest(host, &listing, limit).await?, MASTER))
        }
    }
}

async fn newest(host: &Host, listing: &Listing, limit: usize) -> Result<Vec<JobSummary>, StoreError> {
    let mut filter = JobFilter { since: listing.since, until: listing.until, ..JobFilter::default() };
    let mut jobs = Vec::new();
    while jobs.len() < limit {
        let page = host.store.jobs(&filter, PAGE).await?;
        let Some(oldest) = page.last() else { break };
        filter.before = Some(oldest.load.jid.clone());
        // As in Salt, a runner is not in the job cache while it runs, so a listing leaves itself out.
        let listed = |job: &JobSummary| host.running.find(Worker::Master, &job.load.jid).is_none() || job.end.is_some();
        jobs.extend(page.into_iter().filter(|job| listing.keeps(&job.load) && listed(job)));
    }
    jobs.truncate(limit);
    Ok(jobs)
}

async fn last_run(host: &Host, arguments: Arguments) -> Outcome {
    let search = ["metadata", "function", "target"]
        .into_iter()
        .filter_map(|name| Some((format!("search_{name}"), arguments.get(name)?.clone())));
    let Query::List(listing) = query("jobs.list_jobs", Vec::new(), search.collect())? else { return ok(false) };
    match newest(host, &listing, 1).await?.first() {
        Some(job) => read_store(host, "jobs.print_job", vec![json!(job.load.jid)], Map::new()).await,
        None => ok(false),
    }
}

async fn active(host: &Host) -> Outcome {
    let mut working = BTreeMap::<Jid, Vec<Value>>::new();
    for (minion, id) in host.fleet.ids().iter().enumerate() {
        for (jid, _) in host.running.jobs_of(Worker::Minion(minion)) {
            working.entry(jid).or_default().push(json!({id: std::process::id()}));
        }
    }
    let mut active = Map::new();
    for (jid, running) in working {
        let describe = |job: Job| {
            let mut entry = view::heading(&job.load, MASTER);
            entry.insert("Running".into(), running.into());
            entry.insert("Returned".into(), job.returns().keys().cloned().collect());
            (jid.to_string(), Value::Object(entry))
        };
        // saltgate's own `saltutil.find_job` is not stored, so it is not shown.
        active.extend(host.store.job(&jid).await?.map(describe));
    }
    ok(active)
}
