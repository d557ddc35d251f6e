//! Says which of a stack's jobs wait for an approval, while a command follows the stack.

use std::{collections::HashSet, convert::Infallible};

use indicatif::ProgressBar;
use reqwest::Method;
use tokio::sync::Notify;

use super::{connection::Connection, events::until_answered, outline::outline_request, output::printable};
use crate::{
    api::{jobs::SummaryDocument, stacks::StackDocument},
    model::{Jid, rollout::Phase},
    stacks::AWAITS_APPROVAL,
};

/// Tells of each job once. An event may be a replay of a wait that is over, so it only `wakes` a new look at the stack.
pub async fn tell(gateway: &Connection, stack: &StackDocument, wakes: &Notify, bar: &ProgressBar) -> Infallible {
    let mut told = HashSet::new();
    let mut waiting = waiting_in(stack);
    loop {
        for (resource, jid) in waiting {
            if told.insert(jid.clone())
                && let Some(what) = what_it_needs(gateway, &jid).await
            {
                let resource = printable(&resource);
                bar.suspend(|| note!("{resource}: job {jid} waits for {what}: saltgate jobs {jid} --approve"));
            }
        }
        wakes.notified().await;
        let look_up = || gateway.send(gateway.request(Method::GET, &["stacks", &stack.overview.name]));
        // The stack's own stream meets the same failure, and reports it.
        waiting = until_answered(look_up).await.map(|now| waiting_in(&now)).unwrap_or_default();
    }
}

fn waiting_in(stack: &StackDocument) -> Vec<(String, Jid)> {
    let waiting = stack.resources.iter().filter(|(_, resource)| resource.reason.as_deref() == Some(AWAITS_APPROVAL));
    waiting.filter_map(|(name, resource)| Some((name.clone(), resource.jid.clone()?))).collect()
}

/// `None` if the job no longer waits.
async fn what_it_needs(gateway: &Connection, jid: &Jid) -> Option<String> {
    let look_up = || gateway.send::<SummaryDocument>(outline_request(gateway, jid.as_str()));
    // Someone may see a stack, and not its job on another master.
    let Ok(job) = until_answered(look_up).await else { return Some("an approval".into()) };
    (job.phase == Some(Phase::AwaitingApproval)).then(|| match &job.options.rollout.approvals {
        Some(asked) if asked.needed == 1 => format!("an approval under the rule {}", printable(&asked.rule)),
        Some(asked) => format!("{} approvals under the rule {}", asked.needed, printable(&asked.rule)),
        None => "the stack's owner to confirm its preview".into(),
    })
}
