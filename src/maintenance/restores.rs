//! Tells of a database that has gone back, and lets an admin resume the work that is held.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    audit,
    cluster::Restore,
    db::{Db, DbError, FromRow, Row, Topic, sql},
    identity::{Principal, acl::Right},
    jobs::JobError,
    metrics::METRICS,
    model::AuditRecord,
    policy::check_right,
    tasks::{Periodic, Tasks},
};

/// The poll behind the notifications.
const POLL: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HeldWork {
    /// `rollout`, `stack`, `schedule` or `webhook`.
    pub kind: String,
    /// A rollout's jid, or the name of a stack, an action or a webhook.
    pub name: String,
}

impl FromRow for HeldWork {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { kind: row.get("kind")?, name: row.get("id")? })
    }
}

struct Named {
    id: i64,
    name: String,
}

impl FromRow for Named {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { id: row.get("id")?, name: row.get("name")? })
    }
}

pub struct Restores {
    db: Db,
    is_work_held: AtomicBool,
}

impl Restores {
    pub async fn start(db: Db, tasks: &Tasks) -> Result<Arc<Self>, DbError> {
        let waker = db.subscribe(Topic::Access);
        let restores = Arc::new(Self { db, is_work_held: AtomicBool::new(false) });
        restores.clone().announce().await?;
        Periodic::new("restores", POLL).woken_by(waker).spawn(tasks, restores.clone(), Self::announce);
        Ok(restores)
    }

    /// As last read, so it costs no query.
    pub fn is_work_held(&self) -> bool {
        self.is_work_held.load(Ordering::Relaxed)
    }

    /// Tells whether it was held before.
    fn set_work_held(&self, is_held: bool) -> bool {
        METRICS.restore_unresolved.set(is_held.into());
        self.is_work_held.swap(is_held, Ordering::Relaxed)
    }

    /// Each replica logs it, and one writes its audit record.
    async fn announce(self: Arc<Self>) -> Result<(), DbError> {
        let unresolved = self.unresolved().await?;
        let was_known = self.set_work_held(unresolved.is_some());
        let Some(Restore { went_back_to, .. }) = unresolved.filter(|_| !was_known) else { return Ok(()) };
        tracing::error!(
            %went_back_to,
            "the database has gone back, as after a restore: its unfinished rollouts, stacks, schedules and deliveries \
             are held until an admin has checked them; see `saltgate restore`"
        );
        let mut transaction = self.db.begin().await?;
        let claim = sql("UPDATE restores SET is_audited = TRUE WHERE NOT is_audited RETURNING *");
        let new = claim.all::<Restore>(&mut transaction).await?.into_iter().max_by_key(|own| own.noticed_at);
        let record = |own: Restore| AuditRecord {
            detail: json!({"went_back_to": own.went_back_to}),
            ..AuditRecord::new("restore", None, None)
        };
        audit::insert(&self.db, &mut transaction, new.map(record)).await?;
        transaction.commit().await
    }

    pub async fn unresolved(&self) -> Result<Option<Restore>, DbError> {
        Restore::unresolved(&self.db).await
    }

    /// Only an admin is shown any.
    pub async fn held(&self, viewer: &Principal) -> Result<Vec<HeldWork>, DbError> {
        if !viewer.has(Right::Admin) {
            return Ok(Vec::new());
        }
        let mut held: Vec<HeldWork> =
            sql("SELECT kind, id FROM work WHERE is_held ORDER BY kind, id").all(&self.db).await?;
        let stacks: Vec<Named> = sql("SELECT id, name FROM stacks WHERE in_progress").all(&self.db).await?;
        let webhooks: Vec<Named> = sql("SELECT id, name FROM webhooks").all(&self.db).await?;
        let stacks = stacks.into_iter().map(|own| (("stack", format!("{:016x}", own.id)), own.name));
        let webhooks = webhooks.into_iter().map(|own| (("webhook", own.id.to_string()), own.name));
        let names = HashMap::<_, _>::from_iter(stacks.chain(webhooks));
        for work in &mut held {
            if let Some(name) = names.get(&(work.kind.as_str(), work.name.clone())).cloned() {
                work.name = name;
            }
        }
        Ok(held)
    }

    pub async fn resume(&self, admin: &Principal) -> Result<(), JobError> {
        check_right(admin, Right::Admin, "resume the work after a restore")?;
        let mut transaction = self.db.begin().await?;
        if !Restore::resume(&mut transaction).await? {
            return Err(JobError::Conflict("no work is held: the database has not gone back".into()));
        }
        transaction.commit().await?;
        self.set_work_held(false);
        audit::act(admin, "resume work", "after a restore");
        Ok(())
    }
}
