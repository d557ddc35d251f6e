//! Which replica is asked about a job.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::BoxFuture;

use super::{LiveJob, Tracker, requests};
use crate::{
    cluster::{Request, Route},
    engine::{Credential, EngineError},
    model::{Call, MasterAddress, MasterName},
    returner::Record,
};

impl Tracker {
    /// Sorts results' names by master, each with its minion's id.
    pub fn by_master(&self, live: &LiveJob, names: Vec<String>) -> BTreeMap<MasterName, BTreeMap<String, String>> {
        let job = live.job();
        let mut sorted = BTreeMap::<_, BTreeMap<_, _>>::new();
        let own = job.load.master.clone();
        for name in names {
            let (master, id) = job.place_of(&name).unwrap_or((&own, &name));
            sorted.entry(master.clone()).or_default().insert(id.to_owned(), name.clone());
        }
        sorted
    }

    pub fn ask<'a, R: Request<Server = Self>>(
        self: &'a Arc<Self>,
        master: &MasterAddress,
        request: R,
    ) -> BoxFuture<'a, Result<R::Reply, EngineError>> {
        self.masters.ask(self, master, request)
    }

    pub(super) fn ask_by<'a, R: Request<Server = Self>>(
        self: &'a Arc<Self>,
        route: Route,
        request: R,
    ) -> BoxFuture<'a, Result<R::Reply, EngineError>> {
        self.masters.ask_by(self, route, request)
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
        let request = requests::Publish { jid: live.jid.clone(), call: call.clone(), credential: credential.clone() };
        self.ask_by(route, request).await
    }
}
