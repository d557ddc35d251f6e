//! Stacks while saltgate, the database, the master and minions go away.

use std::time::Duration;

use super::*;
use crate::harness::Postgres;

const SECRET: &str = "open-sesame-4711";

/// `width` chains side by side. Each resource adds its name to the trace.
fn chains(trace: &Trace, size: usize, width: usize) -> Value {
    let resource = |number: usize| {
        let mut create = shell("web1", trace.add(&format!("r{number}")));
        create["kwarg"] = json!({"env": {"SECRET": {"get_param": "secret"}}});
        let before = Vec::from_iter(number.checked_sub(width).map(|before| format!("r{before}")));
        (format!("r{number}"), json!({"depends_on": before, "create": create}))
    };
    json!({"parameters": {"secret": {"default": SECRET, "hidden": true}}, "resources": (0..size).map(resource).collect::<Value>()})
}

/// A resource ran once if it is complete, at most once if its outcome is unknown, and else never.
fn assert_ran_at_most_once(stack: &Value, trace: &Trace) {
    let words = trace.words();
    for (name, resource) in stack["resources"].as_object().unwrap() {
        let runs = words.iter().filter(|word| *word == name).count();
        let reason = resource["reason"].as_str().unwrap_or_default();
        let allowed = match resource["status"].as_str().unwrap() {
            "CREATE_COMPLETE" => 1..=1,
            "CREATE_FAILED" if reason.contains("the outcome is unknown") => 0..=1,
            "CREATE_FAILED" if reason.starts_with("not begun") => 0..=0,
            _ => panic!("{name} has not ended as it may: {stack:#}"),
        };
        assert!(allowed.contains(&runs), "{name} ran {runs} times: {stack:#}");
    }
}

#[tokio::test]
async fn after_a_kill_at_twenty_moments_of_a_create_each_stack_ends_and_nothing_ran_twice() {
    let salt = Salt::start(json!({"minions": ["web1"], "apis": []}));
    let mut gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    let mut rng = fastrand::Rng::with_seed(6);
    let mut stacks = Vec::<(String, Trace)>::new();
    // Each kill is aimed at the moment when one more resource has begun. A stack that it fails is followed by a new one.
    for moment in 0..20 {
        let resource = format!("r{moment}");
        loop {
            if let Some((name, _)) = stacks.last() {
                let mut events = admin.events(&format!("/v1/stacks/{name}/events")).await;
                let mut last = events.next().await;
                while last.as_ref().is_some_and(|event| event.data()["resource"] != resource) {
                    last = events.next().await;
                }
                let stack = admin.get(&format!("/v1/stacks/{name}")).await.expect(200);
                if stack["status"] == "CREATE_IN_PROGRESS" && !stack.to_string().contains("CREATE_FAILED") {
                    break;
                }
            }
            let name = format!("stack{}", stacks.len());
            let trace = Trace::new(&gateway, &name);
            create(&admin, &name, chains(&trace, 20, 1)).await;
            stacks.push((name, trace));
        }
        tokio::time::sleep(Duration::from_millis(if moment % 4 == 0 { 0 } else { rng.u64(..150) })).await;
        gateway.kill().await;
        gateway.restart().await;
    }
    for (name, trace) in &stacks {
        let stack = at_rest(&admin, name).await;
        println!("{name}: {} after {} commands; {}", stack["status"], trace.words().len(), stack["reason"]);
        assert_ran_at_most_once(&stack, trace);
    }

    // The narrowest moment, held open: the call has left, and the master has not answered.
    let trace = Trace::new(&gateway, "unanswered");
    salt.freeze("master");
    create(&admin, "unanswered", chains(&trace, 2, 1)).await;
    let stack = until_resource(&admin, "unanswered", "r0", "CREATE_IN_PROGRESS").await;
    let newest = || async { admin.get("/v1/jobs?limit=1").await.expect(200)["items"][0]["jid"].take() };
    eventually("the job to be stored", || async { newest().await == stack["resources"]["r0"]["jid"] }).await;
    gateway.kill().await;
    salt.thaw("master");
    gateway.restart().await;
    assert_ran_at_most_once(&at_rest(&admin, "unanswered").await, &trace);
    let jobs = admin.get("/v1/jobs?limit=1000").await;
    assert!(jobs.text.contains("[redacted]") && !jobs.text.contains(SECRET));
}

