//! What a random history is unlikely to show.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::json;

use super::{
    answer,
    checks::{assert_same_job, clean_all},
    end, event, jid, load, minute,
    model::Model,
    whole_job,
};
use crate::{
    model::{Counts, Event, Functions, JobStatus, Json, Load, MasterName, Return, User},
    returner::{EventFilter, JobFilter, Record, Returner},
};

async fn status_and_counts(store: &dyn Returner, number: u64) -> (JobStatus, [usize; 3]) {
    let summary = store.summaries(&[jid(number)]).await.unwrap().remove(0);
    let Counts { total, succeeded, failed } = summary.counts;
    (summary.status(), [total, succeeded, failed])
}

async fn assert_holds(store: &dyn Returner, number: u64, records: Vec<Record>) {
    let model = Model { records };
    assert_same_job(store.job(&jid(number)).await.unwrap(), model.job(&jid(number)));
    let all = EventFilter::default();
    assert!(store.events(&all, 99).await.unwrap() == model.events(&all, 99), "the events differ");
}

pub async fn a_late_return_corrects_a_finished_job(store: &dyn Returner) {
    let minions = Record::Minions { jid: jid(1), minions: vec!["a".into(), "b".into()] };
    store.write(&[Record::Load(load(1)), minions, answer(1, "a", json!(1)), end(1)]).await.unwrap();
    assert_eq!(status_and_counts(store, 1).await, (JobStatus::Failed, [2, 1, 0]));

    store.write(&[answer(1, "b", json!(2))]).await.unwrap();
    assert_eq!(status_and_counts(store, 1).await, (JobStatus::Succeeded, [2, 2, 0]));
    let with = |status| JobFilter { status: Some(status), ..JobFilter::default() };
    assert_eq!(store.jobs(&with(JobStatus::Succeeded), 9).await.unwrap().len(), 1);
    assert_eq!(store.jobs(&with(JobStatus::Failed), 9).await.unwrap(), []);
}

pub async fn one_of_many_wins_a_passed_jid(store: &dyn Returner) {
    let loads = Vec::from_iter((0..6).map(|n| Arc::new(Load { arg: vec![n.into()], ..Load::clone(&load(1)) })));
    let won = join_all(loads.iter().map(async |load| store.prep_jid(load).await.unwrap())).await;
    let winners = Vec::from_iter(loads.into_iter().zip(won).filter(|(_, won)| *won).map(|(load, _)| load));
    assert_eq!(winners, [store.job(&jid(1)).await.unwrap().unwrap().load]);
}

pub async fn writers_of_the_same_records_count_each_once(store: &dyn Returner) {
    let records: Vec<_> = (1..=12).flat_map(|number| whole_job(number, 8)).collect();
    let writers = (0..3).map(async |seed| {
        let mut records = records.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut records);
        for batch in records.chunks(20) {
            store.write(batch).await.unwrap();
        }
    });
    join_all(writers).await;
    for number in 1..=12 {
        assert_eq!(status_and_counts(store, number).await, (JobStatus::Succeeded, [8, 8, 0]));
    }
    assert_holds(store, 1, records).await;
}

pub async fn odd_values_and_names_come_back_as_they_went_in(store: &dyn Returner) {
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..9_000).map(|_| random.alphanumeric()).collect();
    let mut records = Vec::new();
    for (number, name) in (1..).zip(["\0", "\u{1}\u{1}\\u0000'%;--", &format!("{long}\0a"), &format!("{long}\0b")]) {
        let value = json!({
            name: [name, u64::MAX, i64::MIN, 1.0, 1e16, -1.5e300, 5e-324, "1e+16", "NaN", {"__bytes__": "/w=="}, null],
        });
        let fun = Functions::One(name.into());
        let user = Some(name.to_owned());
        let odd = Load { fun, eauth: user.clone(), user, arg: vec![value.clone()], ..Load::clone(&load(number)) };
        let Record::Return(plain) = answer(number, name, value.clone()) else { unreachable!() };
        let owner = Some(User::new(name, name));
        let fired = Arc::new(Event::new(
            minute(1),
            name.into(),
            Json::from(&value),
            Some(jid(number)),
            owner.clone().map(Into::into),
            MasterName::unknown(),
        ));
        let batch = [
            Record::Load(Arc::new(odd)),
            Record::Minions { jid: jid(number), minions: vec![name.into(), format!("{name}?")] },
            Record::Return(Arc::new(Return { fun: name.into(), extra: Some(Json::from(&value)), ..(*plain).clone() })),
            Record::Event(fired.clone()),
        ];
        store.write(&batch).await.unwrap();
        records.extend(batch);
        assert_holds(store, number, records.clone()).await;

        let named = || Some(name.to_owned());
        let filter = JobFilter { fun: named(), minion: named(), user: named(), owner, ..JobFilter::default() };
        assert_eq!(store.jobs(&filter, 9).await.unwrap(), Model { records: records.clone() }.jobs(&filter, 9));
        assert_eq!(store.events(&EventFilter { tag: named(), ..EventFilter::default() }, 9).await.unwrap(), [fired]);
        let last = store.last_jobs(name).await.unwrap();
        assert_eq!(Vec::from_iter(last.iter().map(|job| (&*job.minion, &*job.fun))), [(name, name)]);
    }
    let mut paged = Vec::<String>::new();
    while let Some(minion) = store.minions(paged.last().map(String::as_str), 1).await.unwrap().pop() {
        paged.push(minion.id);
    }
    assert_eq!(paged.len(), 4);
}

