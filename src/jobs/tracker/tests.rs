//! The tracker beside a scripted engine.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{FIND_JOB, Masking, Source, Tracker, kill};
use crate::{
    cluster::Masters,
    db::Db,
    engine::{
        Link,
        scripted::{Request, ScriptedEngine},
    },
    events::{Bus, EventSender, Redactor},
    identity::Keyring,
    jobs::{journal::Journal, state::JobState},
    model::{Jid, Job, JobStatus, MasterName, RawEvent, Reason, TRIMMED, Target},
    returner::{self, Spooled},
    tasks::Tasks,
};

struct Rig {
    tracker: Arc<Tracker>,
    engine: Arc<ScriptedEngine>,
    requests: mpsc::Receiver<Request>,
    bus: EventSender,
    jid: Jid,
    _folder: tempfile::TempDir,
}

impl Rig {
    /// With a job of the `salt` command on these minions.
    async fn new(minions: &[String]) -> Self {
        Self::with_job("job", json!({"fun": "f", "minions": minions})).await
    }

    async fn with_job(kind: &str, announced: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tasks = Tasks::default();
        let db = Db::open(None, folder.path()).await.unwrap();
        let store = returner::open(None, &db, None, &MasterName::unknown()).await.unwrap();
        let store = Spooled::open(
            store,
            Default::default(),
            folder.path().join("spool"),
            1 << 20,
            MasterName::unknown(),
            &tasks,
        )
        .await
        .unwrap();
        let (engine, requests) = ScriptedEngine::new();
        let (bus, events) = EventSender::new();
        let keyring = Keyring::open(&folder.path().join("secret")).unwrap();
        let masters = Masters::alone(db, folder.path(), &*engine, Arc::new(keyring.clone())).await;
        let replica = masters.replica.clone();
        let relay = masters.relay.clone();
        let jid = replica.clock().next();
        let journal = Journal { bus: Bus::new(), store, recorder: Default::default(), relay, replica };
        let masking = Masking::new(Redactor::default(), keyring);
        let tracker = Tracker::start(engine.clone(), events, Arc::new(journal), masters, masking, None, &tasks).await;
        bus.send(RawEvent::new(format!("salt/{kind}/{jid}/new"), announced)).await;
        Self { tracker, engine, requests, bus, jid, _folder: folder }
    }

    async fn request(&mut self) -> Request {
        tokio::time::timeout(Duration::from_secs(60), self.requests.recv()).await.expect("a request").unwrap()
    }

    async fn ended(&self) -> Arc<Job> {
        let live = self.tracker.table.get(&self.jid).unwrap();
        tokio::time::timeout(Duration::from_secs(60), live.until(JobState::has_ended)).await.expect("the job's end");
        live.job()
    }
}

fn answer(jid: &Jid, minion: &str, value: Value) -> RawEvent {
    RawEvent::new(format!("salt/job/{jid}/ret/{minion}"), json!({"fun": "f", "id": minion, "return": value}))
}

#[tokio::test]
async fn silence_while_the_bus_was_away_is_no_verdict() {
    let minions = ["a", "b"].map(String::from);
    let mut rig = Rig::new(&minions).await;
    let Request::Publish(_, probe, reply) = rig.request().await else { panic!("no probe") };
    assert!(probe.fun.is(FIND_JOB));
    rig.engine.link.send_replace(Link::Down("for a moment".into()));
    rig.engine.link.send_replace(Link::Up);
    reply.send(minions.to_vec()).unwrap();

    // Asked again, both stay silent. One's return is in the job cache alone.
    let Request::Publish(.., reply) = rig.request().await else { panic!("no second probe") };
    reply.send(minions.to_vec()).unwrap();
    let Request::Recall(Some(_), reply) = rig.request().await else { panic!("no look at the job cache") };
    reply.send(vec![answer(&rig.jid, "a", json!(true))]).unwrap();
    let job = rig.ended().await;
    assert_eq!((job.returns().len(), job.why_silent("b")), (1, Some(Reason::NoAnswer)));
    assert_eq!(&*job.load.master, "m");
}

#[tokio::test]
async fn a_minion_that_is_slow_to_begin_a_job_is_not_given_up_and_one_that_denies_it_twice_is() {
    let minions = ["idle", "slow"].map(String::from);
    let mut rig = Rig::new(&minions).await;
    for of_slow in [json!({}), json!({"pid": 7})] {
        let Request::Publish(probe, _, reply) = rig.request().await else { panic!("no probe") };
        rig.tracker.take([answer(&probe, "idle", json!({})), answer(&probe, "slow", of_slow)], Source::Engine).await;
        reply.send(minions.to_vec()).unwrap();
        let Request::Recall(Some(_), reply) = rig.request().await else { panic!("no look at the job cache") };
        reply.send(Vec::new()).unwrap();
    }
    let Request::Publish(_, probe, _reply) = rig.request().await else { panic!("it is not waited for") };
    assert_eq!(probe.target, Some(Target::list(["slow".to_owned()])));
    rig.bus.send(answer(&rig.jid, "slow", json!(true))).await;
    let job = rig.ended().await;
    assert_eq!((job.returns().len(), job.why_silent("idle")), (1, Some(Reason::NotRunning)));
}

#[tokio::test]
async fn each_trimmed_return_is_read_until_it_is_cached_and_no_more() {
    let minions: Vec<_> = (0..200).map(|number| format!("m{number}")).collect();
    let mut rig = Rig::new(&minions).await;
    for minion in &minions {
        rig.bus.send(answer(&rig.jid, minion, json!(TRIMMED))).await;
    }
    // The first read of each finds nothing.
    let mut reads = Vec::<String>::new();
    while reads.len() < 2 * minions.len() {
        let Request::Recall(only, reply) = rig.request().await else { continue };
        let only = only.expect("a read of the whole job");
        let cached = only.iter().filter(|minion| reads.contains(minion));
        reply.send(cached.map(|minion| answer(&rig.jid, minion, json!("whole"))).collect()).unwrap();
        reads.extend(only);
    }
    let job = rig.ended().await;
    assert_eq!(job.summary().status(), JobStatus::Succeeded);
    assert!(job.returns().values().all(|answer| answer.value.parse() == "whole"));
}

#[tokio::test]
async fn a_runner_whose_process_is_found_gone_during_its_cancel_has_not_failed() {
    let mut rig = Rig::with_job("run", json!({"fun": "runner.f"})).await;
    let Request::IsRunning(is_running) = rig.request().await else { panic!("no look at the process") };
    let tracker = rig.tracker.clone();
    let live = rig.tracker.table.get(&rig.jid).unwrap();
    let cancel = tokio::spawn(async move { kill::stop(&tracker, &live).await });
    let Request::Kill(killed) = rig.request().await else { panic!("no kill") };
    is_running.send(false).unwrap();
    let Request::Recall(None, cached) = rig.request().await else { panic!("no look at the job cache") };
    cached.send(Vec::new()).unwrap();

    // A second look shows that the first gave no verdict.
    let Request::IsRunning(_) = rig.request().await else { panic!("no second look") };
    killed.send(()).unwrap();
    cancel.await.unwrap().unwrap();
    let job = rig.ended().await;
    assert_eq!((job.returns().len(), job.why_silent(crate::model::MASTER)), (0, Some(Reason::Killed)));
}
