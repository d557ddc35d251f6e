//! The way out for records: to the subscribers, the other replicas and the store. And the way back from the store.

use std::sync::Arc;

use super::recorder::{Recorder, Ticket};
use crate::{
    cluster::{Relay, Replica},
    events::{Bus, Via},
    model::{Client, Event, Jid, Job, MasterName, Owner, RawEvent, Timestamp},
    returner::{Record, Returner, Spooled, StoreError},
};

pub struct Journal {
    pub bus: Bus,
    pub store: Arc<Spooled>,
    pub recorder: Recorder,
    pub relay: Relay,
    pub replica: Arc<Replica>,
}

impl Journal {
    /// `relayed` is false for records that each other replica makes for itself.
    pub fn commit(&self, records: Vec<Record>, mut relayed: bool) -> Ticket {
        for record in &records {
            if let Record::Event(event) = record {
                relayed &= self.bus.publish(event.clone(), Via::ThisReplica) || records.len() > 1;
            }
        }
        if relayed {
            self.relay(&records);
        }
        self.recorder.push(records)
    }

    /// Serialises an event that has been redacted, and that is of no known job.
    pub fn event(&self, event: RawEvent, time: Timestamp, jid: Option<Jid>, owner: Option<Owner>) -> Arc<Event> {
        Arc::new(Event::from_raw(event, time, jid, owner, self.replica.master().clone()))
    }

    /// Sends an event that is not to be stored.
    pub fn broadcast(&self, event: Arc<Event>) {
        if self.bus.publish(event.clone(), Via::ThisReplica) {
            self.relay(&[Record::Event(event)]);
        }
    }

    fn relay(&self, records: &[Record]) {
        if self.replica.has_peers() {
            self.relay.push(records);
        } else if !self.replica.has_been_alone() {
            // A replica that seems dead may only be frozen, and must then learn that it has missed something.
            self.relay.note_loss();
        }
    }

    /// Fires an event of saltgate's own, such as a stack's, for `owner` and for those who see everyone's.
    /// With the same `time` it has the same id, and is stored once.
    pub fn announce(&self, event: RawEvent, time: Timestamp, owner: Option<Owner>, master: MasterName) {
        self.commit(
            vec![Record::Event(Arc::new(Event::from_raw(event.stamped(time), time, None, owner, master)))],
            true,
        );
    }

    /// Whether a read of the store shows all that was written to it, and if not, why.
    pub fn check_current(&self) -> Result<(), StoreError> {
        let health = self.store.health();
        let behind = (health.backlog_bytes > 0).then(|| "it is catching up from the spool".into());
        health.store_down.or(behind).map_or(Ok(()), |why| Err(StoreError::Unavailable(why)))
    }

    /// The store, once a read of it shows all that this replica has taken in.
    pub async fn caught_up(&self) -> Result<&Spooled, StoreError> {
        self.recorder.settled().await?;
        self.check_current().map(|()| &*self.store)
    }

    /// A stored job. Minions' returns may be unloaded.
    pub async fn job(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        match self.store.outline(jid).await? {
            Some(job) if job.load.client != Client::Local && !job.unloaded().is_empty() => self.store.job(jid).await,
            outline => Ok(outline),
        }
    }
}
