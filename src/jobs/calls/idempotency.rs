//! `Idempotency-Key`: of all requests with one key, on any replica, one runs, and the others get its job.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, Retryable};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::Replica,
    db::{DbError, FromRow, Row, sql},
    identity::{Keyring, Principal},
    jobs::JobError,
    model::{Jid, Timestamp},
    tasks::{Periodic, Tasks, backoff},
};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const SWEPT_AT_ONCE: usize = 20_000;
/// How long a repeat waits for the first request to tell its outcome, and how soon it first looks again.
const SETTLES_WITHIN: Duration = Duration::from_secs(30);
const FIRST_LOOK: Duration = Duration::from_millis(5);
/// How long an outcome that could not be stored is tried again.
const KEEP_TRYING: Duration = Duration::from_secs(600);
const PURPOSE: &str = "idempotency";

pub struct IdempotencyKey {
    pub key: String,
    /// All that makes the request what it is, in a form that is the same for a repeat.
    pub request: String,
}

pub(super) enum Claim {
    First(FirstClaim),
    Repeat(Settled),
}

/// What became of a key's first request.
pub(super) enum Settled {
    Job(Jid),
    /// It was work that makes no job.
    Done,
    /// It may have run.
    Unknown,
}

impl Settled {
    pub fn jid(self) -> Result<Jid, JobError> {
        if let Self::Job(jid) = self { Ok(jid) } else { Err(JobError::KeyUnsettled) }
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Job(jid) => jid.as_str(),
            Self::Done => "done",
            Self::Unknown => "unknown",
        }
    }

    fn parse(text: String) -> Self {
        if text == "done" { Self::Done } else { text.parse().map_or(Self::Unknown, Self::Job) }
    }
}

struct StoredClaim {
    request: String,
    outcome: Option<Settled>,
    claimed_at: Timestamp,
}

impl FromRow for StoredClaim {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let outcome = row.get::<Option<String>>("outcome")?.map(Settled::parse);
        Ok(Self { request: row.get("request")?, outcome, claimed_at: row.get("claimed_at")? })
    }
}

#[derive(Clone)]
pub struct Idempotency {
    replica: Arc<Replica>,
    keyring: Keyring,
    tasks: Tasks,
}

