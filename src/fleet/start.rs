//! The fleet's background tasks, in the order in which they begin.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    changes::Changes,
    state::{Fleet, Stage},
};
use crate::{
    config::Settings,
    db::{Db, Topic},
    engine::{Engine, EngineError},
    jobs::Jobs,
    model::Timestamp,
    policy::Policy,
    returner::sweep_period,
    tasks::{Periodic, Tasks, retry},
};

/// How often memory is checked for facts to store and for history to read. With none, the database is left alone.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// On Postgres a notification tells of new facts, and this poll covers one that was lost.
const POSTGRES_POLL: Duration = Duration::from_secs(10);
/// On SQLite `saltgate import` cannot notify the gateway.
const SQLITE_POLL: Duration = Duration::from_secs(1);
/// A reader first takes in the packages that are new, so this only keeps its share small.
const PACKAGES_POLL: Duration = Duration::from_secs(300);
/// How often the times at which minions were heard are stored. Any other change is stored at the next check.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
const AFTER_FAILED_CENSUS: Duration = Duration::from_secs(30);
const SHORTEST_PING_PERIOD: Duration = Duration::from_secs(1);

impl Fleet {
    /// It fills in the background, so calls need not wait for it.
    pub fn start(
        jobs: Jobs,
        policy: Arc<Policy>,
        engine: Arc<dyn Engine>,
        db: Db,
        settings: &Settings,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let fleet = Arc::new(Self::new(jobs, policy, engine, db, settings.ping_every));
        tasks.spawn(fleet.clone().start_tasks(tasks.clone(), settings.ping_every, settings.places.keep_jobs()));
        fleet
    }

    async fn start_tasks(self: Arc<Self>, tasks: Tasks, ping_every: Duration, keep_jobs: Option<Duration>) {
        retry("read the fleet from the database", || self.pull()).await;
        self.advance_to(Stage::Loaded);

        tasks.spawn(self.clone().follow_sightings());
        Periodic::new("fleet_pull", self.db.dialect(POSTGRES_POLL, SQLITE_POLL))
            .woken_by(self.db.subscribe(Topic::Fleet))
            .spawn(&tasks, self.clone(), |fleet| async move { fleet.pull().await });
        Periodic::new("fleet_packages", PACKAGES_POLL).woken_by(self.db.subscribe(Topic::Packages)).spawn(
            &tasks,
            self.clone(),
            |fleet| async move { fleet.pull_packages().await },
        );
        if let Some(keep) = keep_jobs {
            Periodic::new("old_changes", sweep_period(keep)).spawn_sweep(
                &tasks,
                self.db.clone(),
                move |db| async move { Changes { db: &db }.remove_old(Timestamp::now() - keep).await },
            );
        }
        Periodic::new("fleet_push", CHECK_EVERY).spawn(&tasks, self.clone(), |fleet| async move { fleet.push().await });
        Periodic::new("fleet_census", AFTER_FAILED_CENSUS).spawn_paced(&tasks, self.clone(), |fleet| async move {
            let pause = fleet.take_census().await;
            fleet.advance_to(Stage::CensusTaken);
            pause.map(Some)
        });
        if !ping_every.is_zero() {
            let period = ping_every.max(SHORTEST_PING_PERIOD);
            Periodic::new("fleet_ping", period).spawn_paced(&tasks, self.clone(), move |fleet| fleet.ping(period));
        }

        // The keys tell which stored returns are of this master's minions.
        let _ = self.stage.subscribe().wait_for(|stage| *stage >= Stage::CensusTaken).await.map(drop);
        Periodic::new("fleet_history", CHECK_EVERY).spawn(&tasks, self.clone(), Self::read_unread_history);
        // Readers wait for a store that is replaying its spool, but not for one that stays down.
        sleep(super::sightings::START_PATIENCE).await;
        self.advance_to(Stage::Current);

        // A minion may look expired until the history has been read and the other masters are known.
        sleep(CHECKPOINT_EVERY).await;
        Periodic::new("fleet_checkpoint", CHECKPOINT_EVERY)
            .spawn(&tasks, self.clone(), |fleet| async move { fleet.checkpoint().await });
        Periodic::new("fleet_expiry", CHECKPOINT_EVERY)
            .spawn(&tasks, self, move |fleet| async move { fleet.expire(keep_jobs).await });
    }

    /// Gives what is left of the period.
    async fn ping(self: Arc<Self>, period: Duration) -> Result<Option<Duration>, EngineError> {
        let began = Instant::now();
        // One replica of a master pings for all of them.
        if self.jobs.masters().rank() == 0 {
            match self.jobs.ping_all().await {
                Ok(()) | Err(EngineError::NoMinions) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(period.saturating_sub(began.elapsed())))
    }
}
