//! What SQL cannot convert of an earlier release's rollouts, since it is encrypted.

use super::{definition::Definition, service::Rollouts};
use crate::{
    db::{DbError, sql},
    model::Jid,
};

impl Rollouts {
    /// A delegation without a time would outlast an end of its owner's sessions. It counts from its job's start.
    pub(super) async fn date_delegations(&self) -> Result<(), DbError> {
        let db = &self.store.db;
        for jid in sql("SELECT jid FROM rollouts WHERE phase IS NOT NULL").all::<Jid>(db).await? {
            let Some(earlier) = self.store.request(&jid).await? else { continue };
            let Some(definition) = self.decrypt(&earlier) else { continue };
            let dated = Definition { delegation: definition.delegation.or_since(jid.time()), ..definition };
            let update = sql("UPDATE rollouts SET request = $2 WHERE jid = $1 AND request = $3");
            update.bind(&jid).bind(self.encrypt(&dated)).bind(earlier).execute(db).await?;
        }
        Ok(())
    }
}
