//! Creates, retries and deletes a stack, or gives it to another owner. A change and its work share one transaction.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    definition::Definition,
    driver::{Created, drive_created, drive_stored},
    error::StackError,
    lifecycle::{EARLY_EVENT_WINDOW, Head, Input, Lifecycle, Verb},
    prepare::Preparer,
    service::Stacks,
    stack::{Stack, Summary},
    store::{self, Commander},
    template::{Request, Template},
};
use crate::{
    audit,
    cluster::work::Reservation,
    db::{DbError, Transaction},
    identity::{Principal, acl::Right},
    jobs::JobError,
    model::{MasterName, Timestamp, User},
    policy::{PolicyError, check_right},
    template::Task,
};

impl Stacks {
    /// Gives the order of work: the resources of each list can run side by side.
    pub async fn validate(&self, owner: &Principal, request: Request) -> Result<Vec<Vec<String>>, StackError> {
        let graph = self.check(owner, request).await?.template.graph;
        Ok(graph.levels().iter().map(|level| graph.names(level).map(str::to_owned).collect()).collect())
    }

    pub async fn create(&self, owner: &Principal, mut request: Request) -> Result<Stack, StackError> {
        if request.name.is_none() {
            request.faults.add("name", "is missing");
        }
        let Request { name, rollback, template, source, .. } = self.check(owner, request).await?;
        let name = name.unwrap_or_default();
        self.check_has_replica(owner.master())?;
        let created_at = self.jobs.replica().clock().tick(Timestamp::now());
        // What was fired for an earlier stack of this name is not for this one.
        let earlier = store::named(&self.db, &name).await?.map(|earlier| earlier.updated_at).unwrap_or_default();
        let listens_since = earlier.max(created_at - EARLY_EVENT_WINDOW);
        let lifecycle = Lifecycle::create(template.graph.clone(), rollback, listens_since);
        let summary = Summary {
            created_at,
            name,
            owner: owner.owner().clone(),
            master: owner.master().clone(),
            parameters: template.shown_parameters(),
            updated_at: created_at,
            head: Head::default(),
            counts: BTreeMap::new(),
            version: 0,
            announced_until: Timestamp::ZERO,
        };
        let definition =
            Definition::new(&self.keyring, self.identity.delegations.delegate(owner).await?, &source, None);

        // Steps that are stored as begun must be launched, even if the caller hangs up.
        let stacks = self.clone();
        let owner = owner.clone();
        let insert = async move {
            let stack = stacks.insert(Stack { summary, lifecycle }, definition, template).await?;
            audit::act(&owner, "create stack", &stack.summary.name);
            Ok(stack)
        };
        self.tasks.detached(insert).await.ok_or(JobError::Stopping)?
    }

    /// Gives the stack as it was before any step. If this replica drives it, its first steps begin in the same commit.
    async fn insert(&self, mut stack: Stack, definition: Definition, template: Template) -> Result<Stack, StackError> {
        let clock = self.jobs.replica().clock();
        let mut entries = stack.take_entries(clock);
        let accepted = stack.clone();
        let master = Some(&accepted.summary.master);
        let mut begun = Vec::new();
        if self.may_hold(master) {
            let mut preparer = Preparer { shared: self, template: Some(&template) };
            begun = stack.lifecycle.advance(Timestamp::now(), &mut preparer);
            entries.extend(stack.take_entries(clock));
        }

        let written_at = Instant::now();
        let mut transaction = self.db.begin().await?;
        if !store::insert(&mut transaction, &stack, &definition, &entries).await? {
            return Err(StackError::Conflict(format!("the name {} is in use", stack.summary.name)));
        }
        if let Some(reservation) = self.commit_with_work(transaction, &stack.summary, master).await? {
            let created = Created { stack, delegation: definition.delegation, template, entries, begun, written_at };
            reservation.run(|lease| drive_created(self.shared.clone(), lease, created));
        }
        Ok(accepted)
    }

    pub async fn retry(&self, caller: &Principal, stack: Summary) -> Result<Stack, StackError> {
        self.command(caller, stack, "retry", Input::Retry).await
    }

    pub async fn delete(&self, caller: &Principal, stack: Summary) -> Result<Stack, StackError> {
        self.command(caller, stack, "delete", Input::Delete).await
    }

    async fn command(&self, caller: &Principal, found: Summary, verb: &str, input: Input) -> Result<Stack, StackError> {
        let name = &found.name;
        let caller = &self.on_master_of(&found, caller)?;
        self.check_has_replica(caller.master())?;
        let commander = self.commander(caller, &found).await?;

        let mut transaction = self.db.begin().await?;
        let locked = store::lock(&mut transaction, found.created_at).await?;
        let mut stack = locked.ok_or_else(|| StackError::NotFound(name.clone()))?;
        if stack.summary.owner != found.owner {
            return Err(StackError::Conflict(format!("stack {name} has just been taken over")));
        }
        if !stack.lifecycle.apply(input, Timestamp::now()) {
            let status = stack.summary.head.status;
            let why = format!("stack {name} is {status}, and only one that has failed takes a {verb}");
            return Err(StackError::Conflict(why));
        }
        if let Some(write) = stack.next_write(self.jobs.replica().clock()) {
            store::append(&mut transaction, &stack.summary, &write).await?;
            store::set_commander(&mut transaction, found.created_at, &commander).await?;
            self.commit_and_drive(transaction, &stack.summary, Some(caller.master()), None).await?;
            audit::act(caller, &format!("{verb} stack"), name);
        }
        Ok(stack)
    }

