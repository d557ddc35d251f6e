//! The job history while its store is down or busy, and as it ages.

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    calls::{all_jobs, jid},
    events::push,
    harness::{Etcd, Gateway, Postgres, eventually, gateway::Builder, services::Lab},
};

/// 10,000 returns, of 100 jobs on 100 minions each, go to the spool; saltgate is killed; and all are stored once.
async fn returns_outlive_an_outage_and_a_kill(mut gateway: Gateway, store: &Lab) {
    let admin = gateway.admin().await;
    store.stop("");
    let minions: Vec<_> = (0..100).map(|number| format!("node{number}")).collect();
    let now = jiff::Timestamp::now().strftime("%Y%m%d%H%M%S");
    for number in 0..100 {
        let jid = format!("{now}{number:06}");
        let new = (
            format!("salt/job/{jid}/new"),
            json!({"jid": jid, "fun": "test.ping", "user": "root", "minions": minions}),
        );
        let returns = minions.iter().map(|id| {
            (format!("salt/job/{jid}/ret/{id}"), json!({"jid": jid, "id": id, "fun": "test.ping", "return": id}))
        });
        push(&gateway, [new].into_iter().chain(returns)).await;
    }

    let call = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.echo", "arg": ["repair"]})).await.expect(200);
    assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(&call))).await.expect(200), call);
    let list = admin.get("/v1/jobs").await;
    assert!(list.header("retry-after").is_some());
    assert_eq!(list.expect(503)["code"], "database_unavailable");
    assert!(admin.get("/readyz").await.expect(503)["detail"].as_str().unwrap().contains("store is down"));
    let metrics = admin.get("/metrics").await.text;
    let spooled = metrics.lines().find_map(|line| line.strip_prefix("saltgate_spool_bytes ")?.parse::<u64>().ok());
    assert!(spooled > Some(0), "{spooled:?}");

    gateway.kill().await;
    store.start_again("");
    gateway.restart().await;
    // The kill may have come between a job's last return and its end, which the next driver then gives it.
    eventually("each job's end", || async { admin.get("/v1/jobs?status=running").await.json["items"] == json!([]) })
        .await;
    let jobs = all_jobs(&admin, "fun=test.ping").await;
    assert_eq!(jobs.len(), 100);
    assert!(jobs.iter().all(|job| job["status"] == "succeeded" && job["counts"]["total"] == 100), "{:?}", jobs[0]);
    let events = admin.get(&format!("/v1/jobs/{}/events?limit=1000", jid(&jobs[0]))).await.expect(200);
    assert_eq!(events["items"].as_array().unwrap().len(), 102, "its start, its returns and its end");
    assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(&call))).await.expect(200), call);
}

#[tokio::test]
async fn returns_sent_while_postgres_is_down_are_stored_once_after_a_kill() {
    let postgres = Postgres::start();
    let gateway = Gateway::builder().embedded(1).database(postgres.fresh_database()).start().await;
    returns_outlive_an_outage_and_a_kill(gateway, &postgres).await;
}

#[tokio::test]
async fn returns_sent_while_etcd_is_down_are_stored_once_after_a_kill() {
    let etcd = Etcd::start(json!({}));
    let gateway = Gateway::builder().embedded(1).flag("--returner", etcd.url()).start().await;
    returns_outlive_an_outage_and_a_kill(gateway, &etcd).await;
}

#[tokio::test]
async fn a_full_spool_is_loud_and_refuses_calls_until_the_store_is_back() {
    let postgres = Postgres::start();
    let gateway =
        Gateway::builder().embedded(1).database(postgres.fresh_database()).flag("--spool-size", "64KiB").start().await;
    let admin = gateway.admin().await;
    postgres.stop("");
    let call = json!({"tgt": "*", "fun": "test.echo", "arg": ["x".repeat(4000)]});
    let mut given_out = Vec::new();
    let refusal = loop {
        let reply = admin.post("/v1/local", call.clone()).await;
        given_out.extend(reply.json["jid"].as_str().map(str::to_owned));
        if reply.status == 503 {
            break reply.json;
        }
        assert!(given_out.len() < 100, "the spool has no bound");
    };
    assert_eq!(refusal["code"], "spool_full");
    assert!(admin.get("/readyz").await.expect(503)["detail"].as_str().unwrap().contains("spool is full"));
    assert!(admin.get("/metrics").await.text.contains("saltgate_spool_full 1\n"));
    eventually("an error in the log", || async {
        gateway.logs().lines().any(|line| line.contains("ERROR") && line.contains("spool"))
    })
    .await;

    postgres.start_again("");
    gateway.ready().await;
    let stored = eventually("the last records", || async {
        admin.get("/v1/jobs?status=succeeded").await.json["items"].as_array().cloned()
    })
    .await;
    assert_eq!(stored.iter().rev().map(jid).collect::<Vec<_>>(), given_out);
}

