//! Leases: which replica does a piece of work that outlives a process.
//!
//! A lease holds for as long as its holder's heartbeat does. The work's own record has the lease that it began with, so
//! starting work costs no further write. A row of `leases` is written when the work changes hands. Its epoch is one
//! higher each time, so only one replica gets it, and the work can fence off the holder before.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::Replica;
use crate::{
    db::{DbError, execute, select},
    model::{MasterName, Timestamp},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub id: String,
    /// Whose fleet the work is for. The first release did not record that.
    pub master: Option<MasterName>,
    /// A replica's slot.
    pub holder: Option<u8>,
    pub epoch: i64,
    /// Until then there is nothing to do.
    pub due: Timestamp,
}

impl Lease {
    /// The first lease of work that is due now, and is for no one master.
    pub fn held_by(holder: u8, id: String) -> Self {
        Self { id, master: None, holder: Some(holder), epoch: 0, due: Timestamp::default() }
    }
}

/// This replica's view of the leases of one kind of work.
pub struct Leases {
    kind: &'static str,
    replica: Arc<Replica>,
    /// The ids and epochs whose holder seemed gone at the last review.
    unattended: HashSet<(String, i64)>,
}

impl Leases {
    pub fn new(kind: &'static str, replica: Arc<Replica>) -> Self {
        Self { kind, replica, unattended: HashSet::new() }
    }

    /// Takes all unfinished work, each with the lease in its own record. Gives the work that is due, and that this
    /// replica holds or may [acquire](Self::acquire), each with its lease as it is now.
    pub async fn review<T>(&mut self, open: Vec<(Lease, T)>) -> Result<Vec<(Lease, T)>, DbError> {
        let select = "SELECT id, holder, epoch FROM leases WHERE kind = $1";
        let rows: Vec<(String, i32, i64)> = select!(self.replica.db, select, self.kind)?;
        let mut rows: HashMap<_, _> = rows.into_iter().map(|(id, holder, epoch)| (id, (holder as u8, epoch))).collect();

        let earlier = std::mem::take(&mut self.unattended);
        let now = Timestamp::now();
        let mut offers = Vec::new();
        for (mut lease, work) in open {
            if let Some((holder, epoch)) = rows.remove(&lease.id).filter(|(_, epoch)| *epoch > lease.epoch) {
                lease.holder = Some(holder);
                lease.epoch = epoch;
            }
            if lease.due > now || lease.holder.is_some_and(|slot| self.replica.is_peer(slot)) {
                continue;
            }
            // A replica that has only just joined seems gone too, but not twice.
            let key = (lease.id.clone(), lease.epoch);
            let is_offered = self.is_own(&lease) || earlier.contains(&key);
            self.unattended.extend((!self.is_own(&lease)).then_some(key));
            offers.extend(is_offered.then_some((lease, work)));
        }
        // What is left belongs to work that has finished.
        for (id, (_, epoch)) in rows.into_iter().filter(|(_, (holder, _))| !self.replica.is_peer(*holder)) {
            let delete = "DELETE FROM leases WHERE kind = $1 AND id = $2 AND epoch = $3";
            execute!(self.replica.db, delete, self.kind, &id, epoch)?;
        }
        Ok(offers)
    }

    /// Makes a lease from [`Leases::review`] this replica's. `None` if another was first.
    pub async fn acquire(&self, lease: Lease) -> Result<Option<Lease>, DbError> {
        if self.is_own(&lease) {
            return Ok(Some(lease));
        }
        let lease = Lease { holder: Some(self.replica.slot()), epoch: lease.epoch + 1, ..lease };
        let upsert = "INSERT INTO leases (kind, id, master, holder, epoch, due_at) VALUES ($1, $2, $3, $4, $5, $6)
                      ON CONFLICT (kind, id) DO UPDATE SET holder = $4, epoch = $5 WHERE leases.epoch < $5";
        let master = lease.master.as_deref();
        let holder = i32::from(self.replica.slot());
        let due = lease.due.micros();
        Ok(execute!(self.replica.db, upsert, self.kind, &lease.id, master, holder, lease.epoch, due)?.then_some(lease))
    }

    fn is_own(&self, lease: &Lease) -> bool {
        lease.holder == Some(self.replica.slot())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::Db;

    #[tokio::test]
    async fn work_whose_holder_is_gone_goes_to_one_replica_when_it_is_due() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let db = Db::open(None, folders[0].path()).await.unwrap();
        let join = async |folder: usize| {
            Arc::new(Replica::join(db.clone(), folders[folder].path(), None, "m".to_owned().into()).await.unwrap())
        };
        let mut a = Leases::new("test", join(0).await);
        let mut b = Leases::new("test", join(1).await);
        let lease =
            |id: &str, holder, due| (Lease { id: id.into(), master: None, holder: Some(holder), epoch: 0, due }, ());
        let now = Timestamp::now();
        let later = Timestamp::now() + std::time::Duration::from_secs(3600);
        let open = || vec![lease("orphan", 9, now), lease("early", 9, later)];

        assert_eq!((a.review(open()).await.unwrap(), b.review(open()).await.unwrap()), (vec![], vec![]));
        assert_eq!(a.review(open()).await.unwrap(), open()[..1]);
        assert_eq!(b.review(open()).await.unwrap(), open()[..1]);
        let won = a.acquire(open().remove(0).0).await.unwrap().unwrap();
        assert_eq!((won.holder, won.epoch, b.acquire(open().remove(0).0).await.unwrap()), (Some(0), 1, None));
        assert_eq!((a.review(open()).await.unwrap(), b.review(open()).await.unwrap()), (vec![(won, ())], vec![]));

        a.review::<()>(Vec::new()).await.unwrap();
        assert!(b.acquire(open().remove(0).0).await.unwrap().is_some(), "the row of finished work is still there");
    }
}
