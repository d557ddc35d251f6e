//! Replaces `sdb://` values in the master's config. Only Salt has the drivers, so its own Python is asked.

use std::{
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use super::error::unusable;
use crate::{config::ConfigError, model::Map};

const SCRIPT: &str = "
import json, sys, salt.config, salt.utils.sdb
file, uris = json.load(sys.stdin)
opts = salt.config.master_config(file)
print(json.dumps([salt.utils.sdb.sdb_get(uri, opts, strict=True) for uri in uris]))
";

/// The settings that saltgate reads. A secret of any other, such as a returner's password, is left where it is.
const READ: &str = "auth_dirs cache cachedir cluster_id cluster_pki_dir eauth_acl_module ext_job_cache extension_modules \
    external_auth failhard gather_job_timeout id interface ipc_mode ipv6 job_cache keep_acl_in_token keep_jobs \
    keep_jobs_seconds keys.cache_driver master_job_cache minion_data_cache module_dirs netapi_allow_raw_shell \
    netapi_enable_clients nodegroups order_masters permissive_acl pidfile pillar.cache_driver pki_dir publisher_acl \
    publisher_acl_blacklist rest_cherrypy rest_timeout rest_tornado ret_port root_dir roster rosters sock_dir ssl sudo_acl \
    syndic_wait tcp_master_pub_port tcp_master_pull_port timeout token_expire transport user worker_pools \
    worker_pools_enabled worker_threads";

/// Each such value, with the name of its setting.
pub fn references(settings: &mut Map) -> Vec<(String, &mut Value)> {
    fn find<'a>(name: String, value: &'a mut Value, found: &mut Vec<(String, &'a mut Value)>) {
        if value.as_str().is_some_and(|text| text.starts_with("sdb://")) {
            return found.push((name, value));
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| find(name.clone(), item, found)),
            // A key with `^` is an eauth module's own setting.
            Value::Object(fields) => fields
                .iter_mut()
                .filter(|(key, _)| !key.starts_with('^'))
                .for_each(|(key, field)| find(format!("{name}.{key}"), field, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    for (name, value) in settings.iter_mut().filter(|(name, _)| READ.split(' ').any(|read| read == *name)) {
        find(name.clone(), value, &mut found);
    }
    found
}

/// It blocks.
pub fn resolve(mut references: Vec<(String, &mut Value)>, file: &Path, python: &Path) -> Result<(), ConfigError> {
    let request = json!([file, Vec::from_iter(references.iter().map(|(_, uri)| &**uri))]);
    let ask = || -> std::io::Result<Vec<Value>> {
        let mut command = Command::new(python);
        command.args(["-I", "-c", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn()?;
        child.stdin.as_ref().map(|mut input| input.write_all(request.to_string().as_bytes()));
        let output = child.wait_with_output()?;
        let last_line = |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
        serde_json::from_str(&last_line(&output.stdout)).map_err(|_| std::io::Error::other(last_line(&output.stderr)))
    };
    let names = Vec::from_iter(references.iter().map(|(name, _)| name.as_str())).join(", ");
    let values = ask().map_err(|why| unusable(&names, format!("{} cannot look up sdb://: {why}", python.display())))?;
    for ((name, uri), value) in references.iter_mut().zip(values) {
        if value.is_null() {
            return Err(unusable(name, format!("{uri} has no value here; give saltgate the master's environment")));
        }
        **uri = value;
    }
    Ok(())
}
