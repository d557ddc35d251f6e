//! Which secrets and hidden values are taken out of which events.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use super::LiveJob;
use crate::{
    auth::Keyring,
    events::{Hidden, Redactor},
    model::{Client, Jid, Json, Load, RawEvent, Return},
    salt::is_failed_state,
};

/// The purpose for which a job's hidden values, and returns that held them, are encrypted.
const HIDDEN: &str = "job-hidden";
/// How long after a return the copies of its failed states may still come.
const COPIES_WITHIN: Duration = Duration::from_secs(10);

pub struct Masking {
    pub redactor: Redactor,
    keyring: Keyring,
    /// When an event of a stack's job was last dropped, because the store could not give its hidden values.
    dropped_at: Mutex<Option<Instant>>,
}

impl Masking {
    pub fn new(redactor: Redactor, keyring: Keyring) -> Self {
        Self { redactor, keyring, dropped_at: Mutex::default() }
    }

    /// Masks a call's arguments in its load, and stores its hidden values there, encrypted.
    pub fn mask_load(&self, load: &mut Load, values: &[String]) -> Hidden {
        let hidden = Hidden::new(values.iter().cloned());
        self.redactor.arguments(&mut load.arg, &mut load.kwarg);
        self.redactor.arguments(&mut [], &mut load.metadata);
        if let Some(check) = &mut load.options.rollout.check {
            self.redactor.arguments(&mut check.arg, &mut check.kwarg);
            check.arg.iter_mut().chain(&mut check.expect).for_each(|value| hidden.mask(value));
            hidden.mask_map(&mut check.kwarg);
        }
        if !values.is_empty() {
            load.arg.iter_mut().for_each(|argument| hidden.mask(argument));
            [&mut load.kwarg, &mut load.metadata].into_iter().for_each(|map| hidden.mask_map(map));
            load.hidden = Some(self.encrypt(&json!(values)));
        }
        hidden
    }

    pub(super) fn hidden_of(&self, load: &Load) -> Hidden {
        Hidden::new(load.hidden.as_ref().and_then(|text| self.decrypt::<Vec<String>>(text)).unwrap_or_default())
    }

    pub(super) fn keep_unmasked(&self, answer: &mut Return, unmasked: &Value) {
        let mut extra = answer.extra.as_ref().map_or_else(|| json!({}), Json::parse);
        extra["sealed"] = self.encrypt(unmasked).into();
        answer.extra = Some(Json::from(&extra));
    }

    /// A return with its job's hidden values back in it, for a stack to pass on. Never for a reply.
    pub fn unmasked(&self, answer: &Return) -> Value {
        let extra = answer.extra.as_ref().map(Json::parse).unwrap_or_default();
        extra["sealed"].as_str().and_then(|text| self.decrypt(text)).unwrap_or_else(|| answer.value.parse())
    }

    pub(super) fn note_dropped(&self) {
        *self.dropped_at.lock() = Some(Instant::now());
    }

    /// Whether the event may repeat one that was dropped.
    pub(super) fn must_drop(&self, event: &RawEvent) -> bool {
        is_failed_state(&event.data) && self.dropped_at.lock().is_some_and(|at| at.elapsed() < COPIES_WITHIN)
    }

    fn encrypt(&self, value: &Value) -> String {
        self.keyring.encrypt(HIDDEN, value.to_string().as_bytes())
    }

    fn decrypt<T: serde::de::DeserializeOwned>(&self, text: &str) -> Option<T> {
        serde_json::from_slice(&self.keyring.decrypt(HIDDEN, text)?).ok()
    }
}

/// Masks the hidden values of those of `jobs` that an event may repeat without being theirs. A minion's event can only
/// repeat that minion's jobs, so one user's hidden value does not garble the whole bus.
pub(super) fn mask_repeated(event: &mut RawEvent, jobs: &[Arc<LiveJob>]) {
    for live in jobs {
        let entry = live.lock();
        let (job, is_echo) = (entry.state.job(), event.tag.starts_with("salt/job/") && event.tag.ends_with("/error"));
        if is_echo || is_failed_state(&event.data) || event.tag.starts_with("syndic/") {
            entry.hidden.mask_event(&mut event.data);
        } else if job.load.client != Client::Local || event.data["id"].as_str().is_some_and(|id| job.knows(id)) {
            // What runs on the master can fire any event, and start any job.
            entry.hidden.distinctive().mask_event(&mut event.data);
        }
    }
}

/// The jids in the return of a function that reports on jobs, and so may repeat their arguments.
pub(super) fn quoted_jids(event: &RawEvent) -> Vec<Jid> {
    static JID: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9]{20}(_[0-9]+)?").expect("a fixed pattern"));
    let reports_on_jobs = |fun: &str| {
        let reporters = ["find_job", "running", "is_running", "find_cached_job", "runner"];
        fun.starts_with("runner.jobs.") || reporters.contains(&fun.trim_start_matches("saltutil."))
    };
    match (event.data["fun"].as_str(), event.data.get("return")) {
        (Some(fun), Some(answer)) if reports_on_jobs(fun) => {
            let text = format!("{} {answer}", event.data["fun_args"]);
            JID.find_iter(&text).filter_map(|found| found.as_str().parse().ok()).collect()
        }
        _ => Vec::new(),
    }
}
