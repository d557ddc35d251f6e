//! Stacks, through the API.

mod access;
mod faults;
mod holders;
mod lifecycle;
mod purge;
mod senders;
mod templates;
mod update;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{
    access::accounts::add_key,
    harness::{Client, Gateway, Reply, Salt, eventually, services::stdout_of},
};

async fn embedded() -> (Gateway, Client) {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    (gateway, admin)
}

fn shell(minion: &str, command: impl AsRef<str>) -> Value {
    json!({"tgt": minion, "fun": "cmd.run", "arg": [command.as_ref()]})
}

/// A file to which commands add a word each.
struct Trace(PathBuf);

impl Trace {
    fn new(gateway: &Gateway, name: &str) -> Self {
        Self(gateway.scratch().join(name))
    }

    fn add(&self, word: &str) -> String {
        format!("echo {word} >> {}", self.0.display())
    }

    fn words(&self) -> Vec<String> {
        std::fs::read_to_string(&self.0).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// A command that runs until [`Trace::touch`], or until the test is over.
    fn awaited(&self) -> String {
        let file = self.0.display();
        let folder = self.0.parent().unwrap().display();
        format!("until [ -e {file} ] || [ ! -d {folder} ]; do sleep 0.1; done")
    }

    fn is_there(&self) -> String {
        format!("test -e {}", self.0.display())
    }

    fn touch(&self) {
        std::fs::write(&self.0, "").unwrap();
    }
}

async fn create(client: &Client, name: &str, template: Value) -> Value {
    client.post("/v1/stacks", json!({"name": name, "template": template})).await.expect(202)
}

async fn post_yaml(client: &Client, path: &str, text: String) -> Reply {
    Reply::to(client.request("POST", path).header("content-type", "application/yaml").body(text)).await
}

async fn at_rest(client: &Client, name: &str) -> Value {
    client.get(&format!("/v1/stacks/{name}?wait=110")).await.expect(200)
}

async fn ends_as(client: &Client, name: &str, status: &str) -> Value {
    let stack = at_rest(client, name).await;
    assert_eq!(stack["status"], status, "{stack:#}");
    stack
}

async fn deletes_as(client: &Client, name: &str, status: &str) -> Value {
    assert_eq!(client.delete(&format!("/v1/stacks/{name}")).await.expect(202)["status"], "DELETE_IN_PROGRESS");
    ends_as(client, name, status).await
}

async fn retry(client: &Client, name: &str) -> Reply {
    Reply::to(client.request("POST", &format!("/v1/stacks/{name}/retry"))).await
}

async fn until_resource(client: &Client, name: &str, resource: &str, status: &str) -> Value {
    eventually(&format!("{resource} to be {status}"), || async {
        let stack = client.get(&format!("/v1/stacks/{name}")).await.json;
        (stack["resources"][resource]["status"] == status).then_some(stack)
    })
    .await
}

#[track_caller]
fn assert_has(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "{text} lacks {part:?}");
}

