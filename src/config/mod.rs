//! Settings. Each is declared once, as a flag; the environment and the config file use the same names.

mod file;
mod values;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser};
use ipnet::IpNet;

pub use self::{
    file::with_file_defaults,
    values::{IpcAddress, is_loopback},
};

/// A setting that cannot work, with what to do about it. saltgate exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// Where a gateway keeps its state and finds its master. The commands that work beside a gateway take these too.
#[derive(Args, Clone, Debug)]
pub struct Places {
    /// A TOML file of settings, named as these flags with `_` for `-`
    #[arg(long, env = "SALTGATE_CONFIG", value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,

    /// Where SQLite, the spool and the bus's socket live [default: /var/lib/saltgate for root, else
    /// ~/.local/share/saltgate]
    #[arg(long, env = "SALTGATE_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,

    /// The key that signs tokens and encrypts stored secrets; made if missing [default: DATA_DIR/secret]
    #[arg(long, env = "SALTGATE_SECRET_FILE", value_name = "PATH", global = true)]
    secret_file: Option<PathBuf>,

    /// Use the Salt master whose config is DIR/master, in place of the embedded engine
    #[arg(long, env = "SALTGATE_SALT_CONFIG", value_name = "DIR", global = true)]
    pub salt_config: Option<PathBuf>,

    /// Postgres in place of SQLite: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(
        long,
        env = "SALTGATE_DATABASE",
        value_name = "URL",
        hide_env_values = true,
        hide_default_value = true,
        global = true
    )]
    pub database: Option<String>,

    /// Keep jobs, returns and events in etcd: etcd://HOST:PORT
    #[arg(
        long,
        env = "SALTGATE_RETURNER",
        value_name = "URL",
        hide_env_values = true,
        hide_default_value = true,
        global = true
    )]
    pub returner: Option<String>,

    /// How long jobs are kept; 0 for ever
    #[arg(long, env = "SALTGATE_KEEP_JOBS", value_name = "DURATION", default_value = "30d", global = true)]
    #[arg(value_parser = values::duration)]
    keep_jobs: Duration,

    /// More names of fields and keywords whose values are masked, as globs
    #[arg(long, env = "SALTGATE_REDACT", value_name = "NAME,...", value_delimiter = ',', global = true)]
    pub redact: Vec<String>,

    /// The bus's socket: unix:PATH or tcp:127.0.0.1:PORT [default: unix:DATA_DIR/events.sock]
    #[arg(long, env = "SALTGATE_IPC", value_name = "ADDRESS", global = true)]
    ipc: Option<IpcAddress>,
}

/// All that `serve` and `check` take.
#[derive(Args, Clone, Debug)]
pub struct Settings {
    #[command(flatten)]
    pub places: Places,

    /// Where to listen [default: the master's salt-api address, else 127.0.0.1:8000]
    #[arg(long, env = "SALTGATE_LISTEN", value_name = "ADDR", value_parser = values::address)]
    pub listen: Option<SocketAddr>,

    /// The name of this replica's master; replicas with one name serve the same minions [default: the name that it
    /// had, else the master's cluster_id, else the host's name]
    #[arg(long, env = "SALTGATE_MASTER_NAME", value_name = "NAME")]
    pub master_name: Option<crate::model::MasterName>,

    /// Run N embedded minions, minion1 to minionN [default: one, named after the host]
    #[arg(long, env = "SALTGATE_EMBEDDED_MINIONS", value_name = "N", conflicts_with = "salt_config")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub embedded_minions: Option<u32>,

    /// Ping all minions this often, so that a quiet fleet's presence is known; 0 for never
    #[arg(long, env = "SALTGATE_PING_EVERY", value_name = "DURATION", default_value = "0")]
    #[arg(value_parser = values::duration)]
    pub ping_every: Duration,

    /// The most that may wait on disk while the job store is down
    #[arg(long, env = "SALTGATE_SPOOL_SIZE", value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
    pub spool_size: u64,

