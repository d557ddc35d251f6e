//! Sets of dependent resources: templates, their graph, and their lifecycle.
//!
//! `template` and `lifecycle` are pure. A `driver` stores what the lifecycle decides, and runs a `step` for each
//! resource that it begins.

mod driver;
mod error;
mod follow;
mod graph;
mod lifecycle;
mod permission;
mod step;
mod store;
mod supervise;
mod template;
mod verdict;

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;
use tokio::sync::Semaphore;

use self::{
    driver::Term,
    lifecycle::{Input, Lifecycle, MOMENT},
    store::{Definition, Store, Write},
    supervise::Drivers,
    template::is_name,
};
pub use self::{
    error::StackError,
    lifecycle::Status,
    store::{Stack, Summary},
    template::Request,
};
use crate::{
    auth::{Auth, Keyring, Principal, audit},
    db::Db,
    jobs::Jobs,
    model::Timestamp,
    tasks::Tasks,
};

/// What the keyring seals a stack's request, and what its resources gave, as.
const REQUEST: &str = "stack request";
const ATTRIBUTES: &str = "stack attributes";

#[derive(Clone)]
pub struct Stacks(Arc<Shared>);

pub struct Shared {
    store: Store,
    jobs: Jobs,
    auth: Auth,
    keyring: Keyring,
    /// The master's `netapi_enable_clients`, where it is set.
    enabled_clients: Option<Vec<String>>,
    drivers: Drivers,
    /// However many resources wait for events, they leave the database to others too.
    event_look_ups: Semaphore,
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
    pub fn start(
        db: Db,
        jobs: Jobs,
        auth: Auth,
        keyring: Keyring,
        enabled_clients: Option<Vec<String>>,
        tasks: &Tasks,
    ) -> Self {
        let (store, drivers, event_look_ups) = (Store(db), Drivers::default(), Semaphore::new(2));
        let stacks = Self(Arc::new(Shared {
            store,
            jobs,
            auth,
            keyring,
            enabled_clients,
            drivers,
            event_look_ups,
            tasks: tasks.clone(),
        }));
        tasks.spawn(stacks.clone().supervise());
        stacks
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
        let (name, replica) = (name.unwrap_or_default(), self.jobs.replica());
        let created_at = replica.clock().tick(Timestamp::now());
        // What was fired for an earlier stack of this name is not for this one.
        let earlier = self.store.named(&name).await?.map(|earlier| earlier.updated_at).unwrap_or_default();
        let lifecycle = Lifecycle::create(template.graph.clone(), rollback, earlier.max(created_at - MOMENT));
        let (head, counts, epoch, version) = Default::default();
        let (user, parameters) = (owner.user().clone(), template.shown_parameters());
        let summary =
            Summary { created_at, name, owner: user, parameters, updated_at: created_at, head, counts, epoch, version };
        let mut stack = Stack { summary, lifecycle };

        let delegation = self.auth.delegate(owner).await;
        let definition = Definition { delegation, sealed_request: self.keyring.seal(REQUEST, source.as_bytes()) };
        match stack.next_write(replica.clock()) {
            Some(first) if self.store.insert(&stack, &definition, &first, replica.slot()).await? => {
                self.announce(&stack.summary, &first);
            }
            _ => return Err(StackError::Conflict(format!("the name {} is in use", stack.summary.name))),
        }
        audit::act(owner, "create stack", &stack.summary.name);
        self.ensure_driver(Term { id: created_at, epoch }, stack.summary.version, Some(template));
        Ok(stack)
    }

    /// Someone else's stack is not found.
    pub async fn find(&self, viewer: &Principal, name: &str) -> Result<Summary, StackError> {
        let found = if is_name(name) { self.store.named(name).await? } else { None };
        found.filter(|stack| viewer.sees(Some(&stack.owner))).ok_or_else(|| StackError::NotFound(name.to_owned()))
    }

    /// The stack as it is now, with its resources.
    pub async fn read(&self, found: Summary) -> Result<Stack, StackError> {
        let now = self.store.summary(found.created_at).await?;
        self.store.complete(now.as_ref().unwrap_or(&found)).await?.ok_or(StackError::NotFound(found.name))
    }

    /// Those that are not deleted, newest first.
    pub async fn list(
        &self,
        viewer: &Principal,
        before: Option<Timestamp>,
        limit: usize,
    ) -> Result<Vec<Summary>, StackError> {
        let owner = (!viewer.sees_everyone()).then(|| viewer.user());
        Ok(self.store.list(owner, before.map_or(i64::MAX, Timestamp::micros), limit).await?)
    }

    pub async fn delete(&self, caller: &Principal, stack: Summary) -> Result<Stack, StackError> {
        self.command(caller, stack, "delete", Input::Delete).await
    }

    pub async fn retry(&self, caller: &Principal, stack: Summary) -> Result<Stack, StackError> {
        self.command(caller, stack, "retry", Input::Retry).await
    }

    async fn command(&self, caller: &Principal, found: Summary, verb: &str, input: Input) -> Result<Stack, StackError> {
        let (id, replica) = (found.created_at, self.jobs.replica());
        let gone = || StackError::NotFound(found.name.clone());
        if found.owner != *caller.user() {
            let request = self.open_request(self.store.definition(id).await?.ok_or_else(gone)?.sealed_request).await;
            self.check_stranger(caller, request.as_ref(), &found.name).await?;
        }
        let (mut was, mut is_taken) = (Status::default(), false);
        let change = |stack: &mut Stack| {
            was = stack.summary.head.status;
            is_taken = stack.lifecycle.apply(input, Timestamp::now());
            stack.next_write(replica.clock())
        };
        let (stack, write) = self.store.change(id, replica.slot(), change).await?.ok_or_else(gone)?;
        if !is_taken {
            return Err(StackError::Conflict(format!(
                "stack {} is {was}, and only one that has failed takes a {verb}",
                found.name
            )));
        }
        if let Some(write) = write {
            self.announce(&stack.summary, &write);
            audit::act(caller, &format!("{verb} stack"), &found.name);
            let term = Term { id, epoch: stack.summary.epoch };
            if !was.is_in_progress() || self.drivers.has(term) {
                self.ensure_driver(term, stack.summary.version, None);
            }
        }
        Ok(stack)
    }

    /// Fires the events of changes that are stored.
    fn announce(&self, stack: &Summary, write: &Write) {
        for entry in &write.entries {
            self.jobs.announce(entry.event(&stack.name), entry.at, Some(stack.owner.clone()));
        }
    }

    async fn open_request(&self, sealed: String) -> Option<Request> {
        let keyring = self.keyring.clone();
        let open = move || Request::parse(str::from_utf8(&keyring.unseal(REQUEST, &sealed)?).ok()?, true).ok();
        tokio::task::spawn_blocking(open).await.ok()?
    }

    fn seal_attributes(&self, attributes: &Value) -> Arc<str> {
        self.keyring.seal(ATTRIBUTES, attributes.to_string().as_bytes()).into()
    }

    fn open_attributes(&self, sealed: impl IntoIterator<Item = (usize, Arc<str>)>) -> HashMap<usize, Value> {
        let open = |(place, sealed): (_, Arc<str>)| {
            Some((place, serde_json::from_slice(&self.keyring.unseal(ATTRIBUTES, &sealed)?).ok()?))
        };
        sealed.into_iter().filter_map(open).collect()
    }
}
