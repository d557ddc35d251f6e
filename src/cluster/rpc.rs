//! Requests from one replica to another, and their replies, over the [relay](super::relay).
//!
//! A request is sent once, to one replica. It is encrypted, since it may hold a password or a Salt token. The asker
//! keeps polling whether it is still served, since a quick restart or a broken connection loses it in silence.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::{Semaphore, oneshot},
    time::Instant,
};

use super::{Relay, Replica};
use crate::{engine::EngineError, model::Timestamp, tasks::Tasks};

/// A replica that thaws must not act on what its caller has long given up on.
const STALE_AFTER: Duration = Duration::from_secs(10);
const SERVED_AT_ONCE: usize = 4096;
const CHECK_ALIVE_EVERY: Duration = Duration::from_millis(200);
const POLL_EVERY: Duration = Duration::from_secs(2);

/// Encrypts with the secret that all replicas share.
pub trait Cipher: Send + Sync {
    fn encrypt(&self, plain: &[u8]) -> String;
    fn decrypt(&self, text: &str) -> Option<Vec<u8>>;
}

/// Who answers a request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Service {
    Auth,
    Jobs,
}

pub type Reply = Result<Value, EngineError>;
/// Takes the caller's slot and the request. What it does before it gives its future keeps the relay's order.
type Handler = Box<dyn Fn(u8, Value) -> BoxFuture<'static, Reply> + Send + Sync>;

#[derive(Serialize, Deserialize)]
enum Message {
    /// `beat` is the receiver's latest that the sender has seen, so its age needs only the receiver's clock.
    Request {
        id: u64,
        service: Service,
        beat: Timestamp,
        body: Value,
    },
    Reply {
        id: u64,
        reply: Reply,
    },
    /// It is answered only if the request is not being served. A true reply has then gone out first.
    Poll {
        id: u64,
    },
}

pub struct Rpc {
    sender: Sender,
    handlers: [OnceLock<Handler>; 2],
    waiting: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    /// The ids of the requests that are being served.
    serving: Arc<Mutex<HashSet<u64>>>,
    permits: Arc<Semaphore>,
    replica: Arc<Replica>,
    tasks: Tasks,
}

#[derive(Clone)]
struct Sender {
    relay: Relay,
    cipher: Arc<dyn Cipher>,
}

impl Sender {
    fn send(&self, to: u8, message: &Message) -> bool {
        serde_json::to_vec(message).is_ok_and(|json| self.relay.send_to(to, self.cipher.encrypt(&json)))
    }
}

pub fn reply<T: Serialize>(value: T) -> Reply {
    serde_json::to_value(value).map_err(|error| EngineError::Unanswered(error.to_string()))
}

/// A reply that cannot be read says nothing of what was done.
pub fn read_reply<T: DeserializeOwned>(reply: Reply) -> Result<T, EngineError> {
    serde_json::from_value(reply?).map_err(|error| EngineError::Unanswered(error.to_string()))
}

impl Rpc {
    pub(super) fn new(replica: Arc<Replica>, relay: Relay, cipher: Arc<dyn Cipher>, tasks: Tasks) -> Self {
        let (handlers, waiting, serving) = Default::default();
        let permits = Semaphore::new(SERVED_AT_ONCE).into();
        Self { sender: Sender { relay, cipher }, handlers, waiting, serving, permits, replica, tasks }
    }

    pub fn serve<R: DeserializeOwned>(
        &self,
        service: Service,
        handler: impl Fn(u8, R) -> BoxFuture<'static, Reply> + Send + Sync + 'static,
    ) {
        let _ = self.handlers[service as usize].set(Box::new(move |from, body| match serde_json::from_value(body) {
            Ok(request) => handler(from, request),
            Err(_) => refuse(EngineError::Unavailable("its saltgate is too old for this request".into())),
        }));
    }

    fn request(&self, to: u8, service: Service, id: u64, request: &impl Serialize) -> Result<(), EngineError> {
        let members = self.replica.members();
        let beat = members.iter().find(|member| member.slot == to).map(|member| member.beat).unwrap_or_default();
        let body = serde_json::to_value(request).map_err(|error| EngineError::BadCall(error.to_string()))?;
        self.sender.send(to, &Message::Request { id, service, beat, body }).then_some(()).ok_or(EngineError::Busy)
    }

    /// Sends a request whose reply does not matter.
    pub fn tell(&self, to: u8, service: Service, request: &impl Serialize) {
        let _ = self.request(to, service, 0, request);
    }

