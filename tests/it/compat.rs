//! salt-api's routes.

mod access;
mod check;
mod clients;
mod differential;
mod faults;
mod rights;
mod settings;

use std::ffi::OsStr;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Client, Gateway, Salt, gateway::ADMIN_PASSWORD};

fn credentials(user: &str) -> Value {
    json!({"username": user, "password": format!("{user}-pw"), "eauth": "file"})
}

fn local_admin() -> Value {
    json!({"username": "admin", "password": ADMIN_PASSWORD, "eauth": "local"})
}

/// Two maps as one.
fn with(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

/// A client logged in through `/login`.
async fn log_in(gateway: &Gateway, credentials: Value) -> Client {
    let login = gateway.client().post("/login", credentials).await.expect(200);
    gateway.client().with_token(login["return"][0]["token"].as_str().unwrap())
}

/// The result of one chunk.
async fn run(client: &Client, chunk: Value) -> Value {
    client.post("/", json!([chunk])).await.expect(200)["return"][0].take()
}

async fn start(client: &Client, chunk: Value) -> String {
    run(client, chunk).await["jid"].as_str().unwrap().to_owned()
}

async fn on_shared_master() -> Gateway {
    Gateway::builder().salt(Salt::shared()).start().await
}

/// A copy of the shared master's config, with these settings in the place of its own.
struct Config(TempDir);

impl Config {
    fn new(settings: Value) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::copy(Salt::shared().config_dir().join("master"), folder.path().join("master")).unwrap();
        std::fs::create_dir(folder.path().join("master.d")).unwrap();
        std::fs::write(folder.path().join("master.d/api.conf"), settings.to_string()).unwrap();
        Self(folder)
    }
}

impl AsRef<OsStr> for Config {
    fn as_ref(&self) -> &OsStr {
        self.0.path().as_os_str()
    }
}
