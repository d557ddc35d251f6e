//! Makes one message for a chat of a job's events, or of changes in presence that come together.

use std::time::Duration;

use super::{
    backlog::{Backlog, Span},
    delivery::Status,
    message::{Console, Content, Message},
};
use crate::{
    cluster::work::{Fence, WorkError},
    identity::Principal,
    jobs::Jobs,
    model::{Jid, Timestamp},
    returner::Returner,
};

/// A bundle is sent once its job has ended and nothing has joined it for this long.
const QUIET_FOR: Duration = Duration::from_secs(2);
/// It is sent in any case when it is this old.
const LONGEST_FOR_A_JOB: Duration = Duration::from_secs(3600);
const LONGEST_WITHOUT_A_JOB: Duration = Duration::from_secs(60);

pub struct Bundle<'a> {
    /// A jid, or another name for events of no job.
    pub name: &'a str,
    pub backlog: &'a Backlog<'a>,
    pub fence: &'a Fence,
    pub jobs: &'a Jobs,
}

impl Bundle<'_> {
    /// Merges the rows if no more are likely to come, and else postpones them. Without a `saver` nothing can be sent.
    pub async fn merge_or_postpone(&self, console: &Console, saver: Option<&Principal>) -> Result<(), WorkError> {
        let jid = self.name.parse::<Jid>().ok();
        let is_running = jid.is_some()
            && self.jobs.history.store().await?.summaries(jid.as_slice()).await?.iter().any(|job| job.end.is_none());
        let Some(Span { first, last }) = self.backlog.span_of(self.name).await? else { return Ok(()) };
        let now = Timestamp::now();
        let is_overdue = now.since(first) > if jid.is_some() { LONGEST_FOR_A_JOB } else { LONGEST_WITHOUT_A_JOB };
        let is_complete = !is_running && now.since(last) >= QUIET_FOR;
        match saver {
            Some(saver) if is_overdue || is_complete => self.merge(console, saver, jid).await,
            _ => {
                let wait = (now.since(first) / 10).clamp(QUIET_FOR / 2, LONGEST_WITHOUT_A_JOB);
                Ok(self.backlog.postpone_bundle(self.fence, self.name, now + wait).await?)
            }
        }
    }

    /// The first row that the saver may see carries the summary of them all.
    async fn merge(&self, console: &Console, saver: &Principal, jid: Option<Jid>) -> Result<(), WorkError> {
        let job = match &jid {
            Some(jid) => self.jobs.history.outline(jid).await?,
            None => None,
        };
        // Of a rollout's check or test run, only the changes of health are told.
        let is_side_job = job.as_ref().is_some_and(|job| job.load.cause.purpose.is_some());
        let is_told = |message: &Message| {
            message.is_visible_to(saver)
                && !(is_side_job && matches!(message.content, Content::Share { state: None, .. }))
        };
        let mut rows = self.backlog.bundle(self.name).await?;
        let mut told = Vec::new();
        for row in &mut rows {
            match &row.message {
                Err(why) => row.delivery.give_up_unsent(why),
                Ok(message) if !is_told(message) => row.delivery.end(Status::Withheld),
                Ok(message) => {
                    if told.is_empty() {
                        row.delivery.due_at = Some(Timestamp::now());
                    } else {
                        row.delivery.end(Status::Merged);
                    }
                    told.push(message);
                }
            }
        }
        let Some(first) = told.first() else { return Ok(self.backlog.update(self.fence, &rows).await?) };
        let shares = Vec::from_iter(told.iter().map(|message| &message.content));
        let job = job.filter(|job| saver.sees_job(&job.load));
        let content = Content::Body(console.summary(jid.as_ref(), job.as_ref(), &shares));
        let summary = Message { owner: first.owner.clone(), master: first.master.clone(), content };
        Ok(self.backlog.merge(self.fence, rows, &summary).await?)
    }
}
