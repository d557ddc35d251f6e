//! Single sign-on: the authorization-code flow with PKCE, and the device flow.
//!
//! What must last from the start of a flow to its end is in a ticket, which the caller keeps, so any replica can finish it.

use std::time::Duration;

use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, Client, ClientId, ClientSecret, CsrfToken, DeviceAuthorizationUrl,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, ErrorResponse, ExtraTokenFields, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, StandardDeviceAuthorizationResponse,
    StandardRevocableToken, StandardTokenResponse, TokenUrl,
    basic::{BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType},
};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use url::Url;

use super::{Provider, issuer::safe_url, token::Token};
use crate::{
    auth::{AuthError, principal::Grant, random_token},
    model::Timestamp,
};

const CODE_FLOW_WITHIN: Duration = Duration::from_secs(900);

#[derive(Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type Tokens = StandardTokenResponse<IdToken, BasicTokenType>;
type OAuthClient = Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointMaybeSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    expires_at: Timestamp,
    flow: Flow,
}

#[derive(Serialize, Deserialize)]
enum Flow {
    Code { state: String, nonce: String, verifier: String, redirect: Url },
    Device(StandardDeviceAuthorizationResponse),
}

/// Where the person goes to sign on.
pub struct Invitation {
    pub url: String,
    /// Of the device flow: what they check or type there, and how long to wait between two polls.
    pub device: Option<(String, Duration)>,
    pub expires_at: Timestamp,
}

/// What the provider gave the browser.
pub struct Callback {
    pub code: String,
    pub state: String,
}

pub enum Progress<T> {
    /// Ask again after this long.
    Pending(Duration),
    Done(T),
}

fn failed<E: std::error::Error, R: ErrorResponse>(error: RequestTokenError<E, R>) -> AuthError {
    match error {
        RequestTokenError::ServerResponse(refusal) => AuthError::SignOn(format!("the provider answers {refusal:.300}")),
        RequestTokenError::Request(cause) => AuthError::Provider(cause.to_string()),
        other => AuthError::Provider(other.to_string()),
    }
}

impl Provider {
    async fn client(&self) -> Result<OAuthClient, AuthError> {
        let id = self.settings.oidc_client_id.clone().ok_or(AuthError::NoSignOn)?;
        let found = self.issuer.configuration().await.map_err(AuthError::Provider)?;
        let endpoint = |name: &str| safe_url(found[name].as_str().ok_or(format!("its configuration has no {name}"))?);
        let [authorization, token] =
            ["authorization_endpoint", "token_endpoint"].map(|name| endpoint(name).map_err(AuthError::Provider));
        let client = Client::new(ClientId::new(id))
            .set_auth_uri(AuthUrl::from_url(authorization?))
            .set_device_authorization_url_option(
                endpoint("device_authorization_endpoint").ok().map(DeviceAuthorizationUrl::from_url),
            )
            .set_token_uri(TokenUrl::from_url(token?));
        let methods = found["token_endpoint_auth_methods_supported"].as_array();
        let takes_basic = methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"));
        let client = client.set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        Ok(self
            .client_secret
            .iter()
            .fold(client, |client, secret| client.set_client_secret(ClientSecret::new(secret.expose().into()))))
    }

    fn scopes(&self) -> Vec<Scope> {
        let more = self.settings.oidc_scopes.iter().filter(|scope| !["", "openid"].contains(&scope.as_str()));
        ["openid".to_owned()].into_iter().chain(more.cloned()).map(Scope::new).collect()
    }

