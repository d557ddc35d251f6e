use reqwest::{Method, RequestBuilder};

use super::connection::Connection;
use crate::api::jobs::JobQuery;

/// Asks for a job without its results.
pub fn outline_request(gateway: &Connection, jid: &str) -> RequestBuilder {
    gateway.request(Method::GET, &["jobs", jid]).query(&JobQuery { wait: None, results: Some(false) })
}
