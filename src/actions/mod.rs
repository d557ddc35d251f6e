//! Saved calls with parameters, which people run without holding the right to make them, and which run on a schedule.

mod definition;
mod schedule;
mod scheduler;
mod store;
mod values;

use std::{sync::Arc, time::Duration};

use serde_json::Value;

pub use self::store::Run;
use self::{
    definition::{Definition, into_call},
    scheduler::Scheduler,
    store::{Saved, Store},
};
use crate::{
    auth::{Auth, AuthError, Delegation, Keyring, Principal, Right, Support, audit},
    db::{Db, DbError},
    events::Hidden,
    jobs::{IdempotencyKey, JobError, Jobs, Submission, Watch},
    model::{
        MasterChoice, MasterName, Timestamp, User,
        document::{Fault, Faults, summary},
    },
    tasks::{Offload, Tasks},
    template::{NAME_RULE, Occasion, is_name, misreading, refusals, shown},
};

/// The keyring's purpose for an action.
const DOCUMENT: &str = "action";
const NEXT_RUNS: usize = 5;

static READING: Offload = Offload::new(4);

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("{}", summary(.0))]
    Invalid(Vec<Fault>),
    #[error(transparent)]
    Job(#[from] JobError),
}

impl From<AuthError> for ActionError {
    fn from(error: AuthError) -> Self {
        Self::Job(error.into())
    }
}

impl From<DbError> for ActionError {
    fn from(error: DbError) -> Self {
        Self::Job(error.into())
    }
}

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
    jobs: Jobs,
    auth: Auth,
    keyring: Keyring,
    tasks: Tasks,
}

fn not_found(name: &str) -> ActionError {
    JobError::NotFound(format!("action {name:.128?}")).into()
}

