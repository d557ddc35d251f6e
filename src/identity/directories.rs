//! The files that give permissions to users without an account: the master's `external_auth`, and the OIDC file.

use std::{path::Path, sync::Arc};

use serde_json::Value;

use super::{
    acl::Directory,
    cache::Cache,
    eauths::{KEY, LOCAL, OIDC},
    error::IdentityError,
    grant::{Basis, Grant},
    master_eauth::MasterEauth,
    oidc::Provider,
};
use crate::{config::ConfigError, model::User};

pub struct Directories {
    pub(super) cache: Arc<Cache>,
    pub(super) eauth: Arc<MasterEauth>,
    pub(super) provider: Option<Arc<Provider>>,
}

impl Directories {
    pub(super) fn of(&self, eauth: &str) -> Option<Arc<Directory>> {
        match eauth {
            OIDC => self.provider.as_ref().map(|provider| provider.directory()),
            _ => self.eauth.external().directory(eauth).cloned(),
        }
    }

    /// Whether that eauth's permissions are in its Salt tokens, so that only a login shows them.
    pub(super) fn keeps_acl_in_token(&self, eauth: &str) -> bool {
        eauth != OIDC && self.eauth.external().keep_acl_in_token
    }

    /// What a user's account or entries give them. A login may add what only it can show.
    pub async fn permissions_of(&self, user: &User, groups: &[String]) -> Result<Vec<Value>, IdentityError> {
        let acl = match user.eauth.as_str() {
            LOCAL | KEY => self.cache.find(|state| state.accounts.get(user).map(|account| account.acl())).await,
            eauth => self.of(eauth).map(|directory| directory.acl(&user.name, groups)),
        };
        let unknown = || IdentityError::Invalid(format!("user: there is no {:.300}", user.to_string()));
        Ok(acl.ok_or_else(unknown)?.perms().to_vec())
    }

    /// Reads both files again, and blocks. One that has a mistake stays as it was.
    pub fn reload(&self, master_dir: Option<&Path>) -> Vec<ConfigError> {
        let earlier = self.of(OIDC);
        let of_master = master_dir.map(|dir| self.eauth.reload(dir));
        let of_provider = self.provider.as_ref().map(|provider| provider.reload());
        let has_oidc_changed = earlier.zip(self.of(OIDC)).is_some_and(|(old, new)| old.source != new.source);

        let external = self.eauth.external();
        let differs = |grant: &Grant, directory: &Directory| match &grant.basis {
            Basis::Groups(groups) => directory.acl(&grant.user.name, groups).perms() != grant.acl.perms(),
            _ => false,
        };
        // The next request with such a token gets its new permissions.
        self.cache.revoke_where(|grant: &Grant| match &grant.master {
            Some(master) if self.eauth.is_own(master) => {
                external.directory(&grant.user.eauth).is_none_or(|directory| differs(grant, directory))
            }
            // A provider's token may have groups that the old file did not name.
            None => grant.user.eauth == OIDC && has_oidc_changed,
            Some(_) => false,
        });
        [of_master, of_provider].into_iter().flatten().filter_map(Result::err).collect()
    }
}
