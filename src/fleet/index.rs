//! The minions of all masters, in memory. It does no I/O, and notes what is still to be stored.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    time::Duration,
};

use serde_json::json;
use smallvec::SmallVec;

use super::{
    contact::Presence,
    facts::StoredFact,
    minion::{Fact, Key, Kind, Minion},
    packages::PackageIndex,
    texts::Texts,
};
use crate::{
    engine::MinionRecord,
    jobs::{Channel, Seen, Sighting},
    model::{MasterName, RawEvent, Timestamp},
    salt::Sign,
};

/// A minion's id is the name of a file, so only a posted return can have a longer one.
const MAX_ID_BYTES: usize = 1024;
/// Beyond this many minions, only those with a key are taken in.
const MAX_MINIONS: usize = 1_000_000;

pub struct Index {
    /// By id, and then by master. An id usually has one minion, which is stored inline to spare a scan the pointer.
    minions: BTreeMap<Box<str>, SmallVec<[Minion; 1]>>,
    pub texts: Texts,
    pub packages: PackageIndex,
    /// Higher whenever a minion's key or grains change, or whether it is listed or down.
    pub revision: u64,
    /// Only this master's facts are stored and announced here. The replicas beside each other master see to theirs.
    own: MasterName,
    /// How long a sign of life counts as up.
    up_for: Duration,
    /// Whether the own master's minions are in this process, and so always up.
    is_embedded: bool,
    /// How many minion numbers have been given out.
    numbers: usize,
    /// The own master's minions that have something to store soon.
    queue: VecDeque<Box<str>>,
}

/// An event to fire, and its time.
pub type Change = (RawEvent, Timestamp);

/// Nothing is kept of a minion with any other id.
pub fn is_fit_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains('\0')
}

impl Index {
    pub fn new(own: MasterName, up_for: Duration, is_embedded: bool) -> Self {
        Self {
            minions: BTreeMap::new(),
            texts: Texts::default(),
            packages: PackageIndex::default(),
            revision: 0,
            own,
            up_for,
            is_embedded,
            numbers: 0,
            queue: VecDeque::new(),
        }
    }

