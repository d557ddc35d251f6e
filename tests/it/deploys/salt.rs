//! Limits across jobs on real minions, through two replicas.

use std::fs;

use serde_json::{Value, json};

use super::{
    id,
    limits::{assert_all_free, waits_for},
    of_results, places, run,
};
use crate::{
    calls::jid,
    harness::{Gateway, Postgres, Salt, eventually},
    rollouts::{ended, start, statuses, with},
    rules::put_rules,
    verdicts::assert_reason,
};

const ODD: &str = "x;touch pwned";

#[tokio::test]
async fn one_of_each_pair_holds_across_replicas_a_crash_and_a_minion_that_is_down() {
    let of = |cluster: &str| json!({"grains": {"role": "db", "cluster": cluster}});
    let salt = Salt::start(json!({
        "minions": ["a1", "a2", "b1", ODD],
        "master_config": {"timeout": 6, "gather_job_timeout": 6},
        "minion_config": {"a1": of("a"), "a2": of("a"), "b1": of("b")},
    }));
    let database = Postgres::shared().fresh_database();
    let mut one = Gateway::builder().salt(&salt).database(&database).start().await;
    let other = Gateway::builder().salt(&salt).replica_of(&one).start().await;
    let first = one.admin().await;
    let second = first.at(other.url());
    let root = salt.root();
    let lines = || fs::read_to_string(root.join("calls")).unwrap_or_default().trim().replace('\n', ", ");
    let note = |word: &str| {
        let start = format!("cd {}; echo {word} ", root.display());
        json!({"fun": "cmd.run", "arg": [{"list_join": ["", [start, id(), " >> calls"]]}], "timeout": 60})
    };

    // An id is data, or its minion is left out.
    let odd = json!({"tgt": [ODD], "tgt_type": "list", "fun": "test.ping", "timeout": 60});
    let job = run(&first, with(odd.clone(), json!({"before": [note("out")]}))).await;
    assert_reason(&job["results"][ODD], "more than a name");
    let echo = json!({"tgt": "b1", "fun": "test.echo", "arg": [id()], "expect": ODD});
    assert_eq!(run(&first, with(odd, json!({"before": [echo]}))).await["status"], "succeeded");
    assert!(lines().is_empty() && !root.join("pwned").exists());

    // The state runs of two turns meet on one minion.
    let slow = json!({"tgt": "b1", "fun": "state.single", "arg": ["cmd.run", "sleep 2"]});
    let both = json!({"tgt": "a*", "fun": "test.ping", "batch": 2, "before": [slow], "timeout": 60});
    assert_eq!(statuses(&run(&first, both).await), "succeeded succeeded succeeded");

    let rule = json!([{"name": "pairs", "when": {"fun": "cmd.*", "tgt": "G@role:db"}, "then": {"max_unavailable": 1, "per": "cluster"}}]);
    put_rules(&first, rule).await;
    second.get("/v1/rules").await.expect(200);
    let gated = format!("cd {}; until [ -e gate ]; do sleep 0.1; done", root.display());
    let deploy = |tgt: &str, command: &str| json!({"tgt": tgt, "fun": "cmd.run", "arg": [command], "timeout": 60, "before": [note("out")], "after": [note("in")]});
    let slow = with(deploy("a1", "true"), json!({"before": [note("out"), {"fun": "cmd.run", "arg": [gated]}]}));
    let slow = start(&first, slow).await;
    let step = async || second.get(&format!("/v1/jobs/{}", jid(&slow))).await.json["results"]["a1"]["steps"][1].clone();
    let is_sent = async |step: Value| {
        let path = format!("/v1/jobs/{}", step["jid"].as_str().unwrap_or_default());
        second.get(&path).await.json["results"]["a1"].is_object()
    };
    eventually("the second step", || async { is_sent(step().await).await }).await;
    let waiting = start(&second, with(deploy("a2,b1", "true"), json!({"tgt_type": "list"}))).await;
    waits_for(&first, &waiting, "a2", "allows 1 of a to be unavailable: a1 is at work").await;
    eventually("the other pair", || async { lines().ends_with("in b1") }).await;
    one.kill().await;
    fs::write(root.join("gate"), "").unwrap();
    assert_eq!(statuses(&ended(&second, &slow).await), "succeeded succeeded");
    assert_eq!(statuses(&ended(&second, &waiting).await), "succeeded succeeded succeeded");
    assert_eq!(lines(), "out a1, out b1, in b1, in a1, out a2, in a2");
    assert_all_free(&second).await;

    // Nothing has asked a1 since it has gone.
    salt.kill("a1");
    let job = start(&second, deploy("a2", "true")).await;
    waits_for(&second, &job, "a2", "a1 is down").await;
    assert_eq!(places(&second).await["pools"][0]["unavailable"][0]["state"], "down");
    assert!(lines().ends_with("in a1, out a2, in a2"));
    salt.start_again("a1");
    assert_eq!(of_results(&ended(&second, &job).await, "status"), json!(["succeeded"]));
}
