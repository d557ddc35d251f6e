//! `/login`, `/logout` and `/token`.

use std::net::IpAddr;

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, HeaderValue, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    lowstate::Credentials,
    reply::{Accept, describe, epoch_seconds},
    sent,
};
use crate::{
    auth::{AuthError, Principal, Session, random_token},
    http::{
        Api,
        body::Text,
        edge::{ClientAddress, Peer},
        gate::{self, SESSION_COOKIE},
        problem::Problem,
    },
    model::{Call, Client, Map, Secret, Timestamp, User, python},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(please_log_in, login)).routes(routes!(logout)).routes(routes!(make_tokens))
}

/// For the reference.
pub struct SaltApiLogin;

impl utoipa::ToSchema for SaltApiLogin {}

impl utoipa::PartialSchema for SaltApiLogin {
    fn schema() -> RefOr<Schema> {
        let text = ObjectBuilder::new().schema_type(Type::String).build();
        let fields = ["username", "password", "eauth"].into_iter();
        let schema = fields.fold(ObjectBuilder::new(), |schema, name| schema.property(name, text.clone()));
        schema.examples([json!({"username": "admin", "password": "correct horse", "eauth": "pam"})]).into()
    }
}

/// What a login comes to. As in salt-api, a user without permissions gets a token, which opens nothing.
struct Login {
    token: String,
    user: User,
    start: Timestamp,
    expire: Timestamp,
    session: Option<Session>,
}

impl Api {
    fn password_in(&self, mut fields: Map) -> Result<(User, Secret), Problem> {
        fields.shift_remove("token");
        match Credentials::take(&mut fields, self.default_eauth())? {
            Credentials::Password(user, password) => Ok((user, password)),
            Credentials::Token(_) => Err(AuthError::InvalidCredentials.into()),
        }
    }

    /// salt-api gives one out through this runner, so it takes the same rights.
    async fn may_have_salt_token(&self, caller: &Principal) -> Result<(), Problem> {
        self.check_enabled(caller, "runner")?;
        self.auth.authorize(caller, Call::new(Client::Runner, "auth.mk_token", Vec::new())).await?;
        Ok(())
    }

