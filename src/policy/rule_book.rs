//! The rules in the database, and the compiled copy of them that calls are held to.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{error::PolicyError, revision::Revision, rights::check_right, rules::Rules, upgrade};
use crate::{
    audit,
    db::{Db, DbError, MirrorFile, Topic},
    identity::{Principal, acl::Right},
    model::Timestamp,
    tasks::{Periodic, Tasks},
};

/// On SQLite, where another process cannot notify this one, and on Postgres after a failure.
const QUICK_POLL: Duration = Duration::from_millis(250);
/// On Postgres, in case a notification is lost.
const SLOW_POLL: Duration = Duration::from_secs(5);
/// How long a request waits for a refresh before it goes by the rules as last read.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RuleBook {
    db: Db,
    current: RwLock<Arc<Rules>>,
    /// Held during a refresh, so that an older read cannot replace a newer one.
    mirror: Mutex<Mirror>,
    /// Whether the last poll has worked.
    reachable: AtomicBool,
}

/// The latest rules that this replica has seen. They hold also once a restore has taken them out of the database.
struct Mirror {
    file: MirrorFile<Revision>,
    latest: Option<Revision>,
}

/// The rules that hold now, for a command on the host.
pub async fn read_rules(db: &Db) -> Result<Rules, DbError> {
    upgrade::convert(db).await?;
    Ok(Revision::newest(db).await?.as_ref().map(Revision::compile).unwrap_or_default())
}

impl RuleBook {
    pub(super) async fn start(db: Db, data_dir: &Path, tasks: &Tasks) -> Result<Arc<Self>, DbError> {
        let current = RwLock::new(read_rules(&db).await?.into());
        let file = MirrorFile::locate(&db, data_dir, "rules").await?;
        let mirror = Mutex::new(Mirror { latest: file.read().await?.pop(), file });
        let pause = db.dialect(SLOW_POLL, QUICK_POLL);
        let task = Periodic::new("rules", QUICK_POLL).woken_by(db.subscribe(Topic::Access));
        let book = Arc::new(Self { db, current, mirror, reachable: AtomicBool::new(true) });
        book.refresh().await?;
        task.spawn_paced(tasks, book.clone(), move |book| async move {
            let outcome = book.refresh().await;
            book.reachable.store(outcome.is_ok(), Relaxed);
            outcome.map(|()| Some(pause))
        });
        Ok(book)
    }

    pub(super) fn current(&self) -> Arc<Rules> {
        self.current.read().clone()
    }

    /// Asks the database, unless that is down or slow, since another replica may just have stored new rules.
    pub async fn latest(&self) -> Arc<Rules> {
        if self.reachable.load(Relaxed) {
            let _ = tokio::time::timeout(CATCH_UP_TIMEOUT, self.refresh()).await;
        }
        self.current()
    }

    async fn refresh(&self) -> Result<(), DbError> {
        let mut mirror = self.mirror.lock().await;
        if let Some(latest) = &mirror.latest
            && latest.number == self.current().revision
            && latest.is_newest(&self.db).await?
        {
            return Ok(());
        }
        let mut newest = Revision::newest(&self.db).await?;
        let is_lost = |latest: &&Revision, newest: &Option<Revision>| {
            newest.as_ref().is_none_or(|newest| newest.made_at < latest.made_at)
        };
        while let Some(lost) = mirror.latest.as_ref().filter(|latest| is_lost(latest, &newest)) {
            let number = lost.number.max(newest.map_or(0, |newest| newest.number) + 1);
            self.repeat(Revision { number, ..lost.clone() }).await?;
            newest = Revision::newest(&self.db).await?;
        }
        if let Some(newest) = newest {
            *self.current.write() = newest.compile().into();
            mirror.latest = Some(newest);
            mirror.file.replace(mirror.latest.as_slice()).await;
        }
        Ok(())
    }

    async fn repeat(&self, lost: Revision) -> Result<(), DbError> {
        let mut transaction = self.db.begin().await?;
        if lost.insert(&mut transaction).await? {
            let record = audit::repeated("replace rules", &format!("revision {}", lost.number));
            audit::insert(&self.db, &mut transaction, [record]).await?;
        }
        transaction.commit().await
    }

    /// Stores a document that has passed [`Rules::check`], and gives its revision. `None` if `may_replace` refuses the
    /// present revision.
    pub async fn replace(
        &self,
        caller: &Principal,
        document: &Value,
        may_replace: impl Fn(i64) -> bool,
    ) -> Result<Option<i64>, PolicyError> {
        check_right(caller, Right::Admin, "replace the rules")?;
        // It goes round again only when someone else has stored the next revision first.
        loop {
            self.refresh().await?;
            let present = self.current();
            if !may_replace(present.revision) {
                return Ok(None);
            } else if present.document == *document {
                return Ok(Some(present.revision));
            }
            let next = present.revision + 1;
            if self.add(next, document, caller).await? {
                audit::act(caller, "replace rules", &format!("revision {next}"));
                self.latest().await;
                return Ok(Some(next));
            }
        }
    }

    /// False if that revision exists.
    async fn add(&self, number: i64, document: &Value, caller: &Principal) -> Result<bool, DbError> {
        let earlier = self.mirror.lock().await.latest.as_ref().map(|latest| latest.made_at).unwrap_or_default();
        let made_at = Timestamp::now().max(earlier + Duration::from_micros(1));
        let revision = Revision { number, document: document.to_string(), made_at, made_by: caller.user().to_string() };
        let mut transaction = self.db.begin().await?;
        let is_added = revision.insert(&mut transaction).await?;
        transaction.commit().await.map(|()| is_added)
    }
}
