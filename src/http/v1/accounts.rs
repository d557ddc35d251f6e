//! Local users, API keys, and sessions.

use std::time::Duration;

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::session::{Login, login_example};
use crate::{
    auth::{Account, Admin, AdminError, Belongings, Change, Expiry, KEY, LOCAL, Principal, Right},
    config::parse_duration,
    http::{
        Api,
        body::{Body, Path, Query, Text},
        edge::ClientAddress,
        problem::Problem,
    },
    model::{Secret, Timestamp, User, rollout::Period},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_users, add_user))
        .routes(routes!(get_user, change_user, remove_user))
        .routes(routes!(list_api_keys, add_api_key))
        .routes(routes!(get_api_key, change_api_key, remove_api_key))
        .routes(routes!(rotate_api_key))
        .routes(routes!(change_own_password))
        .routes(routes!(end_sessions))
}

impl From<AdminError> for Problem {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Taken(_) | AdminError::Busy => Self::new(StatusCode::CONFLICT, "conflict", error),
            AdminError::LastAdmin(_) => Self::new(StatusCode::CONFLICT, "last_admin", error),
            AdminError::Missing(_) => Self::not_found(error),
            AdminError::Invalid(_) => Self::invalid(error),
            AdminError::Db(error) => error.into(),
        }
    }
}

impl Api {
    fn admin(&self, caller: &Principal) -> Result<Admin, Problem> {
        self.auth.check_right(caller, Right::Admin, "manage users and keys")?;
        Ok(self.auth.admin_for(caller))
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Account, examples(example))]
struct AccountDocument {
    name: String,
    /// In the grammar of Salt's `external_auth`.
    perms: Vec<Value>,
    created_at: Timestamp,
    /// `null` where that was not recorded.
    #[schema(required)]
    created_by: Option<User>,
    /// `null` for never.
    #[schema(required)]
    expires_at: Option<Timestamp>,
    /// It may be ten seconds behind.
    #[schema(required)]
    last_used_at: Option<Timestamp>,
    /// Of a key that was rotated: until when its token before still works.
    #[serde(skip_serializing_if = "Option::is_none")]
    overlap_until: Option<Timestamp>,
    /// What it owns or has saved. Only the reply that looks one account up has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    belongings: Option<Belongings>,
    /// The key itself. Only the reply that makes or rotates it has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

fn example() -> Value {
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

#[derive(Serialize, ToSchema)]
#[schema(examples(json!({"items": [example()], "next": null})))]
struct AccountList {
    items: Vec<AccountDocument>,
    /// Always `null`: they are all on one page.
    #[schema(required)]
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ForceQuery {
    /// Do it even if no local user or key is then left with the right `admin`.
    #[serde(default)]
    #[param(required = false)]
    force: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "ann", "perms": [{"web*": ["test.*"]}], "password": "correct horse"})))]
struct NewUser {
    name: String,
    perms: Vec<Value>,
    password: Secret,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "ci", "perms": [{"web*": ["state.apply"]}], "expires": "90d"})))]
struct NewKey {
    name: String,
    perms: Vec<Value>,
    expires: Option<Expiry>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"perms": ["test.*"]})))]
struct UserChange {
    perms: Option<Vec<Value>>,
    /// It ends the user's sessions.
    password: Option<Secret>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"expires": "30d"})))]
struct KeyChange {
    perms: Option<Vec<Value>>,
    expires: Option<Expiry>,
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

/// Add a local user
#[utoipa::path(post, path = "/v1/users", tag = "administration", request_body = NewUser,
    responses((status = 201, description = "They can log in.", body = AccountDocument), (status = 409)))]
async fn add_user(
    State(api): State<Api>,
    caller: Principal,
    body: Text,
) -> Result<(StatusCode, Json<AccountDocument>), Problem> {
    let admin = api.admin(&caller)?;
    let NewUser { name, perms, password } = body.parse_with(Text::fields).await?;
    Ok((StatusCode::CREATED, Json(admin.add_user(&name, password, perms).await?.into())))
}

/// Add an API key
#[utoipa::path(post, path = "/v1/keys", tag = "administration", request_body = NewKey,
    responses((status = 201, description = "Keep its `token` now: it cannot be shown again.", body = AccountDocument), (status = 409)))]
async fn add_api_key(
    State(api): State<Api>,
    caller: Principal,
    body: Text,
) -> Result<(StatusCode, Json<AccountDocument>), Problem> {
    let admin = api.admin(&caller)?;
    let NewKey { name, perms, expires } = body.parse_with(Text::fields).await?;
    let (account, token) = admin.add_key(&name, perms, expires.and_then(|expiry| expiry.0)).await?;
    Ok((StatusCode::CREATED, Json(AccountDocument { token: Some(token.expose().into()), ..account.into() })))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rotation {
    /// How long the present token goes on working: seconds, or a text such as `1h`. Without it, it stops at once.
    overlap: Option<Overlap>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a number of seconds, or a text such as 1h")]
enum Overlap {
    Seconds(Period),
    Text(String),
}

/// Rotate an API key
///
/// The same account gets a new token, and keeps its permissions, its expiry, its jobs and its stacks.
#[utoipa::path(post, path = "/v1/keys/{name}/rotate", tag = "administration", params(("name" = String, Path, example = "ci")),
    request_body(content = Option<Rotation>, example = json!({"overlap": "1h"})),
    responses((status = 200, description = "Keep its `token` now: it cannot be shown again.", body = AccountDocument), (status = 409)))]
