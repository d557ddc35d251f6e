//! The master's `rest_cherrypy` or `rest_tornado` section.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    config::ConfigError,
    engine::salt::MasterConfig,
    http::TlsFiles,
    model::{MASTER, Map},
    salt::python,
};

const CHERRYPY: &str = "rest_cherrypy";
const TORNADO: &str = "rest_tornado";

/// salt-api's settings. Without a master they have their defaults.
#[derive(Clone, Debug, Default)]
pub struct SaltApi {
    /// A host and a port.
    address: Option<(String, u16)>,
    /// `None` with `disable_ssl`.
    pub certificate: Option<TlsFiles>,
    pub disable_ssl: bool,
    pub max_body_size: Option<u64>,
    /// Each setting that has no effect, with the reason.
    pub ignored: Vec<(String, &'static str)>,
    pub public_webhook: bool,
    pub public_stats: bool,
    pub without_sessions: bool,
    pub(super) root_prefix: String,
    pub(super) webhook_url: String,
    pub(super) app_path: String,
    pub(super) static_path: String,
    pub(super) app: Option<PathBuf>,
    pub(super) static_dir: Option<PathBuf>,
    pub(super) has_master: bool,
    pub(super) failhard: bool,
    /// The minion id under which a job lists a runner's result.
    pub(super) master_id: String,
    pub(super) runner_timeout: Duration,
    /// How far back the master's job cache reaches.
    pub(super) job_cache_age: Option<Duration>,
    authorized_ips: Option<Addresses>,
    pub api_acl: ApiAcl,
}

/// From which addresses each user of the master's eauth may come. Without the setting, from any.
#[derive(Clone, Debug, Default)]
pub struct ApiAcl(Option<HashMap<String, Addresses>>);

impl ApiAcl {
    /// `None` if it is malformed.
    pub fn read(written: Option<&Value>) -> Option<Self> {
        let Some(acl) = written.filter(|acl| python::is_true(acl)) else { return Some(Self(None)) };
        Some(Self(Some(
            acl["users"]
                .as_object()?
                .iter()
                .map(|(name, addresses)| (name.clone(), Addresses::new(addresses)))
                .collect(),
        )))
    }

    pub fn admits(&self, name: &str, from: IpAddr) -> bool {
        let Some(users) = &self.0 else { return true };
        users.get(name).or_else(|| users.get("*")).is_some_and(|allowed| allowed.any || allowed.listed.contains(&from))
    }
}

/// As in salt-api, an entry that is neither an address nor `*` matches nothing.
#[derive(Clone, Debug)]
struct Addresses {
    any: bool,
    listed: Vec<IpAddr>,
}

impl Addresses {
    fn new(written: &Value) -> Self {
        let entries = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
        let words: Vec<_> = entries.iter().filter_map(Value::as_str).flat_map(|text| text.split([',', ' '])).collect();
        let listed = words.iter().filter_map(|word| Some(word.parse::<IpAddr>().ok()?.to_canonical())).collect();
        Self { any: words.contains(&"*"), listed }
    }
}

/// Each setting is removed as it is read, so those that are left have no effect.
struct Section {
    name: &'static str,
    left: Map,
}

impl Section {
    fn take(&mut self, key: &str) -> Option<Value> {
        self.left.shift_remove(key).filter(|value| !value.is_null())
    }

    fn flag(&mut self, key: &str) -> Option<bool> {
        self.take(key).map(|value| python::is_true(&value))
    }

    /// A number may be in quotes.
    fn read<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let read = T::deserialize(&value)
            .or_else(|error| value.as_str().and_then(|text| serde_json::from_str(text).ok()).ok_or(error));
        read.map(Some).map_err(|error| self.unusable(key, &error.to_string()))
    }

    /// A URL's path, without a slash at either end.
    fn path(&mut self, key: &str, default: &str) -> Result<String, ConfigError> {
        Ok(self.read::<String>(key)?.as_deref().unwrap_or(default).trim_matches('/').to_owned())
    }

    fn unusable(&self, key: &str, why: &str) -> ConfigError {
        ConfigError(format!("cannot use the master's setting {}.{key}: {why}", self.name))
    }
}

