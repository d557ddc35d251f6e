//! Deploys and limits on two masters. `east` has `minion1`, and `west` has another `minion1` and `minion2`.

use serde_json::{Value, json};

use super::{
    Log, follow_up,
    limits::{assert_all_free, waits_for},
    of_results, places, run,
};
use crate::{
    fleet,
    harness::Postgres,
    rollouts::{Held, act, ended, start, statuses, with},
    rules::put_rules,
    topologies::{masters_up, routing::two_masters},
    verdicts::assert_reason,
};

#[tokio::test]
async fn a_deploy_rolls_back_on_each_master_and_a_limit_counts_the_minions_of_both() {
    let (east, west, admin) = two_masters(Postgres::shared()).await;
    let at_west = admin.at(west.url());
    let log = Log::new(&east);
    let balancer = with(log.step("out"), json!({"tgt": "minion2"}));
    let everywhere =
        |before| log.deploy(json!({"master": "*", "max_failures": 0, "order": ["minion1"], "before": [before]}));
    let refusal = admin.post("/v1/local", everywhere(balancer.clone())).await.expect(422);
    assert!(refusal["detail"].as_str().unwrap().contains("before[0].tgt: no minion of east"), "{refusal}");

    log.fail("in minion2");
    let job = run(&admin, everywhere(with(balancer, json!({"master": "west"})))).await;
    assert!(log.take().ends_with("in 1, out 2, deploy, in 2, out 2, undo, in 2"));
    assert_reason(&job, "Not rolled back: minion1@east, minion1@west, minion2. It left minion2 drained");
    log.mend("in minion2");
    follow_up(&at_west, &job, "rollback").await;
    assert_eq!(log.take(), "out 2, undo, in 2, out 1, undo, in 1, out 1, undo, in 1");
    assert_eq!(of_results(&ended(&at_west, &job).await, "rolled_back"), json!([true, true, true]));

    let rules = json!([
        {"name": "one", "when": {"fun": "cmd.run"}, "then": {"max_unavailable": 1}},
        {"name": "alone", "when": {"fun": "cmd.run"}, "then": "exclusive"},
    ]);
    put_rules(&admin, rules).await;
    at_west.get("/v1/rules").await.expect(200);
    fleet::once(&at_west, "/v1/minions", |page| page["total"] == 3).await;
    let held = Held::new(&east, "held");
    let first = start(&admin, held.call(json!({"tgt": "minion1"}))).await;
    held.until_runs(1).await;
    at_west.post("/v1/local", with(log.call("same"), json!({"tgt": "minion1", "master": "east"}))).await.expect(409);
    let second = start(&at_west, with(log.call("other"), json!({"tgt": "minion1"}))).await;
    waits_for(&admin, &second, "minion1", "minion1 is at work").await;
    assert_eq!(log.take(), "");
    held.release();
    assert_eq!([&ended(&admin, &first).await["status"], &ended(&admin, &second).await["status"]], ["succeeded"; 2]);
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn the_minions_of_a_master_that_cannot_be_asked_count_as_unavailable() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let log = Log::new(&east);
    put_rules(&admin, json!([{"name": "two", "when": {"fun": "cmd.run"}, "then": {"max_unavailable": 2}}])).await;
    fleet::once(&admin, "/v1/minions", |page| page["total"] == 3).await;
    west.terminate().await;
    let job = start(&admin, log.deploy(json!({"tgt": "minion1"}))).await;
    waits_for(&admin, &job, "minion1", "the master of minion2 cannot be asked").await;
    let pool = &places(&admin).await["pools"][0];
    assert_eq!(json!([pool["unavailable"][1]["master"], pool["unavailable"][1]["state"]]), json!(["west", "unknown"]));
    assert_eq!(log.take(), "");
    west.restart().await;
    assert_eq!(ended(&admin, &job).await["status"], "succeeded");
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn a_retry_goes_to_a_master_that_did_not_take_the_job_and_fails_while_that_is_away() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let log = Log::new(&east);
    west.terminate().await;
    let ordered = run(&admin, log.deploy(json!({"master": "*", "order": ["minion2"]}))).await;
    assert_reason(&ordered, "none of the minions of order[0]");
    log.fail("plain");
    let plain = run(&admin, with(log.call("plain"), json!({"master": "*", "tgt": "*"}))).await;
    log.mend("plain");
    let partly = follow_up(&admin, &plain, "retry").await;
    assert_eq!(json!([partly["status"], partly["results"]["*@west"]["status"]]), json!(["failed", "no_response"]));
    let refusal = act(&admin, &plain, "retry").await.expect(409);
    assert!(refusal["detail"].as_str().unwrap().contains("only the minions of west"), "{refusal}");
    assert_reason(&follow_up(&admin, &ordered, "retry").await, "none of the minions of order[0]");
    assert_eq!(log.take(), "plain, plain");

    west.restart().await;
    masters_up(&admin, 2).await;
    let rest = follow_up(&admin, &partly, "retry").await;
    assert_eq!(json!([rest["status"], of_results(&rest, "master")]), json!(["succeeded", ["west", "west"]]));
    act(&admin, &plain, "retry").await.expect(409);
    assert_eq!(follow_up(&admin, &ordered, "retry").await["status"], "succeeded");
    assert_eq!(log.take(), "plain, plain, out 2, deploy, in 2, out 1, deploy, in 1, out 1, deploy, in 1");
}

#[tokio::test]
async fn a_retry_finds_a_listed_minion_whose_master_was_away_and_is_refused_for_one_that_none_has() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let log = Log::new(&east);
    let listed = |ids: Value| json!({"master": "*", "tgt": ids, "tgt_type": "list"});
    let typo = run(&admin, with(log.call("typo"), listed(json!(["minion2", "nobody"])))).await;
    assert_reason(&typo["results"]["nobody"], "no accepted key");
    assert_eq!(act(&admin, &typo, "retry").await.expect(422)["code"], "no_minions_matched");
    assert_eq!(log.take(), "typo");

    west.terminate().await;
    let ordered = with(listed(json!(["minion1", "minion2"])), json!({"order": ["minion2"]}));
    let job = run(&admin, log.deploy(ordered)).await;
    assert_reason(&job["results"]["minion2"], "It may belong to another");
    assert_eq!((&follow_up(&admin, &job, "retry").await["status"], log.take().as_str()), (&json!("failed"), ""));
    west.restart().await;
    masters_up(&admin, 2).await;
    assert_eq!(statuses(&follow_up(&admin, &job, "retry").await), "succeeded succeeded succeeded succeeded");
    assert_eq!(log.take(), "out 2, deploy, in 2, out 1, deploy, in 1, out 1, deploy, in 1");
    act(&admin, &job, "retry").await.expect(409);
}

#[tokio::test]
async fn a_master_that_was_away_only_for_a_retry_keeps_what_has_succeeded_there() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let log = Log::new(&east);
    log.fail("out minion1");
    let job = run(&admin, log.deploy(json!({"master": "*"}))).await;
    assert_eq!(statuses(&job), "failed failed failed succeeded");
    log.mend("out minion1");
    west.terminate().await;
    let retry = follow_up(&admin, &job, "retry").await;
    west.restart().await;
    masters_up(&admin, 2).await;
    log.take();
    assert_eq!(of_results(&follow_up(&admin, &retry, "retry").await, "master"), json!(["west"]));
    assert_eq!(log.take(), "out 1, deploy, in 1");
}
