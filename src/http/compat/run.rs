//! Runs a lowstate: checks all of it, and then takes its chunks in turn.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use axum::http::StatusCode;

use super::{
    lowstate::{Chunk, Mode, Style},
    outcome,
};
use crate::{
    auth::{AuthError, Authorized, Principal, audit},
    engine::EngineError,
    http::{Api, problem::Problem},
    jobs::{JobError, Submission, Watch},
    model::{Call, Client, TargetType, salt_view::Shape},
};

impl Api {
    /// One result for each chunk, but for a batch, which has one for each minion.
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
            results.extend(step.await.map_err(|problem| if at == 0 { problem } else { after_others(problem, at) })?);
        }
        Ok(results)
    }

    /// For a route that stands for one call.
    pub(super) async fn run_one(&self, caller: Principal, chunk: Chunk) -> Result<Shape, Problem> {
        Ok(self.run_lowstate(vec![(caller, chunk)]).await?.pop().unwrap_or_default())
    }

    /// As in Salt, a master that does not set `netapi_enable_clients` enables none.
    pub(super) fn check_enabled(&self, caller: &Principal, client_name: &str) -> Result<(), Problem> {
        let is_enabled = match &self.options.enabled_clients {
            Some(enabled) => enabled.iter().any(|name| name == client_name),
            None => !self.options.salt_api.has_master,
        };
        is_enabled.then_some(()).ok_or_else(|| {
            let detail = format!("client: the master's netapi_enable_clients does not have {client_name}");
            audit::denial(caller, client_name, &detail);
            Problem::new(StatusCode::BAD_REQUEST, "client_disabled", detail)
        })
    }

    /// `None` if the target means no minion, which is no error in salt-api.
    async fn check(&self, caller: &Principal, Chunk { call, style }: &Chunk) -> Result<Option<Authorized>, Problem> {
        self.check_enabled(caller, style.client_name)?;
        let mut asked = call.clone();
        asked.options.failhard = style.failhard.unwrap_or(self.options.salt_api.failhard);
        let authorized = match self.auth.authorize(caller, asked).await {
            Err(AuthError::Engine(EngineError::NoMinions)) => return Ok(None),
            other => other?,
        };
        let is_look_up = self.check_look_up(&authorized, style.mode).await?;
        match call.client {
            Client::Runner if !is_look_up => self.fit_to_runner(authorized).await.map(Some),
            _ => Ok(Some(authorized)),
        }
    }

    /// As in salt-api, a runner must exist, and gets only the keywords that it takes.
    async fn fit_to_runner(&self, authorized: Authorized) -> Result<Authorized, Problem> {
        let (call, fun) = (authorized.call(), authorized.call().fun.to_string());
        let strays = async {
            if call.kwarg.is_empty() { Ok(Vec::new()) } else { self.engine.stray_keywords(&fun, &call.kwarg).await }
        };
        let (is_offered, strays) =
            tokio::try_join!(self.engine.offers(Client::Runner, &fun), strays).map_err(JobError::from)?;
        if !is_offered {
            return Err(Problem::invalid(format!("fun: the runner '{fun}' is not available")));
        } else if strays.is_empty() {
            return Ok(authorized);
        }
        let mut fitted = call.clone();
        let strays = HashSet::<_>::from_iter(strays);
        fitted.kwarg.retain(|keyword, _| !strays.contains(keyword));
        Ok(self.auth.authorize(authorized.principal(), fitted).await?)
    }

    async fn run_chunk(&self, authorized: Authorized, style: Style) -> Result<Vec<Shape>, Problem> {
        if style.mode == Mode::Sync
            && let Some(answer) = self.look_up(&authorized).await?
        {
            return Ok(vec![outcome::of_look_up(&authorized, answer, style, || self.jobs.next_jid())]);
        }
        // A password's Salt token lasts for as long as its principal is held.
        let (_caller, known) = (authorized.principal().clone(), self.known_minions(authorized.call(), style).await);
        let watch = match self.jobs.submit(authorized, Submission::default()).await {
            Err(JobError::Engine(EngineError::NoMinions)) => return Ok(outcome::of_no_minions(style)),
            other => other?,
        };
        if style.mode == Mode::Async {
            watch.stored().await?;
            return Ok(vec![outcome::of_start(&watch.peek(), known.as_ref())]);
        }
        self.wait_out(&watch, style).await?;
        let job = watch.job().await?;
        Ok(match (job.load.client, style.mode) {
            (Client::Local, Mode::Batch) if style.raw => {
                outcome::of_raw_batch(&self.jobs.job_events(&watch, None, i32::MAX as usize).await?)
            }
            (Client::Local, Mode::Batch) => outcome::of_batch(&job),
            (Client::Local, _) => vec![outcome::of_local(&job, style)],
            (Client::Runner, _) => vec![outcome::of_runner(&job, style)],
            (Client::Wheel, _) => vec![outcome::of_wheel(&job)],
        })
    }

    /// Which names of a list are minions at all. Pollers wait for each one that `local_async` gives them.
    async fn known_minions(&self, call: &Call, style: Style) -> Option<BTreeSet<String>> {
        let list =
            call.target.as_ref().filter(|target| target.tgt_type == TargetType::List && style.mode == Mode::Async);
        self.engine.resolve(list?).await.ok()
    }

    /// Minions are waited for until the job ends, and a runner for its `timeout`.
    async fn wait_out(&self, watch: &Watch, style: Style) -> Result<(), Problem> {
        let patience = match watch.peek().load.client {
            Client::Runner => style.patience.unwrap_or(self.options.salt_api.runner_timeout),
            Client::Local | Client::Wheel => Duration::MAX,
        };
        self.wait_for(watch, patience).await;
        if watch.peek().end().is_some() {
            return Ok(());
        }
        watch.stored().await?;
        let detail = format!("job {} has not ended yet, and goes on: look it up later", watch.jid());
        Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, "job_still_running", detail))
    }
}

/// A status that invites the caller to send the request again would have the earlier chunks run twice.
fn after_others(problem: Problem, at: usize) -> Problem {
    let detail = format!("lowstate[{at}] failed, and the chunks before it have run: {}", problem.detail);
    match StatusCode::from_u16(problem.status) {
        Ok(status) if ![429, 503].contains(&problem.status) => Problem::new(status, problem.code, detail),
        _ => Problem::new(StatusCode::GATEWAY_TIMEOUT, "outcome_unknown", detail),
    }
}
