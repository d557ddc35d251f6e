//! Shows what a job that awaits approval would do, and asks its requester.

use std::io::IsTerminal;

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    connection::Connection,
    output::{block, print, printable, some_names},
    received::Received,
    states,
};
use crate::{
    api::{
        jobs::{JobOrOutline, SummaryDocument},
        rollouts::Decision,
    },
    cli::Failure,
    model::Map,
    rollouts::{PlanGroup, Progress, ShownStage},
};

/// The fields of a job that tell how it goes. All others are of its call, and are shown to an approver.
const NOT_OF_THE_CALL: &[&str] =
    &["jid", "origin", "rollout", "status", "phase", "started_at", "ended_at", "counts", "steps", "results", "masters"];

/// The fields of a call that run something beside its function, or say in which order.
const OF_A_TURN: [&str; 6] = ["before", "check", "after", "rollback", "order", "one_per"];

/// For a list of requests, whose rows have room only for the function.
pub fn print_turn(job: &SummaryDocument) {
    let options = json!(job.options);
    let fields = Map::from_iter(OF_A_TURN.iter().filter_map(|&name| Some((name.into(), options.get(name)?.clone()))));
    if !fields.is_empty() {
        print(&format!("\njob {} also asks for:\n{}", job.jid, block(&fields.into())));
    }
}

/// What an approver decides on: the call, its minions and its plans.
pub async fn print_request(gateway: &Connection, job: &Received<JobOrOutline>) -> Result<(), Failure> {
    let jid = job.outline.summary.jid.as_str();
    // From the JSON, so that no field of the call can be hidden by being unknown here.
    let mut call = job.json().as_object().cloned().unwrap_or_default();
    let is_set = |value: &Value| !value.is_null() && *value != json!([]) && *value != json!({});
    call.retain(|name, value| is_set(value) && !NOT_OF_THE_CALL.contains(&name.as_str()));
    print(&format!("job {jid} asks for:\n{}", block(&call.into())));
    if !job.outline.summary.options.rollout.preview {
        let rollout: Progress = gateway.get(&["jobs", jid, "rollout"]).await?;
        for group in rollout.groups.iter().filter(|group| group.stage != ShownStage::Skipped) {
            print(&format!("on {}", some_names(&group.minions.minions, group.minions.count)));
        }
        return Ok(());
    }
    let print_plans = |plans: Vec<PlanGroup>| {
        for plan in plans {
            print(&states::plan(&some_names(&plan.minions.minions, plan.minions.count), plan.states.as_deref()));
        }
    };
    gateway.each_page(|| gateway.request(Method::GET, &["jobs", jid, "plan"]), print_plans).await
}

/// Asks the requester about their own preview, if there is a person to ask. Tells whether the job is worth following.
pub async fn confirm(gateway: &Connection, job: &SummaryDocument) -> Result<bool, Failure> {
    let jid = job.jid.as_str();
    if let Some(approvals) = &job.options.rollout.approvals {
        let rule = printable(&approvals.rule);
        note!("the rule {rule} has it wait for approval by {}: saltgate jobs {jid} --approve", approvals.needed);
        return Ok(true);
    }
    if !std::io::stdin().is_terminal() || !gateway.get::<Progress>(&["jobs", jid, "rollout"]).await?.may_approve {
        note!("nothing has changed yet; its requester goes on with: saltgate jobs {jid} --approve");
        return Ok(false);
    }
    crate::cli::stdio::write_note("Make these changes? [y/N] ");
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    let verb = if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) { "approve" } else { "reject" };
    gateway.execute(gateway.request(Method::POST, &["jobs", jid, verb]).json(&Decision::default())).await?;
    Ok(true)
}
