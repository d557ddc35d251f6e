//! The places as people see them, and an admin's freeing of one.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use utoipa::ToSchema;

use super::{
    holds::Holder,
    rows::{Rows, owner_in},
};
use crate::{
    audit,
    db::{DbError, FromRow, Row, Topic, sql, to_json},
    identity::{Principal, acl::Right},
    jobs::JobError,
    model::{Jid, MasterName, Owner, Timestamp},
    policy::check_right,
    rollouts::{
        known_minions::KnownMinions,
        service::Rollouts,
        state::occupancy::{Host, Outage, Pool, PoolId},
    },
};

/// How many pools, and how many items of each list, are shown.
const MAX_SHOWN: usize = 200;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Places)]
pub struct PlacesReport {
    /// Of `max_unavailable`: the first 200 pools in which a minion is unavailable or a job waits. Those with a job that waits come first.
    pub pools: Vec<PoolReport>,
    /// Of `exclusive`.
    pub held: Vec<HoldReport>,
    /// The first 200 minions that a job has left drained, whether or not a rule is about them.
    pub drained: Vec<Unavailable>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Pool)]
pub struct PoolReport {
    pub rule: String,
    /// The value of the rule's grain `per`. `null` without one, for the minions that lack it, and if you may not know of all minions.
    #[schema(required)]
    pub pool: Option<String>,
    pub size: usize,
    /// As a count.
    pub max_unavailable: usize,
    /// The first 200.
    pub unavailable: Vec<Unavailable>,
    /// In the order in which they are served.
    pub waiting: Vec<WaitingJob>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = UnavailableMinion)]
pub struct Unavailable {
    /// `null` if you may not know of it.
    #[schema(required)]
    pub minion: Option<String>,
    pub master: MasterName,
    pub state: UnavailableState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    /// Whose job that is, as `EAUTH:NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnavailableState {
    AtWork,
    Drained,
    Down,
    /// Its turn has just ended without an answer.
    Silent,
    /// Its master cannot be asked.
    Unknown,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WaitingJob {
    pub jid: Jid,
    #[schema(required)]
    pub user: Option<String>,
    pub since: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Hold)]
pub struct HoldReport {
    pub rule: String,
    pub jid: Jid,
    #[schema(required)]
    pub user: Option<String>,
    pub count: usize,
    /// The first 200 of those that you may know of.
    pub minions: Vec<String>,
}

struct OwnerRow {
    jid: Jid,
    owner: Option<Owner>,
}

impl FromRow for OwnerRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let owner = owner_in(row)?;
        Ok(Self { jid: row.get("jid")?, owner })
    }
}

/// Names minions and jobs for one viewer.
struct Names {
    known: KnownMinions,
    users: HashMap<Jid, String>,
}

impl Names {
    fn unavailable(&self, host: &Host, outage: &Outage) -> Unavailable {
        let (state, job) = match outage {
            Outage::Down => (UnavailableState::Down, None),
            Outage::Unknown => (UnavailableState::Unknown, None),
            Outage::Left(job) | Outage::Drained(job) => (UnavailableState::Drained, Some(job)),
            Outage::AtWork(job) => (UnavailableState::AtWork, Some(job)),
            Outage::Silent(job) => (UnavailableState::Silent, Some(job)),
        };
        Unavailable {
            minion: self.known.has(host).then(|| host.id.clone()),
            master: host.master.clone(),
            state,
            jid: job.cloned(),
            user: job.and_then(|job| self.users.get(job)).cloned(),
        }
    }

    fn pool(&self, id: PoolId, mut pool: Pool, size: usize, max_unavailable: usize) -> PoolReport {
        pool.waiters.sort_unstable_by(|one, other| (one.since, &one.job).cmp(&(other.since, &other.job)));
        let waiting = pool.waiters.iter().take(MAX_SHOWN).map(|waiter| WaitingJob {
            jid: waiter.job.clone(),
            user: self.users.get(&waiter.job).cloned(),
            since: waiter.since,
        });
        // A turn has both a place and a mark as drained, and is shown once.
        let is_shown = |outage: &Outage, all: &[Outage]| match outage {
            Outage::Drained(job) => !all.contains(&Outage::AtWork(job.clone())),
            _ => true,
        };
        let outages = pool.unavailable.iter().flat_map(|(host, all)| {
            all.iter().filter(|outage| is_shown(outage, all)).map(|outage| self.unavailable(host, outage))
        });
        PoolReport {
            rule: id.rule,
            pool: id.value.filter(|_| self.known.is_all()),
            size,
            max_unavailable,
            unavailable: outages.take(MAX_SHOWN).collect(),
            waiting: waiting.collect(),
        }
    }

