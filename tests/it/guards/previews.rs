//! What runs before an approval, and what an approval is for.

use std::fs;

use serde_json::{Value, json};

use super::{Fleet, HOLD, local, run, secrets};
use crate::{
    access::accounts::add_key,
    calls::jid,
    harness::{Client, eventually},
    rollouts::{act, ended, once, start, statuses, with},
    rules::put_rules,
    verdicts::assert_reason,
};

const APP: &str = "\
config:
  file.managed:
    - name: $LAB/{{ grains.id }}.conf
    - source: salt://app.conf
    - template: jinja
    - context: {version: {{ pillar.get('version', 'none') | json }}}
setup:
  cmd.script:
    - source: salt://setup.sh
    - template: jinja
data:
  file.serialize:
    - {name: $LAB/data.json}
    - {dataset_pillar: motd}
    - {serializer: json}
tree:
  file.recurse:
    - {name: $LAB/tree}
    - {source: 'salt://tree'}
";
const CONFIG: &str = "version {{ version }}\n";
const PILLAR: &str = "dsn: planted-in-pillar\nmotd: good morning";
const SCRIPT: &str = "#!/bin/sh\necho as reviewed >> $LAB/ran\n";

async fn previews_hold(version: &str) {
    let files = json!({
        "states/app.sls": APP, "states/app.conf": CONFIG, "states/setup.sh": SCRIPT, "states/hold.sls": HOLD,
        "states/broken.sls": "a: {{ no_such_name.field }}", "states/top.sls": "base: {'*': [hello]}",
        "pillar/top.sls": "base: {'*': [vault]}", "pillar/vault.sls": PILLAR, "states/tree/a/b.txt": "in the tree",
    });
    let fleet = Fleet::start(version, files).await;
    let ci = add_key(&fleet.gateway, "ci", "['state.*', cmd.run]");
    let unless = json!({"test": true, "action": "nightly-*"});
    put_rules(
        &fleet.admin,
        json!([{"name": "ask", "when": {"fun": "state.*", "user": "key:ci"}, "then": {"approvals": 1}}]),
    )
    .await;
    no_code_runs_before_an_approval(&fleet, &ci).await;
    a_plan_pins_texts_and_scripts(&fleet, &ci).await;
    a_preview_that_does_not_render_fails_with_salts_error(&ci).await;
    a_second_test_waits_its_turn(&fleet, &ci).await;
    put_rules(
        &fleet.admin,
        json!([{"name": "ask", "when": {"fun": "state.*"}, "unless": unless, "then": {"approvals": 1}}]),
    )
    .await;
    a_nightly_test_run_needs_no_approval(&fleet).await;
    secrets::pillar_is_shown_only_to_those_who_may_read_it(&fleet).await;
    secrets::a_stack_passes_pillar_on_and_shows_none(&fleet).await;
}

#[tokio::test]
async fn previews_hold_on_a_salt_master() {
    previews_hold("3008.4").await;
}

#[tokio::test]
async fn previews_hold_with_3006_on_a_salt_master() {
    previews_hold("3006.29").await;
}

fn preview(sls: &str, version: &str) -> Value {
    with(
        local("web1", "state.apply", json!([sls])),
        json!({"kwarg": {"pillar": {"version": version}}, "preview": true}),
    )
}

async fn awaiting(requester: &Client, call: Value) -> Value {
    let job = once(requester, &start(requester, call).await, |job| job["phase"] != "previewing").await;
    assert_eq!(job["phase"], "awaiting_approval", "{job}");
    job
}

async fn approved(fleet: &Fleet, job: &Value) -> Value {
    act(&fleet.admin, job, "approve").await.expect(200);
    ended(&fleet.admin, job).await
}

async fn no_code_runs_before_an_approval(fleet: &Fleet, ci: &Client) {
    let mark = fleet.path("mark");
    for version in [format!("__slot__:salt:cmd.run('touch {}')", mark.display()), "$(id)".into()] {
        let refusal = ci.post("/v1/local/async", preview("app", &version)).await.expect(422);
        assert!(refusal["detail"].to_string().contains("pillar"), "{refusal}");
        let unseen = awaiting(ci, with(preview("app", &version), json!({"preview": false}))).await;
        act(ci, &unseen, "reject").await.expect(200);
    }
    assert!(!mark.exists());
}

