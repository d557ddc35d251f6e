//! What callers do with actions: save, read, run and remove.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    definition::{Definition, READING},
    error::ActionError,
    run::Run,
    runner::Runner,
    scheduler::Scheduler,
    store::{Saved, Store},
    upgrade,
};
use crate::{
    audit::{self, Version},
    cluster::Restore,
    db::{Db, DbError},
    events::Hidden,
    identity::{Delegation, Identity, Keyring, Principal, acl::Right},
    jobs::{IdempotencyKey, JobError, Jobs, Submission, Watch},
    model::{Map, MasterName, Timestamp, User, document::Faults},
    policy::{Policy, check_right},
    tasks::{Periodic, Tasks},
    template::{NAME_RULE, Occasion, is_name, refusals, shown},
};

const NEXT_RUNS: usize = 5;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// An action as people may read it.
pub struct Action {
    pub name: String,
    /// As it was saved, with its secrets masked. Null if it cannot be decrypted.
    pub document: Value,
    pub saved_by: User,
    pub saved_at: Timestamp,
    pub master: MasterName,
    /// `None` without a schedule.
    pub next_runs: Option<Vec<Timestamp>>,
    pub last_run: Option<Run>,
}

pub struct Actions {
    store: Store,
    runner: Runner,
}

fn not_found(name: &str) -> ActionError {
    JobError::NotFound(format!("action {name:.128?}")).into()
}

