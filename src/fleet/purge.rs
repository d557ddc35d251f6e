//! Takes a purged job's texts out of what is known of minions.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{
    changes::Changes,
    facts::{self, StoredFact},
    index::Index,
    minion::Kind,
    state::Fleet,
};
use crate::{
    db::DbError,
    model::{Jid, Job, Timestamp},
    salt::state_run::Faults,
};

/// After a job's end, its minions may take this long to tell the master of their new grains.
const GRAINS_ARRIVE_WITHIN: Duration = Duration::from_secs(60);

impl Fleet {
    pub async fn remove_changes_of(&self, jid: &Jid) -> Result<(), DbError> {
        Changes { db: &self.db }.remove_of_job(jid).await
    }

    /// A grain's change names no job. It counts as this one's if it came meanwhile, on one of its minions, and the job's
    /// arguments or one of its changed states name the grain.
    pub async fn remove_grain_changes_by(self: &Arc<Self>, job: &Job) -> Result<(), DbError> {
        self.push().await?;
        let changes = Changes { db: &self.db };
        let until = job.end().map_or_else(Timestamp::now, |end| end.at) + GRAINS_ARRIVE_WITHIN;
        let mut meanwhile = changes.of_grains(job.load.started_at, until).await?;
        let minions = HashSet::<&str>::from_iter(job.results().into_iter().map(|(name, _)| job.id_of(name)));
        meanwhile.retain(|change| minions.contains(change.minion.as_str()));
        if meanwhile.is_empty() {
            return Ok(());
        }
        let mut named = changes.names_in_job(job.jid()).await?.join("\n");
        named += &serde_json::json!([job.load.arg, job.load.kwarg]).to_string();
        meanwhile.retain(|change| named.contains(&change.name));
        changes.remove_by_id(&Vec::from_iter(meanwhile.iter().map(|change| change.id))).await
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
