//! Several saltgates on one Postgres.

use std::collections::HashSet;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    actions::set_back,
    calls::{all_jobs, jid, until_exists},
    events::resume,
    harness::{Client, Gateway, Postgres, Reply, Salt, eventually, gateway::Builder},
};

async fn pair(engine: impl Fn(Builder) -> Builder) -> (Gateway, Gateway) {
    let first = engine(Gateway::builder()).database(Postgres::shared().fresh_database()).start().await;
    let second = engine(Gateway::builder()).replica_of(&first).start().await;
    (first, second)
}

#[tokio::test]
async fn a_token_a_job_and_its_events_work_on_the_other_replica_and_so_does_a_logout() {
    let (a, b) = pair(|builder| builder.embedded(1)).await;
    let on_a = a.admin().await;
    let go = a.scratch().join("go");
    let on_b = on_a.at(b.url());
    let mut heard_on_a = on_a.events("/v1/events").await;
    let mut heard_on_b = on_b.events("/v1/events").await;

    let job = on_a.post("/v1/local/async", until_exists("*", &go)).await.expect(202);
    let path = format!("/v1/jobs/{}", jid(&job));
    assert_eq!(on_b.get(&path).await.expect(200)["status"], "running");
    let followed = on_b.events(&format!("{path}/events")).await;
    std::fs::write(go, "").unwrap();
    assert_eq!(on_b.get(&format!("{path}?wait=100")).await.expect(200)["results"]["minion1"]["return"], "done");
    let end = format!("saltgate/job/{}/end", jid(&job));
    assert_eq!(followed.until_end().await.last().unwrap().tag(), end);

    // Larger than one notification of Postgres.
    on_a.post("/v1/events", json!({"tag": "large", "data": {"text": "é".repeat(20_000)}})).await.expect(202);
    assert_eq!(heard_on_a.next_tagged("large").await.json, heard_on_b.next_tagged("large").await.json);
    let ids = |events: &crate::harness::Events| events.seen.iter().map(|event| event.id.clone()).collect::<Vec<_>>();
    assert_eq!(ids(&heard_on_a), ids(&heard_on_b));

    on_a.post("/v1/logout", json!({})).await.expect(204);
    heard_on_b.until_end().await;
    on_b.get("/v1/me").await.expect(401);
}

#[tokio::test]
async fn a_job_whose_end_one_replica_has_told_is_retried_on_one_that_has_not_heard_of_it() {
    let database = Postgres::shared().fresh_database();
    let a = Gateway::builder().embedded(1).database(&database).start().await;
    let mut b = Gateway::builder().embedded(1).replica_of(&a).start().await;
    let on_a = a.admin().await;
    let go = a.scratch().join("go");
    let on_b = on_a.at(b.url());
    let command = format!("until [ -e {} ]; do sleep 0.05; done; false", go.display());
    let job = on_a.post("/v1/local/async", json!({"tgt": "*", "fun": "cmd.run", "arg": [command]})).await.expect(202);
    let path = format!("/v1/jobs/{}", jid(&job));
    on_b.post(&format!("{path}/retry"), json!({})).await.expect(409);

    b.freeze().await;
    let cut = "SELECT bool_and(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity
               WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    assert_eq!(Postgres::shared().sql(&database, cut), "t");
    std::fs::write(go, "").unwrap();
    assert_eq!(on_a.get(&format!("{path}?wait=100")).await.expect(200)["status"], "failed");
    b.thaw();
    assert_eq!(on_b.post(&format!("{path}/retry"), json!({})).await.expect(202)["retry_of"], job["jid"]);
}

/// Two replicas whose every write of a job takes a while, and a client of each.
async fn pair_on_a_slow_store(database: &str) -> (Gateway, Gateway, [Client; 2]) {
    let a = Gateway::builder().embedded(1).database(database).start().await;
    let b = Gateway::builder().embedded(1).replica_of(&a).start().await;
    let slow_down =
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.2); RETURN NULL; END';
        CREATE TRIGGER pause BEFORE INSERT ON jobs EXECUTE FUNCTION pause()";
    Postgres::shared().sql(database, slow_down);
    let on_a = a.admin().await;
    let on_b = on_a.at(b.url());
    (a, b, [on_a, on_b])
}

async fn listed_statuses(client: &Client) -> Vec<Value> {
    all_jobs(client, "").await.iter().map(|job| job["status"].clone()).collect()
}

