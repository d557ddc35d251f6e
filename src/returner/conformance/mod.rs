//! One suite for every store: plain functions that take an empty [`Returner`], and the records that tests are made of.

pub mod cases;
mod model;
pub mod random;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{Record, Returner};
use crate::model::{
    Authority, Client, End, Event, Functions, Jid, Job, Json, Load, MasterName, Origin, Return, Timestamp,
};

/// Makes a test of each function of the suite. `$open` gives an empty store, and what must outlive it.
macro_rules! conformance_suite {
    ($open:expr) => {
        $crate::returner::conformance::conformance_suite!($open;
            random::any_history_reads_back_as_the_model_says,
            cases::a_late_return_corrects_a_finished_job,
            cases::one_of_many_wins_a_passed_jid,
            cases::writers_of_the_same_records_count_each_once,
            cases::odd_values_and_names_come_back_as_they_went_in,
            cases::integers_of_any_size_come_back_exactly,
            cases::a_return_of_ten_mebibytes_is_stored_whole,
            cases::a_job_of_many_large_returns_is_read_whole_by_several_at_once,
            cases::a_job_on_ten_thousand_minions_is_stored_and_removed,
            cases::cleaning_goes_in_steps_and_spares_a_running_job
        );
    };
    ($open:expr; $($module:ident::$case:ident),*) => {$(
        #[tokio::test]
        async fn $case() {
            let (store, _kept) = $open.await;
            $crate::returner::conformance::$module::$case(&*store).await;
        }
    )*};
}
pub(super) use conformance_suite;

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

fn runner_load(jid: &Jid) -> Load {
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
    let minions: Vec<_> = (0..minions).map(|place| format!("minion{place}")).collect();
    let returns: Vec<_> = minions.iter().map(|minion| answer(number, minion, json!(true))).collect();
    let start = vec![Record::Load(load(number)), Record::Minions { jid: jid(number), minions }, event(number, "new")];
    [start, returns, vec![end(number)]].concat()
}

async fn clean_all(store: &dyn Returner, before: Timestamp) {
    while store.clean_old_jobs(before).await.unwrap() {}
}

#[track_caller]
fn assert_same_job(found: Option<Job>, expected: Option<Job>) {
    let start = |job| format!("{job:?}").chars().take(4_000).collect::<String>();
    assert!(found == expected, "found {}\nexpected {}", start(&found), start(&expected));
}

/// Waits until `holds`, for as long as a loaded machine may need.
pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}
