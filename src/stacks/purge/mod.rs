//! Takes what a purged job has returned out of the stacks that it was a step of.

mod scrub;

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;

use self::scrub::{PURGED, Taken};
use super::{
    error::StackError,
    lifecycle::Environment,
    prepare::Preparer,
    service::Stacks,
    stack::{Entry, Summary},
    store,
};
use crate::{
    db::DbError,
    jobs::JobError,
    model::{Event, EventId, Jid},
    tasks::Offload,
};

static SCRUBBING: Offload = Offload::new(1);

/// A few events of one tag may have the same time.
const EVENTS_AT_A_TIME: usize = 4;

impl Stacks {
    /// The stacks that have one of those jobs as a step, deleted ones too.
    pub async fn with_steps(&self, jids: &[Jid]) -> Result<Vec<Summary>, DbError> {
        store::naming(&self.db, jids).await
    }

    /// Gives the stack's events that quote those jobs, for the caller to remove. It may be repeated.
    pub async fn purge(&self, found: &Summary, jids: &[Jid]) -> Result<Vec<Arc<Event>>, JobError> {
        let mut events = Vec::new();
        for entry in self.scrub(found, jids).await? {
            let tag = entry.event(&found.name).tag;
            let stored = self.jobs.history.tagged_events(&tag, EventId::before(entry.at), EVENTS_AT_A_TIME).await?;
            events.extend(stored.into_iter().filter(|event| event.id.time == entry.at));
        }
        Ok(events)
    }

    /// Gives the entries of the log whose reason has lost a part, now or earlier.
    async fn scrub(&self, found: &Summary, jids: &[Jid]) -> Result<Vec<Entry>, JobError> {
        let request = match self.request_of(found).await {
            Err(StackError::Db(error)) => return Err(error.into()),
            other => other.ok().flatten(),
        };
        let mut transaction = self.db.begin().await?;
        let Some(stack) = store::lock(&mut transaction, found.created_at).await? else { return Ok(Vec::new()) };
        stack.summary.check_at_rest()?;
        if stack.summary.version != found.version {
            return Err(JobError::Conflict(format!("stack {} has just changed", found.name)));
        }
        let mut history = store::history(&mut transaction, &stack).await?;
        let jids = HashSet::from_iter(jids.iter().cloned());
        let stacks = self.clone();
        let scrub = move || {
            let taken = Taken::from(&jids, &history);
            let mut preparer = Preparer { shared: &stacks, template: request.as_ref().map(|own| &own.template) };
            let broken = preparer.broken_delete("its delete took a value from a job that has been purged");
            taken.remove_from(&mut history, &broken);
            if taken.has_attributes() {
                let mut resources = stack.lifecycle.resources().to_vec();
                resources.iter_mut().for_each(|resource| taken.remove_from_resource(resource, &broken));
                let head = &mut history.head;
                // Otherwise the outputs may be an earlier template's, and nothing tells what they took.
                if head.status.is_made() && preparer.template.is_some() {
                    (head.outputs, head.reason) = preparer.outputs(&resources);
                } else {
                    head.outputs.values_mut().for_each(|output| *output = Value::Null);
                }
            }
            history
        };
        let history = SCRUBBING.run(scrub).await;
        store::rewrite(&mut transaction, found.created_at, &history).await?;
        transaction.commit().await?;
        let entries = history.log.into_iter().flat_map(|row| row.entries);
        Ok(entries.filter(|entry| entry.change.reason().is_some_and(|reason| reason.contains(PURGED))).collect())
    }
}

impl Summary {
    /// The driver of a stack in progress has all of it in memory, and would store it again.
    pub fn check_at_rest(&self) -> Result<(), JobError> {
        match self.head.status.is_in_progress() {
            true => Err(JobError::Conflict(format!(
                "the job is a step of stack {}, which is in progress: wait for its end",
                self.name
            ))),
            false => Ok(()),
        }
    }
}
