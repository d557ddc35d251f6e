//! Users and keys over HTTP, and the audit trail.

use serde_json::{Value, json};

use crate::{
    access::accounts::{PASSWORD, add_key, add_user, cli, code, try_login, until_refused},
    calls::jid,
    harness::{Client, Gateway, Postgres, Reply, Salt, eventually},
    rules::put_rules,
};

pub async fn trail(reader: &Client, filter: &str) -> Vec<Value> {
    let mut records = reader.get(&format!("/v1/audit?limit=1000&{filter}")).await.expect(200);
    records["items"].as_array_mut().unwrap().drain(..).rev().collect()
}

/// `USER WHAT SUBJECT` of each record, oldest first.
pub async fn story(reader: &Client, filter: &str) -> Vec<String> {
    let words =
        |record: &Value| ["user", "what", "subject"].map(|field| record[field].as_str().unwrap_or("-")).join(" ");
    trail(reader, filter).await.iter().map(words).collect()
}

async fn patch(client: &Client, path: &str, body: Value) -> Reply {
    Reply::to(client.request("PATCH", path).json(&body)).await
}

#[tokio::test]
async fn an_admin_manages_users_and_keys_and_the_last_admin_stays() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let root = add_key(&gateway, "root", "['.*', '@runner', '@wheel', '@jobs']");
    let ann = json!({"name": "ann", "perms": ["test.ping"], "password": PASSWORD});
    root.post("/v1/users", ann.clone()).await.expect(403);
    for path in ["/v1/users", "/v1/keys", "/v1/keys/root", "/v1/audit"] {
        root.get(path).await.expect(403);
    }
    patch(&root, "/v1/keys/root", json!({"perms": [{"@saltgate": ["admin"]}]})).await.expect(403);
    root.post("/v1/sessions/end", json!({"user": "admin"})).await.expect(403);
    admin.post("/v1/users", ann.clone()).await.expect(201);
    admin.post("/v1/users", ann).await.expect(409);
    admin.post("/v1/keys", json!({"name": "bad", "perms": ["test.("]})).await.expect(422);

    let session = gateway.client().login("ann", PASSWORD, "local").await;
    let change = async |present: &str| {
        session.post("/v1/me/password", json!({"password": present, "new_password": "her own password"})).await
    };
    assert_eq!(change("a wrong guess").await.status / 100, 4);
    let renewed = session.with_token(change(PASSWORD).await.expect(200)["token"].as_str().unwrap());
    until_refused(&session).await;
    patch(&admin, "/v1/users/ann", json!({"perms": ["test.echo"]})).await.expect(200);
    assert_eq!(renewed.get("/v1/me").await.expect(200)["perms"], json!(["test.echo"]));
    admin.post("/v1/sessions/end", json!({"user": "ann"})).await.expect(204);
    renewed.get("/v1/me").await.expect(401);
    gateway.client().login("ann", "her own password", "local").await.get("/v1/me").await.expect(200);

    assert_eq!(code(admin.delete("/v1/users/admin").await, 409), "last_admin");
    assert_eq!(code(patch(&admin, "/v1/users/admin", json!({"perms": [".*"]})).await, 409), "last_admin");
    admin.delete("/v1/users/admin?force=true").await.expect(204);
    admin.get("/v1/me").await.expect(401);
}

#[tokio::test]
async fn permissions_are_checked_line_by_line_and_tried_against_the_rules() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let ask = async |tgt: &str| {
        let question = json!({"lines": ["{minion1: [test.*]}", "test.("], "call": {"tgt": tgt, "fun": "test.ping"}});
        admin.post("/v1/permissions/check", question).await.expect(200)
    };
    let answer = ask("minion1").await;
    assert_eq!(json!([answer["allowed"], answer["problems"][0]["path"]]), json!([true, "lines[1]"]));
    assert_eq!(ask("*").await["allowed"], false);
    put_rules(&admin, json!([{"name": "quiet", "when": {"fun": "test.*"}, "then": "deny"}])).await;
    assert!(ask("minion1").await["reasons"].to_string().contains("quiet"));
}

