//! Which runner and wheel functions the master has, by its runners `doc.runner` and `doc.wheel`.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::sync::{Mutex, watch};

use super::{
    MasterConfig,
    events::MasterBus,
    pool::Pool,
    reply,
    request::{Command, Request},
};
use crate::{
    engine::EngineError,
    model::{Client, RawEvent},
};

/// The user that look-ups run as. Every replica knows them by it, on the bus and in the job cache.
pub const LOOK_UP_USER: &str = "saltgate:catalog";

/// A look-up costs the master a process, so unknown names cause no more than one in this time.
const FRESH_FOR: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Catalog {
    user: &'static str,
    runners: Shelf,
    wheels: Shelf,
}

#[derive(Default)]
struct Shelf {
    listing: watch::Sender<Listing>,
    /// When the last look-up was sent. Locked while one is awaited.
    asked: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Listing {
    /// `None` if the master has not told, or could not.
    functions: Option<HashSet<String>>,
    at: Option<Instant>,
}

/// Whether this is the data of a look-up's event.
pub fn is_look_up(data: &Value, user: &str) -> bool {
    data["user"] == user && (data["fun"] == "runner.doc.runner" || data["fun"] == "runner.doc.wheel")
}

impl Catalog {
    pub fn new(config: &MasterConfig) -> Self {
        Self { user: config.name_for_key(LOOK_UP_USER), runners: Shelf::default(), wheels: Shelf::default() }
    }

    pub fn owns(&self, event: &RawEvent) -> bool {
        event.tag.starts_with("salt/run/") && is_look_up(&event.data, self.user)
    }

    /// Learns from an event that it [owns](Self::owns).
    pub fn learn(&self, RawEvent { data, .. }: &RawEvent) {
        if let Some(docs) = data.get("return") {
            let shelf = if data["fun"] == "runner.doc.wheel" { &self.wheels } else { &self.runners };
            let functions = docs.as_object().map(|docs| docs.keys().cloned().collect());
            shelf.listing.send_replace(Listing { functions, at: Some(Instant::now()) });
        }
    }

    /// Where the master cannot list its functions the answer is yes, and the call itself will tell.
    pub async fn offers(
        &self,
        client: Client,
        fun: &str,
        pool: &Arc<Pool>,
        bus: &MasterBus,
    ) -> Result<bool, EngineError> {
        let shelf = match client {
            Client::Local => return Ok(true),
            Client::Runner => &self.runners,
            Client::Wheel => &self.wheels,
        };
        let is_listed = || shelf.listing.borrow().functions.as_ref().map(|functions| functions.contains(fun));
        if is_listed() == Some(true) {
            return Ok(true);
        }
        bus.listening().await?;
        let mut asked = shelf.asked.lock().await;
        let mut listing = shelf.listing.subscribe();
        let is_fresh = |time: Option<Instant>| time.is_some_and(|time| time.elapsed() < FRESH_FOR);
        if !is_fresh(listing.borrow_and_update().at) && is_listed() != Some(true) {
            if !is_fresh(*asked) {
                let request = Request::own_runner(&format!("doc.{client}"), self.user);
                reply::check(Command::Runner, pool.ask(request).await.map_err(not_started)?).map_err(not_started)?;
                *asked = Some(Instant::now());
            }
            let patience = PATIENCE.saturating_sub(asked.map_or(PATIENCE, |time| time.elapsed()));
            if tokio::time::timeout(patience, listing.changed()).await.is_err() {
                shelf.listing.send_replace(Listing { functions: None, at: Some(Instant::now()) });
            }
        }
        Ok(is_listed().unwrap_or(true))
    }
}

/// Whatever became of the look-up, the caller's own job has not started.
fn not_started(error: EngineError) -> EngineError {
    match error {
        EngineError::Unanswered(cause) | EngineError::Refused(cause) => EngineError::Unavailable(cause),
        other => other,
    }
}
