//! Bearer tokens of a real OpenID Connect provider.

use std::{fs, process::Command};

use serde_json::json;
use tempfile::TempDir;

use super::with_claim;
use crate::{
    access::accounts::{code, until_refused},
    harness::{Client, Gateway, Process, Reply, eventually, free_port, gateway::Builder, services::program},
};

const AUDIENCE: &str = "urn:saltgate";

/// `tests/oidc/provider.js`, which describes its keys and clients.
struct Provider {
    port: u16,
    folder: TempDir,
    process: Option<Process>,
}

impl Provider {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("acl"), "operators%:\n  - minion1: [test.*]\nann: ['@jobs']\n").unwrap();
        Self { port: free_port(), folder, process: None }
    }

    fn issuer(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn gateway(&self) -> Builder {
        let builder = Gateway::builder().embedded(2).flag("--oidc-issuer", self.issuer());
        let builder = builder.flag("--oidc-audience", AUDIENCE).flag("--oidc-groups-claim", "access.groups");
        builder.flag("--oidc-acl", self.folder.path().join("acl"))
    }

    async fn start(&mut self, keys: &[&str]) {
        self.process = None;
        let mut command = Command::new(program("node"));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oidc/provider.js")).arg(self.port.to_string());
        let process = self.process.insert(Process::spawn(command.arg(self.folder.path().join("keys")).args(keys)));
        process.printed("the issuer is ").await;
    }

    async fn token(&self, client: &str, audience: &str) -> String {
        let request = Client::new(&self.issuer()).request("POST", "/token");
        let request = request.basic_auth(client, Some(format!("{client}-secret")));
        let reply = Reply::to(request.form(&[("grant_type", "client_credentials"), ("resource", audience)])).await;
        reply.expect(200)["access_token"].as_str().unwrap().to_owned()
    }

    async fn user(&self, gateway: &Gateway, client: &str) -> Client {
        gateway.client().with_token(&self.token(client, AUDIENCE).await)
    }
}

#[tokio::test]
async fn an_oidc_token_needs_the_right_issuer_and_audience_and_gets_its_groups_permissions() {
    let mut provider = Provider::new();
    provider.start(&["RS256:one"]).await;
    let gateway = provider.gateway().start().await;
    let ops = provider.user(&gateway, "ops").await;
    let job = ops.post("/v1/local", json!({"tgt": "minion1", "fun": "test.ping"})).await.expect(200);
    ops.post("/v1/local", json!({"tgt": "minion2", "fun": "test.ping"})).await.expect(403);
    let me = ops.get("/v1/me").await.expect(200);
    assert_eq!((&me["user"], &me["eauth"], &job["user"]), (&json!("ops"), &json!("oidc"), &json!("ops")));
    assert_eq!(provider.user(&gateway, "ann").await.get("/v1/me").await.expect(200)["perms"], json!(["@jobs"]));
    assert_eq!(code(provider.user(&gateway, "stranger").await.get("/v1/me").await, 403), "no_permissions");
    assert_eq!(until_refused(&provider.user(&gateway, "brief").await).await, "token_expired");

    // Another issuer with the very same key, as two tenants of one service have.
    let mut tenant = Provider::new();
    fs::copy(provider.folder.path().join("keys"), tenant.folder.path().join("keys")).unwrap();
    tenant.start(&["RS256:one"]).await;
    for token in [
        tenant.token("ops", AUDIENCE).await,
        provider.token("ops", "urn:another-service").await,
        with_claim(ops.token(), 1, "sub", json!("ann")),
        with_claim(ops.token(), 0, "alg", json!("HS256")),
        with_claim(ops.token(), 0, "alg", json!("none")),
    ] {
        assert_eq!(code(ops.with_token(&token).get("/v1/me").await, 401), "token_invalid", "{token}");
    }

    ops.post("/v1/logout", json!({})).await.expect(204);
    assert_eq!(code(ops.get("/v1/me").await, 401), "token_revoked");
}

#[tokio::test]
async fn the_providers_keys_are_followed_through_a_rotation_and_an_outage() {
    let mut provider = Provider::new();
    let gateway = provider.gateway().start().await;
    provider.start(&["RS256:one"]).await;
    let (first, unseen) = (provider.user(&gateway, "ops").await, provider.user(&gateway, "ops").await);
    first.get("/v1/me").await.expect(200);
    let stream = first.events("/v1/events").await;

    provider.start(&["ES256:two", "RS256:one"]).await;
    let second = provider.user(&gateway, "ops").await;
    provider.process = None;
    unseen.get("/v1/me").await.expect(200);
    assert_eq!(code(second.get("/v1/me").await, 503), "provider_unavailable");
    provider.start(&["ES256:two", "RS256:one"]).await;
    for client in [&second, &first] {
        client.get("/v1/me").await.expect(200);
    }

    provider.start(&["ES256:three", "ES256:two"]).await;
    let third = provider.user(&gateway, "ops").await;
    eventually("the new key to work", || async { third.get("/v1/me").await.status == 200 }).await;
    second.get("/v1/me").await.expect(200);
    assert_eq!(code(first.get("/v1/me").await, 401), "token_invalid");
    stream.until_end().await;
}

#[tokio::test]
async fn oidc_settings_that_cannot_work_stop_the_start() {
    let provider = Provider::new();
    fs::write(provider.folder.path().join("acl"), "ann: ['(']").unwrap();
    let plain = Gateway::builder().flag("--oidc-issuer", "http://login.invalid").flag("--oidc-audience", AUDIENCE);
    for (builder, said) in [
        (Gateway::builder().flag("--oidc-issuer", provider.issuer()), "--oidc-audience"),
        (plain.flag("--oidc-acl", "unread"), "must be an https URL"),
        (provider.gateway(), "ann: the pattern \"(\""),
    ] {
        let (status, stderr) = builder.refused().await;
        assert!(status.code() == Some(2) && stderr.contains(said), "{status}: {stderr}");
    }
}
