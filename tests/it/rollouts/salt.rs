//! The manual's patch night and a preview, on minions that really restart.

use std::{fs, path::Path, time::SystemTime};

use serde_json::{Value, json};

use super::{act, ended, once, start, statuses, waves};
use crate::{
    access::{accounts::add_key, secrets::files_in},
    calls::{all_jobs, jid},
    console::run_in_node,
    harness::{Client, Gateway, Process, Salt, eventually},
    rules::put_rules,
    verdicts::assert_reason,
};

/// A lab has no host of its own to reboot, and no service manager. The test restarts the minion, and notes when.
const STATUS: &str = "import os, time\n\
    def uptime():\n    return {'seconds': int(time.time() - os.stat('$LAB/booted-' + __grains__['id']).st_mtime)}\n";
const SERVICE: &str = "def status(name):\n    \
    with open('$LAB/night', 'a') as log:\n        log.write('check ' + __grains__['id'] + '\\n')\n    \
    return __grains__['id'] != 'web3'\n";
/// On web2 the reboot comes before the return.
const PATCH: &str = "upgrade and reboot:\n  cmd.run:\n    - name: echo patch {{ grains.id }} >> $LAB/night\
    {% if grains.id == 'web2' %}; sleep 600{% endif %}\n";
const MOTD: &str = "nothing:\n  test.nop\nmotd:\n  cmd.run:\n    - name: echo {{ pillar.db_password }} >> $LAB/applied\n    \
    - unless: test -e $LAB/done-{{ grains.id }}\n";

fn lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_patch_night_and_an_approved_preview_run_on_a_salt_master() {
    let minion = json!({"module_dirs": ["$LAB/extra"]});
    let salt = Salt::start(json!({
        "minions": ["web1", "web2", "web3"],
        "master_config": {"timeout": 6, "gather_job_timeout": 6},
        "minion_config": {"web1": minion, "web2": minion, "web3": minion},
        "files": {
            "extra/status.py": STATUS, "extra/service.py": SERVICE, "states/patch.sls": PATCH, "states/motd.sls": MOTD,
        },
    }));
    let mut gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    patch_night(&salt, &mut gateway, &admin).await;
    preview(&salt, &gateway, &admin).await;
}

async fn patch_night(salt: &Salt, gateway: &mut Gateway, admin: &Client) {
    let night = salt.root().join("night");
    let patched =
        async |id: &str| eventually("the patch", || async { lines(&night).contains(&format!("patch {id}")) }).await;
    let reboot = |id: &str| {
        salt.kill(id);
        fs::File::create(salt.root().join(format!("booted-{id}"))).unwrap().set_modified(SystemTime::now()).unwrap();
        let log = fs::File::options().append(true).open(&night).unwrap();
        std::io::Write::write_all(&mut &log, format!("boot {id}\n").as_bytes()).unwrap();
        salt.start_again(id);
    };
    for id in ["web1", "web2", "web3"] {
        fs::File::create(salt.root().join(format!("booted-{id}")))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    }
    salt.kill("web1");
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/rollouts.md")).unwrap().replace("\\\n", "");
    let line = manual.lines().find_map(|line| line.strip_prefix("$ saltgate local 'web*' state.apply patch")).unwrap();
    let flags = shlex::split(&line.replace("15m", "70s")).unwrap();
    let mut command = gateway.command(&["local", "web*", "state.apply", "patch"]);
    let mut cli =
        Process::spawn(command.args(flags).env("SALTGATE_URL", gateway.url()).env("SALTGATE_TOKEN", admin.token()));

    patched("web2").await;
    let job = all_jobs(admin, "fun=state.apply").await.remove(0);
    assert_eq!(waves(admin, &job).await, ["1 running 1", "null waiting 1", "null away 1"]);
    let after_restart = json!({"fun": "test.ping", "after": "restart", "timeout": 110});
    let witness = start(admin, json!({"tgt": "web2", "fun": "test.ping", "check": after_restart})).await;
    once(admin, &witness, |job| job["results"]["web2"]["return"] == true).await;
    gateway.kill().await;
    gateway.restart().await;
    reboot("web2");

    patched("web3").await;
    assert_eq!(statuses(&ended(admin, &witness).await), "succeeded succeeded");
    once(admin, &job, |job| job["results"]["web3"].get("return").is_some()).await;
    reboot("web3");
    salt.start_again("web1");

    patched("web1").await;
    once(admin, &job, |job| job["results"]["web1"].get("return").is_some()).await;
    // Its service is up, and it has yet to go down. Meanwhile a second rollout waits in vain for a restart.
    let no_restart =
        json!({"tgt": "web1", "fun": "test.ping", "check": {"fun": "test.ping", "after": "restart", "timeout": 4}});
    assert_reason(&ended(admin, &start(admin, no_restart).await).await["results"]["web1"], "not seen to restart");
    reboot("web1");

    let job = ended(admin, &job).await;
    assert_eq!(statuses(&job), "failed succeeded succeeded failed");
    assert_reason(&job["results"]["web2"], "return never came");
    assert_reason(&job["results"]["web3"], "check did not pass");
    let mut order = lines(&night);
    order.dedup();
    let expected = ["web2", "web3", "web1"].map(|id| ["patch", "boot", "check"].map(|what| format!("{what} {id}")));
    assert_eq!(order, expected.concat());
    assert_eq!(cli.exited().await.code(), Some(1));
    println!("{}{}", cli.stdout(), cli.stderr());
    assert!(cli.stderr().contains("failed: 2 succeeded, 1 failed"), "{}", cli.stderr());
}