impl Actions {
    /// `tasks` must stop before jobs are drained.
    pub async fn start(
        db: Db,
        jobs: Jobs,
        identity: Arc<Identity>,
        policy: Arc<Policy>,
        keyring: Keyring,
        keep_runs: Option<Duration>,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, DbError> {
        upgrade::keep_savers_permissions(&db, &identity, jobs.replica().master()).await?;
        let store = Store::new(db);
        let runner = Runner { jobs, identity, policy, keyring };
        Scheduler::register(store.clone(), runner.clone(), tasks);
        if let Some(keep) = keep_runs {
            let forget = move |store: Store| async move { store.forget_runs(Timestamp::now() - keep).await };
            Periodic::new("old_scheduled_runs", SWEEP_EVERY).spawn_sweep(tasks, store.clone(), forget);
        }
        Ok(Arc::new(Self { store, runner }))
    }

    /// Tells whether the action is new. `faults` are those that were found as the document was read.
    pub async fn save(
        &self,
        saver: &Principal,
        name: &str,
        document: Value,
        mut faults: Faults,
    ) -> Result<bool, ActionError> {
        check_right(saver, Right::Admin, "save an action")?;
        if !is_name(name) {
            faults.add("name", NAME_RULE);
        }
        let check = move || {
            let mut definition = Definition::read(&document, &mut faults);
            let calls = definition.check(&document, &mut faults);
            (document, definition.schedule, calls, faults)
        };
        let (document, schedule, calls, faults) = READING.run(check).await;
        if !faults.0.is_empty() {
            return Err(ActionError::Invalid(faults.0));
        }
        let refused =
            refusals(&self.runner.policy, &self.runner.jobs, saver, &calls, &Hidden::default(), Occasion::Save).await?;
        if let Some(first) = refused.0.first() {
            return Err(JobError::Forbidden(format!("an action goes by its saver's rights: {first}")).into());
        }
        let now = Timestamp::now();
        let schedule = schedule.filter(|schedule| !schedule.paused);
        let action = Saved {
            name: name.to_owned(),
            document: self.runner.encrypt(&document.to_string()),
            delegation: Delegation::saved_by(saver),
            master: saver.master().clone(),
            saved_at: now,
            due_at: schedule.as_ref().and_then(|schedule| schedule.next_after(now)),
        };
        let changed = self.changes_to(name, document).await?;
        let is_new = self.store.save(&action, schedule.map(|schedule| schedule.timing())).await?;
        audit::change(saver, "save action", name, changed);
        Ok(is_new)
    }

    pub async fn remove(&self, admin: &Principal, name: &str) -> Result<(), ActionError> {
        check_right(admin, Right::Admin, "remove an action")?;
        if !is_name(name) {
            return Err(not_found(name));
        }
        let changed = self.changes_to(name, Value::Null).await?;
        if !self.store.remove(name).await? {
            return Err(not_found(name));
        }
        audit::change(admin, "remove action", name, changed);
        Ok(())
    }

    /// How a document differs from the saved one, for the audit trail. Null stands for none.
    async fn changes_to(&self, name: &str, new: Value) -> Result<Map, DbError> {
        let saved = match self.store.named(name).await {
            // Saving or removing it is the way to mend it.
            Err(DbError::Undecodable(_)) => None,
            other => other?,
        };
        let runner = self.runner.clone();
        let compare = move || {
            let old = saved.and_then(|saved| runner.decrypt(&saved).ok()).unwrap_or_default();
            let [old_shown, new_shown] = [&old, &new].map(|document| shown(document, &[], runner.jobs.redactor()));
            audit::difference(Version { real: &old, shown: &old_shown }, Version { real: &new, shown: &new_shown })
        };
        Ok(READING.run(compare).await)
    }

    /// One that the viewer may neither run nor change is not found.
    async fn find(&self, viewer: &Principal, name: &str) -> Result<Saved, ActionError> {
        let found = if is_name(name) && is_visible(viewer, name) { self.store.named(name).await? } else { None };
        found.ok_or_else(|| not_found(name))
    }

    pub async fn read(&self, viewer: &Principal, name: &str) -> Result<Action, ActionError> {
        let saved = self.find(viewer, name).await?;
        let runner = self.runner.clone();
        let last_run = self.store.runs(name, None, 1).await?.pop();
        let show = move || {
            let document = runner.decrypt(&saved).unwrap_or_default();
            let next_runs = Definition::read(&document, &mut Faults::default()).schedule.map(|schedule| {
                schedule.times_after(Timestamp::now()).take(if schedule.paused { 0 } else { NEXT_RUNS }).collect()
            });
            let document = shown(&document, &[], runner.jobs.redactor());
            let Saved { name, delegation, master, saved_at, .. } = saved;
            Action { name, document, saved_by: delegation.user().clone(), saved_at, master, next_runs, last_run }
        };
        Ok(READING.run(show).await)
    }

    /// By name.
    pub async fn list(&self, viewer: &Principal, after: &str, limit: usize) -> Result<Vec<Action>, ActionError> {
        let mut after = after.replace('\0', "");
        let mut found = Vec::new();
        loop {
            let mut names = self.store.names_after(&after, 1000).await?;
            for name in names.iter().filter(|name| is_visible(viewer, name)) {
                match self.read(viewer, name).await {
                    Err(ActionError::Job(JobError::NotFound(_))) => {}
                    Err(ActionError::Job(JobError::Db(error @ DbError::Undecodable(_)))) => {
                        tracing::warn!(action = name, %error, "leaving an action out of the list; save it again");
                    }
                    read => found.push(read?),
                }
                if found.len() == limit {
                    return Ok(found);
                }
            }
            let Some(last) = names.pop() else { return Ok(found) };
            after = last;
        }
    }

    /// What became of its schedule's due times, newest first.
    pub async fn runs(
        &self,
        viewer: &Principal,
        name: &str,
        before: Option<Timestamp>,
        limit: usize,
    ) -> Result<Vec<Run>, ActionError> {
        Ok(self.store.runs(&self.find(viewer, name).await?.name, before, limit).await?)
    }

    /// The job is the caller's own.
    pub async fn run(
        &self,
        caller: &Principal,
        name: &str,
        given: Value,
        key: Option<IdempotencyKey>,
    ) -> Result<Watch, ActionError> {
        caller.check_token().map_err(crate::policy::PolicyError::from)?;
        if is_name(name) && !caller.may_run(name) {
            let why = format!("that takes the permission {{'@saltgate': [run.{name}]}}");
            return Err(JobError::denied(caller, &format!("run the action {name}"), &why).into());
        }
        let action = self.find(caller, name).await?;
        // An action lends its saver's rights, and the restore may have brought back one that was removed or narrowed.
        if !caller.has(Right::Admin) && Restore::unresolved(&self.runner.jobs.replica().db).await?.is_some() {
            let why = "the database has been restored, so only an admin may run an action until the work is resumed";
            return Err(JobError::Conflict(why.into()).into());
        }
        let prepared = self.runner.prepare(&action, Some(caller), given).await?;
        Ok(self.runner.submit(prepared, Submission { idempotency: key, ..Submission::default() }).await?)
    }
}

fn is_visible(viewer: &Principal, name: &str) -> bool {
    viewer.has(Right::Admin) || viewer.may_run(name)
}
