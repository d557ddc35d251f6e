//! Two peers of a Salt cluster, each with a replica.

use serde_json::json;

use super::{all_verdicts, assert_results, beside_salt, brisk, call, is_running};
use crate::{
    calls::{all_jobs, jid},
    harness::{Gateway, Postgres, Salt, eventually, free_port},
};

#[tokio::test]
async fn a_clusters_events_are_stored_once_and_a_runner_is_judged_and_cancelled_on_its_own_peer() {
    let keys = tempfile::tempdir().unwrap();
    let ports = [(); 3].map(|()| free_port());
    let peer = |own: &str, other: &str, minions: &[&str]| {
        let config = json!({
            "id": own, "cluster_id": "prod", "cluster_peers": [other], "cluster_pki_dir": keys.path(),
            "cluster_pool_port": ports[0], "ret_port": ports[1], "publish_port": ports[2],
        });
        Salt::start(json!({"address": own, "minions": minions, "master_config": brisk(config)}))
    };
    let first = peer("127.0.0.1", "127.0.0.2", &[]);
    let second = peer("127.0.0.2", "127.0.0.1", &["web1", "web2"]);
    let a = Gateway::builder().salt(&first).database(Postgres::shared().fresh_database()).start().await;
    let b = Gateway::builder().salt(&second).replica_of(&a).start().await;
    let on_a = a.salt_user("admin").await;
    let on_b = on_a.at(b.url());
    let masters = eventually("both replicas", || async {
        Some(on_a.get("/v1/masters").await.expect(200)["items"].take()).filter(|all| all[0]["replicas"] == 2)
    })
    .await;
    assert_eq!((masters.as_array().unwrap().len(), &masters[0]["name"]), (1, &json!("prod")));

    eventually("the peers to pass jobs on", || async {
        call(&on_a, "/v1/local", json!({"tgt": "web*", "fun": "test.ping", "timeout": 2})).await["status"]
            == "succeeded"
    })
    .await;

    // The token is the first peer's alone, and the minions are connected to the second.
    let mut streamed = on_a.events("/v1/events?tag=*/job/*").await;
    let job = all_verdicts(&first, &on_b, None, "web*").await;
    assert_results(&job, "succeeded", [("web1", "succeeded"), ("web2", "succeeded")]);
    let stored = on_a.get(&format!("/v1/jobs/{}/events", jid(&job))).await.expect(200);
    let last = call(&on_a, "/v1/local", json!({"tgt": "web1", "fun": "test.ping"})).await;
    streamed.next_tagged(&format!("saltgate/job/{}/end", jid(&last))).await;
    for stage in ["new", "ret/web1", "ret/web2"] {
        let tag = format!("salt/job/{}/{stage}", jid(&job));
        assert_eq!(
            stored["items"].as_array().unwrap().iter().filter(|event| event["tag"] == tag).count(),
            1,
            "{stored}"
        );
        assert_eq!(streamed.seen.iter().filter(|event| event.tag() == tag).count(), 1, "{tag}");
    }

    let local = b.admin().await;
    let slow = call(&local, "/v1/runner", json!({"fun": "test.sleep", "arg": [5]}));
    let mut by_hand = second.command("salt-run");
    let by_hand = tokio::task::spawn_blocking(move || by_hand.args(["test.sleep", "6"]).output().unwrap());
    assert_eq!(slow.await["status"], "succeeded");
    assert!(by_hand.await.unwrap().status.success());
    let foreign =
        eventually("the runner of salt-run", || async { all_jobs(&on_a, "origin=master&fun=test.sleep").await.pop() })
            .await;
    let ended = on_a.get(&format!("/v1/jobs/{}/events", jid(&foreign))).await.text;
    assert!(!ended.contains("is gone"), "{ended}");

    let endless = local.post("/v1/runner/async", json!({"fun": "test.sleep", "arg": [600]})).await.expect(202);
    let title = format!("jid={})", jid(&endless));
    eventually("its process", || async { is_running(&title) }).await;
    let cancelled = local.at(a.url()).post(&format!("/v1/jobs/{}/cancel", jid(&endless)), json!({})).await.expect(200);
    assert_eq!(cancelled["status"], "cancelled");
    eventually("its process to end", || async { !is_running(&title) }).await;

    second.kill("web2");
    let job = beside_salt(&first, &on_a, None, "web*", "echo fine").await;
    assert_results(&job, "failed", [("web1", "succeeded"), ("web2", "no_response")]);
}
