use std::{path::Path, sync::Arc};

use serde_json::json;
use sqlx::AssertSqlSafe;

use super::SqlStore;
use crate::{
    db::{Db, Insert, Pools, sql},
    returner::{
        Record, Returner,
        conformance::{answer, conformance_suite, eventually, load},
    },
    services::Postgres,
};

pub async fn postgres_at(url: &str) -> Arc<SqlStore> {
    Arc::new(SqlStore::new(Db::open(Some(url), Path::new("")).await.unwrap()))
}

pub async fn sqlite() -> (Arc<SqlStore>, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (Arc::new(SqlStore::new(Db::open(None, dir.path()).await.unwrap())), dir)
}

async fn records_and_inserts_share_one_commit(store: &SqlStore) {
    let db = &store.db;
    sql("CREATE TABLE names (name TEXT PRIMARY KEY)").execute(db).await.unwrap();
    let insert = |name: &str| Insert::new(db, AssertSqlSafe("INSERT INTO names VALUES ($1)".into()), name.into());
    store.write_with(&[Record::Load(load(1))], &[insert("a"), insert("b")]).await.unwrap();
    store.write_with(&[Record::Load(load(2))], &[insert("c"), insert("a")]).await.unwrap_err();
    assert_eq!(sql("SELECT name FROM names ORDER BY name").all::<String>(db).await.unwrap(), ["a", "b"]);
    assert_eq!(store.running().await.unwrap(), [load(1).jid.clone()]);
}

mod on_postgres {
    use super::*;

    conformance_suite!(async { (postgres_at(&Postgres::shared().fresh_database()).await, ()) });

    #[tokio::test]
    async fn an_insert_that_fails_takes_its_records_with_it() {
        records_and_inserts_share_one_commit(&*postgres_at(&Postgres::shared().fresh_database()).await).await;
    }

    #[tokio::test]
    async fn a_write_needs_no_new_connection_while_the_pool_has_an_idle_one() {
        let url = Postgres::shared().fresh_database();
        let store = postgres_at(&url).await;
        let Pools::Postgres(pool) = store.db.pools() else { unreachable!() };
        eventually("a connection is idle", async || pool.num_idle() > 0).await;
        let (server, database) = url.rsplit_once('/').unwrap();
        let refuse_connections = format!("ALTER DATABASE {database} ALLOW_CONNECTIONS false");
        Postgres::shared().sql(&format!("{server}/postgres"), &refuse_connections);
        for number in 1..=3 {
            store.write(&[Record::Load(load(number))]).await.unwrap();
        }
    }

    #[tokio::test]
    async fn the_example_queries_of_the_manual_find_a_failed_state() {
        let url = Postgres::shared().fresh_database();
        let states = json!({"pkg_|-nginx_|-nginx_|-installed": {"result": false, "comment": "no such package"}});
        postgres_at(&url).await.write(&[Record::Load(load(1)), answer(1, "web1", states)]).await.unwrap();
        let examples = include_str!("../../../docs/returners.md").split("```sql").skip(1);
        let found = examples.map(|example| Postgres::shared().sql(&url, example.split("```").next().unwrap()));
        assert!(found.collect::<String>().contains("web1|pkg_|-nginx_|-nginx_|-installed|no such package"));
    }
}

mod on_sqlite {
    use super::*;

    conformance_suite!(sqlite());

    #[tokio::test]
    async fn an_insert_that_fails_takes_its_records_with_it() {
        let (store, _folder) = sqlite().await;
        records_and_inserts_share_one_commit(&store).await;
    }
}
