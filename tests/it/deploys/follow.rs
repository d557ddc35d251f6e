//! What a running deploy says, and retries of one job.

use std::fs;

use futures_util::future::join_all;
use serde_json::json;

use super::{Log, follow_up, run};
use crate::{
    calls::{all_jobs, jid},
    harness::{Gateway, Reply},
    rollouts::{Held, act, ended, once, start, statuses},
    verdicts::assert_reason,
};

#[tokio::test]
async fn a_pending_check_shows_its_last_answer_and_its_tries_stay_out_of_the_list() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let file = gateway.scratch().join("health");
    fs::write(&file, "starting").unwrap();
    let checked = |timeout: u64| json!({"tgt": "*", "fun": "test.ping", "check": {"fun": "file.read", "arg": [file], "expect": "up", "timeout": timeout}});
    let job = start(&admin, checked(100)).await;
    let pending = once(&admin, &job, |job| job["results"]["minion1"]["last_answer"] == "\"starting\"").await;
    assert_eq!(statuses(&pending), "running pending");
    assert_reason(&pending["results"]["minion1"], "The last answer to file.read was: \"starting\"");
    assert_eq!(run(&admin, checked(1)).await["results"]["minion1"]["last_answer"], "\"starting\"");
    fs::write(&file, "up").unwrap();
    assert_eq!(ended(&admin, &job).await["results"]["minion1"].get("last_answer"), None);
    assert_eq!(all_jobs(&admin, "").await.len(), 2);
}

#[tokio::test]
async fn of_retries_at_the_same_time_one_runs_and_a_later_one_leaves_out_what_that_has_done() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let held = Held::new(&gateway, "held");
    log.fail("plain");
    let command = format!("{} && {{ {}; }}", log.command("plain"), held.command());
    let job = run(&admin, json!({"tgt": "*", "fun": "cmd.run", "arg": [command]})).await;
    assert_eq!(follow_up(&admin, &job, "retry").await["status"], "failed");
    log.mend("plain");

    let with_key = |key: usize| {
        let request = admin.request("POST", &format!("/v1/jobs/{}/retry", jid(&job)));
        Reply::to(request.header("idempotency-key", key.to_string()))
    };
    let replies = join_all((0..8).map(with_key)).await;
    let mut answers = Vec::from_iter(replies.iter().map(|reply| reply.status));
    let winner = answers.iter().position(|status| *status == 202).unwrap();
    answers.remove(winner);
    assert_eq!(answers, [409; 7]);
    assert_eq!(with_key(winner).await.expect(202)["jid"], replies[winner].json["jid"]);
    held.release();
    assert_eq!(ended(&admin, &replies[winner].json).await["status"], "succeeded");
    act(&admin, &job, "retry").await.expect(409);
    assert_eq!((held.runs(), ended(&admin, &job).await["retries"].as_array().unwrap().len()), (1, 2));
}
