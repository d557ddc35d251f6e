//! Asking what permissions would allow.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::problem::Fault;
use crate::model::{Call, Client, Expression, Functions, Map, MasterChoice, Target, TargetType};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"perms": [{"web*": ["test.*"]}], "call": {"tgt": "web1", "fun": "test.ping"}})))]
pub struct PermissionQuestion {
    /// In the grammar of Salt's `external_auth`: the user's own unless they or `lines` are given.
    pub perms: Option<Vec<Value>>,
    /// The same as they are typed: each is an entry, or a list of them, as `--perms` takes it.
    pub lines: Option<Vec<String>>,
    /// Whom the rules judge.
    pub user: Option<String>,
    /// `local` unless it is given.
    pub eauth: Option<String>,
    /// Those that the master's eauth or the OIDC provider puts the user in.
    #[serde(default)]
    pub groups: Vec<String>,
    pub call: Option<TrialCall>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TrialCall {
    /// `local` unless it is given.
    pub client: Option<Client>,
    pub master: Option<MasterChoice>,
    pub tgt: Option<Expression>,
    #[serde(default)]
    pub tgt_type: TargetType,
    pub fun: Functions,
    #[serde(default)]
    pub arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
}

impl TryFrom<TrialCall> for Call {
    type Error = String;

    fn try_from(TrialCall { client, master, tgt, tgt_type, fun, arg, kwarg }: TrialCall) -> Result<Self, String> {
        let client = client.unwrap_or(Client::Local);
        let target = tgt.map(|tgt| Target { tgt, tgt_type, delimiter: None });
        if target.is_some() != (client == Client::Local) {
            return Err("call.tgt: a local call needs one, and no other takes one".into());
        }
        fun.check()?;
        Ok(Self { master, target, fun, kwarg, ..Self::new(client, "", arg) })
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"perms": [{"web*": ["test.*"]}], "problems": [], "allowed": true, "reasons": ["test.ping is permitted by {\"web*\":[\"test.*\"]}"]})))]
pub struct PermissionAnswer {
    /// Those that were checked.
    pub perms: Vec<Value>,
    /// Each entry or line that would be refused.
    pub problems: Vec<Fault>,
    /// With a `call`: whether the permissions and the present rules allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<bool>,
    pub reasons: Vec<String>,
}
