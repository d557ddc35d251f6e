//! Runs a lowstate: checks every chunk, runs them in order, and shapes their results.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::TryStreamExt;

use super::{
    lowstate::{Chunk, Mode, ReplyStyle},
    outcome,
};
use crate::{
    audit,
    http::{problem::Problem, state::Api},
    identity::Principal,
    jobs::{Netapi, Watch},
    model::{Client, MasterChoice},
    policy::Authorized,
    salt::view::Shape,
};

impl Api {
    /// Returns one result per chunk. A batch has one per minion.
    pub(super) async fn run_lowstate(&self, lowstate: Vec<(Principal, Chunk)>) -> Result<Vec<Shape>, Problem> {
        let mut first = None;
        for (caller, chunk) in &lowstate {
            let call = self.check(caller, chunk).await?;
            first.get_or_insert(call);
        }
        let mut results = Vec::new();
        for (at, (caller, chunk)) in lowstate.iter().enumerate() {
            let step = async {
                // The chunks before may have taken long, or changed which minions a target means.
                let call = match first.take() {
                    Some(call) => call,
                    None => self.check(caller, chunk).await?,
                };
                match call {
                    Some(call) => self.run_chunk(call, chunk.style).await,
                    None => Ok(outcome::of_no_minions(chunk.style)),
                }
            };
            results
                .extend(step.await.map_err(|problem| if at == 0 { problem } else { later_chunk_failed(problem, at) })?);
        }
        Ok(results)
    }

    /// For a route that stands for one call.
    pub(super) async fn run_one(&self, caller: Principal, chunk: Chunk) -> Result<Shape, Problem> {
        let result = self.run_lowstate(vec![(caller, chunk)]).await?.pop().unwrap_or_default();
        self.loaded(result).await.map_err(Problem::unread)
    }

    pub(super) fn netapi(&self) -> Netapi<'_> {
        Netapi { jobs: &self.jobs, policy: &self.policy, engine: &*self.engine }
    }

    pub(super) fn check_enabled(&self, caller: &Principal, client_name: &str) -> Result<(), Problem> {
        let refusal = |why| Problem::new(StatusCode::BAD_REQUEST, "client_disabled", format!("client: {why}"));
        let checked = self.options.enabled_clients.check_name(client_name).map_err(refusal);
        checked.inspect_err(|problem| audit::denial(caller, client_name, &problem.detail))
    }

    /// `None` if the target matches no minion.
    async fn check(&self, caller: &Principal, Chunk { call, style }: &Chunk) -> Result<Option<Authorized>, Problem> {
        self.check_enabled(caller, style.client_name)?;
        if call.master.as_ref().is_some_and(|master| *master != MasterChoice::One(caller.master().clone())) {
            return Err(Problem::invalid(format!(
                "master: salt-api's routes reach only {}; /v1 reaches the others",
                caller.master()
            )));
        }
        let mut asked = call.clone();
        asked.options.failhard = style.failhard.unwrap_or(self.options.salt_api.failhard);
        let Some(authorized) = self.netapi().authorize(caller, asked).await? else { return Ok(None) };
        let is_look_up = self.check_look_up(&authorized, style.mode).await?;
        let is_runner = call.client == Client::Runner && !is_look_up;
        Ok(Some(if is_runner { self.netapi().fit_to_runner(authorized).await? } else { authorized }))
    }

    async fn run_chunk(&self, authorized: Authorized, style: ReplyStyle) -> Result<Vec<Shape>, Problem> {
        if style.mode == Mode::Sync
            && let Some(answer) = self.look_up(&authorized).await?
        {
            return Ok(vec![outcome::of_look_up(&authorized, answer, style, || self.jobs.next_jid())]);
        }
        let netapi = self.netapi();
        let known = if style.mode == Mode::Async { netapi.existing_minions(authorized.call()).await } else { None };
        let Some(watch) = netapi.start(authorized).await? else { return Ok(outcome::of_no_minions(style)) };
        if style.mode == Mode::Async {
            watch.stored().await?;
            return Ok(vec![outcome::of_start(&watch.peek(), known.as_ref())]);
        }
        self.wait_for_end(&watch, style).await?;
        let job = watch.outline().await?;
        let events = async || {
            self.jobs
                .history
                .job_events(&watch, None, usize::MAX)
                .try_collect::<Vec<_>>()
                .await
                .map_err(Problem::unread)
        };
        Ok(match (job.load.client, style.mode) {
            (Client::Local, Mode::Batch) if style.raw => outcome::of_raw_batch(&events().await?),
            (Client::Local, Mode::Batch) => outcome::of_batch(&job),
            (Client::Local, Mode::Ssh) => {
                vec![outcome::of_ssh(&job, &events().await?)]
            }
            (Client::Local, _) => vec![outcome::of_local(&job, style)],
            (Client::Runner, _) => vec![outcome::of_runner(&job, style)],
            (Client::Wheel, _) => vec![outcome::of_wheel(&job)],
        })
    }

    /// Minions are waited for until the job ends, and a runner for its `timeout`.
    async fn wait_for_end(&self, watch: &Watch, style: ReplyStyle) -> Result<(), Problem> {
        let timeout = match watch.peek().load.client {
            Client::Runner => style.timeout.unwrap_or(self.options.salt_api.runner_timeout),
            Client::Local | Client::Wheel => Duration::MAX,
        };
        self.wait_for(watch, timeout).await;
        if watch.peek().end().is_some() {
            return Ok(());
        }
        watch.stored().await?;
        let detail = format!("job {} has not ended yet, and goes on: look it up later", watch.jid());
        Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, "job_still_running", detail))
    }
}

/// The error for a chunk after the first. It must not invite a retry, which would run the earlier chunks twice.
fn later_chunk_failed(problem: Problem, at: usize) -> Problem {
    let detail = format!("lowstate[{at}] failed, and the chunks before it have run: {}", problem.detail);
    match problem.status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            Problem::new(StatusCode::GATEWAY_TIMEOUT, "outcome_unknown", detail)
        }
        status => Problem::new(status, problem.code, detail),
    }
}
