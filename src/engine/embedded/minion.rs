//! What a minion's function can see and do while it runs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{function::Function, host::Host, running::Worker};
use crate::model::{Jid, Map, RawEvent};

/// The functions of one execution module.
pub type Table = &'static [Function<Minion>];

/// One minion that runs one job.
pub struct Minion {
    pub host: Arc<Host>,
    pub job: Arc<Published>,
    pub index: usize,
}

/// A job with its arguments parsed, shared by all its minions.
pub struct Published {
    pub jid: Jid,
    /// What a minion gets from its master.
    pub load: Arc<Map>,
    pub steps: Vec<Step>,
    /// The call named a list of functions, even if of only one.
    pub several: bool,
}

pub struct Step {
    pub fun: String,
    pub positional: Vec<Value>,
    pub keywords: Map,
}

impl Minion {
    pub fn id(&self) -> &str {
        &self.host.fleet.ids()[self.index]
    }

    pub fn worker(&self) -> Worker {
        Worker::Minion(self.index)
    }

    pub fn grains(&self) -> Value {
        self.host.fleet.grains(self.id())
    }

    /// What Salt adds to the keywords of a function that takes any.
    pub fn with_load(&self, mut keywords: Map) -> Map {
        keywords.extend(self.job.load.iter().map(|(name, value)| (format!("__pub_{name}"), value.clone())));
        keywords
    }

    pub async fn send_event(&self, tag: &str, data: Value) {
        let event = json!({"id": self.id(), "cmd": "_minion_event", "pretag": null, "data": data, "tag": tag});
        self.host.emit(|| RawEvent::new(tag, event)).await;
    }
}
