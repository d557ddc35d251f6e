//! Checks permissions before they are saved, and what they would allow.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    auth::{Acl, LOCAL, Matching, Principal, Right, typed_entries},
    http::{
        Api,
        body::Text,
        problem::{Fault, Problem},
    },
    model::{Call, Client, Expression, Functions, Map, MasterChoice, Target, TargetType, User},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(check_permissions))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"perms": [{"web*": ["test.*"]}], "call": {"tgt": "web1", "fun": "test.ping"}})))]
struct PermissionQuestion {
    /// In the grammar of Salt's `external_auth`: the user's own unless they or `lines` are given.
    perms: Option<Vec<Value>>,
    /// The same as they are typed: each is an entry, or a list of them, as `--perms` takes it.
    lines: Option<Vec<String>>,
    /// Whom the rules judge.
    user: Option<String>,
    /// `local` unless it is given.
    eauth: Option<String>,
    /// Those that the master's eauth or the OIDC provider puts the user in.
    #[serde(default)]
    groups: Vec<String>,
    call: Option<TrialCall>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TrialCall {
    /// `local` unless it is given.
    client: Option<Client>,
    master: Option<MasterChoice>,
    tgt: Option<Expression>,
    #[serde(default)]
    tgt_type: TargetType,
    fun: Functions,
    #[serde(default)]
    arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    kwarg: Map,
}

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"perms": [{"web*": ["test.*"]}], "problems": [], "allowed": true, "reasons": ["test.ping is permitted by {\"web*\":[\"test.*\"]}"]})))]
struct PermissionAnswer {
    /// Those that were checked.
    perms: Vec<Value>,
    /// Each entry or line that would be refused.
    problems: Vec<Fault>,
    /// With a `call`: whether the permissions and the present rules allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    allowed: Option<bool>,
    reasons: Vec<String>,
}

/// Check permissions, and try a call against them
///
/// Nothing runs, and nothing is saved. It takes the right `admin`.
#[utoipa::path(post, path = "/v1/permissions/check", tag = "administration", request_body = PermissionQuestion,
    responses((status = 200, description = "What is wrong with them, and what they would allow.", body = PermissionAnswer), (status = 504)))]
async fn check_permissions(
    State(api): State<Api>,
    admin: Principal,
    body: Text,
) -> Result<Json<PermissionAnswer>, Problem> {
    api.auth.check_right(&admin, Right::Admin, "check permissions")?;
    let (question, given, problems) = body.parse_off_runtime(read).await?;
    let user =
        User::new(question.eauth.unwrap_or_else(|| LOCAL.into()), question.user.unwrap_or_else(|| "someone".into()));
    let perms = match given {
        Some(perms) => perms,
        None => api.auth.permissions_of(&user, &question.groups).await?,
    };
    let mut answer = PermissionAnswer { perms, problems, allowed: None, reasons: Vec::new() };
    if let Some(TrialCall { client, master, tgt, tgt_type, fun, arg, kwarg }) = question.call {
        let client = client.unwrap_or(Client::Local);
        let target = tgt.map(|tgt| Target { tgt, tgt_type, delimiter: None });
        if target.is_some() != (client == Client::Local) {
            return Err(Problem::invalid("call.tgt: a local call needs one, and no other takes one"));
        }
        fun.check().map_err(Problem::invalid)?;
        let call = Call { master, target, fun, kwarg, ..Call::new(client, "", arg) };
        let verdict = api.auth.explain(user, answer.perms.clone(), call).await?;
        answer.allowed = Some(verdict.is_ok());
        answer.reasons = verdict.unwrap_or_else(|why| vec![why]);
    }
    Ok(Json(answer))
}

/// A question, the entries that it gives and that are right, and the faults of the others.
type Asked = (PermissionQuestion, Option<Vec<Value>>, Vec<Fault>);

fn read(body: &Text) -> Result<Asked, Problem> {
    let mut question: PermissionQuestion = body.fields()?;
    body.check_arguments(question.call.iter().flat_map(|call| &call.arg))?;
    let (field, parts): (_, Vec<_>) = match (question.perms.take(), question.lines.take()) {
        (Some(perms), None) => ("perms", perms.into_iter().map(|entry| Ok(vec![entry])).collect()),
        (None, Some(lines)) => {
            body.check_arguments(&Vec::from_iter(lines.iter().map(|line| Value::from(line.replace('\n', " ")))))?;
            ("lines", lines.iter().map(|line| typed_entries(line)).collect())
        }
        (None, None) if question.user.is_some() => return Ok((question, None, Vec::new())),
        _ => return Err(Problem::invalid("give perms or lines, or else a user")),
    };
    let matching = Matching::of(question.eauth.as_deref().unwrap_or(LOCAL));
    let mut perms = Vec::new();
    let mut problems = Vec::new();
    for (index, part) in parts.into_iter().enumerate() {
        match part.and_then(|entries| Acl::validate(&entries, matching).map(|()| entries)) {
            Ok(entries) => perms.extend(entries),
            Err(detail) => problems.push(Fault { path: format!("{field}[{index}]"), detail }),
        }
    }
    Ok((question, Some(perms), problems))
}
