//! What an admin does with webhooks: save, read, test and remove.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use url::Url;

use super::{
    address::AddressRule,
    backlog::{Backlog, Totals},
    client::{Attempt, Client, Endpoint, new_secret},
    delivery::{Delivery, delivery_id},
    error::WebhookError,
    message::Content,
    outbox::Outbox,
    retention,
    sender::Sender,
    store::{Saved, Selection, Store},
    upgrade,
};
use crate::{
    audit,
    cluster::work::Kind,
    config::WebhookSettings,
    db::DbError,
    identity::{Delegation, Identity, Keyring, Principal, acl::Right},
    jobs::Jobs,
    model::{Event, EventId, RawEvent, Timestamp, User},
    policy::check_right,
    tasks::Tasks,
    template::{NAME_RULE, is_name},
};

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
    store: Store,
    jobs: Jobs,
    keyring: Keyring,
    client: Arc<Client>,
}

impl Webhooks {
    pub async fn start(
        outbox: Arc<Outbox>,
        jobs: Jobs,
        identity: Arc<Identity>,
        keyring: Keyring,
        settings: &WebhookSettings,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, DbError> {
        let db = &outbox.db;
        upgrade::keep_savers_permissions(db, &identity, jobs.replica().master()).await?;
        let store = Store::new(db.clone());
        let client = Arc::new(Client::new(AddressRule::new(&settings.webhook_allow)));
        let sender = Sender {
            db: db.clone(),
            store: store.clone(),
            jobs: jobs.clone(),
            identity: identity.clone(),
            keyring: keyring.clone(),
            client: client.clone(),
            console: outbox.console.clone(),
            max_backlog: settings.webhook_backlog.into(),
            stopping: tasks.stopping().clone(),
            overflows: Mutex::default(),
        };
        jobs.masters().work.register(Kind::Webhook, Arc::new(sender), MAX_WEBHOOKS, tasks);
        outbox.follow_changes(tasks);
        retention::start(db, tasks);
        Ok(Arc::new(Self { outbox, store, jobs, keyring, client }))
    }

    /// Gives the signing secret of a webhook that is new. One that exists keeps its secret and its backlog.
    pub async fn save(
        &self,
        admin: &Principal,
        name: &str,
        url: &str,
        selection: Selection,
    ) -> Result<(Webhook, Option<String>), WebhookError> {
        self.check_admin(admin)?;
        let url = self.check(name, url, &selection).map_err(WebhookError::Invalid)?;
        let earlier = self.store.kept(name).await?;
        if earlier.is_none() && self.store.count().await? >= MAX_WEBHOOKS {
            return Err(WebhookError::Conflict(format!("there are {MAX_WEBHOOKS} webhooks, which is the most")));
        }
        let earlier_endpoint = earlier.as_ref().and_then(|kept| Endpoint::decrypt(&kept.endpoint, &self.keyring).ok());
        let has_new_secret = earlier_endpoint.is_none();
        let endpoint = Endpoint { url, secret: earlier_endpoint.map_or_else(new_secret, |endpoint| endpoint.secret) };
        let now = self.jobs.replica().clock().tick(Timestamp::now());
        let hook = Saved {
            name: name.to_owned(),
            id: earlier.map_or(now.micros(), |kept| kept.id),
            selection,
            endpoint: endpoint.encrypt(&self.keyring),
            delegation: Delegation::saved_by(admin),
            master: admin.master().clone(),
            saved_at: now,
            disabled: None,
        };
        let shown = self.show(hook.clone()).await?;
        if !self.store.save(&hook).await? {
            return Err(WebhookError::Conflict(format!("someone has just made the webhook {name}")));
        }
        audit::act(admin, "save webhook", name);
        // It is saved, so its secret must reach the caller whatever fails now.
        if let Err(error) = self.outbox.catch_up().await.and(self.backlog(&hook).hurry().await) {
            tracing::warn!(webhook = name, %error, "a webhook was saved, and its backlog may keep its due times");
        }
        Ok((shown, has_new_secret.then_some(endpoint.secret)))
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

    fn check_admin(&self, admin: &Principal) -> Result<(), WebhookError> {
        Ok(check_right(admin, Right::Admin, "manage webhooks")?)
    }

    fn backlog(&self, hook: &Saved) -> Backlog<'_> {
        Backlog::of(&self.outbox.db, hook.id)
    }

    async fn find(&self, admin: &Principal, name: &str) -> Result<Saved, WebhookError> {
        self.check_admin(admin)?;
        let found = if is_name(name) { self.store.named(name).await? } else { None };
        found.ok_or_else(|| WebhookError::NotFound(name.into()))
    }

    /// By name.
    pub async fn list(&self, admin: &Principal) -> Result<Vec<Webhook>, WebhookError> {
        self.check_admin(admin)?;
        let mut shown = Vec::new();
        for hook in self.store.all().await? {
            shown.push(self.show(hook).await?);
        }
        Ok(shown)
    }

    pub async fn read(&self, admin: &Principal, name: &str) -> Result<Webhook, WebhookError> {
        self.show(self.find(admin, name).await?).await
    }

    async fn show(&self, hook: Saved) -> Result<Webhook, WebhookError> {
        let endpoint = Endpoint::decrypt(&hook.endpoint, &self.keyring);
        let origin = endpoint.map(|endpoint| endpoint.url.origin().ascii_serialization()).unwrap_or_default();
        let Totals { pending, dropped, .. } = self.backlog(&hook).totals().await?;
        let Saved { name, selection, delegation, saved_at, disabled, .. } = hook;
        let saved_by = delegation.user().clone();
        Ok(Webhook { name, origin, selection, saved_by, saved_at, disabled, pending, dropped })
    }

    pub async fn remove(&self, admin: &Principal, name: &str) -> Result<(), WebhookError> {
        self.check_admin(admin)?;
        if !(is_name(name) && self.store.remove(name).await?) {
            return Err(WebhookError::NotFound(name.into()));
        }
        audit::act(admin, "remove webhook", name);
        Ok(())
    }

    /// The webhook's id, and its deliveries, newest first.
    pub async fn deliveries(
        &self,
        admin: &Principal,
        name: &str,
        before: Option<EventId>,
        limit: usize,
    ) -> Result<(i64, Vec<Delivery>), WebhookError> {
        let hook = self.find(admin, name).await?;
        Ok((hook.id, self.backlog(&hook).history(before, limit).await?))
    }

    /// Sends a trial at once, and only once. If it arrives, the backlog is tried now too.
    pub async fn test(&self, admin: &Principal, name: &str) -> Result<Attempt, WebhookError> {
        let hook = self.find(admin, name).await?;
        let now = Timestamp::now();
        let endpoint = Endpoint::decrypt(&hook.endpoint, &self.keyring).map_err(WebhookError::Conflict)?;
        let event = RawEvent::new(format!("saltgate/webhook/{name}/test"), json!({"webhook": name})).stamped(now);
        let event = Event::from_raw(event, now, None, None, hook.master.clone());
        let (message, _) = self.outbox.console.message(&event, hook.selection.format, || event.data.parse());
        let Content::Body(body) = message.content else {
            return Err(WebhookError::Invalid("a trial has no body".into()));
        };
        audit::act(admin, "test webhook", name);
        let attempt = self.client.send(&endpoint, &delivery_id(hook.id, event.id), body).await;
        if attempt.delivered {
            self.backlog(&hook).hurry().await?;
        }
        Ok(attempt)
    }
}
