//! The rules in the database, and the compiled copy of them that calls are held to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{error::PolicyError, rights::check_right, rules::Rules, upgrade};
use crate::{
    audit,
    db::{Db, DbError, FromRow, Row, Topic, sql},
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
    refreshing: Mutex<()>,
    /// Whether the last poll has worked.
    reachable: AtomicBool,
}

struct RulesRow {
    revision: i64,
    /// `None` if the reader has this revision.
    document: Option<String>,
}

impl FromRow for RulesRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { revision: row.get("revision")?, document: row.get("document")? })
    }
}

/// The newest rules, compiled. `None` if their revision is the `known` one.
async fn read_unless(db: &Db, known: i64) -> Result<Option<Rules>, DbError> {
    let select = sql("SELECT revision, CASE WHEN revision <> $1 THEN document END AS document FROM rules
         ORDER BY revision DESC LIMIT 1");
    Ok(match select.bind(known).optional::<RulesRow>(db).await? {
        Some(row) => row.document.map(|document| Rules::stored(row.revision, &document)),
        None => (known != 0).then(Rules::default),
    })
}

/// The rules that hold now, for a command on the host.
pub async fn read_rules(db: &Db) -> Result<Rules, DbError> {
    upgrade::convert(db).await?;
    Ok(read_unless(db, 0).await?.unwrap_or_default())
}

impl RuleBook {
    pub(super) async fn start(db: Db, tasks: &Tasks) -> Result<Arc<Self>, DbError> {
        let current = RwLock::new(read_rules(&db).await?.into());
        let pause = db.dialect(SLOW_POLL, QUICK_POLL);
        let task = Periodic::new("rules", QUICK_POLL).woken_by(db.subscribe(Topic::Access));
        let book = Arc::new(Self { db, current, refreshing: Mutex::default(), reachable: AtomicBool::new(true) });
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
        let _alone = self.refreshing.lock().await;
        if let Some(rules) = read_unless(&self.db, self.current().revision).await? {
            *self.current.write() = rules.into();
        }
        Ok(())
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
    async fn add(&self, revision: i64, document: &Value, caller: &Principal) -> Result<bool, DbError> {
        let mut transaction = self.db.begin().await?;
        let added = sql(
            "INSERT INTO rules (revision, document, made_at, made_by) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        )
        .bind(revision)
        .bind(document.to_string())
        .bind(Timestamp::now())
        .bind(caller.user().to_string())
        .execute(&mut transaction)
        .await?;
        transaction.notify(Topic::Access);
        transaction.commit().await?;
        Ok(added > 0)
    }
}
