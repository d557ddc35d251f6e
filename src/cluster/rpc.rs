//! Requests from one replica to another, and their replies, over the [relay](super::relay).
//!
//! A request is sent once, to one replica. It is encrypted, since it may hold a password or a Salt token. The asker
//! keeps polling whether it is still served, since a quick restart or a broken connection loses it in silence.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::{Semaphore, oneshot},
    time::Instant,
};

use super::{relay::Relay, replica::Replica};
use crate::{engine::EngineError, model::Timestamp, tasks::Tasks};

/// A replica that thaws must not act on what its caller has long given up on.
const STALE_AFTER: Duration = Duration::from_secs(10);
/// Above the longest that a master may take over a request, which is a wheel function's.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(150);
/// The id of a request whose reply does not matter.
const NO_REPLY: u64 = 0;
const SERVED_AT_ONCE: usize = 4096;
const CHECK_ALIVE_EVERY: Duration = Duration::from_millis(200);
const POLL_EVERY: Duration = Duration::from_secs(2);

/// Encrypts with the secret that all replicas share.
pub trait Cipher: Send + Sync {
    fn encrypt(&self, plain: &[u8]) -> String;
    fn decrypt(&self, text: &str) -> Option<Vec<u8>>;
}

/// What one replica can ask of another, and how that one answers.
pub trait Request: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// No other request has it.
    const NAME: &'static str;
    type Server: Send + Sync + 'static;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// `from` is the asker's slot, if that is another replica. The part that runs before the future is returned runs
    /// in the order in which requests and records arrived.
    fn answer(
        self,
        server: Arc<Self::Server>,
        from: Option<u8>,
    ) -> impl Future<Output = Result<Self::Reply, EngineError>> + Send + 'static;

    /// How long another replica may take over it.
    fn patience(&self) -> Duration {
        REQUEST_PATIENCE
    }
}

/// A reply as JSON.
type Reply = Result<Value, EngineError>;
/// Takes the asker's slot, and a request as JSON.
type Handler = Box<dyn Fn(u8, Value) -> BoxFuture<'static, Reply> + Send + Sync>;

#[derive(Serialize, Deserialize)]
enum Message {
    /// `beat` is the receiver's latest that the sender has seen, so its age needs only the receiver's clock.
    Request {
        id: u64,
        name: String,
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
    handlers: RwLock<HashMap<&'static str, Handler>>,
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

/// A reply that cannot be written or read says nothing of what was done.
fn unreadable(error: serde_json::Error) -> EngineError {
    EngineError::Unanswered(error.to_string())
}

impl Rpc {
    pub(super) fn new(replica: Arc<Replica>, relay: Relay, cipher: Arc<dyn Cipher>, tasks: Tasks) -> Self {
        Self {
            sender: Sender { relay, cipher },
            handlers: RwLock::default(),
            waiting: Mutex::default(),
            serving: Arc::default(),
            permits: Semaphore::new(SERVED_AT_ONCE).into(),
            replica,
            tasks,
        }
    }

    /// Answers the other replicas' requests of this type, for as long as the server lives.
    pub fn serve<R: Request>(&self, server: &Arc<R::Server>) {
        let server = Arc::downgrade(server);
        let handler = move |from, body| match (server.upgrade(), serde_json::from_value::<R>(body)) {
            (Some(server), Ok(request)) => {
                request.answer(server, Some(from)).map(|reply| serde_json::to_value(reply?).map_err(unreadable)).boxed()
            }
            (None, _) => refuse(EngineError::Unavailable("saltgate is stopping".into())),
            (_, Err(error)) => refuse(EngineError::BadCall(error.to_string())),
        };
        let earlier = self.handlers.write().insert(R::NAME, Box::new(handler));
        assert!(earlier.is_none(), "two requests are named {}", R::NAME);
    }

    fn request(&self, to: u8, name: &str, id: u64, body: Value) -> Result<(), EngineError> {
        let members = self.replica.members();
        let beat = members.iter().find(|member| member.slot == to).map(|member| member.beat).unwrap_or_default();
        let request = Message::Request { id, name: name.into(), beat, body };
        self.sender.send(to, &request).then_some(()).ok_or(EngineError::Busy)
    }

    /// Sends a request whose reply does not matter.
    pub fn tell<R: Request>(&self, to: u8, request: &R) {
        if let Ok(body) = serde_json::to_value(request) {
            let _ = self.request(to, R::NAME, NO_REPLY, body);
        }
    }

    /// Without a reply the error is `Unanswered`: the request may have been carried out.
    pub async fn ask<R: Request>(&self, to: u8, request: R) -> Result<R::Reply, EngineError> {
        let body = serde_json::to_value(&request).map_err(|error| EngineError::BadCall(error.to_string()))?;
        serde_json::from_value(self.exchange(to, R::NAME, body, request.patience()).await?).map_err(unreadable)
    }

    async fn exchange(&self, to: u8, name: &str, body: Value, patience: Duration) -> Reply {
        if !self.replica.reaches_database() {
            return Err(EngineError::Unavailable("it is reached through the database, which is away".into()));
        }
        let id = fastrand::u64(1..);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().insert(id, sender);
        scopeguard::defer! { self.waiting.lock().remove(&id); }
        self.request(to, name, id, body)?;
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
            Some(Message::Request { id, name, beat, body }) => {
                let permit = self.permits.clone().try_acquire_owned();
                let work = match self.handlers.read().get(&*name) {
                    _ if permit.is_err() => refuse(EngineError::Busy),
                    Some(handler) if Timestamp::now().since(beat) < STALE_AFTER => handler(from, body),
                    _ => refuse(EngineError::Unavailable("the request reached its saltgate too late".into())),
                };
                let sender = self.sender.clone();
                let serving = self.serving.clone();
                serving.lock().insert(id);
                self.tasks.spawn(async move {
                    let reply = work.await;
                    if id != NO_REPLY {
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

    /// Is answered after that many seconds.
    #[derive(Serialize, Deserialize)]
    struct Sleep(u64);

    impl Request for Sleep {
        const NAME: &'static str = "sleep";
        type Server = Rpc;
        type Reply = ();

        async fn answer(self, _: Arc<Rpc>, _: Option<u8>) -> Result<(), EngineError> {
            tokio::time::sleep(Duration::from_secs(self.0)).await;
            Ok(())
        }
    }

    async fn start(db: &Db, folder: &Path, tasks: &Tasks) -> Arc<Rpc> {
        let replica = Arc::new(Replica::join(db.clone(), folder, None, "m".to_owned().into()).await.unwrap());
        let relay = Relay::default();
        let rpc = Arc::new(Rpc::new(replica.clone(), relay.clone(), Arc::new(Plaintext), tasks.clone()));
        rpc.serve::<Sleep>(&rpc);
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
        let slow = asker.ask(slot, Sleep(5));
        let lost = asker.ask(slot, Sleep(3600));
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
