//! Calls, streams and stacks across masters. Embedded engines stand for the masters, since none of this is Salt's.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{assert_results, call, masters_up, statuses};
use crate::{
    access::accounts::add_key,
    calls::{all_jobs, jid, until_exists},
    fleet,
    harness::{Client, Gateway, Postgres, Reply, Salt, eventually, gateway::saltgate, services::stdout_of},
    verdicts::assert_reason,
};

/// `east` has `minion1`, and `west` has another `minion1` and `minion2`. The client is at `east`.
pub async fn two_masters(postgres: &Postgres) -> (Gateway, Gateway, Client) {
    let named = |name, minions| Gateway::builder().embedded(minions).flag("--master-name", name);
    let east = named("east", 1).database(postgres.fresh_database()).start().await;
    let west = named("west", 2).replica_of(&east).start().await;
    let admin = east.admin().await;
    masters_up(&admin, 2).await;
    (east, west, admin)
}

fn ping(master: impl Into<Value>) -> Value {
    json!({"master": master.into(), "tgt": "*", "fun": "test.ping"})
}

fn with(mut body: Value, field: &str, value: impl Into<Value>) -> Value {
    body[field] = value.into();
    body
}

const ALL: [(&str, &str); 3] = [("minion1@east", "succeeded"), ("minion1@west", "succeeded"), ("minion2", "succeeded")];

#[tokio::test]
async fn a_call_to_several_masters_is_one_job_with_batches_subsets_streams_cancels_and_keys() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let mut of_west = admin.events("/v1/events?master=west&tag=salt/job/*/ret/*").await;
    let job = call(&admin, "/v1/local", ping("*")).await;
    assert_results(&job, "succeeded", ALL);
    assert_eq!((&job["master"], &job["results"]["minion2"]["master"]), (&json!(["east", "west"]), &json!("west")));
    assert_eq!(of_west.next().await.unwrap().json["master"], "west");
    assert_results(&call(&admin, "/v1/local", with(ping("*"), "batch", 1)).await, "succeeded", ALL);
    let subset = call(&admin, "/v1/local", with(ping("*"), "subset", 2)).await;
    assert_eq!((&subset["status"], &subset["counts"]["total"]), (&json!("succeeded"), &json!(2)));

    let listed = |ids: &[&str]| json!({"master": ["west", "east"], "tgt": ids, "tgt_type": "list", "fun": "test.ping"});
    let only_west = call(&admin, "/v1/local", listed(&["minion2"])).await;
    assert_results(&only_west, "succeeded", [("minion2", "succeeded")]);
    assert_eq!(only_west["masters"]["east"]["status"], "no_minions");
    assert_reason(&call(&admin, "/v1/local", listed(&["minion2", "web9"])).await["results"]["web9"], "no accepted key");
    assert_eq!(admin.post("/v1/local", listed(&["web9"])).await.expect(422)["code"], "no_minions_matched");
    for wrong in [json!("north"), json!([]), json!(["east", "*"]), json!(7)] {
        admin.post("/v1/local", ping(wrong)).await.expect(422);
    }

    let runner = call(&admin, "/v1/runner", json!({"master": "*", "fun": "manage.up"})).await;
    assert_eq!(
        (&runner["results"]["east"]["return"], &runner["results"]["west"]["return"]),
        (&json!(["minion1"]), &json!(["minion1", "minion2"]))
    );
    let minions = fleet::once(&admin, "/v1/minions", |page| page["total"] == 3).await;
    assert_eq!(
        Vec::from_iter(
            minions["items"].as_array().unwrap().iter().map(|minion| format!("{} {}", minion["id"], minion["master"]))
        ),
        [r#""minion1" "east""#, r#""minion1" "west""#, r#""minion2" "west""#]
    );

    let streamed = admin.request("POST", "/v1/local").json(&ping("*"));
    let streamed = crate::harness::Events::open(streamed).await.until_end().await;
    assert_eq!(streamed.iter().filter(|event| event.tag().contains("/ret/")).count(), 3);

    let on_west = admin.at(west.url());
    for (route, body) in [("/v1/local/async", json!({"tgt": "*", "batch": 2})), ("/v1/runner/async", json!({}))] {
        let endless = with(with(with(body, "master", "*"), "fun", "test.sleep"), "arg", json!([600]));
        let job = admin.post(route, endless).await.expect(202);
        let cancelled = on_west.post(&format!("/v1/jobs/{}/cancel", jid(&job)), json!({})).await.expect(200);
        assert!(
            statuses(&cancelled).values().all(|status| *status == "cancelled") && cancelled["status"] == "cancelled",
            "{cancelled}"
        );
        eventually("all to stop", || async { all_jobs(&admin, "status=running").await.is_empty() }).await;
        for master in ["east", "west"] {
            assert_eq!(admin.get(&format!("/v1/running?master={master}")).await.expect(200)["items"], json!([]));
        }
    }

    let log = east.scratch().join("log");
    let append =
        json!({"master": "*", "tgt": "*", "fun": "cmd.run", "arg": [format!("echo ran >> {}", log.display())]});
    let repeats = [&admin, &on_west, &admin, &on_west]
        .map(|client| Reply::to(client.request("POST", "/v1/local").header("idempotency-key", "k").json(&append)));
    let jids =
        HashSet::<_>::from_iter(join_all(repeats).await.into_iter().map(|reply| reply.expect(200)["jid"].take()));
    assert_eq!((jids.len(), std::fs::read_to_string(log).unwrap()), (1, "ran\n".repeat(3)));

    let routed = call(&admin, "/v1/local", ping("west")).await;
    assert_eq!(jid(&all_jobs(&admin, "master=west").await[0]), jid(&routed));
    assert_eq!(&all_jobs(&admin, "master=east").await[0]["master"], &json!(["east", "west"]));
    assert!(!admin.get("/jobs").await.text.contains(jid(&routed)));
    admin.post("/", json!([{"client": "local", "tgt": "*", "fun": "test.ping", "master": "west"}])).await.expect(400);
    west.restart().await;
    assert_eq!(on_west.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(200), job);
}

