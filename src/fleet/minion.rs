//! What is known of one minion of one master, as facts that can come in any order.

use serde::{Deserialize, Serialize};

use super::{
    contact::Contact,
    texts::{Interned, Symbol, Texts},
};
use crate::{
    jobs::StateRun,
    model::{MasterName, Timestamp},
    salt::{
        Grains,
        state_run::{Faults, Health},
    },
};

/// Its JSON form is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub is_accepted: bool,
    pub digest: Option<u64>,
    /// What `Inventory::stamps` gave when the key and the grains were read.
    pub stamp: u64,
    /// When it last stopped being accepted. Older facts are ignored, since they may be of another host with the same
    /// id.
    pub removed_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Key,
    Grains,
    Contact,
    Run,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Key, Self::Grains, Self::Contact, Self::Run];

    /// As it is stored.
    pub fn name(self) -> &'static str {
        ["key", "grains", "contact", "run"][self as usize]
    }
}

pub enum Fact {
    Key(Key),
    Grains(Option<Grains>),
    Contact(Contact),
    Run(Box<(StateRun, Faults)>),
}

impl Fact {
    /// `None` for a kind that is no fact of a minion, and for data that cannot be read.
    pub fn read(kind: &str, data: &str) -> Option<Self> {
        let fact = match Kind::ALL.into_iter().find(|known| known.name() == kind)? {
            Kind::Key => serde_json::from_str(data).map(Self::Key),
            Kind::Grains => serde_json::from_str(data).map(Self::Grains),
            Kind::Contact => serde_json::from_str(data).map(Self::Contact),
            Kind::Run => serde_json::from_str(data).map(Self::Run),
        };
        fact.inspect_err(|error| tracing::warn!(%error, kind, "cannot read a stored fact of a minion")).ok()
    }
}

pub struct Run {
    pub about: StateRun,
    /// The JSON of its [`Faults`].
    pub faults: Symbol,
}

/// What the index of packages has of a minion.
#[derive(Clone, Copy, Default)]
pub struct PackageState {
    /// Zero without a list.
    pub listed_at: Timestamp,
    /// Of its list and the changes since. Zero if nothing is known.
    pub fingerprint: u64,
}

pub struct Minion {
    pub master: MasterName,
    /// Its place in a list of verdicts. No two minions ever have the same.
    pub number: usize,
    /// Changes with its key and its grains.
    pub revision: u8,
    pub key: Key,
    pub key_as_of: Timestamp,
    pub grains: Option<Interned>,
    pub grains_as_of: Timestamp,
    pub contact: Contact,
    pub run: Option<Box<Run>>,
    pub packages: PackageState,
    /// The health of `run`, copied here so that a scan need not follow the pointer.
    health: Health,
    /// Which facts have changed since they were stored, indexed by [`Kind`].
    pub unsaved: [bool; 4],
    pub is_queued: bool,
}

impl Minion {
    pub fn new(master: MasterName, number: usize) -> Self {
        Self {
            master,
            number,
            revision: 0,
            key: Key::default(),
            key_as_of: Timestamp::ZERO,
            grains: None,
            grains_as_of: Timestamp::ZERO,
            contact: Contact::default(),
            run: None,
            packages: PackageState::default(),
            health: Health::Unknown,
            unsaved: [false; 4],
            is_queued: false,
        }
    }

    /// One without a key is in the fleet if it has returned, as a masterless minion does.
    pub fn is_listed(&self) -> bool {
        self.key.is_accepted || self.contact.returned > self.key.removed_at
    }

    pub fn health(&self) -> Health {
        self.health
    }

    /// Tells whether the fact was news.
    pub fn learn(&mut self, fact: Fact, as_of: Timestamp, texts: &mut Texts) -> bool {
        match fact {
            Fact::Key(key) if as_of >= self.key_as_of => {
                let is_other = (key.is_accepted, key.digest) != (self.key.is_accepted, self.key.digest);
                self.revision = self.revision.wrapping_add(is_other.into());
                self.key = key;
                self.key_as_of = as_of;
                if self.contact.as_of() <= key.removed_at {
                    self.contact = Contact::default();
                }
                if let Some(run) = self.run.take_if(|run| run.about.ended_at <= key.removed_at) {
                    texts.release(run.faults);
                }
            }
            Fact::Grains(grains) if as_of >= self.grains_as_of => {
                let grains = grains.map(|grains| texts.intern_grains(&grains));
                self.grains_as_of = as_of;
                if grains == self.grains {
                    return false;
                }
                self.grains.iter().for_each(|old| texts.release_grains(old, grains.as_ref()));
                self.grains = grains;
                self.revision = self.revision.wrapping_add(1);
            }
            Fact::Contact(contact) if as_of > self.key.removed_at => self.contact.merge(&contact),
            Fact::Run(run) if self.is_later(&run.0) => {
                let (about, faults) = *run;
                let faults = texts.intern(&serde_json::to_string(&faults).unwrap_or_default());
                if let Some(old) = self.run.replace(Box::new(Run { about, faults })).filter(|old| old.faults != faults)
                {
                    texts.release(old.faults);
                }
            }
            _ => return false,
        }
        self.health = self.run.as_ref().map_or(Health::Unknown, |run| run.about.verdict.health);
        true
    }

    /// Whether a run replaces the known one. A trimmed return is replaced by the whole return of its job, even if that
    /// has an earlier time.
    fn is_later(&self, run: &StateRun) -> bool {
        let replaces = |known: &StateRun| match known.jid == run.jid {
            true => known.verdict != run.verdict,
            false => known.ended_at < run.ended_at,
        };
        run.ended_at > self.key.removed_at && self.run.as_ref().is_none_or(|known| replaces(&known.about))
    }

    /// A fact as it is stored: its time and its JSON.
    pub fn written(&self, kind: Kind, texts: &Texts) -> Option<(Timestamp, String)> {
        let (as_of, data) = match kind {
            Kind::Key => (self.key_as_of, serde_json::to_string(&self.key)),
            Kind::Grains => {
                (self.grains_as_of, serde_json::to_string(&self.grains.as_ref().map(|grains| texts.grains(grains))))
            }
            Kind::Contact => (self.contact.as_of(), serde_json::to_string(&self.contact)),
            Kind::Run => {
                let run = self.run.as_ref()?;
                (run.about.ended_at, serde_json::to_string(&(&run.about, texts.json(run.faults))))
            }
        };
        Some((as_of, data.ok()?))
    }
}
