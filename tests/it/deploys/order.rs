//! A deploy whose first minions are away, or fail.

use std::fs;

use serde_json::{Value, json};

use super::{Log, follow_up, limits::waits_for, run};
use crate::{
    harness::{Gateway, Salt},
    rollouts::{ended, start, statuses, with},
    rules::put_rules,
    verdicts::assert_reason,
};

#[tokio::test]
async fn no_later_minion_starts_while_none_of_an_earlier_target_of_order_can() {
    let canary = json!({"grains": {"canary": true}});
    let salt = Salt::start(json!({
        "minions": ["db", "web1", "web2"],
        "files": {"states/app.sls": "nothing: test.succeed_without_changes"},
        "master_config": {"timeout": 6, "gather_job_timeout": 6},
        "minion_config": {"web1": canary, "web2": canary},
    }));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    let calls = salt.root().join("calls");
    let lines = || fs::read_to_string(&calls).unwrap_or_default().trim().replace('\n', " ");
    let command = format!("echo {{{{ grains.id }}}} >> {}; [ {{{{ grains.id }}}} != db ]", calls.display());
    let deploy = |fields: Value| {
        let call = json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "kwarg": {"template": "jinja"}});
        with(with(call, json!({"batch": 1, "order": ["G@canary:true"]})), fields)
    };
    salt.kill("web1");
    salt.kill("web2");

    let job = run(&admin, deploy(json!({}))).await;
    assert_eq!((statuses(&job).as_str(), lines().as_str()), ("failed cancelled no_response no_response", ""));
    assert_reason(&job, "it has succeeded on none of the minions of order[0]");
    assert_eq!(statuses(&follow_up(&admin, &job, "retry").await), statuses(&job));
    let preview = json!({"tgt": "*", "fun": "state.apply", "arg": ["app"], "preview": true, "order": ["web*"]});
    assert_reason(&run(&admin, preview).await, "none of the minions of order[0]");

    let patient =
        start(&admin, deploy(json!({"tgt": "not web2", "tgt_type": "compound", "deliver_within": 600}))).await;
    waits_for(&admin, &patient, "db", "until the job has succeeded on a minion of order[0]").await;
    salt.start_again("web1");
    assert_eq!(statuses(&ended(&admin, &patient).await), "failed failed succeeded");
    assert_eq!(lines(), "web1 db");

    // One of them is enough, also for the later retries, which have only the other.
    assert_eq!(statuses(&follow_up(&admin, &job, "retry").await), "failed failed succeeded no_response");
    let retry = follow_up(&admin, &job, "retry").await;
    assert_eq!(statuses(&follow_up(&admin, &retry, "retry").await), "failed failed no_response");
    assert_eq!(lines(), "web1 db web1 db db db");
}

#[tokio::test]
async fn a_canary_that_fails_stops_the_deploy_whatever_the_budget() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    log.fail("out minion3");
    for budget in [json!(null), json!(1)] {
        let job = run(&admin, log.deploy(json!({"order": ["minion3"], "max_failures": budget}))).await;
        assert_eq!((statuses(&job).as_str(), log.take().as_str()), ("failed cancelled cancelled failed", "out 3"));
    }
    let job = run(&admin, log.deploy(json!({"order": ["nobody", "minion[23]"], "max_failures": 1}))).await;
    assert_eq!(statuses(&job), "failed succeeded succeeded failed");
}

#[tokio::test]
async fn a_minion_that_another_job_has_left_drained_does_not_go_before_the_canary() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let deploy = log.deploy(json!({"order": ["minion2"], "max_failures": 0}));
    log.fail("in minion1");
    let first = run(&admin, deploy.clone()).await;
    assert!(log.take().ends_with("out 1, undo, in 1"));
    log.mend("in minion1");

    log.fail("deploy");
    let other = run(&admin, deploy).await;
    follow_up(&admin, &other, "retry").await;
    assert_eq!(log.take(), ["out 2, deploy, out 2, undo, in 2"; 2].join(", "));
    log.mend("deploy");
    assert_eq!(follow_up(&admin, &first, "retry").await["status"], "succeeded");
    assert_eq!(log.take(), "out 1, deploy, in 1");
}

#[tokio::test]
async fn under_a_limit_a_retry_first_repairs_the_minion_that_its_job_has_left_drained() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    log.fail("out minion2");
    log.fail("in minion3");
    let job = run(&admin, log.deploy(json!({"order": ["minion[12]"]}))).await;
    admin.post("/v1/rules/places/free", json!({"minion": "minion2"})).await.expect(200);
    log.mend("out minion2");
    log.mend("in minion3");
    log.take();
    put_rules(&admin, json!([{"name": "one", "when": {"fun": "cmd.*"}, "then": {"max_unavailable": 1}}])).await;
    assert_eq!(follow_up(&admin, &job, "retry").await["status"], "succeeded");
    assert_eq!(log.take(), "out 3, deploy, in 3, out 2, deploy, in 2");
}
