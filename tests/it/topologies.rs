//! Each way of running Salt, on real masters, beside the `salt` command.

mod cluster;
mod deployment;
mod masters;
pub mod routing;
mod settings;
mod ssh;
mod syndic;

use std::{collections::BTreeMap, process::Stdio};

use serde_json::{Value, json};

use crate::harness::{Client, Salt, eventually};

/// A master that gives up on a dead minion soon, but not on one that a busy machine has slowed.
fn brisk(more: Value) -> Value {
    let mut config = json!({"timeout": 6, "gather_job_timeout": 15});
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config
}

/// Each result's status, by its name.
fn statuses(job: &Value) -> BTreeMap<&str, &str> {
    let results = job["results"].as_object().unwrap_or_else(|| panic!("no job: {job}"));
    results.iter().map(|(name, result)| (name.as_str(), result["status"].as_str().unwrap())).collect()
}

#[track_caller]
fn assert_results<const N: usize>(job: &Value, status: &str, results: [(&str, &str); N]) {
    assert_eq!((job["status"].as_str().unwrap_or_default(), statuses(job)), (status, results.into()), "{job}");
}

async fn call(client: &Client, route: &str, mut body: Value) -> Value {
    body["wait"] = 110.into();
    client.post(route, body).await.expect(200)
}

/// Runs a command through saltgate and through `salt`, side by side. Both must name the same minions, have the same
/// returns, miss the same minions, and agree on the whole.
async fn beside_salt(salt: &Salt, client: &Client, master: Option<&str>, tgt: &str, command: &str) -> Value {
    let mut own = salt.command("salt");
    // With `--static` its exit status says nothing.
    let own = own.args(["--timeout=20", tgt, "cmd.shell", command]).stdout(Stdio::piped()).stderr(Stdio::null());
    let own = tokio::process::Command::from(std::mem::replace(own, std::process::Command::new(""))).output();
    let body = json!({"master": master, "tgt": tgt, "fun": "cmd.shell", "arg": [command], "timeout": 2});
    let (job, own) = tokio::join!(call(client, "/v1/local", body), own);
    let own = own.unwrap();
    let printed = serde_json::Deserializer::from_slice(&own.stdout).into_iter::<BTreeMap<String, Value>>();
    let printed = printed.flat_map(|returns| returns.unwrap_or_else(|_| panic!("{own:?}")));
    let answered = |value: Value| {
        Some(value).filter(|value| !value.as_str().is_some_and(|text| text.starts_with("Minion did not")))
    };
    let theirs = BTreeMap::from_iter(printed.map(|(id, value)| (id, answered(value))));
    let ours =
        job["results"].as_object().unwrap().iter().map(|(id, result)| (id.clone(), result.get("return").cloned()));
    assert_eq!((BTreeMap::from_iter(ours), job["status"] == "succeeded"), (theirs, own.status.success()), "{job}");
    job
}

/// Calls that succeed, fail and outlast their timeout. Gives the first.
async fn all_verdicts(salt: &Salt, client: &Client, master: Option<&str>, tgt: &str) -> Value {
    let run = |command| beside_salt(salt, client, master, tgt, command);
    let good = run("echo fine").await;
    let bad = run("exit 3").await;
    let long = run("sleep 9; echo late").await;
    assert_eq!([&good["status"], &bad["status"], &long["status"]], ["succeeded", "failed", "succeeded"]);
    good
}

/// Waits until this replica knows that many masters to be up.
pub async fn masters_up(client: &Client, count: usize) -> Value {
    eventually("the masters to be up", || async {
        let masters = client.get("/v1/masters").await.expect(200)["items"].take();
        (masters.as_array().unwrap().iter().filter(|master| master["status"] == "up").count() == count)
            .then_some(masters)
    })
    .await
}

/// Whether any process has this in its command line.
fn is_running(text: &str) -> bool {
    let titles =
        std::fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
    titles.into_iter().any(|title| String::from_utf8_lossy(&title).replace('\0', " ").contains(text))
}
