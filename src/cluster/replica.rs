//! This process among those that share the database: its slot, its jids, and who else is alive.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    profile::Profile,
    replica_file::{LastBeat, Saved},
    restores::Restore,
    slots::{self, Slot},
};
use crate::{
    db::{Db, DbError, Topic, Transaction, sql},
    model::{JidClock, MasterName, Span, Timestamp},
    tasks::{Periodic, Tasks},
};

const BEAT: Duration = Duration::from_secs(1);
/// A replica whose beat has not changed for this long is taken for dead. No clock of another host is trusted for that.
const DEAD_AFTER: Duration = Duration::from_secs(5);
/// When every slot has been used, one that has been still for this long is free again.
const FREE_AFTER: Duration = Duration::from_secs(600);
/// How far ahead the stored jid floor is, so that it covers the jids until the next beat.
const FLOOR_AHEAD: Duration = Duration::from_millis(1500);
/// The same for when the wall clock has stepped back, and each jid is one tick after the last. It is shorter than a
/// beat, so that one restart after another does not push the jids ever further ahead.
const FLOOR_MARGIN: Duration = Duration::from_millis(900);
/// A smaller step of the clock is not worth a warning.
const CLOCK_JUMP: Duration = Duration::from_secs(5);

/// The beat of a replica that has stopped.
const STOPPED: Timestamp = Timestamp::ZERO;

/// Another replica, running or not, that has told of its master.
pub(super) struct Member {
    pub slot: u8,
    pub beat: Timestamp,
    pub master: MasterName,
    pub profile: Arc<Profile>,
}

struct Peer {
    /// `None` if only a message of its has been seen.
    beat: Option<Timestamp>,
    changed: Option<Instant>,
}

impl Peer {
    fn is_alive(&self) -> bool {
        self.beat != Some(STOPPED) && self.changed.is_some_and(|at| at.elapsed() < DEAD_AFTER)
    }
}

#[derive(Clone, Copy)]
struct ClockReading {
    wall: Timestamp,
    steady: Instant,
    is_behind_jids: bool,
}

pub struct Replica {
    pub db: Db,
    master: MasterName,
    slot: u8,
    clock: Arc<JidClock>,
    started_at: Timestamp,
    file: PathBuf,
    saved: Mutex<Saved>,
    peers: Mutex<HashMap<u8, Peer>>,
    members: Mutex<Arc<[Member]>>,
    /// This replica's [`Profile`], as JSON.
    profile: Mutex<Option<String>>,
    reaches_database: AtomicBool,
    /// A bit for each other slot that is alive.
    alive: AtomicU32,
    had_peers: AtomicBool,
    beating: tokio::sync::Mutex<()>,
    looking: tokio::sync::Mutex<()>,
    displaced: CancellationToken,
    missed: watch::Sender<()>,
    last_reading: Mutex<ClockReading>,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("{} replicas use this database already, which is the most", JidClock::SLOTS)]
    Full,
    #[error(transparent)]
    Db(#[from] DbError),
}

