//! Which secrets and hidden values are taken out of which events.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use super::LiveJob;
use crate::{
    events::{Hidden, MASK, Reach, Redactor},
    identity::Keyring,
    model::{Client, Encrypted, Jid, Job, Json, Load, Map, RawEvent, Return, rollout::RolloutOptions},
    salt::{is_failed_state, job_reports, secrets},
};

/// The keyring's purposes: for a job's hidden values with the returns that held them, and for a secret return.
const HIDDEN: &str = "job-hidden";
const SECRET: &str = "secret return";
/// The field of a return's `extra` that has its value with the hidden values in it, encrypted.
const UNMASKED: &str = "unmasked";
/// The last field of an event whose `return` is secret, and has been taken out.
pub const WITHHELD: &str = "_withheld";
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
        let mask = |arg: &mut [Value], kwarg: &mut Map, expect: Option<&mut Value>| {
            self.redactor.arguments(arg, kwarg);
            arg.iter_mut().chain(expect).for_each(|value| hidden.mask(value));
            hidden.mask_map(kwarg);
        };
        let RolloutOptions { check, before, after, rollback, .. } = &mut load.options.rollout;
        check.iter_mut().for_each(|own| mask(&mut own.arg, &mut own.kwarg, own.expect.as_mut()));
        before.iter_mut().chain(after).for_each(|own| mask(&mut own.arg, &mut own.kwarg, own.expect.as_mut()));
        rollback.iter_mut().for_each(|own| mask(&mut own.arg, &mut own.kwarg, None));
        if !values.is_empty() {
            load.arg.iter_mut().for_each(|argument| hidden.mask(argument));
            [&mut load.kwarg, &mut load.metadata].into_iter().for_each(|map| hidden.mask_map(map));
            load.hidden = Some(self.encrypt(&json!(values)));
        }
        hidden
    }

    pub(super) fn hidden_of(&self, load: &Load) -> Hidden {
        Hidden::new(self.hidden_values(load))
    }

    pub fn hidden_values(&self, load: &Load) -> Vec<String> {
        load.hidden.as_ref().and_then(|text| self.decrypt(text)).unwrap_or_default()
    }

    pub(super) fn keep_unmasked(&self, answer: &mut Return, unmasked: &Value) {
        answer.set_extra(UNMASKED, Some(self.encrypt(unmasked).into()));
    }

    /// Encrypts a secret return. It `quotes` the secret returns of those jobs.
    pub fn encrypt_return(&self, answer: &mut Return, quotes: Vec<Jid>) {
        answer.set_extra(Encrypted::FIELD, Some(json!(Encrypted { quotes, is_trimmed: answer.is_trimmed() })));
        answer.value = Json::from(&Value::from(self.keyring.encrypt(SECRET, answer.value.text().as_bytes())));
    }

    /// For someone who may read it. One that another secret file has encrypted stays withheld.
    pub fn decrypted(&self, answer: Arc<Return>) -> Arc<Return> {
        if answer.unloaded || !answer.is_encrypted() {
            return answer;
        }
        let plain = answer.value.parse().as_str().and_then(|text| self.keyring.decrypt(SECRET, text));
        let Some(value) = plain.and_then(|plain| serde_json::from_slice(&plain).ok()) else {
            return Arc::new(answer.withheld());
        };
        let mut whole = Return { value, ..Return::clone(&answer) };
        whole.set_extra(Encrypted::FIELD, None);
        Arc::new(whole)
    }

    /// A return with its job's hidden values back in it, for a stack to pass on. Never for a reply.
    pub fn unmasked(&self, answer: &Arc<Return>) -> Value {
        let extra = answer.extra.as_ref().map(Json::parse).unwrap_or_default();
        let unmasked = extra[UNMASKED].as_str().and_then(|text| self.decrypt(text));
        unmasked.unwrap_or_else(|| self.decrypted(answer.clone()).value.parse())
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

/// Takes a secret return out of its event.
pub fn withhold_return(data: &mut Value) {
    if let Some(fields) = data.as_object_mut().filter(|fields| fields.contains_key("return")) {
        fields.insert("return".into(), MASK.into());
        fields.shift_remove(WITHHELD);
        fields.insert(WITHHELD.into(), true.into());
    }
}

/// Masks the hidden values of those of `jobs` that an event may repeat without being theirs. A minion's event can only
/// repeat that minion's jobs, so one user's hidden value does not garble the whole bus.
pub fn mask_repeated(event: &mut RawEvent, jobs: &[Arc<LiveJob>]) {
    let is_echo = event.tag.starts_with("salt/job/") && event.tag.ends_with("/error");
    let is_copy = is_echo || is_failed_state(&event.data) || event.tag.starts_with("syndic/");
    for live in jobs {
        let (hidden, job) = live.sent_secrets();
        // What runs on the master can fire any event, and start any job.
        let is_near = || job.load.client != Client::Local || event.data["id"].as_str().is_some_and(|id| job.knows(id));
        let reach = if is_copy { Some(Reach::Copy) } else { is_near().then_some(Reach::Other) };
        // A snapshot that is still held would have the whole job copied.
        drop(job);
        reach.into_iter().for_each(|reach| hidden.mask_event(&mut event.data, reach));
    }
}

impl LiveJob {
    /// Its hidden values, once its call may have been sent: nothing can repeat them before.
    pub(super) fn sent_secrets(&self) -> (Hidden, Arc<Job>) {
        let entry = self.lock();
        let job = entry.state.job().clone();
        (if job.may_have_been_sent() { entry.hidden.clone() } else { Hidden::default() }, job)
    }
}

/// The jids in the return of a function that reports on jobs, and so may repeat their arguments.
pub(super) fn quoted_jids(event: &RawEvent) -> Vec<Jid> {
    match (event.data["fun"].as_str(), event.data.get("return")) {
        (Some(fun), Some(answer)) if job_reports::is_made_by(fun) => {
            jids_in(&format!("{} {answer}", event.data["fun_args"]))
        }
        _ => Vec::new(),
    }
}

/// Takes purged jobs out of a report on jobs. The master's job cache still has them, and their hidden values are no
/// longer known.
pub fn remove_purged(event: &mut RawEvent, is_purged: impl Fn(&Jid) -> bool) {
    if !event.data["fun"].as_str().is_some_and(job_reports::is_made_by) {
        return;
    }
    let is_about_one = jids_in(&event.data["fun_args"].to_string()).iter().any(&is_purged);
    match event.data.get_mut("return") {
        Some(report) if is_about_one => *report = json!({}),
        Some(report) => job_reports::remove_jobs(report, &|text| text.parse().is_ok_and(|jid| is_purged(&jid))),
        None => {}
    }
}

/// The jobs whose returns a return of this job repeats.
pub fn looked_up_jids(load: &Load, answer: &Value) -> Vec<Jid> {
    if !secrets::may_be_quoted_by(load) {
        return Vec::new();
    }
    // `jobs.last_run` finds the jid itself.
    let keys = json!(answer.as_object().map(|fields| Vec::from_iter(fields.keys())));
    let jids = jids_in(&json!([load.arg, load.call().kwarg, keys]).to_string());
    Vec::from_iter(BTreeSet::from_iter(jids))
}

fn jids_in(text: &str) -> Vec<Jid> {
    static JID: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9]{20}(_[0-9]+)?").expect("a fixed pattern"));
    JID.find_iter(text).filter_map(|found| found.as_str().parse().ok()).collect()
}
