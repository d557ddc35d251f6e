//! Sets of dependent resources: templates, their graph, and their lifecycle.
//!
//! `template` and `lifecycle` are pure. A `driver` stores what the lifecycle decides, and runs a `step` for each
//! resource that it begins.

mod attributes;
mod driver;
mod error;
mod follow;
mod graph;
mod lifecycle;
mod permission;
mod prepare;
mod step;
mod store;
mod supervise;
mod template;
mod update;
mod verdict;

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Semaphore;

#[cfg(any(fuzzing, test))]
pub use self::lifecycle::Verb;
use self::{
    driver::Term,
    lifecycle::{EARLY_EVENT_WINDOW, Input, Lifecycle},
    prepare::Preparer,
    store::{Commander, Definition, Store, Write},
    supervise::Drivers,
};
pub use self::{
    error::StackError,
    lifecycle::{Plan, Status, Waiting},
    store::{Stack, Summary},
    template::Request,
};
use crate::{
    auth::{Auth, AuthError, Keyring, Principal, Right, audit},
    cluster::Route,
    db::{Db, DbError},
    jobs::Jobs,
    model::{MasterName, Timestamp, User},
    tasks::Tasks,
    template::{Task, is_name, shown},
};

/// The keyring's purposes for encrypting a stack's request and its resources' attributes.
const REQUEST: &str = "stack request";

#[derive(Clone)]
pub struct Stacks(Arc<Shared>);

pub struct Shared {
    store: Store,
    jobs: Jobs,
    auth: Auth,
    keyring: Keyring,
    drivers: Drivers,
    /// Limits the database connections that waiting resources use to poll for events.
    event_polls: Semaphore,
    tasks: Tasks,
}

impl std::ops::Deref for Stacks {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Stacks {
    /// Goes on with the stacks that are in progress. `tasks` must stop before jobs are drained.
    pub async fn start(db: Db, jobs: Jobs, auth: Auth, keyring: Keyring, tasks: &Tasks) -> Result<Self, DbError> {
        let store = Store(db);
        let drivers = Drivers::default();
        let event_polls = Semaphore::new(2);
        store.adopt(jobs.replica().slot(), jobs.masters().own()).await?;
        let shared = Shared { store, jobs, auth, keyring, drivers, event_polls, tasks: tasks.clone() };
        let stacks = Self(Arc::new(shared));
        tasks.spawn(stacks.clone().supervise());
        Ok(stacks)
    }

    /// The slot of a replica beside a stack's master. Any other than this one finds the stack in the database.
    fn driver_for(&self, master: &MasterName) -> Result<u8, StackError> {
        Ok(match self.jobs.masters().route(&master.clone().into()).map_err(AuthError::from)? {
            Route::Here => self.jobs.replica().slot(),
            Route::Via(slot) => slot,
        })
    }

    /// Whether a create under this name would be refused.
    pub async fn is_in_use(&self, name: &str) -> Result<bool, StackError> {
        Ok(is_name(name)
            && self.store.named(name).await?.is_some_and(|stack| stack.head.status != Status::DeleteComplete))
    }

    /// Gives the order of work: the resources of each list can run side by side.
    pub async fn validate(&self, owner: &Principal, request: Request) -> Result<Vec<Vec<String>>, StackError> {
        let graph = self.check(owner, request).await?.template.graph;
        Ok(graph.levels().iter().map(|level| graph.names(level).map(str::to_owned).collect()).collect())
    }

    async fn check(&self, owner: &Principal, mut request: Request) -> Result<Request, StackError> {
        self.check_owner(owner, &mut request).await?;
        if request.faults.0.is_empty() { Ok(request) } else { Err(StackError::Invalid(request.faults.0)) }
    }

    pub async fn create(&self, owner: &Principal, mut request: Request) -> Result<Stack, StackError> {
        if request.name.is_none() {
            request.faults.add("name", "is missing");
        }
        let Request { name, rollback, template, source, .. } = self.check(owner, request).await?;
        let name = name.unwrap_or_default();
        let replica = self.jobs.replica();
        let driver = self.driver_for(owner.master())?;
        let created_at = replica.clock().tick(Timestamp::now());
        // What was fired for an earlier stack of this name is not for this one.
        let earlier = self.store.named(&name).await?.map(|earlier| earlier.updated_at).unwrap_or_default();
        let lifecycle =
            Lifecycle::create(template.graph.clone(), rollback, earlier.max(created_at - EARLY_EVENT_WINDOW));
        let (head, counts, epoch, version) = Default::default();
        let user = owner.owner().clone();
        let parameters = template.shown_parameters();
        let summary = Summary {
            created_at,
            name,
            owner: user,
            master: Some(owner.master().clone()),
            parameters,
            updated_at: created_at,
            head,
            counts,
            epoch,
            version,
        };
        let mut stack = Stack { summary, lifecycle };

        let delegation = self.auth.delegate(owner).await?;
        let definition =
            Definition { delegation, ciphertext: self.keyring.encrypt(REQUEST, source.as_bytes()), secrets: None };
        match stack.next_write(replica.clock()) {
            Some(first) if self.store.insert(&stack, &definition, &first, driver).await? => {
                self.announce(&stack.summary, &first);
            }
            _ => return Err(StackError::Conflict(format!("the name {} is in use", stack.summary.name))),
        }
        audit::act(owner, "create stack", &stack.summary.name);
        if driver == replica.slot() {
            self.ensure_driver(Term { id: created_at, epoch }, stack.summary.version, Some(template));
        }
        Ok(stack)
    }

