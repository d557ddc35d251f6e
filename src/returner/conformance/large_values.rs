//! Cases for returns that a store may share between jobs, and with their events.

use std::{collections::HashMap, sync::Arc};

use serde_json::json;

use super::{
    end, jid, load, minute,
    runs::{Runs, returned},
};
use crate::{
    model::{Abridged, Event, Json, MasterName, Return},
    returner::{EventFilter, Record, Returner},
};

/// Each minion's return and each event of the job are exactly those among `records`.
pub async fn assert_reads_back(store: &dyn Returner, number: u64, records: &[Record]) {
    let job = store.job(&jid(number)).await.unwrap().unwrap();
    let filter = EventFilter { jid: Some(jid(number)), ..EventFilter::default() };
    let events = store.events(&filter, 1000).await.unwrap();
    let events = HashMap::<_, _>::from_iter(events.iter().map(|event| (event.id, event)));
    let minions = Vec::from_iter(job.returns().keys().cloned());
    let abridged = HashMap::<_, _>::from_iter(store.abridged(&jid(number), &minions).await.unwrap());
    for record in records.iter().filter(|record| record.jid() == Some(&jid(number))) {
        match record {
            Record::Return(answer) if !answer.provisional => {
                assert_eq!(job.returns()[&answer.minion], *answer);
                assert_eq!(abridged[&answer.minion], Abridged::of(&answer.value));
            }
            Record::Event(event) => assert_eq!(events[&event.id].data.text(), event.data.text()),
            _ => {}
        }
    }
}

pub async fn state_runs_of_any_shape_read_back_in_any_order_and_after_repeats(store: &dyn Returner) {
    let mut runs = Runs::new(7);
    let mut records = Vec::new();
    for number in 0..25 {
        records.extend([Record::Load(load(number)), end(number)]);
        for minion in std::collections::BTreeSet::from([runs.minion(), runs.minion(), runs.minion()]) {
            records.extend(returned(number, minion, &runs.odd_value(minion)));
            // A trimmed copy's event stays as it was, whichever return stands.
            let [event, Record::Return(trimmed)] = returned(number, minion, &runs.odd_value(minion)) else {
                unreachable!()
            };
            records.extend([event, Record::Return(Arc::new(Return { provisional: true, ..Return::clone(&trimmed) }))]);
        }
    }
    let mut written = [&records[..], &records[..40]].concat();
    fastrand::Rng::with_seed(7).shuffle(&mut written);
    for batch in written.chunks(23) {
        store.write(batch).await.unwrap();
    }
    for number in 0..25 {
        assert_reads_back(store, number, &records).await;
    }
}

pub async fn removing_a_job_leaves_whole_those_that_repeat_it(store: &dyn Returner) {
    let mut runs = Runs::new(2);
    let list = Json::from(&json!(Vec::from_iter(0..2000)));
    let mut records = Vec::new();
    for number in 1..=2 {
        records.extend([Record::Load(load(number)), end(number)]);
        records.extend(returned(number, "web1", &runs.usual_run("web1", 30)));
        records.extend(returned(number, "web2", &list));
    }
    let loose = |tag: &str| {
        Arc::new(Event::new(minute(1), tag.into(), Json::from(&json!({})), None, None, MasterName::unknown()))
    };
    let [copy, other] = ["cmd.run", "other"].map(loose);
    records.extend([Record::Event(copy.clone()), Record::Event(other.clone())]);
    store.write(&records).await.unwrap();

    store.remove(&jid(1), &[copy]).await.unwrap();
    store.free_unused().await.unwrap();
    assert_eq!(store.job(&jid(1)).await.unwrap(), None);
    let mut left = store.events(&EventFilter::default(), 100).await.unwrap();
    left.retain(|event| event.jid != Some(jid(2)));
    assert_eq!(left, [other]);
    assert_reads_back(store, 2, &records).await;
}
