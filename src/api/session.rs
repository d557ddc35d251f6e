//! Logging in, and who holds a token.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    identity::{Principal, Session, acl::Right},
    model::{MasterName, Secret, Timestamp},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"username": "admin", "password": "correct horse"})))]
pub struct Credentials {
    pub username: String,
    #[serde(serialize_with = "Secret::write_exposed")]
    pub password: Secret,
    /// `local`, or an eauth of the master's `external_auth`, such as `pam`.
    pub eauth: Option<String>,
    /// The master whose eauth it is: that of the replica which takes the request, unless it is given.
    pub master: Option<MasterName>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"user": "webops", "eauth": "pam", "default_master": "east", "perms": [{"web*": ["test.*"]}], "is_admin": false, "rights": [], "may_call": true, "expires_at": "2026-12-25T16:08:56.000000Z"})))]
pub struct Identity {
    pub user: String,
    pub eauth: String,
    /// Of a user of a master's eauth: the one master that they see and act on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub master: Option<MasterName>,
    /// Where a call goes that names no master.
    pub default_master: MasterName,
    /// In the grammar of Salt's `external_auth`.
    pub perms: Vec<Value>,
    /// Whether they have the right `admin`.
    pub is_admin: bool,
    /// Those of saltgate's own rights that they have: `admin`, `approve`, `audit`, `run.GLOB`.
    pub rights: Vec<String>,
    /// Whether they may make any call of their own.
    pub may_call: bool,
    /// `null` for an API key that never expires.
    #[schema(required)]
    pub expires_at: Option<Timestamp>,
}

impl From<&Principal> for Identity {
    fn from(principal: &Principal) -> Self {
        let user = principal.user().clone();
        Self {
            user: user.name,
            eauth: user.eauth,
            master: principal.is_masters_user().then(|| principal.master().clone()),
            default_master: principal.master().clone(),
            perms: principal.perms().to_vec(),
            is_admin: principal.has(Right::Admin),
            rights: principal.rights(),
            may_call: principal.has_more_than_rights(),
            expires_at: principal.expires_at(),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Login {
    /// A JWT, for `Authorization: Bearer`.
    pub token: String,
    #[serde(flatten)]
    pub identity: Identity,
}

impl From<Session> for Login {
    fn from(session: Session) -> Self {
        Self { token: session.token.expose().to_owned(), identity: Identity::from(&session.principal) }
    }
}

pub fn login_example() -> Value {
    serde_json::json!({"token": "eyJhbGciOiJIUzI1NiJ9.e30.c2ln", "user": "admin", "eauth": "local", "default_master": "east",
        "perms": [".*"], "is_admin": false, "rights": [], "may_call": true, "expires_at": "2026-12-25T16:08:56.000000Z"})
}
