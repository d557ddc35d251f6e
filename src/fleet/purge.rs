//! Takes a purged job's texts out of what is known of minions.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    changes::Changes,
    facts::{self, StoredFact},
    index::Index,
    minion::Kind,
    state::{Fleet, Stage},
};
use crate::{
    db::DbError,
    model::{Jid, Job, Timestamp, has_text},
    salt::state_run::Faults,
};

/// After a job's end, its minions may take this long to tell the master of their new grains.
const GRAINS_ARRIVE_WITHIN: Duration = Duration::from_secs(60);

impl Fleet {
    pub async fn remove_changes_of(&self, jid: &Jid) -> Result<(), DbError> {
        Changes { db: &self.db }.remove_of_job(jid).await
    }

    /// A grain's change names no job. It may be this one's if it came meanwhile, on one of its minions, and the job's
    /// arguments or one of its changed states name the grain. Of those, the first goes, and the next, which has the
    /// same value as its old one. A later one goes only if it has a value from those texts.
    pub async fn remove_grain_changes_by(self: &Arc<Self>, job: &Job) -> Result<(), DbError> {
        self.push().await?;
        let changes = Changes { db: &self.db };
        let until = job.end().map_or_else(Timestamp::now, |end| end.at) + GRAINS_ARRIVE_WITHIN;
        let mut meanwhile = changes.of_grains(job.load.started_at, until).await?;
        let minions = HashSet::<_>::from_iter(job.results().into_iter().filter_map(|(name, _)| job.place_of(name)));
        meanwhile.retain(|change| minions.contains(&(&change.master, change.minion.as_str())));
        if meanwhile.is_empty() {
            return Ok(());
        }
        let texts = serde_json::json!([job.load.arg, job.load.kwarg, changes.names_in_job(job.jid()).await?]);
        let grains = HashSet::<_>::from_iter(meanwhile.iter().map(|change| change.name.clone()));
        let named = Vec::from_iter(grains.into_iter().filter(|grain| has_text(&texts, &|text| names(text, grain))));
        meanwhile.retain(|change| named.contains(&change.name));
        let mut counts = HashMap::<_, usize>::new();
        meanwhile.retain(|change| {
            let count = counts.entry((change.master.clone(), change.minion.clone(), change.name.clone())).or_default();
            *count += 1;
            *count <= 2 || has_text(&change.values, &|value| has_text(&texts, &|text| names(text, value)))
        });
        changes.remove_by_id(&Vec::from_iter(meanwhile.iter().map(|change| change.id))).await
    }

    /// A minion whose last highstate was one of these jobs keeps its health, and loses that run's error and states.
    pub async fn forget_faults_of(self: &Arc<Self>, jids: HashSet<Jid>) -> Result<(), DbError> {
        let _ = self.stage.subscribe().wait_for(|stage| *stage >= Stage::Loaded).await.map(drop);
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

/// Whether the text has that name as a word of its own, and not as a part of a longer name or of a path.
fn names(text: &str, name: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || "_-./".contains(c);
    let stands_alone = |(at, _)| !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word);
    !name.is_empty() && text.match_indices(name).any(stands_alone)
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

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn a_grain_is_named_only_by_a_whole_word() {
        for text in ["os", "os:nested", "key=os", "echo 'os: x' >> /etc/salt/grains"] {
            assert!(names(text, "os"), "{text}");
        }
        for text in ["/etc/hosts", "/etc/os-release", "os_family", "/srv/os", "os.conf"] {
            assert!(!names(text, "os"), "{text}");
        }
    }
}
