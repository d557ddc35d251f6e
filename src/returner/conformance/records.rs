//! The records that tests are made of.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::{
    model::{Authority, Client, End, Event, Functions, Jid, Json, Load, MasterName, Origin, Return, Timestamp},
    returner::Record,
};

/// Minutes into 2020.
pub fn minute(minutes: u64) -> Timestamp {
    "2020-01-01".parse::<Timestamp>().unwrap() + Duration::from_secs(60 * minutes)
}

pub fn jid(number: u64) -> Jid {
    Jid::at(minute(0) + Duration::from_micros(number))
}

pub fn load(number: u64) -> Arc<Load> {
    let fun = Functions::One("test.ping".into());
    Arc::new(Load::new(jid(number), Authority::Submitted, Client::Local, Origin::Api, fun, MasterName::unknown()))
}

pub(super) fn runner_load(jid: &Jid) -> Load {
    Load { jid: jid.clone(), client: Client::Runner, ..Load::clone(&load(0)) }
}

pub fn answer(number: u64, minion: &str, value: Value) -> Record {
    Record::Return(Arc::new(Return {
        jid: jid(number),
        minion: minion.into(),
        fun: "test.ping".into(),
        value: Json::from(&value),
        retcode: 0,
        success: true,
        ended_at: minute(1),
        extra: None,
        unloaded: false,
        provisional: false,
    }))
}

pub fn end(number: u64) -> Record {
    Record::End { jid: jid(number), end: End { at: minute(1), cancelled: false } }
}

pub fn event(number: u64, stage: &str) -> Record {
    let tag = format!("salt/job/{}/{stage}", jid(number));
    Record::Event(Arc::new(Event::new(
        minute(1),
        tag,
        Json::from(&json!({})),
        Some(jid(number)),
        None,
        MasterName::unknown(),
    )))
}

/// A job that succeeded on `minion0`, `minion1`…
pub fn whole_job(number: u64, minions: usize) -> Vec<Record> {
    let minions: Vec<_> = (0..minions).map(|index| format!("minion{index}")).collect();
    let returns: Vec<_> = minions.iter().map(|minion| answer(number, minion, json!(true))).collect();
    let start = vec![Record::Load(load(number)), Record::Minions { jid: jid(number), minions }, event(number, "new")];
    [start, returns, vec![end(number)]].concat()
}
