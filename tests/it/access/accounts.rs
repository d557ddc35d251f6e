//! Users and keys for tests, made as an operator makes them.

use serde_json::{Value, json};

use crate::harness::{Client, Gateway, Reply, eventually};

/// The password of every user that [`add_user`] makes.
pub const PASSWORD: &str = "a local password";

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout.trim().to_owned()
    }
}

pub fn cli(gateway: &Gateway, args: &[&str]) -> Output {
    let output = gateway.command(args).env("SALTGATE_NEW_PASSWORD", PASSWORD).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[track_caller]
pub fn add_key(gateway: &Gateway, name: &str, perms: &str) -> Client {
    gateway.client().with_token(&cli(gateway, &["key", "add", name, "--perms", perms]).succeeded())
}

pub async fn add_user(gateway: &Gateway, name: &str, perms: &str) -> Client {
    cli(gateway, &["user", "add", name, "--perms", perms]).succeeded();
    gateway.client().login(name, PASSWORD, "local").await
}

pub async fn try_login(client: &Client, username: &str, password: &str, eauth: Option<&str>) -> Reply {
    client.post("/v1/login", json!({"username": username, "password": password, "eauth": eauth})).await
}

/// The `code` of a problem with this status.
#[track_caller]
pub fn code(reply: Reply, status: u16) -> String {
    reply.expect(status)["code"].as_str().unwrap().to_owned()
}

/// Waits until the token is refused, and gives the `code`.
pub async fn until_refused(client: &Client) -> String {
    let refusal = || async { Some(client.get("/v1/me").await).filter(|reply| reply.status != 200) };
    code(eventually("the token to be refused", refusal).await, 401)
}

/// The audit records so far, once one with this message is among them.
pub async fn audit_records(gateway: &Gateway, last: &str) -> Vec<Value> {
    eventually("the audit record", || async {
        let lines: Vec<Value> = gateway.logs().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let records: Vec<_> = lines.into_iter().filter(|line| line["target"] == "audit").collect();
        records.iter().any(|record| record["message"] == last).then_some(records)
    })
    .await
}

pub async fn run_stack(owner: &Client, name: &str, resources: Value) {
    owner.post("/v1/stacks", json!({"name": name, "template": {"resources": resources}})).await.expect(202);
}

/// Waits until the stack is at rest with this status, and gives its reason.
pub async fn ends_as(viewer: &Client, name: &str, status: &str) -> String {
    let stack = viewer.get(&format!("/v1/stacks/{name}?wait=110")).await.expect(200);
    assert_eq!(stack["status"], status, "{stack:#}");
    stack["reason"].as_str().unwrap_or_default().to_owned()
}