pub async fn integers_of_any_size_come_back_exactly(store: &dyn Returner) {
    let text = format!("[18446744073709551616, -9223372036854775809, {}]", "9".repeat(4300));
    let value = Json::from_text(text.clone()).unwrap();
    let Record::Return(plain) = answer(1, "a", json!(null)) else { unreachable!() };
    let fired =
        Record::Event(Arc::new(Event::new(minute(1), "big".into(), value.clone(), None, None, MasterName::unknown())));
    let returned = Record::Return(Arc::new(Return { value, ..(*plain).clone() }));
    store.write(&[Record::Load(load(1)), returned, fired]).await.unwrap();
    assert_eq!(store.job(&jid(1)).await.unwrap().unwrap().returns()["a"].value.text(), text);
    assert_eq!(store.events(&EventFilter::default(), 1).await.unwrap()[0].data.text(), text);
}

pub async fn a_return_of_ten_mebibytes_is_stored_whole(store: &dyn Returner) {
    let value = json!((0..10 << 17).map(|n| format!("{n:06x}é")).collect::<String>());
    let big = Arc::new(Load { arg: vec![json!("x".repeat(2 << 20))], ..Load::clone(&load(1)) });
    let loose = Event::new(minute(1), "big".into(), Json::from(&big.arg[0]), None, None, MasterName::unknown());
    let records = vec![Record::Load(big), answer(1, "a", value), Record::Event(Arc::new(loose)), end(1)];
    store.write(&records).await.unwrap();
    assert_holds(store, 1, records).await;
}

pub async fn a_job_of_many_large_returns_is_read_whole_by_several_at_once(store: &dyn Returner) {
    let mut random = fastrand::Rng::with_seed(2);
    let mut records = vec![Record::Load(load(1)), end(1)];
    for number in 0..20 {
        let value = json!((0..100_000).map(|_| random.alphanumeric()).collect::<String>());
        let fired =
            Event::new(minute(number), "large".into(), Json::from(&value), Some(jid(1)), None, MasterName::unknown());
        records.extend([answer(1, &format!("minion{number:02}"), value), Record::Event(Arc::new(fired))]);
    }
    store.write(&records).await.unwrap();
    assert_eq!(store.outline(&jid(1)).await.unwrap().unwrap().unloaded().len(), 20);
    join_all((0..4).map(|_| assert_holds(store, 1, records.clone()))).await;
}

pub async fn a_job_on_ten_thousand_minions_is_stored_and_removed(store: &dyn Returner) {
    let records = whole_job(1, 10_000);
    for batch in [&records[..2], &records[2..5_000], &records[5_000..]] {
        store.write(batch).await.unwrap();
    }
    assert_eq!(status_and_counts(store, 1).await, (JobStatus::Succeeded, [10_000, 10_000, 0]));
    assert_eq!(store.job(&jid(1)).await.unwrap().unwrap().returns().len(), 10_000);
    assert_eq!(store.minions(None, 20_000).await.unwrap().len(), 10_000);

    clean_all(store, minute(9)).await;
    assert_eq!(store.minions(None, 9).await.unwrap(), []);
}

pub async fn cleaning_goes_in_steps_and_spares_a_running_job(store: &dyn Returner) {
    let running = vec![Record::Load(load(0)), answer(0, "minion0", json!(1)), event(0, "progress")];
    store.write(&running).await.unwrap();
    let old: Vec<_> = (1..=520).flat_map(|number| whole_job(number, 1)).collect();
    store.write(&old).await.unwrap();

    assert!(store.clean_old_jobs(minute(9)).await.unwrap(), "one step took everything");
    clean_all(store, minute(9)).await;
    assert_eq!(store.jobs(&JobFilter::default(), 9).await.unwrap().len(), 1);
    assert_eq!(store.last_jobs("minion0").await.unwrap()[0].jid, jid(0));
    assert_holds(store, 0, running).await;
}
