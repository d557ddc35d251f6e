//! This process among those that share the database: its slot, its jids, and who else is alive.

use std::{
    collections::HashMap,
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::JobError;
use crate::{
    auth::random_token,
    config::ConfigError,
    db::{Db, DbError, in_time, write_to},
    model::{JidClock, Timestamp},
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

/// `replica.json` in the data folder. It can be written while the database is down.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Memory {
    /// New at each start, so that of two copies of a data folder only one keeps the slot.
    id: String,
    jid_floor: Timestamp,
    first_started_at: Timestamp,
    heard_until: Option<Timestamp>,
}

struct Peer {
    beat: i64,
    changed: Option<Instant>,
}

pub struct Replica {
    db: Db,
    slot: u8,
    clock: Arc<JidClock>,
    started_at: Timestamp,
    file: PathBuf,
    memory: Mutex<Memory>,
    peers: Mutex<HashMap<u8, Peer>>,
    /// A bit for each other slot that is alive.
    alive: AtomicU32,
    had_peers: AtomicBool,
    displaced: CancellationToken,
}

type Row = (i32, String, i64, i64);

impl Replica {
    pub async fn join(db: Db, data_dir: &Path) -> Result<Self, JobError> {
        let (file, now) = (data_dir.join("replica.json"), Timestamp::now());
        let earlier = tokio::fs::read(&file).await.ok().and_then(|json| serde_json::from_slice::<Memory>(&json).ok());
        let earlier = earlier.unwrap_or(Memory { first_started_at: now, ..Memory::default() });
        let id = random_token();
        let (slot, floor) = loop {
            let rows = all(&db).await?;
            let own = rows.iter().find(|(_, id, ..)| *id == earlier.id);
            let unused = (0..i32::from(JidClock::SLOTS)).find(|slot| rows.iter().all(|row| row.0 != *slot));
            let stale = rows.iter().filter(|row| row.2 < (now - FREE_AFTER).micros()).min_by_key(|row| (row.2, row.3));
            let (slot, holder, floor) = match (own.or(stale.filter(|_| unused.is_none())), unused) {
                (Some((slot, holder, _, floor)), _) => (*slot, holder.as_str(), Timestamp::from_micros(*floor)),
                (None, Some(slot)) => (slot, "", Timestamp::default()),
                (None, None) => {
                    return Err(ConfigError(format!(
                        "{} replicas use this database already, which is the most",
                        JidClock::SLOTS
                    ))
                    .into());
                }
            };
            if hold(&db, slot, holder, &id, now.micros(), floor).await? {
                break (slot as u8, floor.max(earlier.jid_floor));
            }
        };
        let replica = Self {
            db,
            slot,
            clock: Arc::new(JidClock::new(slot, floor)),
            started_at: now,
            file,
            memory: Mutex::new(Memory { id, ..earlier }),
            peers: Mutex::default(),
            alive: AtomicU32::new(0),
            had_peers: AtomicBool::new(false),
            displaced: CancellationToken::new(),
        };
        replica.beat().await?;
        Ok(replica)
    }

    pub(super) async fn keep_beating(&self) {
        loop {
            tokio::time::sleep(BEAT).await;
            if let Err(error) = self.beat().await {
                tracing::debug!(%error, "cannot tell the other replicas that this one is alive");
                // They could not beat either, and must not look dead for that when the database is back.
                let mut peers = self.peers.lock();
                let alive = peers.iter_mut().filter(|(slot, _)| self.is_peer(**slot));
                alive.for_each(|(_, peer)| peer.changed = Some(Instant::now()));
            }
        }
    }

    async fn beat(&self) -> Result<(), DbError> {
        let now = Timestamp::now();
        self.record(now.micros(), (now + FLOOR_AHEAD).max(self.clock.latest() + FLOOR_MARGIN)).await?;
        let rows = all(&self.db).await?;
        let mut peers = self.peers.lock();
        for (slot, _, beat, _) in rows.into_iter().filter(|row| row.0 != i32::from(self.slot)) {
            let is_recent = now.since(Timestamp::from_micros(beat)) < DEAD_AFTER;
            let peer = peers.entry(slot as u8).or_insert(Peer { beat, changed: is_recent.then(Instant::now) });
            if peer.beat != beat {
                *peer = Peer { beat, changed: Some(Instant::now()) };
            }
        }
        let alive =
            peers.iter().filter(|(_, peer)| peer.beat != 0 && peer.changed.is_some_and(|at| at.elapsed() < DEAD_AFTER));
        self.set_alive(alive.fold(0, |bits, (slot, _)| bits | bit(*slot)));
        Ok(())
    }

    async fn record(&self, beat: i64, floor: Timestamp) -> Result<(), DbError> {
        let memory = {
            let mut memory = self.memory.lock();
            memory.jid_floor = floor;
            memory.clone()
        };
        let (file, id) = (self.file.clone(), memory.id.clone());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || save(&file, &memory)).await {
            tracing::debug!(%error, "cannot write replica.json");
        }
        if !hold(&self.db, i32::from(self.slot), &id, &id, beat, floor).await? {
            self.displaced.cancel();
        }
        Ok(())
    }

    /// Tells the others that this replica is gone, so that they take up its work at once.
    pub async fn leave(&self) {
        if let Err(error) = self.record(0, self.clock.latest()).await {
            tracing::debug!(%error, "cannot tell the other replicas that this one has stopped");
        }
    }

    /// Ends if another process has taken this one's slot. To go on then could repeat a jid.
    pub async fn displaced(&self) {
        self.displaced.cancelled().await;
    }

    /// A message from a replica shows that it is alive, sooner than its next beat.
    pub(super) fn heard_from(&self, slot: u8) {
        if slot != self.slot && !self.is_peer(slot) {
            self.peers.lock().insert(slot, Peer { beat: -1, changed: Some(Instant::now()) });
            self.set_alive(self.alive.load(Ordering::Relaxed) | bit(slot));
        }
    }

    fn set_alive(&self, bits: u32) {
        self.alive.store(bits, Ordering::Relaxed);
        self.had_peers.fetch_or(bits != 0, Ordering::Relaxed);
    }

    pub fn slot(&self) -> u8 {
        self.slot
    }

    /// Whether another replica is alive in that slot.
    pub fn is_peer(&self, slot: u8) -> bool {
        self.alive.load(Ordering::Relaxed) & bit(slot) != 0
    }

    pub fn has_peers(&self) -> bool {
        self.alive.load(Ordering::Relaxed) != 0
    }

    pub(super) fn has_been_alone(&self) -> bool {
        !self.had_peers.load(Ordering::Relaxed)
    }

    /// How many of the replicas that are alive have a lower slot.
    pub(super) fn rank(&self) -> u32 {
        (self.alive.load(Ordering::Relaxed) & (bit(self.slot) - 1)).count_ones()
    }

    /// How long that slot has been still, as far as this replica has seen.
    pub(super) fn absence(&self, slot: u8) -> Duration {
        let changed = self.peers.lock().get(&slot).and_then(|peer| peer.changed);
        changed.map_or_else(|| Timestamp::now().since(self.started_at), |at| at.elapsed())
    }

    pub fn clock(&self) -> &Arc<JidClock> {
        &self.clock
    }

    pub(super) fn started_at(&self) -> Timestamp {
        self.started_at
    }

    /// When this data folder was first used.
    pub(super) fn first_started_at(&self) -> Timestamp {
        self.memory.lock().first_started_at
    }

    pub(super) fn heard_until(&self) -> Option<Timestamp> {
        self.memory.lock().heard_until
    }

    pub(super) fn set_heard_until(&self, time: Timestamp) {
        self.memory.lock().heard_until = Some(time);
    }
}