#[tokio::test]
async fn old_jobs_go_and_a_running_one_stays() {
    let gateway = Gateway::builder().embedded(1).flag("--keep-jobs", "1s").start().await;
    let admin = gateway.admin().await;
    let running =
        admin.post("/v1/local/async", json!({"tgt": "*", "fun": "test.sleep", "arg": [600]})).await.expect(202);
    let done = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    eventually("the finished job to go", || async {
        admin.get(&format!("/v1/jobs/{}", jid(&done))).await.status == 404
    })
    .await;
    assert_eq!(all_jobs(&admin, "").await.iter().map(jid).collect::<Vec<_>>(), [jid(&running)]);
}

#[tokio::test]
async fn an_ended_job_is_streamed_from_a_slow_store() {
    let postgres = Postgres::shared();
    let database = Postgres::shared().fresh_database();
    let mut gateway = Gateway::builder().embedded(1).database(&database).start().await;
    let admin = gateway.admin().await;
    let job = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    gateway.restart().await;
    let slow_down = "ALTER TABLE stored_events RENAME TO quick_events;
        CREATE VIEW stored_events AS SELECT * FROM quick_events WHERE (SELECT pg_sleep(0.2)) IS NOT NULL";
    postgres.sql(&database, slow_down);
    let events = admin.events(&format!("/v1/jobs/{}/events", jid(&job))).await.until_end().await;
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event.tag().rsplit('/').next().unwrap())),
        ["new", "minion1", "end"]
    );
}

/// Ten readers on each route that gives a whole job get all of a large one, while everything else is served.
async fn readers_of_a_large_job_wait_their_turn(builder: Builder) {
    // Just enough to count as large, which keeps this quick. `LARGE_JOB_MB=100` tries the size that the manual names.
    let megabytes: usize = std::env::var("LARGE_JOB_MB").map_or(2, |size| size.parse().unwrap());
    let mut gateway = builder.embedded(1).start().await;
    let admin = gateway.admin().await;
    let large = jiff::Timestamp::now().strftime("%Y%m%d%H%M%S000000").to_string();
    let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(1_000_000).collect();
    let minions = Vec::from_iter((0..megabytes).map(|number| format!("node{number}")));
    let new = json!({"jid": large, "fun": "cmd.run", "user": "root", "minions": minions});
    push(&gateway, [(format!("salt/job/{large}/new"), new)]).await;
    for id in &minions {
        let data = json!({"jid": large, "id": id, "fun": "cmd.run", "return": text});
        push(&gateway, [(format!("salt/job/{large}/ret/{id}"), data)]).await;
    }
    let ping = json!({"tgt": "*", "fun": "test.ping"});
    let small = admin.post("/v1/local", ping.clone()).await.expect(200);

    let look_up = json!({"client": "runner", "fun": "jobs.lookup_jid", "jid": large});
    let requests = [
        admin.request("GET", &format!("/v1/jobs/{large}")),
        admin.request("GET", &format!("/v1/jobs/{large}/events?limit=1000")),
        admin.request("GET", &format!("/jobs/{large}")),
        admin.request("POST", "/").json(&look_up),
    ];
    for request in requests {
        // Now both jobs are only in the store.
        gateway.restart().await;
        let readers = join_all((0..10).map(async |_| {
            let mut reply = request.try_clone().unwrap().header("connection", "close").send().await.unwrap();
            assert_eq!(reply.status(), 200, "{request:?}");
            let mut bytes = 0;
            while let Some(chunk) = reply.chunk().await.unwrap() {
                bytes += chunk.len();
            }
            assert!(bytes > megabytes * text.len(), "{bytes} bytes for {request:?}");
        }));
        let done = std::cell::Cell::new(false);
        let others = async {
            while !done.get() {
                let user = gateway.admin().await;
                user.post("/v1/local", ping.clone()).await.expect(200);
                user.get(&format!("/v1/jobs/{}/events", jid(&small))).await.expect(200);
                user.get("/v1/jobs").await.expect(200);
                user.get("/readyz").await.expect(200);
            }
        };
        tokio::join!(others, async {
            readers.await;
            done.set(true);
        });
        assert!(!gateway.logs().contains("store is down"), "{}", gateway.logs());
    }
}

#[tokio::test]
async fn readers_of_a_large_job_in_sqlite_wait_their_turn() {
    readers_of_a_large_job_wait_their_turn(Gateway::builder()).await;
}

#[tokio::test]
async fn readers_of_a_large_job_in_postgres_wait_their_turn() {
    readers_of_a_large_job_wait_their_turn(Gateway::builder().database(Postgres::shared().fresh_database())).await;
}

#[tokio::test]
async fn readers_of_a_large_job_in_etcd_wait_their_turn() {
    let url = format!("{}/large-job", Etcd::shared().url());
    readers_of_a_large_job_wait_their_turn(Gateway::builder().flag("--returner", url)).await;
}
