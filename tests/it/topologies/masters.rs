//! Two separate masters. Each has a `web1` of its own, and they share the minion `both`.

use std::fs;

use serde_json::{Value, json};

use super::{all_verdicts, assert_results, beside_salt, brisk, call, is_running, masters_up};
use crate::{
    administration::trail,
    calls::{all_jobs, jid},
    harness::{Client, Gateway, Postgres, Salt, eventually},
    rollouts::{act, ended},
};

#[tokio::test]
async fn work_stays_with_its_master_and_a_shared_minion_gets_a_call_once() {
    // A minion tells its masters apart by their addresses.
    let east = Salt::start(json!({"address": "127.0.0.2", "minions": ["web1"], "master_config": brisk(json!({}))}));
    let west = Salt::start(json!({
        "minions": ["web1", "both"], "master_config": brisk(json!({})),
        "master_key_from": east.root(), "second_masters": {"both": format!("127.0.0.2:{}", east.ret_port())},
    }));
    let database = Postgres::shared().fresh_database();
    let a = Gateway::builder().salt(&east).flag("--master-name", "east").database(database).start().await;
    let b = Gateway::builder().salt(&west).flag("--master-name", "west").replica_of(&a).start().await;
    let admin = a.admin().await;
    let ping = |master: Value, tgt: &str| json!({"master": master, "tgt": tgt, "fun": "test.ping"});
    masters_up(&admin, 2).await;
    for master in ["east", "west"] {
        eventually("the shared minion", || async {
            admin.post("/v1/local", ping(master.into(), "both")).await.json["status"] == "succeeded"
        })
        .await;
    }
    let listed = eventually("the versions", || async {
        Some(masters_up(&admin, 2).await).filter(|all| !all.to_string().contains("null"))
    })
    .await;
    assert_eq!(
        listed[1],
        json!({"name": "west", "status": "up", "salt_version": "3008.4", "replicas": 1, "minions": 2})
    );

    let routed = all_verdicts(&west, &admin, Some("west"), "*").await;
    assert_eq!((&routed["master"], &routed["results"]["web1"]["master"]), (&json!("west"), &json!("west")));

    all_verdicts(&west, &admin, Some("*"), "both").await;

    let log = a.scratch().join("log");
    let all = [("both", "succeeded"), ("web1@east", "succeeded"), ("web1@west", "succeeded")];
    for batch in [Value::Null, json!(2)] {
        fs::write(&log, "").unwrap();
        let append = json!({"master": "*", "tgt": "*", "fun": "cmd.shell", "arg": [format!("echo ran >> {}", log.display())], "batch": batch});
        let job = call(&admin, "/v1/local", append).await;
        assert_results(&job, "succeeded", all);
        assert_eq!(job["masters"], json!({"east": {"status": "accepted"}, "west": {"status": "accepted"}}));
        assert_eq!(fs::read_to_string(&log).unwrap(), "ran\n".repeat(3));
        for minion in ["both", "web1"] {
            assert_eq!(trail(&admin, &format!("jid={}&minion={minion}", jid(&job))).await.len(), 1, "{minion}");
        }
    }
    let key = call(&admin, "/v1/wheel", json!({"master": "*", "fun": "key.gen"})).await;
    assert_results(&key, "succeeded", [("east", "succeeded"), ("west", "succeeded")]);
    assert!(key["results"]["west"]["return"]["priv"].as_str().unwrap().contains("PRIVATE KEY"), "{key}");
    assert!(!admin.get(&format!("/v1/jobs/{}", jid(&key))).await.text.contains("PRIVATE KEY"));

    let runner =
        admin.post("/v1/runner/async", json!({"master": "west", "fun": "test.sleep", "arg": [600]})).await.expect(202);
    let title = format!("jid={})", jid(&runner));
    eventually("its process", || async { is_running(&title) }).await;
    assert_eq!(
        admin.post(&format!("/v1/jobs/{}/cancel", jid(&runner)), json!({})).await.expect(200)["status"],
        "cancelled"
    );
    eventually("its process to end", || async { !is_running(&title) }).await;

    a_masters_user_is_that_masters_alone(&a, &b, &routed).await;

    // A frozen master fails its own part, and the other's minions have answered long before that is known.
    west.freeze("master");
    let job = admin.post("/v1/local/async", ping("*".into(), "*")).await.expect(202);
    let path = format!("/v1/jobs/{}", jid(&job));
    let early = eventually("east's returns", || async {
        Some(admin.get(&path).await.expect(200)).filter(|job| job["counts"]["succeeded"] == 2)
    })
    .await;
    assert_eq!(early["results"]["both"]["master"], "east");
    let job = admin.get(&format!("{path}?wait=110")).await.expect(200);
    assert_results(&job, "failed", [("*@west", "no_response"), ("both", "succeeded"), ("web1@east", "succeeded")]);
    assert_eq!(
        (&job["masters"]["west"]["status"], &job["masters"]["east"]["status"]),
        (&json!("failed"), &json!("accepted"))
    );
    assert_eq!(admin.get("/v1/masters").await.expect(200)["items"][1]["status"], "down");
    west.thaw("master");
    masters_up(&admin, 2).await;
    // The shared minion has had it through east.
    let retry = ended(&admin, &act(&admin, &job, "retry").await.expect(202)).await;
    let results = retry["results"].as_object().unwrap();
    assert_eq!(
        json!(Vec::from_iter(results.iter().map(|(id, own)| json!([id, own["master"]])))),
        json!([["web1", "west"]])
    );

    west.kill("web1");
    let (job, wide) = tokio::join!(
        beside_salt(&west, &admin, Some("west"), "*", "echo fine"),
        call(&admin, "/v1/local", ping("*".into(), "*"))
    );
    assert_results(&job, "failed", [("both", "succeeded"), ("web1", "no_response")]);
    assert_results(&wide, "failed", [("both", "succeeded"), ("web1@east", "succeeded"), ("web1@west", "no_response")]);
    west.kill("both");
    assert_results(
        &beside_salt(&west, &admin, Some("*"), "both", "echo fine").await,
        "failed",
        [("both", "no_response")],
    );
}

