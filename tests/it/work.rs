//! Durable work across crashes, outages and replicas: who gives a verdict, and what waiting costs.

use std::{fs, path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    calls::jid,
    harness::{Client, Gateway, Postgres, Reply, Salt, eventually},
    rollouts::{start, with},
};

/// A command whose every run waits until the test lets that run go.
struct Runs(PathBuf);

impl Runs {
    fn new(gateway: &Gateway) -> Self {
        Self(gateway.scratch().join("runs"))
    }

    fn in_waves_of_one(&self) -> Value {
        let log = self.0.display();
        let command =
            format!("echo >> {log}; n=$(wc -l < {log}); until [ -e {log}.$n ] || [ ! -e {log} ]; do sleep 0.05; done");
        json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "batch": 1})
    }

    fn count(&self) -> usize {
        fs::read_to_string(&self.0).unwrap_or_default().lines().count()
    }

    async fn until(&self, count: usize) {
        eventually("the command to run", || async { self.count() >= count }).await;
    }

    fn release(&self, runs: impl IntoIterator<Item = usize>) {
        runs.into_iter().for_each(|run| fs::write(self.0.with_extension(run.to_string()), "").unwrap());
    }
}

/// Two replicas. The first drives a rollout over three minions, and its first run has begun.
struct RolloutOnPair {
    a: Gateway,
    b: Gateway,
    on_a: Client,
    on_b: Client,
    runs: Runs,
    job: Value,
}

impl RolloutOnPair {
    async fn start(database: &str) -> Self {
        let a = Gateway::builder().embedded(3).database(database).start().await;
        let b = Gateway::builder().embedded(3).replica_of(&a).start().await;
        let on_a = a.admin().await;
        let on_b = on_a.at(b.url());
        let runs = Runs::new(&a);
        let job = start(&on_a, runs.in_waves_of_one()).await;
        runs.until(1).await;
        Self { a, b, on_a, on_b, runs, job }
    }
}

fn cut_listeners(database: &str) {
    let cut = "SELECT bool_and(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity
               WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    assert_eq!(Postgres::shared().sql(database, cut), "t");
}

fn path(job: &Value) -> String {
    format!("/v1/jobs/{}", jid(job))
}

fn in_seconds(seconds: u64) -> String {
    (Timestamp::now() + Duration::from_secs(seconds)).to_string()
}

async fn end_statuses(client: &Client, job: &Value) -> Vec<Value> {
    let events = client.get(&format!("{}/events", path(job))).await.expect(200);
    let ends =
        events["items"].as_array().unwrap().iter().filter(|event| event["tag"].as_str().unwrap().ends_with("/end"));
    ends.map(|event| event["data"]["status"].clone()).collect()
}

#[tokio::test]
async fn postgres_a_follower_that_has_missed_a_return_does_not_say_that_the_job_failed() {
    let database = Postgres::shared().fresh_database();
    let RolloutOnPair { a: _a, mut b, on_a, on_b, runs, job } = RolloutOnPair::start(&database).await;
    // The stream keeps the job in that replica's memory.
    let _followed = on_b.events(&format!("{}/events", path(&job))).await;
    let mut pokes = on_b.events("/v1/events?tag=poke").await;

    b.freeze().await;
    cut_listeners(&database);
    runs.release([1]);
    runs.until(2).await;
    b.thaw();
    let poke = eventually("the relay to work again", || async {
        on_a.post("/v1/events", json!({"tag": "poke"})).await.expect(202);
        false
    });
    tokio::select! {
        _ = pokes.next_tagged("poke") => {}
        () = poke => {}
    }

    runs.release([2, 3]);
    let ended = on_b.get(&format!("{}?wait=100", path(&job))).await.expect(200);
    assert_eq!(json!([ended["status"], ended["counts"]["succeeded"]]), json!(["succeeded", 3]), "{ended}");
}

#[tokio::test]
async fn postgres_a_job_that_has_ended_on_one_replica_has_ended_on_one_that_heard_nothing() {
    let database = Postgres::shared().fresh_database();
    // Prepared statements keep a built-in function, whatever becomes of its name. So it is wrapped before there are any.
    let wrap = "ALTER FUNCTION pg_notify RENAME TO built_in_notify;
                CREATE FUNCTION pg_notify(text, text) RETURNS void LANGUAGE sql AS 'SELECT built_in_notify($1, $2)'";
    Postgres::shared().sql(&database, wrap);
    let RolloutOnPair { a: _a, b: _b, on_a, on_b, runs, job } = RolloutOnPair::start(&database).await;
    assert_eq!(on_b.get(&path(&job)).await.expect(200)["status"], "running");

    let lose_notifications = "CREATE OR REPLACE FUNCTION pg_notify(text, text) RETURNS void LANGUAGE sql AS ''";
    Postgres::shared().sql(&database, lose_notifications);
    runs.release([1, 2, 3]);
    let ended = on_a.get(&format!("{}?wait=100", path(&job))).await.expect(200);

    assert_eq!(ended["status"], "succeeded");
    assert_eq!(on_b.get(&path(&job)).await.expect(200), ended);
}

