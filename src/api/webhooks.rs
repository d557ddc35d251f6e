//! Webhooks, and their deliveries.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    model::{Map, Timestamp},
    webhooks::{Attempt, Delivery, Format, Selection, Status, Webhook},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"url": "https://chat.example.com/hooks/x7k2", "tags": ["saltgate/job/*/end"], "match": {"status": "failed"}, "format": "text"})))]
pub struct WebhookRequest {
    pub url: String,
    /// Globs. An event with any of these tags is sent.
    #[schema(min_items = 1, max_items = 100)]
    pub tags: Vec<String>,
    /// Values that the event's data must have.
    #[serde(default, rename = "match")]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub matching: Map,
    #[serde(default)]
    pub format: Format,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Webhook, examples(example))]
pub struct WebhookDocument {
    pub name: String,
    /// Without its path, which is often a secret.
    pub url: String,
    pub tags: Vec<String>,
    #[serde(rename = "match")]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub matching: Map,
    pub format: Format,
    /// Who saved it last. It carries what they may see.
    pub user: String,
    pub eauth: String,
    pub saved_at: Timestamp,
    /// Why it is off. Saving it turns it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<String>,
    /// How many deliveries wait.
    pub pending: i64,
    /// How many its backlog had no room for.
    pub dropped: i64,
    /// It signs each delivery. Only the reply that makes the webhook has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

pub fn example() -> Value {
    json!({"name": "failures", "url": "https://chat.example.com/…", "tags": ["saltgate/job/*/end"], "match": {"status": "failed"},
        "format": "text", "user": "admin", "eauth": "local", "saved_at": "2026-12-25T04:08:56.120000Z", "pending": 0, "dropped": 0})
}

impl From<Webhook> for WebhookDocument {
    fn from(hook: Webhook) -> Self {
        let Webhook {
            name,
            origin,
            selection: Selection { tags, matching, format },
            saved_by,
            saved_at,
            disabled,
            pending,
            dropped,
        } = hook;
        let url = format!("{origin}/…");
        let user = saved_by.name;
        let eauth = saved_by.eauth;
        Self { name, url, tags, matching, format, user, eauth, saved_at, disabled, pending, dropped, secret: None }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryDocument {
    /// Its `webhook-id` header.
    pub id: String,
    /// Of its event.
    pub tag: String,
    pub status: Status,
    pub queued_at: Timestamp,
    /// While it is pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<Timestamp>,
    /// Oldest first.
    pub attempts: Vec<Attempt>,
}

impl DeliveryDocument {
    pub fn new(id: String, delivery: Delivery) -> Self {
        let Delivery { tag, status, queued_at, due_at, attempts, .. } = delivery;
        Self { id, tag, status, queued_at, next_attempt_at: due_at, attempts }
    }
}
