//! `/login`, `/logout` and `/token`.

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
    body,
    lowstate::Credentials,
    reply::{Accept, describe, epoch_seconds},
};
use crate::{
    http::{
        body::Text,
        edge::{ClientAddress, Peer},
        gate::{self, SESSION_COOKIE},
        problem::Problem,
        state::Api,
    },
    identity::{IdentityError, Principal, Session, acl::sort_perms, random_token},
    model::{Call, Client, Map, Secret, Timestamp, User},
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(please_log_in, login)).routes(routes!(logout)).routes(routes!(make_tokens))
}

/// The body's schema, for the OpenAPI document.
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

impl Api {
    fn password_in(&self, mut fields: Map) -> Result<(User, Secret), Problem> {
        fields.shift_remove("token");
        match Credentials::take(&mut fields, self.default_eauth())? {
            Credentials::Password(user, password) => Ok((user, password)),
            Credentials::Token(_) => Err(IdentityError::InvalidCredentials.into()),
        }
    }

    /// salt-api makes such a token with the runner `auth.mk_token`, so the user needs the right to run that.
    async fn may_have_salt_token(&self, session: &Session, password: &Secret) -> Result<(), Problem> {
        let caller = self.identity.sessions.with_password(session, password);
        self.check_enabled(&caller, "runner")?;
        Ok(self.netapi().check(&caller, Call::new(Client::Runner, "auth.mk_token", Vec::new())).await?)
    }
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
    let fields = body.parse_with(body::chunks).await?.into_iter().next().unwrap_or_default();
    let (user, password) = api.password_in(fields)?;
    let now = Timestamp::now();
    let (token, user, perms, start, expire) =
        match api.log_in(&user.name, &password, Some(&user.eauth), None, from).await {
            Ok(Session { token, principal, .. }) => {
                let start = principal.issued_at();
                let expire = principal.expires_at().unwrap_or(now);
                let perms = sort_perms(principal.perms().to_vec()).into();
                (token.expose().to_owned(), principal.user().clone(), perms, start, expire)
            }
            // salt-api gives a user without permissions a token too. This one is random, and no route accepts it.
            Err(IdentityError::NoPermissions) => (random_token(), user, json!({}), now, now),
            Err(error) => return Err(error.into()),
        };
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
    api.identity.sessions.logout(&caller).await?;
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
    let logins = body.parse_with(body::chunks).await?.into_iter().map(|fields| api.password_in(fields));
    let logins: Vec<_> = logins.collect::<Result<_, _>>().map_err(|problem| Problem::invalid(problem.detail))?;
    let mut tokens = Vec::new();
    for (user, password) in logins {
        let session = api.log_in(&user.name, &password, Some(&user.eauth), None, from).await?;
        if session.salt.is_some()
            && let Err(refusal) = api.may_have_salt_token(&session, &password).await
        {
            api.identity.sessions.logout(&session.principal).await?;
            return Err(refusal);
        }
        let Session { token, principal, salt } = session;
        let [start, expire] = [principal.issued_at(), principal.expires_at().unwrap_or_default()].map(epoch_seconds);
        let own = json!({"start": start, "expire": expire, "name": user.name, "eauth": user.eauth});
        let (mut fields, token) = salt.map_or((own, token), |salt| (salt.fields.into(), salt.token));
        fields["token"] = token.expose().into();
        tokens.push(fields);
    }
    Ok(accept.reply(Value::Array(tokens)).await)
}
