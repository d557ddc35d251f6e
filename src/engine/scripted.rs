//! An engine that a test plays, for orders of events that a real master cannot be made to show.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};

use super::{Capabilities, Catalog, Credential, EngineError, Executor, Health, JobCache, Link, Started};
use crate::model::{Call, Client, Jid, Map, RawEvent, Target};

/// What the engine was asked, with the way to answer it.
#[derive(Debug)]
pub enum Request {
    Publish(Jid, Box<Call>, oneshot::Sender<Vec<String>>),
    Recall(Option<Vec<String>>, oneshot::Sender<Vec<RawEvent>>),
    IsRunning(oneshot::Sender<bool>),
    Kill(oneshot::Sender<()>),
}

pub struct ScriptedEngine {
    requests: mpsc::Sender<Request>,
    pub link: watch::Sender<Link>,
}

impl ScriptedEngine {
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Request>) {
        let (requests, script) = mpsc::channel(16);
        (Arc::new(Self { requests, link: watch::Sender::new(Link::Up) }), script)
    }

    /// A request that the test drops is one that the master left unanswered.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, EngineError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(request(reply)).await;
        answer.await.or_else(|_| unscripted())
    }
}

fn unscripted<T>() -> Result<T, EngineError> {
    Err(EngineError::Unanswered("it is not in the script".into()))
}

#[async_trait]
impl Executor for ScriptedEngine {
    async fn publish(&self, jid: &Jid, call: &Call, _: &Credential) -> Result<Vec<String>, EngineError> {
        self.ask(|reply| Request::Publish(jid.clone(), Box::new(call.clone()), reply)).await
    }

    async fn start(&self, _: &Call, _: &Credential) -> Result<Started, EngineError> {
        unscripted()
    }

    async fn is_running(&self, _: &Jid) -> Result<bool, EngineError> {
        self.ask(Request::IsRunning).await
    }

    async fn kill(&self, _: &Jid) -> Result<(), EngineError> {
        self.ask(Request::Kill).await
    }

    async fn fire(&self, _: RawEvent) -> Result<(), EngineError> {
        unscripted()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            timeout: Duration::from_millis(50),
            gather_job_timeout: Duration::from_millis(50),
            outlives_gateway: true,
            keeps_returns: true,
            ..Capabilities::IN_PROCESS
        }
    }
}

#[async_trait]
impl JobCache for ScriptedEngine {
    async fn recall(&self, _: &Jid, only: Option<Vec<String>>) -> Result<Vec<RawEvent>, EngineError> {
        self.ask(|reply| Request::Recall(only, reply)).await
    }
}

#[async_trait]
impl Catalog for ScriptedEngine {
    async fn offers(&self, _: Client, _: &str) -> Result<bool, EngineError> {
        unscripted()
    }

    async fn stray_keywords(&self, _: &str, _: &Map) -> Result<Vec<String>, EngineError> {
        unscripted()
    }
}

#[async_trait]
impl super::Inventory for ScriptedEngine {
    async fn resolve(&self, _: &Target) -> Result<BTreeSet<String>, EngineError> {
        unscripted()
    }

    async fn records(&self, _: Vec<String>) -> Result<Vec<Option<super::MinionRecord>>, EngineError> {
        unscripted()
    }
}

#[async_trait]
impl Health for ScriptedEngine {
    fn link(&self) -> watch::Receiver<Link> {
        self.link.subscribe()
    }

    async fn ping(&self) -> Result<(), EngineError> {
        unscripted()
    }
}
