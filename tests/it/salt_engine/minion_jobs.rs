//! Jobs that minions start themselves, with a master and without one.

use std::{path::Path, process::Command};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{api_key, ended, jid, listed};
use crate::harness::{Gateway, Salt, eventually, services::stdout_of};

const GATED_STATE: &str = "
wait:
  cmd.run:
    - name: until [ -e $LAB/gate ]; do sleep 0.1; done
    - timeout: 120
";

/// `salt-call --local --return saltgate`, as the minion `alone`.
fn masterless(salt: &Salt, dir: &Path, url: &str, api_key: &str) -> Command {
    let config = json!({
        "id": "alone",
        "root_dir": dir,
        "enable_fqdns_grains": false,
        "returner_dirs": [concat!(env!("CARGO_MANIFEST_DIR"), "/contrib/returners")],
        "saltgate.url": url,
        "saltgate.api_key": api_key,
    });
    std::fs::write(dir.join("minion"), config.to_string()).unwrap();
    let mut command = Command::new(salt.program("salt-call"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").arg("-c").arg(dir).args(["--local", "--return", "saltgate"]);
    command
}

#[tokio::test]
async fn startup_states_and_a_masterless_call_are_three_jobs_on_salt_3008_over_tcp() {
    let startup = json!({"startup_states": "sls", "sls_list": ["gated"]});
    let salt = Salt::start(json!({
        "version": "3008.4",
        "transport": "tcp",
        "minions": ["web1", "web2"],
        "minion_config": {"web1": startup, "web2": startup},
        "files": {"states/gated.sls": GATED_STATE},
    }));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;

    eventually("both minions to show their startup states", || async {
        let running = admin.get("/v1/running?tgt=*").await.expect(200);
        let rows = running["items"].as_array().unwrap().iter().filter(|row| row["fun"] == "state.sls");
        let mut minions: Vec<_> = rows.map(|row| row["minion"].as_str().unwrap()).collect();
        minions.sort_unstable();
        minions == ["web1", "web2"]
    })
    .await;
    std::fs::write(salt.root().join("gate"), "").unwrap();
    let key = api_key(&gateway, "minions", "@returns");
    stdout_of(masterless(&salt, gateway.scratch(), gateway.url(), key.token()).args(["test.echo", "hi"]));

    let jobs = eventually("three jobs", || async {
        Some(listed(&admin, "origin=minion").await).filter(|jobs| jobs.len() >= 3)
    });
    let mut found = Vec::new();
    for item in jobs.await {
        let job = ended(&admin, jid(&item)).await;
        assert!(jid(&job).len() == 20 && job["status"] == "succeeded" && job["ended_at"].is_string(), "{job}");
        let minions: Vec<_> = job["results"].as_object().unwrap().keys().cloned().collect();
        found.push(format!("{} {}", minions.join(","), job["fun"].as_str().unwrap()));
    }
    found.sort_unstable();
    assert_eq!(found, ["alone test.echo", "web1 state.sls", "web2 state.sls"]);
}

#[tokio::test]
async fn the_returner_module_tries_again_after_a_lost_reply_and_makes_one_job() {
    let gateway = Gateway::builder().start().await;
    let admin = gateway.admin().await;
    let key = api_key(&gateway, "minions", "@returns");
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", relay.local_addr().unwrap());
    let mut command = masterless(Salt::shared(), gateway.scratch(), &url, key.token());
    command.args(["test.retcode", "3"]);

    let relayed = async {
        for passes_reply in [false, true] {
            let (mut minion, _) = relay.accept().await.unwrap();
            let mut upstream = TcpStream::connect(gateway.address()).await.unwrap();
            if passes_reply {
                let _ = tokio::io::copy_bidirectional(&mut minion, &mut upstream).await;
                continue;
            }
            let (mut replies, mut requests) = upstream.split();
            tokio::select! {
                _ = tokio::io::copy(&mut minion, &mut requests) => panic!("the module did not wait for a reply"),
                first_byte = replies.read_u8() => first_byte.unwrap(),
            };
            minion.shutdown().await.unwrap();
        }
    };
    let (output, relayed) = tokio::join!(
        tokio::process::Command::from(command).output(),
        tokio::time::timeout(crate::harness::client::PATIENCE, relayed)
    );
    assert!(relayed.is_ok(), "the module did not try twice: {output:?}");

    let jobs: [Value; 1] = listed(&admin, "origin=minion").await.try_into().unwrap();
    let job = ended(&admin, jid(&jobs[0])).await;
    assert_eq!((&job["status"], &job["results"]["alone"]["retcode"]), (&json!("failed"), &json!(3)), "{job}");
}
