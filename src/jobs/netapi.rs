//! Checks and starts calls as salt-api's clients do, where that differs from `/v1`.

use std::collections::{BTreeSet, HashSet};

use super::{JobError, Jobs, Submission, Watch};
use crate::{
    engine::{Engine, EngineError},
    identity::Principal,
    model::{Call, Client, TargetType},
    policy::{Authorized, Policy, PolicyError},
};

pub struct Netapi<'a> {
    pub jobs: &'a Jobs,
    pub policy: &'a Policy,
    pub engine: &'a dyn Engine,
}

impl Netapi<'_> {
    /// `None` if the target matches no minion, which is not an error in salt-api.
    pub async fn authorize(&self, caller: &Principal, call: Call) -> Result<Option<Authorized>, PolicyError> {
        match self.policy.calls.authorize_at_once(caller, call).await {
            Err(PolicyError::Engine(EngineError::NoMinions)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Checks a harmless call. Where only the master can decide, that means starting it.
    pub async fn check(&self, caller: &Principal, call: Call) -> Result<(), JobError> {
        let authorized = self.policy.calls.authorize_at_once(caller, call).await?;
        if authorized.is_left_to_master() {
            self.jobs.calls.submit(authorized, Submission::default()).await?;
        }
        Ok(())
    }

    /// Refuses a runner that does not exist, and drops the keywords that it does not take.
    pub async fn fit_to_runner(&self, authorized: Authorized) -> Result<Authorized, JobError> {
        let call = authorized.call();
        let fun = authorized.call().fun.to_string();
        let unknown = async {
            if call.kwarg.is_empty() { Ok(Vec::new()) } else { self.engine.stray_keywords(&fun, &call.kwarg).await }
        };
        let (exists, unknown) = tokio::try_join!(self.engine.offers(Client::Runner, &fun), unknown)?;
        if !exists {
            return Err(JobError::Invalid(format!("fun: the runner '{fun}' is not available")));
        } else if unknown.is_empty() {
            return Ok(authorized);
        }
        let mut fitted = call.clone();
        let unknown = HashSet::<_>::from_iter(unknown);
        fitted.kwarg.retain(|keyword, _| !unknown.contains(keyword));
        Ok(self.policy.calls.authorize_at_once(authorized.principal(), fitted).await?)
    }

    /// `None` if the target matches no minion.
    pub async fn start(&self, authorized: Authorized) -> Result<Option<Watch>, JobError> {
        let started = async {
            let Call { target, options, .. } = authorized.call();
            let probe = options.batch.map(|_| "test.ping").or(options.subset.map(|_| "sys.list_functions"));
            // saltgate first pings the whole target with the master's key. salt-api does that in the caller's name.
            if let Some(fun) = probe.filter(|_| authorized.is_left_to_master()) {
                let probe = Call { target: target.clone(), ..Call::new(Client::Local, fun, Vec::new()) };
                self.check(authorized.principal(), probe).await?;
            }
            self.jobs.calls.submit(authorized, Submission::default()).await
        };
        match started.await {
            Err(JobError::Engine(EngineError::NoMinions)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Which names of a list target exist. A client that polls waits for every minion that `local_async` reports.
    pub async fn existing_minions(&self, call: &Call) -> Option<BTreeSet<String>> {
        self.engine.resolve(call.target.as_ref().filter(|target| target.tgt_type == TargetType::List)?).await.ok()
    }
}
