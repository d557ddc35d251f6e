//! The provider's settings and keys, and the grants that its tokens stand for.

use std::{path::Path, sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    issuer::{Issuer, Key},
    token::Token,
};
use crate::{
    config::{AuthSettings, ConfigError},
    identity::{
        acl::{Directory, Matching},
        cache::Cache,
        eauths::OIDC,
        error::IdentityError,
        grant::{Basis, Grant, Signer},
        keyring::fingerprint,
    },
    model::{Secret, Timestamp, User, yaml},
    tasks::{Periodic, Tasks},
};

/// How long a key that the provider has withdrawn may go on working.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// The least time between two fetches, however many tokens name unknown keys.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// How far the provider's clock may be ahead.
const NOT_BEFORE_LEEWAY: Duration = Duration::from_secs(60);

pub struct Provider {
    pub(super) issuer: Issuer,
    pub(super) client_secret: Option<Secret>,
    pub(super) settings: AuthSettings,
    directory: RwLock<Arc<Directory>>,
    keys: RwLock<Vec<Arc<Key>>>,
    last_fetch: Mutex<Option<Fetch>>,
    cache: Arc<Cache>,
}

/// A fetch of the provider's keys.
struct Fetch {
    ended: Instant,
    outcome: Result<(), String>,
}

/// What the settings and their files say.
struct Setup {
    issuer: Issuer,
    client_secret: Option<Secret>,
    directory: Directory,
}

