//! A deploy whose first minions are away, or fail.

use std::fs;

use serde_json::{Value, json};

use super::{Log, follow_up, limits::waits_for, run};
use crate::{
    harness::{Gateway, Salt},
    rollouts::{ended, start, statuses, with},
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