impl Idempotency {
    pub fn start(replica: Arc<Replica>, keyring: Keyring, tasks: &Tasks) -> Self {
        Periodic::new("old_idempotency_keys", SWEEP_EVERY).spawn_sweep(tasks, replica.db.clone(), async |db| {
            let delete = sql("DELETE FROM idempotency_keys
                              WHERE id IN (SELECT id FROM idempotency_keys WHERE claimed_at < $1 LIMIT $2)");
            let removed = delete.bind(Timestamp::now() - KEPT_FOR).bind(SWEPT_AT_ONCE).execute(&db).await?;
            Ok::<_, DbError>(removed == SWEPT_AT_ONCE as u64)
        });
        Self { replica, keyring, tasks: tasks.clone() }
    }

    fn digest(&self, parts: Value) -> String {
        self.keyring.digest(PURPOSE, parts.to_string().as_bytes())
    }

    /// A key is its user's own. A master's user is that master's, however many masters there are.
    async fn id_of(&self, caller: &Principal, key: &str) -> Result<String, DbError> {
        let by_name = self.digest(json!([caller.requester(), key]));
        // An earlier release stored such a user's key by their name alone, and no migration can redo a digest.
        if !caller.is_masters_user() || self.stored(&by_name).await?.is_some() {
            return Ok(by_name);
        }
        Ok(self.digest(json!([caller.requester(), key, caller.master()])))
    }

    async fn stored(&self, id: &str) -> Result<Option<StoredClaim>, DbError> {
        let select = sql("SELECT request, outcome, claimed_at FROM idempotency_keys WHERE id = $1");
        select.bind(id).optional(&self.replica.db).await
    }

    pub(super) async fn claim(&self, caller: &Principal, key: &IdempotencyKey) -> Result<Claim, JobError> {
        let mut id = self.id_of(caller, &key.key).await?;
        let by_account = self.digest(json!([caller.owner(), key.key]));
        let request = self.keyring.digest(PURPOSE, key.request.as_bytes());
        let began = Instant::now();
        let mut pauses = backoff().with_min_delay(FIRST_LOOK).build();
        loop {
            if let Some(claim) = self.insert(&id, &request).await? {
                return Ok(Claim::First(claim));
            }
            // Its first request may have failed and freed it meanwhile.
            let Some(first) = self.stored(&id).await? else { continue };
            if caller.owner().account.is_some_and(|made_at| first.claimed_at < made_at) && id != by_account {
                // It was an earlier account of this name that used the key.
                id.clone_from(&by_account);
                continue;
            } else if first.request != request {
                return Err(JobError::KeyReused);
            }
            let waited = Timestamp::now().since(first.claimed_at).max(began.elapsed());
            match first.outcome {
                None if waited < SETTLES_WITHIN => sleep(pauses.next().unwrap_or_default()).await,
                None | Some(Settled::Unknown) => return Err(JobError::KeyUnsettled),
                Some(settled) => return Ok(Claim::Repeat(settled)),
            }
        }
    }

    /// `None` if the key is taken.
    async fn insert(&self, id: &str, request: &str) -> Result<Option<FirstClaim>, DbError> {
        let claim = FirstClaim { keys: self.clone(), id: id.into(), at: self.replica.clock().tick(Timestamp::now()) };
        let insert =
            sql("INSERT INTO idempotency_keys (id, request, claimed_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        match insert.bind(id).bind(request).bind(claim.at).execute(&self.replica.db).await {
            Ok(inserted) => Ok((inserted == 1).then_some(claim)),
            Err(unsent @ DbError::Sql(sqlx::Error::PoolTimedOut)) => Err(unsent),
            Err(error) => {
                self.tasks.spawn(claim.withdraw());
                Err(error)
            }
        }
    }
}

pub(super) struct FirstClaim {
    keys: Idempotency,
    id: String,
    /// No other claim has this time, so a write that comes late cannot touch a later claim of the key.
    at: Timestamp,
}

impl FirstClaim {
    /// Binds the key to its outcome. It is set free only if the call has surely not run.
    pub async fn settle(self, outcome: Result<Settled, &JobError>) {
        let settled = match outcome {
            Ok(settled) => Some(settled),
            Err(error) if error.may_have_run() => Some(error.jid().cloned().map_or(Settled::Unknown, Settled::Job)),
            Err(_) => None,
        };
        if self.store(settled.as_ref()).await.is_err() {
            self.keys.tasks.clone().spawn(async move {
                let store = (|| self.store(settled.as_ref())).retry(backoff());
                drop(tokio::time::timeout(KEEP_TRYING, store).await);
            });
        }
    }

    /// Frees a key whose claim got no answer. The database may have taken it, or may yet, and the call has not run.
    async fn withdraw(self) {
        let began = Instant::now();
        let mut answered_since = Instant::now();
        for pause in backoff().build() {
            match self.store(None).await {
                Ok(true) => return,
                Ok(false) => {}
                Err(_) => answered_since = Instant::now(),
            }
            if began.elapsed() > KEEP_TRYING || answered_since.elapsed() > SETTLES_WITHIN {
                return;
            }
            sleep(pause).await;
        }
    }

    /// Without an outcome it frees the key. Tells whether the claim was there.
    async fn store(&self, outcome: Option<&Settled>) -> Result<bool, DbError> {
        let own = |text| sql(text).bind(&self.id).bind(self.at);
        let write = match outcome {
            Some(outcome) => {
                own("UPDATE idempotency_keys SET outcome = $3 WHERE id = $1 AND claimed_at = $2").bind(outcome.as_str())
            }
            None => own("DELETE FROM idempotency_keys WHERE id = $1 AND claimed_at = $2"),
        };
        Ok(write.execute(&self.keys.replica.db).await? > 0)
    }
}
