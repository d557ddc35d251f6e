//! Local users, API keys, and sessions.

use axum::{Json, extract::State, http::StatusCode};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    api::{
        accounts::{
            AccountDocument, ForceQuery, KeyChange, NewKey, NewUser, PasswordChange, Rotation, SessionsOf, UserChange,
            example,
        },
        page::Page,
        session::{Login, login_example},
    },
    http::{
        body::{Body, Text},
        edge::ClientAddress,
        extract::{Path, Query},
        problem::Problem,
        state::Api,
    },
    identity::{Admin, Change, KEY, LOCAL, Principal, acl::Right},
    model::User,
    policy::check_right,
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

impl Api {
    fn admin(&self, caller: &Principal) -> Result<Admin, Problem> {
        check_right(caller, Right::Admin, "manage users and keys")?;
        Ok(self.identity.accounts.admin_for(caller))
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
    let overlap = body.parse_with(Text::optional_fields::<Rotation>).await?.overlap().map_err(Problem::invalid)?;
    let (account, token) = admin.rotate_key(&name, overlap).await?;
    Ok(Json(AccountDocument { token: Some(token.expose().into()), ..account.into() }))
}

macro_rules! account_routes {
    ($eauth:ident, $one:literal, $many:literal, $all:literal, $named:literal, $change:ident, [$list:ident, $get:ident, $edit:ident, $remove:ident]) => {
        #[utoipa::path(get, path = $all, tag = "administration", summary = concat!("List the ", $many),
            responses((status = 200, description = "By name.", body = Page<AccountDocument>, example = json!({"items": [example()], "next": null}))))]
        async fn $list(State(api): State<Api>, caller: Principal) -> Result<Json<Page<AccountDocument>>, Problem> {
            let accounts = api.admin(&caller)?.list($eauth).await?;
            Ok(Json(Page::whole(accounts).map(AccountDocument::from)))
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
    api.identity.sessions.confirm_password(&caller, &given.password, from).await?;
    let change = Change { password: Some(given.new_password.clone()), ..Change::default() };
    api.identity.accounts.admin_for(&caller).change(caller.user(), change).await?;
    Ok(Json(api.log_in(&caller.user().name, &given.new_password, Some(LOCAL), None, from).await?.into()))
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
