//! Local users, API keys, and sessions.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::{
    config::parse_duration,
    identity::{Account, Belongings, Change, Expiry},
    model::{Secret, Timestamp, User, rollout::Period},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Account, examples(example))]
pub struct AccountDocument {
    pub name: String,
    /// In the grammar of Salt's `external_auth`.
    pub perms: Vec<Value>,
    pub created_at: Timestamp,
    /// `null` where that was not recorded.
    #[schema(required)]
    pub created_by: Option<User>,
    /// `null` for never.
    #[schema(required)]
    pub expires_at: Option<Timestamp>,
    /// It may be ten seconds behind.
    #[schema(required)]
    pub last_used_at: Option<Timestamp>,
    /// Of a key that was rotated: until when its token before still works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap_until: Option<Timestamp>,
    /// What it owns or has saved. Only the reply that looks one account up has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub belongings: Option<Belongings>,
    /// The key itself. Only the reply that makes or rotates it has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

pub fn example() -> Value {
    json!({"name": "ci", "perms": [{"web*": ["state.apply"]}], "created_at": "2026-12-25T04:08:56.120000Z",
        "created_by": {"eauth": "local", "name": "admin"}, "expires_at": null, "last_used_at": null})
}

impl From<Account> for AccountDocument {
    fn from(account: Account) -> Self {
        Self {
            overlap_until: account.overlap_until(),
            name: account.user.name,
            perms: account.perms,
            created_at: account.created_at,
            created_by: account.made_by,
            expires_at: account.expires_at,
            last_used_at: account.last_used_at,
            belongings: None,
            token: None,
        }
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ForceQuery {
    /// Do it even if no local user or key is then left with the right `admin`.
    #[serde(default)]
    #[param(required = false)]
    pub force: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "ann", "perms": [{"web*": ["test.*"]}], "password": "correct horse"})))]
pub struct NewUser {
    pub name: String,
    pub perms: Vec<Value>,
    #[serde(serialize_with = "Secret::write_exposed")]
    pub password: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "ci", "perms": [{"web*": ["state.apply"]}], "expires": "90d"})))]
pub struct NewKey {
    pub name: String,
    pub perms: Vec<Value>,
    #[serde(serialize_with = "write_expiry")]
    pub expires: Option<Expiry>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"perms": ["test.*"]})))]
pub struct UserChange {
    pub perms: Option<Vec<Value>>,
    /// It ends the user's sessions.
    #[serde(serialize_with = "write_password")]
    pub password: Option<Secret>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"expires": "30d"})))]
pub struct KeyChange {
    pub perms: Option<Vec<Value>>,
    #[serde(serialize_with = "write_expiry")]
    pub expires: Option<Expiry>,
}

impl From<UserChange> for Change {
    fn from(UserChange { perms, password }: UserChange) -> Self {
        Self { perms, password, expires_at: None }
    }
}

impl From<KeyChange> for Change {
    fn from(KeyChange { perms, expires }: KeyChange) -> Self {
        Self { perms, password: None, expires_at: expires.map(|expiry| expiry.0) }
    }
}

fn write_password<S: Serializer>(password: &Option<Secret>, serializer: S) -> Result<S::Ok, S::Error> {
    password.as_ref().map(Secret::expose).serialize(serializer)
}

fn write_expiry<S: Serializer>(expiry: &Option<Expiry>, serializer: S) -> Result<S::Ok, S::Error> {
    expiry.map(|Expiry(time)| time.map_or("never".into(), |time| time.to_string())).serialize(serializer)
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// How long the present token goes on working: seconds, or a text such as `1h`. Without it, it stops at once.
    pub overlap: Option<Overlap>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a number of seconds, or a text such as 1h")]
pub enum Overlap {
    Seconds(Period),
    Text(String),
}

impl Rotation {
    pub fn overlap(&self) -> Result<Duration, String> {
        match &self.overlap {
            None => Ok(Duration::ZERO),
            Some(Overlap::Seconds(seconds)) => Ok(seconds.0),
            Some(Overlap::Text(text)) => parse_duration(text).map_err(|why| format!("overlap: {why}")),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"password": "correct horse", "new_password": "battery staple"})))]
pub struct PasswordChange {
    /// The present one.
    #[serde(serialize_with = "Secret::write_exposed")]
    pub password: Secret,
    #[serde(serialize_with = "Secret::write_exposed")]
    pub new_password: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"user": "ann", "eauth": "oidc"})))]
pub struct SessionsOf {
    pub user: String,
    /// `local` unless it is given.
    pub eauth: Option<String>,
}