    async fn commander(&self, caller: &Principal, stack: &Summary) -> Result<Commander, StackError> {
        if stack.is_owned_by(caller) {
            // This login shows the owner's present groups.
            return Ok(Commander::Owner(self.identity.delegations.delegate(caller).await?.into()));
        }
        let mut request = self.request_of(stack).await?;
        if let Some(request) = &mut request {
            self.add_kept_deletes(request, &self.read(stack.clone()).await?.lifecycle);
        }
        self.check_non_owner(caller, request.as_ref(), &stack.name).await?;
        Ok(Commander::Sponsor)
    }

    /// The deletes that earlier templates have left behind are among a stack's calls.
    fn add_kept_deletes(&self, request: &mut Request, stack: &Lifecycle) {
        let preparer = Preparer { shared: self, template: None };
        let resources = stack.resources();
        for (index, node) in stack.graph.nodes.iter().enumerate() {
            if resources[index].earlier.is_some()
                && let Ok(delete) = preparer.fill_among(index, Verb::Delete, resources)
                && matches!(delete.task, Task::Call(_))
            {
                request.calls.push((format!("the delete of {}", node.name), delete));
            }
        }
    }

    /// Counts a stack as deleted, and runs nothing.
    pub async fn abandon(&self, admin: &Principal, found: Summary) -> Result<Stack, StackError> {
        check_right(admin, Right::Admin, "force the delete of a stack")?;
        let mut transaction = self.db.begin().await?;
        let locked = store::lock(&mut transaction, found.created_at).await?;
        let mut stack = locked.ok_or_else(|| StackError::NotFound(found.name.clone()))?;
        let left = stack.lifecycle.resources().iter().filter(|resource| resource.exists).count();
        let why = format!("forced by {}: {left} of its resources were left as they are", admin.user());
        if !stack.lifecycle.apply(Input::Abandon(why), Timestamp::now()) {
            return Err(still_in_progress(&found));
        }
        if let Some(write) = stack.next_write(self.jobs.replica().clock()) {
            store::append(&mut transaction, &stack.summary, &write).await?;
            // All that is left is to fire its last event. Any replica may, since its master may be gone for good.
            self.commit_and_drive(transaction, &stack.summary, None, None).await?;
            audit::act(admin, "force delete stack", &found.name);
        }
        Ok(stack)
    }

    /// Makes an admin the owner of a stack, or the user that they hand it `to`.
    pub async fn take_over(&self, admin: &Principal, found: Summary, to: Option<User>) -> Result<Stack, StackError> {
        check_right(admin, Right::Admin, "take a stack over")?;
        let admin = &self.on_master_of(&found, admin)?;
        let (delegation, owner) = match to.filter(|to| to != admin.user()) {
            Some(to) => self.identity.delegations.delegate_to(&to, admin.master()).await?,
            None => (self.identity.delegations.delegate(admin).await?, admin.clone()),
        };
        if !store::set_owner(&self.db, found.created_at, owner.owner(), delegation).await? {
            return Err(still_in_progress(&found));
        }
        audit::handover(admin, "take over stack", &found.name, owner.user());
        self.read(found).await
    }

    /// The caller, with the permissions that they have on the stack's master.
    pub(super) fn on_master_of(&self, stack: &Summary, caller: &Principal) -> Result<Principal, StackError> {
        Ok(self.policy.reach.on_master(caller, &stack.master)?)
    }

    /// Refuses work that no running replica could take.
    pub(super) fn check_has_replica(&self, master: &MasterName) -> Result<(), StackError> {
        self.jobs.masters().route(&master.clone().into()).map_err(PolicyError::from)?;
        Ok(())
    }

    /// Commits a change of the stack, and has a replica beside that master go on from it.
    pub(super) async fn commit_and_drive(
        &self,
        transaction: Transaction,
        stack: &Summary,
        master: Option<&MasterName>,
        template: Option<Template>,
    ) -> Result<(), DbError> {
        if let Some(reservation) = self.commit_with_work(transaction, stack, master).await? {
            reservation.run(|lease| drive_stored(self.shared.clone(), lease, template));
        }
        Ok(())
    }

    /// Makes the stack due, and commits. Without a reservation, its holder is woken or another replica will claim it.
    async fn commit_with_work(
        &self,
        mut transaction: Transaction,
        stack: &Summary,
        master: Option<&MasterName>,
    ) -> Result<Option<Reservation>, DbError> {
        let item = stack.work_item();
        let reservation = if self.may_hold(master) {
            self.jobs.masters().work.reserve(&mut transaction, item, master).await?
        } else {
            item.schedule(&mut transaction, master, Timestamp::ZERO).await?;
            None
        };
        transaction.commit().await?;
        Ok(reservation)
    }

    /// A replica beside another master would run the steps on the wrong fleet.
    fn may_hold(&self, master: Option<&MasterName>) -> bool {
        master.is_none_or(|master| master == self.jobs.masters().own())
    }
}

fn still_in_progress(stack: &Summary) -> StackError {
    StackError::Conflict(format!("stack {} is in progress; wait for its end", stack.name))
}
