//! Which replica drives a stack, and what happens when that changes.

use super::*;
use crate::harness::Postgres;

/// A gateway on a Postgres database of its own.
struct Cluster {
    database: String,
    first: Gateway,
    admin: Client,
}

impl Cluster {
    async fn start() -> Self {
        let database = Postgres::shared().fresh_database();
        let first = Gateway::builder().embedded(1).database(&database).start().await;
        let admin = first.admin().await;
        Self { database, first, admin }
    }

    async fn add_replica(&self) -> (Gateway, Client) {
        let replica = Gateway::builder().embedded(1).replica_of(&self.first).start().await;
        let admin = self.admin.at(replica.url());
        (replica, admin)
    }

    fn sql(&self, sql: &str) -> String {
        Postgres::shared().sql(&self.database, sql).trim().to_owned()
    }

    async fn until(&self, sql: &str, expected: &str) {
        eventually(&format!("{sql} to give {expected}"), || async { self.sql(sql) == expected }).await;
    }

    /// Its resource `gate` waits for the event `go/NAME`, and `after` then adds to the trace.
    async fn create_waiting(&self, name: &str) -> Trace {
        let trace = Trace::new(&self.first, name);
        let resources = json!({
            "gate": {"create": {"wait_for": format!("go/{name}")}},
            "after": {"depends_on": ["gate"], "create": shell("minion1", trace.add("after"))}});
        create(&self.admin, name, json!({"resources": resources})).await;
        until_resource(&self.admin, name, "gate", "CREATE_IN_PROGRESS").await;
        trace
    }
}

const WORK_LEFT: &str = "SELECT count(*) FROM work WHERE kind = 'stack'";

async fn fire(client: &Client, tag: &str) {
    client.post("/v1/events", json!({"tag": tag})).await.expect(202);
}

#[tokio::test]
async fn the_events_of_a_change_that_was_stored_just_before_a_kill_are_fired_and_stored_once() {
    let mut cluster = Cluster::start().await;
    cluster.create_waiting("app").await;
    // The commit that ends the stack stays in Postgres until the gateway is dead, and then goes through.
    cluster.sql(
        "CREATE TABLE released ();
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.05); END LOOP;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON stacks INITIALLY DEFERRED
             FOR EACH ROW WHEN (NOT NEW.in_progress) EXECUTE FUNCTION hold()",
    );
    fire(&cluster.admin, "go/app").await;
    let held = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    cluster.until(held, "1").await;
    cluster.first.kill().await;
    cluster.sql("INSERT INTO released DEFAULT VALUES");
    cluster.until("SELECT in_progress FROM stacks", "f").await;
    let of_the_stack = "SELECT count(*) FROM events WHERE tag = 'saltgate/stack/app'";
    assert_eq!(cluster.sql(of_the_stack), "1");

    cluster.first.restart().await;
    cluster.until(WORK_LEFT, "0").await;
    assert_eq!(cluster.sql(of_the_stack), "2");
    let log = cluster.admin.get("/v1/stacks/app/events").await.expect(200)["items"].take();
    assert_eq!(log[5]["data"]["status"], "CREATE_COMPLETE", "{log:#}");
    assert_eq!(cluster.sql("SELECT count(*) FROM events WHERE tag LIKE 'saltgate/stack/%'"), "6");
}

#[tokio::test]
async fn a_frozen_holder_that_thaws_writes_nothing_and_sends_nothing() {
    let mut cluster = Cluster::start().await;
    let (_second, elsewhere) = cluster.add_replica().await;
    let trace = cluster.create_waiting("app").await;
    cluster.first.freeze().await;
    fire(&elsewhere, "go/app").await;
    ends_as(&elsewhere, "app", "CREATE_COMPLETE").await;
    cluster.until(WORK_LEFT, "0").await;
    let stored =
        || cluster.sql("SELECT stacks, (SELECT count(*) FROM stack_changes), (SELECT count(*) FROM jobs) FROM stacks");
    let before = stored();

    // The event that its step waits for is on its way to it.
    cluster.first.thaw();
    let has_stopped = || async { cluster.first.logs().contains("stopping work that was removed or taken over") };
    eventually("the first holder to give up", has_stopped).await;
    assert_eq!(stored(), before);
    assert_eq!(trace.words(), ["after"]);
}