async fn rotate_api_key(
    State(api): State<Api>,
    caller: Principal,
    Path(name): Path<String>,
    body: Text,
) -> Result<Json<AccountDocument>, Problem> {
    let admin = api.admin(&caller)?;
    let overlap = match body.parse_with(Text::optional_fields::<Rotation>).await?.overlap {
        None => Duration::ZERO,
        Some(Overlap::Seconds(seconds)) => seconds.0,
        Some(Overlap::Text(text)) => {
            parse_duration(&text).map_err(|why| Problem::invalid(format!("overlap: {why}")))?
        }
    };
    let (account, token) = admin.rotate_key(&name, overlap).await?;
    Ok(Json(AccountDocument { token: Some(token.expose().into()), ..account.into() }))
}

macro_rules! account_routes {
    ($eauth:ident, $one:literal, $many:literal, $all:literal, $named:literal, $change:ident, [$list:ident, $get:ident, $edit:ident, $remove:ident]) => {
        #[utoipa::path(get, path = $all, tag = "administration", summary = concat!("List the ", $many),
            responses((status = 200, description = "By name.", body = AccountList)))]
        async fn $list(State(api): State<Api>, caller: Principal) -> Result<Json<AccountList>, Problem> {
            let accounts = api.admin(&caller)?.list($eauth).await?;
            Ok(Json(AccountList { items: accounts.into_iter().map(Into::into).collect(), next: None }))
        }

        #[utoipa::path(get, path = $named, tag = "administration", summary = concat!("Look up ", $one), params(("name" = String, Path, example = "ci")),
            responses((status = 200, description = "The account.", body = AccountDocument)))]
        async fn $get(State(api): State<Api>, caller: Principal, Path(name): Path<String>) -> Result<Json<AccountDocument>, Problem> {
            let admin = api.admin(&caller)?;
            let account = admin.find(&User::new($eauth, name)).await?;
            Ok(Json(AccountDocument { belongings: Some(admin.belongings(&account).await?), ..account.into() }))
        }

        #[utoipa::path(patch, path = $named, tag = "administration", summary = concat!("Change ", $one),
            description = "A field that is left out stays as it is.", params(("name" = String, Path, example = "ci"), ForceQuery), request_body = $change,
            responses((status = 200, description = "It holds on every replica.", body = AccountDocument), (status = 409)))]
        async fn $edit(State(api): State<Api>, caller: Principal, Path(name): Path<String>, Query(query): Query<ForceQuery>, body: Text) -> Result<Json<AccountDocument>, Problem> {
            let admin = api.admin(&caller)?.forcing(query.force);
            let user = User::new($eauth, name);
            admin.change(&user, body.parse_with(Text::fields::<$change>).await?.into()).await?;
            Ok(Json(admin.find(&user).await?.into()))
        }

        #[utoipa::path(delete, path = $named, tag = "administration", summary = concat!("Remove ", $one), params(("name" = String, Path, example = "ci"), ForceQuery),
            responses((status = 204, description = "It works no more, on any replica."), (status = 409)))]
        async fn $remove(State(api): State<Api>, caller: Principal, Path(name): Path<String>, Query(query): Query<ForceQuery>) -> Result<StatusCode, Problem> {
            api.admin(&caller)?.forcing(query.force).remove(&User::new($eauth, name)).await?;
            Ok(StatusCode::NO_CONTENT)
        }
    };
}

account_routes!(
    LOCAL,
    "a local user",
    "local users",
    "/v1/users",
    "/v1/users/{name}",
    UserChange,
    [list_users, get_user, change_user, remove_user]
);
account_routes!(
    KEY,
    "an API key",
    "API keys",
    "/v1/keys",
    "/v1/keys/{name}",
    KeyChange,
    [list_api_keys, get_api_key, change_api_key, remove_api_key]
);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"password": "correct horse", "new_password": "battery staple"})))]
struct PasswordChange {
    /// The present one.
    password: Secret,
    new_password: Secret,
}

/// Change your own password
///
/// For a local user. It ends all of your sessions, and opens a new one.
#[utoipa::path(post, path = "/v1/me/password", tag = "session", request_body = PasswordChange,
    responses((status = 200, description = "The new session.", body = Login, example = json!(login_example())), (status = 409)))]
async fn change_own_password(
    State(api): State<Api>,
    caller: Principal,
    ClientAddress(from): ClientAddress,
    Body(given): Body<PasswordChange>,
) -> Result<Json<Login>, Problem> {
    api.auth.confirm_password(&caller, &given.password, from).await?;
    let change = Change { password: Some(given.new_password.clone()), ..Change::default() };
    api.auth.admin_for(&caller).change(caller.user(), change).await?;
    Ok(Json(api.log_in(&caller.user().name, &given.new_password, Some(LOCAL), None, from).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"user": "ann", "eauth": "oidc"})))]
struct SessionsOf {
    user: String,
    /// `local` unless it is given.
    eauth: Option<String>,
}

/// End a user's sessions
///
/// Of any eauth. Their rollouts and stacks start nothing further. They can log in again.
#[utoipa::path(post, path = "/v1/sessions/end", tag = "administration", request_body = SessionsOf,
    responses((status = 204, description = "No token that they have works any more, on any replica."), (status = 404)))]
async fn end_sessions(State(api): State<Api>, caller: Principal, body: Text) -> Result<StatusCode, Problem> {
    let admin = api.admin(&caller)?;
    let SessionsOf { user, eauth } = body.parse_with(Text::fields).await?;
    admin.end_sessions(&User::new(eauth.unwrap_or_else(|| LOCAL.into()), user)).await?;
    Ok(StatusCode::NO_CONTENT)
}
