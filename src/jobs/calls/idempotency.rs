//! `Idempotency-Key`: of all requests with one key, on any replica, one runs, and the others get its job.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    auth::{Keyring, Principal},
    cluster::{Masters, Replica},
    db::{DbError, execute, in_time, select, write_to},
    jobs::JobError,
    model::{Jid, Timestamp},
    tasks::Tasks,
};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// How long a repeat waits for the first request to tell its jid.
const SETTLES_WITHIN: Duration = Duration::from_secs(30);
/// How long a claim that could not be settled is tried again, and how often.
const KEEP_TRYING: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const PURPOSE: &str = "idempotency";

pub struct IdempotencyKey {
    pub key: String,
    /// All that makes the request what it is, in a form that is the same for a repeat.
    pub request: String,
}

pub(super) enum Claim {
    First(FirstClaim),
    Repeat(Jid),
}

pub(super) struct FirstClaim {
    keys: Idempotency,
    id: String,
    /// No other claim has this time, so a write that comes late cannot touch a later claim of the key.
    at: Timestamp,
}

#[derive(Clone)]
pub struct Idempotency {
    replica: Arc<Replica>,
    masters: Arc<Masters>,
    keyring: Keyring,
    tasks: Tasks,
}

impl Idempotency {
    pub fn start(masters: Arc<Masters>, keyring: Keyring, tasks: &Tasks) -> Self {
        let keys = Self { replica: masters.replica.clone(), masters, keyring, tasks: tasks.clone() };
        tasks.spawn(keys.clone().forget_old_keys());
        keys
    }

    /// One name on two masters is two users. A claim from before there were several masters still holds.
    async fn id_of(&self, caller: &Principal, key: &str) -> Result<String, DbError> {
        let digest = |parts: serde_json::Value| self.keyring.digest(PURPOSE, parts.to_string().as_bytes());
        let plain = digest(serde_json::json!([caller.requester(), key]));
        if !caller.is_masters_user() || self.masters.names().len() == 1 {
            return Ok(plain);
        }
        let earlier: Vec<(String,)> =
            select!(self.replica.db, "SELECT id FROM idempotency_keys WHERE id = $1", &plain)?;
        Ok(if earlier.is_empty() {
            digest(serde_json::json!([caller.requester(), key, caller.master()]))
        } else {
            plain
        })
    }

    pub(super) async fn claim(&self, caller: &Principal, key: &IdempotencyKey) -> Result<Claim, JobError> {
        let mut id = self.id_of(caller, &key.key).await?;
        let mut is_moved = false;
        let request = self.keyring.digest(PURPOSE, key.request.as_bytes());
        let began = Instant::now();
        let mut pause = Duration::from_millis(5);
        loop {
            let now = self.replica.clock().tick(Timestamp::now());
            let claim = FirstClaim { keys: self.clone(), id: id.clone(), at: now };
            let mut was_sent = false;
            let first: Result<Option<(String, Option<String>, i64)>, _> = in_time(async {
                write_to!(self.replica.db, |pool| {
                    let insert = "INSERT INTO idempotency_keys (id, request, claimed_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                    let select = "SELECT request, jid, claimed_at FROM idempotency_keys WHERE id = $1";
                    let mut connection = pool.acquire().await?;
                    was_sent = true;
                    loop {
                        if sqlx::query(insert).bind(&id).bind(&request).bind(now.micros()).execute(&mut *connection).await?.rows_affected() == 1 {
                            break Ok(None);
                        }
                        if let Some(row) = sqlx::query_as(select).bind(&id).fetch_optional(&mut *connection).await? {
                            break Ok(Some(row));
                        }
                    }
                })
            })
            .await;
            let (first_request, jid, claimed_at) = match first {
                Ok(Some(first)) => first,
                Ok(None) => return Ok(Claim::First(claim)),
                Err(error) => {
                    if was_sent {
                        self.tasks.spawn(claim.withdraw());
                    }
                    return Err(error.into());
                }
            };
            if caller.owner().account.is_some_and(|made_at| claimed_at < made_at.micros()) && !is_moved {
                // It was an earlier account of this name that used the key.
                id = self.keyring.digest(PURPOSE, serde_json::json!([caller.owner(), key.key]).to_string().as_bytes());
                is_moved = true;
                continue;
            } else if first_request != request {
                return Err(JobError::KeyReused);
            }
            match jid.map(|jid| jid.parse()) {
                Some(Ok(jid)) => return Ok(Claim::Repeat(jid)),
                None if now.since(Timestamp::from_micros(claimed_at)).max(began.elapsed()) < SETTLES_WITHIN => {}
                _ => return Err(JobError::KeyUnsettled),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    async fn forget_old_keys(self) {
        let delete = "DELETE FROM idempotency_keys WHERE id IN (SELECT id FROM idempotency_keys WHERE claimed_at < $1 LIMIT 20000)";
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let before = (Timestamp::now() - KEPT_FOR).micros();
            let _ = execute!(self.replica.db, delete, before);
        }
    }
}

impl FirstClaim {
    /// Binds the key to the job. It is set free only if the call has surely not run.
    pub async fn settle(self, outcome: Result<&Jid, &JobError>) {
        let jid = match outcome {
            Ok(jid) => Some(jid.to_string()),
            Err(error) if error.may_have_run() => Some(error.jid().map_or_else(String::new, Jid::to_string)),
            Err(_) => None,
        };
        if self.store(jid.as_deref()).await.is_err() {
            self.keys.tasks.clone().spawn(async move {
                let began = Instant::now();
                while began.elapsed() < KEEP_TRYING && self.store(jid.as_deref()).await.is_err() {
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            });
        }
    }

    /// Frees a key whose claim got no answer. The database may have taken it, or may yet, and the call has not run.
    async fn withdraw(self) {
        let began = Instant::now();
        let mut answered_since = Instant::now();
        while began.elapsed() < KEEP_TRYING && answered_since.elapsed() < SETTLES_WITHIN {
            match self.store(None).await {
                Ok(true) => return,
                Ok(false) => {}
                Err(_) => answered_since = Instant::now(),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Tells whether the claim was there.
    async fn store(&self, jid: Option<&str>) -> Result<bool, DbError> {
        let db = &self.keys.replica.db;
        let at = self.at.micros();
        match jid {
            Some(jid) => execute!(
                db,
                "UPDATE idempotency_keys SET jid = $3 WHERE id = $1 AND claimed_at = $2",
                &self.id,
                at,
                jid
            ),
            None => execute!(db, "DELETE FROM idempotency_keys WHERE id = $1 AND claimed_at = $2", &self.id, at),
        }
    }
}
