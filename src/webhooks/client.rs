//! One attempt at a delivery, as the Standard Webhooks specification has it.

use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use reqwest::{header, redirect::Policy};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use url::Url;

use super::address::AddressRule;
use crate::{
    identity::{Keyring, random_bytes},
    model::Timestamp,
};

/// The keyring's purpose for a webhook's URL and secret.
const ENDPOINT: &str = "webhook endpoint";
const SECRET_PREFIX: &str = "whsec_";
const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: Url,
    pub secret: String,
}

impl Endpoint {
    pub fn encrypt(&self, keyring: &Keyring) -> String {
        keyring.encrypt(ENDPOINT, serde_json::json!(self).to_string().as_bytes())
    }

    pub fn decrypt(encrypted: &str, keyring: &Keyring) -> Result<Self, String> {
        let endpoint = keyring.decrypt(ENDPOINT, encrypted).and_then(|text| serde_json::from_slice(&text).ok());
        endpoint.ok_or_else(|| "its URL was encrypted with another --secret-file: save it again".into())
    }
}

pub fn new_secret() -> String {
    format!("{SECRET_PREFIX}{}", BASE64.encode(random_bytes::<32>()))
}

#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(examples(json!({"at": "2026-12-25T04:08:56.123456Z", "delivered": true, "status": 200, "answer": "ok", "seconds": 0.084})))]
pub struct Attempt {
    pub at: Timestamp,
    pub delivered: bool,
    /// The receiver's HTTP status. `null` if there was no answer.
    #[schema(required)]
    pub status: Option<u16>,
    /// The start of the receiver's answer, or why there was none.
    pub answer: String,
    pub seconds: f64,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Attempt {
    pub fn failed(why: impl ToString) -> Self {
        Self {
            at: Timestamp::now(),
            delivered: false,
            status: None,
            answer: why.to_string(),
            seconds: 0.0,
            retry_after: None,
        }
    }
}

pub struct Client {
    pub rule: AddressRule,
    /// Made on first use: it reads the system's certificates.
    http: OnceCell<reqwest::Client>,
}

impl Client {
    pub fn new(rule: AddressRule) -> Self {
        Self { rule, http: OnceCell::new() }
    }

    async fn http(&self) -> Result<&reqwest::Client, String> {
        let build = || async {
            // A proxy would choose the address itself.
            let http = reqwest::Client::builder().dns_resolver(self.rule.clone()).no_proxy().redirect(Policy::none());
            let http = http.timeout(TIMEOUT).user_agent(concat!("saltgate/", env!("CARGO_PKG_VERSION")));
            tokio::task::spawn_blocking(|| http.build()).await.map_err(|error| error.to_string())?.map_err(cause)
        };
        self.http.get_or_try_init(build).await
    }

    pub async fn send(&self, endpoint: &Endpoint, id: &str, body: String) -> Attempt {
        let at = Timestamp::now();
        let began = Instant::now();
        let attempt = self.post(endpoint, id, at, body).await.unwrap_or_else(Attempt::failed);
        Attempt { at, seconds: began.elapsed().as_millis() as f64 / 1000.0, ..attempt }
    }

    async fn post(&self, endpoint: &Endpoint, id: &str, at: Timestamp, body: String) -> Result<Attempt, String> {
        self.rule.check_url(&endpoint.url)?;
        let seconds = at.micros() / 1_000_000;
        let key = endpoint.secret.trim_start_matches(SECRET_PREFIX);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(key).map_err(|error| error.to_string())?);
        let signature = BASE64.encode(hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes()));
        let request = self.http().await?.post(endpoint.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
        let sent = request.header("webhook-signature", format!("v1,{signature}")).body(body).send().await;
        let mut response = sent.map_err(cause)?;

        let retry_after =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let mut answer = Vec::new();
        while answer.len() < MAX_ANSWER_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            answer.extend(chunk.iter().take(MAX_ANSWER_BYTES - answer.len()));
        }
        // An error page often repeats the path, which is the secret part of the URL.
        let answer = String::from_utf8_lossy(&answer);
        let path = endpoint.url.path();
        Ok(Attempt {
            delivered: response.status().is_success(),
            status: Some(response.status().as_u16()),
            retry_after: retry_after.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER)),
            ..Attempt::failed(if path.len() > 1 { answer.replace(path, "/…") } else { answer.into() })
        })
    }
}

fn cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return format!("no answer within {} seconds", TIMEOUT.as_secs());
    }
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
