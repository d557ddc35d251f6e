//! The handle through which requests reach the stacks, and their reads.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::Semaphore;

use super::{
    error::StackError,
    lifecycle::Status,
    shared::Shared,
    stack::{Stack, Summary},
    store,
    template::Request,
    upgrade,
};
use crate::{
    cluster::work::Kind,
    db::{Db, DbError},
    identity::{Identity, Keyring, Principal},
    jobs::Jobs,
    model::{MasterName, Timestamp},
    policy::Policy,
    tasks::{Periodic, Tasks},
    template::{is_name, shown},
};

const KEEP_DELETED: Duration = Duration::from_secs(30 * 24 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const EVENT_READS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Stacks {
    pub(super) shared: Arc<Shared>,
}

impl std::ops::Deref for Stacks {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Stacks {
    /// Goes on with the stacks that are in progress. `tasks` must stop before jobs are drained.
    pub async fn start(
        db: Db,
        jobs: Jobs,
        identity: Arc<Identity>,
        policy: Arc<Policy>,
        keyring: Keyring,
        tasks: &Tasks,
    ) -> Result<Self, DbError> {
        upgrade::convert(&db, jobs.masters().own()).await?;
        Periodic::new("stack_retention", SWEEP_EVERY).spawn_sweep(tasks, db.clone(), async |db| {
            store::forget_deleted(&db, Timestamp::now() - KEEP_DELETED).await
        });
        let event_reads = Semaphore::new(EVENT_READS_AT_ONCE);
        let shared = Arc::new(Shared { db, jobs, identity, policy, keyring, event_reads, tasks: tasks.clone() });
        // A turn may wait for hours, so with a limit the waiting stacks would hold up the others.
        shared.jobs.masters().work.register(Kind::Stack, shared.clone(), usize::MAX, tasks);
        Ok(Self { shared })
    }

    /// Whether a create under this name would be refused.
    pub async fn is_in_use(&self, name: &str) -> Result<bool, StackError> {
        Ok(self.named(name).await?.is_some_and(|stack| stack.head.status != Status::DeleteComplete))
    }

    /// Someone else's stack is not found. With an `id`, a stack that has taken the name since is a conflict.
    pub async fn find(&self, viewer: &Principal, name: &str, id: Option<&str>) -> Result<Summary, StackError> {
        let visible = self.named(name).await?.filter(|stack| stack.is_visible_to(viewer));
        let stack = visible.ok_or_else(|| StackError::NotFound(name.to_owned()))?;
        if id.is_some_and(|id| id != stack.id()) {
            let why = format!("the name {name} now belongs to another stack, whose id is {}", stack.id());
            return Err(StackError::Conflict(why));
        }
        Ok(stack)
    }

    async fn named(&self, name: &str) -> Result<Option<Summary>, DbError> {
        if is_name(name) { store::named(&self.db, name).await } else { Ok(None) }
    }

    /// The stack as it is now, with its resources.
    pub async fn read(&self, found: Summary) -> Result<Stack, StackError> {
        let now = store::summary(&self.db, found.created_at).await?;
        store::load(&self.db, now.as_ref().unwrap_or(&found)).await?.ok_or(StackError::NotFound(found.name))
    }

    /// Those that are not deleted, newest first.
    pub async fn list(
        &self,
        viewer: &Principal,
        master: Option<&MasterName>,
        mut before: Option<Timestamp>,
        limit: usize,
    ) -> Result<Vec<Summary>, StackError> {
        let sees_others = self.jobs.masters().names().iter().any(|master| viewer.sees_everyone_on(master));
        let mut found = Vec::new();
        loop {
            let page = store::list(&self.db, (!sees_others).then(|| viewer.user()), before, limit).await?;
            before = page.last().filter(|_| page.len() == limit).map(|last| last.created_at);
            let is_wanted = |stack: &Summary| master.is_none_or(|master| stack.master == *master);
            found.extend(page.into_iter().filter(|stack| is_wanted(stack) && stack.is_visible_to(viewer)));
            if before.is_none() || found.len() >= limit {
                found.truncate(limit);
                return Ok(found);
            }
        }
    }

    /// With the hidden values masked. `None` if it cannot be decrypted.
    pub async fn shown_template(&self, stack: &Summary) -> Result<Option<Value>, StackError> {
        let Some(request) = self.request_of(stack).await? else { return Ok(None) };
        let shared = self.shared.clone();
        let show = move || {
            let written: Value = serde_json::from_str(&request.source).ok()?;
            Some(shown(&written["template"], &request.template.secrets, shared.jobs.redactor()))
        };
        Ok(tokio::task::spawn_blocking(show).await.ok().flatten())
    }

    /// `None` if it cannot be decrypted.
    pub(super) async fn request_of(&self, stack: &Summary) -> Result<Option<Request>, StackError> {
        let definition = store::definition(&self.db, stack.created_at).await?;
        let definition = definition.ok_or_else(|| StackError::NotFound(stack.name.clone()))?;
        Ok(definition.decrypt_request(&self.keyring).await)
    }
}