    /// How log lines are written, on standard error
    #[arg(long, env = "SALTGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "auto")]
    pub log_format: LogFormat,

    /// How long requests under way may go on after SIGTERM
    #[arg(long, env = "SALTGATE_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = values::duration)]
    pub drain_timeout: Duration,

    /// How long the audit trail is kept; 0 for ever
    #[arg(long, env = "SALTGATE_KEEP_AUDIT", value_name = "DURATION", default_value = "1y")]
    #[arg(value_parser = values::duration)]
    pub keep_audit: Duration,

    #[command(flatten)]
    pub edge: EdgeSettings,

    #[command(flatten)]
    pub webhooks: WebhookSettings,

    #[command(flatten)]
    pub auth: AuthSettings,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "The edge")]
pub struct EdgeSettings {
    /// The TLS certificate chain, in PEM; read again on SIGHUP
    #[arg(long, env = "SALTGATE_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "SALTGATE_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// Serve without TLS on an address that is not loopback, as behind a proxy that ends TLS
    #[arg(long, env = "SALTGATE_ALLOW_PLAIN_HTTP", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub allow_plain_http: bool,

    /// Believe X-Forwarded-For from these addresses or networks
    #[arg(long, env = "SALTGATE_TRUSTED_PROXIES", value_name = "CIDR,...", value_delimiter = ',')]
    #[arg(value_parser = values::network)]
    pub trusted_proxies: Vec<IpNet>,

    /// Let pages from these origins call the API
    #[arg(long, env = "SALTGATE_CORS_ORIGINS", value_name = "ORIGIN,...", value_delimiter = ',')]
    #[arg(value_parser = values::origin)]
    pub cors_origins: Vec<String>,

    /// The largest request body [default: the master's max_request_body_size, else 16MiB]
    #[arg(long, env = "SALTGATE_MAX_BODY_SIZE", value_name = "SIZE", value_parser = values::size)]
    pub max_body_size: Option<u64>,

    /// The most event streams that one user may have open
    #[arg(long, env = "SALTGATE_MAX_STREAMS_PER_USER", value_name = "N", default_value = "12000")]
    pub max_streams_per_user: usize,

    /// The most calls that one user may have running
    #[arg(long, env = "SALTGATE_MAX_CALLS_PER_USER", value_name = "N", default_value = "2000")]
    pub max_calls_per_user: usize,

    /// The most rollouts of one user that may wait for an approval, a time or a resume
    #[arg(long, env = "SALTGATE_MAX_WAITING_PER_USER", value_name = "N", default_value = "2000")]
    pub max_waiting_per_user: usize,

    /// Give out /metrics without a token
    #[arg(long, env = "SALTGATE_PUBLIC_METRICS", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    pub public_metrics: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Webhooks")]
pub struct WebhookSettings {
    /// Private and loopback addresses or networks that webhooks may reach
    #[arg(long, env = "SALTGATE_WEBHOOK_ALLOW", value_name = "CIDR,...", value_delimiter = ',')]
    #[arg(value_parser = values::network)]
    pub webhook_allow: Vec<IpNet>,

    /// The most deliveries that may wait for one webhook
    #[arg(long, env = "SALTGATE_WEBHOOK_BACKLOG", value_name = "N", default_value = "100000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub webhook_backlog: u32,

    /// The gateway's address as people reach it, for the links in messages [default: where it listens]
    #[arg(long, env = "SALTGATE_PUBLIC_URL", value_name = "URL", value_parser = values::web_address)]
    pub public_url: Option<url::Url>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Logins")]
pub struct AuthSettings {
    /// How long a local user's login or a sign-on lasts; the master's token_expire holds for its own users
    #[arg(long, env = "SALTGATE_TOKEN_LIFETIME", value_name = "DURATION", default_value = "12h")]
    #[arg(value_parser = values::duration)]
    pub token_lifetime: Duration,

