//! The master's `netapi_enable_clients`.

use serde::Deserialize;

use crate::{
    config::ConfigError,
    model::{Call, Client, Map},
};

#[derive(Clone, Debug, Default)]
pub struct EnabledClients {
    /// `None` if the setting is absent.
    listed: Option<Vec<String>>,
    has_master: bool,
}

impl EnabledClients {
    /// From a master's settings. The embedded engine has none.
    pub fn read(master: Option<&Map>) -> Result<Self, ConfigError> {
        let listed = master.and_then(|master| master.get("netapi_enable_clients")).map(Vec::deserialize).transpose();
        let wrong = |_| ConfigError("the master's netapi_enable_clients must be a list of names".into());
        Ok(Self { listed: listed.map_err(wrong)?, has_master: master.is_some() })
    }

    pub fn has_none(&self) -> bool {
        self.has_master && self.listed.as_ref().is_none_or(Vec::is_empty)
    }

    /// For salt-api's routes. As in Salt, a master without the setting enables no client.
    pub fn check_name(&self, name: &str) -> Result<(), String> {
        let is_enabled = self.listed.as_ref().map_or(!self.has_master, |listed| listed.iter().any(|own| own == name));
        is_enabled.then_some(()).ok_or_else(|| format!("the master's netapi_enable_clients does not have {name}"))
    }

    /// For `/v1` and stacks, where the setting applies only if it is present.
    pub fn check_call(&self, call: &Call, is_async: bool) -> Result<(), String> {
        for step in call.options.rollout.steps().filter(|step| step.client() != Client::Local) {
            self.check_stack_call(&Call::new(step.client(), &step.fun, Vec::new()))?;
        }
        match (&self.listed, call.options.batch.or(call.options.rollout.waves.first().copied()), call.options.subset) {
            // A roster's hosts are opened only on purpose.
            _ if call.options.ssh.is_some() => self.check_name("ssh"),
            (None, ..) => Ok(()),
            (_, Some(_), _) => self.check_name("local_batch"),
            (_, _, Some(_)) => self.check_name("local_subset"),
            _ => self.check_name(&format!("{}{}", call.client, if is_async { "_async" } else { "" })),
        }
    }

    /// A stack starts its calls and then waits for them, so either of a client's two names will do.
    pub fn check_stack_call(&self, call: &Call) -> Result<(), String> {
        self.check_call(call, true).or_else(|_| self.check_call(call, false))
    }
}
