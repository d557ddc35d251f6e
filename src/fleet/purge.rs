//! Takes a purged job's texts out of what is known of minions.

use std::{collections::HashSet, sync::Arc};

use super::{
    changes::Changes,
    facts::{self, StoredFact},
    index::Index,
    minion::Kind,
    state::Fleet,
};
use crate::{db::DbError, model::Jid, salt::state_run::Faults};

impl Fleet {
    pub async fn remove_changes_of(&self, jid: &Jid) -> Result<(), DbError> {
        Changes { db: &self.db }.remove_of_job(jid).await
    }

    /// A minion whose last highstate was one of these jobs keeps its health, and loses that run's error and states.
    pub async fn forget_faults_of(self: &Arc<Self>, jids: HashSet<Jid>) -> Result<(), DbError> {
        // No earlier copy of such a fact is then on its way to the database.
        self.take_sightings().await;
        self.push().await?;
        let changed = self.write(move |_, index| index.forget_faults_of(&jids)).await;
        for some in changed.chunks(500) {
            facts::write(&self.db, some).await?;
        }
        Ok(())
    }
}

impl Index {
    /// Gives the facts that have changed, of any master.
    fn forget_faults_of(&mut self, jids: &HashSet<Jid>) -> Vec<StoredFact> {
        let is_of_them =
            |minion: &&super::minion::Minion| minion.run.as_ref().is_some_and(|run| jids.contains(&run.about.jid));
        let each = self.after(None).flat_map(|(id, minions)| {
            minions.iter().filter(is_of_them).map(move |minion| (minion.master.clone(), id.to_owned()))
        });
        let mut changed = Vec::new();
        for (master, id) in Vec::from_iter(each) {
            self.update(&master, &id, |minion, texts| {
                let none = texts.intern(&serde_json::json!(Faults::default()).to_string());
                if let Some(run) = minion.run.as_mut().filter(|run| run.faults != none) {
                    texts.release(std::mem::replace(&mut run.faults, none));
                    let fact = |(as_of, data)| StoredFact::new(&master, &id, Kind::Run.name(), as_of, data);
                    changed.extend(minion.written(Kind::Run, texts).map(fact));
                }
                false
            });
        }
        changed
    }
}
