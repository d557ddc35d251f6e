//! Single sign-on: the authorization-code flow with PKCE, and the device flow.
//!
//! What must last from the start of a flow to its end is in a ticket, which the caller keeps, so any replica can finish
//! it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    oauth::{Client, CodeFlow, OAuthError, TokenReply},
    provider::Provider,
    token::Token,
};
use crate::{
    identity::{
        error::IdentityError,
        grant::Grant,
        keyring::{fingerprint, random_token},
    },
    model::Timestamp,
};

const CODE_FLOW_WITHIN: Duration = Duration::from_secs(900);
/// RFC 8628 sets this pause between polls where the provider names none, and adds as much at each `slow_down`.
const POLL_STEP: Duration = Duration::from_secs(5);
const MAX_SLOWED_FLOWS: usize = 1024;

pub struct SignOnClient {
    pub provider: Arc<Provider>,
    id: String,
    slowed: Mutex<SlowedFlows>,
}

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    expires_at: Timestamp,
    flow: Flow,
}

#[derive(Serialize, Deserialize)]
enum Flow {
    Code(CodeFlow),
    Device(DeviceFlow),
}

#[derive(Serialize, Deserialize)]
struct DeviceFlow {
    code: String,
    pause: Duration,
}

/// The device flows that must poll more slowly than their tickets say, by the fingerprint of their code.
#[derive(Default)]
struct SlowedFlows {
    flows: HashMap<String, SlowedFlow>,
}

struct SlowedFlow {
    pause: Duration,
    expires_at: Timestamp,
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

impl From<OAuthError> for IdentityError {
    fn from(error: OAuthError) -> Self {
        match error {
            OAuthError::Refused { .. } => Self::SignOn(error.to_string()),
            OAuthError::Unreachable(why) | OAuthError::Malformed(why) => Self::Provider(why),
        }
    }
}

impl SlowedFlows {
    /// How long to wait after a poll that has ended so. `None` if the flow has failed for good.
    fn pause_after(&mut self, error: &OAuthError, flow: &DeviceFlow, expires_at: Timestamp) -> Option<Duration> {
        let key = fingerprint(&flow.code);
        let so_far = self.flows.get(&key).map_or(flow.pause, |slowed| slowed.pause);
        let pause = match error {
            OAuthError::Refused { code, .. } if code == "authorization_pending" => return Some(so_far),
            OAuthError::Refused { code, .. } if code == "slow_down" => so_far + POLL_STEP,
            OAuthError::Unreachable(_) => so_far + POLL_STEP,
            OAuthError::Refused { .. } | OAuthError::Malformed(_) => return None,
        };
        let now = Timestamp::now();
        self.flows.retain(|other, slowed| slowed.expires_at > now && *other != key);
        if self.flows.len() < MAX_SLOWED_FLOWS {
            self.flows.insert(key, SlowedFlow { pause, expires_at });
        }
        Some(pause)
    }
}

impl SignOnClient {
    /// `None` without a client id.
    pub fn new(provider: Arc<Provider>) -> Option<Self> {
        Some(Self { id: provider.settings.oidc_client_id.clone()?, provider, slowed: Mutex::default() })
    }

    async fn client(&self) -> Result<Client<'_>, IdentityError> {
        let issuer = &self.provider.issuer;
        let configuration = issuer.configuration().await.map_err(IdentityError::Provider)?;
        Ok(Client { issuer, configuration, id: &self.id, secret: self.provider.client_secret.as_ref() })
    }

    fn scope(&self) -> String {
        let given = self.provider.settings.oidc_scopes.iter().map(String::as_str);
        let more = given.filter(|scope| !["", "openid"].contains(scope));
        Vec::from_iter(["openid"].into_iter().chain(more)).join(" ")
    }

