//! Finds the gateway and the token, sends requests, and turns problems into failures.

use std::{
    collections::HashSet,
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    time::{Duration, Instant},
};

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Failure, output::printable};
use crate::{
    config::is_loopback,
    model::big_integers::{self, Syntax},
};

/// The exit status when the gateway cannot be reached, or cannot say how a call went.
const NO_ANSWER: u8 = 3;
/// How long a stream that broke is tried again, as over a restart.
const RECONNECT_FOR: Duration = Duration::from_secs(60);

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The gateway [default: that of the last login, else http://127.0.0.1:8000]
    #[arg(long, env = "SALTGATE_URL", value_name = "URL", global = true)]
    pub url: Option<Url>,

    /// Trust this certificate authority, in PEM, beside the system's
    #[arg(long, env = "SALTGATE_CA_CERT", value_name = "FILE", global = true)]
    pub ca_cert: Option<PathBuf>,

    /// Print the gateway's JSON, and nothing else
    #[arg(long, global = true)]
    pub json: bool,
}

/// What `login` leaves for the other commands.
#[derive(Serialize, Deserialize)]
struct Session {
    url: String,
    ca_cert: Option<PathBuf>,
    token: Option<String>,
}

fn session_file() -> Option<PathBuf> {
    let from = |variable| std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(from("XDG_CONFIG_HOME").or_else(|| Some(from("HOME")?.join(".config")))?.join("saltgate/session.json"))
}

/// Big integers are marked, and `print` writes them as numbers again.
fn parse(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&big_integers::mark(json, Syntax::Json))
}

pub struct Connection {
    http: reqwest::Client,
    url: Url,
    ca_cert: Option<PathBuf>,
    token: Option<String>,
}

impl Connection {
    pub fn new(options: &Options) -> Result<Self, Failure> {
        let saved = session_file().and_then(|path| serde_json::from_slice::<Session>(&fs::read(path).ok()?).ok());
        let url = match &options.url {
            Some(url) => url.clone(),
            None => saved.as_ref().map_or("http://127.0.0.1:8000", |saved| &saved.url).parse()?,
        };
        if !["http", "https"].contains(&url.scheme()) {
            return Err(Failure::usage(format!("--url must begin with http:// or https://, which {url} does not")));
        }
        // A token goes only to the gateway that gave it.
        let (saved_ca, saved_token) =
            saved.filter(|saved| saved.url == url.as_str()).map(|saved| (saved.ca_cert, saved.token)).unzip();
        let ca_cert = options.ca_cert.clone().or(saved_ca.flatten());
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(120));
        // A proxy cannot reach this host's loopback, and would be sent the password or the token.
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        if let Some(path) = &ca_cert {
            let pem =
                fs::read(path).map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
            http = http.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        let token = std::env::var("SALTGATE_TOKEN").ok().filter(|token| !token.is_empty()).or(saved_token.flatten());
        Ok(Self { http: http.build()?, url, ca_cert, token })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub fn save(&self, token: Option<String>) -> Result<(), Failure> {
        let path = session_file()
            .ok_or_else(|| Failure::usage("set HOME or XDG_CONFIG_HOME, so that the token can be kept"))?;
        let ca_cert = self.ca_cert.as_ref().map(std::path::absolute).transpose()?;
        let json = serde_json::to_vec(&Session { url: self.url.to_string(), ca_cert, token })?;
        let folder =
            path.parent().map_or(Ok(()), |folder| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder));
        folder
            .and_then(|()| {
                fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?.write_all(&json)
            })
            .map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    }

