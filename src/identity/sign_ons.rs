//! From a sign-on at the OpenID Connect provider to a session of saltgate's own.

use std::{net::IpAddr, sync::Arc};

use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

use super::{
    error::IdentityError,
    grant::Grant,
    keyring::Keyring,
    oidc::{Callback, Invitation, Progress, SignOnClient},
    sessions::{Session, Sessions},
};
use crate::{audit, model::Timestamp};

/// The keyring's purpose for a ticket.
const TICKET: &str = "sign-on ticket";

/// Limits the requests to the provider, since anyone can cause one.
static REQUESTS: Semaphore = Semaphore::const_new(16);

pub struct SignOns {
    /// `None` without single sign-on.
    pub(super) client: Option<SignOnClient>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) keyring: Keyring,
}

impl SignOns {
    /// The provider's host, if people can sign on there.
    pub fn provider(&self) -> Option<String> {
        self.client.as_ref()?.provider.sign_on_host()
    }

    fn client(&self) -> Result<(&SignOnClient, SemaphorePermit<'static>), IdentityError> {
        let busy = |_| IdentityError::Provider("too many sign-ons are under way".into());
        Ok((self.client.as_ref().ok_or(IdentityError::NoSignOn)?, REQUESTS.try_acquire().map_err(busy)?))
    }

    /// Also gives the ticket for [`Self::finish`].
    pub async fn begin(&self, redirect: Option<Url>) -> Result<(Invitation, String), IdentityError> {
        let (client, _permit) = self.client()?;
        let (invitation, ticket) = client.begin(redirect).await?;
        Ok((invitation, self.keyring.encrypt(TICKET, json!(ticket).to_string().as_bytes())))
    }

    pub async fn finish(
        &self,
        ticket: &str,
        callback: Option<Callback>,
        from: IpAddr,
    ) -> Result<Progress<Session>, IdentityError> {
        let (client, _permit) = self.client()?;
        let refused = |user, error: &IdentityError| audit::refusal(user, Some(from), "login", &error.to_string());
        let ticket = self.keyring.decrypt(TICKET, ticket).and_then(|text| serde_json::from_slice(&text).ok());
        let progress = match ticket {
            Some(ticket) => client.finish(ticket, callback).await,
            None => Err(IdentityError::SignOn("the ticket is not one of this gateway's".into())),
        };
        let grant = match progress.inspect_err(|error| refused(None, error))? {
            Progress::Pending(pause) => return Ok(Progress::Pending(pause)),
            Progress::Done(grant) => grant,
        };
        let user = grant.user.clone();
        let now = Timestamp::now();
        let session = async {
            let grant = Grant { issued_at: now, expires_at: Some(now + self.sessions.tokens.lifetime), ..grant };
            self.sessions.open_session(grant, None, from).await
        };
        session.await.inspect_err(|error| refused(Some(&user), error)).map(Progress::Done)
    }
}
