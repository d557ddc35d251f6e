//! Carries records to the other replicas through Postgres's `NOTIFY`, so that each one's streams and watchers see all.
//!
//! A message is a JSON list of records, cut into notifications of the form `SLOT NUMBER MORE TEXT`. One statement
//! sends them all, so they arrive together and in order. A jump in a sender's numbers shows a loss.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use sqlx::{
    PgPool,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{Jobs, intake::seal};
use crate::{
    bus::Via,
    db::{Db, DbError, in_time},
    model::{Event, Job, RawEvent, Timestamp},
    returner::Record,
};

const CHANNEL: &str = "saltgate";
/// Postgres takes less than 8000 bytes in a notification.
const PIECE: usize = 7_900;
/// Beyond this, records are dropped, and the other replicas tell their streams of a gap.
const QUEUE_BYTES: usize = 64 << 20;
const MESSAGE_BYTES: usize = 1 << 20;
/// Each replica sends at least this often, so a listener that hears nothing, not even itself, is cut off.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Queue {
    records: std::collections::VecDeque<(Record, usize)>,
    bytes: usize,
    lost: bool,
}

#[derive(Default)]
pub struct Relay {
    queue: Mutex<Queue>,
    filled: Notify,
    busy: watch::Sender<bool>,
}

impl Relay {
    pub fn push(&self, records: &[Record]) {
        let mut queue = self.queue.lock();
        if queue.bytes > QUEUE_BYTES {
            queue.lost = true;
            return;
        }
        for record in records {
            let weight = record.weight();
            queue.bytes += weight;
            queue.records.push_back((record.clone(), weight));
        }
        self.busy.send_replace(true);
        self.filled.notify_one();
    }

    /// Waits until all that was pushed has been sent, or given up.
    pub async fn sent(&self) {
        let _ = self.busy.subscribe().wait_for(|busy| !busy).await;
    }

    async fn send_all(&self, pool: PgPool, slot: u8) {
        let mut number = 0_u64;
        loop {
            let (mut message, mut bytes) = (Vec::new(), 0);
            {
                let mut queue = self.queue.lock();
                while bytes < MESSAGE_BYTES
                    && let Some((record, weight)) = queue.records.pop_front()
                {
                    message.push(record);
                    bytes += weight;
                }
                queue.bytes -= bytes;
                number += u64::from(std::mem::take(&mut queue.lost));
            }
            let pieces = pieces(slot, number, &serde_json::to_string(&message).unwrap_or_default());
            let notify =
                sqlx::query("SELECT pg_notify($1, piece) FROM unnest($2::text[]) AS piece").bind(CHANNEL).bind(pieces);
            let failed = in_time(notify.execute(&pool)).await.is_err();
            number += u64::from(!failed || !message.is_empty() || number == 0);
            let is_idle = {
                let queue = self.queue.lock();
                self.busy.send_replace(!queue.records.is_empty());
                queue.records.is_empty()
            };
            if is_idle {
                let _ = timeout(IDLE, self.filled.notified()).await;
            }
        }
    }
}

fn pieces(slot: u8, number: u64, mut text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE));
        // MORE counts down, since Postgres drops a notification that equals an earlier one of its transaction.
        pieces.push(format!("{slot} {number} {} {piece}", text.len()));
    }
    pieces
}

async fn listen(pool: &PgPool) -> Result<PgListener, DbError> {
    // A listener that is dropped waits for an answer, so one that went silent would keep its place in a shared pool.
    let own = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    let own = own.connect_lazy_with((*pool.connect_options()).clone());
    in_time(async {
        let mut listener = PgListener::connect_with(&own).await?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).await?;
        Ok(listener)
    })
    .await
}

impl Jobs {
    pub(super) async fn start_relay(&self) {
        let Db::Postgres(pool) = self.db.clone() else { return };
        let listener = listen(&pool).await.ok();
        self.background(|jobs| jobs.hear_all(pool.clone(), listener));
        self.background(|jobs| async move { jobs.relay.send_all(pool, jobs.replica.slot()).await });
        if self.replica.has_peers() {
            // They relay to this replica from when they hear its first message.
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn hear_all(self, pool: PgPool, mut listener: Option<PgListener>) {
        let mut next_numbers = HashMap::<u8, u64>::new();
        loop {
            let mut text = String::new();
            while let Some(open) = &mut listener
                && let Ok(Ok(Some(notification))) = timeout(3 * IDLE, open.try_recv()).await
            {
                let mut fields = notification.payload().splitn(4, ' ');
                let mut number = || fields.next()?.parse::<u64>().ok();
                let (Some(slot), Some(number), Some(more)) =
                    (number().and_then(|slot| u8::try_from(slot).ok()), number(), number())
                else {
                    continue;
                };
                if slot == self.replica.slot() {
                    continue;
                }
                text.push_str(fields.next().unwrap_or_default());
                if more > 0 {
                    continue;
                }
                self.replica.heard_from(slot);
                let is_in_turn = next_numbers.insert(slot, number + 1).is_none_or(|next| number <= next);
                let records = serde_json::from_str::<Vec<Record>>(&std::mem::take(&mut text));
                if !is_in_turn || records.is_err() {
                    let now = Timestamp::now();
                    let gap = RawEvent::new(
                        Event::GAP,
                        json!({"reason": "events of another replica were lost on their way here"}),
                    );
                    self.bus.publish(seal(gap.stamped(now), now, None, None), Via::ThisReplica);
                }
                records.into_iter().flatten().for_each(|record| self.take_relayed(record));
            }
            drop(listener.take());
            sleep(IDLE / 8).await;
            listener = listen(&pool).await.ok();
        }
    }

    /// The sender stores it.
    fn take_relayed(&self, record: Record) {
        let jid = match &record {
            Record::Event(event) => {
                self.bus.publish(event.clone(), Via::AnotherReplica);
                return;
            }
            Record::Load(load) => {
                self.mirror(Job::new(Arc::clone(load)));
                return self.claimed.notify_one();
            }
            Record::Return(answer) => &answer.jid,
            Record::Minions { jid, .. } | Record::End { jid, .. } => jid,
        };
        if let Some(live) = self.table.get(jid) {
            live.update(|state| {
                if state.apply(&record) && matches!(record, Record::Return(_)) {
                    self.end_if_complete(state);
                }
            });
        }
    }
}
