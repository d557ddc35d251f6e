//! Bearer tokens of a real OpenID Connect provider.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::with_claim;
use crate::{
    access::accounts::{code, ends_as, run_stack, until_refused},
    harness::{Client, Gateway, Process, Reply, eventually, free_port, gateway::Builder, services::program},
};

const AUDIENCE: &str = "urn:saltgate";

/// `tests/oidc/provider.js`, which describes its keys and clients.
pub struct Provider {
    /// Where it sends a browser back to.
    pub redirect: String,
    port: u16,
    folder: TempDir,
    process: Option<Process>,
}

impl Provider {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(
            folder.path().join("acl"),
            "operators%:\n  - minion1: [test.*]\nauditors%: ['@jobs']\nann: ['@jobs']\nadmins%: [{'@saltgate': [admin, audit]}]\n",
        )
        .unwrap();
        Self { redirect: "http://127.0.0.1/unused".into(), port: free_port(), folder, process: None }
    }

    pub fn issuer(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn gateway(&self) -> Builder {
        let builder = Gateway::builder().embedded(2).flag("--oidc-issuer", self.issuer());
        let builder = builder.flag("--oidc-audience", AUDIENCE).flag("--oidc-groups-claim", "access.groups");
        builder.flag("--oidc-acl", self.folder.path().join("acl"))
    }

    pub async fn start(&mut self, keys: &[&str]) {
        self.process = None;
        let mut command = Command::new(program("node"));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oidc/provider.js")).arg(self.port.to_string());
        command.env("REDIRECT_URI", &self.redirect);
        let process = self.process.insert(Process::spawn(command.arg(self.folder.path().join("keys")).args(keys)));
        process.printed("the issuer is ").await;
    }

    async fn token(&self, client: &str, audience: &str) -> String {
        self.token_with(client, audience, json!({}), json!({})).await
    }

    async fn token_with(&self, client: &str, audience: &str, header: Value, claims: Value) -> String {
        let request = Client::new(&self.issuer()).request("POST", "/token");
        let request = request.basic_auth(client, Some(format!("{client}-secret")));
        let form = json!({
            "grant_type": "client_credentials", "resource": audience,
            "header": header.to_string(), "claims": claims.to_string(),
        });
        let reply = Reply::to(request.form(&form)).await;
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
async fn only_a_credential_for_this_client_with_a_verified_address_is_taken() {
    let mut provider = Provider::new();
    provider.start(&["ES512:one"]).await;
    let builder = provider.gateway().flag("--oidc-user-claim", "email").flag("--oidc-trusted-clients", "cli,portal");
    let gateway = builder.start().await;
    let both = [AUDIENCE, "urn:other"];
    let logout = json!({"http://schemas.openid.net/event/backchannel-logout": {}});
    for (kind, mut claims, status) in [
        ("at+jwt", json!({}), 200),
        ("JWT", json!({"email_verified": true}), 200),
        ("JWT", json!({"email_verified": "true"}), 200),
        ("JWT", json!({"email_verified": false}), 401),
        ("JWT", json!({"email_verified": "false"}), 401),
        ("JWT", json!({"email_verified": 0}), 401),
        ("logout+jwt", json!({}), 401),
        ("application/Logout+JWT", json!({}), 401),
        ("secevent+jwt", json!({}), 401),
        ("JWT", json!({"events": logout}), 401),
        ("JWT", json!({"azp": "other"}), 200),
        ("JWT", json!({"aud": both}), 200),
        ("JWT", json!({"aud": both, "azp": AUDIENCE}), 200),
        ("JWT", json!({"aud": both, "azp": "portal"}), 200),
        ("JWT", json!({"aud": both, "azp": "other"}), 401),
        ("JWT", json!({"aud": ["urn:other"], "azp": AUDIENCE}), 401),
        ("JWT", json!({"nbf": 1}), 200),
        ("JWT", json!({"nbf": 99_999_999_999_u64}), 401),
    ] {
        claims["email"] = "ops@example.com".into();
        let token = provider.token_with("ops", AUDIENCE, json!({"typ": kind}), claims.clone()).await;
        let reply = gateway.client().with_token(&token).get("/v1/me").await;
        assert_eq!(reply.status, status, "{kind} {claims}: {}", reply.text);
        let altered = with_claim(&token, 1, "email", json!("ann"));
        gateway.client().with_token(&altered).get("/v1/me").await.expect(401);
    }
}

#[tokio::test]
async fn a_stack_goes_by_its_owners_newest_login_until_that_expires() {
    let mut provider = Provider::new();
    provider.start(&["ES256:one"]).await;
    let mut gateway = provider.gateway().start().await;
    let admin = gateway.admin().await;
    let anyone = gateway.client();
    let log_in = async |claims| anyone.with_token(&provider.token_with("ops", AUDIENCE, json!({}), claims).await);
    let open = async |tag| admin.post("/v1/events", json!({"tag": tag, "data": {}})).await.expect(202);
    let ping = json!({"tgt": "minion1", "fun": "test.ping"});
    let after = |tag| json!({"gate": {"create": {"wait_for": tag}}, "ping": {"depends_on": ["gate"], "create": ping}});
    let undoable = json!({"ping": {"create": ping, "delete": ping}});

    // ann has `@jobs` by name, and first the group `operators` too.
    let member = log_in(json!({"sub": "ann"})).await;
    run_stack(&member, "later", after("first")).await;
    run_stack(&member, "done", undoable.clone()).await;
    ends_as(&admin, "done", "CREATE_COMPLETE").await;
    let demoted = log_in(json!({"sub": "ann", "access": {}})).await;
    demoted.delete("/v1/stacks/done").await.expect(202);
    assert!(ends_as(&admin, "done", "DELETE_FAILED").await.contains("may not run test.ping"));
    gateway.restart().await;
    open("first").await;
    assert!(ends_as(&admin, "later", "CREATE_FAILED").await.contains("may not run test.ping"));
    for caller in [&demoted, &admin] {
        caller.post("/v1/stacks/later/retry", json!({})).await.expect(202);
        assert!(ends_as(&admin, "later", "CREATE_FAILED").await.contains("may not run test.ping"));
    }

    // ops has nothing but the group.
    let now = jiff::Timestamp::now().as_second();
    let earlier = log_in(json!({"iat": now - 60})).await;
    run_stack(&earlier, "lapsing", after("second")).await;
    run_stack(&earlier, "left", undoable).await;
    ends_as(&admin, "left", "CREATE_COMPLETE").await;
    let brief = json!({"iat": now - 40, "exp": now + 1, "access": {"groups": ["operators", "auditors"]}});
    until_refused(&log_in(brief).await).await;
    open("second").await;
    let reason = ends_as(&admin, "lapsing", "CREATE_FAILED").await;
    assert!(reason.contains("present groups and permissions are not known"), "{reason}");
    admin.delete("/v1/stacks/left").await.expect(202);
    ends_as(&admin, "left", "DELETE_COMPLETE").await;
    log_in(json!({})).await.post("/v1/stacks/lapsing/retry", json!({})).await.expect(202);
    ends_as(&admin, "lapsing", "CREATE_COMPLETE").await;
}

#[tokio::test]
async fn an_action_outlasts_its_savers_login() {
    let mut provider = Provider::new();
    provider.start(&["ES256:one"]).await;
    let gateway = provider.gateway().start().await;
    let admin = gateway.admin().await;
    let now = jiff::Timestamp::now().as_second();
    let log_in = async |mut claims: Value| {
        claims["access"] = json!({"groups": ["operators", "admins"]});
        admin.with_token(&provider.token_with("ops", AUDIENCE, json!({}), claims).await)
    };
    let action = json!({"call": {"tgt": "minion1", "fun": "test.ping"}});
    log_in(json!({"iat": now - 60})).await.put("/v1/actions/ping", action).await.expect(201);
    until_refused(&log_in(json!({"iat": now - 40, "exp": now + 1})).await).await;
    assert_eq!(admin.post("/v1/actions/ping/run", json!({})).await.expect(200)["status"], "succeeded");
}

#[tokio::test]
async fn the_providers_keys_are_followed_through_a_rotation_and_an_outage() {
    let mut provider = Provider::new();
    let gateway = provider.gateway().start().await;
    provider.start(&["RS256:one"]).await;
    let first = provider.user(&gateway, "ops").await;
    let unseen = provider.user(&gateway, "ops").await;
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
