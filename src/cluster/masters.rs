//! The masters that replicas stand beside, and which replica to ask about each.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::watch;

use super::{
    profile::Profile,
    relay::Relay,
    replica::Replica,
    rpc::{Cipher, Request, Rpc},
    work::Supervisor,
};
use crate::{
    db::{DbError, sql},
    engine::{Capabilities, EngineError, Link},
    model::{MasterAddress, MasterChoice, MasterName},
    tasks::Tasks,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Here,
    /// Through the replica in this slot.
    Via(u8),
}

pub struct Masters {
    pub replica: Arc<Replica>,
    pub relay: Relay,
    pub rpc: Rpc,
    pub work: Arc<Supervisor>,
    own: Arc<Profile>,
}

impl Masters {
    /// Tells the other replicas of this one's master, and from then on whether it is up.
    pub async fn start(
        replica: Arc<Replica>,
        profile: Profile,
        mut link: watch::Receiver<Link>,
        cipher: Arc<dyn Cipher>,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, DbError> {
        replica.set_profile(&profile);
        replica.beat().await?;
        let relay = Relay::default();
        let rpc = Rpc::new(replica.clone(), relay.clone(), cipher, tasks.clone());
        let work = Supervisor::start(replica.clone(), tasks);
        let masters = Arc::new(Self { replica: replica.clone(), relay, rpc, work, own: Arc::new(profile.clone()) });
        tasks.spawn(async move {
            loop {
                let is_up = *link.borrow_and_update() == Link::Up;
                replica.set_profile(&Profile { is_up, ..profile.clone() });
                if link.changed().await.is_err() {
                    return;
                }
            }
        });
        Ok(masters)
    }

    /// One replica, beside the master `m`.
    #[cfg(test)]
    pub async fn alone(
        db: crate::db::Db,
        folder: &std::path::Path,
        engine: &dyn crate::engine::JobEngine,
        cipher: Arc<dyn Cipher>,
    ) -> Arc<Self> {
        let replica = Replica::join(db, folder, None, "m".to_owned().into()).await.unwrap();
        Self::start(replica.into(), Profile::new(None, engine.capabilities()), engine.link(), cipher, &Tasks::default())
            .await
            .unwrap()
    }

    /// The master that this replica stands beside.
    pub fn own(&self) -> &MasterName {
        self.replica.master()
    }

    pub fn own_address(&self) -> MasterAddress {
        MasterAddress { name: self.own().clone(), peer: self.own.peer.clone() }
    }

    /// Every master that has a replica, running or not.
    pub fn names(&self) -> BTreeSet<MasterName> {
        self.replica.members().iter().map(|member| member.master.clone()).chain([self.own().clone()]).collect()
    }

    /// Learns of a master whose replica has started since the last beat, if the choice may mean one.
    pub async fn catch_up(&self, choice: Option<&MasterChoice>) {
        let may_be_new = |name: &MasterName| self.profile(name).is_none();
        let is_open = match choice {
            None => false,
            Some(MasterChoice::One(name)) => may_be_new(name),
            Some(MasterChoice::List(names)) => names.iter().any(may_be_new),
        };
        // While the database is away no replica can start, and the next beat logs that.
        if is_open && self.replica.reaches_database() {
            let _ = self.replica.look_around().await;
        }
    }

    /// As the replica that was heard last gave it.
    pub fn profile(&self, name: &MasterName) -> Option<Arc<Profile>> {
        if name == self.own() {
            return Some(self.own.clone());
        }
        let members = self.replica.members();
        let latest = members.iter().filter(|member| member.master == *name).max_by_key(|member| member.beat);
        latest.map(|member| member.profile.clone())
    }

    /// For a master that has been forgotten, this one's stand in.
    pub fn capabilities(&self, name: &MasterName) -> Capabilities {
        self.profile(name).map_or(self.own.capabilities, |profile| profile.capabilities)
    }

    /// The master of the replica in that slot.
    pub fn master_at(&self, slot: u8) -> Option<MasterName> {
        let other = || Some(self.replica.members().iter().find(|member| member.slot == slot)?.master.clone());
        if slot == self.replica.slot() { Some(self.own().clone()) } else { other() }
    }

    /// How many running replicas of this one's master have a lower slot.
    pub fn rank(&self) -> u32 {
        let is_lower = |route: &&Route| matches!(route, Route::Via(slot) if *slot < self.replica.slot());
        self.routes(&self.own().clone().into()).iter().filter(is_lower).count() as u32
    }

    /// The running replicas beside a master, best first.
    pub fn routes(&self, address: &MasterAddress) -> Vec<Route> {
        let fits = |name: &MasterName, profile: &Profile| {
            *name == address.name && (address.peer.is_none() || profile.peer == address.peer)
        };
        let members = self.replica.members();
        let mut others: Vec<_> = members
            .iter()
            .filter(|member| self.replica.is_peer(member.slot) && fits(&member.master, &member.profile))
            .collect();
        others.sort_by_key(|member| (!member.profile.is_up, member.slot));
        let here = fits(self.own(), &self.own).then_some(Route::Here);
        here.into_iter().chain(others.into_iter().map(|member| Route::Via(member.slot))).collect()
    }

    /// The peer that a request to this master goes to now.
    pub fn best_address(&self, name: &MasterName) -> MasterAddress {
        let peer = match self.route(&name.clone().into()) {
            Ok(Route::Here) => self.own.peer.clone(),
            Ok(Route::Via(slot)) => self
                .replica
                .members()
                .iter()
                .find(|member| member.slot == slot)
                .and_then(|member| member.profile.peer.clone()),
            Err(_) => None,
        };
        MasterAddress { name: name.clone(), peer }
    }

    /// Where the peer has no replica, any other peer is asked: a cluster may share its cache.
    pub fn route(&self, address: &MasterAddress) -> Result<Route, EngineError> {
        if address.name == *self.own() && (address.peer.is_none() || address.peer == self.own.peer) {
            return Ok(Route::Here);
        }
        let first = |address: &MasterAddress| self.routes(address).first().copied();
        let none = || EngineError::Unavailable(format!("no saltgate beside {} is running", address.name));
        first(address).or_else(|| first(&address.name.clone().into())).ok_or_else(none)
    }

    /// Has a replica beside that master answer: this one's `server`, or another replica's.
    pub fn ask<'a, R: Request>(
        &'a self,
        server: &'a Arc<R::Server>,
        master: &MasterAddress,
        request: R,
    ) -> BoxFuture<'a, Result<R::Reply, EngineError>> {
        match self.route(master) {
            Ok(route) => self.ask_by(server, route, request),
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }

    pub fn ask_by<'a, R: Request>(
        &'a self,
        server: &'a Arc<R::Server>,
        route: Route,
        request: R,
    ) -> BoxFuture<'a, Result<R::Reply, EngineError>> {
        match route {
            Route::Here => request.answer(server.clone(), None).boxed(),
            Route::Via(slot) => self.rpc.ask(slot, request).boxed(),
        }
    }

    /// Takes a master whose replicas have all stopped out of the list. It is back when one of them starts.
    pub async fn forget(&self, name: &MasterName) -> Result<(), DbError> {
        let update = sql("UPDATE replicas SET master = NULL, profile = NULL WHERE master = $1");
        update.bind(name).execute(&self.replica.db).await?;
        self.replica.beat().await
    }
}
