//! The requests of an OAuth 2.0 client: the code flow (RFC 6749) with PKCE (RFC 7636), and the device flow (RFC 8628).

use reqwest::{StatusCode, header::ACCEPT};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use super::issuer::{Issuer, body_of, causes, safe_url};
use crate::{identity::keyring::fingerprint, model::Secret};

pub struct Client<'a> {
    pub issuer: &'a Issuer,
    /// The provider's, as it gives it.
    pub configuration: Value,
    pub id: &'a str,
    pub secret: Option<&'a Secret>,
}

#[derive(Debug, thiserror::Error)]
pub enum OAuthError {
    /// `message` is the code, with the provider's description if it gave one.
    #[error("the provider answers {message:.300}")]
    Refused { code: String, message: String },
    #[error("{0}")]
    Unreachable(String),
    /// Its configuration or its reply is not as the standards have it.
    #[error("{0}")]
    Malformed(String),
}

#[derive(Deserialize)]
struct ErrorReply {
    error: String,
    error_description: Option<String>,
}

#[derive(Deserialize)]
pub struct TokenReply {
    pub id_token: Option<String>,
}

#[derive(Deserialize)]
pub struct DeviceReply {
    pub device_code: String,
    pub user_code: String,
    /// Google has another name for it.
    #[serde(alias = "verification_url")]
    pub verification_uri: Url,
    pub verification_uri_complete: Option<String>,
    /// In seconds, as is `interval`.
    pub expires_in: u32,
    pub interval: Option<u32>,
}

/// The random values that tie the end of a code flow to its start.
#[derive(Serialize, Deserialize)]
pub struct CodeFlow {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
    pub redirect: Url,
}

impl Client<'_> {
    pub fn authorization_url(&self, flow: &CodeFlow, scope: &str) -> Result<Url, OAuthError> {
        let mut url = self.endpoint("authorization_endpoint")?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", self.id),
            ("redirect_uri", flow.redirect.as_str()),
            ("scope", scope),
            ("state", &flow.state),
            ("nonce", &flow.nonce),
            ("code_challenge", &fingerprint(&flow.verifier)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    pub async fn redeem_code(&self, flow: &CodeFlow, code: &str) -> Result<TokenReply, OAuthError> {
        let form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", flow.redirect.as_str()),
            ("code_verifier", &flow.verifier),
        ];
        self.post("token_endpoint", form).await
    }

    pub fn has_device_flow(&self) -> bool {
        self.endpoint("device_authorization_endpoint").is_ok()
    }

    pub async fn authorize_device(&self, scope: &str) -> Result<DeviceReply, OAuthError> {
        self.post("device_authorization_endpoint", vec![("scope", scope)]).await
    }

    pub async fn redeem_device_code(&self, code: &str) -> Result<TokenReply, OAuthError> {
        let form = vec![("grant_type", "urn:ietf:params:oauth:grant-type:device_code"), ("device_code", code)];
        self.post("token_endpoint", form).await
    }

    fn endpoint(&self, name: &str) -> Result<Url, OAuthError> {
        let url = self.configuration[name].as_str().ok_or_else(|| format!("its configuration has no {name}"));
        url.and_then(safe_url).map_err(OAuthError::Malformed)
    }

    /// It is the default, for a provider that lists no methods.
    fn takes_basic_authentication(&self) -> bool {
        let methods = self.configuration["token_endpoint_auth_methods_supported"].as_array();
        methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"))
    }

    async fn post<T: DeserializeOwned>(&self, endpoint: &str, form: Vec<(&str, &str)>) -> Result<T, OAuthError> {
        let mut form = form;
        let mut request = self.issuer.client.post(self.endpoint(endpoint)?).header(ACCEPT, "application/json");
        match self.secret {
            Some(secret) if self.takes_basic_authentication() => {
                // RFC 6749, section 2.3.1, has both form-encoded first.
                let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
                request = request.basic_auth(encode(self.id), Some(encode(secret.expose())));
            }
            Some(secret) => form.extend([("client_id", self.id), ("client_secret", secret.expose())]),
            None => form.push(("client_id", self.id)),
        }
        let response = request.form(&form).send().await.map_err(|error| OAuthError::Unreachable(causes(&error)))?;
        let status = response.status();
        let body = body_of(response).await.map_err(OAuthError::Unreachable)?;
        if let Ok(refusal) = serde_json::from_slice::<ErrorReply>(&body) {
            let code = refusal.error;
            let message = refusal.error_description.map_or_else(|| code.clone(), |why| format!("{code}: {why}"));
            return Err(OAuthError::Refused { code, message });
        } else if status != StatusCode::OK {
            return Err(OAuthError::Malformed(format!("its {endpoint} answers {status}")));
        }
        // The parser's own message could quote a token.
        serde_json::from_slice(&body)
            .map_err(|_| OAuthError::Malformed(format!("the reply of its {endpoint} cannot be read")))
    }
}

#[cfg(test)]
mod tests {
    use axum::{Json, Router, http::HeaderMap, response::Redirect, routing::post};
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde_json::json;

    use super::*;

    /// Its endpoint `/echo` gives the request's credentials and form as the ID token.
    async fn provider() -> String {
        let echo = async |headers: HeaderMap, form: String| {
            let basic = headers.get("authorization").map(|value| STANDARD.decode(&value.as_bytes()[6..]).unwrap());
            Json(json!({"id_token": format!("{} {form}", String::from_utf8(basic.unwrap_or_default()).unwrap())}))
        };
        let routes =
            Router::new().route("/echo", post(echo)).route("/moved", post(async || Redirect::temporary("/echo")));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        url
    }

    #[tokio::test]
    async fn a_client_shows_its_secret_as_the_provider_takes_it_and_follows_no_redirect() {
        let url = provider().await;
        let issuer = Issuer::new(&url).unwrap();
        let secret = Secret::from("p+w:%d");
        let redeem = async |path: &str, method: &str, secret| {
            let configuration =
                json!({"token_endpoint": format!("{url}{path}"), "token_endpoint_auth_methods_supported": [method]});
            let client = Client { issuer: &issuer, configuration, id: "salt:gate", secret };
            client.redeem_device_code("c").await.map(|reply| reply.id_token.unwrap())
        };
        let form = "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Adevice_code&device_code=c";
        let basic = redeem("/echo", "client_secret_basic", Some(&secret)).await.unwrap();
        assert_eq!(basic, format!("salt%3Agate:p%2Bw%3A%25d {form}"));
        let posted = redeem("/echo", "client_secret_post", Some(&secret)).await.unwrap();
        assert_eq!(posted, format!(" {form}&client_id=salt%3Agate&client_secret=p%2Bw%3A%25d"));
        let public = redeem("/echo", "client_secret_basic", None).await.unwrap();
        assert_eq!(public, format!(" {form}&client_id=salt%3Agate"));
        let moved = redeem("/moved", "client_secret_post", Some(&secret)).await.unwrap_err();
        assert_eq!(moved.to_string(), "its token_endpoint answers 307 Temporary Redirect");
    }
}
