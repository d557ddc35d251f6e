//! Reads the places, the drained minions and the queue. They grow with the work that is under way, not with the fleet.

use crate::{
    db::{Db, DbError, FromRow, Row, Transaction, sql},
    model::{Jid, Owner, Timestamp},
    rollouts::state::occupancy::{Host, Queued},
};

/// In the place of a rule's name, in the row that each turn with steps has.
pub const NO_RULE: &str = "";

const PLACES: &str = "SELECT * FROM places";
const DRAINED: &str = "SELECT * FROM drained_minions";
/// A rollout that nobody drives, as after a restore, holds up no other.
const QUEUE: &str = "SELECT place_queue.* FROM place_queue JOIN work ON kind = 'rollout' AND id = jid
                     WHERE holder IS NOT NULL AND NOT is_held";

pub struct Rows {
    pub places: Vec<Place>,
    pub drained: Vec<Drained>,
    pub queue: Vec<Waiting>,
}

pub struct Place {
    pub job: Jid,
    pub rule: String,
    pub pool: Option<String>,
    pub host: Host,
    pub expires_at: Option<Timestamp>,
}

pub struct Drained {
    pub job: Jid,
    /// Under the master through which the job reached it.
    pub minion: Host,
    pub steps: String,
    pub is_left: bool,
}

pub struct Waiting {
    pub job: Jid,
    pub queued: Queued,
}

impl Rows {
    pub async fn read(db: &Db) -> Result<Self, DbError> {
        let (places, drained, queue) = tokio::try_join!(sql(PLACES).all(db), sql(DRAINED).all(db), sql(QUEUE).all(db))?;
        Ok(Self { places, drained, queue })
    }

    pub async fn read_in(transaction: &mut Transaction) -> Result<Self, DbError> {
        let places = sql(PLACES).all(&mut *transaction).await?;
        let drained = sql(DRAINED).all(&mut *transaction).await?;
        Ok(Self { places, drained, queue: sql(QUEUE).all(transaction).await? })
    }
}

pub(super) fn host_in(row: &Row) -> Result<Host, DbError> {
    Ok(Host { master: row.get("master")?, id: row.get("minion")? })
}

pub(super) fn owner_in(row: &Row) -> Result<Option<Owner>, DbError> {
    Ok(row.get::<Option<String>>("owner")?.and_then(|text| serde_json::from_str(&text).ok()))
}

impl FromRow for Place {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            job: row.get("jid")?,
            rule: row.get("rule")?,
            pool: row.json("pool")?,
            host: host_in(row)?,
            expires_at: row.get("expires_at")?,
        })
    }
}

impl FromRow for Drained {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { job: row.get("jid")?, minion: host_in(row)?, steps: row.get("steps")?, is_left: row.get("is_left")? })
    }
}

impl FromRow for Waiting {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { job: row.get("jid")?, queued: Queued { since: row.get("since")?, wants: row.json("wants")? } })
    }
}