impl Actions {
    /// `tasks` must stop before jobs are drained.
    pub async fn start(
        db: Db,
        jobs: Jobs,
        auth: Auth,
        keyring: Keyring,
        keep_runs: Option<Duration>,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, DbError> {
        let store = Store(db);
        for action in store.following_their_savers().await? {
            if let Some(saved) = auth.adopt(&action.master, &action.delegation).await {
                store.set_delegation(&action, &saved).await?;
            }
        }
        let actions = Arc::new(Self { store, jobs, auth, keyring, tasks: tasks.clone() });
        tasks.spawn(Scheduler { actions: actions.clone(), at_work: Arc::default() }.run(keep_runs));
        Ok(actions)
    }

    /// Tells whether the action is new. `faults` are those that were found as the document was read.
    pub async fn save(
        &self,
        saver: &Principal,
        name: &str,
        document: Value,
        mut faults: Faults,
    ) -> Result<bool, ActionError> {
        self.auth.check_right(saver, Right::Admin, "save an action")?;
        if !is_name(name) {
            faults.add("name", NAME_RULE);
        }
        let check = move || {
            let mut definition = Definition::read(&document, &mut faults);
            let calls = definition.check(&document, &mut faults);
            (document.to_string(), definition.schedule, calls, faults)
        };
        let (text, schedule, calls, faults) = READING.run(check).await;
        if !faults.0.is_empty() {
            return Err(ActionError::Invalid(faults.0));
        }
        let refused = refusals(&self.auth, &self.jobs, saver, &calls, &Hidden::default(), Occasion::Save).await?;
        if let Some(first) = refused.0.first() {
            return Err(JobError::Forbidden(format!("an action goes by its saver's rights: {first}")).into());
        }
        let now = Timestamp::now();
        let schedule = schedule.filter(|schedule| !schedule.paused);
        let action = Saved {
            name: name.to_owned(),
            document: self.keyring.encrypt(DOCUMENT, text.as_bytes()),
            delegation: Delegation::saved_by(saver),
            master: saver.master().clone(),
            saved_at: now,
            due_at: schedule.as_ref().and_then(|schedule| schedule.next_after(now)),
        };
        let is_new = self.store.named(name).await?.is_none();
        self.store.save(&action, schedule.map(|schedule| schedule.timing())).await?;
        audit::act(saver, "save action", name);
        Ok(is_new)
    }

    pub async fn remove(&self, admin: &Principal, name: &str) -> Result<(), ActionError> {
        self.auth.check_right(admin, Right::Admin, "remove an action")?;
        if !(is_name(name) && self.store.remove(name).await?) {
            return Err(not_found(name));
        }
        audit::act(admin, "remove action", name);
        Ok(())
    }

    /// One that the viewer may neither run nor change is not found.
    async fn find(&self, viewer: &Principal, name: &str) -> Result<Saved, ActionError> {
        let found = if is_name(name) && is_visible(viewer, name) { self.store.named(name).await? } else { None };
        found.ok_or_else(|| not_found(name))
    }

    pub async fn read(self: &Arc<Self>, viewer: &Principal, name: &str) -> Result<Action, ActionError> {
        let saved = self.find(viewer, name).await?;
        let actions = self.clone();
        let last_run = self.store.runs(name, None, 1).await?.pop();
        let show = move || {
            let (document, definition) = actions.open(&saved).ok().unzip();
            let next_runs = definition.and_then(|definition| definition.schedule).map(|schedule| {
                schedule.times_after(Timestamp::now()).take(if schedule.paused { 0 } else { NEXT_RUNS }).collect()
            });
            let document = shown(&document.unwrap_or_default(), &[], actions.jobs.redactor());
            let Saved { name, delegation, master, saved_at, .. } = saved;
            Action { name, document, saved_by: delegation.user().clone(), saved_at, master, next_runs, last_run }
        };
        Ok(READING.run(show).await)
    }

    /// By name.
    pub async fn list(
        self: &Arc<Self>,
        viewer: &Principal,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Action>, ActionError> {
        let mut after = after.replace('\0', "");
        let mut found = Vec::new();
        loop {
            let mut names = self.store.names_after(&after, 1000).await?;
            for name in names.iter().filter(|name| is_visible(viewer, name)) {
                match self.read(viewer, name).await {
                    Err(ActionError::Job(JobError::NotFound(_))) => {}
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
        self: &Arc<Self>,
        caller: &Principal,
        name: &str,
        given: Value,
        key: Option<IdempotencyKey>,
    ) -> Result<Watch, ActionError> {
        caller.check_live()?;
        if is_name(name) && !caller.may_run(name) {
            let why = format!("that takes the permission {{'@saltgate': [run.{name}]}}");
            return Err(JobError::denied(caller, &format!("run the action {name}"), &why).into());
        }
        let action = self.find(caller, name).await?;
        self.submit(&action, Some(caller), given, Submission { idempotency: key, ..Submission::default() }).await
    }

    async fn submit(
        self: &Arc<Self>,
        action: &Saved,
        asker: Option<&Principal>,
        given: Value,
        submission: Submission,
    ) -> Result<Watch, ActionError> {
        let document = self.decrypt(action)?;
        let fill = move || {
            let mut faults = Faults::default();
            Definition::read(&document, &mut faults).call_with(&given, &mut faults).ok_or(faults.0)
        };
        let (filled, hidden) = READING.run(fill).await.map_err(ActionError::Invalid)?;
        let mut call = into_call(filled).ok_or_else(|| JobError::Invalid("the action has no call".into()))?;
        call.master.get_or_insert_with(|| MasterChoice::One(action.master.clone()));

        let gone = |why: &dyn std::fmt::Display| {
            let saver = action.delegation.user();
            JobError::Forbidden(format!(
                "the action {} goes by the rights with which {saver} saved it: {why}",
                action.name
            ))
        };
        // These would tell the caller that their own token is at fault.
        let of_saver = |error: AuthError| match error {
            AuthError::Forbidden(_) | AuthError::NoPermissions | AuthError::TokenExpired => {
                gone(&Hidden::new(hidden.iter().cloned()).mask_text(&error.to_string()))
            }
            other => other.into(),
        };
        let saver = self.auth.resume_on(&action.master, &action.delegation, Support::Nobody).await.map_err(of_saver)?;
        let mut saver = saver.in_action(Some(&action.name));
        if let Some(asker) = asker {
            saver = saver.lent_to(asker);
        }
        if let Some(why) = misreading(&self.auth, &self.jobs, &saver, &call) {
            return Err(JobError::Invalid(why).into());
        }
        self.auth
            .check_enabled(&saver, &call, |clients| clients.check_stack_call(&call))
            .await
            .map_err(JobError::Forbidden)?;
        let call = self.auth.authorize(&saver, call).await.map_err(of_saver)?;
        Ok(self.jobs.calls.submit(call, Submission { action: Some(action.name.clone()), hidden, ..submission }).await?)
    }

    fn decrypt(&self, action: &Saved) -> Result<Value, JobError> {
        let document =
            self.keyring.decrypt(DOCUMENT, &action.document).and_then(|text| serde_json::from_slice(&text).ok());
        document.ok_or_else(|| {
            JobError::Conflict("the action was encrypted with another --secret-file: save it again".into())
        })
    }

    fn open(&self, action: &Saved) -> Result<(Value, Definition), JobError> {
        let document = self.decrypt(action)?;
        let definition = Definition::read(&document, &mut Faults::default());
        Ok((document, definition))
    }
}

fn is_visible(viewer: &Principal, name: &str) -> bool {
    viewer.has(Right::Admin) || viewer.may_run(name)
}