async fn run_shop(admin: &Client, minion: &str) {
    let request = include_str!("../../examples/shop.yaml")
        .replace("{greeting: hi}", &format!("{{greeting: a=b, minion: {minion}}}"));
    let order = post_yaml(admin, "/v1/stacks/validate", request.clone()).await.expect(200);
    assert_eq!(order, json!({"order": [["dir"], ["note"], ["approved"]]}));
    let reply = post_yaml(admin, "/v1/stacks", request.clone()).await;
    assert_eq!(reply.header("location"), Some("/v1/stacks/shop"));
    assert_eq!(
        reply.expect(202)["resources"]["note"],
        json!({"status": "PENDING", "depends_on": ["dir"], "begun": false})
    );
    post_yaml(admin, "/v1/stacks", request).await.expect(409);

    let stream = admin.events("/v1/stacks/shop/events").await;
    until_resource(admin, "shop", "approved", "CREATE_IN_PROGRESS").await;
    admin.post("/v1/events", json!({"tag": "shop/approved"})).await.expect(202);
    let events = stream.until_end().await;
    assert_eq!((events.len(), &events[7].data()["status"]), (8, &json!("CREATE_COMPLETE")));

    let stack = ends_as(admin, "shop", "CREATE_COMPLETE").await;
    let job = admin.get(&format!("/v1/jobs/{}", stack["resources"]["note"]["jid"].as_str().unwrap())).await.expect(200);
    assert_eq!((&job["results"][minion]["return"], &job["user"]), (&json!("a=b"), &stack["user"]));
    assert_eq!(job["metadata"], json!({"stack": "shop", "resource": "note"}));
    let folder = Path::new(stack["outputs"]["path"].as_str().unwrap());
    assert!(folder.is_dir());
    deletes_as(admin, "shop", "DELETE_COMPLETE").await;
    assert!(!folder.exists());
}

async fn run_site(gateway: &Gateway, admin: &Client, minion: &str) {
    let root = gateway.scratch().join("site");
    let template: Value = serde_saphyr::from_str(include_str!("../../examples/site.yaml")).unwrap();
    let parameters = json!({"minion": minion, "root": root, "password": "correct-horse"});
    admin.post("/v1/stacks", json!({"name": "site", "template": template, "parameters": parameters})).await.expect(202);
    assert_eq!(ends_as(admin, "site", "CREATE_COMPLETE").await["outputs"]["settings"], "PASSWORD=[redacted]");
    assert_eq!(std::fs::read_to_string(root.join("site.env")).unwrap(), "PASSWORD=correct-horse\n");
    deletes_as(admin, "site", "DELETE_COMPLETE").await;
    assert!(!root.exists());
}

#[tokio::test]
async fn the_examples_come_and_go_on_the_embedded_engine() {
    let (gateway, admin) = embedded().await;
    run_shop(&admin, "minion1").await;
    run_site(&gateway, &admin, "minion2").await;
}

#[tokio::test]
async fn the_examples_come_and_go_on_a_salt_master() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let admin = gateway.admin().await;
    run_shop(&admin, "web1").await;
    run_site(&gateway, &admin, "web2").await;
}

#[tokio::test]
async fn on_a_salt_master_runners_give_attributes_and_a_failed_state_fails_its_resource() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let admin = gateway.salt_user("admin").await;
    let template = json!({
        "parameters": {"text": {"type": "string", "default": "a=1"}, "digits": {"type": "string", "default": "007"}},
        "resources": {
            "runner": {"create": {"client": "runner", "fun": "test.arg", "arg": [{"get_param": "text"}, {"get_param": "digits"}, "b=2"]}},
            "state": {"create": {"tgt": "web1", "fun": "state.single",
                "arg": ["test.fail_without_changes"], "kwarg": {"name": {"get_attr": ["runner", "master", "args", 0]}}}}}});
    create(&admin, "mixed", template).await;
    let stack = ends_as(&admin, "mixed", "CREATE_FAILED").await;
    assert_has(&stack["resources"]["state"]["reason"], "web1: state a=1 failed");
    let job =
        admin.get(&format!("/v1/jobs/{}", stack["resources"]["runner"]["jid"].as_str().unwrap())).await.expect(200);
    let said = &job["results"]["master"]["return"];
    assert_eq!((&said["args"], &said["kwargs"]["b"]), (&json!(["a=1", "007"]), &json!(2)));

    let misread = json!({"parameters": {"text": {"default": "a=1"}},
        "resources": {"one": {"create": {"tgt": "web1", "fun": "test.arg", "arg": [{"get_param": "text"}]}}}});
    let problem = admin.post("/v1/stacks/validate", json!({"template": misread})).await.expect(422);
    assert_eq!(problem["errors"][0]["path"], "template.resources.one.create.arg[0]");
}
