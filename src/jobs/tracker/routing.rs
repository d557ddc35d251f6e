//! What only a replica beside a job's master can do, and how any other replica has it done.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{LiveJob, Tracker, discovery, kill, start};
use crate::{
    cluster::{
        Route, Service,
        rpc::{Reply, read_reply, reply},
    },
    engine::{Credential, EngineError, Link},
    model::{Call, Jid, Json, Load, MasterAddress, MasterName, RawEvent, Target},
    returner::{Record, loaded},
};

/// Above the longest that a master may take over a request, which is a wheel function's.
const PATIENCE: Duration = Duration::from_secs(150);
const PING_WITHIN: Duration = Duration::from_secs(3);
const VERSION_WITHIN: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Gives the minions.
    Publish {
        jid: Jid,
        call: Box<Call>,
        credential: Credential,
    },
    /// Starts a runner or a wheel function, which the replica there then drives. Gives the jid.
    Start {
        load: Arc<Load>,
        call: Box<Call>,
        credential: Credential,
    },
    /// Gives [`discovery::Pinged`].
    Ping {
        target: Target,
        patience: Duration,
    },
    /// Gives [`discovery::Found`].
    Discover {
        jid: Jid,
        target: Target,
        ago: Duration,
    },
    /// Gives [`Unfinished`].
    FindJob {
        jid: Jid,
        minions: Vec<String>,
        patience: Duration,
    },
    /// Gives, by minion, whether the job waits in its queue.
    FindQueued {
        jid: Jid,
        minions: Vec<String>,
    },
    /// Gives the answers by minion.
    Ask {
        target: Target,
        fun: String,
        arg: Option<String>,
        /// The master's `timeout` by default.
        patience: Option<Duration>,
    },
    /// Takes in what the job cache has of a job.
    Recall(Jid),
    IsRunning(Jid),
    Kill(Jid),
    /// To the replica that drives the job.
    Cancel(Jid),
    /// Gives the ids.
    Resolve(Target),
    /// Gives the target with the master's nodegroups written out.
    Expand(Target),
    /// Gives [`Survey`].
    Survey(Target),
    /// Gives [`Description`].
    Describe,
    Fire(RawEvent),
    /// To the replica that took the call: a return as it was before redaction.
    Private {
        jid: Jid,
        minion: String,
        value: Json,
    },
}

impl Request {
    fn patience(&self) -> Duration {
        match self {
            Self::Ping { patience, .. } | Self::Ask { patience: Some(patience), .. } => {
                PATIENCE.saturating_add(*patience)
            }
            // It may ask three times.
            Self::FindJob { patience, .. } => PATIENCE.saturating_add(patience.saturating_mul(3)),
            _ => PATIENCE,
        }
    }
}

/// Of the minions that were asked about a job and have no return, those that do not run it.
#[derive(Default, Serialize, Deserialize)]
pub struct Unfinished {
    pub gone: Vec<String>,
    /// Those among them that said so.
    pub idle: Vec<String>,
}

/// The minions that a target means, each with a digest of its key.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub keys: BTreeMap<String, Option<String>>,
    /// The master's records cannot tell, so these are all its minions.
    pub is_all: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub salt_version: Option<String>,
}

impl Tracker {
    /// Where a job's process or its minions are. Of a call to several masters, ask the job about each result.
    pub fn address_of(&self, load: &Load) -> MasterAddress {
        // The first release noted only the replica.
        let name = load.master.clone().or_else(|| self.masters.master_at(load.replica?));
        MasterAddress { name: name.unwrap_or_else(|| self.masters.own().clone()), peer: load.peer.clone() }
    }

    /// Sorts results' names by master, each with its minion's id.
    pub fn by_master(&self, live: &LiveJob, names: Vec<String>) -> BTreeMap<MasterName, BTreeMap<String, String>> {
        let job = live.job();
        let mut sorted = BTreeMap::<_, BTreeMap<_, _>>::new();
        let own = self.address_of(&job.load).name;
        for name in names {
            let (master, id) = job.place_of(&name).unwrap_or((&own, &name));
            sorted.entry(master.clone()).or_default().insert(id.to_owned(), name.clone());
        }
        sorted
    }

    pub async fn ask<T: DeserializeOwned>(
        self: &Arc<Self>,
        master: &MasterAddress,
        request: Request,
    ) -> Result<T, EngineError> {
        self.ask_by(self.masters.route(master)?, request).await
    }

    pub(super) async fn ask_by<T: DeserializeOwned>(
        self: &Arc<Self>,
        route: Route,
        request: Request,
    ) -> Result<T, EngineError> {
        read_reply(match route {
            Route::Here => self.clone().answer(None, request).await,
            Route::Via(slot) => self.masters.rpc.ask(slot, Service::Jobs, &request, request.patience()).await,
        })
    }

    /// Sends a job that is in the table.
    pub async fn publish(
        self: &Arc<Self>,
        live: &Arc<LiveJob>,
        master: &MasterAddress,
        call: &Call,
        credential: &Credential,
    ) -> Result<Vec<String>, EngineError> {
        let route = self.masters.route(master)?;
        if route == Route::Here {
            return self.engine.publish(&live.jid, call, credential).await;
        }
        live.lock().stores_relayed = true;
        // The replica there must know whose job this is before it hears of it.
        self.masters.relay.push(&[Record::Load(live.load())]);
        let request =
            Request::Publish { jid: live.jid.clone(), call: Box::new(call.clone()), credential: credential.clone() };
        Box::pin(self.ask_by(route, request)).await
    }

