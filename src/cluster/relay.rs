//! Carries records to the other replicas through Postgres's `NOTIFY`, so that each one's streams and watchers see all.
//!
//! A message is a JSON list of records, cut into notifications of the form `SLOT NUMBER MORE TEXT`. One statement
//! sends them all, so they arrive together and in order. A jump in a sender's numbers shows a loss.
//!
//! What is for one replica alone has the form `to RECEIVER SLOT MORE TEXT`.
//!
//! The same connection hears of changes to the database's [topics](Topic).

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

use super::replica::Replica;
use crate::{
    db::{DbError, Pools, TOPICS_CHANNEL, Topic, acquire, in_time, open_beside},
    model::{Event, RawEvent, Timestamp},
    returner::Record,
    tasks::Tasks,
};

const CHANNEL: &str = "saltgate";
/// Postgres takes less than 8000 bytes in a notification.
const PIECE: usize = 7_900;
/// Beyond this, records are dropped, and the other replicas tell their streams of a gap.
const QUEUE_BYTES: usize = 64 << 20;
const MESSAGE_BYTES: usize = 1 << 20;
/// Each replica sends at least this often, so a listener that hears nothing, not even itself, is cut off.
const IDLE: Duration = Duration::from_secs(2);

pub enum Relayed {
    Record(Record),
    /// For one replica alone. The slot is the other end's.
    Direct(u8, String),
}

#[derive(Default)]
struct Queue {
    records: std::collections::VecDeque<(Relayed, usize)>,
    bytes: usize,
    lost: bool,
}

#[derive(Clone, Default)]
pub struct Relay {
    queue: Arc<Mutex<Queue>>,
    filled: Arc<Notify>,
    busy: watch::Sender<bool>,
}

impl Relay {
    /// `take` gets the other replicas' records, and a gap event where some were lost. SQLite has no other replicas.
    pub async fn start(&self, replica: &Arc<Replica>, take: impl Fn(Relayed) + Send + 'static, tasks: &Tasks) {
        let Pools::Postgres(pool) = replica.db.pools() else { return };
        tasks.spawn(hear_all(replica.clone(), pool.clone(), listen(pool).await.ok(), take));
        tasks.spawn(self.clone().send_all(pool.clone(), replica.slot()));
        if replica.has_peers() {
            // They relay to this replica from when they hear its first message.
            sleep(Duration::from_millis(200)).await;
        }
    }

    pub fn push(&self, records: &[Record]) {
        let mut queue = self.queue.lock();
        if queue.bytes > QUEUE_BYTES {
            queue.lost = true;
            return;
        }
        for record in records {
            let weight = record.weight();
            queue.bytes += weight;
            queue.records.push_back((Relayed::Record(record.clone()), weight));
        }
        self.busy.send_replace(true);
        self.filled.notify_one();
    }

    /// Has the next message show that records before it were not sent.
    pub fn note_loss(&self) {
        self.queue.lock().lost = true;
    }

    /// It arrives after all that was pushed before. Tells whether there was room.
    pub(super) fn send_to(&self, slot: u8, text: String) -> bool {
        let mut queue = self.queue.lock();
        let weight = text.len();
        if queue.bytes > QUEUE_BYTES {
            return false;
        }
        queue.bytes += weight;
        queue.records.push_back((Relayed::Direct(slot, text), weight));
        self.busy.send_replace(true);
        self.filled.notify_one();
        true
    }

    /// Waits until all that was pushed has been sent, or given up.
    pub async fn sent(&self) {
        let _ = self.busy.subscribe().wait_for(|busy| !busy).await;
    }

