//! The master's own settings, with Salt's defaults.

mod auth_modules;
mod caveats;
mod error;
mod files;
mod sdb;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::error::unusable;
use super::process::master_title;
use crate::{config::ConfigError, model::Map, salt::python};

pub struct MasterConfig {
    settings: Map,
    /// The folder that it was read from.
    pub dir: PathBuf,
    cache_dir: PathBuf,
    /// Where `extension_modules` may be.
    extension_dirs: [PathBuf; 2],
    pub(super) pki_dir: PathBuf,
    pub(super) pid_file: PathBuf,
    /// The account that the master runs as.
    pub(super) user: String,
    pub(super) transport: Transport,
    pub(super) request_address: (String, u16),
    pub(super) event_pub: Endpoint,
    pub(super) event_pull: Endpoint,
    pub nodegroups: Map,
    pub(super) timeout: Duration,
    pub(super) gather_job_timeout: Duration,
    /// `None` without `order_masters`.
    pub syndic_wait: Option<Duration>,
    worker_threads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Transport {
    Zeromq,
    Tcp,
}

/// One of the master's event sockets.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Endpoint {
    Unix(PathBuf),
    Loopback { port: u16, ipv6: bool },
}

impl MasterConfig {
    /// Reads `dir/master` and all that it includes. It blocks.
    pub fn load(dir: &Path) -> Result<Self, ConfigError> {
        let mut settings = files::read(dir)?;
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        let pid_file = pid_file(&settings)?;
        let references = sdb::references(&mut settings);
        if !references.is_empty() {
            sdb::resolve(references, &dir.join("master"), &salt_python(&pid_file))?;
        }
        Ok(Self { dir, ..Self::new(settings)? })
    }

    pub(super) fn new(settings: Map) -> Result<Self, ConfigError> {
        let text = |key, default: &str| setting(&settings, key, default.to_owned());
        let seconds = |key, default| {
            Duration::try_from_secs_f64(setting(&settings, key, default)?).map_err(|error| unusable(key, error))
        };
        let root = PathBuf::from(text("root_dir", "/")?);
        let cache_dir = text("cachedir", "/var/cache/salt/master")?;
        let mut sock_dir = text("sock_dir", "/var/run/salt/master")?;
        // Salt's own way around the limit on the length of a socket's path.
        if sock_dir.len() > cache_dir.len() + 10 {
            sock_dir = format!("{cache_dir}/.salt-unix");
        }
        let over_tcp = text("ipc_mode", "ipc")? == "tcp";
        let ipv6 = settings.get("ipv6") == Some(&Value::Bool(true));
        let endpoint = |file, port_key, default_port| {
            Ok::<_, ConfigError>(match over_tcp {
                true => Endpoint::Loopback { port: setting(&settings, port_key, default_port)?, ipv6 },
                false => Endpoint::Unix(under(&root, &sock_dir).join(file)),
            })
        };
        let host = match text("interface", "0.0.0.0")?.trim_matches(['[', ']']) {
            "0.0.0.0" => "127.0.0.1".to_owned(),
            "::" => "::1".to_owned(),
            named => named.to_owned(),
        };
        let transport = setting(&settings, "transport", Transport::Zeromq)?;
        if transport == Transport::Tcp && settings.get("ssl").is_some_and(python::is_true) {
            return Err(unusable("ssl", "saltgate does not speak TLS to the master's ret_port"));
        }
        let pki_dir = match (settings.get("cluster_id"), settings.get("cluster_pki_dir")) {
            (Some(Value::String(_)), Some(Value::String(shared))) => shared.into(),
            _ => under(&root, &text("pki_dir", "/etc/salt/pki/master")?),
        };
        Ok(Self {
            cache_dir: under(&root, &cache_dir),
            extension_dirs: [
                text("extension_modules", "/var/cache/salt/master/extmods")?,
                format!("{cache_dir}/extmods"),
            ]
            .map(|dir| under(&root, &dir)),
            pki_dir,
            dir: PathBuf::new(),
            pid_file: pid_file(&settings)?,
            syndic_wait: Some(seconds("syndic_wait", 5.0)?)
                .filter(|_| settings.get("order_masters").is_some_and(python::is_true)),
            user: text("user", &own_account())?,
            transport,
            request_address: (host, setting(&settings, "ret_port", 4506)?),
            event_pub: endpoint("master_event_pub.ipc", "tcp_master_pub_port", 4512)?,
            event_pull: endpoint("master_event_pull.ipc", "tcp_master_pull_port", 4513)?,
            nodegroups: nodegroups(settings.get("nodegroups")),
            timeout: seconds("timeout", 5.0)?,
            gather_job_timeout: seconds("gather_job_timeout", 10.0)?,
            worker_threads: setting(&settings, "worker_threads", 5)?,
            settings,
        })
    }

