//! From a sign-on at the OpenID Connect provider to a session of saltgate's own.

use std::net::IpAddr;

use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

use super::{
    Auth, AuthError, Session, audit,
    oidc::{Callback, Invitation, Progress, Provider},
    principal::Grant,
};
use crate::model::Timestamp;

/// The keyring's purpose for a ticket.
const TICKET: &str = "sign-on ticket";

/// Anyone can have saltgate ask the provider.
static REQUESTS: Semaphore = Semaphore::const_new(16);

impl Auth {
    /// The provider's host, if people can sign on there.
    pub fn sign_on_provider(&self) -> Option<String> {
        self.0.provider.as_ref()?.sign_on_host()
    }

    fn provider(&self) -> Result<(&Provider, SemaphorePermit<'static>), AuthError> {
        let busy = |_| AuthError::Provider("too many sign-ons are under way".into());
        Ok((self.0.provider.as_ref().ok_or(AuthError::NoSignOn)?, REQUESTS.try_acquire().map_err(busy)?))
    }

    /// Also gives the ticket for [`Auth::finish_sign_on`].
    pub async fn begin_sign_on(&self, redirect: Option<Url>) -> Result<(Invitation, String), AuthError> {
        let (provider, _permit) = self.provider()?;
        let (invitation, ticket) = provider.begin_sign_on(redirect).await?;
        Ok((invitation, self.0.keyring.encrypt(TICKET, json!(ticket).to_string().as_bytes())))
    }

    pub async fn finish_sign_on(
        &self,
        ticket: &str,
        callback: Option<Callback>,
        from: IpAddr,
    ) -> Result<Progress<Session>, AuthError> {
        let (provider, _permit) = self.provider()?;
        let refused = |user, error: &AuthError| audit::refusal(user, Some(from), "login", &error.to_string());
        let ticket = self.0.keyring.decrypt(TICKET, ticket).and_then(|text| serde_json::from_slice(&text).ok());
        let progress = match ticket {
            Some(ticket) => provider.finish_sign_on(ticket, callback).await,
            None => Err(AuthError::SignOn("the ticket is not one of this gateway's".into())),
        };
        let grant = match progress.inspect_err(|error| refused(None, error))? {
            Progress::Pending(pause) => return Ok(Progress::Pending(pause)),
            Progress::Done(grant) => grant,
        };
        let user = grant.user.clone();
        let now = Timestamp::now();
        let session = async {
            let grant = Grant { issued_at: now, expires_at: Some(now + self.0.token_lifetime), ..grant };
            self.open_session(grant, None, from).await
        };
        session.await.inspect_err(|error| refused(Some(&user), error)).map(Progress::Done)
    }
}
