//! The fleet as the rules' limits across jobs count it.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Fleet, contact::Presence, index::Index, matching::Verdicts, minion::Minion};
use crate::{
    jobs::{Channel, JobError},
    model::{MasterName, Target},
    policy::LimitScope,
    rollouts::{FleetMinion, FleetSource},
    salt::grain_at,
};

#[async_trait]
impl FleetSource for Arc<Fleet> {
    async fn revision(&self) -> Result<u64, JobError> {
        self.catch_up().await?;
        let known = self.index.try_read().map(|index| index.revision);
        Ok(if let Some(revision) = known { revision } else { self.read(|index| index.revision).await })
    }

    async fn minions(&self, scope: &LimitScope) -> Vec<FleetMinion> {
        let meant = self.verdicts_if_any(scope.tgt.as_ref(), &scope.masters).await;
        let exempt = self.verdicts_if_any(scope.exempt.as_ref(), &scope.masters).await;
        let scope = scope.clone();
        let fleet = self.clone();
        self.read(move |index| {
            let is_meant = |minion: &Minion| {
                let is_exempt = exempt.as_ref().is_some_and(|exempt| exempt.of(minion) == Some(true));
                match &scope.tgt {
                    _ if is_exempt || !scope.masters.contains(&minion.master) => Some(false),
                    Some(_) => meant.as_ref()?.of(minion),
                    None => Some(true),
                }
            };
            let mut all = Vec::new();
            for (id, minions) in index.after(None) {
                for minion in minions.iter().filter(|minion| fleet.takes_calls(minion)) {
                    let is_meant = is_meant(minion);
                    all.push(FleetMinion {
                        master: minion.master.clone(),
                        id: id.to_owned(),
                        key: minion.key.digest,
                        is_meant,
                        pool: scope
                            .per
                            .as_ref()
                            .filter(|_| is_meant != Some(false))
                            .and_then(|path| grain(index, minion, path)),
                        is_down: minion.contact.last_known() == Presence::Down && !fleet.is_embedded(&minion.master),
                        as_of: minion.contact.as_of(),
                    });
                }
            }
            all
        })
        .await
    }

    async fn refresh(&self, ids: Vec<String>) {
        ids.into_iter().for_each(|id| self.note_changed(id));
        while self.read_changed().await {}
    }
}

impl Fleet {
    /// `None` also where no master can tell.
    async fn verdicts_if_any(self: &Arc<Self>, target: Option<&Target>, masters: &[MasterName]) -> Option<Verdicts> {
        self.verdicts(target?, masters).await.ok()
    }

    /// A minion below a syndic has no key here.
    fn takes_calls(&self, minion: &Minion) -> bool {
        let has_syndics = || self.jobs.masters().capabilities(&minion.master).syndic_wait.is_some();
        minion.key.is_accepted || (minion.is_listed() && minion.contact.channel == Channel::Master && has_syndics())
    }

    fn is_embedded(&self, master: &MasterName) -> bool {
        !self.jobs.masters().capabilities(master).outlives_gateway
    }
}

fn grain(index: &Index, minion: &Minion, path: &str) -> Option<String> {
    let top = minion.grains.as_ref()?.get(index.texts.find(path.split(':').next()?)?)?;
    grain_at(path, &index.texts.json(top).parse())
}
