//! The same requests to the real salt-api and to saltgate, on one master.

use regex::Regex;
use serde_json::{Value, json};

use super::{credentials, on_shared_master, with};
use crate::harness::{Client, Reply, Salt, eventually};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

struct Case {
    path: String,
    content_type: &'static str,
    accept: &'static str,
    body: Option<String>,
}

fn get(path: &str) -> Case {
    Case { path: path.into(), content_type: JSON, accept: "*/*", body: None }
}

fn raw(path: &str, content_type: &'static str, body: &str) -> Case {
    Case { content_type, body: Some(body.into()), ..get(path) }
}

fn post(path: &str, body: Value) -> Case {
    raw(path, JSON, &body.to_string())
}

fn local(fields: Value) -> Case {
    post("/", with(json!({"client": "local", "tgt": "db1", "fun": "test.ping"}), fields))
}

fn runner(fun: &str, fields: Value) -> Case {
    post("/", with(json!({"client": "runner", "fun": fun}), fields))
}

/// A server, with the token of one user.
struct Side(Client, String);

impl Side {
    async fn new(url: &str, user: &str) -> Self {
        let login = Client::new(url).post("/login", credentials(user)).await.expect(200);
        Self(Client::new(url), login["return"][0]["token"].as_str().unwrap().into())
    }

    async fn send(&self, case: &Case) -> Reply {
        let request = match &case.body {
            Some(body) => {
                self.0.request("POST", &case.path).header("content-type", case.content_type).body(body.clone())
            }
            None => self.0.request("GET", &case.path),
        };
        Reply::to(request.header("x-auth-token", &self.1).header("accept", case.accept)).await
    }
}

/// What a client can tell apart, less what differs from run to run. Of an error that is its status alone.
fn told(mut reply: Reply) -> Value {
    fn steady(value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|name, _| !name.starts_with("__pub_"));
            for (name, field) in fields {
                match (name.as_str(), field) {
                    ("token" | "start" | "expire" | "_stamp" | "ts", field) => *field = "…".into(),
                    ("minions" | "Minions", Value::Array(names)) => names.sort_by_key(Value::to_string),
                    (_, field) => steady(field),
                }
            }
        }
        value.as_array_mut().into_iter().flatten().for_each(steady);
    }
    if reply.status >= 300 {
        return reply.status.into();
    }
    steady(&mut reply.json);
    let body = if reply.json.is_null() { json!(reply.text) } else { reply.json.take() };
    let whole = json!([reply.status, reply.header("content-type"), body]).to_string();
    serde_json::from_str(&Regex::new("[0-9]{20}").unwrap().replace_all(&whole, "JID")).unwrap()
}

