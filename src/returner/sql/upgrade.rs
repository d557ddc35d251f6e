//! Gives a master to the jobs and events that an earlier release stored without one.

use sqlx::AssertSqlSafe;

use crate::{
    db::{Db, DbError, sql},
    model::MasterName,
};

const STEP: usize = 5_000;

pub async fn name_masters(db: &Db, unnamed: &MasterName) -> Result<(), DbError> {
    // As `upgrade::load` does it. A master's name needs no escaping.
    let load = r#"'{"master":"' || $1 || '","has_other_options":true,' || substr(CAST(load AS TEXT), 2)"#;
    let load = db.dialect(format!("CAST({load} AS JSON)"), load.to_owned());
    let jobs = format!(
        "UPDATE jobs SET master = $1, load = {load}
         WHERE jid IN (SELECT jid FROM jobs WHERE master IS NULL AND authority IS NOT NULL LIMIT {STEP})
           AND master IS NULL"
    );
    while sql(AssertSqlSafe(&*jobs)).bind(unnamed).untimed().execute(db).await? > 0 {}
    sql("UPDATE stored_events SET master = $1 WHERE master IS NULL").bind(unnamed).untimed().execute(db).await.map(drop)
}
