//! The jobs that have values to [unload](super::unload).

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::Jid;

#[derive(Default)]
pub(super) struct GrownJobs {
    jids: Mutex<HashSet<Jid>>,
    added: watch::Sender<()>,
}

impl GrownJobs {
    pub fn add(&self, jid: &Jid) {
        if self.jids.lock().insert(jid.clone()) {
            self.added.send_replace(());
        }
    }

    pub fn additions(&self) -> watch::Receiver<()> {
        self.added.subscribe()
    }

    pub fn is_empty(&self) -> bool {
        self.jids.lock().is_empty()
    }

    pub fn take(&self) -> HashSet<Jid> {
        std::mem::take(&mut *self.jids.lock())
    }
}