#[tokio::test]
async fn postgres_a_stream_on_a_replica_that_has_missed_the_end_has_each_return_once_and_the_end() {
    let database = Postgres::shared().fresh_database();
    let RolloutOnPair { a: _a, mut b, on_a, on_b, runs, job } = RolloutOnPair::start(&database).await;
    runs.release([1]);
    runs.until(2).await;
    let mut stream = on_b.events(&format!("{}/events", path(&job))).await;
    stream.next_matching(|event| event.tag().contains("/ret/")).await;

    b.freeze().await;
    cut_listeners(&database);
    runs.release([2, 3]);
    assert_eq!(on_a.get(&format!("{}?wait=100", path(&job))).await.expect(200)["status"], "succeeded");
    b.thaw();

    let all = stream.until_end().await;
    let tags = Vec::from_iter(all.iter().map(|event| event.tag()));
    assert_eq!(tags.iter().filter(|tag| tag.contains("/ret/")).count(), 3, "{tags:?}");
    assert_eq!(tags.iter().filter(|tag| tag.ends_with("/end")).count(), 1, "{tags:?}");
}

#[tokio::test]
async fn postgres_a_replica_that_cannot_look_a_job_up_does_not_end_it() {
    let postgres = Postgres::start();
    let salt = Salt::shared();
    let a = Gateway::builder().salt(salt).database(postgres.fresh_database()).start().await;
    let on_a = a.salt_user("admin").await;
    let runs = Runs::new(&a);
    let job = start(&on_a, runs.in_waves_of_one()).await;
    runs.until(1).await;
    // It has never heard of the job.
    let b = Gateway::builder().salt(salt).replica_of(&a).start().await;
    let on_b = on_a.at(b.url());
    let mut returns = on_b.events(&format!("/v1/events?tag=salt/job/{}/ret/*", jid(&job))).await;

    postgres.kill("postgres");
    runs.release([1]);
    returns.next_matching(|event| event.tag().contains("/ret/")).await;
    postgres.start_again("postgres");
    runs.until(2).await;
    b.ready().await;
    for client in [&on_a, &on_b] {
        let read = eventually("the job to be read", || async {
            Some(client.get(&path(&job)).await).filter(|reply| reply.status == 200)
        });
        assert_eq!(read.await.json["status"], "running");
    }

    runs.release(2..10);
    for client in [&on_a, &on_b] {
        assert_eq!(client.get(&format!("{}?wait=100", path(&job))).await.expect(200)["status"], "succeeded");
    }
    assert_eq!(end_statuses(&on_a, &job).await, ["succeeded"]);
}

#[tokio::test]
async fn postgres_a_minion_whose_return_died_with_its_replica_is_not_said_never_to_have_started() {
    let postgres = Postgres::shared();
    let database = postgres.fresh_database();
    let mut a = Gateway::builder().embedded(3).database(&database).start().await;
    let on_a = a.admin().await;
    let runs = Runs::new(&a);
    let job = start(&on_a, runs.in_waves_of_one()).await;
    runs.until(1).await;
    let refuse_returns = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
                              $$ BEGIN RAISE EXCEPTION 'down' USING ERRCODE = '57P03'; END $$;
                          CREATE TRIGGER refuse BEFORE INSERT ON stored_returns FOR EACH ROW EXECUTE FUNCTION refuse()";
    postgres.sql(&database, refuse_returns);
    runs.release([1]);
    runs.until(2).await;
    a.kill().await;
    postgres.sql(&database, "DROP TRIGGER refuse ON stored_returns");

    runs.release(2..10);
    let b = Gateway::builder().embedded(3).replica_of(&a).start().await;
    let on_b = on_a.at(b.url());
    let ended = on_b.get(&format!("{}?wait=100", path(&job))).await.expect(200);
    let first = &ended["results"]["minion1"];
    assert_eq!(first["status"], "succeeded", "{ended}");
    assert!(first["reason"].as_str().unwrap().contains("before it had stored the return"), "{ended}");
    let retried = on_b.post(&format!("{}/retry", path(&job)), json!({})).await.expect(202);
    assert_eq!(retried["tgt"], json!(["minion2"]));

    a.restart().await;
    let on_a = on_a.at(a.url());
    let is_whole = || async { on_a.get(&path(&job)).await.json["results"]["minion1"]["return"] == "" };
    eventually("the spooled return to take its place", is_whole).await;
}

