//! The retries and rollbacks that follow from one job. They run one at a time, and each knows what the earlier ones did.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexSet;

use super::Calls;
use crate::{
    db::{Db, DbError, Executor, FromRow, Row, sql},
    identity::Principal,
    jobs::{JobError, Submission, Watch, state::Input, tracker::LiveJob},
    model::{Call, Jid, Job, MasterChoice, MasterName, Target, Timestamp},
    policy::Authorized,
    returner::sweep_period,
    tasks::{Periodic, Tasks},
};

/// A row whose job has not shown by then was written by a replica that has died.
const BEGINS_WITHIN: Duration = Duration::from_secs(120);
const SWEPT_AT_ONCE: usize = 10_000;

pub struct FollowUps {
    root: Jid,
    next_position: i64,
    /// Those that came after the job that was asked about, oldest first. All have ended.
    pub later: Vec<Arc<LiveJob>>,
}

struct FollowUp {
    position: i64,
    jid: Jid,
    is_begun: bool,
}

impl FromRow for FollowUp {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { position: row.get("position")?, jid: row.get("jid")?, is_begun: row.get("is_begun")? })
    }
}

impl FollowUps {
    pub(in crate::jobs) fn retain(db: Db, keep_jobs: Duration, tasks: &Tasks) {
        Periodic::new("old_follow_ups", sweep_period(keep_jobs)).spawn_sweep(tasks, db, move |db| async move {
            // A job is kept for that long after its end, which may be far later than its start.
            let delete = sql("DELETE FROM follow_ups WHERE jid IN (
                                  SELECT jid FROM follow_ups WHERE jid < $1
                                  AND NOT EXISTS (SELECT 1 FROM rollouts WHERE rollouts.jid IN (root, follow_ups.jid))
                                  LIMIT $2)");
            let before = Jid::at(Timestamp::now() - keep_jobs);
            Ok::<_, DbError>(delete.bind(&before).bind(SWEPT_AT_ONCE).execute(&db).await? == SWEPT_AT_ONCE as u64)
        });
    }
}

/// False if its position has been given up, so that it must not run.
pub async fn mark_begun(jid: &Jid, on: Executor<'_>) -> Result<bool, DbError> {
    Ok(sql("UPDATE follow_ups SET is_begun = TRUE WHERE jid = $1").bind(jid).execute(on).await? == 1)
}

impl Calls {
    fn db(&self) -> &Db {
        &self.tracker.replica().db
    }

    /// The first job of those that this one follows from, or else itself.
    pub async fn root_of(&self, jid: &Jid) -> Result<Jid, DbError> {
        let root = sql("SELECT root FROM follow_ups WHERE jid = $1").bind(jid).optional(self.db()).await?;
        Ok(root.unwrap_or_else(|| jid.clone()))
    }

    /// Gives the job's root, the rows after its own, and the next position.
    async fn rows_after(&self, jid: &Jid) -> Result<(Jid, Vec<FollowUp>, i64), DbError> {
        let root = self.root_of(jid).await?;
        let select = sql("SELECT position, jid, is_begun FROM follow_ups WHERE root = $1 ORDER BY position");
        let mut rows: Vec<FollowUp> = select.bind(&root).all(self.db()).await?;
        let next_position = rows.last().map_or(0, |last| last.position + 1);
        rows.drain(..rows.iter().position(|row| row.jid == *jid).map_or(0, |own| own + 1));
        Ok((root, rows, next_position))
    }

    /// `refuse` words the conflict if one of them has not ended, or cannot be read.
    pub async fn follow_ups(&self, jid: &Jid, refuse: impl Fn(&str) -> JobError) -> Result<FollowUps, JobError> {
        let (root, rows, next_position) = self.rows_after(jid).await?;
        let mut later = Vec::new();
        for FollowUp { jid, is_begun, .. } in rows {
            let found = if self.tracker.is_purged(&jid) { None } else { self.tracker.find_current(&jid).await? };
            match found {
                Some(live) if live.lock().state.has_ended() => later.push(live),
                Some(_) => return Err(refuse(&format!("job {jid} follows from it, and has not ended"))),
                None if is_begun => {
                    return Err(refuse(&format!(
                        "job {jid} has followed from it, and what that did is no longer known"
                    )));
                }
                None if Timestamp::now().since(jid.time()) < BEGINS_WITHIN => {
                    return Err(refuse(&format!("job {jid} follows from it, and is just being started")));
                }
                None => self.give_up(&jid).await?,
            }
        }
        Ok(FollowUps { root, next_position, later })
    }