async fn preview(salt: &Salt, gateway: &Gateway, admin: &Client) {
    let robot = add_key(gateway, "robot", "state.apply");
    let call = json!({"tgt": "web*", "fun": "state.apply", "arg": ["motd", "pillar={db_password: planted-secret}"], "preview": true, "timeout": 60});
    let awaiting =
        async || once(&robot, &start(&robot, call.clone()).await, |job| job["phase"] == "awaiting_approval").await;
    fs::write(salt.root().join("done-web3"), "").unwrap();
    put_rules(admin, json!([{"name": "ask", "when": {"fun": "state.*", "user": "key:*"}, "then": {"approvals": 1}}]))
        .await;
    let job = awaiting().await;
    let plans = admin.get(&format!("/v1/jobs/{}/plan", jid(&job))).await;
    let group = |plan: &Value| json!([plan["minions"], plan["states"].as_array().unwrap().len()]);
    assert_eq!(
        Value::from_iter(plans.json["items"].as_array().unwrap().iter().map(group)),
        json!([[["web1", "web2"], 1], [["web3"], 0]])
    );
    assert!(plans.text.contains("echo [redacted]") && !salt.root().join("applied").exists(), "{}", plans.text);
    let mut show = gateway.command(&["jobs", jid(&job), "--url", gateway.url()]);
    let shown = show.env("SALTGATE_TOKEN", admin.token()).output().unwrap();
    let text = String::from_utf8(shown.stdout).unwrap();
    assert!(shown.status.code() == Some(4) && text.contains("on web1, web2:\n    would change: motd"), "{text}");

    fs::write(salt.root().join("done-web2"), "").unwrap();
    run_in_node(gateway, &["plan.test.js"], gateway.scratch());
    let job = ended(&robot, &job).await;
    assert_eq!(statuses(&job), "failed succeeded failed succeeded");
    assert_reason(&job["results"]["web2"], "plan had changed");
    assert_eq!(lines(&salt.root().join("applied")), ["planted-secret"]);
    assert!(!format!("{job} {} {}", gateway.logs(), files_in(&gateway.data_dir())).contains("planted-secret"));

    put_rules(admin, json!([])).await;
    let job = awaiting().await;
    act(admin, &job, "approve").await.expect(403);
    act(&robot, &job, "approve").await.expect(200);
    assert_eq!(ended(&robot, &job).await["status"], "succeeded");
}