async fn a_masters_user_is_that_masters_alone(a: &Gateway, b: &Gateway, job_of_west: &Value) {
    let log_in = async |name: &str| -> Client {
        let login = json!({"username": name, "password": format!("{name}-pw"), "eauth": "file", "master": "west"});
        let session = a.client().post("/v1/login", login).await.expect(200);
        assert_eq!((&session["master"], &session["eauth"]), (&json!("west"), &json!("file")));
        a.client().with_token(session["token"].as_str().unwrap())
    };
    let of_east = a.salt_user("admin").await;
    let of_west = log_in("admin").await;
    let webops = log_in("webops").await;
    let ping = json!({"tgt": "web1", "fun": "test.ping"});
    let mut heard = of_east.at(b.url()).events("/v1/events?tag=salt/job/*").await;
    let theirs = call(&of_west, "/v1/local", ping.clone()).await;
    let own = call(&of_east.at(b.url()), "/v1/local", ping.clone()).await;
    assert_eq!((&theirs["master"], &own["master"]), (&json!("west"), &json!("east")));
    heard.next_tagged(&format!("salt/job/{}/ret/web1", jid(&own))).await;
    assert!(heard.seen.iter().all(|event| event.json["master"] == "east"), "{:?}", heard.seen);

    for client in [of_east.clone(), of_east.at(b.url())] {
        for job in [&theirs, job_of_west] {
            client.get(&format!("/v1/jobs/{}", jid(job))).await.expect(404);
        }
        assert!(all_jobs(&client, "").await.iter().all(|job| job["master"] == "east"));
        client.post("/v1/local", json!({"master": "west", "tgt": "*", "fun": "test.ping"})).await.expect(403);
        assert_eq!(client.get("/v1/masters").await.expect(200)["items"].as_array().unwrap().len(), 1);
    }
    of_west.get(&format!("/v1/jobs/{}", jid(job_of_west))).await.expect(200);
    let lowstate = json!([{"client": "local", "tgt": "web1", "fun": "test.ping"}]);
    of_west.post("/", lowstate.clone()).await.expect(401);
    assert_eq!(of_west.at(b.url()).post("/", lowstate).await.expect(200)["return"][0]["web1"], true);

    assert_eq!(call(&webops, "/v1/local", ping).await["master"], "west");
    webops.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(403);
    webops.post("/v1/logout", json!({})).await.expect(204);
    eventually("the logout to hold", || async { webops.at(b.url()).get("/v1/me").await.status == 401 }).await;
}
