//! What Salt's events tell of a job beyond its `new` event: the minions below a syndic, and the waves of `salt -b`.

use serde::Deserialize;
use serde_json::Value;

use super::job_event::{JobTag, names};
use crate::model::{Jid, RawEvent, Target};

/// A master below a syndic has sent a job to these minions.
pub struct Forwarded {
    pub syndic: String,
    pub jid: Jid,
    pub minions: Vec<String>,
}

impl Forwarded {
    pub fn read(event: &RawEvent) -> Option<Self> {
        let (syndic, _) = event.tag.strip_prefix("syndic/")?.split_once('/')?;
        // `event.send` on a minion can name any tag, and its data has a `cmd`.
        let minions = event.data.get("minions").filter(|_| event.data.get("cmd").is_none())?;
        Some(Self { syndic: syndic.to_owned(), jid: JobTag::parse(&event.tag)?.jid, minions: names(minions) })
    }
}

/// How far a batch of Salt 3008's own has come. All its waves have one jid.
#[derive(Clone, Debug, Default)]
pub struct BatchProgress {
    pub target: Option<Target>,
    pub size: Option<Value>,
    pub minions: Vec<String>,
    /// Those whose turn has not come.
    pub pending: Vec<String>,
    /// `batch_wait`, in seconds.
    pub pause: f64,
    pub is_over: bool,
}

impl BatchProgress {
    pub fn read(event: &RawEvent) -> Option<Self> {
        let (_, stage) = event.tag.strip_prefix("salt/batch/")?.split_once('/')?;
        let is_salts = event.data.get("cmd").or(event.data.get("_sender")).is_none();
        let state = event.data.get("state").filter(|_| is_salts)?;
        Some(Self {
            target: Target::from_load(state),
            size: state.get("batch_size").cloned(),
            minions: names(&state["all_minions"]),
            pending: names(&state["pending"]),
            pause: f64::deserialize(&state["batch_wait"]).unwrap_or_default(),
            is_over: ["complete", "halted"].contains(&stage),
        })
    }
}