    fn hold(&self, all: &[Holder]) -> HoldReport {
        let known = all.iter().map(|own| &own.hold.host).filter(|host| self.known.has(host));
        HoldReport {
            rule: all[0].hold.rule.clone(),
            jid: all[0].job.clone(),
            user: all[0].owner.as_ref().map(|owner| owner.user.to_string()),
            count: all.len(),
            minions: known.take(MAX_SHOWN).map(|host| host.id.clone()).collect(),
        }
    }
}

impl Rollouts {
    pub async fn places_report(&self, viewer: &Principal) -> Result<PlacesReport, JobError> {
        let db = &self.places.db;
        let limits = self.policy.rules.latest().await.limits(&Vec::from_iter(self.tracker.masters.names()));
        let bounds = self.places.bounds(limits).await?;
        self.places.presence.ask_unreachable(&self.tracker, &bounds);
        self.try_hold_for_earlier().await;
        let rows = Rows::read(db).await?;
        let names = Names { known: self.known_minions(viewer).await, users: self.users_in(&rows).await? };

        let mut pools = Vec::from_iter(bounds.occupancy(&rows, Timestamp::now()).pools);
        pools.sort_unstable_by(|(one, own), (other, others)| {
            (own.waiters.is_empty(), one).cmp(&(others.waiters.is_empty(), other))
        });
        let report = |(id, pool): (PoolId, Pool)| {
            let (limit, population) = bounds.limits.iter().find(|(limit, _)| limit.rule == id.rule)?;
            let size = population.size_of(&id.value);
            Some(names.pool(id, pool, size, limit.max_unavailable?.size(size)))
        };
        let holders = Holder::all(db).await?;
        let holds = holders.chunk_by(|one, other| one.job == other.job && one.hold.rule == other.hold.rule);
        let left = rows.drained.iter().filter(|row| row.is_left).take(MAX_SHOWN);
        Ok(PlacesReport {
            pools: pools.into_iter().filter_map(report).take(MAX_SHOWN).collect(),
            held: holds.map(|all| names.hold(all)).collect(),
            drained: left.map(|row| names.unavailable(&row.minion, &Outage::Left(row.job.clone()))).collect(),
        })
    }

    async fn users_in(&self, rows: &Rows) -> Result<HashMap<Jid, String>, DbError> {
        let db = &self.places.db;
        let working = rows.places.iter().map(|row| &row.job).chain(rows.drained.iter().map(|row| &row.job));
        let jids = BTreeSet::from_iter(working.chain(rows.queue.iter().map(|row| &row.job)));
        let select = sql(AssertSqlSafe(format!("SELECT jid, owner FROM rollouts WHERE jid {}", db.in_texts("$1"))));
        let found: Vec<OwnerRow> = select.bind(to_json(&jids)?).all(db).await?;
        Ok(found.into_iter().filter_map(|row| Some((row.jid, row.owner?.user.to_string()))).collect())
    }

    /// Gives how many rows it has removed.
    pub async fn free_places(
        &self,
        admin: &Principal,
        minion: Option<&str>,
        master: Option<&MasterName>,
        job: Option<&Jid>,
    ) -> Result<u64, JobError> {
        check_right(admin, Right::Admin, "free a place")?;
        if minion.is_none() && job.is_none() {
            return Err(JobError::Invalid("minion: give it, or a jid".into()));
        } else if minion.into_iter().chain(master.map(|name| &**name)).any(|name| name.contains('\0')) {
            return Err(JobError::Invalid("minion: a name has no NUL".into()));
        }
        self.try_hold_for_earlier().await;
        let mut transaction = self.places.db.begin().await?;
        let mut freed = 0;
        for table in ["places", "drained_minions", "held_minions"] {
            let delete = sql(AssertSqlSafe(format!(
                "DELETE FROM {table} WHERE minion = COALESCE($1, minion) AND master = COALESCE($2, master) AND jid = COALESCE($3, jid)"
            )));
            freed += delete.bind(minion).bind(master).bind(job).execute(&mut transaction).await?;
        }
        if freed == 0 {
            let what = "such place; a minion that is down counts until it answers again, or its key is removed";
            return Err(JobError::NotFound(what.into()));
        }
        transaction.notify(Topic::Places);
        transaction.commit().await?;
        let subject = [
            minion.map(str::to_owned),
            master.map(|name| format!("on {name}")),
            job.map(|jid| format!("of job {jid}")),
        ];
        audit::act(admin, "free place", &Vec::from_iter(subject.into_iter().flatten()).join(" "));
        Ok(freed)
    }
}
