//! Talks to etcd's JSON gateway: endpoints, TLS and the login.

use std::{
    error::Error,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use bytes::Bytes;
use reqwest::{Certificate, Identity, header::AUTHORIZATION};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::Mutex;

use super::{
    address::{Address, bad},
    wire::{Entry, Grant, Op, Outcome, Page, Range, Txn},
};
use crate::{config::ConfigError, model::Secret, returner::StoreError};

const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
const REQUEST_PATIENCE: Duration = Duration::from_secs(20);
/// Shorter than a caller waits, so that its retry takes no other connection that went silent with the first.
const IDLE_PATIENCE: Duration = Duration::from_secs(2);
/// The longest lease that etcd grants.
const MAX_TTL: u64 = 9_000_000_000;
const KEYS_A_REQUEST: usize = 1_000;

pub struct Client {
    http: reqwest::Client,
    endpoints: Vec<String>,
    /// The endpoint to try first.
    current: AtomicUsize,
    login: Option<(String, Secret)>,
    token: Mutex<Option<Secret>>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    /// Another endpoint may do better.
    #[error("{0}")]
    Endpoint(String),
    #[error("{0}")]
    Token(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Cluster(String),
}

/// Moves on to the next endpoint unless it is forgotten. That way a frozen one is also left when a caller gives up.
struct Suspicion<'a>(&'a Client, usize);

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        let Self(client, place) = *self;
        let next = (place + 1) % client.endpoints.len();
        // Someone else may have moved on already.
        let _ = client.current.compare_exchange(place, next, Ordering::Relaxed, Ordering::Relaxed);
    }
}

