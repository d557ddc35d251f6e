//! `/keys`.

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    body,
    errors::Errors,
    lowstate::{Chunk, Credentials},
    reply::{Accept, describe},
};
use crate::{
    http::{body::Text, edge::ClientAddress, extract::Path, problem::Problem, state::Api},
    identity::Principal,
    salt::python,
};

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(list_keys, make_key)).routes(routes!(get_key))
}

async fn wheel_return(api: &Api, caller: Principal, chunk: Chunk) -> Result<Value, Problem> {
    Ok(api.run_one(caller, chunk).await?.into_value()["data"]["return"].take())
}

describe!(Keys, 200, "The return of `key.list_all`.", {
    "return": {"minions": ["web1"], "minions_pre": [], "minions_rejected": [], "minions_denied": [], "local": []}});

/// List the minions' keys
#[utoipa::path(get, path = "/keys", tag = "salt-api", operation_id = "salt_api_list_keys",
    responses(Keys, (status = 504), (status = 507)))]
async fn list_keys(State(api): State<Api>, caller: Principal, accept: Accept) -> Result<Response, Problem> {
    let chunk = Chunk::of([("client", "wheel"), ("fun", "key.list_all")])?;
    Ok(accept.returning(wheel_return(&api, caller, chunk).await?).await)
}

describe!(Fingerprint, 200, "The return of `key.finger`.", {"return": {"minions": {"web1": "51:93:b3:d0:9f:3a"}}});

/// Show the fingerprint of a minion's key
#[utoipa::path(get, path = "/keys/{mid}", tag = "salt-api", operation_id = "salt_api_get_key",
    params(("mid" = String, Path, description = "A minion's id, or a glob.", example = "web1")),
    responses(Fingerprint, (status = 504), (status = 507)))]
async fn get_key(
    State(api): State<Api>,
    caller: Principal,
    accept: Accept,
    Path(glob): Path<String>,
) -> Result<Response, Problem> {
    let chunk = Chunk::of([("client", "wheel"), ("fun", "key.finger"), ("match", &glob)])?;
    Ok(accept.returning(wheel_return(&api, caller, chunk).await?).await)
}

/// Make and accept a minion's key
///
/// The body has `mid`, perhaps `force` and `keysize`, and credentials as for `/run`. The private key is kept nowhere.
#[utoipa::path(post, path = "/keys", tag = "salt-api", operation_id = "salt_api_make_key", security(()),
    request_body(content = Object, example = json!({"mid": "web9", "username": "admin", "password": "correct horse", "eauth": "pam"})),
    responses(
        (status = 200, description = "`minion.pub` and `minion.pem`.", body = String, content_type = "application/x-tar", example = "minion.pub"),
        Errors, (status = 409), (status = 504), (status = 507)))]
async fn make_key(State(api): State<Api>, ClientAddress(from): ClientAddress, body: Text) -> Result<Response, Problem> {
    let mut fields = body.parse_with(body::chunks).await?.into_iter().next().unwrap_or_default();
    let caller = api.admit(&Credentials::take(&mut fields, api.default_eauth())?, from).await?;
    let id = fields.shift_remove("mid").or_else(|| fields.shift_remove("id_")).filter(python::is_true);
    let id = python::text(&id.ok_or_else(|| Problem::invalid("mid: the new key needs a minion's id"))?).into_owned();
    // In a form, the size is a string.
    if let Some(size) = fields.get("keysize").and_then(Value::as_str).and_then(python::int) {
        fields.insert("keysize".into(), size.into());
    }
    let call = [("client", "wheel"), ("fun", "key.gen_accept"), ("id_", &id)];
    fields.extend(call.map(|(name, value)| (name.to_owned(), json!(value))));

    let pair = wheel_return(&api, caller, Chunk::new(fields)?).await?;
    let (Some(public), Some(private)) = (pair["pub"].as_str(), pair["priv"].as_str()) else {
        return Err(match pair.as_str() {
            Some(failure) => Problem::invalid(failure),
            None => Problem::new(StatusCode::CONFLICT, "conflict", format!("{id} has a key; `force` replaces it")),
        });
    };
    let tarball = tarball([("minion.pub", 0o644, public), ("minion.pem", 0o600, private)])
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "unwritable", error))?;
    let name = id.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.@".contains(c), "_");
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"saltkeys-{name}.tar\"")),
    ];
    Ok((headers, tarball).into_response())
}

fn tarball(files: [(&str, u32, &str); 2]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, mode, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        archive.append_data(&mut header, name, content.as_bytes())?;
    }
    archive.into_inner()
}
