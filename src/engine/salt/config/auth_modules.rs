//! Tells whether the master may take an eauth's permissions from a module's code, and not from `external_auth`.

use std::{fs, path::PathBuf};

use serde_json::Value;

use super::MasterConfig;

/// Salt's own modules that have no `acl` function.
const WITHOUT_ACL: [&str; 9] = ["auto", "file", "keystone", "ldap", "mysql", "pam", "pki", "sharedsecret", "yubico"];

impl MasterConfig {
    /// In doubt, yes. It blocks.
    pub fn may_have_acl_module(&self, eauth: &str) -> bool {
        let files = self.auth_dirs().into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let files: Vec<_> = files.filter(|path| !path.ends_with("__pycache__")).collect();
        // Any of the files can take an eauth's name, through `__virtualname__`.
        let may_define_acl = |path: &PathBuf| {
            fs::read_to_string(path).map_or(true, |source| source.contains("acl") || source.contains("import *"))
        };
        let is_known = WITHOUT_ACL.contains(&eauth) || files.iter().any(|path| path.ends_with(format!("{eauth}.py")));
        self.has("eauth_acl_module") || !is_known || files.iter().any(may_define_acl)
    }

    /// Where the master looks for auth modules, beside its own and those of installed extensions.
    fn auth_dirs(&self) -> Vec<PathBuf> {
        let listed = |key| self.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let in_module_dirs =
            listed("module_dirs").flat_map(|dir| ["auth", "_auth"].map(|name| format!("{dir}/{name}")));
        let dirs = listed("auth_dirs").map(PathBuf::from).chain(in_module_dirs.map(PathBuf::from));
        dirs.chain(self.extension_dirs.iter().map(|dir| dir.join("auth"))).collect()
    }
}