    /// A setting as the files give it, merged, without Salt's default.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.settings.get(key)
    }

    /// `cachedir`, under `root_dir`.
    pub fn cache_dir(&self) -> &Path {
        &self.cache_dir
    }

    /// Whether a setting that is off by default is on.
    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(python::is_true)
    }

    /// Whether a setting that is on by default is off.
    pub(super) fn is_off(&self, key: &str) -> bool {
        self.get(key).is_some() && !self.has(key)
    }

    /// Whether `local_cache` gets the minions' returns.
    pub(super) fn keeps_returns(&self) -> bool {
        let is_local = self.get("master_job_cache").is_none_or(|name| name == "local_cache");
        is_local && !self.is_off("job_cache") && !self.has("ext_job_cache")
    }

    pub(super) fn has_key_files(&self) -> bool {
        self.get("keys.cache_driver").is_none_or(|driver| driver.is_null() || driver == "localfs_key")
    }

    /// Salt turns it on for the `rest` eauth, whatever the config says.
    pub fn keeps_acl_in_token(&self) -> bool {
        self.has("keep_acl_in_token") || self.get("external_auth").is_some_and(|eauths| eauths.get("rest").is_some())
    }

    pub fn cluster_id(&self) -> Option<&str> {
        self.get("cluster_id")?.as_str()
    }

    /// What its cluster's other peers know this master by.
    pub fn peer_id(&self) -> Option<String> {
        self.cluster_id().map(|_| peer_id(&self.id()).to_owned())
    }

    /// As a minion's id: the master's own, under which a job lists a runner's result.
    pub fn id(&self) -> String {
        self.get("id").and_then(Value::as_str).map_or_else(|| format!("{}_master", host_name()), str::to_owned)
    }

    /// `netapi_enable_clients` and salt-api's `api_acl`, which hold for this master through any replica.
    pub fn access_settings(&self) -> Map {
        let section = ["rest_cherrypy", "rest_tornado"].into_iter().find(|name| self.has(name));
        let api_acl = section.and_then(|name| self.get(name)?.get("api_acl"));
        let all = [("netapi_enable_clients", self.get("netapi_enable_clients")), ("api_acl", api_acl)];
        all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.clone()))).collect()
    }

    pub(super) fn file(&self) -> PathBuf {
        self.dir.join("master")
    }

    /// It blocks.
    pub(super) fn python(&self) -> PathBuf {
        salt_python(&self.pid_file)
    }

    /// The file with the master's own key. A request with that key skips all permission checks.
    pub fn key_file(&self) -> PathBuf {
        self.cache_dir.join(format!(".{}_key", self.user))
    }

    /// The key of `root` or `salt` may publish under any user name. Any other account's key must claim to be root.
    pub(super) fn name_for_key<'a>(&self, wanted: &'a str) -> &'a str {
        if ["root", "salt"].contains(&self.user.as_str()) { wanted } else { "root" }
    }

    /// How many workers serve `cmd`: those of its pool where the master has `worker_pools`.
    pub(super) fn workers_for(&self, cmd: &str) -> usize {
        let pools = self.get("worker_pools").filter(|_| self.get("worker_pools_enabled").is_none_or(python::is_true));
        let serving = |cmd: &str| {
            let serves = |pool: &&Value| pool["commands"].as_array().is_some_and(|all| all.iter().any(|c| c == cmd));
            pools?.as_object()?.values().find(serves)?["worker_count"].as_u64()
        };
        serving(cmd).or_else(|| serving("*")).map_or(self.worker_threads, |count| count as usize)
    }
}

/// The settings hold passwords.
impl fmt::Debug for MasterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterConfig").field("cache_dir", &self.cache_dir).finish_non_exhaustive()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Loopback { port, .. } => write!(f, "localhost:{port}"),
        }
    }
}

/// Salt takes a number in quotes too: its own sample config writes ports so.
fn setting<T: DeserializeOwned>(settings: &Map, key: &str, default: T) -> Result<T, ConfigError> {
    let Some(value) = settings.get(key).filter(|value| !value.is_null()) else { return Ok(default) };
    T::deserialize(value).or_else(|error| {
        value.as_str().and_then(|text| serde_json::from_str(text).ok()).ok_or_else(|| unusable(key, error))
    })
}

fn under(root: &Path, path: &str) -> PathBuf {
    if Path::new(path).starts_with(root) { path.into() } else { root.join(path.trim_start_matches('/')) }
}

