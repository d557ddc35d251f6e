//! Reads `etcd[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]…][/PREFIX][?ca=FILE&cert=FILE&key=FILE]`.

use std::path::PathBuf;

use url::Url;

use crate::{config::ConfigError, model::Secret};

const DEFAULT_PORT: u16 = 2379;
const DEFAULT_PREFIX: &str = "/saltgate";

#[derive(Debug, Default)]
pub struct Address {
    /// `http://HOST:PORT` or `https://HOST:PORT`.
    pub endpoints: Vec<String>,
    pub tls: bool,
    pub login: Option<(String, Secret)>,
    /// Ends with a slash.
    pub prefix: String,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// The message repeats no part of the URL, since a misplaced password could be any of them.
pub fn bad(reason: impl std::fmt::Display) -> ConfigError {
    ConfigError(format!("--returner: {reason}"))
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let (scheme, rest) = match text.split_once("://") {
            Some(("etcd", rest)) => ("http", rest),
            Some(("etcds", rest)) => ("https", rest),
            _ => return Err(bad("give etcd://HOST:PORT or etcds://HOST:PORT; for Postgres use --database")),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, hosts) =
            authority.rsplit_once('@').map_or((None, authority), |(login, hosts)| (Some(login), hosts));
        let malformed = || bad("each endpoint must be HOST:PORT; in a password write / as %2F and ? as %3F");
        if path.contains('@') {
            return Err(malformed());
        }

        let mut address = Self { tls: scheme == "https", ..Self::default() };
        for host in hosts.split(',') {
            let url = Url::parse(&format!("etcd://{host}")).ok().filter(|url| url.fragment().is_none());
            let url = url.ok_or_else(malformed)?;
            let host = url.host_str().ok_or_else(malformed)?;
            let port = url.port().unwrap_or(DEFAULT_PORT);
            address.endpoints.push(format!("{scheme}://{host}:{port}"));
        }
        if let Some(login) = login {
            let (user, password) =
                login.split_once(':').ok_or_else(|| bad("a user needs a password: USER:PASSWORD@"))?;
            address.login = Some((decoded(user), decoded(password).into()));
        }
        let prefix = Some(path.trim_end_matches('/')).filter(|path| !path.is_empty());
        address.prefix = decoded(prefix.unwrap_or(DEFAULT_PREFIX)) + "/";
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (file, path) = match option.split_once('=') {
                Some(("ca", path)) => (&mut address.ca, path),
                Some(("cert", path)) => (&mut address.cert, path),
                Some(("key", path)) => (&mut address.key, path),
                _ => return Err(bad("the options are ca=FILE, cert=FILE and key=FILE")),
            };
            *file = Some(decoded(path).into());
        }
        if !address.tls && !query.is_empty() {
            return Err(bad("ca, cert and key need etcds://"));
        }
        if address.cert.is_some() != address.key.is_some() {
            return Err(bad("cert and key go together"));
        }
        Ok(address)
    }
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_endpoints_login_prefix_and_files() {
        let address = Address::parse("etcds://ann:p%2Fw+&=@:@a,b:1,[::1]:2/x/y/?ca=/c%20a&cert=c&key=k").unwrap();
        assert_eq!(address.endpoints, ["https://a:2379", "https://b:1", "https://[::1]:2"]);
        let (user, password) = address.login.unwrap();
        assert_eq!((&*user, password.expose(), &*address.prefix), ("ann", "p/w+&=@:", "/x/y/"));
        assert_eq!(address.ca.unwrap(), PathBuf::from("/c a"));
        assert_eq!(Address::parse("etcd://a/").unwrap().prefix, "/saltgate/");
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in [
            "postgres://u:hunter2@a",
            "etcd://",
            "etcd://a,",
            "etcd://a:hunter2",
            "etcd://hunter2@a",
            "etcd://u:1/hunter2@a",
            "etcd://u:hunter2@a?ca=file",
            "etcds://a?password=hunter2",
            "etcds://a?cert=file",
        ] {
            let refusal = Address::parse(url).unwrap_err().to_string();
            assert!(refusal.starts_with("--returner: ") && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