impl Client {
    pub async fn new(address: Address) -> Result<Self, ConfigError> {
        let read = async |option: &str, path: &Path| {
            let unreadable = |error| bad(format!("cannot read {option}={}: {error}", path.display()));
            tokio::fs::read(path).await.map_err(unreadable)
        };
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_PATIENCE)
            .pool_idle_timeout(IDLE_PATIENCE)
            .timeout(REQUEST_PATIENCE);
        if let Some(ca) = &address.ca {
            let roots = Certificate::from_pem_bundle(&read("ca", ca).await?).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or_else(|| bad("ca holds no certificate in PEM"))?);
        } else if !address.tls {
            // Or it would look for the system's certificates, which a container may lack.
            builder = builder.tls_certs_only([]);
        }
        if let (Some(cert), Some(key)) = (&address.cert, &address.key) {
            let pem = [read("cert", cert).await?, read("key", key).await?].join(&b'\n');
            let unusable = |_| bad("cert and key must be a certificate and its private key, in PEM");
            builder = builder.identity(Identity::from_pem(&pem).map_err(unusable)?);
        }
        Ok(Self {
            http: builder.build().map_err(|error| bad(root_cause(&error)))?,
            endpoints: address.endpoints,
            current: AtomicUsize::new(0),
            login: address.login,
            token: Mutex::new(None),
        })
    }

    pub async fn txn(&self, txn: Txn) -> Result<Outcome, StoreError> {
        self.call("kv/txn", &txn).await
    }

    pub async fn page(&self, range: &Range) -> Result<Page, StoreError> {
        self.call("kv/range", range).await
    }

    /// Reads from one snapshot, as long as there are no more than [`KEYS_A_REQUEST`] ranges.
    pub async fn ranges(&self, ranges: Vec<Range>) -> Result<Vec<Vec<Entry>>, StoreError> {
        let mut found = Vec::new();
        for some in ranges.chunks(KEYS_A_REQUEST) {
            found.extend(self.txn(Txn::of(some.iter().cloned().map(Op::Get).collect())).await?.found());
        }
        Ok(found)
    }

    /// The value of each key that is there.
    pub async fn values(&self, keys: Vec<String>) -> Result<Vec<Option<String>>, StoreError> {
        let found = self.ranges(keys.into_iter().map(Range::key).collect()).await?;
        Ok(found.into_iter().map(|mut entries| entries.pop().map(|entry| entry.value)).collect())
    }

    /// Reads a range of any size, page by page.
    pub async fn all(&self, range: Range) -> Result<Vec<Entry>, StoreError> {
        let (mut range, mut entries) = (range.limit(5 * KEYS_A_REQUEST), Vec::new());
        loop {
            let page = self.page(&range).await?;
            entries.extend(page.entries);
            match entries.last() {
                Some(last) if page.more => range = range.after_key(&last.key),
                _ => return Ok(entries),
            }
        }
    }

    pub async fn grant(&self, ttl: Duration) -> Result<i64, StoreError> {
        let seconds = ttl.as_secs().saturating_add(1).min(MAX_TTL);
        Ok(self.call::<Grant>("lease/grant", &json!({"TTL": seconds})).await?.lease)
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, request: &impl Serialize) -> Result<T, StoreError> {
        let body = Bytes::from(serde_json::to_vec(request)?);
        let (first, mut reasons) = (self.current.load(Ordering::Relaxed), Vec::new());
        for (place, endpoint) in self.endpoints.iter().enumerate().cycle().skip(first).take(self.endpoints.len()) {
            let suspicion = Suspicion(self, place);
            let outcome = match self.call_logged_in(endpoint, method, &body).await {
                Err(Fault::Endpoint(reason)) => {
                    reasons.push(format!("{endpoint}: {reason}"));
                    continue;
                }
                Err(Fault::TooLarge(reason)) => Err(StoreError::Refused(reason)),
                other => other.map_err(|fault| StoreError::Unavailable(format!("{endpoint}: {fault}"))),
            };
            std::mem::forget(suspicion);
            return outcome;
        }
        Err(StoreError::Unavailable(reasons.join("; ")))
    }

    async fn call_logged_in<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        method: &str,
        body: &Bytes,
    ) -> Result<T, Fault> {
        let token = self.token(endpoint, None).await?;
        match self.post(endpoint, method, body.clone(), token.as_ref()).await {
            Err(Fault::Token(_)) if token.is_some() => {
                let token = self.token(endpoint, token.as_ref()).await?;
                self.post(endpoint, method, body.clone(), token.as_ref()).await
            }
            other => other,
        }
    }

    /// Logs in if there is no token but the `stale` one. A login costs etcd a bcrypt, so many callers share one.
    async fn token(&self, endpoint: &str, stale: Option<&Secret>) -> Result<Option<Secret>, Fault> {
        #[derive(Deserialize)]
        struct Login {
            token: Secret,
        }
        let Some((name, password)) = &self.login else { return Ok(None) };
        let mut token = self.token.lock().await;
        if token.as_ref().is_none_or(|token| Some(token.expose()) == stale.map(Secret::expose)) {
            let body = json!({"name": name, "password": password.expose()}).to_string().into();
            *token = Some(self.post::<Login>(endpoint, "auth/authenticate", body, None).await?.token);
        }
        Ok(token.clone())
    }

    async fn post<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        method: &str,
        body: Bytes,
        token: Option<&Secret>,
    ) -> Result<T, Fault> {
        // A member that is cut off from the others then says so at once.
        let mut request = self.http.post(format!("{endpoint}/v3/{method}")).header("Grpc-Metadata-Hasleader", "true");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token.expose());
        }
        let unreachable = |error: reqwest::Error| Fault::Endpoint(root_cause(&error));
        let response = request.body(body).send().await.map_err(unreachable)?;
        let (status, reply) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if !status.is_success() {
            return Err(fault_of(status, &reply));
        }
        serde_json::from_slice(&reply).map_err(|error| Fault::Endpoint(format!("not an answer of etcd's: {error}")))
    }
}

fn fault_of(status: reqwest::StatusCode, reply: &[u8]) -> Fault {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let Ok(Refusal { message }) = serde_json::from_slice(reply) else {
        let start: String = String::from_utf8_lossy(reply).chars().take(200).collect();
        return Fault::Endpoint(format!("{status}: {}", start.trim()));
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["invalid auth token", "revision of auth store is old", "revision in header is old", "user name is empty"])
    {
        Fault::Token(message)
    } else if says(&["request is too large", "too many operations", "larger than max"]) {
        Fault::TooLarge(message)
    } else if status.is_server_error() || status == reqwest::StatusCode::REQUEST_TIMEOUT {
        Fault::Endpoint(message)
    } else {
        Fault::Cluster(message)
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