fn pid_file(settings: &Map) -> Result<PathBuf, ConfigError> {
    let root: PathBuf = setting(settings, "root_dir", "/".into())?;
    Ok(under(&root, &setting(settings, "pidfile", "/var/run/salt-master.pid".to_owned())?))
}

/// The Python that the master runs on; while it is down, that of Salt's packages, else the one on `PATH`.
fn salt_python(pid_file: &Path) -> PathBuf {
    let title = master_title(pid_file);
    let running = title.as_deref().and_then(|title| title.split(' ').next()).filter(|word| word.contains("python"));
    let mut known = running.into_iter().chain(["/opt/saltstack/salt/bin/python3"]).map(Path::new);
    known.find(|path| path.is_absolute() && path.is_file()).unwrap_or(Path::new("python3")).to_owned()
}

/// Salt names a peer with and without the suffix that it gives a master's default id.
pub fn peer_id(id: &str) -> &str {
    id.strip_suffix("_master").unwrap_or(id)
}

/// The host's name as Salt has it: with its domain, if the hosts file gives one.
fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let mut names = hosts.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let qualified = names.find(|known| known.strip_prefix(&name).is_some_and(|rest| rest.starts_with('.')));
    qualified.map_or(name, str::to_owned)
}

fn own_account() -> String {
    let named = std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).ok();
    named.filter(|_| !rustix::process::geteuid().is_root()).unwrap_or_else(|| "root".into())
}

/// They may be written as one map, or as a list of maps.
fn nodegroups(written: Option<&Value>) -> Map {
    match written {
        Some(Value::Object(groups)) => groups.clone(),
        Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_object).flat_map(Map::clone).collect(),
        _ => Map::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn load(files: &[(&str, &str)]) -> Result<MasterConfig, ConfigError> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        MasterConfig::load(dir.path())
    }

    #[test]
    fn a_config_of_comments_alone_gives_salts_defaults() {
        let config = load(&[("master", "\u{feff}# nothing\r\n"), ("master.d/empty.conf", "")]).unwrap();
        assert_eq!(config.request_address, ("127.0.0.1".into(), 4506));
        assert_eq!(config.event_pub, Endpoint::Unix("/var/run/salt/master/master_event_pub.ipc".into()));
        assert_eq!(config.cache_dir(), Path::new("/var/cache/salt/master"));
        assert_eq!(config.workers_for("publish"), 5);
    }

    #[test]
    fn included_files_merge_with_each_other_and_replace_the_main_file() {
        let config = load(&[
            ("master", "include: [extra/*]\r\nacl: {old: [x]}\r\nret_port: 1\r\ntimeout: 7\r\n"),
            ("master.d/b.conf", "acl: {ann: [b, a]}\nret_port: 3\ninclude: ../nested"),
            ("master.d/a.conf", "acl: {ann: [a], bob: [c]}\nret_port: 2\nworker_threads: 8"),
            ("master.d/.hidden.conf", "timeout: 1"),
            ("master.d/c.conf.bak", "timeout: 2"),
            ("nested", "ret_port: '4'"),
            ("extra/one", "worker_threads: 9"),
        ])
        .unwrap();
        assert_eq!(config.get("acl"), Some(&json!({"ann": ["a", "b"], "bob": ["c"]})));
        assert_eq!((config.request_address.1, config.timeout.as_secs(), config.worker_threads), (4, 7, 9));
    }

    #[test]
    fn root_dir_is_put_before_each_path_once() {
        let config = load(&[("master", "{root_dir: /r, cachedir: /r/c, pki_dir: pki, sock_dir: /a/rather/long/path}")]);
        let config = config.unwrap();
        assert_eq!((config.cache_dir(), config.pki_dir.as_path()), (Path::new("/r/c"), Path::new("/r/pki")));
        assert_eq!(config.event_pull, Endpoint::Unix("/r/c/.salt-unix/master_event_pull.ipc".into()));
    }

    #[test]
    fn a_command_has_the_workers_of_its_pool() {
        let pools = "worker_pools: {a: {worker_count: 2, commands: [publish]}, b: {worker_count: 7, commands: ['*']}}";
        let config = load(&[("master", pools)]).unwrap();
        assert_eq!((config.workers_for("publish"), config.workers_for("wheel")), (2, 7));
    }

    #[test]
    fn a_config_that_cannot_work_names_its_fault() {
        for (files, named) in [
            (&[("minion", "")][..], "master: No such file"),
            (&[("master", "transport: ws")], "transport"),
            (&[("master", "ret_port: many")], "ret_port"),
            (&[("master", ""), ("master.d/a.conf", "a: [")], "a.conf"),
            (&[("master", "include: master")], "circle"),
        ] {
            let error = load(files).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