fn bit(slot: u8) -> u32 {
    1 << (slot % JidClock::SLOTS)
}

async fn all(db: &Db) -> Result<Vec<Row>, DbError> {
    let select = "SELECT slot, id, seen_at, jid_floor FROM replicas";
    in_time(async { crate::db::read!(db, |pool| sqlx::query_as(select).fetch_all(pool).await) }).await
}

/// Writes the slot's row if it is free or `holder`'s, and tells whether it was.
async fn hold(db: &Db, slot: i32, holder: &str, id: &str, beat: i64, floor: Timestamp) -> Result<bool, DbError> {
    let upsert = "INSERT INTO replicas (slot, id, seen_at, jid_floor) VALUES ($1, $2, $3, $4)
                  ON CONFLICT (slot) DO UPDATE SET id = $2, seen_at = $3, jid_floor = $4 WHERE replicas.id = $5";
    in_time(async {
        write_to!(db, |pool| {
            let query = sqlx::query(upsert).bind(slot).bind(id).bind(beat).bind(floor.micros()).bind(holder);
            Ok(query.execute(pool).await?.rows_affected() == 1)
        })
    })
    .await
}

fn save(file: &Path, memory: &Memory) -> std::io::Result<()> {
    let draft = file.with_extension("new");
    let mut out = std::fs::File::create(&draft)?;
    out.write_all(&serde_json::to_vec(memory)?)?;
    out.sync_data()?;
    std::fs::rename(draft, file)
}
