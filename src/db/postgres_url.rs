//! Reads a Postgres URL as libpq does. The driver alone would pass over some of what it asks for.

use std::path::PathBuf;

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::error::DbError;

const ROOT_CERT: &[&str] = &["sslrootcert", "ssl-root-cert", "ssl-ca"];
/// What the driver follows, beside [`ROOT_CERT`] and `options[NAME]`.
const FOLLOWED: &[&str] = &[
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "sslcert",
    "sslkey",
    "sslmode",
    "statement-cache-capacity",
    "user",
];
/// These decide nothing about whom saltgate talks to, or how safely. It has its own values for them.
const TUNING: &[&str] = &[
    "client_encoding",
    "connect_timeout",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "sslcompression",
    "tcp_user_timeout",
];
/// What the driver cannot do: the parameter, libpq's variable for it, and the values that do not demand it.
const UNSUPPORTED: &[(&str, &str, &[&str])] = &[
    ("channel_binding", "PGCHANNELBINDING", &["disable", "prefer"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", &["any"]),
];

pub fn connect_options(text: &str) -> Result<PgConnectOptions, DbError> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
        return Err(DbError::NotPostgres);
    }
    let mut url =
        Url::parse(text).map_err(|error| DbError::Url(format!("the database's URL is not valid: {error}")))?;
    let parameters = Vec::from_iter(url.query_pairs().into_owned());
    let given = |names: &[&str]| parameters.iter().rfind(|(name, _)| names.contains(&name.as_str())).cloned();
    for (name, variable_name, harmless) in UNSUPPORTED {
        let setting = given(&[name]).or_else(|| Some((variable_name.to_string(), variable(variable_name)?)));
        if let Some((name, value)) = setting.filter(|(_, value)| !harmless.contains(&value.as_str())) {
            return Err(DbError::Url(format!(
                "saltgate cannot do what {name}={value} asks. Leave it out; sslmode=verify-full makes sure of the server"
            )));
        }
    }
    let is_followed = |name: &str| FOLLOWED.contains(&name) || name.starts_with("options[");
    let is_known = |name: &str| {
        is_followed(name) || [ROOT_CERT, TUNING].concat().contains(&name) || UNSUPPORTED.iter().any(|own| own.0 == name)
    };
    if let Some((name, _)) = parameters.iter().find(|(name, _)| !is_known(name)) {
        return Err(DbError::Url(format!("saltgate does not support the parameter {name:?} in the database's URL")));
    }
    url.query_pairs_mut().clear().extend_pairs(parameters.iter().filter(|(name, _)| is_followed(name)));

    let options = PgConnectOptions::from_url(&url)?.disable_statement_logging();
    let in_home = || Some(PathBuf::from(variable("HOME")?).join(".postgresql/root.crt")).filter(|path| path.exists());
    let root = given(ROOT_CERT).map(|(_, path)| path).or_else(|| variable("PGSSLROOTCERT")).map(PathBuf::from);
    Ok(match (root.or_else(in_home), options.get_ssl_mode()) {
        // The driver always trusts the public authorities. An empty list of further ones overrides the variable.
        (Some(root), _) if root.as_os_str() == "system" => {
            options.ssl_mode(PgSslMode::VerifyFull).ssl_root_cert_from_pem(Vec::new())
        }
        // libpq leaves the name unchecked in these modes. Here, anyone's public certificate would then pass.
        (Some(root), PgSslMode::Require | PgSslMode::VerifyCa) => {
            options.ssl_mode(PgSslMode::VerifyFull).ssl_root_cert(root)
        }
        (None, PgSslMode::VerifyCa) => options.ssl_mode(PgSslMode::VerifyFull),
        (Some(root), _) => options.ssl_root_cert(root),
        (None, _) => options,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(query: &str) -> Result<PgConnectOptions, String> {
        connect_options(&format!("postgres://salt@db.example.com/jobs?{query}")).map_err(|error| error.to_string())
    }

    #[test]
    fn an_authority_is_checked_where_libpq_checks_it() {
        let mode = |query| format!("{:?}", read(query).unwrap().get_ssl_mode());
        assert_eq!(mode("sslmode=require&sslrootcert=/etc/ca.pem"), "VerifyFull");
        assert_eq!(mode("sslmode=verify-ca"), "VerifyFull");
        assert_eq!(mode("sslrootcert=/etc/ca.pem&sslmode=verify-full"), "VerifyFull");
        assert_eq!(mode("sslrootcert=system"), "VerifyFull");
        assert_eq!(mode("sslmode=disable&sslrootcert=/etc/ca.pem"), "Disable");
    }

    #[test]
    fn what_cannot_be_done_is_refused_by_name() {
        for query in ["channel_binding=require", "require_auth=scram-sha-256", "sslcrl=/etc/crl.pem"] {
            assert!(read(query).unwrap_err().contains(query), "{query}");
        }
        let refusal = read("sslpassword=hunter22").unwrap_err();
        assert!(refusal.contains("sslpassword") && !refusal.contains("hunter22"), "{refusal}");
        assert!(read("sslmod=require").unwrap_err().contains("sslmod"));
        let options = read("channel_binding=prefer&connect_timeout=10&options=-c%20search_path%3Dsalt").unwrap();
        assert_eq!(options.get_options(), Some("-c search_path=salt"));
    }
}
