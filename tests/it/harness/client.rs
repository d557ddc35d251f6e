//! A terse HTTP client, and ways to wait for things.

use std::time::{Duration, Instant};

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

/// How long anything may take on a heavily loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const POLL: Duration = Duration::from_millis(25);

/// What a probe of [`eventually`] gives: `true` or `Some(found)` ends the wait.
pub trait Outcome {
    type Found;

    fn found(self) -> Option<Self::Found>;
}

impl Outcome for bool {
    type Found = ();

    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Found = T;

    fn found(self) -> Option<T> {
        self
    }
}

/// Repeats `probe` until it holds.
pub async fn eventually<F>(what: &str, mut probe: impl FnMut() -> F) -> <F::Output as Outcome>::Found
where
    F: Future<Output: Outcome>,
{
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await.found() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep((started.elapsed() / 10).clamp(POLL, POLL * 20)).await;
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
}

impl Client {
    pub fn new(url: &str) -> Self {
        Self::trusting(url, [])
    }

    /// For HTTPS, with these as the only authorities.
    pub fn trusting(url: &str, authorities: impl IntoIterator<Item = reqwest::Certificate>) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only(authorities)
            .read_timeout(PATIENCE)
            // A test that blocks on a Salt command would not see the server close an idle connection, after ten seconds.
            .pool_idle_timeout(Duration::from_secs(3))
            .build()
            .unwrap();
        Self { http, url: url.to_owned(), token: None }
    }

    /// A copy that sends this bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// A copy, with the same token, for another server.
    pub fn at(&self, url: &str) -> Self {
        Self { url: url.to_owned(), ..self.clone() }
    }

    pub fn token(&self) -> &str {
        self.token.as_deref().expect("the client is logged in")
    }

    /// A copy that is logged in through `/v1/login`.
    pub async fn login(&self, username: &str, password: &str, eauth: &str) -> Self {
        let login = json!({"username": username, "password": password, "eauth": eauth});
        let session = self.post("/v1/login", login).await.expect(200);
        self.with_token(session["token"].as_str().unwrap())
    }

    /// A request to shape further, and then hand to [`Reply::to`] or [`Events::open`].
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request("GET", path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request("POST", path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request("PUT", path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request("DELETE", path)).await
    }

    pub async fn events(&self, path: &str) -> Events {
        Events::open(self.request("GET", path)).await
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null when the body is not JSON.
    pub json: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::read(request.send().await.expect("the server answers")).await
    }

    pub async fn read(response: Response) -> Self {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await.expect("the whole body arrives");
        let json = serde_json::from_str(&text).unwrap_or_default();
        Self { status, headers, text, json }
    }

    /// Asserts the status, and gives the JSON.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "the body was: {}", self.text);
        self.json
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// One server-sent event.
#[derive(Debug, Clone)]
pub struct Event {
    pub id: String,
    /// The `data:` field.
    pub json: Value,
}

impl Event {
    pub fn tag(&self) -> &str {
        self.json["tag"].as_str().unwrap_or_default()
    }

    pub fn data(&self) -> &Value {
        &self.json["data"]
    }
}

/// An open SSE stream.
pub struct Events {
    stream: BoxStream<'static, Event>,
    /// Every event read so far, matched or not.
    pub seen: Vec<Event>,
}

impl Events {
    /// Returns once the server has answered 200.
    pub async fn open(request: RequestBuilder) -> Self {
        let response = request.header("accept", "text/event-stream").send().await.unwrap();
        if response.status() != 200 {
            panic!("no stream: {:?}", Reply::read(response).await);
        }
        // A broken connection ends the stream, as it does for a browser.
        let frames = response.bytes_stream().eventsource().scan((), |(), frame| std::future::ready(frame.ok()));
        let stream = frames.map(|frame| Event {
            json: serde_json::from_str(&frame.data).unwrap_or(Value::String(frame.data)),
            id: frame.id,
        });
        Self { stream: stream.fuse().boxed(), seen: Vec::new() }
    }

    /// The next event, or `None` when the stream has ended.
    pub async fn next(&mut self) -> Option<Event> {
        let next = tokio::time::timeout(PATIENCE, self.stream.next()).await;
        let event = next.unwrap_or_else(|_| panic!("no event came after {:?}", self.last_tags()))?;
        self.seen.push(event.clone());
        Some(event)
    }

    pub async fn next_matching(&mut self, mut wanted: impl FnMut(&Event) -> bool) -> Event {
        let started = Instant::now();
        while started.elapsed() < PATIENCE
            && let Some(event) = self.next().await
        {
            if wanted(&event) {
                return event;
            }
        }
        panic!("the event did not come; the last were {:?}", self.last_tags());
    }

    pub async fn next_tagged(&mut self, tag: &str) -> Event {
        self.next_matching(|event| event.tag() == tag).await
    }

    /// Reads until the server ends the stream, and gives all that it carried.
    pub async fn until_end(mut self) -> Vec<Event> {
        while self.next().await.is_some() {}
        self.seen
    }

    fn last_tags(&self) -> Vec<&str> {
        self.seen[self.seen.len().saturating_sub(20)..].iter().map(Event::tag).collect()
    }
}