impl Replica {
    /// Without a `master` it keeps the name that this data folder had, and at first takes `default`.
    pub async fn join(
        db: Db,
        data_dir: &Path,
        master: Option<MasterName>,
        default: MasterName,
    ) -> Result<Self, JoinError> {
        let file = Saved::path(data_dir);
        let now = Timestamp::now();
        let earlier = Saved::read(data_dir).await.unwrap_or(Saved { first_started_at: now, ..Saved::default() });
        let id = format!("{:032x}", fastrand::u128(..));
        let master = master.or(earlier.master.clone()).unwrap_or(default);
        if let Some(last) = earlier.last_beat {
            let mut transaction = db.begin().await?;
            let rows = slots::all((&mut transaction).into()).await?;
            hold_if_gone_back(last, &rows, &mut transaction).await?;
            transaction.commit().await?;
            if rows.is_empty() {
                tracing::warn!(
                    "the database is new, though this data folder has run before: it has no rules and no keys"
                );
            }
        }
        let (slot, used, beats) = loop {
            let rows = slots::all((&db).into()).await?;
            let own = rows.iter().find(|row| row.id == earlier.id);
            let unused = (0..JidClock::SLOTS).find(|slot| rows.iter().all(|row| row.slot != *slot));
            let stale =
                rows.iter().filter(|row| row.beat < now - FREE_AFTER).min_by_key(|row| (row.beat, row.jid_floor));
            let taken = own.or(stale.filter(|_| unused.is_none()));
            let slot = taken.map(|row| row.slot).or(unused).ok_or(JoinError::Full)?;
            let jid_floor = taken.map(|row| row.jid_floor).unwrap_or_default();
            let beats = taken.map_or(0, |row| row.beats) + 1;
            let row =
                Slot { slot, id: id.clone(), beat: now, beats, jid_floor, master: Some(master.clone()), profile: None };
            if row.store_over(taken.map_or("", |row| &row.id), (&db).into()).await? {
                let floor = jid_floor.max(earlier.jid_floor);
                let is_whole = own.is_some() && earlier.used.last().is_some_and(|(_, last)| *last == floor);
                break (slot, if is_whole { earlier.used.clone() } else { vec![(Timestamp::ZERO, floor)] }, beats);
            }
        };
        let heard_until = earlier.heard_until.filter(|time| *time <= now);
        let last_beat = Some(LastBeat { slot, count: beats, at: now, is_on_postgres: db.dialect(true, false) });
        let saved = Saved { id, heard_until, last_beat, master: Some(master.clone()), ..earlier };
        let replica = Self {
            db,
            master,
            slot,
            clock: Arc::new(JidClock::new(slot, used)),
            started_at: now,
            file,
            saved: Mutex::new(saved),
            peers: Mutex::default(),
            members: Mutex::default(),
            profile: Mutex::default(),
            reaches_database: AtomicBool::new(true),
            alive: AtomicU32::new(0),
            had_peers: AtomicBool::new(false),
            beating: Default::default(),
            looking: Default::default(),
            displaced: CancellationToken::new(),
            missed: watch::Sender::default(),
            last_reading: Mutex::new(ClockReading { wall: now, steady: Instant::now(), is_behind_jids: false }),
        };
        replica.beat().await?;
        Ok(replica)
    }

    /// For a command on the host: the master of the replica with this data folder, or else the only one in the database.
    pub async fn master_of(db: &Db, data_dir: &Path) -> Result<Option<MasterName>, DbError> {
        match Saved::read(data_dir).await.and_then(|saved| saved.master) {
            Some(own) => Ok(Some(own)),
            None => Self::only_master(db).await,
        }
    }

    pub async fn was_on_postgres(data_dir: &Path) -> bool {
        Saved::read(data_dir).await.and_then(|saved| saved.last_beat).is_some_and(|last| last.is_on_postgres)
    }

    /// Whether the database has the row that this data folder wrote last. It need not have been migrated.
    pub async fn is_known_to(db: &Db, data_dir: &Path) -> Result<bool, DbError> {
        let Some(saved) = Saved::read(data_dir).await else { return Ok(false) };
        let own = sql("SELECT id FROM replicas WHERE id = $1").bind(saved.id);
        Ok(db.has_table("replicas").await? && own.optional::<String>(db).await?.is_some())
    }

    /// The master of all replicas, unless there are several or none.
    pub async fn only_master(db: &Db) -> Result<Option<MasterName>, DbError> {
        let mut names = Self::all_masters(db).await?;
        Ok(names.pop_first().filter(|_| names.is_empty()))
    }

    pub async fn all_masters(db: &Db) -> Result<BTreeSet<MasterName>, DbError> {
        Ok(slots::all(db.into()).await?.into_iter().filter_map(|row| row.master).collect())
    }

    pub fn keep_beating(self: &Arc<Self>, tasks: &Tasks) {
        Periodic::new("heartbeat", BEAT).spawn(tasks, self.clone(), async |replica| {
            replica.watch_clock();
            let beaten = replica.beat().await;
            let reached_before = replica.reaches_database.swap(beaten.is_ok(), Ordering::Relaxed);
            if beaten.is_err() {
                // The others could not beat either, and must not look dead for that when the database is back.
                let mut peers = replica.peers.lock();
                let alive = peers.iter_mut().filter(|(slot, _)| replica.is_peer(**slot));
                alive.for_each(|(_, peer)| peer.changed = Some(Instant::now()));
            } else if !reached_before {
                replica.look_for_missed();
            }
            beaten
        });
    }

