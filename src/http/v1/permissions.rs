//! Checks permissions before they are saved, and what they would allow.

use axum::{Json, extract::State};
use serde_json::Value;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        permissions::{PermissionAnswer, PermissionQuestion},
        problem::Fault,
    },
    http::{body::Text, problem::Problem, state::Api},
    identity::{
        LOCAL, Principal,
        acl::{Acl, Matching, Right, typed_entries},
    },
    model::{Call, User},
    policy::check_right,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(check_permissions))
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
    check_right(&admin, Right::Admin, "check permissions")?;
    let Asked { question, given, problems } = body.parse_off_runtime(read).await?;
    let user =
        User::new(question.eauth.unwrap_or_else(|| LOCAL.into()), question.user.unwrap_or_else(|| "someone".into()));
    let perms = match given {
        Some(perms) => perms,
        None => api.identity.directories.permissions_of(&user, &question.groups).await?,
    };
    let mut answer = PermissionAnswer { perms, problems, allowed: None, reasons: Vec::new() };
    if let Some(trial) = question.call {
        let call = Call::try_from(trial).map_err(Problem::invalid)?;
        let verdict = api.policy.calls.explain(user, answer.perms.clone(), call).await?;
        answer.allowed = Some(verdict.is_ok());
        answer.reasons = verdict.unwrap_or_else(|why| vec![why]);
    }
    Ok(Json(answer))
}

struct Asked {
    question: PermissionQuestion,
    /// The valid entries among those that were given. `None` if the question names only a user.
    given: Option<Vec<Value>>,
    /// What is wrong with the other entries.
    problems: Vec<Fault>,
}

fn read(body: &Text) -> Result<Asked, Problem> {
    let mut question: PermissionQuestion = body.fields()?;
    body.check_arguments(question.call.iter().flat_map(|call| &call.arg))?;
    let (field, parts): (_, Vec<_>) = match (question.perms.take(), question.lines.take()) {
        (Some(perms), None) => ("perms", perms.into_iter().map(|entry| Ok(vec![entry])).collect()),
        (None, Some(lines)) => {
            body.check_arguments(&Vec::from_iter(lines.iter().map(|line| Value::from(line.replace('\n', " ")))))?;
            ("lines", lines.iter().map(|line| typed_entries(line)).collect())
        }
        (None, None) if question.user.is_some() => return Ok(Asked { question, given: None, problems: Vec::new() }),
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
    Ok(Asked { question, given: Some(perms), problems })
}
