//! The master's `external_auth`, and the settings that go with it.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    Acl, AuthError, Directory, KEY, LOCAL, OIDC,
    principal::{Basis, Grant},
};
use crate::{
    engine::{Credential, SaltToken, salt::MasterConfig},
    model::User,
};

pub struct ExternalAuth {
    directories: IndexMap<String, Directory>,
    keep_acl_in_token: bool,
    pub(super) token_expire: Duration,
    /// Fewer than half of the master's workers.
    pub(super) logins_at_a_time: usize,
}

impl ExternalAuth {
    pub fn new(master: Option<&MasterConfig>) -> Self {
        let setting = |key: &str| master.and_then(|master| master.get(key)).unwrap_or(&Value::Null);
        let mut directories = IndexMap::new();
        for (eauth, entries) in setting("external_auth").as_object().into_iter().flatten() {
            if [LOCAL, KEY, OIDC].contains(&eauth.as_str()) {
                tracing::warn!(eauth, "this eauth of the master is ignored: saltgate has one of the same name");
                continue;
            }
            let entries = entries.as_object().cloned().unwrap_or_default();
            if let Err(problem) = Directory::validate(&entries) {
                tracing::warn!(eauth, problem, "a part of external_auth permits nothing");
            }
            directories.insert(eauth.clone(), Directory::new(entries, setting("permissive_acl") == true));
        }
        let token_expire = setting("token_expire").as_f64().and_then(|secs| Duration::try_from_secs_f64(secs).ok());
        let workers = setting("worker_threads").as_u64().unwrap_or(5).min(1000) as usize;
        Self {
            directories,
            keep_acl_in_token: setting("keep_acl_in_token") == true,
            token_expire: token_expire.unwrap_or(Duration::from_secs(12 * 3600)),
            logins_at_a_time: (workers.saturating_sub(1) / 2).max(1),
        }
    }

    pub fn directory(&self, eauth: &str) -> Option<&Directory> {
        self.directories.get(eauth)
    }

    /// The first eauth that has an entry for this name, else the first of all.
    pub fn likeliest(&self, name: &str) -> Option<&str> {
        let named = self.directories.iter().find(|(_, directory)| directory.names(name));
        named.or(self.directories.first()).map(|(eauth, _)| eauth.as_str())
    }

    /// What a Salt token's user may do, as the master itself works it out.
    pub(super) fn grant(&self, token: &SaltToken) -> Result<Grant, AuthError> {
        let user = User::new(&token.eauth, &token.name);
        let directory = self.directory(&user.eauth).ok_or(AuthError::NoPermissions)?;
        let (acl, basis) = match &token.auth_list {
            Some(perms) if self.keep_acl_in_token => (Arc::new(Acl::new(perms.clone())), Basis::Module),
            _ => (directory.acl(&user.name, &token.groups), Basis::Groups(directory.known_groups(&token.groups))),
        };
        Ok(Grant {
            credential: Credential::Token(token.token.clone()),
            issued_at: token.start,
            expires_at: Some(token.expire),
            ..Grant::new(user, acl, basis)
        })
    }
}