    /// For a rollout that has not ended, so that only its own rollback can follow from it. Gives that one's jid if it has
    /// begun. One that has not begun never will.
    pub async fn own_rollback(&self, rollout: &Jid) -> Result<Option<Jid>, DbError> {
        for row in self.rows_after(rollout).await?.1 {
            self.give_up(&row.jid).await?;
        }
        Ok(self.rows_after(rollout).await?.1.into_iter().find(|row| row.is_begun).map(|row| row.jid))
    }

    async fn give_up(&self, jid: &Jid) -> Result<(), DbError> {
        sql("DELETE FROM follow_ups WHERE jid = $1 AND NOT is_begun").bind(jid).execute(self.db()).await.map(drop)
    }

    /// Allows a call on some of an earlier job's minions, in this order, each through the master that it had there.
    /// It goes to the `absent` masters too, with no minions, so that it fails for them as the earlier job did.
    pub async fn authorize_again(
        &self,
        caller: &Principal,
        earlier: &Job,
        mut call: Call,
        minions: &[(MasterName, String)],
        absent: &[MasterName],
    ) -> Result<Authorized, JobError> {
        // A rollout's own rollback is a part of the action's run.
        let action = caller.action().cloned().or_else(|| Some(earlier.load.cause.action_link()?.into_follow_up()));
        let caller = &caller.clone().in_action(action);
        let mut by_master = BTreeMap::from_iter(absent.iter().map(|master| (master.clone(), BTreeSet::new())));
        minions.iter().for_each(|(master, id)| _ = by_master.entry(master.clone()).or_default().insert(id.clone()));
        // Any of the masters may have one that none had then.
        if let Some(unplaced) = by_master.remove(&MasterName::several()) {
            let known = self.tracker.masters.names();
            for master in earlier.load.masters.iter().filter(|master| known.contains(master)) {
                by_master.entry(master.clone()).or_default().extend(unplaced.iter().cloned());
            }
        }
        call.master = Some(match earlier.load.is_fan_out() {
            true => MasterChoice::List(by_master.keys().cloned().collect()),
            false => MasterChoice::One(earlier.load.master.clone()),
        });
        call.target = Some(Target::list(IndexSet::<_>::from_iter(minions.iter().map(|(_, id)| id.clone()))));
        let options = &mut call.options;
        options.subset = None;
        options.batch_events = false;
        options.rollout.approvals = None;
        options.rollout.rules.clear();
        let is_enabled = self.policy.reach.check_enabled(caller, &call, |clients| clients.check_stack_call(&call));
        is_enabled.await.map_err(JobError::Forbidden)?;
        let mut call = self.policy.calls.authorize(caller, call).await?;
        call.keep_only(&by_master);
        Ok(call)
    }

    /// Starts the next follow-up, and links it from each of the `earlier` jobs. Run it within [`Self::start_once`].
    pub async fn follow_up(
        &self,
        known: &FollowUps,
        call: &Authorized,
        mut submission: Submission,
        earlier: &[Arc<LiveJob>],
    ) -> Result<Watch, JobError> {
        self.check_submission(call, &mut submission).await?;
        let jid = self.tracker.replica().clock().next();
        let insert = sql("INSERT INTO follow_ups VALUES ($1, $2, $3, FALSE) ON CONFLICT DO NOTHING");
        if insert.bind(&known.root).bind(known.next_position).bind(&jid).execute(self.db()).await? == 0 {
            return Err(JobError::Conflict("someone else has just started a retry or a rollback of this job".into()));
        }
        let opened = self.open(call, &Submission { jid: Some(jid.clone()), ..submission }).await;
        // Left as it is, the row has a later request look for the job, and that is right too.
        if opened.as_ref().is_err_and(|error| !error.may_have_run()) {
            let _ = self.give_up(&jid).await;
        } else if let Some(live) = self.tracker.table.get(&jid) {
            earlier.iter().for_each(|own| self.tracker.apply(own, Input::FollowedUp(live.load())));
            // This also waits for the links, which were recorded later than the job.
            if self.tracker.journal.recorder.settled().await.is_ok() {
                let _ = mark_begun(&jid, self.db().into()).await;
            }
        }
        opened
    }
}