#[tokio::test]
async fn an_end_that_a_follower_has_told_is_in_its_list() {
    let (a, _b, [on_a, on_b]) = pair_on_a_slow_store(&Postgres::shared().fresh_database()).await;
    let go = a.scratch().join("go");
    let job = on_a.post("/v1/local/async", until_exists("*", &go)).await.expect(202);
    let path = format!("/v1/jobs/{}", jid(&job));
    assert_eq!(on_b.get(&path).await.expect(200)["status"], "running");
    std::fs::write(go, "").unwrap();
    assert_eq!(on_b.get(&format!("{path}?wait=100")).await.expect(200)["status"], "succeeded");
    assert_eq!(listed_statuses(&on_b).await, ["succeeded"]);
}

#[tokio::test]
async fn the_jobs_of_a_complete_stack_are_in_the_other_replicas_list() {
    let (_a, _b, [on_a, on_b]) = pair_on_a_slow_store(&Postgres::shared().fresh_database()).await;
    let template = json!({"resources": {"ping": {"create": {"tgt": "*", "fun": "test.ping"}}}});
    on_a.post("/v1/stacks", json!({"name": "s", "template": template})).await.expect(202);
    assert_eq!(on_b.get("/v1/stacks/s?wait=100").await.expect(200)["status"], "CREATE_COMPLETE");
    assert_eq!(listed_statuses(&on_b).await, ["succeeded"]);
}

#[tokio::test]
async fn the_job_of_a_started_run_is_in_each_replicas_list() {
    let database = Postgres::shared().fresh_database();
    let (_a, _b, clients) = pair_on_a_slow_store(&database).await;
    let minute = (Timestamp::now() - SignedDuration::from_mins(5)).strftime("%M");
    let schedule = json!({"cron": format!("{minute} * * * *"), "catch_up": 1800});
    let action = json!({"call": {"tgt": "*", "fun": "test.ping"}, "schedule": schedule});
    clients[0].put("/v1/actions/ping", action).await.expect(201);
    let mut events = clients[0].events("/v1/events?tag=saltgate/schedule/*").await;
    set_back(&database, "ping", 1);
    let started = events.next_tagged("saltgate/schedule/ping/started").await;
    // At once, since the replica that started it answers only when it has stored it.
    for listed in join_all(clients.iter().map(|client| all_jobs(client, ""))).await {
        assert_eq!(Vec::from_iter(listed.iter().map(jid)), [jid(started.data())]);
    }
}

#[tokio::test]
async fn a_replica_with_another_secret_or_the_same_data_folder_refuses_to_start() {
    let database = Postgres::shared().fresh_database();
    let first = Gateway::builder().database(&database).start().await;
    let (status, message) = Gateway::builder().database(&database).refused().await;
    assert!(status.code() == Some(2) && message.contains("secret"), "{message}");
    let (status, message) = Gateway::builder().flag("--data-dir", first.data_dir()).refused().await;
    assert!(status.code() == Some(2) && message.contains("its own --data-dir"), "{message}");
}

#[tokio::test]
async fn requests_with_one_idempotency_key_run_once_whichever_replica_gets_them() {
    let (a, b) = pair(|builder| builder.embedded(1)).await;
    let on_a = a.admin().await;
    let replicas = [on_a.clone(), on_a.at(b.url())];
    let send = async |client: &Client, path: &str, key: &str, body: &Value| {
        Reply::to(client.request("POST", path).header("idempotency-key", key).json(body)).await
    };
    let log = a.scratch().join("log");
    let call = json!({"tgt": "*", "fun": "cmd.run", "arg": [format!("echo ran >> {}", log.display())]});
    let load = json!({"jid": "req", "id": "edge", "fun": "test.ping", "return": true});
    for (path, body, status) in
        [("/v1/local", &call, 200), ("/v1/runner", &json!({"fun": "test.arg"}), 200), ("/v1/returns", &load, 201)]
    {
        let replies = join_all((0..10).map(|n| send(&replicas[n % 2], path, path, body))).await;
        let jids: HashSet<_> = replies.into_iter().map(|reply| reply.expect(status)["jid"].take()).collect();
        assert_eq!(jids.len(), 1, "{path}");
    }
    assert_eq!(std::fs::read_to_string(log).unwrap(), "ran\n");
    assert_eq!(all_jobs(&on_a, "").await.len(), 3);

    let ping = |tgt: &str| json!({"tgt": tgt, "fun": "test.ping"});
    assert_eq!(
        send(&replicas[1], "/v1/local", "/v1/local", &ping("*")).await.expect(422)["code"],
        "idempotency_key_reused"
    );
    assert_eq!(send(&on_a, "/v1/local", "free", &ping("nobody")).await.expect(422)["code"], "no_minions_matched");
    send(&on_a, "/v1/local", "free", &ping("*")).await.expect(200);
}