    fn watch_clock(&self) {
        let now = Timestamp::now();
        let lead = self.clock.tick(now).since(now);
        let reading = ClockReading { wall: now, steady: Instant::now(), is_behind_jids: lead > CLOCK_JUMP };
        let last = std::mem::replace(&mut *self.last_reading.lock(), reading);
        let expected = last.wall + last.steady.elapsed();
        let step = now.since(expected).max(expected.since(now));
        if step > BEAT {
            // Work is due by the wall clock.
            self.db.wake(Topic::Work);
        }
        if step > CLOCK_JUMP {
            tracing::warn!(from = %expected, to = %now, "the clock has jumped");
        }
        if reading.is_behind_jids && !last.is_behind_jids {
            tracing::warn!(
                seconds = lead.as_secs(),
                "the clock is at a time that jids were drawn from before, so new jids are ahead of it"
            );
        }
    }

    pub(super) async fn beat(&self) -> Result<(), DbError> {
        // Two at once would write the same draft of `replica.json`.
        let _turn = self.beating.lock().await;
        let now = Timestamp::now();
        let latest = self.clock.tick(now);
        let mut used = self.clock.used();
        for (first, last) in &mut used {
            let covered = if (*first..=*last).contains(&latest) { now + FLOOR_AHEAD } else { *last };
            *last = covered.max(*last + FLOOR_MARGIN);
        }
        let row = self.save_file(now, used).await;
        self.store_beat(row).await
    }

    async fn store_beat(&self, mut row: Slot) -> Result<(), DbError> {
        let _looking = self.looking.lock().await;
        let last = self.saved.lock().last_beat;
        let mut transaction = self.db.begin().await?;
        let rows = slots::all((&mut transaction).into()).await?;
        let stored = rows.iter().find(|stored| stored.slot == self.slot);
        let mut holder = row.id.clone();
        if let Some(last) = last
            && hold_if_gone_back(last, &rows, &mut transaction).await?
        {
            holder = stored.map_or(holder, |earlier| earlier.id.clone());
        }
        row.beats = row.beats.max(stored.map_or(0, |stored| stored.beats)) + 1;
        let is_own = row.store_over(&holder, (&mut transaction).into()).await?;
        transaction.commit().await?;
        if is_own {
            self.saved.lock().last_beat = last.map(|last| LastBeat { count: row.beats, at: Timestamp::now(), ..last });
        } else {
            self.displaced.cancel();
        }
        self.take_rows(rows);
        Ok(())
    }

    /// How many beats of this slot the database is known to have had.
    pub(super) fn beats(&self) -> i64 {
        self.saved.lock().last_beat.map_or(0, |last| last.count)
    }

    /// Reads the other replicas' rows.
    pub async fn look_around(&self) -> Result<(), DbError> {
        // An earlier read must not overwrite a later one.
        let _looking = self.looking.lock().await;
        self.take_rows(slots::all((&self.db).into()).await?);
        Ok(())
    }

    fn take_rows(&self, rows: Vec<Slot>) {
        let now = Timestamp::now();
        let mut peers = self.peers.lock();
        let mut members = Vec::new();
        for Slot { slot, beat, master, profile, .. } in rows.into_iter().filter(|row| row.slot != self.slot) {
            if let Some((master, profile)) = master.zip(profile.and_then(|json| serde_json::from_str(&json).ok())) {
                members.push(Member { slot, beat, master, profile });
            }
            // SQLite has one gateway, so there a recent beat is its own, from a backup.
            let is_recent = now.since(beat) < DEAD_AFTER && self.db.sqlite_file().is_none();
            let peer = peers.entry(slot).or_insert(Peer { beat: Some(beat), changed: is_recent.then(Instant::now) });
            if peer.beat != Some(beat) {
                *peer = Peer { beat: Some(beat), changed: Some(Instant::now()) };
            }
        }
        *self.members.lock() = members.into();
        self.set_alive(peers.iter().filter(|(_, peer)| peer.is_alive()).fold(0, |bits, (slot, _)| bits | bit(*slot)));
    }

