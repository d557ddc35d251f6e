//! A master with a syndic and another master below it.

use serde_json::json;

use super::{all_verdicts, assert_results, beside_salt, brisk, call};
use crate::{
    administration::trail,
    calls::{all_jobs, jid},
    harness::{Gateway, Salt, eventually},
    rules::{assert_denied, put_rules},
    verdicts::assert_reason,
};

#[tokio::test]
async fn minions_below_a_syndic_count_on_every_route_and_a_syndic_that_is_down_fails_the_job() {
    let top = Salt::start(json!({"minions": ["node1"], "master_config": brisk(json!({"order_masters": true}))}));
    let below = Salt::start(json!({"version": "3006.29", "minions": ["node2", "web7"], "syndic_of": top.ports()}));
    let gateway = Gateway::builder().salt(&top).start().await;
    let admin = gateway.salt_user("admin").await;
    let webops = gateway.salt_user("webops").await;
    let ping = |tgt: &str| json!({"tgt": tgt, "fun": "test.ping"});
    eventually("the syndic to pass jobs on", || async {
        call(&admin, "/v1/local", ping("web7")).await["status"] == "succeeded"
    })
    .await;

    let both = [("node1", "succeeded"), ("node2", "succeeded")];
    assert_results(&all_verdicts(&top, &admin, None, "node*").await, "succeeded", both);
    let only_below = json!({"tgt": "web*", "fun": "test.sleep", "arg": [8], "timeout": 1});
    let (slow, batch, subset, lowstate) = tokio::join!(
        call(&admin, "/v1/local", only_below),
        call(&admin, "/v1/local", json!({"tgt": "node*", "fun": "test.ping", "batch": 1})),
        call(&admin, "/v1/local", json!({"tgt": "web*", "fun": "test.ping", "subset": 1})),
        admin.post("/", json!([{"client": "local", "tgt": "node*", "fun": "test.ping"}])),
    );
    assert_results(&slow, "succeeded", [("web7", "succeeded")]);
    assert_results(&batch, "succeeded", both);
    assert_results(&subset, "succeeded", [("web7", "succeeded")]);
    assert_eq!(lowstate.expect(200)["return"][0], json!({"node1": true, "node2": true}));

    // The top master names none of the minions below, and the audit trail finds them all the same.
    let auditor = gateway.admin().await;
    for (minion, calls) in [("web7", 1), ("node2", 0)] {
        assert_eq!(trail(&auditor, &format!("jid={}&minion={minion}", jid(&slow))).await.len(), calls, "{minion}");
    }
    assert_eq!(trail(&auditor, &format!("jid={}", jid(&slow))).await.len(), 1);

    let limited = |tgt: &'static str| webops.post("/v1/local", ping(tgt));
    let (own, named, other, wide) = tokio::join!(limited("web*"), limited("web7"), limited("node2"), limited("*[27]"));
    assert_results(&own.expect(200), "succeeded", [("web7", "succeeded")]);
    assert_results(&named.expect(200), "succeeded", [("web7", "succeeded")]);
    assert_eq!((other.status, wide.status), (403, 403), "{other:?} {wide:?}");
    let foreign = all_jobs(&admin, "origin=master").await;
    assert_eq!(
        Vec::from_iter(
            foreign.iter().map(|job| (job["fun"].as_str().unwrap(), job["counts"]["total"].as_u64().unwrap()))
        ),
        [("cmd.shell", 2); 3]
    );
    assert_eq!(all_jobs(&admin, "origin=minion").await, [] as [serde_json::Value; 0]);

    let rule = json!({"name": "no-web", "when": {"fun": "test.arg", "tgt": "web*"}, "then": "deny"});
    put_rules(&auditor, json!([rule])).await;
    let ruled = |tgt: &str| admin.post("/v1/local", json!({"tgt": tgt, "fun": "test.arg"}));
    let (denied, allowed) = tokio::join!(ruled("*"), ruled("node2"));
    // The syndic has a minion's key, and counts as one.
    assert_denied(denied, "no-web denies test.arg on 4 minions");
    assert_results(&allowed.expect(200), "succeeded", [("node2", "succeeded")]);

    below.kill("node2");
    let job = beside_salt(&top, &admin, None, "node*", "echo fine").await;
    assert_results(&job, "failed", [("node1", "succeeded"), ("node2", "no_response")]);

    below.kill("syndic");
    let batch = json!({"tgt": "node*", "fun": "test.ping", "batch": 1});
    let (job, batch, exact, refused, unknown) = tokio::join!(
        call(&admin, "/v1/local", ping("node*")),
        call(&admin, "/v1/local", batch),
        call(&admin, "/v1/local", ping("node1")),
        limited("we*"),
        ruled("node*"),
    );
    assert_denied(unknown, "no-web denies test.arg on minions that cannot be known");
    for job in [&job, &batch] {
        assert_results(job, "failed", [("*@syndic1", "no_response"), ("node1", "succeeded")]);
        assert_reason(&job["results"]["*@syndic1"], "syndic did not answer");
    }
    assert_results(&exact, "succeeded", [("node1", "succeeded")]);
    assert!(refused.expect(403)["detail"].as_str().unwrap().contains("syndic1"));
}