    /// With a `redirect` it is the code flow, and otherwise the device flow. The provider checks the redirect.
    pub async fn begin(&self, redirect: Option<Url>) -> Result<(Invitation, Ticket), IdentityError> {
        let client = self.client().await?;
        let now = Timestamp::now();
        if let Some(redirect) = redirect {
            let flow = CodeFlow { state: random_token(), nonce: random_token(), verifier: random_token(), redirect };
            let url = client.authorization_url(&flow, &self.scope())?.into();
            let expires_at = now + CODE_FLOW_WITHIN;
            return Ok((Invitation { url, device: None, expires_at }, Ticket { expires_at, flow: Flow::Code(flow) }));
        }
        if !client.has_device_flow() {
            return Err(IdentityError::SignOn("the provider has no device flow".into()));
        }
        let reply = client.authorize_device(&self.scope()).await?;
        let url = reply.verification_uri_complete.unwrap_or_else(|| reply.verification_uri.into());
        let expires_at = now + Duration::from_secs(reply.expires_in.into());
        let pause = reply.interval.map_or(POLL_STEP, |seconds| Duration::from_secs(seconds.max(1).into()));
        let invitation = Invitation { url, device: Some((reply.user_code, pause)), expires_at };
        Ok((invitation, Ticket { expires_at, flow: Flow::Device(DeviceFlow { code: reply.device_code, pause }) }))
    }

    pub(in crate::identity) async fn finish(
        &self,
        ticket: Ticket,
        callback: Option<Callback>,
    ) -> Result<Progress<Grant>, IdentityError> {
        if ticket.expires_at < Timestamp::now() {
            return Err(IdentityError::SignOn("it has taken too long; start again".into()));
        }
        match (ticket.flow, callback) {
            (Flow::Code(flow), Some(callback)) if callback.state == flow.state => {
                let reply = self.client().await?.redeem_code(&flow, &callback.code).await?;
                self.read_id_token(reply, Some(flow.nonce)).await.map(Progress::Done)
            }
            (Flow::Device(flow), None) => match self.client().await?.redeem_device_code(&flow.code).await {
                Ok(reply) => self.read_id_token(reply, None).await.map(Progress::Done),
                Err(error) => {
                    let pause = self.slowed.lock().pause_after(&error, &flow, ticket.expires_at);
                    Ok(Progress::Pending(pause.ok_or(error)?))
                }
            },
            _ => Err(IdentityError::SignOn("the state is not that of this ticket; start again".into())),
        }
    }

    async fn read_id_token(&self, reply: TokenReply, nonce: Option<String>) -> Result<Grant, IdentityError> {
        let unfit = |why: &str| IdentityError::SignOn(format!("the provider's ID token {why}"));
        let token = reply
            .id_token
            .as_deref()
            .and_then(Token::parse)
            .ok_or_else(|| unfit("is missing, or not signed with a public key"))?;
        if !self.provider.accepts(&token, Some(&self.id), &[]) {
            return Err(unfit("is not for this issuer and this client, or its address is not verified"));
        } else if nonce.is_some_and(|nonce| token.claims.get("nonce").is_none_or(|own| *own != nonce)) {
            return Err(unfit("has another nonce"));
        } else if token.claim(&self.provider.settings.oidc_user_claim).is_none() {
            return Err(unfit(&format!("has no claim {}", self.provider.settings.oidc_user_claim)));
        }
        let grant = self.provider.grant_of(&token).await?;
        grant.check_valid(Timestamp::now())?;
        Ok(grant)
    }
}

#[test]
fn each_slow_down_adds_five_seconds_for_the_rest_of_that_flow() {
    let mut slowed = SlowedFlows::default();
    let mut pause_after = |device_code: &str, answer: &str| {
        let flow = DeviceFlow { code: device_code.into(), pause: Duration::from_secs(2) };
        let error = OAuthError::Refused { code: answer.into(), message: String::new() };
        slowed.pause_after(&error, &flow, Timestamp::now() + CODE_FLOW_WITHIN).map(|pause| pause.as_secs())
    };
    let answers = ["authorization_pending", "slow_down", "authorization_pending", "slow_down", "access_denied"];
    assert_eq!(answers.map(|answer| pause_after("one", answer)), [Some(2), Some(7), Some(7), Some(12), None]);
    assert_eq!(pause_after("another", "authorization_pending"), Some(2));
}
