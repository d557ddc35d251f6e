//! Packed values in both dialects: the views, the clean-up, and the conversion of whole rows.

use std::sync::atomic::{AtomicBool, Ordering};

use sqlx::AssertSqlSafe;

use super::{
    SqlStore,
    packed_batch::PackedBatch,
    repack,
    tests::{postgres_at, sqlite},
};
use crate::{
    db::sql,
    model::Json,
    returner::{
        Record, Returner,
        batch::Batch,
        conformance::{
            end, jid,
            large_values::assert_reads_back,
            load, minute,
            runs::{Runs, returned},
        },
        text::{escape_json, key},
    },
    services::Postgres,
};

async fn count(store: &SqlStore, rows: &str) -> i64 {
    sql(AssertSqlSafe(format!("SELECT count(*) FROM {rows}"))).one(&store.db).await.unwrap()
}

fn odd_jobs(jobs: u64) -> Vec<Record> {
    let mut runs = Runs::new(5);
    let job = |number| {
        let minion = runs.minion();
        [[Record::Load(load(number)), end(number)], returned(number, minion, &runs.odd_value(minion))].concat()
    };
    (0..jobs).flat_map(job).collect()
}

async fn assert_views_have(store: &SqlStore, records: &[Record]) {
    for record in records {
        match record {
            Record::Event(event) => {
                let select = sql("SELECT CAST(data AS TEXT) FROM events WHERE id = $1").bind(event.id.to_string());
                assert_eq!(select.one::<String>(&store.db).await.unwrap(), escape_json(event.data.text()));
            }
            Record::Return(answer) => {
                let select = store.db.dialect(
                    "SELECT value = $3::JSONB FROM returns WHERE jid = $1 AND minion = $2",
                    "SELECT value = $3 FROM returns WHERE jid = $1 AND minion = $2",
                );
                let select =
                    sql(select).bind(&answer.jid).bind(key(&answer.minion)).bind(escape_json(answer.value.text()));
                assert!(select.one::<bool>(&store.db).await.unwrap(), "{}", answer.value.text());
            }
            _ => {}
        }
    }
}

async fn the_views_give_what_was_stored(store: &SqlStore) {
    let records = odd_jobs(120);
    store.write(&records).await.unwrap();
    assert!(count(store, "packed_values WHERE times IS NOT NULL").await > 30);
    assert_views_have(store, &records).await;
}

async fn what_repeats_is_stored_once_and_freed_with_its_last_job(store: &SqlStore) {
    let mut runs = Runs::new(3);
    let list = Json::from(&serde_json::json!(Vec::from_iter(0..2000)));
    for number in 0..6 {
        let minion = format!("web{}.example.com", number % 3);
        store.write(&returned(number, &minion, &runs.usual_run(&minion, 50))).await.unwrap();
        // The event apart from its return, and one of a job that never gets a load.
        for record in returned(number, "db", &list).into_iter().chain(returned(9, "db", &list).into_iter().take(1)) {
            store.write(&[record]).await.unwrap();
        }
        store.write(&[Record::Load(load(number)), end(number)]).await.unwrap();
    }
    let counts =
        async || [count(store, "packed_values").await, count(store, "layouts").await, count(store, "pieces").await];
    assert_eq!(counts().await, [13, 2, 51]);
    while store.clean_old_jobs(minute(5)).await.unwrap() {}
    store.free_unused().await.unwrap();
    assert_eq!(counts().await, [0, 0, 0]);
}

/// Each job is written just as the last one with the same pieces is removed.
async fn freeing_takes_nothing_from_a_writer(writer: &SqlStore, cleaner: &SqlStore) {
    let is_over = AtomicBool::new(false);
    let write = async {
        let mut runs = Runs::new(4);
        for number in 0..120 {
            let records = [
                vec![Record::Load(load(number))],
                returned(number, "web1", &runs.usual_run("web1", 12 + number as usize % 3)).into(),
            ]
            .concat();
            writer.write(&records).await.unwrap();
            assert_views_have(writer, &records).await;
            cleaner.remove(&jid(number), &[]).await.unwrap();
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let free = async {
        while !is_over.load(Ordering::Relaxed) {
            super::unused::free(&cleaner.db).await.unwrap();
        }
    };
    tokio::join!(write, free);
}

async fn whole_rows_are_packed_and_read_back_the_same(store: &SqlStore) {
    let mut records = odd_jobs(80);
    // An import stores a return without its event.
    let [_, alone] = returned(1, "imported", &Runs::new(1).usual_run("imported", 30));
    records.push(alone);
    store.save(&Batch::of(&records), &PackedBatch::default(), &[]).await.unwrap();
    assert_eq!(count(store, "packed_values").await, 0);

    let mut position = Some(String::new());
    while let Some(from) = position {
        // A crash repeats a step.
        repack(&store.db, &from).await.unwrap();
        position = repack(&store.db, &from).await.unwrap();
    }
    assert_eq!(count(store, "stored_returns WHERE length(CAST(value AS TEXT)) > 400").await, 0);
    assert_eq!(count(store, "stored_events WHERE length(CAST(data AS TEXT)) > 400").await, 0);
    assert_eq!(count(store, "packed_values").await, count(store, "stored_returns WHERE packed IS NOT NULL").await);
    assert_views_have(store, &records).await;
    for number in 0..80 {
        assert_reads_back(store, number, &records).await;
    }
}

macro_rules! in_both_dialects {
    ($($case:ident),*) => {
        mod on_postgres {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                super::$case(&*postgres_at(&Postgres::shared().fresh_database()).await).await;
            })*

            #[tokio::test]
            async fn freeing_takes_nothing_from_another_replica() {
                let url = Postgres::shared().fresh_database();
                freeing_takes_nothing_from_a_writer(&*postgres_at(&url).await, &*postgres_at(&url).await).await;
            }
        }

        mod on_sqlite {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                let (store, _folder) = sqlite().await;
                super::$case(&store).await;
            })*

            #[tokio::test]
            async fn freeing_takes_nothing_from_a_write() {
                let (store, _folder) = sqlite().await;
                freeing_takes_nothing_from_a_writer(&store, &store).await;
            }
        }
    };
}

in_both_dialects!(
    the_views_give_what_was_stored,
    what_repeats_is_stored_once_and_freed_with_its_last_job,
    whole_rows_are_packed_and_read_back_the_same
);
