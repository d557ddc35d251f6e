//! A deploy whose first minions are away, on real minions.

use std::fs;

use serde_json::{Value, json};

use super::{follow_up, run};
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
    assert_reason(&job, "none of the minions of order[0] could be sent the job");
    assert_eq!(statuses(&follow_up(&admin, &job, "retry").await), statuses(&job));

    let patient =
        start(&admin, deploy(json!({"tgt": "not web2", "tgt_type": "compound", "deliver_within": 600}))).await;
    salt.start_again("web1");
    assert_eq!(statuses(&ended(&admin, &patient).await), "failed failed succeeded");
    assert_eq!(lines(), "web1 db");

    // One of them is enough, also for the later retries, which have only the other.
    assert_eq!(statuses(&follow_up(&admin, &job, "retry").await), "failed failed succeeded no_response");
    let retry = follow_up(&admin, &job, "retry").await;
    assert_eq!(statuses(&follow_up(&admin, &retry, "retry").await), "failed failed no_response");
    assert_eq!(lines(), "web1 db web1 db db db");
}
