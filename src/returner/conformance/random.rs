//! Seeded histories, written to a store and to the model, which must then agree on every question.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use serde_json::json;

use super::{
    checks::{assert_same_job, clean_all},
    minute,
    model::Model,
};
use crate::{
    model::{
        Authority, Client, End, Event, Functions, Jid, JobStatus, Json, Load, MASTER, MasterName, Note, Origin, Return,
        Timestamp, User,
    },
    returner::{EventFilter, JobFilter, Record, Returner, Scope},
};

const MINIONS: [&str; 7] = ["web", "web\0", "web\u{1}", "web-1", "web/1", "Zé", MASTER];
const FUNCTIONS: [&str; 4] = ["test.ping", "test.ping,test.arg", "", "a\0b"];
const USERS: [&str; 2] = ["ann", "o'\0x"];
const EAUTHS: [&str; 2] = ["local", "pam"];
const CLIENTS: [Client; 3] = [Client::Local, Client::Runner, Client::Wheel];
const ORIGINS: [Origin; 3] = [Origin::Api, Origin::Master, Origin::Minion];
const MASTERS: [&str; 3] = ["east", "east_2", "e"];
const MINUTES: u64 = 6;

struct Dice {
    rng: Rng,
}

impl Dice {
    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    fn sometimes<T>(&mut self, one_in: u8, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.rng.u8(..one_in) == 0).then(|| make(self))
    }

    fn time(&mut self) -> Timestamp {
        minute(self.rng.u64(..=MINUTES))
    }

    fn jid(&mut self) -> Jid {
        format!("{}{}", Jid::at(minute(self.rng.u64(..MINUTES))), self.pick(["", "_1", "_12"])).parse().unwrap()
    }

    fn user(&mut self) -> User {
        User::new(self.pick(EAUTHS), self.pick(USERS))
    }

    fn name(&mut self) -> MasterName {
        self.pick(MASTERS).to_owned().into()
    }

    fn master(&mut self) -> MasterName {
        if self.rng.u8(..4) == 0 { MasterName::several() } else { self.name() }
    }

    fn tag(&mut self, jid: &Jid) -> String {
        let own = self.sometimes(2, |_| format!("salt/job/{jid}/new"));
        own.unwrap_or_else(|| self.pick(["deploy", "deploy\0", "deploy/done"]).into())
    }

    fn load(&mut self) -> Arc<Load> {
        let authority =
            self.pick([Authority::Inferred, Authority::Announced, Authority::Completed, Authority::Submitted]);
        let fun = Functions::Several(self.pick(FUNCTIONS).split(',').map(Into::into).collect());
        let mut load = Load::new(self.jid(), authority, self.pick(CLIENTS), self.pick(ORIGINS), fun, self.master());
        load.user = self.sometimes(2, |dice| dice.pick(USERS).into());
        load.eauth = self.sometimes(2, |dice| dice.pick(EAUTHS).into());
        load.arg = vec![self.rng.u32(..).into()];
        if load.master.is_several() {
            load.masters = vec![self.name(), self.name()];
        }
        Arc::new(load)
    }

    fn record(&mut self) -> Record {
        let jid = self.jid();
        let soon = jid.time() + Duration::from_millis(self.rng.u64(..3) * 500);
        match self.rng.u8(..11) {
            0 | 1 => Record::Load(self.load()),
            2 => Record::Minions { jid, minions: (0..self.rng.u8(..3)).map(|_| self.pick(MINIONS).into()).collect() },
            3 => Record::End { jid, end: End { at: self.time(), cancelled: self.rng.u8(..5) == 0 } },
            10 => {
                let note =
                    Note { reason: Some(self.pick(FUNCTIONS).into()), child: Some(self.jid()), ..Note::default() };
                let tag = Note::tag(&jid, Note::CHILD);
                Record::Event(Arc::new(Event::new(soon, tag, Json::from(&json!(note)), Some(jid), None, self.name())))
            }
            4 | 5 => {
                // The same id comes again at times, also under another job.
                let tag = self.tag(&jid);
                let data = Json::from(&json!(self.rng.u8(..2)));
                let of_job = self.rng.u8(..4) > 0;
                let owner = self.sometimes(2, Self::user);
                let owner = owner.map(|user| crate::model::Owner { user, account: self.sometimes(2, |_| soon) });
                Record::Event(Arc::new(Event::new(soon, tag, data, of_job.then_some(jid), owner, self.master())))
            }
            _ => Record::Return(Arc::new(Return {
                unloaded: false,
                jid,
                minion: self.sometimes(4, |_| MASTER).unwrap_or_else(|| self.pick(MINIONS)).into(),
                fun: self.pick(FUNCTIONS).into(),
                value: Json::from(&json!({"n": self.rng.u32(..)})),
                retcode: self.rng.i64(..),
                success: self.rng.u8(..4) > 0,
                ended_at: soon,
                extra: self.sometimes(3, |_| Json::from(&json!({"out": "highstate"}))),
                provisional: self.rng.bool(),
            })),
        }
    }

    fn job_filter(&mut self) -> JobFilter {
        use JobStatus::*;
        JobFilter {
            before: self.sometimes(6, Self::jid),
            status: self.sometimes(6, |dice| dice.pick([Running, Succeeded, Failed, Cancelled])),
            fun: self.sometimes(6, |dice| dice.pick(FUNCTIONS).into()),
            minion: self.sometimes(4, |dice| dice.pick(MINIONS).into()),
            user: self.sometimes(8, |dice| dice.pick(USERS).into()),
            owner: self.sometimes(8, Self::user),
            client: self.sometimes(6, |dice| dice.pick(CLIENTS)),
            origin: self.sometimes(6, |dice| dice.pick(ORIGINS)),
            master: self.sometimes(4, Self::name),
            scope: self.sometimes(4, |dice| Scope {
                masters: (0..dice.rng.u8(..3)).map(|_| dice.master()).collect(),
                or_owner: dice.sometimes(2, Self::user),
            }),
            since: self.sometimes(6, Self::time),
            until: self.sometimes(6, Self::time),
            without_steps: self.rng.bool(),
        }
    }
}