    async fn send_all(self, pool: PgPool, slot: u8) {
        let mut number = 0_u64;
        loop {
            let mut message = Vec::new();
            let mut direct = Vec::new();
            let mut bytes = 0;
            {
                let mut queue = self.queue.lock();
                // Records go out first, so one that follows a direct message waits for the next round.
                while bytes < MESSAGE_BYTES
                    && let Some((next, weight)) =
                        queue.records.pop_front_if(|(next, _)| direct.is_empty() || matches!(next, Relayed::Direct(..)))
                {
                    match next {
                        Relayed::Record(record) => message.push(record),
                        Relayed::Direct(to, text) => direct.extend(pieces(&format!("to {to} {slot}"), &text)),
                    }
                    bytes += weight;
                }
                queue.bytes -= bytes;
                number += u64::from(std::mem::take(&mut queue.lost));
            }
            let mut pieces = pieces(&format!("{slot} {number}"), &serde_json::to_string(&message).unwrap_or_default());
            pieces.append(&mut direct);
            let notify =
                sqlx::query("SELECT pg_notify($1, piece) FROM unnest($2::text[]) AS piece").bind(CHANNEL).bind(pieces);
            let failed = in_time(async { notify.execute(&mut *acquire(&pool).await?).await }).await.is_err();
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

fn pieces(head: &str, mut text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE));
        // MORE counts down, since Postgres drops a notification that equals an earlier one of its transaction.
        pieces.push(format!("{head} {} {piece}", text.len()));
    }
    pieces
}

async fn listen(pool: &PgPool) -> Result<PgListener, DbError> {
    // A listener that is dropped waits for an answer, so one that went silent would keep its place in a shared pool.
    let own = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    let own = own.connect_lazy_with((*pool.connect_options()).clone());
    let opening = async {
        let mut listener = PgListener::connect_with(&own).await?;
        listener.eager_reconnect(false);
        listener.listen_all([CHANNEL, TOPICS_CHANNEL]).await?;
        Ok(listener)
    };
    in_time(open_beside(pool, opening)).await
}

async fn hear_all(replica: Arc<Replica>, pool: PgPool, mut listener: Option<PgListener>, take: impl Fn(Relayed)) {
    let mut next_numbers = HashMap::<u8, u64>::new();
    loop {
        let mut text = String::new();
        while let Some(open) = &mut listener
            && let Ok(Ok(Some(notification))) = timeout(3 * IDLE, open.try_recv()).await
        {
            if notification.channel() == TOPICS_CHANNEL {
                Topic::named(notification.payload()).into_iter().for_each(|topic| replica.db.wake(topic));
                continue;
            }
            let direct = notification.payload().strip_prefix("to ");
            let mut fields = direct.unwrap_or(notification.payload()).splitn(4, ' ');
            let mut number = || fields.next()?.parse::<u64>().ok();
            let (Some(slot), Some(number), Some(more)) =
                (number().and_then(|slot| u8::try_from(slot).ok()), number(), number())
            else {
                continue;
            };
            // A direct message begins with its receiver, and any other with its sender.
            if (slot == replica.slot()) != direct.is_some() {
                continue;
            }
            text.push_str(fields.next().unwrap_or_default());
            if more > 0 {
                continue;
            }
            if direct.is_some() {
                take(Relayed::Direct(number as u8, std::mem::take(&mut text)));
                continue;
            }
            replica.heard_from(slot);
            let expected = next_numbers.insert(slot, number + 1);
            let is_in_turn = expected.is_none_or(|next| number <= next);
            if expected.is_some() && number == 0 {
                // It has restarted, and may have stored more than it relayed.
                replica.missed().send_replace(());
            }
            let records = serde_json::from_str::<Vec<Record>>(&std::mem::take(&mut text));
            if !is_in_turn || records.is_err() {
                let now = Timestamp::now();
                let gap = RawEvent::new(
                    Event::GAP,
                    json!({"reason": "events of another replica were lost on their way here"}),
                );
                let gap = Event::from_raw(gap.stamped(now), now, None, None, replica.master().clone());
                take(Relayed::Record(Record::Event(Arc::new(gap))));
            }
            records.into_iter().flatten().map(Relayed::Record).for_each(&take);
        }
        drop(listener.take());
        sleep(IDLE / 8).await;
        listener = listen(&pool).await.ok();
        if listener.is_some() {
            // Any of them may have changed while nobody listened.
            Topic::ALL.into_iter().for_each(|topic| replica.db.wake(topic));
        }
    }
}