    /// Without a reply the error is `Unanswered`: the request may have been carried out.
    pub async fn ask(&self, to: u8, service: Service, request: &impl Serialize, patience: Duration) -> Reply {
        if !self.replica.reaches_database() {
            return Err(EngineError::Unavailable("it is reached through the database, which is away".into()));
        }
        let id = fastrand::u64(1..);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().insert(id, sender);
        scopeguard::defer! { self.waiting.lock().remove(&id); }
        self.request(to, service, id, request)?;
        let gone = async {
            let mut polled = Instant::now();
            while self.replica.is_peer(to) {
                tokio::time::sleep(CHECK_ALIVE_EVERY).await;
                if polled.elapsed() > POLL_EVERY {
                    polled = Instant::now();
                    self.sender.send(to, &Message::Poll { id });
                }
            }
        };
        tokio::select! {
            biased;
            Ok(reply) = reply => reply,
            _ = tokio::time::timeout(patience, gone) => Err(no_reply()),
        }
    }

    pub fn receive(&self, from: u8, text: &str) {
        let message = self.sender.cipher.decrypt(text).and_then(|json| serde_json::from_slice(&json).ok());
        match message {
            None => tracing::warn!(from, "cannot read a message of another replica"),
            Some(Message::Reply { id, reply }) => {
                drop(self.waiting.lock().remove(&id).map(|sender| sender.send(reply)))
            }
            Some(Message::Poll { id }) if self.serving.lock().contains(&id) => {}
            Some(Message::Poll { id }) => _ = self.sender.send(from, &Message::Reply { id, reply: Err(no_reply()) }),
            Some(Message::Request { id, service, beat, body }) => {
                let permit = self.permits.clone().try_acquire_owned();
                let work = match self.handlers[service as usize].get() {
                    _ if permit.is_err() => refuse(EngineError::Busy),
                    Some(handler) if Timestamp::now().since(beat) < STALE_AFTER => handler(from, body),
                    _ => refuse(EngineError::Unavailable("the request reached its saltgate too late".into())),
                };
                let sender = self.sender.clone();
                let serving = self.serving.clone();
                serving.lock().insert(id);
                self.tasks.spawn(async move {
                    let reply = work.await;
                    if id != 0 {
                        sender.send(from, &Message::Reply { id, reply });
                    }
                    serving.lock().remove(&id);
                    drop(permit);
                });
            }
        }
    }
}

fn no_reply() -> EngineError {
    EngineError::Unanswered("the saltgate beside it gave no reply".into())
}

fn refuse(error: EngineError) -> BoxFuture<'static, Reply> {
    std::future::ready(Err(error)).boxed()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{
        cluster::{Profile, Relayed},
        db::Db,
        engine::Capabilities,
        services::Postgres,
    };

    struct Plaintext;

    impl Cipher for Plaintext {
        fn encrypt(&self, plain: &[u8]) -> String {
            String::from_utf8_lossy(plain).into()
        }

        fn decrypt(&self, text: &str) -> Option<Vec<u8>> {
            Some(text.into())
        }
    }

    /// A replica that answers each request after as many seconds as it asks for.
    async fn start(db: &Db, folder: &Path, tasks: &Tasks) -> Arc<Rpc> {
        let replica = Arc::new(Replica::join(db.clone(), folder, None, "m".to_owned().into()).await.unwrap());
        let relay = Relay::default();
        let rpc = Arc::new(Rpc::new(replica.clone(), relay.clone(), Arc::new(Plaintext), tasks.clone()));
        rpc.serve(Service::Jobs, |_, seconds| tokio::time::sleep(Duration::from_secs(seconds)).map(reply).boxed());
        let receiver = rpc.clone();
        let take = move |relayed| {
            if let Relayed::Direct(from, text) = relayed {
                receiver.receive(from, &text);
            }
        };
        relay.start(&replica, take, tasks).await;
        rpc
    }

    #[tokio::test]
    async fn a_slow_request_is_waited_for_and_one_that_a_quick_restart_has_lost_is_not() {
        let db = Db::open(Some(&Postgres::shared().fresh_database()), Path::new("")).await.unwrap();
        let [here, there] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [own, first, second] = <[Tasks; 3]>::default();
        let other = start(&db, there.path(), &first).await;
        // Without beats of its own, the asker never takes the other for dead.
        let asker = start(&db, here.path(), &own).await;
        other.replica.set_profile(&Profile::new(None, Capabilities::IN_PROCESS));
        other.replica.beat().await.unwrap();
        asker.replica.beat().await.unwrap();
        let slot = other.replica.slot();
        let hour = Duration::from_secs(3600);
        let slow = asker.ask(slot, Service::Jobs, &5, hour);
        let lost = asker.ask(slot, Service::Jobs, &3600, hour);
        let restart = async {
            slow.await.unwrap();
            first.stop(hour).await;
            start(&db, there.path(), &second).await
        };
        let both = tokio::time::timeout(Duration::from_secs(60), async { tokio::join!(lost, restart) });
        let (lost, _restarted) = both.await.expect("the lost request is still waited for");
        assert!(matches!(lost, Err(EngineError::Unanswered(_))), "{lost:?}");
    }
}