    /// Take bearer tokens from this OpenID Connect provider
    #[arg(long, env = "SALTGATE_OIDC_ISSUER", value_name = "URL")]
    pub oidc_issuer: Option<String>,

    /// The audience that those tokens must name
    #[arg(long, env = "SALTGATE_OIDC_AUDIENCE", value_name = "AUDIENCE")]
    pub oidc_audience: Option<String>,

    /// saltgate's client at that provider. It turns on single sign-on, in the console and with `saltgate login --sso`
    #[arg(long, env = "SALTGATE_OIDC_CLIENT_ID", value_name = "ID")]
    pub oidc_client_id: Option<String>,

    /// A file with that client's secret, if it has one
    #[arg(long, env = "SALTGATE_OIDC_CLIENT_SECRET_FILE", value_name = "FILE")]
    pub oidc_client_secret_file: Option<PathBuf>,

    /// The scopes that a sign-on asks for, beside openid
    #[arg(
        long,
        env = "SALTGATE_OIDC_SCOPES",
        value_name = "SCOPE,...",
        value_delimiter = ',',
        default_value = "profile,email"
    )]
    pub oidc_scopes: Vec<String>,

    /// The clients (azp) whose tokens are taken even if they name other audiences too
    #[arg(long, env = "SALTGATE_OIDC_TRUSTED_CLIENTS", value_name = "CLIENT", value_delimiter = ',')]
    pub oidc_trusted_clients: Vec<String>,

    /// The claim that holds the user's name
    #[arg(long, env = "SALTGATE_OIDC_USER_CLAIM", value_name = "CLAIM", default_value = "sub")]
    pub oidc_user_claim: String,

    /// The claim that holds the user's groups
    #[arg(long, env = "SALTGATE_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    pub oidc_groups_claim: String,

    /// A YAML file of what OIDC users and groups may do, written as one eauth of external_auth
    #[arg(long, env = "SALTGATE_OIDC_ACL", value_name = "FILE")]
    pub oidc_acl: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum LogFormat {
    /// Text on a terminal, else JSON
    Auto,
    Text,
    Json,
}

impl Places {
    pub fn data_dir(&self) -> PathBuf {
        let from = |variable| std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        self.data_dir.clone().unwrap_or_else(|| {
            let own = from("XDG_DATA_HOME").or_else(|| Some(from("HOME")?.join(".local/share")));
            own.filter(|_| !rustix::process::geteuid().is_root()).unwrap_or_else(|| "/var/lib".into()).join("saltgate")
        })
    }

    /// Whether a setting says where a gateway's state is.
    pub fn are_given(&self) -> bool {
        self.data_dir.is_some() || self.database.is_some() || self.config.is_some() || self.salt_config.is_some()
    }

    pub fn is_ipc_given(&self) -> bool {
        self.ipc.is_some()
    }

    pub fn is_data_dir_given(&self) -> bool {
        self.data_dir.is_some()
    }

    /// Makes the data folder if it is missing, for its owner alone.
    pub fn make_data_dir(&self) -> Result<PathBuf, ConfigError> {
        use std::os::unix::fs::PermissionsExt;
        let path = self.data_dir();
        std::fs::create_dir_all(&path)
            .and_then(|()| std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o700)))
            .map_err(|error| ConfigError(format!("cannot use {} as --data-dir: {error}", path.display())))?;
        Ok(path)
    }

    pub fn secret_file(&self) -> PathBuf {
        self.secret_file.clone().unwrap_or_else(|| self.data_dir().join("secret"))
    }

    pub fn ipc(&self) -> IpcAddress {
        self.ipc.clone().unwrap_or_else(|| IpcAddress::Unix(self.data_dir().join("events.sock")))
    }

    /// `None` for ever.
    pub fn keep_jobs(&self) -> Option<Duration> {
        Some(self.keep_jobs).filter(|keep| !keep.is_zero())
    }
}

pub use values::duration as parse_duration;
