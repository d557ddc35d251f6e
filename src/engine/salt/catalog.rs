//! Which runner and wheel functions the master has, and which keywords its runners take. saltgate learns both
//! by running runners such as `doc.runner`, and caches the answers.

use std::{
    collections::HashMap,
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
    model::{Client, Map, RawEvent},
};

/// The user that look-ups run as. Every replica recognises a look-up by this name, on the bus and in the job cache.
pub const LOOK_UP_USER: &str = "saltgate:catalog";

/// A look-up costs the master a process, so unknown names cause no more than one in this time.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// A failed look-up is remembered for longer, since it may have delayed a call by all of [`TIMEOUT`].
const FAILED_FOR: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum LookUp {
    Runners,
    Wheels,
    Signatures,
    Version,
}

impl LookUp {
    /// The runner, and its arguments.
    fn call(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Runners => ("doc.runner", &[]),
            Self::Wheels => ("doc.wheel", &[]),
            Self::Signatures => ("salt.cmd", &["sys.runner_argspec", "*"]),
            Self::Version => ("salt.cmd", &["test.version"]),
        }
    }

    fn of(data: &Value, user: &str) -> Option<Self> {
        let fun = data["fun"].as_str().filter(|_| data["user"] == user)?.strip_prefix("runner.")?;
        [Self::Runners, Self::Wheels, Self::Signatures, Self::Version].into_iter().find(|look_up| {
            let (own, arg) = look_up.call();
            own == fun && arg.iter().enumerate().all(|(place, text)| data["fun_args"][place] == *text)
        })
    }
}

/// Whether this is the data of a look-up's event.
pub fn is_look_up(data: &Value, user: &str) -> bool {
    LookUp::of(data, user).is_some()
}

pub struct Catalog {
    user: &'static str,
    /// One for each [`LookUp`].
    cache: [CacheEntry; 4],
}

#[derive(Default)]
struct CacheEntry {
    listing: watch::Sender<Listing>,
    /// When the last look-up was sent. Locked while one is awaited.
    asked: Mutex<Option<Instant>>,
}

/// Each function's parameters, or `None` if it may take other keywords too.
type Functions = HashMap<String, Option<Vec<Value>>>;

#[derive(Default)]
struct Listing {
    /// `None` if the master has not answered yet, or could not.
    functions: Option<Functions>,
    at: Option<Instant>,
}

impl Listing {
    fn is_fresh(&self) -> bool {
        self.at.is_some_and(|at| at.elapsed() < if self.functions.is_some() { FRESH_FOR } else { FAILED_FOR })
    }
}

impl Catalog {
    pub fn new(config: &MasterConfig) -> Self {
        Self { user: config.name_for_key(LOOK_UP_USER), cache: Default::default() }
    }

    pub fn owns(&self, event: &RawEvent) -> bool {
        event.tag.starts_with("salt/run/") && is_look_up(&event.data, self.user)
    }

    /// Learns from an event that it [owns](Self::owns).
    pub fn learn(&self, RawEvent { data, .. }: &RawEvent) {
        let Some((look_up, answer)) = LookUp::of(data, self.user).zip(data.get("return")) else { return };
        let parameters = |about: &Value| {
            about
                .get("args")
                .filter(|_| about["kwargs"] != true)
                .map(|args| args.as_array().cloned().unwrap_or_default())
        };
        let functions =
            answer.as_object().map(|all| all.iter().map(|(fun, about)| (fun.clone(), parameters(about))).collect());
        // The version is cached like a list of functions, as that list's only name.
        let functions = functions.or_else(|| {
            Some([(answer.as_str().filter(|_| matches!(look_up, LookUp::Version))?.to_owned(), None)].into())
        });
        self.cache[look_up as usize].listing.send_replace(Listing { functions, at: Some(Instant::now()) });
    }

    /// True also if the master cannot list its functions. A call of an unknown one then fails on the master.
    pub async fn offers(
        &self,
        client: Client,
        fun: &str,
        pool: &Arc<Pool>,
        bus: &MasterBus,
    ) -> Result<bool, EngineError> {
        let look_up = match client {
            Client::Local => return Ok(true),
            Client::Runner => LookUp::Runners,
            Client::Wheel => LookUp::Wheels,
        };
        let lacks = |functions: &Functions| (!functions.contains_key(fun)).then_some(());
        Ok(self.check(look_up, lacks, pool, bus).await?.is_none())
    }

    pub async fn stray_keywords(
        &self,
        runner: &str,
        keywords: &Map,
        pool: &Arc<Pool>,
        bus: &MasterBus,
    ) -> Result<Vec<String>, EngineError> {
        let strays = |functions: &Functions| {
            // A runner that the listing lacks may be new, so it also causes a fresh look-up.
            let Some(parameters) = functions.get(runner) else { return Some(Vec::new()) };
            let parameters = parameters.as_ref()?;
            let is_stray = |keyword: &&String| !parameters.iter().any(|parameter| parameter == *keyword);
            Some(keywords.keys().filter(is_stray).cloned().collect::<Vec<_>>()).filter(|strays| !strays.is_empty())
        };
        Ok(self.check(LookUp::Signatures, strays, pool, bus).await?.unwrap_or_default())
    }

    /// It is looked up once for each run of the master.
    pub async fn version(&self, pool: &Arc<Pool>, bus: &MasterBus) -> Option<String> {
        self.check(LookUp::Version, |_| None::<()>, pool, bus).await.ok()?;
        self.cache[LookUp::Version as usize].listing.borrow().functions.as_ref()?.keys().next().cloned()
    }

    pub fn forget_version(&self) {
        self.cache[LookUp::Version as usize].listing.send_replace(Listing::default());
    }

    /// What `objection` has against a call. An old listing may accept a call, but only a fresh one may reject it, since
    /// new modules can be synced at any time.
    async fn check<T>(
        &self,
        look_up: LookUp,
        objection: impl Fn(&Functions) -> Option<T>,
        pool: &Arc<Pool>,
        bus: &MasterBus,
    ) -> Result<Option<T>, EngineError> {
        let entry = &self.cache[look_up as usize];
        let is_settled = |listing: &Listing| {
            listing.is_fresh() || listing.functions.as_ref().is_some_and(|functions| objection(functions).is_none())
        };
        let mut listing = entry.listing.subscribe();
        if !is_settled(&listing.borrow()) {
            bus.listening().await?;
            let mut asked = entry.asked.lock().await;
            if !is_settled(&listing.borrow_and_update()) {
                if asked.is_none_or(|time| time.elapsed() >= FRESH_FOR) {
                    let (fun, arg) = look_up.call();
                    let reply = pool.ask(Request::own_runner(fun, arg, self.user)).await;
                    reply.and_then(|reply| reply::check(Command::Runner, reply)).map_err(not_started)?;
                    *asked = Some(Instant::now());
                }
                let time_left = TIMEOUT.saturating_sub(asked.map_or(TIMEOUT, |time| time.elapsed()));
                if tokio::time::timeout(time_left, listing.changed()).await.is_err() {
                    entry.listing.send_replace(Listing { functions: None, at: Some(Instant::now()) });
                }
            }
        }
        Ok(entry.listing.borrow().functions.as_ref().and_then(objection))
    }
}

/// Whatever became of the look-up, the caller's own job has not started.
fn not_started(error: EngineError) -> EngineError {
    match error {
        EngineError::Unanswered(cause) | EngineError::Refused(cause) => EngineError::Unavailable(cause),
        other => other,
    }
}
