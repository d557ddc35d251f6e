use std::{collections::HashSet, process::Command, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    EtcdStore,
    wire::{Entry, Range, UNLEASED},
};
use crate::{
    model::{Event, Json, MasterName},
    returner::{
        Record, Returner, Spooled,
        conformance::{answer, conformance_suite, end, event, eventually, jid, load, minute, whole_job},
        large_reads::Budget,
    },
    services::{Etcd, program, stdout_of},
    tasks::Tasks,
};

const DAY: Option<Duration> = Some(Duration::from_secs(86_400));

async fn fresh(keep: Option<Duration>) -> Arc<EtcdStore> {
    Arc::new(
        EtcdStore::open(&format!("{}/{}", Etcd::shared().url(), fastrand::u64(..)), keep, MasterName::unknown())
            .await
            .unwrap(),
    )
}

/// Of jobs and events.
async fn entries(store: &EtcdStore) -> Vec<Entry> {
    let all = store.client.all(Range::under(&store.layout.prefix).keys_only(), &Budget::unlimited()).await.unwrap();
    all.into_iter().filter(|entry| entry.key != store.layout.format()).collect()
}

async fn leases(store: &EtcdStore) -> Vec<i64> {
    Vec::from_iter(entries(store).await.iter().map(|entry| entry.lease).collect::<HashSet<_>>())
}

/// A job that has every kind of key, and more of them than one transaction moves.
fn unended_job(number: u64) -> Vec<Record> {
    let tagged = Event::new(
        minute(1),
        "deploy".into(),
        Json::from(&json!(number)),
        Some(jid(number)),
        None,
        MasterName::unknown(),
    );
    let mut records = whole_job(number, 150);
    records.pop();
    records.extend([answer(number, &"long".repeat(200), json!("x".repeat(300_000))), Record::Event(Arc::new(tagged))]);
    records
}

fn loose_event() -> Record {
    Record::Event(Arc::new(Event::new(
        minute(1),
        "loose".into(),
        Json::from(&json!("x".repeat(300_000))),
        None,
        None,
        MasterName::unknown(),
    )))
}

conformance_suite!(async { (fresh(DAY).await, ()) });

#[tokio::test]
async fn every_key_of_a_job_hangs_on_one_lease_once_it_has_ended_and_on_none_before() {
    let store = fresh(DAY).await;
    store.write(&unended_job(1)).await.unwrap();
    assert_eq!(leases(&store).await, [UNLEASED]);

    store.write(&[end(1)]).await.unwrap();
    store.leases.forget();
    store.write(&[answer(1, "late", json!(1)), event(1, "ret/late")]).await.unwrap();
    assert!(matches!(leases(&store).await[..], [lease] if lease != UNLEASED));
}

#[tokio::test]
async fn with_a_short_lease_no_key_of_an_expired_job_is_left_and_a_running_job_stays() {
    let store = fresh(Some(Duration::from_secs(5))).await;
    store.write(&[Record::Load(load(1)), answer(1, "minion0", json!(1))]).await.unwrap();
    let keys = async || Vec::from_iter(entries(&store).await.into_iter().map(|entry| entry.key));
    let running = keys().await;

    store.write(&unended_job(2)).await.unwrap();
    store.write(&[whole_job(3, 2), vec![end(2), loose_event()]].concat()).await.unwrap();
    eventually("only the running job is left", async || keys().await == running).await;

    store.write(&[end(1)]).await.unwrap();
    eventually("no key is left", async || keys().await.is_empty()).await;
}

#[tokio::test]
async fn jobs_that_are_kept_for_ever_get_no_lease_and_a_sweep_leaves_no_key_of_them() {
    let store = fresh(None).await;
    store.write(&[unended_job(1), vec![end(1), loose_event(), answer(2, "no load", json!(1))]].concat()).await.unwrap();
    assert_eq!(leases(&store).await, [UNLEASED]);

    while store.clean_old_jobs(minute(9)).await.unwrap() {}
    assert!(entries(&store).await.is_empty());
}

#[tokio::test]
async fn a_cluster_with_tls_and_a_password_serves_through_the_loss_of_members_and_of_the_token() {
    let etcd = Etcd::start(json!({"members": 3, "tls": true, "user": "ann", "password": "s/cret"}));
    let hosts = etcd.addresses().join(",");
    let ca = format!("?ca={}", etcd.ca_file().display());
    let open = async |login: &str, ca: &str| {
        EtcdStore::open(&format!("etcds://{login}{hosts}{ca}"), DAY, MasterName::unknown()).await.unwrap()
    };
    let refusal = async |login, ca| open(login, ca).await.ping().await.unwrap_err().to_string();
    assert!(refusal("ann:wrong@", &ca).await.contains("invalid user ID or password"));
    assert!(refusal("", &ca).await.contains("user name is empty"));
    assert!(refusal("ann:s%2Fcret@", "").await.contains("certificate"));

    let store = Arc::new(open("ann:s%2Fcret@", &ca).await);
    let dir = tempfile::tempdir().unwrap();
    let spool = Spooled::open(
        store.clone(),
        Default::default(),
        dir.path().into(),
        1 << 20,
        MasterName::unknown(),
        &Tasks::default(),
    )
    .await
    .unwrap();
    let is_stored =
        async |number| spool.job(&jid(number)).await.is_ok_and(|job| job.is_some_and(|job| job.end().is_some()));
    store.write(&whole_job(1, 2)).await.unwrap();

    etcd.freeze("member1");
    spool.write(&whole_job(2, 2)).await.unwrap();
    eventually("another member takes over", async || is_stored(2).await).await;
    etcd.thaw("member1");

    // etcd forgets its tokens when it stops.
    etcd.kill("");
    spool.write(&whole_job(3, 2)).await.unwrap();
    assert!(spool.health().backlog_bytes > 0);
    etcd.start_again("");
    etcd.kill("member2");
    eventually("the spool is replayed", async || is_stored(3).await && is_stored(1).await).await;
}

#[tokio::test]
async fn an_expired_token_is_replaced_within_the_call() {
    let etcd = Etcd::start(json!({"user": "ann", "password": "old"}));
    let store =
        EtcdStore::open(&format!("etcd://ann:old@{}", etcd.addresses()[0]), DAY, MasterName::unknown()).await.unwrap();
    store.write(&whole_job(1, 1)).await.unwrap();

    // Setting a password, even the same one, revokes the user's tokens.
    let mut change = Command::new("sh");
    change.args(["-c", r#"echo old | "$0" --endpoints "$1" --user ann:old user passwd ann --interactive=false"#]);
    stdout_of(change.arg(program("etcdctl")).arg(&etcd.endpoints()[0]));
    assert!(store.job(&jid(1)).await.unwrap().is_some());
}

#[tokio::test]
async fn a_client_certificate_opens_a_server_that_asks_for_one() {
    let etcd = Etcd::start(json!({"tls": true, "client_auth": true}));
    let url = format!("etcds://{}?ca={}", etcd.addresses()[0], etcd.ca_file().display());
    assert!(EtcdStore::open(&url, DAY, MasterName::unknown()).await.unwrap().ping().await.is_err());
    let url = format!("{url}&cert={0}/server.pem&key={0}/server.key", etcd.root().display());
    EtcdStore::open(&url, DAY, MasterName::unknown()).await.unwrap().write(&whole_job(1, 1)).await.unwrap();
}
