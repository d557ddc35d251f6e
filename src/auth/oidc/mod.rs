//! Bearer tokens of an OpenID Connect provider.

mod issuer;

use std::{path::Path, sync::Arc, time::Duration};

use jsonwebtoken::{AlgorithmFamily, Header, Validation};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use self::issuer::{Issuer, Key};
use super::{
    AuthError, Directory,
    keyring::fingerprint,
    mirror::Mirror,
    principal::{Basis, Grant, Signer},
};
use crate::{
    config::{AuthSettings, ConfigError},
    model::{Map, Timestamp, User, yaml},
};

/// The eauth of the provider's users.
pub const OIDC: &str = "oidc";
/// How long a key that the provider has withdrawn may go on working.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Tokens that name unknown keys have the provider asked no more often than this.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// How far the provider's clock may be ahead.
const NOT_BEFORE_LEEWAY_SECS: u64 = 60;

pub struct Provider {
    issuer: Issuer,
    audience: String,
    user_claim: String,
    groups_claim: String,
    directory: Directory,
    keys: RwLock<Vec<Arc<Key>>>,
    /// When the last fetch ended, and how.
    fetched: Mutex<Option<(Instant, Result<(), String>)>>,
    mirror: Arc<Mirror>,
}

/// Reads the file of `--oidc-acl`.
pub fn read_oidc_acl(path: &Path) -> Result<Directory, ConfigError> {
    let problem = |why: String| ConfigError(format!("cannot use {} as --oidc-acl: {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| problem(error.to_string()))?;
    let Value::Object(entries) = yaml::parse(&text).map_err(|error| problem(error.to_string()))? else {
        return Err(problem("it must map users, and groups with a final %, to lists of permissions".into()));
    };
    Directory::validate(&entries).map_err(problem)?;
    Ok(Directory::new(entries, false))
}

/// The issuer, the audience and the permissions. `None` if OIDC is not set up.
fn read_settings(settings: &AuthSettings) -> Result<Option<(Issuer, String, Directory)>, ConfigError> {
    match (&settings.oidc_issuer, &settings.oidc_audience, &settings.oidc_acl) {
        (Some(issuer), Some(audience), Some(acl)) => {
            let issuer = Issuer::new(issuer).map_err(|why| ConfigError(format!("--oidc-issuer: {why}")))?;
            Ok(Some((issuer, audience.clone(), read_oidc_acl(acl)?)))
        }
        (None, None, None) => Ok(None),
        _ => Err(ConfigError("give --oidc-issuer, --oidc-audience and --oidc-acl together".into())),
    }
}

/// Tries the settings and the provider. `None` if OIDC is not set up.
pub async fn check_oidc(settings: &AuthSettings) -> Result<Option<String>, String> {
    let Some((issuer, ..)) = read_settings(settings).map_err(|error| error.to_string())? else { return Ok(None) };
    match issuer.keys().await?.len() {
        0 => Err("its jwks_uri gives no key that signs".into()),
        _ => Ok(Some("it gives its keys".into())),
    }
}

impl Provider {
    /// It does not ask the provider yet, so saltgate starts while that is down.
    pub fn new(settings: &AuthSettings, mirror: Arc<Mirror>) -> Result<Option<Self>, ConfigError> {
        let Some((issuer, audience, directory)) = read_settings(settings)? else { return Ok(None) };
        Ok(Some(Self {
            issuer,
            audience,
            user_claim: settings.oidc_user_claim.clone(),
            groups_claim: settings.oidc_groups_claim.clone(),
            directory,
            keys: RwLock::default(),
            fetched: Mutex::default(),
            mirror,
        }))
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub(super) async fn read(&self, header: &Header, token: &str) -> Result<Grant, AuthError> {
        let unchecked = jsonwebtoken::dangerous::insecure_decode_claims::<Map>(token).unwrap_or_default();
        let is_ours = unchecked.get("iss").and_then(Value::as_str).is_some_and(|issuer| self.issuer.is(issuer));
        if !is_ours || header.alg.family() == AlgorithmFamily::Hmac || header.crit.is_some() {
            return Err(AuthError::TokenInvalid);
        }
        let mut verified = self.verify(header, token);
        let is_known = header.kid.is_some() && self.keys.read().iter().any(|key| key.id == header.kid);
        if verified.is_none() && !is_known {
            self.refresh().await.map_err(AuthError::Provider)?;
            verified = self.verify(header, token);
        }
        let (key, claims) = verified.ok_or(AuthError::TokenInvalid)?;

        let time = |name: &str| claims.get(name)?.as_f64().map(|secs| Timestamp::from_micros((secs * 1e6) as i64));
        let name = claim(&claims, &self.user_claim).and_then(Value::as_str).filter(|name| !name.is_empty());
        // Some providers let a user type in any address.
        let unverified = self.user_claim == "email" && claims.get("email_verified") == Some(&Value::Bool(false));
        let user = User::new(OIDC, name.filter(|_| !unverified).ok_or(AuthError::TokenInvalid)?);
        let groups: Vec<String> = match claim(&claims, &self.groups_claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).map(String::from).collect(),
            Some(Value::String(group)) => vec![group.clone()],
            _ => Vec::new(),
        };
        let acl = self.directory.acl(&user.name, &groups);
        // One content can have several valid signatures, so a logout goes by the content.
        let content = token.rsplit_once('.').map_or(token, |(content, _)| content);
        Ok(Grant {
            issued_at: time("iat").unwrap_or_else(Timestamp::now),
            expires_at: Some(time("exp").ok_or(AuthError::TokenInvalid)?),
            session: Some(fingerprint(content)),
            signer: Some(Signer::Provider(key.fingerprint.clone())),
            ..Grant::new(user, acl, Basis::Groups(self.directory.known_groups(&groups)))
        })
    }

    /// Checks the signature, the audience and `nbf`.
    fn verify(&self, header: &Header, token: &str) -> Option<(Arc<Key>, Map)> {
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "aud"]);
        (validation.validate_exp, validation.validate_nbf, validation.leeway) = (false, true, NOT_BEFORE_LEEWAY_SECS);
        let fits = |key: &&Arc<Key>| {
            key.public.family() == header.alg.family() && (header.kid.is_none() || key.id == header.kid)
        };
        self.keys.read().iter().filter(fits).find_map(|key| {
            jsonwebtoken::decode(token, &key.public, &validation).ok().map(|token| (key.clone(), token.claims))
        })
    }

    /// Keeps the keys fresh, for as long as it is polled. While the provider is down, the last ones stand.
    pub async fn follow(&self) {
        loop {
            if let Err(error) = self.refresh().await {
                tracing::warn!(error, "cannot fetch the keys of the OpenID Connect provider");
            }
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Callers that wait at the same time share one fetch.
    async fn refresh(&self) -> Result<(), String> {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        match &*fetched {
            Some((ended, outcome)) if *ended > asked => return outcome.clone(),
            Some((ended, _)) => tokio::time::sleep_until(*ended + MIN_FETCH_INTERVAL).await,
            None => {}
        }
        // This stands if the caller hangs up, so that hanging up is no way to have the provider asked more often.
        *fetched = Some((Instant::now(), Err("the request for its keys was cut short".into())));
        let outcome = self.issuer.keys().await.map(|keys| {
            *self.keys.write() = keys.clone();
            self.mirror.end_where(|grant| match &grant.signer {
                Some(Signer::Provider(signer)) => !keys.iter().any(|key| key.fingerprint == *signer),
                _ => false,
            });
        });
        *fetched = Some((Instant::now(), outcome.clone()));
        outcome
    }
}

/// A claim by its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Map, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        let mut path = name.split('.');
        let first = claims.get(path.next()?)?;
        path.try_fold(first, |value, key| value.get(key))
    })
}