async fn a_plan_pins_texts_and_scripts(fleet: &Fleet, ci: &Client) {
    for (file, swapped, reviewed) in [
        ("states/app.conf", "swapped\n", CONFIG),
        ("states/tree/a/b.txt", "swapped", "in the tree"),
        ("pillar/vault.sls", "motd: swapped", PILLAR),
        ("states/setup.sh", "#!/bin/sh\necho swapped >> $LAB/ran\n", SCRIPT),
    ] {
        let job = awaiting(ci, preview("app", "1.2.3")).await;
        fleet.write(file, swapped);
        let job = approved(fleet, &job).await;
        assert_reason(&job["results"]["web1"], "plan had changed");
        assert!(!fleet.path("web1.conf").exists() && !fleet.path("ran").exists());
        fleet.write(file, reviewed);
    }

    let job = awaiting(ci, preview("app", "1.2.3")).await;
    let plan = async |viewer: &Client| viewer.get(&format!("/v1/jobs/{}/plan", jid(&job))).await.expect(200);
    let states = plan(&fleet.admin).await["items"][0]["states"].take();
    assert_eq!(states[0]["changes"]["text"], "version 1.2.3\n", "{states}");
    assert!(states[1]["changes"]["text"].to_string().contains("echo as reviewed"), "{states}");
    assert_eq!(states[2]["changes"]["text"], "\"good morning\"", "{states}");
    assert_eq!(states[3]["changes"]["text"], "==> a/b.txt <==\nin the tree\n", "{states}");
    assert!(!plan(&add_key(&fleet.gateway, "onlooker", "'@jobs'")).await.to_string().contains("version 1.2.3"));
    let mut show = fleet.gateway.command(&["jobs", jid(&job), "--url", fleet.gateway.url()]);
    let shown = String::from_utf8(show.env("SALTGATE_TOKEN", fleet.admin.token()).output().unwrap().stdout).unwrap();
    assert!(shown.contains("version 1.2.3"), "{shown}");

    assert_eq!(statuses(&approved(fleet, &job).await), "succeeded succeeded");
    assert_eq!([fleet.lines("web1.conf"), fleet.lines("ran")], [["version 1.2.3"], ["as reviewed"]]);
}

async fn a_preview_that_does_not_render_fails_with_salts_error(ci: &Client) {
    let job = ended(ci, &start(ci, preview("broken", "1")).await).await;
    assert_eq!(statuses(&job), "failed failed");
    assert!(job["results"]["web1"]["return"].to_string().contains("no_such_name"), "{job}");
}

async fn a_second_test_waits_its_turn(fleet: &Fleet, ci: &Client) {
    let job = awaiting(ci, with(preview("app", "2"), json!({"max_failures": 0}))).await;
    let other = start(&fleet.admin, local("web1", "state.apply", json!(["hold"]))).await;
    eventually("the other run", || async { fleet.path("holding").exists() }).await;
    act(&fleet.admin, &job, "approve").await.expect(200);
    fleet.until_asked_again("saltutil.running").await;
    assert_eq!(statuses(&once(ci, &job, |_| true).await), "running pending");
    fs::write(fleet.path("go"), "").unwrap();
    assert_eq!(statuses(&ended(&fleet.admin, &other).await), "succeeded succeeded");
    assert_eq!(statuses(&ended(ci, &job).await), "succeeded succeeded");
    assert_eq!(fleet.lines("web1.conf"), ["version 2"]);
}

async fn a_nightly_test_run_needs_no_approval(fleet: &Fleet) {
    let admin = &fleet.admin;
    let call = json!({"tgt": "web2", "fun": "state.apply", "kwarg": {"test": true}, "batch": "25%"});
    for (name, call, is_exempt) in [
        ("nightly-check", call.clone(), true),
        ("other", call.clone(), false),
        ("nightly-fix", with(call.clone(), json!({"kwarg": {"test": false}})), false),
        (
            "nightly-slot",
            with(call, json!({"kwarg": {"test": true, "pillar": {"a": "__slot__:salt:test.echo(a)"}}})),
            false,
        ),
    ] {
        admin.put(&format!("/v1/actions/{name}"), json!({"call": call})).await.expect(201);
        let job = admin.post(&format!("/v1/actions/{name}/run"), json!({"wait": 110})).await.json;
        assert_eq!(
            (job["status"] == "succeeded", job["phase"] == "awaiting_approval"),
            (is_exempt, !is_exempt),
            "{job}"
        );
    }
    assert_eq!(run(admin, "local", local("web2", "test.ping", json!([]))).await["status"], "succeeded");
}
