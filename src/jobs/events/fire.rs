//! Events that callers fire: who may fire which, and how an event's sender is known afterwards.

use std::{net::IpAddr, sync::LazyLock};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Events;
use crate::{
    audit,
    events::ipc,
    identity::{Keyring, Principal},
    jobs::{JobError, tracker::requests},
    model::{Call, Client, Event, Functions, Jid, Map, RawEvent, Timestamp, User},
    salt::{
        arguments,
        runs::{self, Cause, Run},
    },
};

/// The field of an event's data that names the user who fired it.
const SENDER_FIELD: &str = "_sender";
/// The `cmd` of the request with which a minion fires an event. The master fires that request as the event's data.
const MINION_EVENT: &str = "_minion_event";

/// Who fired an event.
#[derive(Debug, PartialEq)]
pub enum Sender {
    User(User),
    Minion(String),
}

/// What [`SENDER_FIELD`] holds. It is part of the data, so it reaches reactors, the store and every replica.
#[derive(Serialize, Deserialize)]
struct SignedUser {
    user: String,
    eauth: String,
    mac: String,
}

impl Sender {
    /// `None` for an event of the master, of a beacon, of the bus's socket, or of a webhook without a login.
    pub fn of(event: &Event, keyring: &Keyring) -> Option<Self> {
        let data = event.data.parse();
        // Every event of a user has this field, so no user passes as a minion.
        if let Some(field) = data.get(SENDER_FIELD) {
            let SignedUser { user, eauth, mac } = SignedUser::deserialize(field).ok()?;
            let user = User::new(eauth, user);
            let expected = sign(keyring, &user, &event.tag, event.id.time);
            return verify_slices_are_equal(mac.as_bytes(), expected.as_bytes()).is_ok().then_some(Self::User(user));
        }
        // The master has checked this `id` against the minion's key. What `event.send` was given is below `data`.
        // The master also fires a syndic's `events` list with no check at all, and no reader can tell the two apart.
        let is_from_minion = data["cmd"] == MINION_EVENT && data["tag"] == event.tag.as_str();
        data["id"].as_str().filter(|_| is_from_minion).map(|id| Self::Minion(id.to_owned()))
    }
}

/// The master puts its own time on each event of a minion, so a copied signature is of no use to one.
fn sign(keyring: &Keyring, user: &User, tag: &str, time: Timestamp) -> String {
    keyring.digest("event sender", json!([user.eauth, user.name, tag, time.micros()]).to_string().as_bytes())
}

impl Events {
    /// Fires a caller's event on their master's bus, where reactors see it too.
    pub async fn fire(&self, caller: &Principal, tag: &str, data: Map) -> Result<(), JobError> {
        check_may_fire(caller)?;
        if is_reserved_tag(tag) {
            return Err(JobError::denied(caller, &format!("fire {tag:?}"), RESERVED));
        }
        let event = self.new_event(Some(caller.user()), tag, data)?;
        audit::act(caller, "event", tag);
        Ok(self.tracker.ask(&caller.master().clone().into(), requests::Fire { event }).await?)
    }

    /// Fires salt-api's event for a webhook. With the master's `webhook_disable_auth` there is no `caller`.
    pub async fn fire_webhook(
        &self,
        caller: Option<&Principal>,
        address: IpAddr,
        path: &str,
        data: Map,
    ) -> Result<(), JobError> {
        // salt-api lets each of the master's users fire a webhook.
        if let Some(caller) = caller.filter(|caller| !caller.is_masters_user()) {
            check_may_fire(caller)?;
        }
        let tag = format!("salt/netapi/hook/{path}");
        let event = self.new_event(caller.map(Principal::user), tag.trim_end_matches('/'), data)?;
        match caller {
            Some(caller) => audit::act(caller, "event", &event.tag),
            None => audit::anonymous_act(address, "event", &event.tag),
        }
        Ok(self.tracker.fire(event).await?)
    }