/// Reads the file of `--oidc-acl`.
pub fn read_oidc_acl(path: &Path) -> Result<Directory, ConfigError> {
    let problem = |why: String| ConfigError(format!("cannot use {} as --oidc-acl: {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| problem(error.to_string()))?;
    let Value::Object(entries) = yaml::parse(&text).map_err(|error| problem(error.to_string()))? else {
        return Err(problem("it must map users, and groups with a final %, to lists of permissions".into()));
    };
    Directory::validate(&entries, Matching::Exact).map_err(problem)?;
    Ok(Directory::new(entries))
}

/// `None` if OIDC is not set up.
fn read_settings(settings: &AuthSettings) -> Result<Option<Setup>, ConfigError> {
    let read_secret = |path: &Path| {
        let unreadable = |error| ConfigError(format!("--oidc-client-secret-file {}: {error}", path.display()));
        std::fs::read_to_string(path).map(|text| text.trim_start_matches('\u{feff}').trim().into()).map_err(unreadable)
    };
    match (
        &settings.oidc_issuer,
        settings.oidc_audience.as_ref().or(settings.oidc_client_id.as_ref()),
        &settings.oidc_acl,
    ) {
        (Some(issuer), Some(_), Some(acl)) => {
            let issuer = Issuer::new(issuer).map_err(|why| ConfigError(format!("--oidc-issuer: {why}")))?;
            let client_secret = settings.oidc_client_secret_file.as_deref().map(read_secret).transpose()?;
            Ok(Some(Setup { issuer, client_secret, directory: read_oidc_acl(acl)? }))
        }
        (None, None, None) => Ok(None),
        _ => Err(ConfigError(
            "give --oidc-issuer, --oidc-audience and --oidc-acl together; --oidc-client-id can stand for the audience"
                .into(),
        )),
    }
}

/// Tries the settings and the provider. `None` if OIDC is not set up.
pub async fn check_oidc(settings: &AuthSettings) -> Result<Option<String>, String> {
    let Some(Setup { issuer, .. }) = read_settings(settings).map_err(|error| error.to_string())? else {
        return Ok(None);
    };
    match issuer.keys().await?.len() {
        0 => Err("its jwks_uri gives no key that signs".into()),
        _ => Ok(Some("it gives its keys".into())),
    }
}

impl Provider {
    /// It does not ask the provider yet, so saltgate starts while that is down.
    pub fn new(settings: &AuthSettings, cache: Arc<Cache>) -> Result<Option<Self>, ConfigError> {
        let Some(Setup { issuer, client_secret, directory }) = read_settings(settings)? else { return Ok(None) };
        Ok(Some(Self {
            issuer,
            client_secret,
            settings: settings.clone(),
            directory: RwLock::new(directory.into()),
            keys: RwLock::default(),
            last_fetch: Mutex::default(),
            cache,
        }))
    }

    /// `None` without single sign-on.
    pub fn sign_on_host(&self) -> Option<String> {
        let issuer = self.settings.oidc_client_id.as_ref().and(self.settings.oidc_issuer.as_ref())?;
        url::Url::parse(issuer).ok()?.host_str().map(str::to_owned)
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.read().clone()
    }

    /// Reads the file of permissions again, and blocks. After an error the old ones hold.
    pub fn reload(&self) -> Result<(), ConfigError> {
        if let Some(path) = &self.settings.oidc_acl {
            *self.directory.write() = read_oidc_acl(path)?.into();
        }
        Ok(())
    }

    pub(in crate::identity) async fn read(&self, text: &str) -> Result<Grant, IdentityError> {
        let AuthSettings { oidc_audience, oidc_trusted_clients, .. } = &self.settings;
        let token =
            Token::parse(text).filter(|token| self.accepts(token, oidc_audience.as_deref(), oidc_trusted_clients));
        self.grant_of(&token.ok_or(IdentityError::TokenInvalid)?).await
    }

    /// Checks the signature.
    pub(super) async fn grant_of(&self, token: &Token<'_>) -> Result<Grant, IdentityError> {
        let mut key = self.signer_of(token);
        let key_id = &token.header.kid;
        let is_known = key_id.is_some() && self.keys.read().iter().any(|key| key.id == *key_id);
        if key.is_none() && !is_known {
            self.refresh().await.map_err(IdentityError::Provider)?;
            key = self.signer_of(token);
        }
        let key = key.ok_or(IdentityError::TokenInvalid)?;

        let name = token.claim(&self.settings.oidc_user_claim).and_then(Value::as_str).filter(|name| !name.is_empty());
        let user = User::new(OIDC, name.ok_or(IdentityError::TokenInvalid)?);
        let groups: Vec<String> = match token.claim(&self.settings.oidc_groups_claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).map(String::from).collect(),
            Some(Value::String(group)) => vec![group.clone()],
            _ => Vec::new(),
        };
        let directory = self.directory();
        let acl = directory.acl(&user.name, &groups);
        Ok(Grant {
            issued_at: token.time("iat").unwrap_or_else(Timestamp::now),
            expires_at: Some(token.time("exp").ok_or(IdentityError::TokenInvalid)?),
            // One content can have several valid signatures, so a logout goes by the content.
            session: Some(fingerprint(token.signed_part)),
            signer: Some(Signer::Provider(key.fingerprint.clone())),
            ..Grant::new(user, acl, Basis::Groups(directory.known_groups(&groups)))
        })
    }

    /// Checks all but the signature and the expiry.
    pub(super) fn accepts(&self, token: &Token, audience: Option<&str>, trusted_clients: &[String]) -> bool {
        let has_begun = !token.claims.contains_key("nbf")
            || token.time("nbf").is_some_and(|start| start <= Timestamp::now() + NOT_BEFORE_LEEWAY);
        token.claim("iss").and_then(Value::as_str).is_some_and(|issuer| self.issuer.is(issuer))
            && has_begun
            && token.is_credential()
            && audience.is_some_and(|audience| token.is_for(audience, trusted_clients))
            // Some providers let a user type in any address.
            && (self.settings.oidc_user_claim != "email" || token.has_verified_email())
    }

    fn signer_of(&self, token: &Token) -> Option<Arc<Key>> {
        let is_named = |key: &Key| token.header.kid.is_none() || key.id == token.header.kid;
        self.keys.read().iter().find(|key| is_named(key) && token.is_signed_by(&key.public)).cloned()
    }

    /// While the provider is down, its last keys stay in use.
    pub fn follow(self: Arc<Self>, tasks: &Tasks) {
        Periodic::new("oidc_keys", REFRESH_INTERVAL).spawn(tasks, self, async |provider| {
            provider
                .refresh()
                .await
                .map_err(|why| format!("cannot fetch the keys of the OpenID Connect provider: {why}"))
        });
    }

    /// Callers that wait at the same time share one fetch.
    async fn refresh(&self) -> Result<(), String> {
        let asked = Instant::now();
        let mut fetched = self.last_fetch.lock().await;
        match &*fetched {
            Some(Fetch { ended, outcome }) if *ended > asked => return outcome.clone(),
            Some(Fetch { ended, .. }) => tokio::time::sleep_until(*ended + MIN_FETCH_INTERVAL).await,
            None => {}
        }
        // Recorded first, so that a caller cannot get around the interval by disconnecting.
        *fetched = Some(Fetch { ended: Instant::now(), outcome: Err("the request for its keys was cut short".into()) });
        let outcome = self.issuer.keys().await.map(|keys| {
            *self.keys.write() = keys.clone();
            self.cache.revoke_where(|grant| match &grant.signer {
                Some(Signer::Provider(signer)) => !keys.iter().any(|key| key.fingerprint == *signer),
                _ => false,
            });
        });
        *fetched = Some(Fetch { ended: Instant::now(), outcome: outcome.clone() });
        outcome
    }
}
