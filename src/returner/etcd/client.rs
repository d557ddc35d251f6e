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
use crate::{
    config::ConfigError,
    model::Secret,
    returner::{
        StoreError,
        large_reads::{Budget, parse},
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Shorter than a caller's timeout. If all pooled connections hang, a retry then gets a new one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest lease that etcd grants.
const MAX_TTL: u64 = 9_000_000_000;
const KEYS_PER_REQUEST: usize = 1_000;
/// etcd limits a reply by its keys, not by its bytes. So a read starts with this many, and sees how large they are.
pub const FIRST_PAGE: usize = 4;
const PAGE_BYTES: usize = 1 << 20;

pub struct Client {
    http: reqwest::Client,
    endpoints: Vec<String>,
    /// The endpoint to try first.
    current: AtomicUsize,
    login: Option<(String, Secret)>,
    token: Mutex<Option<Secret>>,
}

#[derive(Debug, thiserror::Error)]
enum CallError {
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

/// Switches to the next endpoint when dropped, so also when a caller gives up on a frozen one. An answer disarms it.
struct Failover<'a> {
    client: &'a Client,
    endpoint: usize,
}

impl Drop for Failover<'_> {
    fn drop(&mut self) {
        let Self { client, endpoint } = *self;
        let next = (endpoint + 1) % client.endpoints.len();
        // Someone else may have moved on already.
        let _ = client.current.compare_exchange(endpoint, next, Ordering::Relaxed, Ordering::Relaxed);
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
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if let Some(ca) = &address.ca {
            let roots = Certificate::from_pem_bundle(&read("ca", ca).await?).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or_else(|| bad("ca holds no certificate in PEM"))?);
        } else if !address.tls {
            // Otherwise reqwest looks for the system's certificates, which a container may lack.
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

    /// Reads from one snapshot, as long as there are no more than [`KEYS_PER_REQUEST`] ranges.
    pub async fn ranges(&self, ranges: Vec<Range>) -> Result<Vec<Vec<Entry>>, StoreError> {
        let mut found = Vec::new();
        for some in ranges.chunks(KEYS_PER_REQUEST) {
            found.extend(self.txn(Txn::of(some.iter().cloned().map(Op::Get).collect())).await?.found());
        }
        Ok(found)
    }

    /// The value of each key that is there, page by page.
    pub async fn values(&self, keys: Vec<String>, budget: &Budget) -> Result<Vec<Option<String>>, StoreError> {
        let mut keys = keys.into_iter();
        let mut values = Vec::new();
        let mut page_size = FIRST_PAGE;
        while keys.len() > 0 {
            let found = self.ranges(keys.by_ref().take(page_size).map(Range::key).collect()).await?;
            page_size = next_page_size(found.iter().flatten(), budget)?;
            values.extend(found.into_iter().map(|mut entries| entries.pop().map(|entry| entry.value)));
        }
        Ok(values)
    }

    /// Reads a range of any size, page by page.
    pub async fn all(&self, range: Range, budget: &Budget) -> Result<Vec<Entry>, StoreError> {
        let mut range = range.limit(FIRST_PAGE);
        let mut entries = Vec::new();
        loop {
            let page = self.page(&range).await?;
            let page_size = next_page_size(page.entries.iter(), budget)?;
            entries.extend(page.entries);
            match entries.last() {
                Some(last) if page.more => range = range.after_key(&last.key).limit(page_size),
                _ => return Ok(entries),
            }
        }
    }

    pub async fn grant(&self, ttl: Duration) -> Result<i64, StoreError> {
        let seconds = ttl.as_secs().saturating_add(1).min(MAX_TTL);
        Ok(self.call::<Grant>("lease/grant", &json!({"TTL": seconds})).await?.lease)
    }

    async fn call<T: DeserializeOwned + Send + 'static>(
        &self,
        method: &str,
        request: &impl Serialize,
    ) -> Result<T, StoreError> {
        let body = Bytes::from(serde_json::to_vec(request)?);
        let first = self.current.load(Ordering::Relaxed);
        let mut reasons = Vec::new();
        for (place, endpoint) in self.endpoints.iter().enumerate().cycle().skip(first).take(self.endpoints.len()) {
            let failover = Failover { client: self, endpoint: place };
            let outcome = match self.call_logged_in(endpoint, method, &body).await {
                Err(CallError::Endpoint(reason)) => {
                    reasons.push(format!("{endpoint}: {reason}"));
                    continue;
                }
                Err(CallError::TooLarge(reason)) => Err(StoreError::Refused(reason)),
                other => other.map_err(|error| StoreError::Unavailable(format!("{endpoint}: {error}"))),
            };
            std::mem::forget(failover);
            return outcome;
        }
        Err(StoreError::Unavailable(reasons.join("; ")))
    }

    async fn call_logged_in<T: DeserializeOwned + Send + 'static>(
        &self,
        endpoint: &str,
        method: &str,
        body: &Bytes,
    ) -> Result<T, CallError> {
        let token = self.token(endpoint, None).await?;
        match self.post(endpoint, method, body.clone(), token.as_ref()).await {
            Err(CallError::Token(_)) if token.is_some() => {
                let token = self.token(endpoint, token.as_ref()).await?;
                self.post(endpoint, method, body.clone(), token.as_ref()).await
            }
            other => other,
        }
    }

    /// Logs in if there is no token but the `stale` one. A login costs etcd a bcrypt, so many callers share one.
    async fn token(&self, endpoint: &str, stale: Option<&Secret>) -> Result<Option<Secret>, CallError> {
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

    async fn post<T: DeserializeOwned + Send + 'static>(
        &self,
        endpoint: &str,
        method: &str,
        body: Bytes,
        token: Option<&Secret>,
    ) -> Result<T, CallError> {
        // A member that is cut off from the others then says so at once.
        let mut request = self.http.post(format!("{endpoint}/v3/{method}")).header("Grpc-Metadata-Hasleader", "true");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token.expose());
        }
        let unreachable = |error: reqwest::Error| CallError::Endpoint(root_cause(&error));
        let response = request.body(body).send().await.map_err(unreachable)?;
        let status = response.status();
        let reply = response.bytes().await.map_err(unreachable)?;
        if !status.is_success() {
            return Err(error_of(status, &reply));
        }
        let parsed = parse(reply.len(), move || Ok(serde_json::from_slice(&reply)?)).await;
        parsed.map_err(|error| CallError::Endpoint(format!("not an answer of etcd's: {}", error.reason())))
    }
}

/// Charges a page to the budget, and tells how many entries of that size make the next.
fn next_page_size<'a>(page: impl Iterator<Item = &'a Entry>, budget: &Budget) -> Result<usize, StoreError> {
    let (count, bytes) = page.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.value.len()));
    budget.spend(bytes)?;
    Ok((count * PAGE_BYTES / bytes.max(1)).clamp(FIRST_PAGE, 5 * KEYS_PER_REQUEST))
}

fn error_of(status: reqwest::StatusCode, reply: &[u8]) -> CallError {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let Ok(Refusal { message }) = serde_json::from_slice(reply) else {
        let start: String = String::from_utf8_lossy(reply).chars().take(200).collect();
        return CallError::Endpoint(format!("{status}: {}", start.trim()));
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["invalid auth token", "revision of auth store is old", "revision in header is old", "user name is empty"])
    {
        CallError::Token(message)
    } else if says(&["request is too large", "too many operations", "larger than max"]) {
        CallError::TooLarge(message)
    } else if status.is_server_error() || status == reqwest::StatusCode::REQUEST_TIMEOUT {
        CallError::Endpoint(message)
    } else {
        CallError::Cluster(message)
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