#[tokio::test]
async fn one_query_tells_who_ran_what_on_a_host_and_who_approved_it() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let ann = add_user(&gateway, "ann", "test.*").await;
    put_rules(&admin, json!([{"name": "ask", "when": {"fun": "test.arg"}, "then": {"approvals": 1}}])).await;
    ann.post("/v1/local", json!({"tgt": "minion2", "fun": "test.ping"})).await.expect(200);
    ann.post("/v1/local", json!({"tgt": "minion1", "fun": "=cmd|run"})).await.expect(403);
    let call = json!({"tgt": "*", "fun": "test.arg", "arg": ["password=planted"]});
    let job = ann.post("/v1/local/async", call).await.expect(202);
    admin.post(&format!("/v1/jobs/{}/approve", jid(&job)), json!({})).await.expect(200);
    ann.get(&format!("/v1/jobs/{}?wait=100", jid(&job))).await.expect(200);
    try_login(&gateway.client(), "=HYPERLINK(1)", "planted", None).await.expect(401);

    let found = trail(&admin, "minion=minion1&since=2020-01-01T00:00:00Z").await;
    let told = found.iter().map(|call| json!([call["user"], call["subject"], call["jid"], call["approved_by"]]));
    assert_eq!(Vec::from_iter(told), [json!(["ann", "test.arg", job["jid"], ["local:admin"]])]);
    let all = trail(&admin, "").await;
    for what in ["login", "add user", "replace rules", "call", "refusal", "approved"] {
        assert!(all.iter().any(|record| record["what"] == what), "no {what} in {all:#?}");
    }
    assert!(all.iter().any(|record| record["subject"] == "ann" && record["eauth"] == "host"), "{all:#?}");
    let table = Reply::to(admin.request("GET", "/v1/audit").header("accept", "text/csv")).await.text;
    assert!(
        table.contains("'=HYPERLINK") && !table.contains(",=") && !table.contains(",\"=") && !table.contains("planted"),
        "{table}"
    );
    assert_eq!(admin.delete("/v1/audit").await.status, 405);
}

#[tokio::test]
async fn a_flood_from_strangers_is_counted() {
    let gateway = Gateway::builder().start().await;
    let admin = gateway.admin().await;
    let stranger = gateway.client().with_token("nonsense");
    for _ in 0..500 {
        stranger.get("/v1/jobs").await.expect(401);
    }
    let refusals = trail(&admin, "what=refusal").await.len() as u64;
    let floods = trail(&admin, "what=flood").await;
    let counted: u64 = floods.iter().map(|flood| flood["detail"]["count"].as_u64().unwrap()).sum();
    assert!(refusals < 210 && refusals + counted == 500, "{refusals} and {counted}");
}

#[tokio::test]
async fn records_outlast_an_outage_of_postgres_and_a_kill() {
    let postgres = Postgres::start();
    let mut gateway = Gateway::builder().embedded(1).database(postgres.fresh_database()).start().await;
    let admin = gateway.admin().await;
    let robot = add_key(&gateway, "robot", "test.ping");
    robot.get("/v1/me").await.expect(200);
    postgres.kill("");
    robot.post("/v1/local", json!({"tgt": "*", "fun": "cmd.run"})).await.expect(403);
    robot.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    gateway.kill().await;
    postgres.start_again("");
    cli(&gateway, &["key", "remove", "robot"]).succeeded();
    gateway.restart().await;
    eventually("the spool to be replayed", || async { admin.get("/v1/audit").await.status == 200 }).await;
    let own = trail(&admin, "user=key:robot").await;
    assert_eq!(Vec::from_iter(own.iter().map(|record| &record["what"])), ["refusal", "call"]);
    assert!(story(&admin, "what=remove key").await[0].ends_with("remove key robot"));
}

#[tokio::test]
async fn a_kill_right_after_the_reply_loses_no_record_of_a_call_to_a_salt_master() {
    let mut gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let admin = gateway.admin().await;
    for (route, call, filter) in [
        ("/v1/local/async", json!({"tgt": "db*", "fun": "test.sleep", "arg": [1]}), "minion=db1"),
        ("/v1/runner/async", json!({"fun": "test.sleep", "arg": [1]}), "what=call"),
    ] {
        let job = admin.post(route, call).await.expect(202);
        gateway.kill().await;
        gateway.restart().await;
        assert_eq!(trail(&admin, &format!("jid={}&{filter}", jid(&job))).await.len(), 1, "{route}");
    }
}