    /// Someone else's stack is not found. With an `id`, a stack that has taken the name since is a conflict.
    pub async fn find(&self, viewer: &Principal, name: &str, id: Option<&str>) -> Result<Summary, StackError> {
        let found = if is_name(name) { self.store.named(name).await? } else { None };
        let visible = found.filter(|stack| stack.is_visible_to(viewer));
        let stack = visible.ok_or_else(|| StackError::NotFound(name.to_owned()))?;
        if id.is_some_and(|id| id != stack.id()) {
            let why = format!("the name {name} now belongs to another stack, whose id is {}", stack.id());
            return Err(StackError::Conflict(why));
        }
        Ok(stack)
    }

    /// The stack as it is now, with its resources.
    pub async fn read(&self, found: Summary) -> Result<Stack, StackError> {
        let now = self.store.summary(found.created_at).await?;
        self.store.load_resources(now.as_ref().unwrap_or(&found)).await?.ok_or(StackError::NotFound(found.name))
    }

    /// Those that are not deleted, newest first.
    pub async fn list(
        &self,
        viewer: &Principal,
        master: Option<&MasterName>,
        before: Option<Timestamp>,
        limit: usize,
    ) -> Result<Vec<Summary>, StackError> {
        let sees_others = self.jobs.masters().names().iter().any(|master| viewer.sees_everyone_on(Some(master)));
        let mut before = before.map_or(i64::MAX, Timestamp::micros);
        let mut found = Vec::new();
        loop {
            let page = self.store.list((!sees_others).then(|| viewer.user()), before, limit).await?;
            let last = page.last().filter(|_| page.len() == limit).map(|last| last.created_at.micros());
            let is_wanted = |stack: &Summary| master.is_none_or(|master| stack.master.as_ref() == Some(master));
            found.extend(page.into_iter().filter(|stack| is_wanted(stack) && stack.is_visible_to(viewer)));
            match last {
                Some(last) if found.len() < limit => before = last,
                _ => return Ok(found.into_iter().take(limit).collect()),
            }
        }
    }

    pub async fn delete(&self, caller: &Principal, stack: Summary) -> Result<Stack, StackError> {
        self.command(caller, stack, "delete", Input::Delete).await
    }

    /// Counts a stack as deleted, and runs nothing.
    pub async fn abandon(&self, admin: &Principal, found: Summary) -> Result<Stack, StackError> {
        self.auth.check_right(admin, Right::Admin, "force the delete of a stack")?;
        let replica = self.jobs.replica();
        let mut is_accepted = false;
        let change = |stack: &mut Stack| {
            let left = stack.lifecycle.resources().iter().filter(|resource| resource.exists).count();
            let why = format!("forced by {}: {left} of its resources were left as they are", admin.user());
            is_accepted = stack.lifecycle.apply(Input::Abandon(why), Timestamp::now());
            stack.next_write(replica.clock())
        };
        let changed = self.store.change(found.created_at, replica.slot(), change).await?;
        let (stack, write) = changed.filter(|_| is_accepted).ok_or_else(|| still_in_progress(&found))?;
        if let Some(write) = write {
            self.announce(&stack.summary, &write);
            audit::act(admin, "force delete stack", &found.name);
        }
        Ok(stack)
    }

    /// Makes an admin the owner of a stack, or the user that they hand it `to`.
    pub async fn take_over(&self, admin: &Principal, found: Summary, to: Option<User>) -> Result<Stack, StackError> {
        self.auth.check_right(admin, Right::Admin, "take a stack over")?;
        let admin = &self.auth.on_master(admin, found.master.as_ref().unwrap_or(admin.master()))?;
        let (delegation, owner) = match to.filter(|to| to != admin.user()) {
            Some(to) => self.auth.delegate_to(&to, admin.master()).await?,
            None => (self.auth.delegate(admin).await?, admin.clone()),
        };
        if !self.store.set_owner(found.created_at, owner.owner(), &delegation).await? {
            return Err(still_in_progress(&found));
        }
        audit::handover(admin, "take over stack", &found.name, owner.user());
        self.read(found).await
    }

