//! Tells other systems of events, at least once, through an outbox in the SQL database.

mod address;
mod client;
mod message;
mod outbox;
mod sender;
mod store;
mod supervise;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use url::Url;

use self::{
    address::AddressRule,
    client::{Client, Endpoint},
    message::Content,
    store::Saved,
};
pub use self::{
    client::Attempt,
    message::Format,
    outbox::{Outbox, Selection},
    store::{Delivery, Status},
};
use crate::{
    auth::{Auth, Delegation, Keyring, Principal, Right, audit},
    config::WebhookSettings,
    db::DbError,
    jobs::{JobError, Jobs},
    model::{Event, EventId, RawEvent, Timestamp, User},
    tasks::Tasks,
    template::{NAME_RULE, is_name},
};

/// The keyring's purpose for a webhook's URL and secret.
const ENDPOINT: &str = "webhook endpoint";
const MAX_WEBHOOKS: usize = 500;
const MAX_TAGS: usize = 100;
const MAX_BYTES: usize = 8192;

/// A webhook as an admin may read it.
pub struct Webhook {
    pub name: String,

    /// Its URL without the path, which is often a secret.
    pub origin: String,
    pub selection: Selection,
    pub saved_by: User,
    pub saved_at: Timestamp,
    pub disabled: Option<String>,
    pub pending: i64,
    pub dropped: i64,
}

pub struct Webhooks {
    outbox: Arc<Outbox>,
    jobs: Jobs,
    auth: Auth,
    keyring: Keyring,
    client: Client,
    backlog: i64,
    /// By id: those whose lease this replica holds, those that it is sending now, and when it last told of an overflow.
    leased: Mutex<HashSet<i64>>,
    sending: Mutex<HashSet<i64>>,
    overflows: Mutex<HashMap<i64, Instant>>,
}

/// The same for each attempt, on each replica.
pub fn delivery_id(webhook: i64, event: EventId) -> String {
    format!("msg_{webhook:x}_{event}")
}