    pub(super) fn serve_other_replicas(self: &Arc<Self>) {
        let tracker = Arc::downgrade(self);
        self.masters.rpc.serve(Service::Jobs, move |from, request| match (tracker.upgrade(), request) {
            // At once, since the return that ends the job is right behind it.
            (Some(tracker), Request::Private { jid, minion, value }) => {
                tracker
                    .table
                    .get(&jid)
                    .into_iter()
                    .for_each(|live| live.lock().private.push((minion.clone(), value.clone())));
                std::future::ready(reply(())).boxed()
            }
            (Some(tracker), request) => tracker.answer(Some(from), request),
            (None, _) => std::future::ready(Err(EngineError::Unavailable("saltgate is stopping".into()))).boxed(),
        });
    }

    fn answer(self: Arc<Self>, from: Option<u8>, request: Request) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let engine = &self.engine;
            match request {
                Request::Publish { jid, call, credential } => {
                    let live = self.known(&jid).await?;
                    self.journal.recorder.check().map_err(unavailable)?;
                    live.lock().caller = from;
                    let outcome = engine.publish(&jid, &call, &credential).await;
                    // The replica that took the call may die before it has stored the job.
                    if matches!(outcome, Ok(_) | Err(EngineError::Unanswered(_))) {
                        self.journal.recorder.push([Record::Load(live.load())]);
                    }
                    reply(outcome?)
                }
                Request::Start { load, call, credential } => {
                    self.journal.recorder.check().map_err(unavailable)?;
                    reply(start::for_another_replica(&self, &load, &call, &credential, from).await?)
                }
                Request::Ping { target, patience } => reply(discovery::ping(&self, target, patience).await?),
                Request::Discover { jid, target, ago } => reply(discovery::discover(&self, &jid, &target, ago).await?),
                Request::FindJob { jid, minions, patience } => {
                    let live = self.known(&jid).await?;
                    let unfinished = super::supervisor::find_job(&self, &live, minions.clone(), patience).await?;
                    // The driver would not ask about a minion whose return had reached it.
                    if from.is_some() {
                        let job = live.job();
                        let returns =
                            minions.iter().filter_map(|id| job.returns().get(&job.name_of(id, self.masters.own())));
                        let mut returns = Box::pin(loaded(self.journal.store.clone(), returns.cloned().collect()));
                        while let Some(answer) = returns.try_next().await.map_err(unavailable)? {
                            self.masters.relay.push(&[Record::Return(answer)]);
                        }
                    }
                    reply(unfinished)
                }
                Request::FindQueued { jid, minions } => {
                    let patience = engine.capabilities().gather_job_timeout;
                    reply(super::supervisor::find_queued(&self, &jid, minions, patience).await?)
                }
                Request::Ask { target, fun, arg, patience } => {
                    let question = Call::local(target, fun, arg.into_iter().map(Into::into).collect());
                    reply(self.probes.ask(question, patience.unwrap_or(engine.capabilities().timeout)).await?.by_minion)
                }
                Request::Recall(jid) => reply(self.recall(&jid).await?),
                Request::IsRunning(jid) => reply(engine.is_running(&jid).await?),
                Request::Kill(jid) => reply(engine.kill(&jid).await?),
                Request::Cancel(jid) => {
                    let live = self.known(&jid).await?;
                    kill::stop_from_here(&self, &live).await?;
                    reply(self.stored(&live).await.map_err(unavailable)?)
                }
                Request::Resolve(target) => reply::<BTreeSet<_>>(engine.resolve(&target).await?),
                Request::Expand(target) => reply(engine.expand(&target)?),
                Request::Survey(target) => reply(match engine.keys(&target).await {
                    Err(EngineError::Unresolvable(_)) => Survey {
                        keys: engine.keys(&Target::new("*", Default::default())).await.unwrap_or_default(),
                        is_all: true,
                    },
                    keys => Survey { keys: keys?, is_all: false },
                }),
                Request::Describe => {
                    if let Link::Down(why) = engine.link().borrow().clone() {
                        return Err(EngineError::Unavailable(why));
                    }
                    let pinged = tokio::time::timeout(PING_WITHIN, engine.ping()).await;
                    pinged.map_err(|_| unavailable("it does not answer"))??;
                    reply(Description {
                        salt_version: tokio::time::timeout(VERSION_WITHIN, engine.version()).await.ok().flatten(),
                    })
                }
                Request::Fire(event) => reply(self.fire(event).await?),
                Request::Private { .. } => reply(()),
            }
        })
    }

    async fn known(self: &Arc<Self>, jid: &Jid) -> Result<Arc<LiveJob>, EngineError> {
        self.find(jid).await.map_err(unavailable)?.ok_or_else(|| unavailable("its saltgate has not heard of the job"))
    }
}

fn unavailable(why: impl ToString) -> EngineError {
    EngineError::Unavailable(why.to_string())
}