#[tokio::test]
async fn a_master_whose_replica_is_frozen_or_gone_fails_its_own_part_and_runs_nothing_late() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let cli = |words: &[&str]| {
        east.command(words).env("SALTGATE_URL", east.url()).env("SALTGATE_TOKEN", admin.token()).output().unwrap()
    };
    let shown = cli(&["local", "--master=*", "*", "test.ping"]);
    assert!(shown.status.success() && String::from_utf8_lossy(&shown.stdout).contains("minion1@west:"), "{shown:?}");

    west.freeze().await;
    let log = east.scratch().join("log");
    let append =
        json!({"master": "*", "tgt": "*", "fun": "cmd.run", "arg": [format!("echo ran >> {}", log.display())]});
    let job = call(&admin, "/v1/local", append).await;
    assert_results(&job, "failed", [("*@west", "no_response"), ("minion1", "succeeded")]);
    assert_eq!(job["masters"]["west"]["status"], "failed");
    west.thaw();
    masters_up(&admin, 2).await;
    assert_results(&call(&admin, "/v1/local", ping("*")).await, "succeeded", ALL);
    assert_eq!(std::fs::read_to_string(log).unwrap(), "ran\n");

    admin.delete("/v1/masters/west").await.expect(409);
    west.terminate().await;
    eventually("west to count as gone", || async { admin.get("/v1/masters").await.json["items"][1]["replicas"] == 0 })
        .await;
    assert_eq!(admin.post("/v1/local", ping("west")).await.expect(503)["code"], "master_unavailable");
    let listed = cli(&["masters"]);
    assert!(
        listed.status.code() == Some(1) && String::from_utf8_lossy(&listed.stdout).contains("west    down"),
        "{listed:?}"
    );
    assert!(cli(&["masters", "--forget", "west"]).status.success());
    assert_results(&call(&admin, "/v1/local", ping("*")).await, "succeeded", [("minion1", "succeeded")]);
}

#[tokio::test]
async fn a_call_to_all_masters_reaches_one_that_has_just_become_ready() {
    let named = |name: &str| Gateway::builder().embedded(1).flag("--master-name", name);
    let first = named("first").database(Postgres::shared().fresh_database()).start().await;
    let admin = first.admin().await;
    let mut others = Vec::new();
    for count in 2..=5 {
        others.push(named(&format!("master{count}")).replica_of(&first).start().await);
        let job = call(&admin, "/v1/local", ping("*")).await;
        assert_eq!(job["counts"]["succeeded"], count, "{job}");
    }
}

#[tokio::test]
async fn an_imported_job_is_shown_only_to_those_who_see_its_masters_jobs() {
    let salt = Salt::shared_3006();
    salt.salt(&["web1", "test.echo", "to import"]);
    salt.salt(&["web1", "pillar.items"]);
    for (flags, master) in [(&["--master", "east"][..], "east"), (&[], "*")] {
        let database = Postgres::shared().fresh_database();
        let named = |name| Gateway::builder().embedded(1).flag("--master-name", name);
        let east = named("east").database(&database).start().await;
        let _west = named("west").replica_of(&east).start().await;
        masters_up(&east.admin().await, 2).await;
        let mut import = saltgate();
        import.args(["import", "--database", &database, "local_cache", "--salt-config"]).arg(salt.config_dir());
        stdout_of(
            import
                .args(flags)
                .arg("--secret-file")
                .arg(east.secret_file())
                .env("SALTGATE_DATA_DIR", east.scratch().join("elsewhere")),
        );
        let imported = all_jobs(&east.admin().await, "fun=test.echo").await.remove(0);
        for name in ["east", "west"] {
            let viewer = add_key(&east, name, &format!("{{'@master': {{{name}: ['@jobs']}}}}"));
            let status = viewer.get(&format!("/v1/jobs/{}", jid(&imported))).await.status;
            assert_eq!((status == 200, !all_jobs(&viewer, "").await.is_empty()), (name == master, name == master));
        }
    }
}

