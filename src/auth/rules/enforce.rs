//! Holds calls to the rules, and replaces the rules.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::Value;

use super::{Rules, Subject, Survey, survey};
use crate::{
    auth::{Auth, AuthError, Authorized, Principal, Right, audit, remote::Request},
    engine::EngineError,
    model::{Call, Target, Timestamp},
};

impl Auth {
    fn rules(&self) -> Arc<Rules> {
        self.0.cache.state().rules.clone()
    }

    /// As another replica may just have stored them.
    pub async fn latest_rules(&self) -> Arc<Rules> {
        self.0.cache.catch_up().await;
        self.rules()
    }

    /// Stores a document that has passed [`Rules::check`], and gives its revision. `None` if `may_replace` refuses the
    /// present revision.
    pub async fn replace_rules(
        &self,
        caller: &Principal,
        document: &Value,
        may_replace: impl Fn(i64) -> bool,
    ) -> Result<Option<i64>, AuthError> {
        self.check_right(caller, Right::Admin, "replace the rules")?;
        let store = &self.0.store;
        let text = document.to_string();
        let revision = loop {
            let present = store.rules().await?;
            if !may_replace(present.revision) {
                return Ok(None);
            } else if present.document == *document {
                break present.revision;
            }
            let next = present.revision + 1;
            if store.add_rules(next, &text, caller.user()).await? {
                audit::act(caller, "replace rules", &format!("revision {next}"));
                break next;
            }
        };
        self.0.cache.catch_up().await;
        Ok(Some(revision))
    }

    /// Refuses a call that the ACL has allowed, or gives it the minions that the rules have seen and the terms that they set.
    pub(in crate::auth) async fn enforce(
        &self,
        allowed: Authorized,
        total: Option<usize>,
    ) -> Result<Authorized, AuthError> {
        let rules = self.rules();
        if rules.rules.is_empty() { Ok(allowed) } else { Box::pin(self.judge(&rules, allowed, total)).await }
    }

    async fn judge(
        &self,
        rules: &Rules,
        mut allowed: Authorized,
        total: Option<usize>,
    ) -> Result<Authorized, AuthError> {
        let user = allowed.principal().requester().clone();
        let call = allowed.call().clone();
        let sent = allowed.sent();
        let masters = Vec::from_iter(sent.iter().map(|part| part.principal().master().clone()));
        let principal = allowed.principal().clone();
        let subject = Subject {
            user: &user,
            call: &call,
            action: principal.action(),
            masters: masters.iter().map(Some).collect(),
            now: Timestamp::now(),
        };
        let candidates = rules.candidates(&subject);
        let outcomes = match candidates.targets() {
            Some(targets) => join_all(sent.iter().map(|part| self.survey(part, targets.clone()))).await,
            None => sent.iter().map(|_| Ok(None)).collect(),
        };
        let mut surveys = Vec::new();
        for (master, outcome) in masters.iter().zip(outcomes) {
            surveys.push(match outcome {
                Ok(survey) => survey,
                Err(error) => allowed.fail_on(master, error).map(|()| Some(Survey::of_nobody()))?,
            });
        }
        let verdict = candidates.judge(&surveys, total).map_err(AuthError::Denied)?;
        for (master, survey) in masters.iter().zip(surveys) {
            survey.into_iter().for_each(|survey| allowed.set_target(master, survey.target));
        }
        allowed.restrict(verdict.batch.map(|(batch, _)| batch), verdict.approvals);
        Ok(allowed)
    }

    async fn survey(&self, part: &Authorized, targets: Vec<Target>) -> Result<Option<Survey>, EngineError> {
        let call = Call { target: part.target().cloned(), ..part.call().clone() };
        match part.principal().master() {
            own if own == self.0.masters.own() => self.survey_here(&call, targets).await,
            other => self.ask(&other.clone().into(), Request::Survey { call: call.into(), targets }).await,
        }
    }

    pub(in crate::auth) async fn survey_here(
        &self,
        call: &Call,
        targets: Vec<Target>,
    ) -> Result<Option<Survey>, EngineError> {
        survey(&*self.0.engine, &self.0.nodegroups, self.has_syndics(), call, targets).await
    }
}

impl Survey {
    fn of_nobody() -> Self {
        Self { count: 0, verdicts: Default::default(), target: Target::list([]) }
    }
}