    /// With a `redirect` it is the code flow, and otherwise the device flow. The provider knows which redirects are right.
    pub async fn begin_sign_on(&self, redirect: Option<Url>) -> Result<(Invitation, Ticket), AuthError> {
        let client = self.client().await?;
        let now = Timestamp::now();
        if let Some(redirect) = redirect {
            let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
            let nonce = random_token();
            let client = client.set_redirect_uri(RedirectUrl::from_url(redirect.clone()));
            let request = client.authorize_url(CsrfToken::new_random).add_scopes(self.scopes());
            let (url, state) = request.set_pkce_challenge(challenge).add_extra_param("nonce", nonce.clone()).url();
            let flow = Flow::Code { state: state.into_secret(), nonce, verifier: verifier.into_secret(), redirect };
            let expires_at = now + CODE_FLOW_WITHIN;
            return Ok((Invitation { url: url.into(), device: None, expires_at }, Ticket { expires_at, flow }));
        }
        let request =
            client.exchange_device_code().map_err(|_| AuthError::SignOn("the provider has no device flow".into()))?;
        let device: StandardDeviceAuthorizationResponse =
            request.add_scopes(self.scopes()).request_async(&self.issuer).await.map_err(failed)?;
        let url = device.verification_uri_complete().map_or(&**device.verification_uri(), |url| url.secret()).clone();
        let expires_at = now + device.expires_in();
        let shown = (device.user_code().secret().clone(), device.interval());
        Ok((Invitation { url, device: Some(shown), expires_at }, Ticket { expires_at, flow: Flow::Device(device) }))
    }

    pub(in crate::auth) async fn finish_sign_on(
        &self,
        ticket: Ticket,
        callback: Option<Callback>,
    ) -> Result<Progress<Grant>, AuthError> {
        if ticket.expires_at < Timestamp::now() {
            return Err(AuthError::SignOn("it has taken too long; start again".into()));
        }
        let (tokens, nonce) = match (ticket.flow, callback) {
            (Flow::Code { state, nonce, verifier, redirect }, Some(callback)) if callback.state == state => {
                let client = self.client().await?.set_redirect_uri(RedirectUrl::from_url(redirect));
                let request = client
                    .exchange_code(AuthorizationCode::new(callback.code))
                    .set_pkce_verifier(PkceCodeVerifier::new(verifier));
                (request.request_async(&self.issuer).await.map_err(failed)?, Some(nonce))
            }
            (Flow::Device(device), None) => {
                let client = self.client().await?;
                let pause = parking_lot::Mutex::new(Duration::ZERO);
                let wants_pause = Notify::new();
                // The crate would poll until the end. The caller does that, so its first pause ends this request.
                let sleep = |wanted| {
                    *pause.lock() = wanted;
                    wants_pause.notify_one();
                    std::future::pending()
                };
                tokio::select! {
                    tokens = client.exchange_device_access_token(&device).request_async(&self.issuer, sleep, None) => (tokens.map_err(failed)?, None),
                    () = wants_pause.notified() => return Ok(Progress::Pending(*pause.lock())),
                }
            }
            _ => return Err(AuthError::SignOn("the state is not that of this ticket; start again".into())),
        };
        self.read_id_token(tokens.extra_fields().id_token.as_deref(), nonce).await.map(Progress::Done)
    }

    async fn read_id_token(&self, text: Option<&str>, nonce: Option<String>) -> Result<Grant, AuthError> {
        let unfit = |why: &str| AuthError::SignOn(format!("the provider's ID token {why}"));
        let token = text.and_then(Token::parse).ok_or_else(|| unfit("is missing, or not signed with a public key"))?;
        if !self.accepts(&token, self.settings.oidc_client_id.as_deref(), &[]) {
            return Err(unfit("is not for this issuer and this client, or its address is not verified"));
        } else if nonce.is_some_and(|nonce| token.claims.get("nonce").is_none_or(|own| *own != nonce)) {
            return Err(unfit("has another nonce"));
        } else if token.claim(&self.settings.oidc_user_claim).is_none() {
            return Err(unfit(&format!("has no claim {}", self.settings.oidc_user_claim)));
        }
        let grant = self.grant_of(&token).await?;
        grant.check_valid(Timestamp::now()).map(|()| grant)
    }
}
