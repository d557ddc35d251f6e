//! What a replica's rollouts share of the places: each limit's minions, and the latest read of the rows.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, SetOnce, watch};

use super::{
    bounds::Bounds,
    population::{FleetSource, Population},
    presence::Presence,
    rows::Rows,
};
use crate::{
    db::{Db, DbError, Topic},
    jobs::JobError,
    policy::{Limit, LimitScope},
    rollouts::offload::LARGE_WORK,
};

/// The fleet's revision does not tell of a change of pillar, by which a rule's target may go.
const POPULATION_VALID_FOR: Duration = Duration::from_secs(10);
/// In case a notification is lost.
const ROWS_VALID_FOR: Duration = Duration::from_millis(500);

pub struct Places {
    pub(super) db: Db,
    pub presence: Arc<Presence>,
    fleet: SetOnce<Arc<dyn FleetSource>>,
    populations: Mutex<HashMap<LimitScope, KnownPopulation>>,
    rows: Mutex<KnownRows>,
}

struct KnownPopulation {
    revision: u64,
    read_at: Instant,
    /// It takes memory only while a rollout uses it.
    population: Weak<Population>,
}

struct KnownRows {
    changes: watch::Receiver<()>,
    latest: Option<(Instant, Arc<Rows>)>,
}

impl Places {
    pub fn new(db: Db) -> Self {
        let rows = KnownRows { changes: db.subscribe(Topic::Places), latest: None };
        Self { db, presence: Arc::default(), fleet: SetOnce::new(), populations: Mutex::default(), rows: rows.into() }
    }

    pub fn use_fleet(&self, fleet: Arc<dyn FleetSource>) {
        assert!(self.fleet.set(fleet).is_ok(), "the fleet is started twice");
    }

    /// So that a limit goes by grains that are as new as those by which the rules have just judged a call.
    pub async fn refresh(&self, ids: Vec<String>) {
        self.fleet.wait().await.refresh(ids).await;
    }

    pub async fn bounds(&self, limits: Vec<Limit>) -> Result<Bounds, JobError> {
        let mut bounds = Bounds::default();
        if limits.is_empty() {
            return Ok(bounds);
        }
        // Before the fleet is read, so that a master which is back does not count without its answers.
        bounds.unreachable = self.presence.unreachable();
        let fleet = self.fleet.wait().await;
        let mut populations = self.populations.lock().await;
        let revision = fleet.revision().await?;
        populations.retain(|_, known| known.revision == revision && known.read_at.elapsed() < POPULATION_VALID_FOR);
        for limit in limits {
            let population = match populations.get(&limit.scope).and_then(|known| known.population.upgrade()) {
                Some(population) => population,
                None => {
                    let minions = fleet.minions(&limit.scope).await;
                    let new = LARGE_WORK.run(move || Arc::new(Population::new(&minions))).await;
                    let known = KnownPopulation { revision, read_at: Instant::now(), population: Arc::downgrade(&new) };
                    populations.insert(limit.scope.clone(), known);
                    new
                }
            };
            bounds.limits.push((limit, population));
        }
        Ok(bounds)
    }

    /// One read serves all rollouts that a change wakes.
    pub async fn rows(&self) -> Result<Arc<Rows>, DbError> {
        let mut known = self.rows.lock().await;
        let has_changed = known.changes.borrow_and_update().has_changed();
        known.latest.take_if(|(read_at, _)| has_changed || read_at.elapsed() > ROWS_VALID_FOR);
        if let Some((_, rows)) = &known.latest {
            return Ok(rows.clone());
        }
        let rows = Arc::new(Rows::read(&self.db).await?);
        known.latest = Some((Instant::now(), rows.clone()));
        Ok(rows)
    }
}
