//! Masters whose settings are not the default, and other callers than saltgate.

use std::fs;

use serde_json::{Value, json};

use super::{assert_results, brisk, call};
use crate::{
    calls::{all_jobs, jid, until_exists},
    harness::{Gateway, Salt, eventually, services::stdout_of},
    verdicts::assert_reason,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_user_of_the_rest_eauth_has_the_permissions_that_its_service_gives() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let grant = axum::Router::new().fallback(async || axum::Json(json!(["@wheel"])));
    tokio::spawn(async { axum::serve(listener, grant).await });
    let external_auth = json!({"file": {"^filename": "$LAB/etc/users", "admin": [".*"]}, "rest": {"^url": url}});
    let salt = Salt::start(json!({"minions": [], "master_config": {"external_auth": external_auth}}));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let ann = gateway.client().login("ann", "any", "rest").await;
    assert_eq!(call(&ann, "/v1/wheel", json!({"fun": "key.list_all"})).await["status"], "succeeded");
    ann.post("/v1/runner", json!({"fun": "test.arg"})).await.expect(403);
    assert!(gateway.logs().contains("a token of any other eauth"), "{}", gateway.logs());
}

#[tokio::test]
async fn no_failure_is_made_up_without_caches_and_permissions_come_from_sdb_and_a_reload() {
    let file = json!({"^filename": "$LAB/etc/users", "admin": [".*"], "webops": ["sdb://values/webops"]});
    let salt = Salt::start(json!({
        "minions": ["web1", "db1"],
        "master_config": brisk(json!({
            "job_cache": false, "minion_data_cache": false, "external_auth": {"file": file},
            "values": {"driver": "yaml", "files": ["$LAB/values.yaml"]},
        })),
        "files": {"values.yaml": "webops: test.ping\n"},
    }));
    let builder = Gateway::builder().salt(&salt);
    let checked = stdout_of(&mut builder.with_serve_flags("check"));
    let mut gateway = builder.start().await;
    for setting in ["job_cache", "minion_data_cache"] {
        assert!(checked.contains(&format!("note    {setting}: ")) && gateway.logs().contains(setting), "{checked}");
    }
    let admin = gateway.admin().await;
    let webops = gateway.salt_user("webops").await;
    let ping = json!({"tgt": "web1", "fun": "test.ping"});

    assert_eq!(call(&webops, "/v1/local", ping.clone()).await["status"], "succeeded");

    let by_grain = json!({"tgt": "role:web", "tgt_type": "grain", "fun": "test.ping"});
    let in_a_batch = json!({"tgt": "role:d.", "tgt_type": "grain_pcre", "fun": "test.ping", "batch": 1});
    assert_results(&call(&admin, "/v1/local", by_grain.clone()).await, "succeeded", [("web1", "succeeded")]);
    assert_results(&call(&admin, "/v1/local", in_a_batch).await, "succeeded", [("db1", "succeeded")]);

    let config = salt.config_dir();
    let extra = salt.config_dir().join("master.d/rights.conf");
    fs::create_dir(config.join("master.d")).unwrap();
    for (rights, logged, status) in [
        (json!(["test.(", "grains.*"]), "keeping the permissions", 200),
        (json!(["grains.*"]), "read the permissions again", 403),
    ] {
        fs::write(&extra, json!({"external_auth": {"file": {"webops": rights}}}).to_string()).unwrap();
        gateway.sighup();
        eventually("the reload", || async { gateway.logs().contains(logged) }).await;
        webops.post("/v1/local", ping.clone()).await.expect(status);
    }

    let go = gateway.scratch().join("go");
    let interrupted = admin.post("/v1/local/async", until_exists("web1", &go)).await.expect(202);
    gateway.kill().await;
    fs::write(go, "").unwrap();
    eventually("the job to end", || async {
        salt.salt(&["web1", "saltutil.find_job", jid(&interrupted)])["web1"] == json!({})
    })
    .await;
    salt.salt(&["web1", "test.echo", "meanwhile"]);
    gateway.restart().await;
    assert_reason(
        &admin.get(&format!("/v1/jobs/{}?wait=100", jid(&interrupted))).await.expect(200),
        "may well have succeeded",
    );
    assert_eq!(all_jobs(&admin, "fun=test.echo").await, [] as [Value; 0]);

    salt.kill("db1");
    let job = call(&admin, "/v1/local", by_grain).await;
    assert_results(&job, "failed", [("db1", "no_response"), ("web1", "succeeded")]);
    assert_reason(&job["results"]["db1"], "whether the target means it");
}

#[tokio::test]
async fn a_batch_of_the_salt_command_is_one_job_that_ends_once() {
    let salt = Salt::shared();
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    stdout_of(salt.command("salt").args(["--timeout=60", "-b", "1", "web*", "test.echo", "in-waves"]));
    let job = eventually("the batch", || async {
        all_jobs(&admin, "fun=test.echo&status=succeeded").await.into_iter().find(|job| job["arg"][0] == "in-waves")
    })
    .await;
    assert_eq!((&job["tgt"], &job["batch"], &job["counts"]["total"]), (&json!("web*"), &json!(1), &json!(2)));
    let events = admin.get(&format!("/v1/jobs/{}/events", jid(&job))).await.expect(200);
    let ends =
        events["items"].as_array().unwrap().iter().filter(|event| event["tag"].as_str().unwrap().ends_with("/end"));
    assert_eq!(Vec::from_iter(ends.map(|event| &event["data"]["succeeded"])), [2]);
}

#[tokio::test]
async fn local_async_takes_a_batch_as_uyuni_sends_it_and_a_reply_names_its_server() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let go = gateway.scratch().join("go");
    let mut events = admin.events("/events").await;
    let mut chunk = until_exists("*", &go);
    let more = json!({"client": "local_async", "batch": "1", "batch_delay": 0.1, "batch_presence_ping_timeout": 30, "metadata": {"action": 7}, "tset": true});
    chunk.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let reply = admin.post("/", json!([chunk])).await;
    assert_eq!(reply.header("server"), Some("saltgate"));
    let started = reply.expect(200)["return"][0].take();
    assert_eq!(started["minions"], json!(["minion1", "minion2"]));
    let start = events.next_tagged(&format!("salt/batch/{}/start", jid(&started))).await;
    assert_eq!((&start.data()["available_minions"], &start.data()["down_minions"]), (&started["minions"], &json!([])));
    assert_eq!(admin.get("/v1/running").await.expect(200)["items"].as_array().unwrap().len(), 1);
    fs::write(go, "").unwrap();
    let done = events.next_tagged(&format!("salt/batch/{}/done", jid(&started))).await;
    assert_eq!(
        (&done.data()["done_minions"], &done.data()["timedout_minions"], &done.data()["metadata"]),
        (&started["minions"], &json!([]), &json!({"action": 7}))
    );
    assert!(gateway.logs().contains("tset"), "{}", gateway.logs());

    let subset =
        admin.post("/", json!([{"client": "local", "tgt": "*", "fun": "test.ping", "subset": 1}])).await.expect(200);
    assert_eq!(subset["return"][0].as_object().unwrap().len(), 1);
}
