//! The part of migration 0018 that SQL cannot do.

use crate::{
    db::{Db, DbError, sql, to_json},
    identity::{Delegation, Identity},
    model::{MasterName, Timestamp},
};

/// Gives each action that follows its saver's account the permissions that the saver has now.
pub async fn keep_savers_permissions(db: &Db, identity: &Identity, own_master: &MasterName) -> Result<(), DbError> {
    let select = r#"SELECT name, delegation, master, saved_at FROM actions WHERE delegation NOT LIKE '%"saved":{%'"#;
    let update = "UPDATE actions SET delegation = $3 WHERE name = $1 AND saved_at = $2";
    let conversion = async {
        for row in sql(select).rows(db.into()).await? {
            let Ok(following) = row.json::<Delegation>("delegation") else { continue };
            let Some(kept) = identity.delegations.adopt(&row.get("master")?, &following).await else { continue };
            let update = sql(update).bind(row.get::<String>("name")?).bind(row.get::<Timestamp>("saved_at")?);
            update.bind(to_json(&kept)?).execute(db).await?;
        }
        Ok(())
    };
    db.convert(&format!("action savers on {own_master}"), conversion).await
}
