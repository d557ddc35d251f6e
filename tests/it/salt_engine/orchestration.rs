//! What an orchestration or a failed state sets off beside its own job.

use std::{fs, process::Command};

use serde_json::json;

use super::{call, ended, has_process, jid, job_when, marker, start, with};
use crate::{
    access::secrets::files_in,
    harness::{
        Gateway, Postgres, Salt, eventually,
        services::{program, stdout_of},
    },
    verdicts::assert_reason,
};

/// Gives the name of a new state file.
fn sls(salt: &Salt, content: &str) -> String {
    let name = marker();
    fs::write(salt.root().join(format!("states/{name}.sls")), content).unwrap();
    name
}

pub async fn a_cancelled_orchestration_names_and_stops_its_jobs(salt: &Salt) {
    let mut gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.salt_user("admin").await;
    let slow = sls(salt, "slow: {cmd.run: [name: sleep 600]}");
    let steps = format!(
        "first: {{salt.function: [name: test.echo, tgt: 'web*', arg: [{slow}], batch: 1, timeout: 60]}}\n\
         second: {{salt.state: [tgt: db1, sls: {slow}, concurrent: true, timeout: 60, require: [first]]}}"
    );
    let parent = start(&admin, "runner", call("state.orchestrate", json!([sls(salt, &steps)]))).await;
    assert_eq!(parent["kwarg"], json!({}));
    let state_run = eventually("the state run to be known", || async {
        let children = admin.get(&format!("/v1/jobs/{}", jid(&parent))).await.json["children"].take();
        let last = admin.get(&format!("/v1/jobs/{}", children.as_array()?.last()?.as_str()?)).await.json;
        (last["fun"] == "state.sls").then_some(last)
    })
    .await;
    assert_eq!([&state_run["parent"], &state_run["user"], &state_run["origin"]], [jid(&parent), "admin", "master"]);
    eventually("db1 to run it", || async { admin.get("/v1/running?tgt=db1").await.text.contains(jid(&state_run)) })
        .await;

    let cancelled = admin.post(&format!("/v1/jobs/{}/cancel", jid(&parent)), json!({})).await.expect(200);
    assert_reason(&cancelled, "The orchestration was stopped");
    assert_eq!(ended(&admin, jid(&state_run)).await["status"], "cancelled");
    eventually("both processes to end", || async { !has_process(jid(&parent)) && !has_process(jid(&state_run)) }).await;
    let mut echoed = Vec::new();
    for child in cancelled["children"].as_array().unwrap() {
        let child = ended(&admin, child.as_str().unwrap()).await;
        echoed.extend(["web1", "web2"].into_iter().filter(|minion| child["results"][minion]["return"] == slow));
    }
    echoed.sort_unstable();
    assert_eq!(echoed, ["web1", "web2"]);
    gateway.restart().await;
    assert_eq!(job_when(&admin, jid(&parent), |_| true).await, cancelled);
}

pub async fn a_planted_secret_shows_in_nothing_that_leaves_the_process(salt: &Salt) {
    let postgres = Postgres::start();
    let database = postgres.fresh_database();
    let gateway = Gateway::builder().salt(salt).database(&database).flag("--redact", "pin*").start().await;
    let admin = gateway.admin().await;
    let mut events = admin.events("/v1/events").await;
    let hidden = marker();
    let named = marker();
    let fails = sls(
        salt,
        "tell: {event.send: [name: planted/told, data: {value: {{ pillar.value }} }]}\n\
         fail: {cmd.run: [name: 'echo {{ pillar.value }}; false', require: [tell]]}",
    );
    let steps = format!(
        "step: {{salt.state: [tgt: web2, sls: {fails}, concurrent: true, timeout: 60, pillar: {{value: {{{{ pillar.value }}}} }}]}}"
    );
    let pillar = json!({"value": {"get_param": "value"}});
    let apply =
        json!({"tgt": "web1", "fun": "state.sls", "arg": [fails], "kwarg": {"concurrent": true, "pillar": pillar}});
    let orchestrate =
        json!({"client": "runner", "fun": "state.orch", "arg": [sls(salt, &steps)], "kwarg": {"pillar": pillar}});
    let template = json!({
        "parameters": {"value": {"type": "string", "hidden": true, "default": hidden}},
        "resources": {"apply": {"create": apply}, "orchestrate": {"create": orchestrate}}});
    admin.post("/v1/stacks", json!({"name": "planted", "template": template, "rollback": false})).await.expect(202);
    let stack = admin.get("/v1/stacks/planted?wait=110").await.expect(200);
    assert_eq!(stack["status"], "CREATE_FAILED", "{stack}");

    // The rest goes to the spool. The lab has no syndic, so its copy of a load is fired by hand.
    postgres.stop("");
    let job = stack["resources"]["apply"]["jid"].as_str().unwrap();
    salt.fire(&format!("syndic/below/salt/job/{job}/new"), json!({"jid": job, "arg": [hidden]}));
    salt.fire("cmd.run", json!({"result": false, "retcode": 2, "comment": hidden, "name": fails}));
    let arg = json!([
        format!(r#"pillar={{"password": "{named}"}}"#),
        format!("db_password={named}"),
        format!("pin_code={named}")
    ]);
    let echo = with(super::local("db1", "test.arg_type", arg), json!({"kwarg": {"api_token": named, "secret": named}}));
    let echo = super::run(&admin, "local", echo).await;
    assert_eq!(echo["results"]["db1"]["return"]["kwargs"]["pillar"], "<class 'dict'>", "{echo}");
    events.next_tagged(&format!("saltgate/job/{}/end", jid(&echo))).await;
    let spool = files_in(&gateway.data_dir().join("spool"));
    postgres.start_again("");
    eventually("the spool to be replayed", || async { admin.get("/v1/jobs").await.status == 200 }).await;

    let masked = |tag: &str| {
        events.seen.iter().filter(|e| e.tag().contains(tag) && e.json.to_string().contains("[redacted]")).count()
    };
    assert!(masked("cmd.run") >= 3 && masked("planted/told") >= 2 && masked("syndic/") == 1 && masked("/args") >= 1);
    let stream = events.seen.iter().map(|event| event.json.to_string()).collect();
    let dump = stdout_of(Command::new(program("pg_dump")).arg(&database));
    assert!(spool.contains("syndic/below") && dump.contains("planted/told"));
    let replies = format!("{stack}{echo}");
    for (place, text) in
        [("stream", stream), ("replies", replies), ("spool", spool), ("database", dump), ("log", gateway.logs())]
    {
        let leak = text
            .find(&hidden)
            .or(text.find(&named))
            .map(|at| &text[text.floor_char_boundary(at.saturating_sub(600))..at]);
        assert_eq!(leak, None, "in the {place}");
    }
}
