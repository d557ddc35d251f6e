//! Turns a stored action into a job, for a caller or for its schedule.

use std::sync::Arc;

use serde_json::Value;

use super::{
    definition::{Definition, READING, into_call},
    error::ActionError,
    schedule::Schedule,
    store::Saved,
};
use crate::{
    events::Hidden,
    identity::{Identity, Keyring, Principal, Support},
    jobs::{JobError, Jobs, Submission, Watch},
    model::{ActionLink, MasterChoice, document::Faults},
    policy::{Authorized, Policy, PolicyError},
    template::misreading,
};

/// The keyring's purpose for an action.
const DOCUMENT: &str = "action";

#[derive(Clone)]
pub struct Runner {
    pub jobs: Jobs,
    pub identity: Arc<Identity>,
    pub policy: Arc<Policy>,
    pub keyring: Keyring,
}

/// An action's call that is allowed, and has not been sent.
pub struct Prepared {
    call: Authorized,
    action: String,
    hidden: Vec<String>,
}

impl Runner {
    /// Fills the values in, and puts the call through the ACL and the rules. Without an `asker` it is the saver's own.
    pub async fn prepare(
        &self,
        action: &Saved,
        asker: Option<&Principal>,
        given: Value,
    ) -> Result<Prepared, ActionError> {
        let document = self.decrypt(action)?;
        let fill = move || {
            let mut faults = Faults::default();
            Definition::read(&document, &mut faults).call_with(&given, &mut faults).ok_or(faults.0)
        };
        let (filled, hidden) = READING.run(fill).await.map_err(ActionError::Invalid)?;
        let mut call = into_call(filled).ok_or_else(|| JobError::Invalid("the action has no call".into()))?;
        call.master.get_or_insert_with(|| MasterChoice::One(action.master.clone()));

        let forbidden = |why: &dyn std::fmt::Display| {
            let saver = action.delegation.user();
            JobError::Forbidden(format!(
                "the action {} goes by the rights with which {saver} saved it: {why}",
                action.name
            ))
        };
        // Passed on as they are, these errors would blame the caller's own token.
        let of_saver = |error: PolicyError| match error {
            PolicyError::Forbidden(_) | PolicyError::NoPermissions | PolicyError::TokenExpired => {
                forbidden(&Hidden::new(hidden.iter().cloned()).mask_text(&error.to_string()))
            }
            other => other.into(),
        };
        let saver = self
            .identity
            .delegations
            .resume_on(&action.master, &action.delegation, Support::Nobody)
            .await
            .map_err(|error| of_saver(error.into()))?;
        let mut saver = saver.in_action(Some(ActionLink::Run(action.name.as_str().into())));
        if let Some(asker) = asker {
            saver = saver.lent_to(asker);
        }
        if let Some(why) = misreading(&self.policy, &self.jobs, &saver, &call) {
            return Err(JobError::Invalid(why).into());
        }
        self.policy
            .reach
            .check_enabled(&saver, &call, |clients| clients.check_stack_call(&call))
            .await
            .map_err(JobError::Forbidden)?;
        let call = self.policy.calls.authorize(&saver, call).await.map_err(of_saver)?;
        Ok(Prepared { call, action: action.name.clone(), hidden })
    }

    pub async fn submit(&self, prepared: Prepared, submission: Submission) -> Result<Watch, JobError> {
        let Prepared { call, action, hidden } = prepared;
        self.jobs.calls.submit(call, Submission { action: Some(action), hidden, ..submission }).await
    }

    pub fn encrypt(&self, document: &str) -> String {
        self.keyring.encrypt(DOCUMENT, document.as_bytes())
    }

    pub fn decrypt(&self, action: &Saved) -> Result<Value, JobError> {
        let document =
            self.keyring.decrypt(DOCUMENT, &action.document).and_then(|text| serde_json::from_slice(&text).ok());
        document.ok_or_else(|| {
            JobError::Conflict("the action was encrypted with another --secret-file: save it again".into())
        })
    }

    /// `None` if it has none.
    pub async fn schedule_of(&self, action: &Saved) -> Result<Option<Schedule>, JobError> {
        let document = self.decrypt(action)?;
        Ok(READING.run(move || Definition::read(&document, &mut Faults::default()).schedule).await)
    }
}
