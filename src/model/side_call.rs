//! The calls that a rollout makes beside its job: its check, its steps and its rollback.

use serde_json::Value;

use super::{
    Call, MasterChoice,
    deploy::{self, StepCall},
};

pub struct SideCall {
    /// Such as `check` or `before[0]`.
    pub name: String,
    pub call: Call,
    /// It runs on other minions than the job's, or on the master.
    pub is_elsewhere: bool,
}

impl Call {
    /// Each is on the job's own minions unless it is elsewhere. The steps have `minion` as the id.
    pub fn side_calls(&self, minion: &str) -> Vec<SideCall> {
        let options = &self.options.rollout;
        let own = |name: &str, call| SideCall { name: name.into(), call, is_elsewhere: false };
        let steps = options.steps().enumerate().map(|(position, step)| SideCall {
            name: options.step_name(position),
            call: self.of_step(step, minion),
            is_elsewhere: step.is_elsewhere(),
        });
        let check = self.of_check().map(|call| own("check", call));
        check.into_iter().chain(steps).chain(self.of_rollback().map(|call| own("rollback", call))).collect()
    }

    pub fn of_check(&self) -> Option<Self> {
        let check = self.options.rollout.check.as_ref()?;
        Some(self.on_same_minions(Self {
            kwarg: check.kwarg.clone(),
            ..Self::new(self.client, &check.fun, check.arg.clone())
        }))
    }

    pub fn of_rollback(&self) -> Option<Self> {
        let own = self.options.rollout.rollback.as_ref()?;
        Some(
            self.on_same_minions(Self {
                kwarg: own.kwarg.clone(),
                ..Self::new(self.client, &own.fun, own.arg.clone())
            }),
        )
    }

    /// A value with a faulty function stays as it is. A call that has one is refused before it runs.
    pub fn of_step(&self, step: &StepCall, minion: &str) -> Self {
        let fill = |value: &Value| deploy::fill(value, minion).unwrap_or_else(|_| value.clone());
        let mut call = Self::new(step.client(), &step.fun, step.arg.iter().map(fill).collect());
        call.kwarg = step.kwarg.iter().map(|(name, value)| (name.clone(), fill(value))).collect();
        call.options.timeout = step.timeout.map(|timeout| timeout.0).or(self.options.timeout);
        if !step.is_elsewhere() {
            return self.on_same_minions(call);
        }
        Self {
            master: step.master.clone().map(MasterChoice::One).or(self.master.clone()),
            target: step.target(),
            ..call
        }
    }

    fn on_same_minions(&self, mut call: Self) -> Self {
        call.options.subset = self.options.subset;
        Self { master: self.master.clone(), target: self.target.clone(), ..call }
    }
}