    /// Writes `replica.json`, and gives the row that goes with it.
    async fn save_file(&self, beat: Timestamp, used: Vec<Span>) -> Slot {
        let jid_floor = used.iter().map(|(_, last)| *last).max().unwrap_or_default();
        let saved = {
            let mut saved = self.saved.lock();
            saved.jid_floor = jid_floor;
            saved.used = used;
            saved.clone()
        };
        let file = self.file.clone();
        let id = saved.id.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || saved.write(&file)).await {
            tracing::debug!(%error, "cannot write replica.json");
        }
        let profile = self.profile.lock().clone();
        Slot { slot: self.slot, id, beat, beats: self.beats(), jid_floor, master: Some(self.master.clone()), profile }
    }

    /// Tells the others that this replica is gone, so that they take up its work at once.
    pub async fn leave(&self) {
        let _turn = self.beating.lock().await;
        let row = self.save_file(STOPPED, self.clock.used()).await;
        match self.store_beat(row).await {
            // With this last beat in the file, a backup of any earlier moment is known for one.
            Ok(()) => _ = self.save_file(STOPPED, self.clock.used()).await,
            Err(error) => tracing::debug!(%error, "cannot tell the other replicas that this one has stopped"),
        }
    }

    /// It changes when this replica may have missed something: a peer has gone, or its records were lost.
    pub fn missed(&self) -> &watch::Sender<()> {
        &self.missed
    }

    fn look_for_missed(&self) {
        self.db.wake(Topic::Work);
        self.missed.send_replace(());
    }

    /// Ends if another process has taken this one's slot. To go on then could repeat a jid.
    pub async fn displaced(&self) {
        self.displaced.cancelled().await;
    }

    /// A message from a replica shows that it is alive, sooner than its next beat.
    pub(super) fn heard_from(&self, slot: u8) {
        if slot != self.slot && !self.is_peer(slot) {
            self.peers.lock().insert(slot, Peer { beat: None, changed: Some(Instant::now()) });
            self.set_alive(self.alive.load(Ordering::Relaxed) | bit(slot));
        }
    }

    fn set_alive(&self, bits: u32) {
        if self.alive.swap(bits, Ordering::Relaxed) & !bits != 0 {
            self.look_for_missed();
        }
        self.had_peers.fetch_or(bits != 0, Ordering::Relaxed);
    }

    pub fn data_dir(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// The master that this replica stands beside.
    pub fn master(&self) -> &MasterName {
        &self.master
    }

    pub(super) fn members(&self) -> Arc<[Member]> {
        self.members.lock().clone()
    }

    /// The others learn of it with the next beat.
    pub(super) fn set_profile(&self, profile: &Profile) {
        *self.profile.lock() = serde_json::to_string(profile).ok();
    }

    /// Whether the last beat was written.
    pub fn reaches_database(&self) -> bool {
        self.reaches_database.load(Ordering::Relaxed)
    }

    pub fn slot(&self) -> u8 {
        self.slot
    }

    /// Whether another replica is alive in that slot.
    pub fn is_peer(&self, slot: u8) -> bool {
        self.alive.load(Ordering::Relaxed) & bit(slot) != 0
    }

    /// A bit for the slot of each other replica that is alive.
    pub fn peers(&self) -> u32 {
        self.alive.load(Ordering::Relaxed)
    }

    pub fn has_peers(&self) -> bool {
        self.alive.load(Ordering::Relaxed) != 0
    }

    pub fn has_been_alone(&self) -> bool {
        !self.had_peers.load(Ordering::Relaxed)
    }

    /// How long that slot has been still, as far as this replica has seen.
    pub fn absence(&self, slot: u8) -> Duration {
        let changed = self.peers.lock().get(&slot).and_then(|peer| peer.changed);
        changed.map_or_else(|| Timestamp::now().since(self.started_at), |at| at.elapsed())
    }

    pub fn clock(&self) -> &Arc<JidClock> {
        &self.clock
    }

    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    /// When this data folder was first used.
    pub fn first_started_at(&self) -> Timestamp {
        self.saved.lock().first_started_at
    }

    pub fn heard_until(&self) -> Option<Timestamp> {
        self.saved.lock().heard_until
    }

    pub fn set_heard_until(&self, time: Timestamp) {
        self.saved.lock().heard_until = Some(time);
    }
}

/// Tells whether the database has gone back.
async fn hold_if_gone_back(last: LastBeat, rows: &[Slot], transaction: &mut Transaction) -> Result<bool, DbError> {
    if !last.is_missing_from(rows) {
        return Ok(false);
    }
    // A replica that has stopped has no beat, and its last jid tells the time.
    let last_sign = |row: &Slot| if row.beat == STOPPED { row.jid_floor } else { row.beat };
    let signs = rows.iter().map(last_sign).filter(|time| *time <= last.at);
    let restore = Restore { noticed_at: Timestamp::now(), went_back_to: signs.max().unwrap_or(last.at) };
    restore.hold(last.at, transaction).await.map(|()| true)
}

fn bit(slot: u8) -> u32 {
    1 << (slot % JidClock::SLOTS)
}