    fn new_event(&self, sender: Option<&User>, tag: &str, mut data: Map) -> Result<RawEvent, JobError> {
        let time = self.journal.replica.clock().now();
        if let Some(user) = sender {
            let mac = sign(&self.keyring, user, tag, time);
            let signed = SignedUser { user: user.name.clone(), eauth: user.eauth.clone(), mac };
            data.insert(SENDER_FIELD.into(), json!(signed));
        }
        let event = RawEvent::new(tag, data.into()).stamped(time);
        ipc::check(&event).map_err(JobError::Invalid)?;
        Ok(event)
    }
}

fn check_may_fire(caller: &Principal) -> Result<(), JobError> {
    let refusal = || JobError::denied(caller, "fire an event", "that takes the permission @events");
    caller.may_fire_events().then_some(()).ok_or_else(refusal)
}

const RESERVED: &str = "only Salt and saltgate fire events with such a tag";
const RESERVED_STARTS: &[&str] = &[
    "salt/job/",
    "salt/run/",
    "salt/wheel/",
    "salt/auth",
    "salt/key",
    "salt/event/",
    "salt/minion/",
    "salt/presence/",
    "saltgate/",
    "syndic/",
];
const FIRING: [&str; 5] = ["event.send", "event.fire", "event.fire_master", "event.wait", "event.mod_watch"];

/// Salt's own listeners match a tag by its start, so these do too.
fn is_reserved_tag(tag: &str) -> bool {
    RESERVED_STARTS.iter().any(|start| tag.starts_with(start))
        || tag.get(..20).is_some_and(|start| start.parse::<Jid>().is_ok())
}

/// Which of a wrapper's arguments becomes the tag is not followed, and it may parse them again.
fn may_forge_inside(call: &Call) -> bool {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        let others = [r"\bevents\b", MINION_EVENT, "[0-9]{20}", r#"\\\\|!!|!<"#];
        Regex::new(&[RESERVED_STARTS, &others].concat().join("|")).expect("a fixed pattern")
    });
    SUSPECT.is_match(&json!(call.wire_arg()).to_string())
}

/// Keeps the functions that fire an event from using a reserved tag, or from choosing the event's sender.
pub fn refuse_forgery(caller: &Principal, call: &Call) -> Result<(), JobError> {
    call.side_calls(crate::model::deploy::MINION).iter().try_for_each(|side| refuse_forgery(caller, &side.call))?;
    let is_wrapped =
        |run: &Run| run.cause != Cause::Called && run.fun.as_deref().is_some_and(|fun| FIRING.contains(&fun));
    if runs::of_call(call).iter().any(is_wrapped) && may_forge_inside(call) {
        let why = "inside another function, its arguments may name no tag of Salt's or saltgate's, and no sender";
        return Err(JobError::denied(caller, "fire this event", why));
    } else if !call.fun.names().iter().any(|fun| FIRING.contains(&fun.as_str())) {
        return Ok(());
    }
    let wire = call.wire_arg();
    let lists: Vec<&[Value]> = match call.fun {
        Functions::One(_) => vec![&wire],
        Functions::Several(_) => wire.iter().filter_map(Value::as_array).map(Vec::as_slice).collect(),
    };
    for list in lists {
        let (positional, keywords) = arguments::parse(list);
        let preload = keywords.get("preload").or(positional.get(2)).unwrap_or(&Value::Null);
        let chooses_sender = match call.client {
            Client::Local => preload.get("events").is_some(),
            // The runner fires its `data` as it is.
            _ => positional.iter().chain(keywords.get("data")).any(|data| data["cmd"] == MINION_EVENT),
        };
        if chooses_sender {
            let why = "these arguments would let it pass as the event of any minion";
            return Err(JobError::denied(caller, "fire this event", why));
        }
        let tags = list.iter().chain(keywords.get("tag")).chain(preload.get("tag"));
        if let Some(tag) = tags.filter_map(Value::as_str).find(|tag| is_reserved_tag(tag)) {
            return Err(JobError::denied(caller, &format!("fire {tag:?}"), RESERVED));
        }
    }
    Ok(())
}