async fn compare(sides: &(Side, Side), cases: impl IntoIterator<Item = Case>) {
    let mut differences = Vec::new();
    for case in cases {
        let (theirs, ours) = tokio::join!(sides.0.send(&case), sides.1.send(&case));
        let theirs = told(theirs);
        let ours = told(ours);
        if theirs != ours {
            differences.push(format!("{} {:?}\n  salt-api {theirs}\n  saltgate {ours}", case.path, case.body));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

async fn sides(url: &str, user: &str) -> (Side, Side) {
    (Side::new(&Salt::shared().api_url(), user).await, Side::new(url, user).await)
}

#[tokio::test]
async fn calls_are_answered_as_salt_api_answers_them() {
    let gateway = on_shared_master().await;
    let impatient = json!({"tgt": "db1,ghost", "tgt_type": "list", "timeout": 2, "gather_job_timeout": 5});
    let cases = [
        local(json!({"batch": null, "metadata": {"ticket": 7}, "unheard_of": 1, "full_return": 1})),
        local(json!({"tgt": "^db\\d$", "tgt_type": "pcre", "fun": "test.arg", "arg": {"a": [1]}})),
        local(json!({"timeout": "", "ret": [], "jid": ""})),
        local(json!({"tgt": "role|db", "tgt_type": "grain", "delimiter": "|"})),
        local(json!({"fun": "test.arg", "arg": ["007", "n=007", {"__kwarg__": true, "k": 1}], "kwarg": null})),
        local(json!({"fun": ["test.false", "test.echo"], "arg": [[], ["é"]], "full_return": true})),
        local(json!({"fun": "test.outputter", "arg": ["x"], "full_return": true})),
        local(with(impatient.clone(), json!({"full_return": true}))),
        local(with(impatient, json!({"client": "local_async"}))),
        local(json!({"client": "local_batch", "batch": "50%", "fun": "test.echo", "kwarg": {"text": "a"}})),
        local(json!({"client": "local_batch", "raw": true})),
        local(json!({"client": "local_batch", "tgt": "nothing"})),
        local(json!({"client": "local_subset", "tgt": "nothing"})),
        local(json!({"client": "locale"})),
        local(json!({"client": null})),
        raw("/", FORM, "client=local&tgt=db1&fun=test.arg&arg=%5B1%2C+yes%5D&arg=&kwarg=%7Ba%3A+1%7D&timeout=20"),
        raw("/", "text/yaml", "client: local\ntgt: db1\nfun: test.arg\narg: [yes, ~, 1.5]\n"),
        raw(
            "/",
            "text/yaml",
            "client: local\ntgt: db1\nfun: test.arg\narg: [0644, 089, y, N, tRUE, 1234e56, 0o17, inf]",
        ),
        raw("/", "text/plain", r#"[{"client": "local", "tgt": "db1", "fun": "test.ping"}]"#),
        raw("/", "text/plain", "ping"),
        raw("/", "text/xml", "<ping/>"),
        raw("/", JSON, ""),
        post("/", json!([])),
        post("/", json!({})),
        Case {
            accept: "application/x-yaml",
            ..local(json!({"fun": "test.echo", "arg": [{"b": [1, "x y"], "a": null}]}))
        },
        Case { accept: "image/png", ..get("/login") },
        runner("test.arg", json!({"arg": ["2", "[1]", "a=no"], "kwarg": {"b": "3", "c": 1}, "c": 2, "timeout": "60"})),
        runner("test.stdout_print", json!({"tgt": "*", "expr_form": "glob", "arg": ["unheard_of=1"]})),
        runner("test.sleep", json!({"tgt": "*", "kwarg": {"s_time": 0}})),
        runner("test.sleep", json!({"s_time": 3, "timeout": 0.1})),
        post("/", json!({"client": "wheel", "fun": "key.finger", "arg": ["db1"], "kwarg": {}, "match": "web1"})),
        post("/", json!({"client": "wheel", "fun": "key.finger_master", "match": "*"})),
        post(
            "/minions/",
            json!([{"client": "local", "tgt": "db1", "fun": "test.ping"}, {"tgt": "none", "fun": "test.ping"}]),
        ),
        get("/minions/nothing"),
        get("/keys/db*"),
        get("/login"),
        get("/nothing"),
        raw("/hook", FORM, "a=1"),
        post("/run", json!({"client": "local", "tgt": "db1", "fun": "test.ping"})),
        post("/run", json!({"client": "local", "tgt": "db1", "fun": "test.ping", "token": "not hex"})),
        post("/login", json!([credentials("webops")])),
        post("/login", credentials("nobody")),
        post("/login", json!({"username": "admin", "password": "admin-pw"})),
        post("/token", json!({"username": "admin"})),
        post("/token", credentials("webops")),
    ];
    compare(&sides(gateway.url(), "admin").await, cases).await;
    let limited = [
        local(json!({})),
        local(json!({"tgt": "web1"})),
        get("/keys"),
        get("/minions"),
        post("/logout", json!({})),
        get("/stats"),
    ];
    compare(&sides(gateway.url(), "webops").await, limited).await;
}

#[tokio::test]
async fn jobs_are_looked_up_as_salt_api_looks_them_up() {
    let gateway = on_shared_master().await;
    let sides = sides(gateway.url(), "admin").await;
    let call = json!({"fun": "test.outputter", "kwarg": {"data": [1]}, "metadata": {"sought": gateway.url()}, "full_return": true});
    let jid = sides.1.send(&local(call)).await.expect(200)["return"][0]["db1"]["jid"].take();
    let by_jid = |fun| runner(fun, json!({"jid": jid}));
    eventually("the master to cache the return", || async {
        sides.0.send(&by_jid("jobs.exit_success")).await.json["return"][0]["db1"] == true
    })
    .await;
    let cases = [
        by_jid("jobs.print_job"),
        by_jid("jobs.exit_success"),
        runner("jobs.lookup_jid", json!({"arg": [jid], "kwarg": {"missing": true}, "tgt": "*"})),
        runner("jobs.lookup_jid", json!({"jid": "20200101000000000000"})),
        runner("jobs.list_jobs", json!({"search_metadata": {"sought": gateway.url()}})),
        get(&format!("/jobs/{}/", jid.as_str().unwrap())),
        get("/jobs/7"),
    ];
    compare(&sides, cases).await;
}