#[tokio::test]
async fn a_stream_resumed_on_the_other_replica_misses_nothing_and_the_dead_ones_job_ends() {
    let (mut a, b) = pair(|builder| builder.embedded(2)).await;
    let on_a = a.admin().await;
    let on_b = on_a.at(b.url());
    let mut events = on_a.events("/v1/events").await;
    let orphan = on_a.post("/v1/local/async", json!({"tgt": "*", "fun": "test.sleep", "arg": [600]})).await.expect(202);
    let first = events.next().await.unwrap();
    let ping = on_a.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    events.next_tagged(&format!("saltgate/job/{}/end", jid(&ping))).await;
    a.kill().await;

    let mut resumed = resume(&on_b, "/v1/events", &first.id).await;
    assert_eq!(resumed.next_tagged(&format!("saltgate/job/{}/end", jid(&orphan))).await.data()["status"], "failed");
    let again: HashSet<_> = resumed.seen.iter().map(|event| &event.id).collect();
    assert!(events.seen[1..].iter().all(|event| again.contains(&event.id)));
}

#[tokio::test]
async fn two_replicas_on_one_master_store_and_stream_each_event_once_under_its_owner() {
    let salt = Salt::shared();
    let (a, b) = pair(|builder| builder.salt(salt)).await;
    let admin = a.salt_user("admin").await;
    let webops = a.salt_user("webops").await;
    let mut own_on_b = webops.at(b.url()).events("/v1/events").await;
    let mut all_on_b = admin.at(b.url()).events("/v1/events").await;

    let runner = admin.post("/v1/runner", json!({"fun": "test.arg"})).await.expect(200);
    salt.salt(&["web1", "test.echo", "two-replicas"]);
    let from_cli = eventually("the salt command's job", || async {
        all_jobs(&admin, "origin=master&status=succeeded&fun=test.echo")
            .await
            .into_iter()
            .find(|job| job["arg"][0] == "two-replicas")
    })
    .await;
    let own = webops.post("/v1/local", json!({"tgt": "web*", "fun": "test.ping"})).await.expect(200);

    own_on_b.next_tagged(&format!("saltgate/job/{}/end", jid(&own))).await;
    assert!(own_on_b.seen.iter().all(|event| event.tag().contains(jid(&own))), "{:?}", own_on_b.seen);
    assert_eq!(own_on_b.seen.iter().filter(|event| event.tag().contains("/ret/")).count(), 2);
    all_on_b.next_tagged(&format!("saltgate/job/{}/end", jid(&own))).await;
    for job in [&runner, &from_cli, &own] {
        let path = format!("/v1/jobs/{}", jid(job));
        let on_b = admin.at(b.url()).get(&path).await.expect(200);
        assert_eq!((&on_b["origin"], &on_b["user"], &on_b["counts"]), (&job["origin"], &job["user"], &job["counts"]));
        let page = admin.get(&format!("{path}/events")).await.expect(200);
        let items = page["items"].as_array().unwrap().iter();
        let mut stored =
            Vec::from_iter(items.map(|event| (event["tag"].as_str().unwrap(), event["id"].as_str().unwrap())));
        let of_job = all_on_b.seen.iter().filter(|event| event.tag().contains(jid(job)));
        let mut streamed = Vec::from_iter(of_job.map(|event| (event.tag(), event.id.as_str())));
        stored.sort_unstable();
        streamed.sort_unstable();
        assert_eq!(stored, streamed);
        // `salt --static` runs as a batch, and tells of its progress several times.
        stored.retain(|(tag, _)| !tag.ends_with("/progress"));
        assert!(stored.len() >= 3 && stored.windows(2).all(|pair| pair[0].0 != pair[1].0), "{stored:?}");
    }
}