    /// `path` is what follows `/v1`, a segment at a time.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn get(&self, path: &[&str]) -> Result<Value, Failure> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &[&str], body: &Value) -> Result<Value, Failure> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn text(&self, request: RequestBuilder) -> Result<String, Failure> {
        self.respond(request).await?.text().await.map_err(|error| self.unreachable(&error))
    }

    /// The `ETag` comes first, without its quotes.
    pub async fn text_with_etag(&self, request: RequestBuilder) -> Result<(String, String), Failure> {
        let response = self.respond(request).await?;
        let tag = response.headers().get(reqwest::header::ETAG).and_then(|tag| tag.to_str().ok()).unwrap_or_default();
        let tag = tag.trim_start_matches("W/").trim_matches('"').to_owned();
        Ok((tag, response.text().await.map_err(|error| self.unreachable(&error))?))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Value, Failure> {
        let body = self.text(request).await?;
        if body.is_empty() {
            return Ok(Value::Null);
        }
        parse(&body).map_err(|_| Failure::usage(format!("{} does not answer as saltgate does", self.url)))
    }

    /// Prints a reply as it arrives, so that its size does not matter.
    pub async fn print(&self, request: RequestBuilder) -> Result<(), Failure> {
        let mut response = self.respond(request).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            if !crate::cli::stdio::write(&chunk) {
                break;
            }
        }
        Ok(())
    }

    /// Hands over the items of each page of a list, and gives the last page.
    pub async fn each_page(
        &self,
        request: impl Fn() -> RequestBuilder,
        mut take: impl FnMut(Vec<Value>),
    ) -> Result<Value, Failure> {
        let mut cursor = None::<String>;
        loop {
            let mut page = self.send(request().query(&[("cursor", &cursor)])).await?;
            take(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            cursor = page["next"].as_str().map(str::to_owned);
            if cursor.is_none() {
                return Ok(page);
            }
        }
    }

    pub async fn all_items(&self, path: &[&str]) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::new();
        self.each_page(|| self.request(Method::GET, path), |items| all.extend(items)).await?;
        Ok(all)
    }

    /// `None` if there is nothing at the path.
    pub async fn find(&self, path: &[&str]) -> Result<Option<Value>, Failure> {
        let response = self.request(Method::GET, path).send().await.map_err(|error| self.unreachable(&error))?;
        if response.status() == 404 {
            return Ok(None);
        }
        Ok(Some(self.check(response).await?.json().await.map_err(|error| self.unreachable(&error))?))
    }

    async fn respond(&self, request: RequestBuilder) -> Result<Response, Failure> {
        self.check(request.send().await.map_err(|error| self.unreachable(&error))?).await
    }

    async fn check(&self, response: Response) -> Result<Response, Failure> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: Value = response.json().await.unwrap_or_default();
        let mut message = match problem["code"].as_str() {
            Some("token_missing") => "you are not logged in".to_owned(),
            _ => problem["detail"].as_str().map_or_else(|| format!("{} answered {status}", self.url), printable),
        };
        if status == 401 && problem["code"] != "invalid_credentials" && problem["code"] != "sign_on_failed" {
            message += "; run `saltgate login`, or set SALTGATE_TOKEN";
        }
        // The detail has the first fault already.
        for fault in problem["errors"].as_array().filter(|faults| faults.len() > 1).into_iter().flatten() {
            let field = |name: &str| printable(fault[name].as_str().unwrap_or_default());
            message += &format!("\n  {}: {}", field("path"), field("detail"));
        }
        Err(if status.is_server_error() {
            Failure::new(message).with_status(NO_ANSWER)
        } else {
            Failure::usage(message)
        })
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Failure {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Failure::new(format!("no answer from {}: {cause}", self.url)).with_status(NO_ANSWER)
    }

    /// Hands each event of `path/events` to `show`, once, until the job or stack at `path` is over, and gives that.
    /// A job comes without its results. It starts after the event of `last_id`, unless that is empty.
    pub async fn follow(
        &self,
        path: &[&str],
        mut last_id: String,
        mut show: impl FnMut(&str, &Value),
        is_over: impl Fn(&Value) -> bool,
    ) -> Result<Value, Failure> {
        let mut seen = HashSet::new();
        let mut answered = Instant::now();
        loop {
            let request = self.request(Method::GET, &[path, &["events"]].concat());
            let attempt = async {
                let response = self
                    .respond(request.header("accept", "text/event-stream").header("last-event-id", &last_id))
                    .await?;
                let mut frames = response.bytes_stream().eventsource();
                while let Some(Ok(frame)) = frames.next().await {
                    if let Ok(event) = parse(&frame.data)
                        && seen.insert(frame.id.clone())
                    {
                        show(event["tag"].as_str().unwrap_or_default(), &event["data"]);
                        last_id = frame.id;
                    }
                }
                answered = Instant::now();
                let outline = path.starts_with(&["jobs"]).then_some(false);
                self.send(self.request(Method::GET, path).query(&[("results", outline)])).await
            };
            match attempt.await {
                Ok(document) if is_over(&document) => return Ok(document),
                Err(failure) if failure.status() != NO_ANSWER || answered.elapsed() > RECONNECT_FOR => {
                    return Err(failure);
                }
                _ => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    }
}