#[tokio::test]
async fn a_call_waits_for_a_master_that_is_down_and_a_silent_minion_fails_it() {
    let salt =
        Salt::start(json!({"minions": ["web1"], "apis": [], "master_config": {"timeout": 1, "gather_job_timeout": 1}}));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    salt.kill("");
    create(&admin, "app", json!({"resources": {"ping": {"create": {"tgt": "web1", "fun": "test.ping"}}}})).await;
    let mut events = admin.events("/v1/stacks/app/events").await;
    let postponed = events.next_matching(|event| event.data()["reason"].is_string()).await;
    assert_has(&postponed.data()["reason"], "waiting to start: the master is unavailable");
    salt.start_again("master");
    assert_has(&ends_as(&admin, "app", "CREATE_FAILED").await["reason"], "web1 did not answer");
}

#[tokio::test]
async fn a_call_whose_outcome_is_unknown_runs_again_only_on_a_retry() {
    let (mut gateway, admin) = embedded().await;
    let (trace, gate) = create_held(&gateway, &admin, "app", "minion1").await;
    gateway.kill().await;
    gate.touch();
    gateway.restart().await;
    assert_has(&ends_as(&admin, "app", "CREATE_FAILED").await["reason"], "the outcome is unknown");
    assert_eq!(trace.words(), ["held"]);
    retry(&admin, "app").await.expect(202);
    ends_as(&admin, "app", "CREATE_COMPLETE").await;
    assert_eq!(trace.words(), ["held", "held", "after"]);
}

/// `held` runs until the gate is touched, and `after` follows it.
async fn create_held(gateway: &Gateway, admin: &Client, name: &str, minion: &str) -> (Trace, Trace) {
    let [trace, gate] = ["trace", "gate"].map(|file| Trace::new(gateway, &format!("{name}-{file}")));
    let resources = json!({
        "held": {"create": shell(minion, format!("{}; {}", trace.add("held"), gate.awaited()))},
        "after": {"depends_on": ["held"], "create": shell(minion, trace.add("after"))}});
    create(admin, name, json!({"resources": resources})).await;
    eventually("the first command to run", || async { !trace.words().is_empty() }).await;
    (trace, gate)
}

#[tokio::test]
async fn another_replica_takes_over_from_a_frozen_one_which_then_starts_nothing() {
    let salt = Salt::shared();
    let database = Postgres::shared().fresh_database();
    let mut first = Gateway::builder().salt(salt).database(database).start().await;
    let second = Gateway::builder().salt(salt).replica_of(&first).start().await;
    let admin = first.admin().await;
    let elsewhere = admin.at(second.url());

    create(&admin, "waits", json!({"resources": {"gate": {"create": {"wait_for": "stacks/never"}}}})).await;
    until_resource(&elsewhere, "waits", "gate", "CREATE_IN_PROGRESS").await;
    deletes_as(&elsewhere, "waits", "DELETE_COMPLETE").await;

    let (trace, gate) = create_held(&first, &admin, "frozen", "web1").await;
    first.freeze().await;
    gate.touch();
    let stack = ends_as(&elsewhere, "frozen", "CREATE_COMPLETE").await;
    first.thaw();

    // By the time that this runs, the thawed driver has heard of its own job's end.
    let (second_trace, gate) = create_held(&first, &admin, "killed", "web1").await;
    first.kill().await;
    gate.touch();
    ends_as(&elsewhere, "killed", "CREATE_COMPLETE").await;
    assert_eq!([trace.words(), second_trace.words()], [["held", "after"]; 2]);
    assert_eq!(at_rest(&elsewhere, "frozen").await, stack);
}

#[tokio::test]
async fn a_stack_goes_on_after_the_database_was_away_and_after_a_restart() {
    let postgres = Postgres::start();
    let mut gateway = Gateway::builder().salt(Salt::shared()).database(postgres.fresh_database()).start().await;
    let admin = gateway.admin().await;
    let (trace, gate) = create_held(&gateway, &admin, "app", "web1").await;
    postgres.kill("");
    gate.touch();
    eventually("the driver to miss the database", || async {
        gateway.logs().contains("cannot reach the database for a stack")
    })
    .await;
    admin.get("/v1/stacks/app").await.expect(503);
    assert_eq!(trace.words(), ["held"]);
    postgres.start_again("");
    until_resource(&admin, "app", "after", "CREATE_COMPLETE").await;
    assert_eq!(trace.words(), ["held", "after"]);

    let trace = Trace::new(&gateway, "restarted");
    create(&admin, "restarted", chains(&trace, 6, 2)).await;
    gateway.restart().await;
    assert_ran_at_most_once(&ends_as(&admin, "restarted", "CREATE_COMPLETE").await, &trace);
}