#[tokio::test]
async fn postgres_a_rollout_that_waits_has_no_holder_and_goes_on_wherever_it_is_woken() {
    let postgres = Postgres::shared();
    let database = postgres.fresh_database();
    let RolloutOnPair { mut a, b: _b, on_a: _, on_b, runs, job } = RolloutOnPair::start(&database).await;
    on_b.post(&format!("{}/pause", path(&job)), json!({})).await.expect(200);
    runs.release(1..10);

    let is_a_row = "SELECT count(*) FROM work WHERE kind = 'rollout' AND holder IS NULL AND due_at IS NULL";
    eventually("the rollout to be let go", || async { postgres.sql(&database, is_a_row) == "1" }).await;
    a.kill().await;
    on_b.post(&format!("{}/resume", path(&job)), json!({})).await.expect(200);
    assert_eq!(on_b.get(&format!("{}?wait=100", path(&job))).await.expect(200)["status"], "succeeded");
    assert_eq!(runs.count(), 3);
    eventually("its row to go", || async { postgres.sql(&database, "SELECT count(*) FROM work") == "0" }).await;
}

#[tokio::test]
async fn rollouts_that_wait_have_a_limit_of_their_own_which_a_restart_keeps() {
    let limits = Gateway::builder().flag("--max-calls-per-user", "2").flag("--max-waiting-per-user", "3");
    let mut gateway = limits.embedded(1).start().await;
    let admin = gateway.admin().await;
    let ping = json!({"tgt": "*", "fun": "test.ping"});
    let later = with(ping.clone(), json!({"not_before": in_seconds(3600)}));
    let mut waiting = Vec::new();
    for _ in 0..3 {
        waiting.push(start(&admin, later.clone()).await);
    }
    admin.post("/v1/local", ping).await.expect(200);

    gateway.kill().await;
    gateway.restart().await;
    let admin = admin.at(gateway.url());
    let refusal = admin.post("/v1/local/async", later.clone()).await.expect(429);
    assert!(refusal["detail"].as_str().unwrap().contains("3 rollouts that wait"), "{refusal}");
    assert_eq!(admin.get("/v1/jobs").await.expect(200)["items"].as_array().unwrap().len(), 4);
    assert_eq!(
        admin.post(&format!("{}/cancel", path(&waiting[0])), json!({})).await.expect(200)["status"],
        "cancelled"
    );
    eventually("room for another", || async { admin.post("/v1/local/async", later.clone()).await.status == 202 }).await;
}

#[tokio::test]
async fn a_rollout_that_waited_longer_than_jobs_are_kept_has_its_ledger_for_as_long_as_its_job() {
    let gateway = Gateway::builder().embedded(2).flag("--keep-jobs", "4s").start().await;
    let admin = gateway.admin().await;
    let job = start(&admin, json!({"tgt": "*", "fun": "test.ping", "not_before": in_seconds(7)})).await;
    assert_eq!(admin.get(&format!("{}?wait=100", path(&job))).await.expect(200)["status"], "succeeded");

    eventually("the job to be removed", || async {
        let ledger = admin.get(&format!("{}/rollout", path(&job))).await;
        let is_kept = admin.get("/v1/jobs").await.text.contains(jid(&job));
        assert!(ledger.status == 200 || !is_kept, "{}", ledger.text);
        !is_kept
    })
    .await;
}

#[tokio::test]
async fn postgres_an_idempotency_key_holds_however_many_masters_there_are() {
    let database = Postgres::shared().fresh_database();
    let mut other = Gateway::builder().embedded(1).flag("--master-name", "other").database(database).start().await;
    let admin = other.admin().await;
    let own = Gateway::builder().salt(Salt::shared()).flag("--master-name", "own").replica_of(&other).start().await;
    let credentials = json!({"username": "admin", "password": "admin-pw", "eauth": "file", "master": "own"});
    let login = own.client().post("/v1/login", credentials).await.expect(200);
    let user = own.client().with_token(login["token"].as_str().unwrap());
    let call = async || {
        let request = user.request("POST", "/v1/local/async").header("idempotency-key", "once");
        Reply::to(request.json(&json!({"tgt": "*", "fun": "test.ping"}))).await.expect(202)["jid"].clone()
    };
    let first = call().await;

    other.terminate().await;
    let admin = admin.at(own.url());
    eventually("the master to be forgotten", || async { admin.delete("/v1/masters/other").await.status == 204 }).await;
    assert_eq!(call().await, first);
}

#[tokio::test]
async fn postgres_a_gateway_refuses_a_newer_database() {
    let postgres = Postgres::shared();
    let database = postgres.fresh_database();
    let mut first = Gateway::builder().database(&database).start().await;
    first.terminate().await;
    postgres.sql(&database, "INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)");
    let (status, words) = Gateway::builder().replica_of(&first).refused().await;
    assert!(!status.success() && words.contains("a newer saltgate has migrated this database"), "{words}");
}
