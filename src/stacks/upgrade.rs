//! The part of the migration `0017_stack_work` that SQL cannot do.

use serde_json::json;

use crate::{
    db::{Db, DbError, FromRow, Row, sql, to_json},
    model::{Map, MasterName, Timestamp},
};

pub async fn convert(db: &Db, own_master: &MasterName) -> Result<(), DbError> {
    let conversion = async {
        fill_in_masters(db, own_master).await?;
        date_delegations(db).await
    };
    db.convert("stacks", conversion).await
}

/// The first release knew one master, and stored no name for it.
async fn fill_in_masters(db: &Db, master: &MasterName) -> Result<(), DbError> {
    let mut transaction = db.begin().await?;
    let of_stacks = sql("UPDATE stacks SET master = $1 WHERE master IS NULL").bind(master);
    if of_stacks.execute(&mut transaction).await? > 0 {
        let of_work = sql("UPDATE work SET master = $1 WHERE kind = 'stack' AND master IS NULL");
        of_work.bind(master).execute(&mut transaction).await?;
    }
    transaction.commit().await
}

struct StoredDelegation {
    stack: Timestamp,
    json: String,
}

impl FromRow for StoredDelegation {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { stack: row.get("stack")?, json: row.get("delegation")? })
    }
}

/// A delegation without `since` would outlast an end of its owner's sessions. It counts from its stack's creation.
async fn date_delegations(db: &Db) -> Result<(), DbError> {
    let select = sql("SELECT stack, delegation FROM stack_definitions");
    for StoredDelegation { stack, json } in select.all(db).await? {
        // A damaged row fails its own stack, and not the start.
        let Ok(mut delegation) = serde_json::from_str::<Map>(&json) else { continue };
        if !delegation.contains_key("since") {
            delegation.insert("since".into(), json!(stack));
            let update = sql("UPDATE stack_definitions SET delegation = $2 WHERE stack = $1 AND delegation = $3");
            update.bind(stack).bind(to_json(&delegation)?).bind(json).execute(db).await?;
        }
    }
    Ok(())
}