    /// With the hidden values masked. `None` if it cannot be decrypted.
    pub async fn shown_template(&self, stack: &Summary) -> Result<Option<Value>, StackError> {
        let (Some(request), stacks) = (self.request_of(stack).await?, self.clone()) else { return Ok(None) };
        let show = move || {
            let written: Value = serde_json::from_str(&request.source).ok()?;
            Some(shown(&written["template"], &request.template.secrets, stacks.jobs.redactor()))
        };
        Ok(tokio::task::spawn_blocking(show).await.ok().flatten())
    }

    pub async fn retry(&self, caller: &Principal, stack: Summary) -> Result<Stack, StackError> {
        self.command(caller, stack, "retry", Input::Retry).await
    }

    async fn command(&self, caller: &Principal, found: Summary, verb: &str, input: Input) -> Result<Stack, StackError> {
        let id = found.created_at;
        let replica = self.jobs.replica();
        let gone = || StackError::NotFound(found.name.clone());
        let caller = &self.auth.on_master(caller, found.master.as_ref().unwrap_or(caller.master()))?;
        let driver = self.driver_for(caller.master())?;
        let commander = if !found.is_owned_by(caller) {
            let mut request = self.request_of(&found).await?;
            if let Some(request) = &mut request {
                self.add_kept_deletes(request, &self.read(found.clone()).await?.lifecycle);
            }
            self.check_non_owner(caller, request.as_ref(), &found.name).await?;
            Commander::Sponsor
        } else {
            // This login shows the owner's present groups.
            Commander::Owner(self.auth.delegate(caller).await?.into())
        };
        let mut was = Status::default();
        let mut is_accepted = false;
        let change = |stack: &mut Stack| {
            was = stack.summary.head.status;
            is_accepted = stack.summary.owner == found.owner && stack.lifecycle.apply(input, Timestamp::now());
            Some(stack.next_write(replica.clock())?.by(commander))
        };
        let (stack, write) = self.store.change(id, driver, change).await?.ok_or_else(gone)?;
        if stack.summary.owner != found.owner {
            return Err(StackError::Conflict(format!("stack {} has just been taken over", found.name)));
        } else if !is_accepted {
            let why = format!("stack {} is {was}, and only one that has failed takes a {verb}", found.name);
            return Err(StackError::Conflict(why));
        }
        if let Some(write) = write {
            self.announce(&stack.summary, &write);
            audit::act(caller, &format!("{verb} stack"), &found.name);
            let term = Term { id, epoch: stack.summary.epoch };
            if (!was.is_in_progress() && driver == replica.slot()) || self.drivers.has(term) {
                self.ensure_driver(term, stack.summary.version, None);
            }
        }
        Ok(stack)
    }

    /// Fires the events of changes that are stored.
    fn announce(&self, stack: &Summary, write: &Write) {
        for entry in &write.entries {
            self.jobs.events.announce(
                entry.event(&stack.name),
                entry.at,
                Some(stack.owner.clone()),
                stack.master.clone(),
            );
        }
    }

    /// The deletes that earlier templates have left behind are among a stack's calls.
    fn add_kept_deletes(&self, request: &mut Request, stack: &Lifecycle) {
        let preparer = Preparer { stacks: self, template: None };
        let resources = stack.resources();
        for (index, node) in
            stack.graph.nodes.iter().enumerate().filter(|(index, _)| resources[*index].earlier.is_some())
        {
            let delete = preparer.fill_among(index, lifecycle::Verb::Delete, resources).ok();
            let call = delete.filter(|delete| matches!(delete.task, Task::Call(_)));
            request.calls.extend(call.map(|call| (format!("the delete of {}", node.name), call)));
        }
    }

    /// `None` if it cannot be decrypted.
    async fn request_of(&self, stack: &Summary) -> Result<Option<Request>, StackError> {
        let definition = self.store.definition(stack.created_at).await?;
        Ok(self.decrypt_request(&definition.ok_or_else(|| StackError::NotFound(stack.name.clone()))?).await)
    }

    async fn decrypt_request(&self, definition: &Definition) -> Option<Request> {
        let keyring = self.keyring.clone();
        let encrypted = definition.ciphertext.clone();
        let secrets = definition.secrets.clone();
        let open = move || {
            let mut request =
                Request::parse(str::from_utf8(&keyring.decrypt(REQUEST, &encrypted)?).ok()?, true, |_| Ok(())).ok()?;
            if let Some(secrets) = secrets {
                request
                    .template
                    .hide(serde_json::from_slice::<Vec<String>>(&keyring.decrypt(REQUEST, &secrets)?).ok()?);
            }
            Some(request)
        };
        tokio::task::spawn_blocking(open).await.ok()?
    }
}

fn still_in_progress(stack: &Summary) -> StackError {
    StackError::Conflict(format!("stack {} is in progress; wait for its end", stack.name))
}
