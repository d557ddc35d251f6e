use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::{
    cluster::Replica,
    db::{Db, Topic, sql},
    model::{MasterName, Timestamp},
    services::Postgres,
    tasks::Tasks,
};

/// A turn that goes on until the test says how it ends. Dropping `end` makes it panic.
struct Turn {
    lease: Lease,
    end: oneshot::Sender<Result<Next, WorkError>>,
}

struct Scripted(mpsc::Sender<Turn>);

#[async_trait]
impl Worker for Scripted {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        let (end, ended) = oneshot::channel();
        self.0.send(Turn { lease, end }).await.ok();
        ended.await.expect("the test wants a panic")
    }
}

struct Node {
    db: Db,
    replica: Arc<Replica>,
    turns: mpsc::Receiver<Turn>,
    _folder: TempDir,
}

impl Node {
    async fn start(db: &Db, master: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tasks = Tasks::default();
        let replica = Arc::new(Replica::join(db.clone(), folder.path(), None, name(master)).await.unwrap());
        let (sender, turns) = mpsc::channel(8);
        Supervisor::start(replica.clone(), &tasks).register(Kind::Stack, Arc::new(Scripted(sender)), 8, &tasks);
        Self { db: db.clone(), replica, turns, _folder: folder }
    }

    async fn turn(&mut self) -> Turn {
        tokio::time::timeout(Duration::from_secs(60), self.turns.recv()).await.expect("no turn has come").unwrap()
    }

    async fn schedule(&self, id: &str, master: Option<&str>, due_at: Timestamp) {
        let mut transaction = self.db.begin().await.unwrap();
        Item::new(Kind::Stack, id).schedule(&mut transaction, master.map(name).as_ref(), due_at).await.unwrap();
        transaction.commit().await.unwrap();
    }
}

fn name(master: &str) -> MasterName {
    master.to_owned().into()
}

async fn sqlite() -> (Db, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Db::open(None, folder.path()).await.unwrap(), folder)
}

async fn fences_off_the_holder_before(db: Db) {
    let mut first = Node::start(&db, "m").await;
    first.schedule("one", None, Timestamp::ZERO).await;
    let mut earlier = first.turn().await;
    let mut second = Node::start(&db, "m").await;
    let write = async |turn: &Turn, name: &str| {
        let mut transaction = db.begin().await.unwrap();
        sql("INSERT INTO conversions (name) VALUES ($1)").bind(name).execute(&mut transaction).await.unwrap();
        turn.lease.fence.commit(transaction).await
    };
    write(&earlier, "written: before").await.unwrap();

    first.replica.leave().await;
    second.replica.look_around().await.unwrap();
    db.wake(Topic::Work);
    let later = second.turn().await;
    assert!(matches!(write(&earlier, "written: late").await, Err(FenceError::Lost)));
    write(&later, "written: after").await.unwrap();
    let select = sql("SELECT name FROM conversions WHERE name LIKE 'written%' ORDER BY name");
    assert_eq!(select.all::<String>(&db).await.unwrap(), ["written: after", "written: before"]);
    tokio::time::timeout(Duration::from_secs(60), earlier.end.closed()).await.expect("the earlier turn goes on");
}

#[tokio::test]
async fn a_takeover_fences_off_the_holder_before_on_sqlite() {
    let (db, _folder) = sqlite().await;
    fences_off_the_holder_before(db).await;
}

#[tokio::test]
async fn a_takeover_fences_off_the_holder_before_on_postgres() {
    let url = Postgres::shared().fresh_database();
    fences_off_the_holder_before(Db::open(Some(&url), "".as_ref()).await.unwrap()).await;
}

#[tokio::test]
async fn a_panic_a_failure_and_a_bad_row_affect_no_other_item() {
    let _turn = crate::tasks::PANIC_COUNT_TURN.lock().await;
    let task_panics = || crate::metrics::METRICS.task_panics.get();
    let panics_before = task_panics();
    let (db, _folder) = sqlite().await;
    let bad = "INSERT INTO work (kind, id, holder, epoch, due_at) VALUES ('nonsense', 'x', 9, 0, 0)";
    sql(bad).execute(&db).await.unwrap();
    let mut node = Node::start(&db, "m").await;
    node.schedule("steady", None, Timestamp::ZERO).await;
    let steady = node.turn().await;

    node.schedule("flaky", None, Timestamp::ZERO).await;
    drop(node.turn().await);
    node.turn().await.end.send(Err("no".into())).unwrap();
    assert_eq!(node.turn().await.lease.id(), "flaky");
    steady.lease.fence.check(&db).await.unwrap();
    assert!(!steady.end.is_closed());
    assert_eq!(task_panics(), panics_before);
}

#[tokio::test]
async fn work_that_is_woken_during_its_last_turn_gets_another() {
    let (db, _folder) = sqlite().await;
    let mut node = Node::start(&db, "m").await;
    node.schedule("one", None, Timestamp::ZERO).await;
    for next in [Next::Done, Next::WhenWoken] {
        let mut turn = node.turn().await;
        node.schedule("one", None, Timestamp::ZERO).await;
        turn.lease.woken().await;
        turn.end.send(Ok(next)).unwrap();
    }
    assert_eq!(node.turn().await.lease.id(), "one");
}

#[tokio::test]
async fn work_waits_for_its_time_and_for_a_replica_beside_its_master() {
    let (db, _folder) = sqlite().await;
    let mut east = Node::start(&db, "east").await;
    let soon = Timestamp::now() + Duration::from_millis(300);
    east.schedule("far", None, soon + Duration::from_secs(3600)).await;
    east.schedule("western", Some("west"), Timestamp::ZERO).await;
    east.schedule("soon", Some("east"), soon).await;

    let turn = east.turn().await;
    assert_eq!(turn.lease.id(), "soon");
    assert!(Timestamp::now() >= soon);
    assert_eq!(Node::start(&db, "west").await.turn().await.lease.id(), "western");
}
