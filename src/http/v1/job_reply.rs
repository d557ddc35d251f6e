//! Sends a job one result at a time, so that a large job takes little memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::{
    api::{jobs::JobDocument, results::ResultDocument},
    http::{problem::Problem, state::Api, streamed::Piece},
    jobs::Watch,
    model::{Jid, Job},
    returner::StoreError,
};

pub fn location(jid: &Jid) -> [(header::HeaderName, String); 1] {
    [(header::LOCATION, format!("/v1/jobs/{jid}"))]
}

pub fn json_response(status: StatusCode, body: Body) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Replies with a [`JobDocument`].
pub async fn reply(api: &Api, status: StatusCode, job: &Arc<Job>) -> Result<Response, StoreError> {
    let mut start = serde_json::to_string(&JobDocument { outline: (&**job).into(), results: BTreeMap::new() })?;
    // `results` is the last field. Cut its closing brace and the job's, so that the results can follow.
    start.truncate(start.len() - "}}".len());
    let names = job.results().into_iter().map(|(name, _)| name.to_owned()).collect();
    let field = |job: &Job, name: &str| {
        Ok(format!("{}:{}", json!(job.shown_name(name)), serde_json::to_string(&ResultDocument::new(job, name))?))
    };
    Ok(json_response(status, results(api, job, names, [start, "}}".into()], field).await?))
}

/// Writes `start`, the results of `names` joined by commas, and `end`. The text from `write` must end with the result's
/// closing brace, before which an unloaded return's value is put.
pub async fn results(
    api: &Api,
    job: &Arc<Job>,
    names: Vec<String>,
    [start, end]: [String; 2],
    write: fn(&Job, &str) -> serde_json::Result<String>,
) -> Result<Body, StoreError> {
    let unloaded = |job: &Job, name: &str| {
        job.returns().get(name).filter(|answer| answer.unloaded && !answer.is_stand_in()).cloned()
    };
    let returns = names.iter().filter_map(|name| unloaded(job, name)).collect();
    let job = job.clone();
    let each = names.into_iter().enumerate().flat_map(move |(at, name)| {
        let mut text = write(&job, &name).unwrap_or_default();
        text.insert_str(0, if at > 0 { "," } else { "" });
        if unloaded(&job, &name).is_none() {
            return vec![Piece::Text(text)];
        }
        text.pop();
        vec![Piece::Text(text + r#","return":"#), Piece::Value, Piece::Text("}".into())]
    });
    let pieces = [Piece::Text(start)].into_iter().chain(each).chain([Piece::Text(end)]);
    api.body_of(pieces, returns, |text, out| out.extend_from_slice(text.as_bytes())).await
}

impl Api {
    /// The job once it has ended, or else as it is after `wait`. One that awaits an approval is sent at once.
    pub(super) async fn reply_to_call(&self, watch: &Watch, wait: Option<Duration>) -> Result<Response, Problem> {
        if let Some(wait) = wait {
            let _ =
                tokio::time::timeout(wait, self.shutdown.closing.run_until_cancelled(watch.ended_or_awaiting())).await;
        }
        let job = self.rollouts.with_turns(watch).await?;
        let status = if wait.is_some() && job.end().is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        let unread = |cause| Problem::unread(cause).with_jid(job.jid());
        Ok((location(job.jid()), reply(self, status, &job).await.map_err(unread)?).into_response())
    }
}