#[tokio::test]
async fn permissions_under_a_masters_name_hold_there_alone() {
    let (east, _west, admin) = two_masters(Postgres::shared()).await;
    let key = |name: &str, perms: Value| {
        let perms = perms.as_array().unwrap().iter().flat_map(|entry| ["--perms".to_owned(), entry.to_string()]);
        east.client().with_token(&stdout_of(east.command(&["key", "add", name]).args(perms)))
    };
    let ci = key("ci", json!([{"@master": {"w*": [{"minion2": ["test.*"]}]}}]));
    let viewer = key("viewer", json!([{"*": ["test.echo"]}, {"@master": {"west": ["@jobs", "test.ping"]}}]));
    let only_own = with(ping("*"), "tgt", "minion2");
    assert_results(&call(&ci, "/v1/local", only_own).await, "succeeded", [("minion2", "succeeded")]);
    for refused in [ping("west"), ping("east"), ping(Value::Null), ping("*")] {
        ci.post("/v1/local", refused).await.expect(403);
    }
    // The other master's minions reach this replica a moment later.
    fleet::once(&admin, "/v1/minions", |page| page["total"] == 3).await;
    assert_eq!(ci.get("/v1/minions").await.expect(200)["items"].as_array().unwrap().len(), 1);
    viewer.post("/v1/local", ping("*")).await.expect(403);

    for (master, status) in [("west", 200), ("east", 404), ("*", 404)] {
        let job = call(&admin, "/v1/local", ping(master)).await;
        viewer.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(status);
    }
    let own = call(&viewer, "/v1/local", json!({"tgt": "*", "fun": "test.echo", "arg": ["x"]})).await;
    assert_eq!(
        Vec::from_iter(all_jobs(&viewer, "").await.iter().map(|job| job["master"].clone())),
        [own["master"].clone(), json!("west")]
    );
}

#[tokio::test]
async fn a_stack_stays_with_its_master_whichever_replica_is_asked_and_while_its_own_is_away() {
    let (east, mut west, admin) = two_masters(Postgres::shared()).await;
    let on_west = admin.at(west.url());
    let step = json!({"tgt": "*", "fun": "test.ping"});
    let template = json!({"resources": {
        "go": {"create": {"wait_for": "go"}},
        "own": {"create": step, "delete": step, "depends_on": ["go"]},
        "all": {"create": with(step.clone(), "master", "*"), "delete": with(step.clone(), "master", "east"), "depends_on": ["own"]},
    }});
    assert_eq!(
        on_west.post("/v1/stacks", json!({"name": "s", "template": template})).await.expect(202)["master"],
        "west"
    );
    west.kill().await;
    eventually("west to count as gone", || async { admin.get("/v1/masters").await.json["items"][1]["replicas"] == 0 })
        .await;
    admin.post("/v1/events", json!({"tag": "go"})).await.expect(202);
    admin.delete("/v1/stacks/s").await.expect(503);
    west.restart().await;
    assert_eq!(admin.get("/v1/stacks/s?wait=100").await.expect(200)["status"], "CREATE_COMPLETE");
    masters_up(&admin, 2).await;
    admin.delete("/v1/stacks/s").await.expect(202);
    assert_eq!(admin.get("/v1/stacks/s?wait=100").await.expect(200)["status"], "DELETE_COMPLETE");
    let masters = Vec::from_iter(all_jobs(&admin, "").await.into_iter().rev().map(|job| job["master"].clone()));
    assert_eq!(masters, [json!("west"), json!(["east", "west"]), json!("east"), json!("west")]);
    drop(east);
}

#[tokio::test]
async fn through_pgbouncer_an_outage_of_the_store_ends_no_other_replicas_job() {
    let postgres = Postgres::behind_pgbouncer();
    let (east, mut west, admin) = two_masters(&postgres).await;
    let go = east.scratch().join("go");
    let on_west = admin.at(west.url());
    let own = on_west.post("/v1/local/async", until_exists("*", &go)).await.expect(202);
    let routed = admin.post("/v1/local/async", with(until_exists("*", &go), "master", "west")).await.expect(202);
    // To the replica that gets the database back first, the other seems dead.
    west.freeze().await;
    postgres.kill("pgbouncer");
    eventually("the outage to show", || async { admin.get("/readyz").await.status == 503 }).await;
    postgres.start_again("pgbouncer");
    eventually("west to count as gone", || async { admin.get("/v1/masters").await.json["items"][1]["replicas"] == 0 })
        .await;
    east.ready().await;
    assert_eq!(
        call(&admin, "/v1/local", json!({"tgt": "*", "fun": "test.sleep", "arg": [4]})).await["status"],
        "succeeded"
    );
    assert_eq!(all_jobs(&admin, "status=running").await.len(), 2);
    west.thaw();
    std::fs::write(go, "").unwrap();
    for job in [own, routed] {
        let job = admin.get(&format!("/v1/jobs/{}?wait=100", jid(&job))).await.expect(200);
        assert_results(&job, "succeeded", [("minion1", "succeeded"), ("minion2", "succeeded")]);
    }
}

#[tokio::test]
async fn the_console_lists_masters_and_runs_a_call_on_all() {
    let (east, _west, _admin) = two_masters(Postgres::shared()).await;
    crate::console::run_in_node(&east, &["masters.test.js"], east.scratch());
}