pub async fn any_history_reads_back_as_the_model_says(store: &dyn Returner) {
    let mut dice = Dice { rng: Rng::with_seed(7) };
    let mut model = Model::default();
    for _ in 0..120 {
        match dice.rng.u8(..12) {
            0 => {
                let before = dice.time();
                clean_all(store, before).await;
                model.clean(before);
            }
            1 => {
                let load = dice.load();
                let free = model.job(&load.jid).is_none();
                assert_eq!(store.prep_jid(&load).await.unwrap(), free);
                model.records.extend(free.then_some(Record::Load(load)));
            }
            _ => {
                let batch: Vec<_> = (0..dice.pick([1, 3, 25])).map(|_| dice.record()).collect();
                store.write(&batch).await.unwrap();
                model.records.extend(batch);
            }
        }
        compare(store, &model, &mut dice).await;
    }
}

async fn compare(store: &dyn Returner, model: &Model, dice: &mut Dice) {
    let jid = dice.jid();
    assert_same_job(store.job(&jid).await.unwrap(), model.job(&jid));
    if let Some(job) = model.job(&jid) {
        let asked = MINIONS.map(String::from);
        let whole = job.returns().values().filter(|answer| !answer.provisional).map(|answer| answer.minion.clone());
        let answered = std::collections::BTreeSet::from_iter(store.answered(&jid, &asked).await.unwrap());
        assert_eq!(answered, whole.collect());
        let values = store.values(&jid, &asked).await.unwrap();
        assert_eq!(values.len(), job.returns().len());
        assert!(values.iter().all(|(minion, value)| job.returns()[minion].value == *value), "{values:?}");
    }
    let running = model.jobs(&JobFilter { status: Some(JobStatus::Running), ..JobFilter::default() }, 99);
    let running = std::collections::BTreeSet::from_iter(running.iter().map(|job| job.load.jid.clone()));
    assert_eq!(std::collections::BTreeSet::from_iter(store.running().await.unwrap()), running);
    let summary = Vec::from_iter(model.job(&jid).map(|job| job.summary()));
    assert_eq!(store.summaries(&[jid.clone(), Jid::at(minute(99))]).await.unwrap(), summary);

    for (filter, limit) in [(JobFilter::default(), 99), (dice.job_filter(), 99), (dice.job_filter(), 2)] {
        assert_eq!(store.jobs(&filter, limit).await.unwrap(), model.jobs(&filter, limit), "{filter:?}");
    }

    let last = model.last_jobs();
    let minion = dice.pick(MINIONS);
    let of_minion: Vec<_> = last.iter().filter(|job| job.minion == minion).cloned().collect();
    assert_eq!(store.last_jobs(minion).await.unwrap(), of_minion);

    let after = dice.sometimes(2, |dice| dice.pick(MINIONS));
    let limit = dice.pick([1, 2, 99]);
    let minions = last.chunk_by(|one, next| one.minion == next.minion);
    let seen = minions.map(|jobs| (jobs[0].minion.clone(), jobs.iter().map(|job| job.ended_at).max().unwrap()));
    let expected: Vec<_> = seen.filter(|(id, _)| Some(id.as_str()) > after).take(limit).collect();
    let found = store.minions(after, limit).await.unwrap();
    assert_eq!(Vec::from_iter(found.into_iter().map(|minion| (minion.id, minion.last_seen))), expected);

    let all = model.events(&EventFilter::default(), 999);
    assert_eq!(store.events(&EventFilter::default(), 999).await.unwrap(), all);
    let filter = EventFilter {
        after: dice.rng.choice(&all).map(|event| event.id).filter(|_| dice.rng.bool()),
        tag: dice.sometimes(2, |dice| dice.tag(&jid)),
        jid: dice.sometimes(2, |_| jid.clone()),
    };
    assert_eq!(store.events(&filter, limit).await.unwrap(), model.events(&filter, limit), "{filter:?}");
}
