//! Who ran what on a host that day: the audit trail's calls, with their arguments and outcomes.

use serde_json::{Value, json};

use crate::{
    access::accounts::add_user,
    administration::trail,
    calls::jid,
    harness::{Client, Gateway, Postgres, Reply, eventually, gateway::Builder},
    rules::put_rules,
};

async fn calls(reader: &Client, filter: &str, fields: &[&str]) -> Value {
    let of = |record: &Value| Value::from_iter(fields.iter().map(|field| record[field].clone()));
    trail(reader, &format!("what=call&{filter}")).await.iter().map(of).collect()
}

async fn a_call_tells_what_ran_when_and_how_it_ended_after_its_job_has_expired(builder: Builder) {
    // More minions than a small set has.
    let gateway = builder.embedded(40).flag("--keep-jobs", "3s").start().await;
    let admin = gateway.admin().await;
    let ann = add_user(&gateway, "ann", "['.*']").await;
    put_rules(&admin, json!([{"name": "ask", "when": {"fun": "test.echo"}, "then": {"approvals": 1}}])).await;
    let ask = async |text: &str| {
        let job = ann.post("/v1/local", json!({"tgt": "minion1", "fun": "test.echo", "arg": [text]})).await.expect(202);
        format!("/v1/jobs/{}", jid(&job))
    };
    let approved = ask("approved").await;
    admin.post(&format!("{}/reject", ask("rejected").await), json!({})).await.expect(200);
    ask("waits").await;
    // It fails on the first 13 minions to get there, and then on 23: the record names the fewer of the two kinds.
    let mut jobs = Vec::new();
    for count in [13, 23] {
        let places = String::from_iter((0..count).map(|place| format!("{count}.{place} ")));
        let command = format!("set -C; for place in {places}; do true > $place && exit 3; done; true");
        let kwarg = json!({"cwd": gateway.scratch(), "env": {"DB_PASSWORD": "planted"}});
        let call = json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "kwarg": kwarg});
        jobs.push(admin.post("/v1/local", call).await.expect(200));
        assert_eq!(jobs.last().unwrap()["counts"]["failed"], count);
    }
    let between = jiff::Timestamp::now();
    admin.post(&format!("{approved}/approve"), json!({})).await.expect(200);
    admin.get(&format!("{approved}?wait=100")).await;
    eventually("the job to expire", || async {
        admin.get("/v1/jobs?status=succeeded").await.expect(200)["items"] == json!([])
    })
    .await;

    let asked = calls(
        &admin,
        &format!("minion=minion1&user=local:ann&until={between}"),
        &["arg", "status", "phase", "started_at", "result"],
    )
    .await;
    let expected = json!([
        [["rejected"], "cancelled", null, null, "cancelled"],
        [["waits"], "running", "awaiting_approval", null, "pending"]
    ]);
    assert_eq!(asked, expected);
    for filter in ["minion=minion1", "user=ann"] {
        let ran = calls(&admin, &format!("{filter}&since={between}"), &["arg", "status", "approved_by", "from"]).await;
        assert_eq!(ran, json!([[["approved"], "succeeded", ["local:admin"], "127.0.0.1"]]), "{filter}");
    }
    let record =
        trail(&admin, &format!("what=call&jid={}&minion=minion1", &approved["/v1/jobs/".len()..])).await.remove(0);
    assert!(
        record["asked_at"].as_str() < record["started_at"].as_str() && record["started_at"] == record["at"],
        "{record}"
    );

    let kwarg = json!({"cwd": gateway.scratch(), "env": {"DB_PASSWORD": "[redacted]"}});
    for minion in (1..=40).map(|number| format!("minion{number}")) {
        let found = calls(&admin, &format!("minion={minion}&user=admin"), &["status", "result", "kwarg"]).await;
        let expected = jobs.iter().map(|job| json!(["failed", job["results"][&minion]["status"], kwarg]));
        assert_eq!(found, Value::from_iter(expected), "{minion}");
    }
    assert_eq!(calls(&admin, "minion=minion", &[]).await, json!([]));
    let table = Reply::to(admin.request("GET", "/v1/audit?minion=minion1").header("accept", "text/csv")).await.text;
    assert_eq!(table.lines().count(), 1 + 5, "{table}");
}

#[tokio::test]
async fn on_sqlite() {
    a_call_tells_what_ran_when_and_how_it_ended_after_its_job_has_expired(Gateway::builder()).await;
}

#[tokio::test]
async fn on_postgres() {
    let builder = Gateway::builder().database(Postgres::shared().fresh_database());
    a_call_tells_what_ran_when_and_how_it_ended_after_its_job_has_expired(builder).await;
}

#[tokio::test]
async fn a_change_to_an_action_or_an_account_says_what_changed_and_shows_no_secret() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let action =
        |tgt: &str, password: &str| json!({"call": {"tgt": tgt, "fun": "test.arg", "kwarg": {"password": password}}});
    admin.put("/v1/actions/try", action("minion1", "planted-one")).await.expect(201);
    admin.put("/v1/actions/try", action("*", "planted-two")).await.expect(200);
    admin.post("/v1/keys", json!({"name": "ci", "perms": ["test.ping"]})).await.expect(201);
    Reply::to(admin.request("PATCH", "/v1/keys/ci").json(&json!({"perms": [".*"]}))).await.expect(200);

    let changed =
        async |what: &str| trail(&admin, &format!("what={what}")).await.pop().unwrap()["detail"]["changed"].take();
    let masked = json!({"old": "[redacted]", "new": "[redacted]"});
    assert_eq!(
        changed("save+action").await,
        json!({"call.tgt": {"old": "minion1", "new": "*"}, "call.kwarg.password": masked})
    );
    assert_eq!(changed("change+key").await, json!({"perms": {"old": ["test.ping"], "new": [".*"]}}));
    assert!(!json!(trail(&admin, "").await).to_string().contains("planted"));
}