    async fn open_session(&self, (user, password): (User, Secret), from: IpAddr) -> Result<Login, Problem> {
        let now = Timestamp::now();
        match self.log_in(&user.name, &password, Some(&user.eauth), from).await {
            Ok(session) => Ok(Login {
                token: session.token.expose().to_owned(),
                user: session.principal.user().clone(),
                start: session.principal.issued_at(),
                expire: session.principal.expires_at().unwrap_or(now),
                session: Some(session),
            }),
            Err(AuthError::NoPermissions) => {
                Ok(Login { token: random_token(), user, start: now, expire: now, session: None })
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// As salt-api gives them: the strings first, in order and without repeats, and none as an empty map.
fn sorted(perms: &[Value]) -> Value {
    let mut perms = perms.to_vec();
    perms.sort_by_cached_key(|entry| (!entry.is_string(), python::text(entry).into_owned()));
    perms.dedup();
    if perms.is_empty() { json!({}) } else { perms.into() }
}

/// A page from another site may not set the cookie, which would log its visitor in as someone else.
fn set_cookie(response: &mut Response, request: &HeaderMap, peer: Peer, token: &str, seconds: u64) {
    let is_https = peer.is_tls || request.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let secure = if is_https { "; Secure" } else { "" };
    let cookie = format!("{SESSION_COOKIE}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}");
    if let Ok(cookie) = HeaderValue::try_from(cookie)
        && !gate::is_from_another_site(request)
    {
        response.headers_mut().insert(header::SET_COOKIE, cookie);
    }
}

describe!(PleaseLogIn, 200, "Always the same.", {"status": null, "return": "Please log in"});

/// Ask for a login
#[utoipa::path(get, path = "/login", tag = "salt-api", operation_id = "salt_api_login_prompt", security(()), responses(PleaseLogIn))]
async fn please_log_in(accept: Accept) -> Response {
    let reply = accept.reply(json!({"status": null, "return": "Please log in"})).await;
    ([(header::WWW_AUTHENTICATE, "Session")], reply).into_response()
}

describe!(LoggedIn, 200, "A token, which is also in `X-Auth-Token` and in the cookie `session_id`.", {
    "return": [{"token": "eyJhbGciOiJIUzI1NiJ9.e30.c2ln", "expire": 1798214936.1, "start": 1798171736.1,
        "user": "admin", "eauth": "pam", "perms": [".*"]}]});

/// Log in
#[utoipa::path(post, path = "/login", tag = "salt-api", operation_id = "salt_api_login", security(()),
    request_body = SaltApiLogin, responses(LoggedIn, (status = 504)))]
async fn login(
    State(api): State<Api>,
    ClientAddress(from): ClientAddress,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    accept: Accept,
    body: Text,
) -> Result<Response, Problem> {
    let fields = body.parse_with(sent::chunks).await?.into_iter().next().unwrap_or_default();
    let Login { token, user, start, expire, session } = api.open_session(api.password_in(fields)?, from).await?;
    let perms = sorted(session.as_ref().map_or(&[], |session| session.principal.perms()));
    let login = json!([{
        "token": token, "expire": epoch_seconds(expire), "start": epoch_seconds(start),
        "user": user.name, "eauth": user.eauth, "perms": perms,
    }]);
    let mut response = ([("x-auth-token", &token)], accept.returning(login).await).into_response();
    set_cookie(&mut response, &headers, peer, &token, expire.since(start).as_secs());
    Ok(response)
}

describe!(LoggedOut, 200, "The token works no more.", {"return": "Your token has been cleared"});

/// Log out
#[utoipa::path(post, path = "/logout", tag = "salt-api", operation_id = "salt_api_logout", responses(LoggedOut))]
async fn logout(
    State(api): State<Api>,
    caller: Principal,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    accept: Accept,
) -> Result<Response, Problem> {
    api.auth.logout(&caller).await?;
    let mut response = accept.returning(json!("Your token has been cleared")).await;
    set_cookie(&mut response, &headers, peer, "", 0);
    Ok(response)
}

describe!(Tokens, 200, "A token for each login: Salt's own, or saltgate's for a local user.", [{
    "start": 1798171736.1, "expire": 1798214936.1, "name": "admin", "eauth": "pam",
    "token": "edb70ab698492855f5dd01578e66f353ebeabf74cbdb3bdfd89c52d5b7992b1c"}]);

/// Make a token for `/run`
///
/// A user of the master's eauth needs the right to run the runner `auth.mk_token`.
#[utoipa::path(post, path = "/token", tag = "salt-api", operation_id = "salt_api_token", security(()),
    request_body = SaltApiLogin, responses(Tokens, (status = 504)))]
async fn make_tokens(
    State(api): State<Api>,
    ClientAddress(from): ClientAddress,
    accept: Accept,
    body: Text,
) -> Result<Response, Problem> {
    let logins = body.parse_with(sent::chunks).await?.into_iter().map(|fields| api.password_in(fields));
    let logins: Vec<_> = logins.collect::<Result<_, _>>().map_err(|problem| Problem::invalid(problem.detail))?;
    let mut tokens = Vec::new();
    for login in logins {
        let Login { token, user, start, expire, session } = api.open_session(login, from).await?;
        let session = session.ok_or(AuthError::NoPermissions)?;
        if session.salt.is_some()
            && let Err(refusal) = api.may_have_salt_token(&session.principal).await
        {
            api.auth.logout(&session.principal).await?;
            return Err(refusal);
        }
        let (mut fields, token) = match session.salt {
            Some(salt) => (salt.fields.into(), salt.token.expose().to_owned()),
            None => (
                json!({"start": epoch_seconds(start), "expire": epoch_seconds(expire), "name": user.name, "eauth": user.eauth}),
                token,
            ),
        };
        fields["token"] = token.into();
        tokens.push(fields);
    }
    Ok(accept.reply(Value::Array(tokens)).await)
}
