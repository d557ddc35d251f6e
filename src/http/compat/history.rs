//! `/jobs` and the `jobs` runner, answered from saltgate's store.

use axum::{extract::State, response::Response};

use serde_json::json;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    lowstate::{Chunk, Mode},
    reply::{Accept, describe},
};
use crate::{
    http::{extract::Path, problem::Problem, state::Api},
    identity::Principal,
    jobs::{JobError, Watch},
    model::{JobSummary, Timestamp},
    policy::Authorized,
    returner::JobFilter,
    salt::view::{self, Listing, Query, QueryError, Shape},
    tasks::Offload,
};

/// Salt's lists have no pages.
const MAX_LISTED: usize = 100_000;
const PAGE: usize = 1000;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_jobs)).routes(routes!(get_job))
}

impl Api {
    /// Tells whether a call reads the job cache. It refuses one that the master would answer with other users' jobs.
    pub(super) async fn check_look_up(&self, authorized: &Authorized, mode: Mode) -> Result<bool, Problem> {
        match Query::of(authorized.call()) {
            None => return Ok(false),
            Some(Ok(_)) if mode == Mode::Sync && !authorized.is_left_to_master() => {}
            Some(Err(QueryError::Arguments(error))) if !authorized.principal().sees_everyone() => {
                return Err(Problem::invalid(format!("{}: {error}", authorized.call().fun)));
            }
            Some(_) => self.jobs.history.refuse_prying(authorized).await?,
        }
        Ok(true)
    }

    /// The answer of a `jobs` runner, unless the master has to give it.
    pub(super) async fn look_up(&self, authorized: &Authorized) -> Result<Option<Shape>, Problem> {
        let viewer = authorized.principal();
        let master_id = &self.options.salt_api.master_id;
        match Query::of(authorized.call()).filter(|_| !authorized.is_left_to_master()) {
            Some(Ok(Query::Job(query))) => Ok(match self.stored_job(viewer, &query.jid).await? {
                None if self.may_ask_master(viewer, &query.jid) => None,
                None => Some(query.shape(None, master_id)),
                Some(watch) => {
                    let reads_values = query.reads_values(&watch.peek().load);
                    let job = if reads_values { watch.whole().await? } else { watch.outline().await? };
                    Some(query.shape(Some(&job), master_id))
                }
            }),
            Some(Ok(Query::List(listing))) => self.list(viewer, *listing).await.map(Some),
            _ => Ok(None),
        }
    }

    /// About a job that the store lacks. The master's cache still has one that was purged.
    fn may_ask_master(&self, viewer: &Principal, jid: &str) -> bool {
        viewer.sees_everyone() && !jid.parse().is_ok_and(|jid| self.jobs.is_purged(&jid))
    }