#[tokio::test]
async fn a_stack_whose_row_cannot_be_read_keeps_no_other_from_being_taken_over() {
    let mut cluster = Cluster::start().await;
    let (_second, elsewhere) = cluster.add_replica().await;
    cluster.create_waiting("damaged").await;
    cluster.create_waiting("sound").await;
    cluster.sql("UPDATE stacks SET head = '?' || head WHERE name = 'damaged'");
    cluster.first.kill().await;
    fire(&elsewhere, "go/sound").await;
    ends_as(&elsewhere, "sound", "CREATE_COMPLETE").await;
    cluster.until("SELECT failures > 0 FROM work WHERE kind = 'stack'", "t").await;

    cluster.sql("UPDATE stacks SET head = substr(head, 2) WHERE name = 'damaged'");
    fire(&elsewhere, "go/damaged").await;
    ends_as(&elsewhere, "damaged", "CREATE_COMPLETE").await;
}

#[tokio::test]
async fn a_delete_on_another_replica_reaches_the_holder() {
    let cluster = Cluster::start().await;
    let (_second, elsewhere) = cluster.add_replica().await;
    let trace = Trace::new(&cluster.first, "trace");
    let gate = Trace::new(&cluster.first, "gate");
    let delete = shell("minion1", format!("{}; {}", trace.add("deleting"), gate.awaited()));
    create(&cluster.admin, "app", json!({"resources": {"waits": {"create": {"wait_for": "never"}, "delete": delete}}}))
        .await;
    let lease = || cluster.sql("SELECT holder, epoch FROM work WHERE kind = 'stack'");
    let first_lease = lease();
    assert!(first_lease.starts_with("0|"), "{first_lease}");

    elsewhere.delete("/v1/stacks/app").await.expect(202);
    eventually("the delete to run", || async { trace.words() == ["deleting"] }).await;
    assert_eq!(lease(), first_lease);
    gate.touch();
    ends_as(&elsewhere, "app", "DELETE_COMPLETE").await;
    cluster.until(WORK_LEFT, "0").await;
}

#[tokio::test]
async fn a_deleted_stacks_last_events_are_fired_even_after_its_name_is_used_again() {
    let cluster = Cluster::start().await;
    let nothing = json!({"resources": {"ping": {"create": {"tgt": "minion1", "fun": "test.ping"}}}});
    create(&cluster.admin, "app", nothing.clone()).await;
    ends_as(&cluster.admin, "app", "CREATE_COMPLETE").await;
    let deleted = deletes_as(&cluster.admin, "app", "DELETE_COMPLETE").await;
    cluster.until(WORK_LEFT, "0").await;
    // As after a crash, but for the work, which is put back once the name has been taken.
    cluster.sql("DELETE FROM stored_events; UPDATE stacks SET announced_until = updated_at - 1");
    create(&cluster.admin, "app", nothing).await;

    let mut events = cluster.admin.events("/v1/events?tag=saltgate/stack/app").await;
    cluster.sql(&format!(
        "INSERT INTO work (kind, id, epoch, due_at) VALUES ('stack', '{}', 0, 0)",
        deleted["id"].as_str().unwrap()
    ));
    events.next_matching(|event| event.data()["status"] == "DELETE_COMPLETE").await;
    ends_as(&cluster.admin, "app", "CREATE_COMPLETE").await;
}

#[tokio::test]
async fn a_stack_that_only_waits_reads_nothing() {
    let cluster = Cluster::start().await;
    // This owner's streams lack other people's events, so its wait cannot go by the bus alone.
    let robot = add_key(&cluster.first, "robot", "test.ping");
    create(&robot, "robots", json!({"resources": {"gate": {"create": {"wait_for": "go/robots"}}}})).await;
    cluster.create_waiting("admins").await;

    let reads =
        "SELECT sum(seq_scan + idx_scan) FROM pg_stat_user_tables WHERE relname = 'events' OR relname LIKE 'stack%'";
    eventually("five heartbeats with no read between them", || async {
        let before = cluster.sql(reads);
        let beat = cluster.sql("SELECT seen_at FROM replicas");
        cluster.until(&format!("SELECT seen_at > {beat} + 5000000 FROM replicas"), "t").await;
        cluster.sql(reads) == before
    })
    .await;
    fire(&cluster.admin, "go/robots").await;
    ends_as(&robot, "robots", "CREATE_COMPLETE").await;
}