    /// Each id above `after`, with its minions.
    pub fn after(&self, after: Option<&str>) -> impl Iterator<Item = (&str, &[Minion])> + use<'_> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.minions.range::<str, _>(range).map(|(id, minions)| (&**id, &minions[..]))
    }

    pub fn named(&self, id: &str) -> &[Minion] {
        self.minions.get(id).map_or(&[], SmallVec::as_slice)
    }

    pub fn own(&self, id: &str) -> Option<&Minion> {
        self.named(id).iter().find(|minion| minion.master == self.own)
    }

    /// Changes a minion, which is made if it is new. `change` tells whether to store it soon.
    pub fn update(&mut self, master: &MasterName, id: &str, change: impl FnOnce(&mut Minion, &mut Texts) -> bool) {
        if !is_fit_id(id) {
            return;
        }
        let minions = match self.minions.get_mut(id) {
            Some(minions) => minions,
            None => self.minions.entry(id.into()).or_default(),
        };
        let at = minions.binary_search_by(|minion| minion.master.cmp(master)).unwrap_or_else(|at| {
            minions.reserve_exact(1);
            minions.insert(at, Minion::new(master.clone(), self.numbers));
            self.numbers += 1;
            at
        });
        let minion = &mut minions[at];
        let outline =
            |minion: &Minion| (minion.revision, minion.is_listed(), minion.contact.last_known() == Presence::Down);
        let before = outline(minion);
        let is_due = change(minion, &mut self.texts);
        self.revision += u64::from(outline(minion) != before);
        if is_due && *master == self.own && !std::mem::replace(&mut minion.is_queued, true) {
            self.queue.push_back(id.into());
        }
    }

    /// Takes in a stored fact. After the start (`is_loaded`), a minion of the own master keeps its stamp, which says
    /// which files this replica has read.
    pub fn restore(&mut self, master: &MasterName, id: &str, mut fact: Fact, as_of: Timestamp, is_loaded: bool) {
        let keeps_stamp = is_loaded && *master == self.own;
        self.update(master, id, |minion, texts| {
            if let (Fact::Key(key), true) = (&mut fact, keeps_stamp) {
                key.stamp = minion.key.stamp;
            }
            minion.learn(fact, as_of, texts);
            false
        });
    }

    /// Takes in what the own master has of a minion now.
    pub fn record(&mut self, id: &str, record: Option<MinionRecord>, now: Timestamp) {
        if record.is_none() && !self.own(id).is_some_and(|minion| minion.key.is_accepted) {
            return;
        }
        self.update(&self.own.clone(), id, |minion, texts| {
            // Another replica's clock may be ahead.
            let now = now.max(minion.key_as_of.max(minion.grains_as_of) + Duration::from_micros(1));
            let (key, grains) = match record {
                Some(MinionRecord { stamp, key, grains }) => {
                    (Key { is_accepted: true, digest: key, stamp, ..minion.key }, grains)
                }
                None => (Key { removed_at: now, ..Key::default() }, None),
            };
            let has_new_key = key != minion.key && minion.learn(Fact::Key(key), now, texts);
            let has_new_grains = minion.learn(Fact::Grains(grains), now, texts);
            minion.unsaved[Kind::Key as usize] |= has_new_key;
            minion.unsaved[Kind::Grains as usize] |= has_new_grains;
            has_new_key || has_new_grains
        });
    }

    /// Gives the events that tell of the changes to the own master's minions.
    pub fn see(&mut self, Sighting { master, id, at, seen }: Sighting) -> Vec<Change> {
        let is_known = self.named(&id).iter().any(|minion| minion.master == master);
        if !is_known && (matches!(seen, Seen::Sign(Sign::Silent | Sign::Changed)) || self.minions.len() >= MAX_MINIONS)
        {
            return Vec::new();
        }
        let up_until = at + self.up_for;
        let is_embedded = self.is_embedded;
        let mut changes = Vec::new();
        self.update(&master, &id, |minion, texts| {
            if at <= minion.key.removed_at {
                return false;
            }
            let contact = minion.contact;
            let health = minion.health();
            let was_listed = minion.is_listed();
            let mut has_new_run = false;
            match seen {
                Seen::Sign(Sign::Changed) => {}
                Seen::Sign(Sign::Connected) if contact.last_known() == Presence::Down => {}
                Seen::Sign(Sign::Alive | Sign::Connected) => minion.contact.hear(at, up_until),
                Seen::Sign(Sign::Silent) => minion.contact.miss(at),
                Seen::Return(channel, run) => {
                    minion.contact.note_return(at, channel);
                    // `salt-ssh` gives a return for a host that it cannot reach too.
                    if channel != Channel::Ssh {
                        minion.contact.hear(at, up_until);
                    }
                    has_new_run = run.is_some_and(|run| minion.learn(Fact::Run(run), at, texts));
                }
            }
            minion.unsaved[Kind::Contact as usize] |= minion.contact != contact;
            minion.unsaved[Kind::Run as usize] |= has_new_run;

            let before = contact.last_known();
            let now = minion.contact.last_known();
            let has_moved = before != now && !(is_embedded && minion.key.is_accepted);
            if has_moved {
                // Silence is known only some time after the question, and an event's time is its place in the streams.
                let time = if now == Presence::Down { Timestamp::now() } else { at };
                let data = json!({"id": id, "presence": now, "previous": before});
                changes.push((RawEvent::new(format!("saltgate/minion/{id}/presence"), data), time));
            }
            if let Some(run) = minion.run.as_ref().filter(|_| minion.health() != health) {
                let data = json!({"id": id, "health": minion.health(), "previous": health, "jid": run.about.jid});
                changes.push((RawEvent::new(format!("saltgate/minion/{id}/health"), data), at));
            }
            let is_back = !is_embedded && contact.presence(at).0 != minion.contact.presence(at).0;
            has_moved || is_back || has_new_run || was_listed != minion.is_listed()
        });
        if master == self.own { changes } else { Vec::new() }
    }

    /// The next few minions' facts to store.
    pub fn take_unsaved(&mut self, minions: usize) -> Vec<StoredFact> {
        let mut rows = Vec::new();
        for id in self.queue.drain(..minions.min(self.queue.len())) {
            let found =
                self.minions.get_mut(&id).and_then(|all| all.iter_mut().find(|minion| minion.master == self.own));
            let Some(minion) = found else { continue };
            let unsaved = std::mem::take(&mut minion.unsaved);
            minion.is_queued = false;
            for kind in Kind::ALL.into_iter().filter(|kind| unsaved[*kind as usize]) {
                let row = |(as_of, data)| StoredFact::new(&self.own, &id, kind.name(), as_of, data);
                rows.extend(minion.written(kind, &self.texts).map(row));
            }
        }
        rows
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Queues every minion with an unsaved fact, even if only a time has changed.
    pub fn queue_all(&mut self) {
        for (id, minions) in &mut self.minions {
            for minion in minions.iter_mut().filter(|minion| minion.master == self.own) {
                if minion.unsaved.contains(&true) && !std::mem::replace(&mut minion.is_queued, true) {
                    self.queue.push_back(id.clone());
                }
            }
        }
    }

    /// Removes the minions of which nothing is newer than `before`, unless they have a key on one of `masters`.
    pub fn expire(&mut self, before: Timestamp, masters: &[MasterName]) -> Vec<(MasterName, Box<str>)> {
        let mut gone = Vec::new();
        self.minions.retain(|id, minions| {
            let is_old = |minion: &mut Minion| {
                let has_key = minion.key.is_accepted && masters.contains(&minion.master);
                !has_key && minion.key_as_of.max(minion.contact.as_of()) < before
            };
            for minion in minions.drain_filter(is_old) {
                minion.grains.iter().for_each(|grains| self.texts.release_grains(grains, None));
                minion.run.iter().for_each(|run| self.texts.release(run.faults));
                self.packages.remove(minion.number);
                gone.push((minion.master, id.clone()));
            }
            !minions.is_empty()
        });
        gone
    }

    /// Frees the texts that no minion uses, if they are many.
    pub fn compact(&mut self) {
        if !self.texts.needs_compaction() {
            return;
        }
        let mut texts = self.texts.successor();
        for minion in self.minions.values_mut().flatten() {
            minion.grains = minion.grains.as_ref().map(|grains| texts.copy_grains(&self.texts, grains));
            minion.run.iter_mut().for_each(|run| run.faults = texts.intern(self.texts.text(run.faults)));
        }
        self.texts = texts;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(text: &str) -> Option<MinionRecord> {
        let grains = json!({"os": "Debian", "note": text}).as_object().map(Into::into);
        Some(MinionRecord { stamp: 1, key: None, grains })
    }

    fn grains_of(index: &Index, id: &str) -> serde_json::Value {
        json!(index.texts.grains(index.own(id).unwrap().grains.as_ref().unwrap()).values)
    }

    #[test]
    fn grains_that_keep_changing_leave_no_garbage_and_others_as_they_were() {
        let mut index = Index::new("m".to_owned().into(), Duration::ZERO, false);
        index.record("calm", record("the same"), Timestamp::ZERO);
        let note = |round: usize| format!("{round}{}", "x".repeat(50_000));
        for round in 0..100 {
            index.record("restless", record(&note(round)), Timestamp::ZERO);
            index.compact();
        }
        assert_eq!(index.texts.find(&json!(note(50)).to_string()), None);
        assert_eq!(grains_of(&index, "calm"), json!({"note": "the same", "os": "Debian"}));
        assert_eq!(grains_of(&index, "restless")["note"], note(99));
    }

    #[test]
    fn a_deleted_key_stays_gone_whatever_the_order_of_the_stored_facts() {
        let master = MasterName::from("m".to_owned());
        let at = Timestamp::from_micros;
        let returned = |time| Sighting {
            master: master.clone(),
            id: "a".into(),
            at: at(time),
            seen: Seen::Return(Channel::Master, None),
        };
        let mut index = Index::new(master.clone(), Duration::ZERO, false);
        index.record("a", record("x"), at(10));
        index.see(returned(20));
        let mut rows = index.take_unsaved(9);
        index.record("a", None, at(30));
        rows.extend(index.take_unsaved(9));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            random.shuffle(&mut rows);
            let mut copy = Index::new(master.clone(), Duration::ZERO, false);
            rows.iter().for_each(|row| {
                copy.restore(&master, "a", Fact::read(&row.kind, &row.data).unwrap(), row.as_of, false)
            });
            copy.see(returned(25));
            assert!(copy.own("a").is_some_and(|minion| !minion.is_listed() && minion.grains.is_none()));
            copy.see(returned(40));
            assert!(copy.own("a").unwrap().is_listed());
        }
    }
}