impl Webhooks {
    pub async fn start(
        outbox: Arc<Outbox>,
        jobs: Jobs,
        auth: Auth,
        keyring: Keyring,
        settings: &WebhookSettings,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, DbError> {
        for hook in outbox.store.all().await? {
            if let Some(saved) = auth.adopt(&hook.master, &hook.delegation).await {
                outbox.store.set_delegation(&hook, &saved).await?;
            }
        }
        outbox.refresh().await?;
        let client = Client::new(AddressRule::new(&settings.webhook_allow));
        let (leased, sending, overflows) = Default::default();
        let backlog = settings.webhook_backlog.into();
        let webhooks = Arc::new(Self { outbox, jobs, auth, keyring, client, backlog, leased, sending, overflows });
        tasks.spawn(webhooks.clone().supervise(tasks.clone()));
        tasks.spawn(webhooks.clone().keep_within_limits());
        Ok(webhooks)
    }

    /// Gives the signing secret of a webhook that is new. One that exists keeps its secret and its backlog.
    pub async fn save(
        &self,
        admin: &Principal,
        name: &str,
        url: &str,
        selection: Selection,
    ) -> Result<(Webhook, Option<String>), JobError> {
        let all = self.all(admin).await?;
        let url = self.check(name, url, &selection).map_err(JobError::Invalid)?;
        let earlier = all.iter().find(|hook| hook.name == name);
        if earlier.is_none() && all.len() >= MAX_WEBHOOKS {
            return Err(JobError::Conflict(format!("there are {MAX_WEBHOOKS} webhooks, which is the most")));
        }
        let kept = earlier.and_then(|hook| self.endpoint_of(hook).ok()).map(|endpoint| endpoint.secret);
        let is_new = kept.is_none();
        let endpoint = Endpoint { url, secret: kept.unwrap_or_else(client::new_secret) };
        let now = self.jobs.replica().clock().tick(Timestamp::now());
        let hook = Saved {
            name: name.to_owned(),
            id: earlier.map_or(now.micros(), |hook| hook.id),
            selection,
            endpoint: self.keyring.encrypt(ENDPOINT, json!(endpoint).to_string().as_bytes()),
            delegation: Delegation::saved_by(admin),
            master: admin.master().clone(),
            saved_at: now,
            holder: self.jobs.replica().slot(),
            disabled: None,
            dropped: earlier.map_or(0, |hook| hook.dropped),
        };
        let shown = self.show(hook.clone()).await?;
        if !self.outbox.store.save(&hook).await? {
            return Err(JobError::Conflict(format!("someone has just made the webhook {name}")));
        }
        audit::act(admin, "save webhook", name);
        // The secret must reach its caller, and the next review does both anyway.
        let _ = tokio::join!(self.outbox.refresh(), self.outbox.store.hurry(hook.id));
        Ok((shown, is_new.then_some(endpoint.secret)))
    }

    fn check(&self, name: &str, url: &str, selection: &Selection) -> Result<Url, String> {
        if !is_name(name) {
            return Err(format!("name: {NAME_RULE}"));
        } else if !(1..=MAX_TAGS).contains(&selection.tags.len()) || selection.tags.iter().any(String::is_empty) {
            return Err(format!("tags: give 1 to {MAX_TAGS} globs, such as saltgate/job/*/end"));
        } else if url.len() + json!(selection).to_string().len() > MAX_BYTES {
            return Err(format!("url, tags and match may have {MAX_BYTES} bytes together"));
        } else if url.ends_with('…') {
            return Err("url: this is the masked form; give the whole URL".into());
        }
        let url = Url::parse(url).map_err(|error| format!("url: {error}"))?;
        self.client.rule.check_url(&url).map_err(|why| format!("url: {why}")).map(|()| url)
    }

    async fn all(&self, admin: &Principal) -> Result<Vec<Saved>, JobError> {
        self.auth.check_right(admin, Right::Admin, "manage webhooks")?;
        Ok(self.outbox.store.all().await?)
    }

    async fn find(&self, admin: &Principal, name: &str) -> Result<Saved, JobError> {
        let found = self.all(admin).await?.into_iter().find(|hook| hook.name == name);
        found.ok_or_else(|| JobError::NotFound(format!("webhook {name:.128?}")))
    }

    /// By name.
    pub async fn list(&self, admin: &Principal) -> Result<Vec<Webhook>, JobError> {
        let mut shown = Vec::new();
        for hook in self.all(admin).await? {
            shown.push(self.show(hook).await?);
        }
        Ok(shown)
    }

    pub async fn read(&self, admin: &Principal, name: &str) -> Result<Webhook, JobError> {
        self.show(self.find(admin, name).await?).await
    }

    async fn show(&self, hook: Saved) -> Result<Webhook, JobError> {
        let origin =
            self.endpoint_of(&hook).map(|endpoint| endpoint.url.origin().ascii_serialization()).unwrap_or_default();
        let (pending, _) = self.outbox.store.backlog(hook.id).await?;
        let Saved { name, selection, delegation, saved_at, disabled, dropped, .. } = hook;
        Ok(Webhook {
            name,
            origin,
            selection,
            saved_by: delegation.user().clone(),
            saved_at,
            disabled,
            pending,
            dropped,
        })
    }

    pub async fn remove(&self, admin: &Principal, name: &str) -> Result<(), JobError> {
        self.outbox.store.remove(self.find(admin, name).await?.id).await?;
        audit::act(admin, "remove webhook", name);
        Ok(self.outbox.refresh().await?)
    }

    /// The webhook's id, and its deliveries, newest first.
    pub async fn deliveries(
        &self,
        admin: &Principal,
        name: &str,
        before: Option<EventId>,
        limit: usize,
    ) -> Result<(i64, Vec<Delivery>), JobError> {
        let id = self.find(admin, name).await?.id;
        Ok((id, self.outbox.store.history(id, before, limit).await?))
    }

    /// Sends a trial at once, and only once. If it arrives, the backlog is tried now too.
    pub async fn test(&self, admin: &Principal, name: &str) -> Result<Attempt, JobError> {
        let hook = self.find(admin, name).await?;
        let now = Timestamp::now();
        let endpoint = self.endpoint_of(&hook).map_err(JobError::Conflict)?;
        let event = RawEvent::new(format!("saltgate/webhook/{name}/test"), json!({"webhook": name})).stamped(now);
        let event = Event::from_raw(event, now, None, None, Some(hook.master.clone()));
        let (message, _) = self.outbox.console.message(&event, hook.selection.format, || event.data.parse());
        let Content::Body(body) = message.content else { return Err(JobError::Invalid("a trial has no body".into())) };
        audit::act(admin, "test webhook", name);
        let attempt = self.client.send(&endpoint, &delivery_id(hook.id, event.id), body).await;
        if attempt.delivered {
            self.outbox.store.hurry(hook.id).await?;
        }
        Ok(attempt)
    }

    fn endpoint_of(&self, hook: &Saved) -> Result<Endpoint, String> {
        let endpoint =
            self.keyring.decrypt(ENDPOINT, &hook.endpoint).and_then(|text| serde_json::from_slice(&text).ok());
        endpoint.ok_or_else(|| "its URL was encrypted with another --secret-file: save it again".into())
    }

    fn announce(&self, hook: &Saved, what: &str, mut data: Value) {
        tracing::warn!(webhook = hook.name, reason = data["reason"].as_str(), "a webhook needs attention");
        data["webhook"] = hook.name.as_str().into();
        let event = RawEvent::new(format!("saltgate/webhook/{}/{what}", hook.name), data);
        let now = self.jobs.replica().clock().now();
        let maker = hook.delegation.saver();
        self.jobs.events.announce(event, now, Some(maker), Some(hook.master.clone()));
    }
}
