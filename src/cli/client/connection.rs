//! Finds the gateway and the token, sends requests, and turns problems into failures.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Once,
    time::Duration,
};

use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder, Response};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use std::io::IsTerminal;
use tokio::io::AsyncBufReadExt;
use url::Url;

use super::{exit::NO_ANSWER, input::bad_file, output::printable, received::Received, saved_session::SavedSession};
use crate::{
    api::{page::Page, problem::ProblemDocument},
    cli::Failure,
    config::is_loopback,
    model::{
        Map,
        big_integers::{self, Syntax},
    },
};

#[derive(clap::Args, Debug)]
pub struct Options {
    /// The gateway [default: that of the last login, else http://127.0.0.1:8000]
    #[arg(long, env = "SALTGATE_URL", value_name = "URL", global = true)]
    pub url: Option<Url>,

    /// Trust this certificate authority, in PEM, beside the system's
    #[arg(long, env = "SALTGATE_CA_CERT", value_name = "FILE", global = true)]
    pub ca_cert: Option<PathBuf>,

    /// Print the gateway's JSON, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

/// Big integers are marked, and `print` writes them as numbers again.
pub fn parse<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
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
        let saved = SavedSession::load();
        let url = match &options.url {
            Some(url) => url.clone(),
            None => saved.as_ref().map_or("http://127.0.0.1:8000", |saved| &saved.url).parse()?,
        };
        if !["http", "https"].contains(&url.scheme()) {
            return Err(Failure::usage(format!("--url must begin with http:// or https://, which {url} does not")));
        }
        // A token goes only to the gateway that gave it.
        let saved = saved.filter(|saved| saved.url == url.as_str()).unwrap_or_default();
        let ca_cert = options.ca_cert.clone().or(saved.ca_cert);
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
        let token = std::env::var("SALTGATE_TOKEN").ok().filter(|token| !token.is_empty()).or(saved.token);
        Ok(Self { http: http.build()?, url, ca_cert, token })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub fn save(&self, token: Option<String>) -> Result<(), Failure> {
        let ca_cert = self.ca_cert.as_ref().map(std::path::absolute).transpose()?;
        SavedSession { url: self.url.to_string(), ca_cert, token }.save()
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

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn query<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, Failure> {
        self.send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Failure> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    /// As [`Self::post`], for a body that is from `file`. A fault that the gateway finds in it names the file.
    pub async fn post_file<T: DeserializeOwned>(&self, path: &[&str], body: &Map, file: &Path) -> Result<T, Failure> {
        let request = self.request(Method::POST, path).json(body);
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let is_faulty = [400, 413, 422].contains(&response.status().as_u16());
        let response = self.check(response).await.map_err(|why| if is_faulty { bad_file(file, why) } else { why })?;
        self.read(&response.text().await.map_err(|error| self.unreachable(&error))?)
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

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Failure> {
        self.read(&self.text(request).await?)
    }

    /// For a request whose reply tells no more than that it has worked.
    pub async fn execute(&self, request: RequestBuilder) -> Result<(), Failure> {
        let body = self.text(request).await?;
        if body.is_empty() { Ok(()) } else { self.read::<IgnoredAny>(&body).map(drop) }
    }

    pub fn read<T: DeserializeOwned>(&self, body: &str) -> Result<T, Failure> {
        parse(body).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: serde_json::Error) -> Failure {
        if !error.is_data() {
            return Failure::usage(format!("{} does not answer as saltgate does", self.url));
        }
        // The request has worked, so the status must not say that it was refused.
        let why = printable(&error.to_string());
        Failure::new(format!(
            "cannot read the reply of {}: {why}; use the saltgate of the gateway's own version",
            self.url
        ))
        .with_status(NO_ANSWER)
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

    /// As [`Self::print`], for CSV. What a minion wrote must not reach a terminal as a command.
    pub async fn print_table(&self, request: RequestBuilder) -> Result<(), Failure> {
        if !std::io::stdout().is_terminal() {
            return self.print(request).await;
        }
        let chunks = self.respond(request).await?.bytes_stream().map_err(std::io::Error::other);
        let mut lines = tokio_util::io::StreamReader::new(chunks).lines();
        while let Some(line) = lines.next_line().await? {
            super::output::print(&super::output::printable(&line));
        }
        Ok(())
    }

    /// Hands each page of a list to `take`, one after the other.
    pub async fn each_page<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
        mut take: impl FnMut(Vec<T>),
    ) -> Result<(), Failure> {
        let mut cursor = None::<String>;
        loop {
            let page: Page<T> = self.send(request().query(&[("cursor", &cursor)])).await?;
            take(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// The last page of a list, with the items of all pages.
    pub async fn all_pages<P: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Received<P>, Failure> {
        #[derive(Serialize, Deserialize)]
        struct AnyPage {
            #[serde(flatten)]
            page: Page<Value>,
            #[serde(flatten)]
            other_fields: Map,
        }
        let mut all: AnyPage = self.send(request()).await?;
        while let Some(cursor) = all.page.next {
            let mut items = all.page.items;
            all = self.send(request().query(&[("cursor", cursor)])).await?;
            items.append(&mut all.page.items);
            all.page.items = items;
        }
        serde_json::to_value(all).and_then(Received::read).map_err(|error| self.unreadable(error))
    }

    /// `None` if there is nothing at the path.
    pub async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>, Failure> {
        let response = self.request(Method::GET, path).send().await.map_err(|error| self.unreachable(&error))?;
        if response.status() == 404 {
            return Ok(None);
        }
        let body = self.check(response).await?.text().await.map_err(|error| self.unreachable(&error))?;
        self.read(&body).map(Some)
    }

    pub async fn respond(&self, request: RequestBuilder) -> Result<Response, Failure> {
        self.check(request.send().await.map_err(|error| self.unreachable(&error))?).await
    }

    async fn check(&self, response: Response) -> Result<Response, Failure> {
        static TOLD: Once = Once::new();
        if response.headers().contains_key(crate::api::WORK_HELD) {
            TOLD.call_once(|| {
                note!("The database was restored, and its unfinished work is held: see saltgate restore.")
            });
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = match response.json::<ProblemDocument>().await {
            Ok(problem) => describe(&problem),
            // A proxy's own error page, for example.
            Err(_) => format!("{} answered {status}", self.url),
        };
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
}

fn describe(problem: &ProblemDocument) -> String {
    let mut message = match problem.code.as_str() {
        "token_missing" => "you are not logged in".to_owned(),
        _ => printable(&problem.detail),
    };
    if problem.status == 401 && !["invalid_credentials", "sign_on_failed"].contains(&problem.code.as_str()) {
        message += "; run `saltgate login`, or set SALTGATE_TOKEN";
    }
    // A single fault is in the detail already.
    if problem.errors.len() > 1 {
        for fault in &problem.errors {
            message += &format!("\n  {}: {}", printable(&fault.path), printable(&fault.detail));
        }
    }
    message
}
