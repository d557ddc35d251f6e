//! What a step is given, and what both kinds of step do alike.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::work::Fence,
    identity::{Delegation, Principal, Support},
    jobs::JobError,
    model::Timestamp,
    stacks::{
        lifecycle::{Outcome, Progress, Resource, StepId, Verb, Verdict},
        prepare::{Attributes, Preparer, Unfilled},
        shared::Shared,
        store::{self, Authority},
        template::Template,
    },
    template::Filled,
};

pub const STOPPED: &str = "stopped, because the stack is being deleted";

/// What the steps of one turn share.
pub struct StepContext {
    pub shared: Arc<Shared>,
    pub fence: Fence,
    pub id: Timestamp,
    pub name: String,
    pub delegation: Delegation,
    /// `None` if it cannot be decrypted.
    pub template: Option<Template>,
    pub reports: mpsc::Sender<Report>,
}

impl StepContext {
    pub fn preparer(&self) -> Preparer<'_> {
        Preparer { shared: &self.shared, template: self.template.as_ref() }
    }
}

/// Progress that a step asks its driver to store.
pub struct Report {
    pub id: StepId,
    pub progress: Progress,
    /// Gets the time at which the write began, once it is committed. Dropped if the progress is refused.
    pub stored: oneshot::Sender<Instant>,
}

pub struct Step {
    pub context: Arc<StepContext>,
    pub id: StepId,
    pub verb: Verb,
    /// The resource's name.
    pub name: String,
    pub resource: Resource,
    pub attributes: Attributes,
    pub listens_since: Timestamp,
    /// When the write that began it started. `None` for a step that an earlier turn began.
    pub intended_at: Option<Instant>,
    /// Cancelled when the stack is to be deleted, unless this step is a delete.
    pub deleting: CancellationToken,
}

/// Why a step ends early.
pub enum Exit {
    Ended(Outcome),
    /// The turn is ending, and what is stored tells the next one how to go on.
    HandedOver,
}

impl Exit {
    pub fn because(verdict: Verdict, reason: impl ToString) -> Self {
        Self::Ended(Outcome::because(verdict, reason))
    }
}

impl Step {
    pub(super) fn shared(&self) -> &Shared {
        &self.context.shared
    }

    /// Whether a `get_attr` reads what this step gives.
    pub(super) fn wants_attributes(&self) -> bool {
        let is_read = |template: &Template| template.all_read.contains(&self.id.index);
        self.verb != Verb::Delete && self.context.template.as_ref().is_some_and(is_read)
    }

    /// The stack's owner, with their present permissions.
    pub(super) async fn owner(&self) -> Result<Principal, JobError> {
        let Shared { db, identity, .. } = self.shared();
        // A delete may have been asked for since the turn began, with a newer login or by someone else.
        let latest = if self.verb == Verb::Delete { store::authority(db, self.context.id).await? } else { None };
        let owner = match &latest {
            Some(Authority { delegation, is_sponsored: true }) => {
                identity.delegations.resume(delegation, Support::Sponsor)
            }
            Some(Authority { delegation, is_sponsored: false }) => {
                identity.delegations.resume(delegation, Support::Nobody)
            }
            None => identity.delegations.resume(&self.context.delegation, Support::Nobody),
        };
        Ok(owner.await?)
    }

    pub(super) fn fill(&self) -> Result<Filled, Exit> {
        let filled = self.context.preparer().fill(self.id.index, self.verb, &self.resource, self.attributes.clone());
        filled.map_err(|unfilled| match unfilled {
            Unfilled::Skipped(why) => Exit::because(Verdict::Skipped, why),
            Unfilled::Broken(why) => Exit::because(Verdict::NotRun, why),
        })
    }

    /// Resolves to a message once the step has taken this long, counted across restarts.
    pub(super) async fn timed_out(&self, limit: Option<Duration>) -> String {
        let Some(limit) = limit else { return std::future::pending().await };
        sleep(limit.saturating_sub(Timestamp::now().since(self.resource.began_at))).await;
        format!("timed out: its timeout is {} seconds", limit.as_secs_f64())
    }

    pub(super) async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T, Exit> {
        self.shared().tasks.stopping().run_until_cancelled(work).await.ok_or(Exit::HandedOver)
    }

    /// Waits until the progress is stored, and gives the time at which that write began. `None` if it is refused.
    pub(super) async fn report(&self, progress: Progress) -> Option<Instant> {
        let (stored, written_at) = oneshot::channel();
        self.context.reports.send(Report { id: self.id, progress, stored }).await.ok()?;
        written_at.await.ok()
    }
}