impl SaltApi {
    pub fn read(master: Option<&MasterConfig>) -> Result<Self, ConfigError> {
        let setting = |key: &str| master.and_then(|master| master.get(key)).unwrap_or(&Value::Null);
        let seconds = |key, unit: f64| Duration::try_from_secs_f64(setting(key).as_f64()? * unit).ok();
        let mut sections = [CHERRYPY, TORNADO].into_iter().filter_map(|name| {
            Some(Section { name, left: setting(name).as_object().filter(|keys| !keys.is_empty())?.clone() })
        });
        let mut section = sections.next().unwrap_or(Section { name: CHERRYPY, left: Map::new() });

        let host = section.read(if section.name == TORNADO { "address" } else { "host" })?;
        let disable_ssl = section.flag("disable_ssl").unwrap_or(false);
        let chain = section.read("ssl_chain")?;
        let key = section.read("ssl_key")?;
        // `rest_tornado` may have the certificate and the key in one file.
        let certificate = section.read::<PathBuf>("ssl_crt")?.map(|file| TlsFiles {
            certificate: file.clone(),
            chain,
            key: key.unwrap_or(file),
        });
        let api_acl = ApiAcl::read(section.take("api_acl").as_ref());
        let api_acl = api_acl.ok_or_else(|| section.unusable("api_acl", "it needs a map of `users`"))?;
        let job_cache_age = seconds("keep_jobs_seconds", 1.0).or_else(|| seconds("keep_jobs", 3600.0));
        let mut read = Self {
            address: section.read("port")?.map(|port| (host.unwrap_or_else(|| "0.0.0.0".into()), port)),
            certificate: certificate.filter(|_| !disable_ssl),
            disable_ssl,
            max_body_size: section.read("max_request_body_size")?.filter(|size| *size > 0),
            ignored: Vec::new(),
            public_webhook: section.flag("webhook_disable_auth").unwrap_or(false),
            public_stats: section.flag("stats_disable_auth").unwrap_or(false),
            without_sessions: section.flag("enable_sessions") == Some(false),
            root_prefix: section.path("root_prefix", "")?,
            webhook_url: section.path("webhook_url", "hook")?,
            app_path: section.path("app_path", "app")?,
            static_path: section.path("static_path", "static")?,
            app: section.read("app")?,
            static_dir: section.read("static")?,
            has_master: master.is_some(),
            failhard: python::is_true(setting("failhard")),
            master_id: master.map_or_else(|| MASTER.to_owned(), MasterConfig::id),
            runner_timeout: seconds("rest_timeout", 1.0).unwrap_or(Duration::from_secs(300)),
            job_cache_age: master.map(|_| job_cache_age.unwrap_or(Duration::from_secs(86_400))),
            authorized_ips: section.take("authorized_ips").filter(python::is_true).as_ref().map(Addresses::new),
            api_acl,
        };
        read.ignored.extend(section.left.keys().map(|key| (format!("{}.{key}", section.name), why_ignored(key))));
        read.ignored.extend(sections.map(|other| (other.name.to_owned(), "rest_cherrypy is set too, and comes first")));
        Ok(read)
    }

    /// Where salt-api listened. It may look up a name, and blocks.
    pub fn address(&self) -> Result<Option<SocketAddr>, ConfigError> {
        let Some((host, port)) = &self.address else { return Ok(None) };
        let host = if host.is_empty() { "0.0.0.0" } else { host.trim_matches(['[', ']']) };
        let found = (host, *port).to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        let unknown = || ConfigError(format!("the master has salt-api listen on {host:?}, which is no known address"));
        found.map(Some).ok_or_else(unknown)
    }

    /// The files that are served, each with its setting.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        [("app", &self.app), ("static", &self.static_dir)]
            .into_iter()
            .filter_map(|(key, path)| Some((key, path.as_ref()?)))
    }

    pub fn admits_address(&self, from: IpAddr) -> bool {
        self.authorized_ips.as_ref().is_none_or(|allowed| allowed.listed.contains(&from))
    }
}

fn why_ignored(key: &str) -> &'static str {
    match key {
        "thread_pool" | "num_processes" | "queue_size" | "socket_queue_size" | "backlog" => {
            "saltgate uses every core, and has no pool or queue to size"
        }
        "debug" => "set SALTGATE_LOG=debug for more in the log",
        "log_access_file" | "log_error_file" => "saltgate logs to standard error",
        "expire_responses" => "a call waits for as long as its job runs",
        "collect_stats" => "/metrics always has the figures",
        "cors_origin" => "name the origins in --cors-origins",
        "websockets" => "the WebSocket is always on, at /ws as in rest_cherrypy",
        "favicon" => "link to an icon below `static` from the page",
        _ => "saltgate knows no such setting",
    }
}
