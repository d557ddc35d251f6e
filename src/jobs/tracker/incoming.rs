//! An event on its way from its source to the journal.

use crate::{
    events::Hidden,
    model::{Jid, RawEvent, Timestamp},
    salt::JobTag,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The engine's bus.
    Engine,
    /// The engine's job cache. What is known already is not told again.
    Recalled,
    /// A program on this host, or a posted load.
    Local,
    /// saltgate has made up a return for a runner that left none. A real return replaces it.
    Verdict,
}

pub(super) struct Incoming {
    pub event: RawEvent,
    pub tag: Option<JobTag>,
    pub source: Source,
    /// The store could not say whether it has this job.
    pub unverified: bool,
    /// The hidden values of other jobs that this event tells of.
    pub quoted: Vec<Hidden>,
    /// The jobs whose secret returns it repeats.
    pub quoted_secrets: Vec<Jid>,
    /// The peer of a Salt cluster that fired it, if that is not this replica's.
    pub peer: Option<String>,
}

/// An event that has lost all secrets but those of its own job.
pub struct Redacted {
    pub event: RawEvent,
    pub time: Timestamp,
    /// The jobs whose secret returns it repeats.
    pub quoted_secrets: Vec<Jid>,
}
