//! The master's `external_auth`, and the settings that go with it.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    acl::{Acl, Directory, Matching},
    eauths::is_own_eauth,
    grant::{Basis, Grant},
};
use crate::{
    engine::{Credential, SaltToken, salt::MasterConfig},
    model::{MasterAddress, Secret, User},
    salt::python,
};

pub struct ExternalAuth {
    directories: IndexMap<String, Arc<Directory>>,
    /// The eauths whose permissions may come from a module's code.
    with_acl_module: Vec<String>,
    pub(super) problems: Vec<String>,
    pub(super) keep_acl_in_token: bool,
    pub(super) token_expire: Duration,
    /// Fewer than half of the master's workers.
    pub(super) logins_at_a_time: usize,
}

impl ExternalAuth {
    pub fn new(master: Option<&MasterConfig>) -> Self {
        let setting = |key: &str| master.and_then(|master| master.get(key)).unwrap_or(&Value::Null);
        let mut directories = IndexMap::<String, Arc<Directory>>::new();
        let mut problems = Vec::new();
        for (eauth, entries) in setting("external_auth").as_object().into_iter().flatten() {
            if is_own_eauth(eauth) {
                tracing::warn!(eauth, "this eauth of the master is ignored: saltgate has one of the same name");
                continue;
            }
            let entries = entries.as_object().cloned().unwrap_or_default();
            if let Err(problem) = Directory::validate(&entries, Matching::Salt) {
                tracing::warn!(eauth, problem, "a part of external_auth permits nothing");
                problems.push(format!("external_auth {eauth}: {problem}"));
            }
            directories.insert(
                eauth.clone(),
                Directory::of_master(entries, python::is_true(setting("permissive_acl"))).into(),
            );
        }
        let token_expire = setting("token_expire").as_f64().and_then(|secs| Duration::try_from_secs_f64(secs).ok());
        let workers = setting("worker_threads").as_u64().unwrap_or(5).min(1000) as usize;
        Self {
            with_acl_module: directories
                .keys()
                .filter(|eauth| master.is_some_and(|master| master.may_have_acl_module(eauth)))
                .cloned()
                .collect(),
            directories,
            problems,
            keep_acl_in_token: master.is_some_and(MasterConfig::keeps_acl_in_token),
            token_expire: token_expire.unwrap_or(Duration::from_secs(12 * 3600)),
            logins_at_a_time: (workers.saturating_sub(1) / 2).max(1),
        }
    }

    pub fn directory(&self, eauth: &str) -> Option<&Arc<Directory>> {
        self.directories.get(eauth)
    }

    /// The first eauth that has an entry for this name, else the first of all.
    pub fn default_eauth_for(&self, name: &str) -> Option<&str> {
        let named = self.directories.iter().find(|(_, directory)| directory.names(name));
        named.or(self.directories.first()).map(|(eauth, _)| eauth.as_str())
    }

    /// What a Salt token's user may do, as the master itself works it out.
    pub(super) fn rights(&self, token: &SaltToken) -> Option<(Arc<Acl>, Basis)> {
        let directory = self.directory(&token.eauth)?;
        // The master goes by the token's list even where no module gave one, and then permits nothing.
        Some(if self.keep_acl_in_token && token.fields.contains_key("auth_list") {
            (Arc::new(Acl::new(token.auth_list.clone().unwrap_or_default(), Matching::Salt)), Basis::Module)
        } else {
            (directory.acl(&token.name, &token.groups), Basis::Groups(directory.known_groups(&token.groups)))
        })
    }

    /// What the user of a new token may do with their password in its place. `None` where that is the same.
    ///
    /// The master asks a module's `acl` and `process_acl` only about a call that carries the password.
    pub(super) fn password_grant(
        &self,
        token: &SaltToken,
        typed: &User,
        password: &Secret,
        master: MasterAddress,
    ) -> Option<Grant> {
        if self.keep_acl_in_token && token.auth_list.is_some() {
            return None;
        }
        let has_module = self.with_acl_module.contains(&token.eauth);
        let acl = match has_module {
            true => Arc::new(Acl::new(Vec::new(), Matching::Salt)),
            false => self.directory(&token.eauth)?.acl(&token.name, &token.groups),
        };
        let names_ldap_unit =
            |entry: &Value| entry.as_object().is_some_and(|map| map.keys().any(|key| key.starts_with("ldap(")));
        let master_decides = has_module || token.eauth == "ldap" && acl.perms().iter().any(names_ldap_unit);
        (master_decides || self.keep_acl_in_token).then(|| Grant {
            credential: Credential::Password { user: typed.clone(), password: password.clone() },
            expires_at: Some(token.expire),
            single_use: true,
            master_decides,
            master: Some(master),
            ..Grant::new(User::new(&token.eauth, &token.name), acl, Basis::Module)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Map, Timestamp};

    /// The lab has no LDAP server and no Django to log in against.
    #[test]
    fn a_password_is_left_to_the_master_only_where_a_module_may_change_its_rights() {
        let folder = tempfile::tempdir().unwrap();
        let entries = json!({"ann": ["test.*"], "lee": ["test.*", {"ldap(OU=web,dc=example)": [".*"]}]});
        let external_auth = json!({"pam": entries, "ldap": entries, "django": {"^model": "app.Acl"}});
        let config = json!({"root_dir": folder.path(), "external_auth": external_auth});
        std::fs::write(folder.path().join("master"), config.to_string()).unwrap();
        let external = ExternalAuth::new(Some(&MasterConfig::load(folder.path()).unwrap()));
        // With the number of entries that saltgate still goes by.
        for (eauth, name, left_to_master) in
            [("pam", "lee", None), ("ldap", "ann", None), ("ldap", "lee", Some(2)), ("django", "ann", Some(0))]
        {
            let user = User::new(eauth, name);
            let start = Timestamp::now();
            let User { eauth, name } = user.clone();
            let groups = Vec::new();
            let fields = Map::new();
            let token =
                SaltToken { token: "0".into(), name, eauth, start, expire: start, groups, auth_list: None, fields };
            let grant =
                external.password_grant(&token, &user, &"password".into(), crate::model::MasterName::several().into());
            assert!(grant.as_ref().is_none_or(|grant| grant.master_decides), "{user}");
            assert_eq!(grant.map(|grant| grant.acl.perms().len()), left_to_master, "{user}");
        }
    }
}
