use std::{path::Path, sync::Arc};

use serde_json::json;

use super::SqlStore;
use crate::{
    db::Db,
    returner::{
        Record, Returner,
        conformance::{answer, conformance_suite, load},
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

mod on_postgres {
    use super::*;

    conformance_suite!(async { (postgres_at(&Postgres::shared().fresh_database()).await, ()) });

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
}
