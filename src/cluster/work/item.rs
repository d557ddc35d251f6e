use std::fmt;

use crate::{
    db::{DbError, Topic, Transaction, sql},
    model::{MasterName, Timestamp},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A plain job whose first driver is gone. Its id is the jid.
    Job,
    /// Its id is the jid.
    Rollout,
    /// Its id is the stack's.
    Stack,
    /// An action's next due time, and its runs that are not settled. Its id is the action's name.
    Schedule,
    /// A webhook's deliveries. Its id is the webhook's.
    Webhook,
    /// The history of an earlier release. A migration writes its one row.
    Conversion,
    /// The second erasure of the jobs that were purged together. Its id is the jid of one of them.
    Purge,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Job, Self::Rollout, Self::Stack, Self::Schedule, Self::Webhook, Self::Conversion, Self::Purge];

    /// As the table has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Rollout => "rollout",
            Self::Stack => "stack",
            Self::Schedule => "schedule",
            Self::Webhook => "webhook",
            Self::Conversion => "conversion",
            Self::Purge => "purge",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// One piece of work.
///
/// In a transaction, change the work's own rows first and its item last, as a fence does. Then no two deadlock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub kind: Kind,
    pub id: String,
}

impl Item {
    pub fn new(kind: Kind, id: impl ToString) -> Self {
        Self { kind, id: id.to_string() }
    }

    /// Makes the work due at that time, whether or not it has a row. With a `master`, only a replica beside it takes
    /// the work. A worker that has it now is woken, and gets another turn after this one.
    pub async fn schedule(
        &self,
        transaction: &mut Transaction,
        master: Option<&MasterName>,
        due_at: Timestamp,
    ) -> Result<(), DbError> {
        let upsert = "INSERT INTO work (kind, id, master, epoch, due_at) VALUES ($1, $2, $3, $4, $5)
                      ON CONFLICT (kind, id) DO UPDATE SET master = $3, due_at = $5, wakes = work.wakes + 1";
        transaction.notify(Topic::Work);
        let upsert = sql(upsert).bind(self.kind.name()).bind(&self.id).bind(master).bind(first_epoch());
        upsert.bind(due_at).execute(transaction).await.map(drop)
    }

    /// As [`Item::schedule`], for now, and only if the work has a row.
    pub async fn wake(&self, transaction: &mut Transaction) -> Result<(), DbError> {
        let update = "UPDATE work SET due_at = 0, wakes = wakes + 1 WHERE kind = $1 AND id = $2";
        transaction.notify(Topic::Work);
        sql(update).bind(self.kind.name()).bind(&self.id).execute(transaction).await.map(drop)
    }

    /// Lets work go on that is held after a restore, for when it has been called off and has only to end.
    pub async fn release(&self, transaction: &mut Transaction) -> Result<(), DbError> {
        let update = sql("UPDATE work SET is_held = FALSE WHERE kind = $1 AND id = $2");
        update.bind(self.kind.name()).bind(&self.id).execute(transaction).await.map(drop)
    }

    /// Ends the work. A worker that has it now can write nothing more, and is stopped.
    pub async fn remove(&self, transaction: &mut Transaction) -> Result<(), DbError> {
        transaction.notify(Topic::Work);
        let delete = sql("DELETE FROM work WHERE kind = $1 AND id = $2");
        delete.bind(self.kind.name()).bind(&self.id).execute(transaction).await.map(drop)
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.id)
    }
}

/// Work may end and come again under the same id. A random first epoch keeps a holder from then out of it.
pub(super) fn first_epoch() -> i64 {
    fastrand::i64(0..1 << 62)
}
