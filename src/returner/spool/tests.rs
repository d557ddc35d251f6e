use std::{fs, path::Path, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use sqlx::Connection;

use super::{
    Spooled,
    segments::{Segments, lines_of},
};
use crate::{
    model::MasterName,
    returner::{
        JobFilter, Record, Returner, StoreError,
        conformance::{answer, conformance_suite, event, eventually, jid, load, whole_job},
        sql::tests::{postgres_at, sqlite},
    },
    services::Postgres,
    tasks::Tasks,
};

async fn spooled(store: Arc<dyn Returner>, dir: &Path, tasks: &Tasks) -> Arc<Spooled> {
    Spooled::open(store, Default::default(), dir.join("spool"), 64 << 20, MasterName::unknown(), tasks).await.unwrap()
}

async fn drained(spool: &Spooled) {
    eventually("the spool is replayed", async || spool.health() == Default::default()).await;
}

async fn jobs_in(store: &dyn Returner) -> Vec<usize> {
    store.jobs(&JobFilter::default(), 99).await.unwrap().iter().map(|job| job.counts.succeeded).collect()
}

conformance_suite!(async {
    let (store, dir) = sqlite().await;
    (spooled(store, dir.path(), &Tasks::default()).await, dir)
});

#[tokio::test]
async fn what_is_written_while_postgres_is_dead_or_frozen_is_stored_once_it_is_back() {
    let postgres = Postgres::start();
    let dir = tempfile::tempdir().unwrap();
    let tasks = Tasks::default();
    let store = postgres_at(&postgres.fresh_database()).await;
    let spool = spooled(store.clone(), dir.path(), &tasks).await;

    postgres.kill("");
    spool.write(&whole_job(1, 10_000)).await.unwrap();
    assert!(spool.health().backlog_bytes > 0 && spool.health().store_down.is_some());
    assert!(matches!(spool.job(&jid(1)).await, Err(StoreError::Unavailable(_))));

    assert!(tasks.stop(Duration::from_secs(60)).await);
    let files = Arc::downgrade(&spool.shared);
    drop(spool);
    eventually("the files are let go", async || files.strong_count() == 0).await;
    let spool = spooled(store, dir.path(), &Tasks::default()).await;
    postgres.start_again("");
    drained(&spool).await;
    assert_eq!(jobs_in(&*spool).await, [10_000]);

    postgres.freeze("");
    spool.write(&whole_job(2, 3)).await.unwrap();
    assert!(spool.health().backlog_bytes > 0);
    postgres.thaw("");
    drained(&spool).await;
    assert_eq!(jobs_in(&*spool).await, [3, 10_000]);
}

#[tokio::test]
async fn a_full_spool_says_so_and_keeps_what_it_took() {
    let postgres = Postgres::shared();
    let dir = tempfile::tempdir().unwrap();
    let url = postgres.fresh_database();
    let spool = Spooled::open(
        postgres_at(&url).await,
        Default::default(),
        dir.path().into(),
        4_000,
        MasterName::unknown(),
        &Tasks::default(),
    )
    .await
    .unwrap();
    // The database answers, and takes no write: as when its disk is full.
    postgres.sql(&url, "ALTER FUNCTION save_records RENAME TO out_of_order");

    spool.write(&whole_job(1, 1)).await.unwrap();
    assert!(matches!(spool.write(&whole_job(2, 99)).await, Err(StoreError::SpoolFull(_))));
    assert!(spool.health().full.unwrap().contains("--spool-size"));

    postgres.sql(&url, "ALTER FUNCTION out_of_order RENAME TO save_records");
    drained(&spool).await;
    assert_eq!(jobs_in(&*spool).await, [1]);
}

#[tokio::test]
async fn a_record_that_the_store_refuses_is_set_aside_and_blocks_no_other() {
    let postgres = Postgres::shared();
    let dir = tempfile::tempdir().unwrap();
    let url = postgres.fresh_database();
    let spool = spooled(postgres_at(&url).await, dir.path(), &Tasks::default()).await;
    postgres.sql(&url, "ALTER TABLE stored_returns ADD CHECK (minion <> 'minion3')");

    spool.write(&whole_job(1, 9)).await.unwrap();
    drained(&spool).await;
    assert_eq!(jobs_in(&*spool).await, [8]);
    let set_aside = fs::read(dir.path().join("spool/set-aside.log")).unwrap();
    assert_eq!(set_aside, lines_of(&[answer(1, "minion3", json!(true))]).unwrap());

    postgres.sql(&url, "ALTER TABLE stored_returns DROP CONSTRAINT stored_returns_minion_check");
    let again = tempfile::tempdir().unwrap();
    fs::write(again.path().join("1.spool"), set_aside).unwrap();
    let spool = Spooled::open(
        postgres_at(&url).await,
        Default::default(),
        again.path().into(),
        1 << 20,
        MasterName::unknown(),
        &Tasks::default(),
    )
    .await
    .unwrap();
    drained(&spool).await;
    assert_eq!(jobs_in(&*spool).await, [9]);
}

#[tokio::test]
async fn a_disk_that_takes_nothing_is_reported_until_it_does() {
    let postgres = Postgres::shared();
    let dir = tempfile::tempdir().unwrap();
    let url = postgres.fresh_database();
    let spool = spooled(postgres_at(&url).await, dir.path(), &Tasks::default()).await;
    postgres.sql(&url, "DROP FUNCTION save_records");
    fs::remove_dir(dir.path().join("spool")).unwrap();

    assert!(matches!(spool.write(&whole_job(1, 1)).await, Err(StoreError::SpoolFull(_))));
    eventually("the store answers a ping", async || spool.health().store_down.is_none()).await;
    assert!(spool.health().full.is_some());

    fs::create_dir(dir.path().join("spool")).unwrap();
    drained(&spool).await;
}

#[tokio::test]
async fn a_torn_tail_or_a_damaged_line_costs_no_other_record() {
    let (store, dir) = sqlite().await;
    let line = |minion| lines_of(&[answer(1, minion, json!("fine"))]).unwrap();
    let damaged = String::from_utf8(line("b")).unwrap().replace("fine", "fire").into_bytes();
    let lines = [&lines_of(&[Record::Load(load(1))]).unwrap(), &line("a"), &damaged, &line("c"), &line("d")[..40]];
    Segments::open(dir.path().join("spool"), 1 << 20, &MasterName::unknown()).unwrap().append(&lines.concat()).unwrap();
    fs::write(dir.path().join("spool/2.spool"), "").unwrap();

    let spool = spooled(store, dir.path(), &Tasks::default()).await;
    drained(&spool).await;
    assert_eq!(Vec::from_iter(spool.job(&jid(1)).await.unwrap().unwrap().returns().keys()), ["a", "c"]);
    assert_eq!(fs::read(dir.path().join("spool/set-aside.log")).unwrap(), damaged);
}

#[test]
fn a_spool_in_use_or_of_a_newer_format_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = || Segments::open(dir.path().into(), 1, &MasterName::unknown()).err().unwrap().to_string();
    fs::write(dir.path().join("1.spool"), "saltgate spool 3\n").unwrap();
    assert!(refusal().contains("newer format"));

    let other = tempfile::tempdir().unwrap();
    let _first = Segments::open(other.path().into(), 1, &MasterName::unknown()).unwrap();
    assert!(
        Segments::open(other.path().into(), 1, &MasterName::unknown())
            .err()
            .unwrap()
            .to_string()
            .contains("another saltgate")
    );
}

#[tokio::test]
async fn reads_that_hang_leave_connections_for_pings_and_writes() {
    let url = Postgres::shared().fresh_database();
    let dir = tempfile::tempdir().unwrap();
    let store = postgres_at(&url).await;
    let spool = spooled(store.clone(), dir.path(), &Tasks::default()).await;
    let mut blocker = sqlx::PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK TABLE silent_minions").execute(&mut blocker).await.unwrap();

    let readers = join_all((0..30).map(async |_| spool.job(&jid(1)).await));
    let others = async {
        // Reads may take half of the twelve connections.
        let waiting = "SELECT count(*) >= 6 FROM pg_locks JOIN pg_database ON database = oid
                       WHERE NOT granted AND datname = current_database()";
        while !sqlx::query_scalar::<_, bool>(waiting).fetch_one(&mut blocker).await.unwrap() {}
        store.ping().await.unwrap();
        store.write(&[event(1, "new")]).await.unwrap();
    };
    let (outcomes, ()) = tokio::join!(readers, others);
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(StoreError::Unavailable(_)))));
    assert_eq!(spool.health(), Default::default());
}