    /// `None` also where the store is down and the master can answer in its place.
    async fn stored_job(&self, viewer: &Principal, jid: &str) -> Result<Option<Watch>, Problem> {
        let Ok(jid) = jid.parse() else { return Ok(None) };
        match self.jobs.history.watch(viewer, &jid).await {
            Ok(watch) => Ok(Some(watch).filter(|watch| watch.peek().load.master == *viewer.master())),
            Err(JobError::NotFound(_)) => Ok(None),
            Err(JobError::Store(_)) if viewer.sees_everyone() && self.options.salt_api.has_master => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn list(&self, viewer: &Principal, listing: Listing) -> Result<Shape, Problem> {
        // Clients that list every job expect as many as the master keeps, and the store keeps far more.
        let has_bound = listing.limit.is_some() || listing.until.is_some();
        let age = self.options.salt_api.job_cache_age.filter(|age| !age.is_zero() && !has_bound);
        let since = listing.since.or(age.map(|age| Timestamp::now() - age));
        let mut filter =
            JobFilter { since, until: listing.until, scope: Some(Default::default()), ..JobFilter::default() };
        let most = listing.limit.unwrap_or(MAX_LISTED).min(MAX_LISTED);
        let mut found = Vec::<JobSummary>::new();
        static FILTERS: Offload = Offload::new(4);
        let listing = std::sync::Arc::new(listing);
        while found.len() < most {
            let page = self.jobs.history.list(viewer, filter.clone(), PAGE).await?;
            filter.before = page.get(PAGE - 1).map(|last| last.load.jid.clone());
            let listing = listing.clone();
            found.extend(
                FILTERS.run(move || Vec::from_iter(page.into_iter().filter(|job| listing.keeps(&job.load)))).await,
            );
            if filter.before.is_none() {
                break;
            }
        }
        found.truncate(most);
        let master_id = self.options.salt_api.master_id.clone();
        let shaped = tokio::task::spawn_blocking(move || listing.shape(&found, &master_id)).await;
        shaped.map_err(|_| Problem::unavailable("stopping", "saltgate is stopping"))
    }
}

describe!(JobList, 200, "The jobs that you may see, by jid, as far back as the master's own job cache reaches.", {
    "return": [{"20261225040856123456": {"Function": "test.ping", "Arguments": [], "Target": "*", "Target-type": "glob",
        "User": "admin", "StartTime": "2026, Dec 25 04:08:56.123456"}}]});

/// List jobs
#[utoipa::path(get, path = "/jobs", tag = "salt-api", operation_id = "salt_api_list_jobs", responses(JobList))]
async fn list_jobs(State(api): State<Api>, viewer: Principal, accept: Accept) -> Result<Response, Problem> {
    api.check_enabled(&viewer, "runner")?;
    Ok(accept.returning(vec![api.list(&viewer, Listing::default()).await?]).await)
}

describe!(OneJob, 200, "The job as `jobs.list_job` gives it, and its returns so far.", {
    "info": [{"jid": "20261225040856123456", "Function": "test.ping", "Arguments": [], "Target": "*",
        "Target-type": "glob", "User": "admin", "StartTime": "2026, Dec 25 04:08:56.123456", "Minions": ["web1"],
        "Result": {"web1": {"return": true, "retcode": 0, "success": true}}}],
    "return": [{"web1": true}]});

/// Look up a job
///
/// For someone who sees everyone's jobs, the master is asked about a jid that saltgate's store lacks.
#[utoipa::path(get, path = "/jobs/{jid}", tag = "salt-api", operation_id = "salt_api_get_job",
    params(("jid" = String, Path, example = "20261225040856123456")), responses(OneJob, (status = 504), (status = 507)))]
async fn get_job(
    State(api): State<Api>,
    viewer: Principal,
    accept: Accept,
    Path(jid): Path<String>,
) -> Result<Response, Problem> {
    api.check_enabled(&viewer, "runner")?;
    match api.stored_job(&viewer, &jid).await? {
        Some(watch) => from_the_store(&api, &watch, accept).await,
        None if api.may_ask_master(&viewer, &jid) => {
            let chunk = Chunk::of([("client", "runner"), ("fun", "jobs.list_job"), ("jid", &jid)])?;
            let info = Box::pin(api.run_one(viewer, chunk)).await?.into_value();
            let results = info["Result"].as_object().into_iter().flatten();
            let returns = Shape::map(results.map(|(minion, result)| (minion, json!(result["return"]).into())));
            Ok(accept.reply(one_job(info.into(), returns)).await)
        }
        None => Err(Problem::not_found(format!("there is no job {jid}"))),
    }
}

fn one_job(info: Shape, returns: Shape) -> Shape {
    Shape::map([("info", vec![info].into()), ("return", vec![returns].into())])
}

/// Clients poll this route, so a job's JSON is written once for each of its changes.
async fn from_the_store(api: &Api, watch: &Watch, accept: Accept) -> Result<Response, Problem> {
    let reads_values = view::reads_values(&watch.peek().load);
    let job = if reads_values { Box::pin(watch.whole()).await? } else { watch.outline().await? };
    if let Some(kept) = watch.kept_reply(&job).filter(|_| accept == Accept::Json) {
        return Ok(accept.respond(kept));
    }
    let master_id = &api.options.salt_api.master_id;
    let content = one_job(view::listed(&job, master_id), view::returns(&job, master_id));
    if !job.unloaded().is_empty() {
        return Ok(Box::pin(api.reply(accept, content)).await?);
    }
    let body = accept.body(content).await?;
    if accept == Accept::Json {
        watch.keep_reply(&job, body.clone());
    }
    Ok(accept.respond(body))
}
